"""Predictions as weighted means over the k nearest rows."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mercer._data.held_out import are_shares
from mercer._data.patterns import Patterns, take
from mercer._estimators.base import Refit
from mercer._estimators.local.search import Neighbors, S, require_enough
from mercer._records.record import Fields
from mercer._rkhs.explain import Explanation, check_top, joined, summarise
from mercer._runtime.memory import require_memory
from mercer._spatial.found import Found, shares

# Leave-one-out tries k up to 2 sqrt(n), within these limits.
_FEWEST_TRIED, _MOST_TRIED = 30, 100
# An undefined distance is weighed as one this long, which a function of it can still square.
_UNDEFINED = 1e100

# Given neighbours and their weights. It is called again for queries that turn out to lack some.
Tally = Callable[[Found, np.ndarray], None]


class Voting(Neighbors[S]):
    """A subclass says what is averaged in `_means`, and what such means predict in `_decide`."""

    _path_parameter = "n_neighbors", Integral

    def _means(self, found: Found, votes: np.ndarray) -> Any:
        """The mean of the neighbours' targets for each query."""
        raise NotImplementedError

    def _decide(self, means: Any) -> np.ndarray:
        """A row like one of the record's `Y` for each row of means."""
        raise NotImplementedError

    def _errors(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _terms(self, means: Any, cols: np.ndarray) -> np.ndarray:
        """What a unit of weight on each of `cols` adds to the explained score of its query."""
        raise NotImplementedError

    def _rescaling(self) -> np.ndarray:
        """For each case of leave-one-out, the factor that gives the other shares a mean of 1."""
        total, removed = self._learnt.weights.sum(), self._learnt.left_out.removed
        if self._learnt.row_weights is None or not are_shares(self._learnt.row_weights):
            return np.ones(len(removed))
        return (np.count_nonzero(self._learnt.row_weights) - 1) / np.maximum(
            total - removed, 1e-300
        )

    def _available(self, left_out: bool) -> float:
        """The weight that every query can choose its neighbours from."""
        total = self._learnt.totals[0]
        return (
            ((total - self._learnt.left_out.removed) * self._rescaling()).min()
            if left_out
            else total
        )

    def _poll(self, X: Patterns | None, k: int, tally: Tally, least: int = 1) -> None:
        """Find total weight k for each query. For None they are the cases of leave-one-out."""
        require_enough(k, self._available(X is None))
        cases, factors = (
            (self._learnt.left_out, self._rescaling()) if X is None else (None, np.empty(0))
        )
        Z: Patterns = X if cases is None else take(self._learnt.X, cases.rows)
        lacking = np.ones(Z.shape[0], bool)
        reach = k / min(self._learnt.totals[1], 1.0)

        def consume(found: Found) -> None:
            weights = self._learnt.weights[found.cols]
            if cases is not None:
                case = found.queries[found.owners]
                weights -= cases.removed[case] * (found.cols == cases.rows[case])
                weights *= factors[case]
            lacking[found.queries] = shares(found, weights, k)[1] > 0
            tally(found, weights)

        count = max(math.ceil(min(reach, len(self._learnt.y))) + (X is None), least)
        while lacking.any():
            self._visit(Z, np.flatnonzero(lacking), count, consume)
            lacking &= count < len(self._learnt.y)
            count *= 4

    def _votes(self, found: Found, weights: np.ndarray, k: int) -> np.ndarray:
        """Each neighbour's share. Those of a query sum to 1."""
        votes, owners = shares(found, weights, k)[0], found.owners
        if self.weights == "distance":
            distances = self._distances(found.distances)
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
        return votes / np.where(totals > 0, totals, 1.0)[owners]

    def _distances(self, found: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self._index.metric(found), nan=_UNDEFINED)

    def _asked(self, distances: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """The user's weights. Queries with as many voters share a call, a row for each."""
        assert callable(self.weights)
        factors, counts = np.empty(len(owners)), np.bincount(owners)[owners]
        for count in np.unique(counts):
            rows = self._distances(distances[counts == count]).reshape(-1, count)
            with np.errstate(divide="ignore"):
                asked = np.broadcast_to(self.weights(rows), rows.shape)
            infinite = asked == np.inf  # As of 1 / d at no distance. Such rows take the whole vote.
            asked = np.where(infinite.any(axis=1, keepdims=True), infinite, asked)
            factors[counts == count] = asked.ravel()
        return factors

    def _answers(
        self, X: Patterns, finish: Callable[[Any], np.ndarray], like: np.ndarray
    ) -> np.ndarray:
        """`finish` of the `_means` about each query, in rows `like` this one.

        For None, the queries are the training rows, each with one copy left out.
        """
        remembered = self._learnt.searches.get(id(X))
        k = self.n_neighbors_

        def answer(Z: Patterns | None, remembered: list | None = None) -> np.ndarray:
            count = len(self._learnt.left_out.rows) if Z is None else Z.shape[0]
            require_memory(count * like.nbytes, f"An answer of shape {(count, len(like))}")
            answers = np.empty((count, len(like)), like.dtype)

            def tally(found: Found, weights: np.ndarray) -> None:
                answers[found.queries] = finish(self._means(found, self._votes(found, weights, k)))

            if remembered is None:
                self._poll(Z, k, tally)
            for found, weights in remembered or ():
                tally(found, weights)
            return answers

        if X is None:
            return self._with_idle(answer(None, remembered)[self._learnt.left_out.owner], answer)
        return answer(self._queries(X), remembered)

    def _predict(self, X: Patterns) -> np.ndarray:
        return self._answers(X, self._decide, self._learnt.Y[0])

    def _path(
        self, X: Patterns, y: ArrayLike, params: Fields, largest: float, queries: Sequence[Patterns]
    ) -> Refit:
        """One search for each of the `queries` serves every k. None is for leave-one-out."""
        self.fit(X, y, **params)
        for Z in queries:
            found: list[tuple[Found, np.ndarray]] = []
            most = min(largest, self._available(Z is None) + 1e-9)
            self._poll(
                None if Z is None else self._queries(Z), int(most), functools.partial(_keep, found)
            )
            self._learnt.searches[id(Z)] = found
        left_out = any(Z is None for Z in queries)
        return lambda: require_enough(self.n_neighbors_, self._available(left_out))

    def _finish(self, stored: S) -> None:
        """End a fit, and choose k if that is asked."""
        stored.index(self.algorithm)  # So that a bad metric fails now.
        self._adopt(stored)
        try:
            if isinstance(self.n_neighbors, str):
                self._adopt(self._learnt._with(loo_errors_=self._errors_by_k()))
        except BaseException:
            self._forget()
            raise

    def _errors_by_k(self) -> np.ndarray:
        """Score every k by leave-one-out, from one search."""
        cases = self._learnt.left_out
        most = np.clip(2 * self._learnt.weights.sum() ** 0.5, _FEWEST_TRIED, _MOST_TRIED)
        most = max(int(min(most, self._available(True)) + 1e-9), 1)
        errors = np.empty((most, len(cases.rows)))

        def tally(found: Found, weights: np.ndarray) -> None:
            truth = self._learnt.Y[cases.rows[found.queries]]
            for k in range(1, most + 1):
                predicted = self._decide(self._means(found, self._votes(found, weights, k)))
                errors[k - 1, found.queries] = self._errors(predicted, truth)

        self._poll(None, most, tally)
        return (errors * cases.weights).sum(axis=1) / cases.weights.sum()

    def explain(self, X: Patterns, top: int = 5) -> Explanation:
        """Break each prediction into one term for each neighbour.

        The score is the (first) predicted value, or the vote's lead: of the second class of two,
        or else of the winner over its closest rival.
        """
        X, k = self._queries(X), self.n_neighbors_
        top, parts = min(check_top(top), len(self._learnt.y)), []

        def tally(found: Found, weights: np.ndarray) -> None:
            votes, (places, real) = self._votes(found, weights, k), _padded(found)
            cols = found.cols[places]
            terms = real * votes[places] * self._terms(self._means(found, votes), cols)
            rows = np.where(real, self._learnt.rows[cols], self.n_samples_fit_)
            remoteness = np.where(real, found.distances[places], np.inf)
            parts.append((found.queries, summarise(terms, remoteness, rows, np.zeros(1), top)))

        self._poll(X, k, tally, least=top)
        queries, latest = np.concatenate([part[0] for part in parts]), np.zeros(X.shape[0], int)
        np.maximum.at(latest, queries, np.arange(len(queries)))
        return joined([part[1] for part in parts], latest)


def _keep(searches: list[tuple[Found, np.ndarray]], found: Found, weights: np.ndarray) -> None:
    searches.append((found, weights))


def _padded(found: Found) -> tuple[np.ndarray, np.ndarray]:
    """A row of places for each query, the last repeated, and which of them are not repeats."""
    places = found.starts[:-1, None] + np.arange(np.diff(found.starts).max())
    return np.minimum(places, found.starts[1:, None] - 1), places < found.starts[1:, None]
