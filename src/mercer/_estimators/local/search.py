"""What the estimators that search for neighbours share: the stored rows and their metric."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from mercer._data.held_out import LeftOut, relative
from mercer._data.ordering import lexical_order
from mercer._data.patterns import Patterns, as_matrix, require_finite, take
from mercer._data.sample import merge, merge_with_gaps
from mercer._data.validation import check_patterns
from mercer._estimators.base import Estimator, parameters
from mercer._estimators.local.rows import Rows, row_fields
from mercer._estimators.resolve import KernelChoice, is_on_vectors, only_used, refuse_ambiguous
from mercer._operators.cpu.shortlists import Wanted, Within
from mercer._records.record import Fields, record, require, stored
from mercer._runtime.lazy import lazy
from mercer._runtime.sklearn_private import Interval, StrOptions, aligned_sparse
from mercer._runtime.threads import limited
from mercer._spatial import metrics
from mercer._spatial.found import Consumer, Found
from mercer._spatial.nearest import Index
from mercer.kernels import Kernel
from mercer.kernels._process import adopted

#: A name, a kernel for its induced distance, or a function of two patterns.
Metric = KernelChoice
# So few rows are not worth compiling a hash for.
_SORTED_ROWS = 500
# An undefined distance is weighed as one this long, which a function of it can still square.
_UNDEFINED = 1e100


@record
class Stored(Rows):
    """A row without weight is no neighbour, but is kept among the `idle`, to be a query."""

    idle: Patterns = stored("patterns[idle, *pattern]")
    effective_metric_: Metric = stored("any")
    effective_metric_params_: Fields = stored("dict")
    loo_errors_: np.ndarray | None = stored("?dense[tried]", default=None)
    #: The k of each of those errors. Without it they are for 1, 2, 3 and so on.
    loo_tried: np.ndarray | None = stored("?index[tried]", default=None)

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
    def total_weight(self) -> float:
        return self.weights.sum()

    @lazy
    def median_weight(self) -> float:
        return float(np.sort(self.weights)[len(self.weights) // 2])

    @lazy
    def searches(self) -> dict[int, list[tuple[Found, np.ndarray]]]:
        """Neighbours and their weights that a search over k has found, by the queries' id."""
        return {}

    def index(self, algorithm: str) -> Index:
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
            vars(self)["X"] = X = as_matrix(X)
            require(self.idle.dtype == np.float64, "the idle rows are not float64")
            for rows in X, self.idle:
                require_finite(rows[~np.isnan(rows)] if _has_gaps(metric, rows) else rows)
        require(
            metric != "precomputed" or X.shape[1] == len(self.owner), "the matrix is not square"
        )
        require((self.owner < 0).sum() == self.idle.shape[0], "the idle rows are inconsistent")


def _has_gaps(metric: Metric, X: Patterns) -> bool:
    return metric == "nan_euclidean" and not sparse.issparse(X)


S = TypeVar("S", bound=Stored)


