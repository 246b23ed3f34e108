"""The search for the k nearest rows, by their number or by their total weight."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from mercer._data.patterns import Patterns, take
from mercer._estimators.local.search import Neighbors, S, check_mode
from mercer._runtime.memory import require_memory
from mercer._runtime.sklearn_private import Interval
from mercer._spatial.found import Found, shares, unmerge

#: Given neighbours and their weights. It is called again for queries that turn out to lack some.
Tally = Callable[[Found, np.ndarray], None]
#: What `n_neighbors` may be.
COUNT = Interval(Integral, 1, None, closed="left")


class Nearest(Neighbors[S]):
    n_neighbors: Any

    @property
    def _k(self) -> int:
        return self.n_neighbors

    def kneighbors(
        self, X: Patterns = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances to the k nearest training rows, and those rows, by (distance, row).

        Without X, each training row is a query and is not its own neighbour.
        """
        k = self._k if n_neighbors is None else n_neighbors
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
        check_mode(mode)
        distances, rows = self.kneighbors(X, n_neighbors)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return self._graph(starts, rows.ravel(), distances.ravel(), mode)

    def _available(self, left_out: bool) -> float:
        """The weight that every query can choose its neighbours from."""
        total = self._learnt.total_weight
        if not left_out:
            return total
        return ((total - self._learnt.left_out.removed) * self._learnt.rescaling).min()

    @property
    def _usual_weight(self) -> float:
        """That of a typical row, not counting identical rows that were merged with it."""
        fit = self._learnt
        return min(fit.median_weight, fit.total_weight / fit.n_samples_fit_)

    def _gather(self, X: Patterns | None, k: int, tally: Tally, least: int = 1) -> None:
        """Find total weight k for each query. For None they are the cases of leave-one-out."""
        require_enough(k, self._available(X is None))
        cases = self._learnt.left_out if X is None else None
        Z: Patterns = X if cases is None else take(self._learnt.X, cases.rows)
        lacking = np.ones(Z.shape[0], bool)

        def consume(found: Found) -> None:
            weights = self._weights_of(found, cases)
            if cases is not None:
                weights *= self._learnt.rescaling[found.queries[found.owners]]
            lacking[found.queries] = shares(found, weights, k)[1] > 0
            tally(found, weights)

        likely = k / self._usual_weight  # So many rows should hold the weight k.
        count = max(math.ceil(min(likely, len(self._learnt.y))) + (X is None), least)
        while lacking.any():
            self._visit(Z, np.flatnonzero(lacking), count, consume)
            lacking &= count < len(self._learnt.y)
            count *= 4


def require_enough(k: int, available: float) -> None:
    if k < 1:
        raise ValueError(f"Expected n_neighbors > 0. Got {k}.")
    if k > available * (1 + 1e-12):
        raise ValueError(
            f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k} and the rows to choose "
            f"from have a total weight of {available:g} (n_samples = {available:g})."
        )
