"""Prediction from the k nearest rows."""

import functools
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from mercer._data.patterns import Patterns
from mercer._estimators.base import Refit, parameters, positional
from mercer._estimators.local.nearest import COUNT, Nearest, Tally, require_enough
from mercer._estimators.local.search import S, Stored
from mercer._estimators.local.tasks import Averaging, Electing, Labelled
from mercer._estimators.local.voting import Voting
from mercer._records.record import Fields, require
from mercer._runtime.sklearn_private import StrOptions
from mercer._spatial.found import Found, shares

# Leave-one-out tries k up to 2 sqrt(n), within these limits.
_FEWEST_TRIED, _MOST_TRIED = 30, 100


@parameters
class NearestVoting(Voting[S], Nearest[S]):
    """The voters are the nearest rows, up to a total weight of k."""

    n_neighbors: int | str = positional(5)

    _parameter_constraints = Voting._parameter_constraints | {
        "n_neighbors": [COUNT, StrOptions({"loo"})]
    }
    _path_parameter = "n_neighbors", Integral
    # scikit-learn's classes take no weights, so a pipeline routes them here only on request.
    __metadata_request__fit = {"sample_weight": False}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        chooses = self._record is not None and self.n_neighbors == "loo"
        require(not chooses or self._learnt.loo_errors_ is not None, "loo_errors_ is missing")

    @property
    def n_neighbors_(self) -> int:
        """The k in use."""
        errors = self._learnt.loo_errors_
        if not isinstance(self.n_neighbors, str):
            return self.n_neighbors
        if errors is None:
            raise NotFittedError("n_neighbors='loo' is chosen by `fit`, so fit again.")
        best, tried = int(errors.argmin()), self._learnt.loo_tried
        return best + 1 if tried is None else int(tried[best])

    @property
    def _k(self) -> int:
        return self.n_neighbors_

    def _poll(self, X: Patterns | None, tally: Tally, least: int = 0) -> None:
        k = self._k
        self._gather(X, k, lambda found, weights: tally(found, shares(found, weights, k)[0]), least)

    def _recall(self, X: Patterns | None, tally: Tally) -> bool:
        for found, weights in self._learnt.searches.get(id(X), ()):
            tally(found, shares(found, weights, self._k)[0])
        return id(X) in self._learnt.searches

    def _path(
        self, X: Patterns, y: ArrayLike, params: Fields, largest: float, queries: Sequence[Patterns]
    ) -> Refit:
        """One search for each of the `queries` serves every k. None is for leave-one-out."""
        self.fit(X, y, **params)
        for Z in queries:
            found: list[tuple[Found, np.ndarray]] = []
            most = min(largest, self._available(Z is None) + 1e-9)
            checked = None if Z is None else self._queries(Z)
            self._gather(checked, int(most), functools.partial(_keep, found))
            self._learnt.searches[id(Z)] = found
        left_out = any(Z is None for Z in queries)
        return lambda: require_enough(self.n_neighbors_, self._available(left_out))

    def _conclude(self, stored: S) -> None:
        with self._finishing(stored):
            if isinstance(self.n_neighbors, str):
                tried = self._worth_trying()
                errors = self._errors_by_k(tried)
                self._adopt(self._learnt._with(loo_errors_=errors, loo_tried=tried))

    def _worth_trying(self) -> np.ndarray:
        """k = 1, 2, ..., and then multiples of the mean weight, so that k reaches as many rows."""
        total, rows = self._learnt.total_weight, len(self._learnt.copies[1])
        counts = np.arange(1, int(np.clip(2 * rows**0.5, _FEWEST_TRIED, _MOST_TRIED) + 1e-9) + 1)
        tried = np.union1d(counts, np.round(counts * min(total / rows, 1e15)).astype(np.int64))
        return tried[tried <= max(self._available(True) + 1e-9, 1)]

    def _errors_by_k(self, tried: np.ndarray) -> np.ndarray:
        """Score each k by leave-one-out, from one search."""
        cases = self._learnt.left_out
        errors = np.empty((len(tried), len(cases.rows)))

        def tally(found: Found, weights: np.ndarray) -> None:
            truth = self._learnt.Y[cases.rows[found.queries]]
            for own, k in zip(errors, tried.tolist(), strict=True):
                votes = self._votes(found, shares(found, weights, k)[0])
                own[found.queries] = self._errors(self._decide(self._means(found, votes)), truth)

        self._gather(None, int(tried[-1]), tally)
        return (errors * cases.weights).sum(axis=1) / cases.weights.sum()


def _keep(searches: list[tuple[Found, np.ndarray]], found: Found, weights: np.ndarray) -> None:
    searches.append((found, weights))


@parameters
class KNeighborsRegressor(Averaging, NearestVoting[Stored]):
    """The mean target of the k nearest rows.

    A prediction takes total weight k, and rows tied at the boundary share what is left. So neither
    the order of the rows nor the search matters. Sample weights whose mean is below 1, as
    boosting's is, are first scaled to a mean of 1.

    Parameters
    ----------
    n_neighbors : int or "loo"
        "loo" takes the k with the least leave-one-out error, up to between 30 and 100 rows.
    weights : "uniform", "distance" or callable
        "distance" weighs by 1 / distance. A callable maps an array of distances to weights.
    algorithm : "auto", "brute", "kd_tree" or "ball_tree"
        The last two both ask for a k-d tree. It changes only the speed.
    p : float
        The power of "minkowski".
    metric_params : dict
        Keywords for other metrics.
    metric : str, Kernel or callable
        A name from SciPy, "precomputed", a kernel for its induced distance, or a function of two
        patterns. Euclidean, Manhattan and cosine are the quickest.
    n_jobs : int
        The most threads. None is all.
    leaf_size : int
        Accepted from scikit-learn. A leaf is as wide as the CPU's registers suit.

    Attributes
    ----------
    n_neighbors_ : int
        The k in use.
    loo_errors_ : array
        With "loo", the mean squared error for k = 1, 2, ... If the mean weight is above 1, they
        go on for larger k, at multiples of that mean.
    effective_metric_, effective_metric_params_, n_samples_fit_
        As in scikit-learn.

    Examples
    --------
    >>> KNeighborsRegressor(1).fit([[0], [2], [5]], [10, 20, 30]).predict([[1], [4]])
    array([15., 30.])

    References
    ----------
    Cover and Hart, Nearest neighbor pattern classification, IEEE Trans. Inf. Theory 13 (1967).
    """


@parameters
class KNeighborsClassifier(Electing, NearestVoting[Labelled]):
    """The commonest label of the k nearest rows. A tied vote goes to the first of `classes_`.

    The parameters and attributes are those of `KNeighborsRegressor`, with `classes_` and
    `outputs_2d_`. `loo_errors_` holds error rates.

    Examples
    --------
    >>> from mercer.kernels import Spectrum
    >>> model = KNeighborsClassifier(1, metric=Spectrum(2)).fit(["banana", "cherry"], [0, 1])
    >>> model.predict(["berry"])
    array([1])
    """
