"""From scikit-learn's `metric`, `p` and `metric_params` to an index of the stored rows."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from mercer._data.patterns import Matrix, Patterns, is_sparse, squared_norms
from mercer._operators.backend import make_index
from mercer._operators.formula import Kind, Quantity
from mercer._operators.operator import in_dense_tiles
from mercer._operators.search.index import (
    UNDEFINED,
    BlockIndex,
    Finish,
    GraphIndex,
    Index,
    undefined_as_nan,
)
from mercer._spatial import sparse_distances
from mercer._spatial.gaps import GapIndex
from mercer._spatial.tree_index import tree_index
from mercer.kernels import Kernel, Pairwise
from mercer.kernels._features import unit_rows
from mercer.kernels._kernel import vectors_like, whole

#: A name, a kernel for its induced distance, or a function of two patterns.
Metric = str | Kernel | Callable[..., object]
#: The quantity that ranks each tuned metric, and the way from that to the metric.
TUNED: dict[str, tuple[Kind, Finish]] = {
    "euclidean": ("squared_distance", np.sqrt),
    "sqeuclidean": ("squared_distance", np.positive),
    "manhattan": ("manhattan_distance", np.positive),
    "cosine": ("squared_distance", lambda r2: r2 / 2),
}
_SYNONYMS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "p": "minkowski"}
_SYNONYMS |= {"infinity": "chebyshev"}
NAMES = {*TUNED, *_SYNONYMS, "precomputed", "minkowski", "haversine", "nan_euclidean"} | {
    *("braycurtis", "canberra", "chebyshev", "correlation", "dice", "hamming", "jaccard"),
    *("jensenshannon", "mahalanobis", "rogerstanimoto", "russellrao", "seuclidean"),
    *("sokalsneath", "yule"),
}


def effective(metric: Metric, p: float | None, parameters: dict | None) -> tuple[Metric, dict]:
    """The metric under its plainest name, and its keywords."""
    parameters = dict(parameters or {})
    if not isinstance(metric, str):
        return metric, parameters
    metric = _SYNONYMS.get(metric, metric)
    if metric == "minkowski":
        p = parameters.pop("p", 2 if p is None else p)
        special = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
        if parameters.get("w") is not None or p not in special:
            return metric, {"p": p, **parameters}
        metric = special[p]
        parameters.pop("w", None)
    if metric == "mahalanobis" and "V" in parameters:
        parameters["VI"] = np.linalg.inv(parameters.pop("V"))
    if metric in ("mahalanobis", "seuclidean") and not parameters.keys() & {"V", "VI"}:
        what = "variances" if metric == "seuclidean" else "covariance matrix"
        raise ValueError(
            f"The {metric} metric needs the features' {what}: metric_params={{'V': ...}}."
        )
    if metric in TUNED and parameters:
        raise ValueError(f"The {metric} metric takes no metric_params, got {parameters}.")
    return metric, parameters


def index_for(metric: Metric, parameters: dict, X: Patterns, algorithm: str) -> Index:
    """The index of X. For a precomputed metric, X holds the stored columns' numbers."""
    count = X.shape[0]
    if isinstance(metric, Kernel):
        if metric.is_psd is False:
            raise ValueError(f"{metric!r} is indefinite, so it induces no distance.")
        return make_index(*metric._ranking(X), X, algorithm)
    if callable(metric):
        pairs = Pairwise(functools.partial(metric, **parameters))
        return BlockIndex(lambda queries: pairs(queries, X), count)
    if metric == "precomputed":
        return GraphIndex(X)
    if metric == "nan_euclidean" and not (parameters or is_sparse(X)):
        return GapIndex(X)
    if metric in TUNED:
        return make_index(*tuned_ranking(metric), X, algorithm)
    # SciPy reads as much of this matrix as the rows are wide, whatever its size.
    if "VI" in parameters and np.shape(parameters["VI"]) != X.shape[1:] * 2:
        raise ValueError(f"The covariance matrix must have the shape {X.shape[1:] * 2}.")
    _untuned(metric, parameters, X[:1], X[:1])  # So that a fit finds what the metric lacks.
    block = functools.partial(_checked, metric, parameters, X)
    tree = None if is_sparse(X) else tree_index(metric, parameters, X)
    return tree or BlockIndex(block, count, undefined_as_nan)


def tuned_ranking(metric: str) -> tuple[Quantity, Finish]:
    """The quantity that ranks a tuned metric, and the way from that to the metric."""
    kind, finish = TUNED[metric]
    embedding = _directions if metric == "cosine" else functools.partial(vectors_like, view=whole)
    return Quantity(kind, embedding), finish


def _untuned(metric: str, parameters: dict, stored: Matrix, queries: Matrix) -> np.ndarray:
    """SciPy's distances. An undefined one, such as a flat row's correlation, is the furthest."""
    if is_sparse(stored) and metric in sparse_distances.NAMES and {"p"} >= parameters.keys():
        found = sparse_distances.distances(metric, sparse.csr_array(queries), stored, **parameters)
    else:
        tile = functools.partial(pairwise_distances, metric=metric, **parameters)
        found = in_dense_tiles(tile, queries, stored)
    return np.where(np.isnan(found), UNDEFINED, found)


def _checked(metric: str, parameters: dict, stored: Matrix, queries: Matrix) -> np.ndarray:
    distances = _untuned(metric, parameters, stored, queries)
    if (distances == UNDEFINED).all(axis=1).any():
        message = f"The {metric} distance is undefined for some queries, so to them all rows are "
        warnings.warn(message + "equally near.", stacklevel=2)
    return distances


def _directions(stored: Matrix) -> Callable[[Matrix], Matrix]:
    """Unit vectors. A zero vector gets an axis of its own, so it is at 1 from all others."""

    def embed(X: Matrix) -> Matrix:
        axes = (squared_norms(X) == 0)[:, None] * np.eye(2)[int(X is stored)]
        if is_sparse(X):
            return sparse.hstack([unit_rows(X), sparse.csr_array(axes)], format="csr")
        return np.hstack([unit_rows(X), axes])

    return embed
