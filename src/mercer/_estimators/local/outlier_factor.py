"""Outliers, as rows that lie more thinly than their neighbours do."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from mercer._data.held_out import LeftOut, relative
from mercer._data.patterns import Patterns
from mercer._data.validation import check_weights
from mercer._estimators.base import parameters, positional
from mercer._estimators.local.nearest import COUNT, Nearest
from mercer._estimators.local.search import Stored
from mercer._records.record import record, stored
from mercer._runtime.batches import BLOCK_VALUES
from mercer._runtime.lazy import lazy
from mercer._runtime.sklearn_private import Interval, StrOptions, fit_context
from mercer._runtime.threads import within_n_jobs
from mercer._spatial.found import Found, shares

#: The factor above which a row is an outlier, unless `contamination` says otherwise.
THRESHOLD = 1.5
# A k-distance below this share of the larger ones is among copies that differ only by rounding.
_ROUNDING = 1e-7
# Neighbours are kept between passes if, with their ties, they are at most this many times k.
_KEPT = 4
# The rows outside a pile of copies are no oddity once they are this many times k.
_MANY = 5

# Gives a value for every query, by a function of some queries' neighbours, with their true
# distances, and of each one's share of its query's weight.
_Measure = Callable[[Callable[[Found, np.ndarray], np.ndarray]], np.ndarray]


@record
class Factors(Stored):
    """`reaches` are the mean reachability distances, which are 1 over the local densities."""

    n_neighbors_: int = stored("int")
    k_distances: np.ndarray = stored("positive[distinct]")
    reaches: np.ndarray = stored("positive[distinct]")
    negative_outlier_factor_: np.ndarray = stored("floats[rows]")
    offset_: float = stored("floats[]")

    @lazy
    def left_out(self) -> LeftOut:
        """The factors are part of the fit, so a row's other copies are among its neighbours."""
        weights = relative(np.asarray(self.row_weights))
        return LeftOut.of(self.owner, weights, np.minimum(weights, 1.0))

    @lazy
    def rescaling(self) -> np.ndarray:
        return np.ones(len(self.left_out.rows))


def _needs_novelty(model: "LocalOutlierFactor") -> bool:
    if not model.novelty:
        raise AttributeError("New rows need novelty=True. For the training rows, use fit_predict.")
    return True


def _needs_no_novelty(model: "LocalOutlierFactor") -> bool:
    if model.novelty:
        raise AttributeError("fit_predict needs novelty=False. For new rows, use predict.")
    return True


