"""From scikit-learn's `metric`, `p` and `metric_params` to an index of the stored rows."""

import functools
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from mercer._engine.formula import Kind, Quantity, compute
from mercer._engine.generic import make_operator
from mercer._engine.patterns import Matrix, Patterns, dense, squared_norms
from mercer._solvers.nearest import BlockIndex, VectorIndex
from mercer.kernels import Kernel, Pairwise
from mercer.kernels._features import unit_rows
from mercer.kernels._kernel import is_explicit, vectors_like, whole

Index = BlockIndex | VectorIndex

# The quantity that ranks each tuned metric, and the way from that to the metric.
_TUNED: dict[str, tuple[Kind, Any]] = {
    "euclidean": ("squared_distance", np.sqrt),
    "sqeuclidean": ("squared_distance", np.positive),
    "manhattan": ("manhattan_distance", np.positive),
    "cosine": ("squared_distance", lambda r2: r2 / 2),
}
_SYNONYMS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "p": "minkowski"}
_SYNONYMS |= {"infinity": "chebyshev"}
NAMES = {*_TUNED, *_SYNONYMS, "precomputed", "minkowski", "haversine", "nan_euclidean"} | {
    *("braycurtis", "canberra", "chebyshev", "correlation", "dice", "hamming", "jaccard"),
    *("jensenshannon", "mahalanobis", "rogerstanimoto", "russellrao", "seuclidean"),
    *("sokalsneath", "yule"),
}


def effective(metric: Any, p: float | None, parameters: dict | None) -> tuple[Any, dict]:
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
    if metric in _TUNED and parameters:
        raise ValueError(f"The {metric} metric takes no metric_params, got {parameters}.")
    return metric, parameters


def make_index(metric: Any, parameters: dict, X: Patterns, use_tree: bool | None) -> Index:
    """The index of X. For a precomputed metric, X holds the stored columns' numbers."""
    count = X.shape[0]
    if isinstance(metric, Kernel):
        return _induced(metric, X, use_tree)
    if callable(metric):
        pairs = Pairwise(functools.partial(metric, **parameters))
        return BlockIndex(lambda queries: pairs(queries, X), count)
    if metric == "precomputed":
        return BlockIndex(lambda distances: _filled(distances)[:, X], count)
    if metric not in _TUNED:
        stored, options = dense(X), {"metric": metric, **parameters}
        return BlockIndex(
            lambda queries: pairwise_distances(dense(queries), stored, **options), count
        )
    kind, finish = _TUNED[metric]
    embedding = _directions if metric == "cosine" else functools.partial(vectors_like, view=whole)
    operator: Any = make_operator(Quantity(kind, embedding), X)
    return VectorIndex(operator, finish, use_tree)


def _induced(kernel: Kernel, X: Patterns, use_tree: bool | None) -> Index:
    if kernel.is_psd is False:
        raise ValueError(f"{kernel!r} is indefinite, so it induces no distance.")
    formula, ranking = kernel._formula(), kernel._ranking()
    operator: Any = make_operator(ranking, X)
    if not isinstance(ranking, Quantity):
        return BlockIndex(lambda Z: operator.against(Z).block().clip(0), X.shape[0], np.sqrt)
    if is_explicit(formula):
        return VectorIndex(operator, np.sqrt, use_tree)

    def distance(r: np.ndarray) -> np.ndarray:
        return np.sqrt(
            2 * (compute(formula, lambda _: 0 * r) - compute(formula, lambda _: r)).clip(0)
        )

    return VectorIndex(operator, distance, use_tree)


def _directions(stored: Matrix) -> Any:
    """Unit vectors. A zero vector gets an axis of its own, so it is at 1 from all others."""

    def embed(X: Matrix) -> Matrix:
        axes = np.zeros((X.shape[0], 2))
        axes[:, int(X is stored)] = squared_norms(X) == 0
        if sparse.issparse(X):
            return sparse.hstack([unit_rows(X), sparse.csr_array(axes)], format="csr")
        return np.hstack([unit_rows(X), axes])

    return embed


def _filled(distances: Matrix) -> np.ndarray:
    """A sparse graph as a matrix in which the pairs that it lacks are infinitely far apart."""
    if not sparse.issparse(distances):
        return distances
    filled, graph = np.full(distances.shape, np.inf), distances.tocoo()
    filled[graph.row, graph.col] = graph.data
    return filled
