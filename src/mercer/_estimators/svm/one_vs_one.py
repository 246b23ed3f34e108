"""Support vector classification of any number of classes, by all their pairs."""

import threading
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy import sparse

from mercer._data.classes import pair_numbers, pairs_of
from mercer._data.folds import projection
from mercer._data.validation import Seed, seed_of
from mercer._estimators.functions import Training
from mercer._estimators.svm.calibration import calibrate
from mercer._estimators.svm.support import SolverParameters, margin, support_fields
from mercer._estimators.svm.votes import Votes
from mercer._runtime.memory import require_memory
from mercer._solvers.qp.batch import Batch, Solutions
from mercer._solvers.qp.dual import soft_margin

_spare = threading.local()


class PairParameters(SolverParameters, Protocol):
    random_state: Seed


def is_probabilistic(model: object) -> bool:
    """scikit-learn's own default for `probability` is a string, which means False."""
    asked = getattr(model, "probability", False)
    return not isinstance(asked, str) and bool(asked)


def all_pairs(labels: np.ndarray, bounds: np.ndarray) -> Batch:
    """A `soft_margin` problem for each pair, positive class first, with these `bounds`."""
    counts = np.bincount(labels)
    sides = pairs_of(len(counts)).ravel()
    lengths, ends = counts[sides], counts[sides].cumsum()
    places = np.arange(ends[-1]) + (counts.cumsum()[sides] - ends).repeat(lengths)
    rows = labels.argsort(kind="stable")[places]
    signs = np.array([1.0, -1.0] * (len(sides) // 2)).repeat(lengths)
    return Batch(soft_margin(signs, bounds[rows]), rows, np.concatenate([[0], ends[1::2]]))


def votes_of(model: PairParameters, training: Training, found: Solutions) -> Votes:
    """The fitted record, from the solutions of `all_pairs`."""
    votes = _laid_out(training, found)
    if is_probabilistic(model):
        keys = _fold_keys(training, _seeded(seed_of(model.random_state)))
        sigmoids = calibrate(training.gram, training.sample, found, keys)
        votes = replace(votes, sigmoids=sigmoids, costs=votes.class_weight_)
    return votes.indexed_as(training)


def _seeded(seed: int) -> np.random.RandomState:
    """`RandomState(seed)`. Seeding an old one takes a twentieth of the time."""
    if not hasattr(_spare, "random"):
        _spare.random = np.random.RandomState()
    _spare.random.seed(seed)
    return _spare.random


def _fold_keys(training: Training, random: np.random.RandomState) -> np.ndarray:
    sample = training.sample
    if not sample.is_gram:
        return projection(sample.X, random)
    # Columns come in the rows' order, so the direction is a mixture of the classes instead.
    return training.gram.matmul(sample.weights * random.normal(size=sample.y.max() + 1)[sample.y])


def _laid_out(training: Training, found: Solutions) -> Votes:
    """The results as LIBSVM keeps them: for each row, one column for each other class."""
    assert training.classes is not None
    sample, count, pairs = training.sample, len(training.classes.labels), found.batch
    dual, capacity, slack = np.zeros((3, len(sample.y), count - 1))
    own, intercepts = sample.y[pairs.rows], found.intercepts[:, 0]
    other = pairs.spread(pairs_of(count).sum(axis=1)) - own
    at = pairs.rows, other - (other > own)  # A row's own class has no column.
    dual[at], capacity[at] = found.coef, pairs.dual.widths
    slack[at] = np.maximum(pairs.dual.target * (found.gradient - pairs.spread(intercepts)), 0.0)
    dealt, labels = sample.deal(dual, capacity), sample.y[sample.owner]
    support, used = np.flatnonzero(dealt.any(axis=1)), np.flatnonzero(dual.any(axis=1))
    support = support[labels[support].argsort(kind="stable")]
    used = used[sample.y[used].argsort(kind="stable")]
    counts = np.bincount(labels[support], minlength=count)
    outputs: int | slice = 0 if count == 2 else slice(None)  # Two classes have a single function.
    places = np.zeros(len(sample.y), np.int64)
    places[used] = np.arange(len(used))
    coef = dual[used, 0] if count == 2 else pairs.matrix(found.coef, len(used), places)
    certificate = found.certificate()
    margins = margin(found.norm, certificate)
    return Votes(
        **training.machine(used, coef, intercepts[outputs], certificate),
        **support_fields(training, used, support, dealt[support].T, counts),
        n_iter_=found.steps.astype(np.int64),
        margin_=float(margins[0]) if count == 2 else margins,
        slack_=sample.spread(slack[:, outputs]),
        classes_=training.classes.labels,
        class_weight_=training.classes.factors,
        ranks=np.arange(count),
    )


def require_room(classes: int, rows: int, probability: bool) -> None:
    """Each pair of classes keeps its solution, and each row some numbers for each other class."""
    pairs = classes * (classes - 1) // 2
    calibration = 32 * min(rows, 200) if probability else 0
    size = pairs * (2000 + calibration) + 130 * rows * (classes - 1)
    require_memory(
        size,
        f"The {pairs:,} pairs of {classes:,} classes in {rows:,} rows",
        "If y holds quantities or identifiers, this is no classification.",
    )


def by_pair(dual: np.ndarray, labels: np.ndarray) -> sparse.csc_array:
    """From one column for each other class to a sparse matrix with one for each pair."""
    count = dual.shape[1] + 1
    rows, columns = np.nonzero(dual)
    pairs = pair_numbers(count)[labels[rows], columns + (columns >= labels[rows])]
    shape = len(dual), count * (count - 1) // 2
    return sparse.csc_array((dual[rows, columns], (rows, pairs)), shape)
