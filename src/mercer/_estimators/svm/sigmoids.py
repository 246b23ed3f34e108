"""From decision values to probabilities: a sigmoid for each pair of classes, then coupling."""

import numpy as np
from scipy.special import expit

from mercer._runtime import costs
from mercer._runtime.batches import batches
from mercer._runtime.compiler import compiled
from mercer._runtime.loops import cholesky, dot, solve_transposed
from mercer._runtime.threads import in_parallel

# No pair is taken as certain, so every class keeps a finite log-probability.
_LEAST = 1e-12


def fit_sigmoids(
    values: np.ndarray, positive: np.ndarray, weights: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """The (slope, offset) for which expit(slope v + offset) best predicts the positive class.

    There is one for each run of cases, from one of `starts` to the next. As in Platt (1999), the
    targets are pulled in from 0 and 1 by about one row of each class, but by the same weight in
    both, which keeps the base rate. The slope is never negative: a machine that shows no skill
    yields the base rate.
    """
    run = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    def total(terms: np.ndarray) -> np.ndarray:
        return np.add.reduceat(terms, starts[:-1], axis=-1)

    plus, minus = total(weights * positive), total(weights * ~positive)
    moved = np.minimum(plus, minus) / (np.minimum(plus, minus) + 2)
    targets = np.where(positive, (1 - moved / plus)[run], (moved / minus)[run])
    weights = weights / (plus + minus)[run]
    moments = np.stack([weights * values**2, weights * values, weights])

    def assess(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = point[0][run] * values + point[1][run]
        return total(weights * (np.logaddexp(0, z) - targets * z)), expit(z)

    mean = total(weights * targets)
    point = np.stack([0 * mean, np.log(mean / (1 - mean))])
    loss, p = assess(point)
    for _ in range(100):  # Newton's method, on all of them at once.
        gradient, (a, b, c) = total(moments[1:] * (p - targets)), total(moments * (p * (1 - p)))
        a, c, (g, h) = a + 1e-12, c + 1e-12, gradient
        step = np.stack([c * g - b * h, a * h - b * g]) / np.maximum(a * c - b * b, 1e-12 * c)
        step *= (gradient * step).sum(axis=0) >= 1e-14
        if not step.any():
            break
        while (worse := (found := assess(point - step))[0] > loss).any():
            step[:, worse] /= 2
        point, (loss, p) = point - step, found
    # Balanced costs make a tie of the base rate, which then goes to the commoner class.
    flat = np.stack([0 * mean, np.log(plus / minus) * (1 + 1e-9)])
    return np.ascontiguousarray(np.where(point[0] > 0, point, flat).T)


@compiled
def _couple(shares: np.ndarray, L: np.ndarray, out: np.ndarray) -> None:
    count = len(L)
    for query in range(len(out)):
        p, pair = out[query], 0
        for i in range(count):
            L[i, i] = 1.0  # Adding 11' changes nothing where p sums to 1, and makes Q invertible.
        for i in range(count):
            for j in range(i + 1, count):
                r = min(max(shares[query, pair], _LEAST), 1 - _LEAST)
                L[i, i], L[j, j], L[j, i] = L[i, i] + (1 - r) ** 2, L[j, j] + r**2, 1 - r * (1 - r)
                pair += 1
        cholesky(L, count)
        for i in range(count):
            p[i] = (1.0 - dot(L[i], p, i)) / L[i, i]
        solve_transposed(L, p, count)


def couple(logits: np.ndarray, count: int) -> np.ndarray:
    """The class probabilities p that best agree with each pair's r_ij = P(i | i or j).

    They minimise p'Qp, the sum of (r_ji p_i - r_ij p_j)^2, which is the second method of Wu, Lin
    and Weng (JMLR 5, 2004), here by one linear solve for each query.
    """
    if count == 1:
        return np.ones((len(logits), 1))
    if count == 2:
        return expit(np.column_stack([-logits, logits]))
    out = np.empty((len(logits), count))

    def run(part: slice) -> None:
        _couple(np.ascontiguousarray(expit(logits[part])), np.empty((count, count)), out[part])

    in_parallel(run, list(batches(len(out), int(costs.THREAD / count**2 / (count + 20)) + 16)))
    out = np.maximum(out, _LEAST)
    return out / out.sum(axis=1, keepdims=True)