@parameters
class LocalOutlierFactor(OutlierMixin, Nearest[Factors]):
    """How much denser the rows about a row's neighbours are than those about the row itself.

        reach(x) = mean_z max(|x - z|, k-distance(z)),  LOF(x) = mean_z reach(x) / reach(z)

    The means are over the k nearest rows z, and rows tied at the boundary share what is left. If z
    has k copies or more, its k-distance is that to the k-th nearest row that is no copy, so that
    the pile is not infinitely dense. It is less if those rows are few, or huddle far from the pile.
    A factor of about 1 is ordinary.

    Parameters
    ----------
    n_neighbors : int
        k.
    contamination : "auto" or float up to 0.5
        The share of the training rows that are outliers. "auto" takes factors above 1.5.
    novelty : bool
        Whether it is to judge new rows, by `predict`, or the training rows, by `fit_predict`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `KNeighborsRegressor`.

    Attributes
    ----------
    negative_outlier_factor_ : (rows,)
        Minus each training row's factor, so the lowest is the oddest.
    offset_ : float
        Negative factors below it are outliers.
    n_neighbors_, effective_metric_, effective_metric_params_, n_samples_fit_
        As in scikit-learn.

    Examples
    --------
    >>> LocalOutlierFactor(2).fit_predict([[0], [0], [0], [1], [2], [3], [20]])
    array([ 1,  1,  1,  1,  1,  1, -1])

    References
    ----------
    Breunig, Kriegel, Ng and Sander, LOF: identifying density-based local outliers, SIGMOD 2000.
    """

    n_neighbors: int = positional(20)
    contamination: str | float = "auto"
    novelty: bool = False

    _record_type = Factors
    _finds_copies_by_distances = True
    _parameter_constraints = Nearest._parameter_constraints | {
        "n_neighbors": [COUNT],
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "novelty": ["boolean"],
    }
    __metadata_request__fit = {"sample_weight": False}

    @fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Patterns, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find each row's factor. A weight counts as copies, and a mean below 1 is raised to 1."""
        X = self._patterns(X)
        fields = self._stored(X, None, check_weights(sample_weight, X.shape[0]))
        ones = np.ones(len(fields["weights"]))
        fields |= {"k_distances": ones, "reaches": ones, "negative_outlier_factor_": ones[:0]}
        with self._finishing(Factors(**fields, n_neighbors_=0, offset_=-THRESHOLD)):
            self.n_neighbors_ = self._usable_count()
            cases, measure = self._learnt.left_out, self._neighbourhoods(None)
            self._adopt(self._learnt._with(k_distances=self._k_distances(measure)))
            reaches = measure(self._reach)
            means = np.bincount(cases.rows, reaches * cases.weights) / self._learnt.weights
            self._adopt(self._learnt._with(reaches=means))
            scores = -reaches * measure(self._density_about)
            self.negative_outlier_factor_ = self._with_idle(scores[cases.owner], self._scores_of)
            if not isinstance(self.contamination, str):
                self.offset_ = _quantile(scores, cases.weights, self.contamination)
        return self

    @property
    def _usual_weight(self) -> float:
        return min(self._learnt.median_weight, 1.0)  # A pile must see the k rows beyond it.

    def _usable_count(self) -> int:
        total, others = self._learnt.total_weight, int(self._available(True) + 1e-9)
        if others < 1:
            raise ValueError(f"A row needs others to be judged by, but n_samples = {total:g}.")
        if self.n_neighbors > total:
            warnings.warn(
                f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples "
                f"({total:g}). n_neighbors will be set to (n_samples - 1) for estimation.",
                stacklevel=5,
            )
        return int(min(self.n_neighbors, others))

    def _neighbourhoods(self, X: Patterns | None) -> _Measure:
        """One search serves every measure, unless rows tie with so many that it cannot be kept."""
        k = self._learnt.n_neighbors_
        count = len(self._learnt.left_out.rows) if X is None else X.shape[0]
        kept: list[tuple[Found, np.ndarray]] = []
        room = max(_KEPT * k * count, BLOCK_VALUES)

        def measure(function: Callable[[Found, np.ndarray], np.ndarray]) -> np.ndarray:
            out = np.empty(count)

            def note(found: Found, weights: np.ndarray) -> None:
                nonlocal room
                parts = shares(found, weights, k)[0] / k
                found = found._replace(distances=self._distances(found.distances))
                out[found.queries] = function(found, parts)
                room -= parts.size
                if room >= 0:
                    kept.append((found, parts))

            if not kept or room < 0:
                self._gather(X, k, note)
            else:
                for found, parts in kept:
                    out[found.queries] = function(found, parts)
            return out

        return measure

    def _k_distances(self, measure: _Measure) -> np.ndarray:
        fit, k = self._learnt, self._learnt.n_neighbors_

        def of_rows(function: Callable[[Found, np.ndarray], np.ndarray]) -> np.ndarray:
            values = np.zeros(len(fit.weights))
            np.maximum.at(values, fit.left_out.rows, measure(function))
            return values

        def of_pile(found: Found, _: np.ndarray) -> np.ndarray:
            parts = shares(found, fit.weights[found.cols] * (found.distances > 0), k)[0]
            owners, counts = found.owners, np.bincount(found.owners, parts > 0).clip(1)
            logs = np.log(spacings[found.cols], out=np.zeros(len(parts)), where=parts > 0)
            # Rows with this spacing would have k of their kind within 2k steps, even on a line.
            spacing = np.exp(np.bincount(owners, logs) / counts)
            return np.minimum(_furthest(found, parts), 2 * k * spacing)

        if not (out := of_rows(_furthest)).all():
            spacings = of_rows(_nearest_other).clip(1e-300)
            # Where the rows outside a pile are few, they are the odd ones, and set no scale.
            outside = (fit.total_weight - fit.weights) / np.minimum(fit.weights, _MANY * k)
            out = np.where(out > 0, out, of_rows(of_pile) * np.minimum(outside, 1) ** 2)
        # Rows that differ may still be at no distance, as parallel ones are by the cosine.
        rounding = _ROUNDING ** (2 if fit.effective_metric_ in ("cosine", "sqeuclidean") else 1)
        is_real = out > rounding * np.quantile(out, 0.9, method="lower")
        if not is_real.any():
            return np.ones(len(out))
        usual = np.median(out[is_real]) * min(fit.weights[is_real].sum() / k, 1)
        return np.where(is_real, out, usual)

    def _reach(self, found: Found, parts: np.ndarray) -> np.ndarray:
        each = np.maximum(found.distances, self._learnt.k_distances[found.cols])
        return np.add.reduceat(parts * each, found.starts[:-1])

    def _density_about(self, found: Found, parts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(parts / self._learnt.reaches[found.cols], found.starts[:-1])

    def _scores_of(self, X: Patterns) -> np.ndarray:
        measure = self._neighbourhoods(X)
        return -measure(self._reach) * measure(self._density_about)

    @available_if(_needs_no_novelty)
    def fit_predict(
        self, X: Patterns, y: None = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """-1 for each outlier among X, and 1 for the other rows."""
        self.fit(X, y, sample_weight)
        return self._verdicts(None)

    @available_if(_needs_novelty)
    def predict(self, X: Patterns = None) -> np.ndarray:
        """-1 for each outlier among new rows, and 1 for the others. None is the training rows."""
        return self._verdicts(X)

    def _verdicts(self, X: Patterns) -> np.ndarray:
        fit = self._learnt
        scores = fit.negative_outlier_factor_ if X is None else self.score_samples(X)
        return np.where(scores < fit.offset_, -1, 1)

    @available_if(_needs_novelty)
    def decision_function(self, X: Patterns) -> np.ndarray:
        """`score_samples` less `offset_`, so outliers are negative."""
        return self.score_samples(X) - self.offset_

    @available_if(_needs_novelty)
    def score_samples(self, X: Patterns) -> np.ndarray:
        """Minus the factor of each new row. A training row would count itself as a neighbour."""
        return self._scores_of(self._queries(X))


def _furthest(found: Found, parts: np.ndarray) -> np.ndarray:
    """Each query's distance to the last neighbour that has a part."""
    return np.maximum.reduceat(found.distances * (parts > 0), found.starts[:-1])


def _nearest_other(found: Found, _: np.ndarray) -> np.ndarray:
    """Each query's distance to the nearest row that is no copy of it."""
    apart = np.where(found.distances > 0, found.distances, np.inf)
    return np.minimum.reduceat(apart, found.starts[:-1])


def _quantile(values: np.ndarray, copies: np.ndarray, share: float) -> float:
    """`np.quantile` of values that are each repeated so many times."""
    order = np.argsort(values)
    below, part = divmod((copies.sum() - 1) * share, 1)
    places = copies[order].cumsum().searchsorted([below, below + 1], side="right")
    low, high = values[order[places.clip(max=len(order) - 1)]]
    return float(low + part * (high - low))
