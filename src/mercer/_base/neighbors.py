"""What the two nearest-neighbour estimators share: the stored rows, and the searches."""

import copy
import dataclasses
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._sparse import _align_api_if_sparse
from sklearn.utils.validation import check_is_fitted, check_non_negative

from mercer._base import metrics
from mercer._base.inputs import check_patterns
from mercer._base.local import LocalModel
from mercer._base.parameters import parameters
from mercer._base.resolve import refuse_ambiguous, takes_vectors
from mercer._base.sample import merge
from mercer._engine.lazy import lazy
from mercer._engine.memory import require_memory
from mercer._engine.patterns import Patterns, take
from mercer._engine.threads import limited
from mercer._solvers.held_out import relative
from mercer._solvers.nearest import Found
from mercer.kernels import Kernel


@parameters
class Neighbors(MultiOutputMixin, LocalModel):
    """Stores the rows, and finds those nearest to a query."""

    n_neighbors: Any = dataclasses.field(default=5, kw_only=False)
    weights: Any = "uniform"
    algorithm: str = "auto"
    leaf_size: int = 30
    p: float | None = 2
    metric: Any = "minkowski"
    metric_params: dict | None = None
    n_jobs: int | None = None

    _parameter_constraints = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), StrOptions({"loo"})],
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "p": [Interval(Real, 0, None, closed="right"), None],
        "metric": [StrOptions(metrics.NAMES), Kernel, callable],
        "metric_params": [dict, None],
        "n_jobs": [Integral, None],
    }
    _transient, _optional = ("_index", "_copies", "_left_out", "_remembered"), ("loo_errors_",)
    # scikit-learn's classes take no weights, so a pipeline routes them here only on request.
    __metadata_request__fit = {"sample_weight": False}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_X")

    def _patterns(self, X: Any, *, reset: bool) -> Patterns:
        if reset:
            self._forget("_X")
            refuse_ambiguous(self.metric, X)
            resolved = metrics.effective(self.metric, self.p, self.metric_params)
            self.effective_metric_, self.effective_metric_params_ = copy.deepcopy(resolved)
        X = check_patterns(self, X, vectors=takes_vectors(self.effective_metric_), reset=reset)
        if self.effective_metric_ == "precomputed":
            check_non_negative(X, "precomputed distance matrix.")
            if reset and X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed matrix must be square. Input is {X.shape}.")
        return X

    def _store(self, X: Patterns, y: np.ndarray, weights: np.ndarray) -> None:
        precomputed = self.effective_metric_ == "precomputed"
        self._row_weights, weights = weights, relative(weights)
        if precomputed and sparse.issparse(X):  # Equal rows of a graph need not be equal points.
            sample = dataclasses.replace(merge(np.arange(len(y)), y, weights), source=X)
        else:
            sample = merge(X, y, weights, gram=precomputed)
        self._y, self._weights = sample.y, sample.weights
        self._rows, self._owner, self.n_samples_fit_ = sample.rows, sample.owner, len(y)
        # A row without weight is no neighbour, but it is still a query when X is None.
        self._idle = take(X, np.flatnonzero(sample.owner < 0))
        self._X = sample.X
        try:  # So that a bad metric fails now, and queries change nothing.
            _ = self._index, self._copies
        except Exception:
            self._forget("_X")
            raise

    @lazy
    def _index(self) -> metrics.Index:
        stored = self._rows if self.effective_metric_ == "precomputed" else self._X
        tree = None if self.algorithm == "auto" else self.algorithm != "brute"
        return metrics.make_index(
            self.effective_metric_, self.effective_metric_params_, stored, tree
        )

    @lazy
    def _copies(self) -> Any:
        """Row i lists the caller's copies of distinct row i, in order."""
        kept = np.flatnonzero(self._owner >= 0)
        return sparse.csr_array((np.ones(len(kept), bool), (self._owner[kept], kept)))

    @property
    def n_neighbors_(self) -> int:
        """The k in use."""
        check_is_fitted(self)
        chosen = isinstance(self.n_neighbors, str)
        return int(self.loo_errors_.argmin()) + 1 if chosen else self.n_neighbors

    def _visit(self, X: Patterns, queries: Any, k: int, consume: Callable[[Found], None]) -> None:
        with limited(self.n_jobs):
            self._index.visit(X, queries, min(k, self._index.count), consume)

    def _with_idle(self, values: np.ndarray, answer: Callable[[Any], Any]) -> np.ndarray:
        """`values` for the caller's rows, with those of no weight filled in by `answer`."""
        if self._idle.shape[0]:
            values[self._owner < 0] = answer(self._idle)
        return values

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to the k nearest training rows, and those rows, by (distance, row).

        Without X, each training row is a query and is not its own neighbour.
        """
        check_is_fitted(self)
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        require_enough(int(k), np.count_nonzero(self._owner >= 0) - (X is None))
        if X is None:
            table = self._table(self._X, int(k) + 1)
            table = self._with_idle(table[self._owner], lambda idle: self._table(idle, int(k) + 1))
            others = table["row"] != np.arange(len(table))[:, None]
            others[others.all(axis=1), -1] = False
            table = table[others].reshape(len(table), -1)
        else:
            table = self._table(self._patterns(X, reset=False), int(k))
        rows = np.ascontiguousarray(table["row"])
        return (np.ascontiguousarray(table["distance"]), rows) if return_distance else rows

    def _table(self, X: Patterns, k: int) -> np.ndarray:
        require_memory(32 * X.shape[0] * k, f"{k:,} neighbours for each of {X.shape[0]:,} rows")
        table, copies = np.empty((X.shape[0], k), [("distance", float), ("row", int)]), self._copies

        def consume(found: Found) -> None:
            counts = np.minimum(copies.indptr[found.cols + 1] - copies.indptr[found.cols], k)
            firsts = np.append(0, np.cumsum(counts))
            places = np.arange(firsts[-1]) + np.repeat(
                copies.indptr[found.cols] - firsts[:-1], counts
            )
            rows, distances = copies.indices[places], self._index.metric(found.distances)
            # Ties are runs, so one sort of (run, row) keys orders every query's rows.
            ties = np.append(True, found.distances[1:] != found.distances[:-1])
            ties[found.starts[:-1]] = True
            keys = np.sort(np.repeat(np.cumsum(ties), counts) * self.n_samples_fit_ + rows)
            nearest = firsts[found.starts[:-1], None] + np.arange(k)
            table["row"][found.queries] = keys[nearest] % self.n_samples_fit_
            table["distance"][found.queries] = np.repeat(distances, counts)[nearest]

        self._visit(X, np.arange(X.shape[0]), k, consume)
        return table

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix of ones, or with mode="distance" of distances."""
        if mode not in ("connectivity", "distance"):
            raise ValueError(f'Unsupported mode, must be "connectivity" or "distance": {mode!r}.')
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        parts = values, rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1])
        return _align_api_if_sparse(sparse.csr_array(parts, (len(rows), self.n_samples_fit_)))


def require_enough(k: int, available: float) -> None:
    if k < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {k}.")
    if k > available * (1 + 1e-12):
        raise ValueError(
            f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k} and the rows to choose "
            f"from have a total weight of {available:g} (n_samples = {available:g})."
        )
