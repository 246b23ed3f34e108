"""A streamed fit whose chunks stay on the workers."""

import functools
from typing import Any, NamedTuple, TypeVar

import dask
import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from mercer._data.classes import Classes, encode
from mercer._data.patterns import Patterns, take
from mercer._data.validation import check_labels, check_numbers, check_weights
from mercer._estimators.base import overridden
from mercer._estimators.cells.estimators import LocalMachine
from mercer._estimators.progress import monitored
from mercer._estimators.regularised.base import can_stream
from mercer._solvers.linear.system import TOL
from mercer.dask._partitions import ClusterStream, Collection, aligned, shared, task

Model = TypeVar("Model", bound=BaseEstimator)


def fit(
    estimator: Model, X: Collection, y: Collection, sample_weight: Collection | None = None
) -> Model:
    """Fit `estimator` in place to Dask arrays or DataFrames, and return it.

    It takes the local machines, `KernelRidge` and `KernelLogisticRegression` with `n_centers`, and
    RBF networks. They draw the same samples as on one machine, and so reach the same model. The
    rows are persisted where they are. A local machine sends each cell's rows to the worker that
    fits it. For the others, only centres and sums over the rows travel.

    Examples
    --------
    >>> import dask.array as da
    >>> from mercer import KernelRidge
    >>> X = da.arange(100.0, chunks=30)[:, None]
    >>> fit(KernelRidge(1e-6, n_centers=1), X + 1, 2 * X[:, 0] + 2).predict([[500]]).round(3)
    array([1000.])
    """
    if not (can_stream(estimator) or isinstance(estimator, LocalMachine)):
        local = "LocalClassifier" if is_classifier(estimator) else "LocalRegressor"
        other = "KernelLogisticRegression" if is_classifier(estimator) else "KernelRidge"
        raise ValueError(
            f"{estimator!r} needs all its rows on one machine. Use {local}, {other}(n_centers=...) "
            "or an RBF network. Or fit it here, and predict with mercer.dask.predict."
        )
    if "fit" in overridden(estimator):
        raise ValueError(
            f"A fit on Dask cannot call {type(estimator).__name__}.fit. Do what that does to the "
            "collections, and pass the class of mercer's that it is built on."
        )
    estimator._validate_params()
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    blank, blocks = clone(estimator), aligned(X=X, y=y, **weights)
    describe = shared(functools.partial(_describe, blank))
    facts = dask.compute(*(task(describe, *block) for block in blocks))
    offsets = np.cumsum([0, *(fact.rows for fact in facts)])
    used = [number for number, fact in enumerate(facts) if fact.head is not None]
    if not used:
        raise ValueError("X has no rows with any weight.")
    _, head, targets = facts[used[0]]
    classes = None
    if is_classifier(estimator):
        labels, totals = map(np.concatenate, zip(*(facts[i].targets for i in used), strict=True))
        classes = encode(labels, totals, getattr(estimator, "class_weight", None))
        targets = classes.labels
    split = shared(functools.partial(_split, blank, classes))
    chunks = dask.persist(*(task(split, int(offsets[i]), *blocks[i]) for i in used))
    filled = dask.compute(*(task(shared(len), part) for part in chunks))
    stream = ClusterStream([part for part, count in zip(chunks, filled, strict=True) if count])
    with monitored(estimator, X, y, sample_weight, getattr(estimator, "tol", TOL)) as monitor:
        estimator._patterns(head)  # One row shows the columns.
        if isinstance(estimator, LocalMachine):  # It has a problem for each cell, and not just one.
            estimator._finish(estimator._fit_cells(stream, targets, monitor))
        else:
            estimator._finish(monitor.once(estimator._fit_stream, stream, targets))
    return estimator


class _Facts(NamedTuple):
    """A partition's length and, if any of its rows has weight, its first row.

    `targets` is the shape of one row's target, or the classes and the total weight of each.
    """

    rows: int
    head: Patterns | None = None
    targets: Any = None


def _describe(
    estimator: BaseEstimator, X: Patterns, y: np.ndarray, weights: np.ndarray | None = None
) -> _Facts:
    count = X.shape[0]
    if not count or (weights is not None and not np.any(weights)):
        return _Facts(count)
    head = take(X, slice(1)).copy()
    weights = check_weights(weights, count)
    if not is_classifier(estimator):
        return _Facts(count, head, check_numbers(estimator, y, count).shape[1:])
    labels, codes = np.unique(check_labels(estimator, y, count), return_inverse=True)
    return _Facts(count, head, (labels, np.bincount(codes, weights)))


def _split(
    estimator: BaseEstimator,
    classes: Classes | None,
    offset: int,
    X: Patterns,
    y: np.ndarray,
    weights: np.ndarray | None = None,
) -> list:
    """A partition, whose first row is number `offset` of the whole, as the chunks of a stream."""
    X, count = clone(estimator)._patterns(X), X.shape[0]
    weights = check_weights(weights, count)
    if classes is None:
        y = check_numbers(estimator, y, count).reshape(count, -1)
    else:
        labels = check_labels(estimator, y, count)
        y = np.searchsorted(classes.labels, labels).clip(max=len(classes.labels) - 1)
        weights = weights * classes.factors[y] * (classes.labels[y] == labels)
    return estimator._chunks(X, y, weights, offset)
