"""What the two nearest-neighbour estimators share: the stored rows, and the searches."""

import copy
import dataclasses
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from mercer._data.held_out import relative
from mercer._data.ordering import lexical_order
from mercer._data.patterns import Patterns, as_matrix, require_finite, take
from mercer._data.sample import merge
from mercer._data.validation import check_patterns
from mercer._estimators.base import Estimator, parameters, positional
from mercer._estimators.local.rows import Rows, row_fields
from mercer._estimators.resolve import KernelChoice, is_on_vectors, refuse_ambiguous
from mercer._records.record import Fields, record, require, stored
from mercer._runtime.lazy import lazy
from mercer._runtime.memory import require_memory
from mercer._runtime.sklearn_private import Interval, StrOptions, aligned_sparse
from mercer._runtime.threads import limited
from mercer._spatial import metrics
from mercer._spatial.found import Found, unmerge
from mercer.kernels import Kernel
from mercer.kernels._process import adopted

#: A name, a kernel for its induced distance, or a function of two patterns.
Metric = KernelChoice
# So few rows are not worth compiling a hash for.
_SORTED_ROWS = 500


@record
class Stored(Rows):
    """A row without weight is no neighbour, but is kept among the `idle`, to be a query."""

    idle: Patterns = stored("patterns[idle, *pattern]")
    effective_metric_: Metric = stored("any")
    effective_metric_params_: Fields = stored("dict")
    loo_errors_: np.ndarray | None = stored("?dense[_]", default=None)

    @property
    def n_samples_fit_(self) -> int:
        return len(self.owner)

    @lazy
    def copies(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each distinct row's copies start, and the caller's rows in that order."""
        kept = np.flatnonzero(self.owner >= 0)
        starts = np.append(0, np.bincount(self.owner[kept]).cumsum())
        return starts, kept[lexical_order([self.owner[kept], kept])]

    @lazy
    def totals(self) -> tuple[float, float]:
        """The sum of the weights, and their median."""
        return self.weights.sum(), float(np.sort(self.weights)[len(self.weights) // 2])

    @lazy
    def searches(self) -> dict[int, list[tuple[Found, np.ndarray]]]:
        """Neighbours and their weights that a search over k has found, by the queries' id."""
        return {}

    def index(self, algorithm: str) -> metrics.Index:
        if algorithm not in self._cache:
            metric, keywords = self.effective_metric_, self.effective_metric_params_
            X = self.rows if metric == "precomputed" else self.X
            tree = None if algorithm == "auto" else algorithm != "brute"
            self._cache[algorithm] = metrics.make_index(metric, keywords, X, tree)
        return self._cache[algorithm]

    def _check(self) -> None:
        super()._check()
        metric, X = self.effective_metric_, self.X
        require(isinstance(metric, Kernel) or metric in metrics.NAMES, "the metric is unknown")
        require(
            {"p", "w", "V", "VI"} >= self.effective_metric_params_.keys(),
            "the metric has unknown parameters",
        )
        if is_on_vectors(metric):
            require(X.shape[1:] == (self.n_features_in_,), "n_features_in_ is inconsistent with X")
            require(X.dtype == np.float64, "the rows are not float64")
            vars(self)["X"] = require_finite(as_matrix(X))
        require(
            metric != "precomputed" or X.shape[1] == len(self.owner), "the matrix is not square"
        )
        require((self.owner < 0).sum() == self.idle.shape[0], "the idle rows are inconsistent")


S = TypeVar("S", bound=Stored)


@parameters
class Neighbors(MultiOutputMixin, Estimator[S]):
    """Stores the rows, and finds those nearest to a query."""

    n_neighbors: int | str = positional(5)
    weights: str | Callable[[np.ndarray], np.ndarray] | None = "uniform"
    algorithm: str = "auto"
    leaf_size: int = 30
    p: float | None = 2
    metric: Metric = "minkowski"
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
    # scikit-learn's classes take no weights, so a pipeline routes them here only on request.
    __metadata_request__fit = {"sample_weight": False}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags

    def _check_loaded(self) -> None:
        super()._check_loaded()
        chooses = self._record is not None and self.n_neighbors == "loo"
        require(not chooses or self._learnt.loo_errors_ is not None, "loo_errors_ is missing")

    def _patterns(self, X: Patterns) -> Patterns:
        """Begin a fit, and check its X."""
        self._forget()
        refuse_ambiguous(self, X)
        X = self._checked(X, self.metric, reset=True)
        if self.metric == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be square. Input is {X.shape}.")
        return X

    def _queries(self, X: Patterns) -> Patterns:
        return self._checked(X, self._learnt.effective_metric_, reset=False)

    def _checked(self, X: Patterns, metric: Metric, *, reset: bool) -> Patterns:
        graph = metric == "precomputed"
        X = check_patterns(self, X, vectors=is_on_vectors(metric), reset=reset, graph=graph)
        if graph:
            check_non_negative(X, "precomputed distance matrix.")
        return X

    def _stored(self, X: Patterns, y: np.ndarray, weights: np.ndarray) -> Fields:
        """The fields of `Stored`, for checked rows."""
        metric, keywords = copy.deepcopy(
            metrics.effective(adopted(self.metric), self.p, self.metric_params)
        )
        if metric == "precomputed" and sparse.issparse(X):  # Equal rows need not be equal points.
            sample = dataclasses.replace(merge(np.arange(len(y)), y, relative(weights)), source=X)
        else:
            hashed = is_on_vectors(metric) and len(y) > _SORTED_ROWS
            sample = merge(X, y, relative(weights), gram=metric == "precomputed", hashed=hashed)
        return row_fields(sample, weights) | {
            "idle": take(X, np.flatnonzero(sample.owner < 0)),
            "effective_metric_": metric,
            "effective_metric_params_": keywords,
        }

    @property
    def _index(self) -> metrics.Index:
        return self._learnt.index(self.algorithm)

    @property
    def n_neighbors_(self) -> int:
        """The k in use."""
        errors = self._learnt.loo_errors_
        if not isinstance(self.n_neighbors, str):
            return self.n_neighbors
        if errors is None:
            raise NotFittedError("n_neighbors='loo' is chosen by `fit`, so fit again.")
        return int(errors.argmin()) + 1

    def _visit(self, X: Patterns, queries: Any, k: int, consume: Callable[[Found], None]) -> None:
        with limited(self.n_jobs):
            self._index.visit(X, queries, min(k, self._index.count), consume)

    def _with_idle(self, values: np.ndarray, answer: Callable[[Any], Any]) -> np.ndarray:
        """`values` for the caller's rows, with those of no weight filled in by `answer`."""
        if self._learnt.idle.shape[0]:
            values[self._learnt.owner < 0] = answer(self._learnt.idle)
        return values

    def kneighbors(
        self, X: Patterns = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to the k nearest training rows, and those rows, by (distance, row).

        Without X, each training row is a query and is not its own neighbour.
        """
        k = self.n_neighbors_ if n_neighbors is None else n_neighbors
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        fit, k = self._learnt, int(k)
        require_enough(k, len(fit.copies[1]) - (X is None))
        if X is not None:
            distances, rows = self._nearest(self._queries(X), k)
            return (distances, rows) if return_distance else rows
        distances, rows = (table[fit.owner] for table in self._nearest(fit.X, k + 1))
        if fit.idle.shape[0]:
            distances[fit.owner < 0], rows[fit.owner < 0] = self._nearest(fit.idle, k + 1)
        others = rows != np.arange(len(rows))[:, None]
        others[others.all(axis=1), -1] = False
        distances, rows = distances[others].reshape(-1, k), rows[others].reshape(-1, k)
        return (distances, rows) if return_distance else rows

    def _nearest(self, X: Patterns, k: int) -> tuple[np.ndarray, np.ndarray]:
        count, copies = X.shape[0], self._learnt.copies
        require_memory(32 * count * k, f"{k:,} neighbours for each of {count:,} rows")
        values, rows = np.empty((count, k)), np.empty((count, k), np.int64)
        self._visit(X, np.arange(count), k, lambda found: unmerge(found, copies, rows, values))
        return self._index.metric(values), rows

    def kneighbors_graph(
        self, X: Patterns = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix of ones, or with mode="distance" of distances."""
        if mode not in ("connectivity", "distance"):
            raise ValueError(f'Unsupported mode, must be "connectivity" or "distance": {mode!r}.')
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        parts = values, rows.ravel(), np.arange(0, rows.size + 1, rows.shape[1])
        return aligned_sparse(sparse.csr_array(parts, (len(rows), self.n_samples_fit_)))


def require_enough(k: int, available: float) -> None:
    if k < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {k}.")
    if k > available * (1 + 1e-12):
        raise ValueError(
            f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k} and the rows to choose "
            f"from have a total weight of {available:g} (n_samples = {available:g})."
        )
