"""Predictions as weighted means over a query's neighbours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin

from mercer._data.patterns import Patterns
from mercer._estimators.base import parameters
from mercer._estimators.local.nearest import Tally
from mercer._estimators.local.search import Neighbors, S
from mercer._estimators.local.weighting import WEIGHTINGS, Weighting, votes_of
from mercer._rkhs.explain import Explanation, check_top, joined, summarise
from mercer._runtime.memory import require_memory
from mercer._spatial.found import Found


@parameters
class Voting(MultiOutputMixin, Neighbors[S]):
    """One subclass says who votes, in `_poll`. Another says what is averaged, in `_means`, and what
    such means predict, in `_decide`.
    """

    weights: Weighting = "uniform"

    _parameter_constraints = Neighbors._parameter_constraints | {"weights": WEIGHTINGS}

    def _poll(self, X: Patterns | None, tally: Tally, least: int = 0) -> None:
        """Tally each query's voters with the parts of their weights that count.

        For None the queries are the cases of leave-one-out. Rows that have no vote make up the
        number to at `least` so many.
        """
        raise NotImplementedError

    def _conclude(self, stored: S) -> None:
        """End a fit, and learn whatever else needs the stored rows."""
        self._finish(stored)

    def _recall(self, X: Patterns | None, tally: Tally) -> bool:
        """Do as `_poll`, if the neighbours of this very object are remembered."""
        return False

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

    def _votes(self, found: Found, parts: np.ndarray) -> np.ndarray:
        return votes_of(found, parts, self.weights, self._distances)

    def _answers(
        self, X: Patterns, finish: Callable[[Any], np.ndarray], blank: np.ndarray
    ) -> np.ndarray:
        """A row for each query: `finish` of the `_means` about it, or `blank` if none votes.

        For None, the queries are the training rows, each left out in turn.
        """

        def answer(Z: Patterns | None) -> np.ndarray:
            count = len(self._learnt.left_out.rows) if Z is None else Z.shape[0]
            require_memory(count * blank.nbytes, f"An answer of shape {(count, len(blank))}")
            answers = np.full((count, len(blank)), blank)

            def tally(found: Found, parts: np.ndarray) -> None:
                answers[found.queries] = finish(self._means(found, self._votes(found, parts)))

            if Z is self._learnt.idle or not self._recall(X, tally):
                self._poll(Z, tally)
            return answers

        if X is None:
            return self._with_idle(answer(None)[self._learnt.left_out.owner], answer)
        return answer(self._queries(X))

    def explain(self, X: Patterns, top: int = 5) -> Explanation:
        """Break each prediction into one term for each neighbour.

        The score is the (first) predicted value, or the vote's lead: of the second class of two,
        or else of the winner over its closest rival.
        """
        X = self._queries(X)
        top, told = min(check_top(top), len(self._learnt.y)), []

        def tally(found: Found, parts: np.ndarray) -> None:
            votes = self._votes(found, parts)
            places, real = _padded(found)
            cols = found.cols[places]
            terms = real * votes[places] * self._terms(self._means(found, votes), cols)
            rows = np.where(real, self._learnt.rows[cols], self.n_samples_fit_)
            remoteness = np.where(real, found.distances[places], np.inf)
            told.append((found.queries, summarise(terms, remoteness, rows, np.zeros(1), top)))

        self._poll(X, tally, least=top)
        # A query that lacked neighbours was tallied again, and only its latest answer counts.
        queries = np.concatenate([batch for batch, _ in told])
        latest = np.zeros(X.shape[0], int)
        np.maximum.at(latest, queries, np.arange(len(queries)))
        return joined([explanation for _, explanation in told], latest)


def _padded(found: Found) -> tuple[np.ndarray, np.ndarray]:
    """A row of places for each query, the last repeated, and which of them are not repeats."""
    places = found.starts[:-1, None] + np.arange(np.diff(found.starts).max())
    return np.minimum(places, found.starts[1:, None] - 1), places < found.starts[1:, None]
