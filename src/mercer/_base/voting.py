"""Predictions as weighted means over the k nearest rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from mercer._base.neighbors import Neighbors, require_enough
from mercer._engine.patterns import Patterns, dense
from mercer._results import Explanation
from mercer._rkhs.explain import check_top, joined, summarise
from mercer._solvers.nearest import Found, shares

# Leave-one-out tries k up to 2 sqrt(n), within these limits.
_FEWEST_TRIED, _MOST_TRIED = 30, 100

# Given neighbours and their weights. It is called again for queries that turn out to lack some.
Tally = Callable[[Found, np.ndarray], None]


class Voting(Neighbors):
    """A subclass says what is averaged in `_targets`, and how a mean errs in `_errors`."""

    def _targets(self) -> Any:
        """A row of numbers for each distinct row, dense or sparse."""
        raise NotImplementedError

    def _errors(self, means: np.ndarray, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _terms(self, means: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """What a unit of weight on each of `cols` adds to the explained score of its query."""
        raise NotImplementedError

    def _poll(self, X: Patterns | None, k: int, tally: Tally, least: int = 1) -> None:
        """Find total weight k for each query. For None they are the distinct rows, left out."""
        require_enough(k, self._weights.sum() - (self._weights.max() if X is None else 0))
        Z, reach = self._X if X is None else X, k / min(float(np.median(self._weights)), 1.0)
        lacking = np.ones(Z.shape[0], bool)

        def consume(found: Found) -> None:
            weights = self._weights[found.cols]
            if X is None:
                weights[found.cols == found.queries[found.owners]] = 0.0
            lacking[found.queries] = shares(found, weights, k)[1] > 0
            tally(found, weights)

        count = max(math.ceil(min(reach, len(self._y))) + (X is None), least)
        while lacking.any():
            self._visit(Z, np.flatnonzero(lacking), count, consume)
            lacking &= count < len(self._y)
            count *= 4

    def _votes(self, found: Found, weights: np.ndarray, k: int) -> Any:
        """A row of weights that sum to 1 for each query, with a column for each distinct row."""
        votes, owners = shares(found, weights, k)[0], found.owners
        if self.weights == "distance":
            distances = self._index.metric(found.distances)
            nearest = np.minimum.reduceat(np.where(votes > 0, distances, np.inf), found.starts[:-1])
            far = (distances > 0) & (votes > 0)  # Rows at no distance take the whole vote.
            votes[far] *= nearest[owners[far]] / distances[far]
        elif callable(self.weights):
            votes[votes > 0] *= self._asked(found.distances[votes > 0], owners[votes > 0])
        totals = np.bincount(owners, votes)
        if (
            not (totals[np.bincount(owners, weights) > 0] > 0).all()
            or not np.isfinite(totals).all()
        ):
            raise ValueError("The weights function gave a query's neighbours no finite weight.")
        votes /= np.where(totals > 0, totals, 1.0)[owners]
        return sparse.csr_array((votes, found.cols, found.starts), (len(totals), len(self._y)))

    def _asked(self, distances: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """The user's weights. Queries with as many voters share a call, a row for each."""
        factors, counts = np.empty(len(owners)), np.bincount(owners)[owners]
        for count in np.unique(counts):
            rows = self._index.metric(distances[counts == count]).reshape(-1, count)
            factors[counts == count] = np.broadcast_to(self.weights(rows), rows.shape).ravel()
        return factors

    def _means(self, X: Any) -> np.ndarray:
        """The mean of `_targets` about each query, or for None each training row, left out."""
        check_is_fitted(self)
        remembered = self.__dict__.get("_remembered", {}).get(id(X))
        if X is None:
            return self._for_training_rows(self._means_at(None, remembered), self._means_at)
        return self._means_at(self._patterns(X, reset=False), remembered)

    def _means_at(self, X: Patterns | None, remembered: list | None = None) -> np.ndarray:
        targets, k = self._targets(), self.n_neighbors_
        means = np.empty(((self._X if X is None else X).shape[0], targets.shape[1]))

        def tally(found: Found, weights: np.ndarray) -> None:
            means[found.queries] = dense(self._votes(found, weights, k) @ targets)

        if remembered is None:
            self._poll(X, k, tally)
        for found, weights in remembered or ():
            tally(found, weights)
        return means

    def _remember(self, X: Any, k: int) -> None:
        """Search once, so that predictions on this very X need no search for any k up to this."""
        kept: list = []
        patterns = None if X is None else self._patterns(X, reset=False)
        self._poll(patterns, k, lambda *found: kept.append(found))
        self.__dict__.setdefault("_remembered", {})[id(X)] = kept

    def _choose_k(self) -> None:
        """Score every k by leave-one-out, from one search."""
        self.__dict__.pop("loo_errors_", None)
        if not isinstance(self.n_neighbors, str):
            return
        most = np.clip(2 * len(self._y) ** 0.5, _FEWEST_TRIED, _MOST_TRIED)
        most = max(int(min(most, self._weights.sum() - self._weights.max())), 1)
        errors, targets = np.empty((most, len(self._y))), self._targets()

        def tally(found: Found, weights: np.ndarray) -> None:
            for k in range(1, most + 1):
                means = dense(self._votes(found, weights, k) @ targets)
                errors[k - 1, found.queries] = self._errors(means, found.queries)

        self._poll(None, most, tally)
        self.loo_errors_ = (errors * self._weights).sum(axis=1) / self._weights.sum()

    def explain(self, X: Any, top: int = 5) -> Explanation:
        """Break each prediction into one term for each neighbour.

        The score is the (first) predicted value, or the vote's lead: of the second class of two,
        or else of the winner over its closest rival.
        """
        check_is_fitted(self)
        X, targets, k = self._patterns(X, reset=False), self._targets(), self.n_neighbors_
        top, parts = min(check_top(top), len(self._y)), []

        def tally(found: Found, weights: np.ndarray) -> None:
            votes, (places, real) = self._votes(found, weights, k), _padded(found)
            cols = found.cols[places]
            terms = real * votes.data[places] * self._terms(dense(votes @ targets), cols)
            rows = np.where(real, self._rows[cols], self.n_samples_fit_)
            remoteness = np.where(real, found.distances[places], np.inf)
            parts.append((found.queries, summarise(terms, remoteness, rows, np.zeros(1), top)))

        self._poll(X, k, tally, least=top)
        queries, latest = np.concatenate([part[0] for part in parts]), np.zeros(X.shape[0], int)
        np.maximum.at(latest, queries, np.arange(len(queries)))
        return joined([part[1] for part in parts], latest)


def _padded(found: Found) -> tuple[np.ndarray, np.ndarray]:
    """A row of places for each query, the last repeated, and which of them are not repeats."""
    places = found.starts[:-1, None] + np.arange(np.diff(found.starts).max())
    return np.minimum(places, found.starts[1:, None] - 1), places < found.starts[1:, None]