class Storing(Estimator[S]):
    """Stores the rows, and searches them. A subclass has these as parameters or as constants."""

    algorithm: str
    metric: Metric
    metric_params: dict | None
    p: float | None
    n_jobs: int | None

    # Equal rows of a precomputed matrix need not be equal points: it may be a mere placeholder.
    _finds_copies_by_distances = False
    _parameter_constraints: dict = {
        "algorithm": [StrOptions({"auto", "ball_tree", "kd_tree", "brute"})],
        "leaf_size": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions(metrics.NAMES), Kernel, callable],
        "metric_params": [dict, None],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def _patterns(self, X: Patterns) -> Patterns:
        """Begin a fit, and check its X."""
        self._forget()
        refuse_ambiguous(self, X)
        X = self._checked(X, self.metric, reset=True)
        if self.metric == "haversine" and abs(X).max() > 2 * np.pi:
            raise ValueError(
                "The haversine metric takes radians, and these seem to be degrees. Convert them "
                "with numpy.radians."
            )
        if self.metric == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be square. Input is {X.shape}.")
        return only_used(self, X)

    def _queries(self, X: Patterns) -> Patterns:
        return self._checked(X, self._learnt.effective_metric_, reset=False)

    def _checked(self, X: Patterns, metric: Metric, *, reset: bool) -> Patterns:
        graph = metric == "precomputed"
        X = check_patterns(
            self,
            X,
            vectors=is_on_vectors(metric),
            reset=reset,
            graph=graph,
            gaps=_has_gaps(metric, X),
        )
        if graph:
            check_non_negative(X, "precomputed distance matrix.")
        return X

    def _stored(self, X: Patterns, y: np.ndarray | None, weights: np.ndarray) -> Fields:
        """The fields of `Stored`, for checked rows."""
        metric, keywords = copy.deepcopy(
            metrics.effective(adopted(self.metric), self.p, self.metric_params)
        )
        if metric == "precomputed" and (sparse.issparse(X) or not self._finds_copies_by_distances):
            unmerged = merge(np.arange(len(weights)), y, relative(weights))
            sample = dataclasses.replace(unmerged, source=X)
        elif _has_gaps(metric, X):
            sample = merge_with_gaps(X, y, relative(weights))
        else:
            hashed = is_on_vectors(metric) and len(weights) > _SORTED_ROWS
            sample = merge(X, y, relative(weights), gram=metric == "precomputed", hashed=hashed)
        return row_fields(sample, weights) | {
            "idle": take(X, np.flatnonzero(sample.owner < 0)),
            "effective_metric_": metric,
            "effective_metric_params_": keywords,
        }

    @property
    def _index(self) -> Index:
        return self._learnt.index(self.algorithm)

    def _finish(self, stored: S) -> None:
        """End a fit."""
        stored.index(self.algorithm)  # So that a bad metric fails now.
        self._adopt(stored)

    @contextlib.contextmanager
    def _finishing(self, stored: S) -> Iterator[None]:
        """Let the rest of a fit search the rows. If it fails, the estimator is left unfitted."""
        self._finish(stored)
        try:
            yield
        except BaseException:
            self._forget()
            raise

    def _visit(self, X: Patterns, queries: np.ndarray, k: Wanted, consume: Consumer) -> None:
        with limited(self.n_jobs):
            k = k if isinstance(k, Within) else min(k, self._index.count)
            self._index.visit(X, queries, k, consume)

    def _distances(self, values: np.ndarray) -> np.ndarray:
        """Those that a search's values stand for."""
        return np.nan_to_num(self._index.metric(values), nan=_UNDEFINED)

    def _weights_of(self, found: Found, cases: LeftOut | None) -> np.ndarray:
        """The neighbours' weights. If the queries are `cases`, without the copies left out."""
        weights = self._learnt.weights[found.cols]
        if cases is not None:
            case = found.queries[found.owners]
            weights -= cases.removed[case] * (found.cols == cases.rows[case])
        return weights

    def _with_idle(self, values: np.ndarray, answer: Callable[[Any], Any]) -> np.ndarray:
        """`values` for the caller's rows, with those of no weight filled in by `answer`."""
        if self._learnt.idle.shape[0]:
            values[self._learnt.owner < 0] = answer(self._learnt.idle)
        return values

    def _graph(self, starts: np.ndarray, rows: np.ndarray, distances: np.ndarray, mode: str) -> Any:
        values = distances if mode == "distance" else np.ones(len(rows))
        # scikit-learn's compiled code takes no other indices.
        small = np.int32 if max(len(rows), len(self._learnt.owner)) < 2**31 else np.int64
        parts = values, rows.astype(small), starts.astype(small)
        return aligned_sparse(sparse.csr_array(parts, (len(starts) - 1, len(self._learnt.owner))))


@parameters
class Neighbors(Storing[S]):
    """The parameters that scikit-learn's searches share."""

    algorithm: str = "auto"
    leaf_size: int = 30
    p: float | None = 2
    metric: Metric = "minkowski"
    metric_params: dict | None = None
    n_jobs: int | None = None

    _parameter_constraints = Storing._parameter_constraints | {
        "p": [Interval(Real, 0, None, closed="right"), None],
        "n_jobs": [Integral, None],
    }


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'Unsupported mode, must be "connectivity" or "distance": {mode!r}.')
