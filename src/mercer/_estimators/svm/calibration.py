"""From decision values to probabilities: a sigmoid for each pair of classes, then coupling."""

import warnings

import numpy as np
from scipy.special import expit, log_expit

from mercer._data.classes import pairs_of
from mercer._data.folds import deal
from mercer._data.held_out import relative, systematic, warn_of_importances
from mercer._data.sample import Sample
from mercer._estimators.svm.pairs import Pair, soft_margin
from mercer._operators.operator import Operator
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.threads import in_parallel
from mercer._solvers.qp.blocks import solve
from mercer._solvers.qp.solution import Settings, Solution

_FOLDS = 5
# The sigmoids' common steepness is one number, which this many rows are ample to choose.
_JUDGES = 2000
_STEEPNESSES = 2.0 ** np.linspace(-0.5, 1, 7)
# No pair is taken as certain, so every class keeps a finite log-probability.
_LEAST = 1e-12


def calibrate(
    K: Operator, sample: Sample, pairs: list[Pair], settings: Settings, keys: np.ndarray
) -> np.ndarray:
    """Each pair's sigmoid, fitted to cross-validated decision values.

    The sigmoids weigh rows by their copies alone, so they follow the classes' true frequencies
    whatever their costs. Copies are dealt to the folds in the order of `keys`.

    Coupling many cautious sigmoids gives timid probabilities, so with several pairs all are
    then steepened by the one factor that gives the best cross-validated log loss.
    """
    warn_of_importances(sample.copies)
    order, kept = np.lexsort((keys, sample.y)), sample.owner >= 0
    dealt = deal(sample, order, _FOLDS)
    dealt *= relative(sample.copies[kept]).max() / sample.copies[kept].max()
    copies = np.bincount(sample.y[sample.owner[kept]], np.ceil(sample.copies[kept]))
    if copies.min() < _FOLDS:
        warnings.warn(
            f"A class has fewer than {_FOLDS} rows, too few to hold any out. Its probabilities are "
            "calibrated on the training rows, and so are overconfident.",
            stacklevel=2,
        )
    folds, judges, votes = _judges(dealt, order, _JUDGES if copies.sum() > _JUDGES else None)

    def calibrate_pair(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
        weights = dealt[:, pair.rows]
        if copies[sample.y[pair.rows]].min() < _FOLDS:  # Too few to spare any.
            values = np.tile(_values(K, pair.solution, pair.rows, pair.rows), (_FOLDS, 1))
        else:
            values = _held_out_values(K, pair, weights, settings)
        scored = np.nonzero(weights)
        sigmoid = fit_sigmoid(values[scored], pair.signs[scored[1]] > 0, weights[scored])
        if len(pairs) == 1:
            return sigmoid, np.empty(0)
        judged = _values(K, pair.solution, pair.rows, judges)  # Other classes were never seen.
        seen = np.isin(judges, pair.rows)
        judged[seen] = values[folds[seen], np.searchsorted(pair.rows, judges[seen])]
        return sigmoid, sigmoid[0] * judged + sigmoid[1]

    sigmoids, logits = map(np.array, zip(*in_parallel(calibrate_pair, pairs), strict=True))
    if len(pairs) == 1:
        return sigmoids

    def loss(steepness: float) -> float:
        p = couple(steepness * logits.T, len(copies))
        return -votes @ np.log(p[np.arange(len(judges)), sample.y[judges]])

    return sigmoids * min(_STEEPNESSES, key=loss)


def _judges(dealt: np.ndarray, order: np.ndarray, most: int | None) -> tuple[np.ndarray, ...]:
    """The fold, row and weight of the held-out copies, or of a sample of at `most` so many."""
    folds, places = np.nonzero(dealt[:, order])
    weights = dealt[folds, order[places]]
    chosen, weights = (slice(None), weights) if most is None else systematic(weights, most)
    return folds[chosen], order[places[chosen]], weights


def _values(K: Operator, fit: Solution, trained_on: np.ndarray, rows: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(fit.coef)
    return K.matmul(fit.coef[used], rows, trained_on[used]) + fit.intercepts[0]


def _held_out_values(K: Operator, pair: Pair, dealt: np.ndarray, settings: Settings) -> np.ndarray:
    """For each fold, the values at its rows of the machine that the other folds' copies train."""
    rows, signs, bounds, _ = pair
    values = np.zeros(dealt.shape)
    for fold in range(_FOLDS):
        share = np.delete(dealt, fold, axis=0).sum(axis=0) / dealt.sum(axis=0)
        used, out = share > 0, dealt[fold] > 0
        # With the same total cost as the final machine's, its values are on the same scale.
        problem = soft_margin(signs[used], bounds[used] * share[used] * (_FOLDS / (_FOLDS - 1)))
        fit = solve(K.take(rows[used]), problem, settings)
        values[fold, out] = _values(K, fit, rows[used], rows[out])
    return values


def fit_sigmoid(values: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (slope, offset) for which expit(slope v + offset) best predicts the positive class.

    As in Platt (1999), the targets are pulled in from 0 and 1 by about one row of each class, but
    by the same weight in both, which keeps the base rate. The slope is never negative: a machine
    that shows no skill yields the base rate.
    """
    plus, minus = weights[positive].sum(), weights[~positive].sum()
    moved = min(plus, minus) / (min(plus, minus) + 2)
    targets = np.where(positive, 1 - moved / plus, moved / minus)
    weights = weights / weights.sum()
    design = np.stack([values, np.ones(len(values))])

    def loss(point: np.ndarray) -> float:
        z = point @ design
        return -weights @ (targets * log_expit(z) + (1 - targets) * log_expit(-z))

    mean = weights @ targets
    point = np.array([0.0, np.log(mean / (1 - mean))])
    for _ in range(100):
        p = expit(point @ design)
        gradient = design @ (weights * (p - targets))
        hessian = (design * (weights * p * (1 - p))) @ design.T
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient)
        if gradient @ step < 1e-14:
            break
        current = loss(point)
        while loss(point - step) > current:
            step /= 2
        point = point - step
    # Balanced costs make a tie of the base rate, which then goes to the commoner class.
    return point if point[0] > 0 else np.array([0.0, np.log(plus / minus) * (1 + 1e-9)])


def couple(logits: np.ndarray, count: int) -> np.ndarray:
    """The class probabilities p that best agree with each pair's r_ij = P(i | i or j).

    They minimise the sum of (r_ji p_i - r_ij p_j)^2, which is the second method of Wu, Lin and
    Weng (JMLR 5, 2004), here by one linear solve for each query.
    """
    if count == 1:
        return np.ones((len(logits), 1))
    if count == 2:
        return expit(np.column_stack([-logits, logits]))
    first, second = pairs_of(count).T
    diagonal, out = np.arange(count), np.empty((len(logits), count))
    for part in batches(len(logits), BLOCK_VALUES // count**2):
        r = np.zeros((part.stop - part.start, count, count))
        r[:, first, second] = np.clip(expit(logits[part]), _LEAST, 1 - _LEAST)
        r[:, second, first] = 1 - r[:, first, second]
        Q = -r * r.transpose(0, 2, 1)
        Q[:, diagonal, diagonal] = (r**2).sum(axis=1)
        # Adding 11' changes nothing where p sums to 1, and makes Q invertible.
        out[part] = np.maximum(np.linalg.solve(Q + 1, np.ones(count)), _LEAST)
    return out / out.sum(axis=1, keepdims=True)
