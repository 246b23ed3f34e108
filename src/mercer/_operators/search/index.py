"""Exact nearest neighbours with all their ties, from all distances or from shortlists."""

from collections.abc import Callable

import numpy as np

from mercer._data.patterns import Patterns, is_sparse, take
from mercer._operators.operator import Wanted, Within, within
from mercer._operators.search.found import MISSING, Consumer, settled
from mercer._operators.search.shortlists import Pairs, Shortlists
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.threads import allowance, in_parallel

# Queries in one thread's batch.
_BATCH = 2048
# Room for candidates beyond 2 k, at the first try and for queries with many near ties. The least is
# for a tree, which meets near rows first, and whose searches are so short that memory shows.
_ROOMS = 8, 100, 4000
# The three rooms for the rows within a radius.
_RADIUS_ROOMS = 128, 1024, 8192
#: Stands for a distance that is not defined, and so ranks last.
UNDEFINED = float(np.finfo(np.float64).max)

#: From values that rank like distances to the distances themselves.
Finish = Callable[[np.ndarray], np.ndarray]
#: The shortlists of some queries, given their numbers and the room that each may take.
Screen = Callable[[np.ndarray, int], Shortlists]


def rooms_for(k: Wanted) -> list[int]:
    """How many candidates a query may hold, at each try. Only a tree uses the first."""
    return [*_RADIUS_ROOMS] if isinstance(k, Within) else [2 * k + extra for extra in _ROOMS]


def usual_count(k: Wanted) -> int:
    """A guess at how many neighbours a query will have."""
    return _RADIUS_ROOMS[0] if isinstance(k, Within) else k


def undefined_as_nan(distances: np.ndarray) -> np.ndarray:
    return np.where(distances == UNDEFINED, np.nan, distances)


def in_batches(search: Callable[[slice], None], count: int, most: float) -> None:
    """Search even shares of whole strips of the queries, on all threads."""
    size = count / (allowance() if count > 64 else 1)
    size = -(-int(size / np.ceil(size / min(most, _BATCH))) // 64) * 64
    in_parallel(search, list(batches(count, max(size, 64))))


def screened(
    screen: Screen, queries: np.ndarray, k: Wanted, room: int, settle: Callable[[Pairs], None]
) -> np.ndarray:
    """Give `settle` the queries' candidates in batches. Return the queries that ran out of room."""
    is_crowded = np.zeros(len(queries), bool)
    for part in batches(len(queries), BLOCK_VALUES // (4 * room)):
        lists = screen(queries[part], room)
        fewest = 0 if isinstance(k, Within) else 1  # A radius may well be empty.
        is_crowded[part] = lists.counts < fewest
        if lists.counts.max() > 0:
            settle(lists.pairs(queries[part]))
    return queries[is_crowded]


class Index:
    """Searches `count` stored rows.

    What is found are values that rank like distances, and `metric` turns them into distances.
    """

    def __init__(self, count: int, metric: Finish) -> None:
        self.count, self.metric = count, metric
        self._last_limit = -1.0, Within(0.0)  # The latest radius, and what `_in_values` made of it.

    def visit(self, X: Patterns, queries: np.ndarray, k: Wanted, consume: Consumer) -> None:
        """Give `consume` the k nearest rows of X[queries] with all ties, or those within a radius.

        It gets a batch at a time, on any thread, so memory does not grow with the queries.
        """
        raise NotImplementedError

    def block(self, X: Patterns) -> np.ndarray:
        """The values between a few queries and all the stored rows."""
        raise NotImplementedError

    def _in_values(self, k: Wanted) -> Wanted:
        """For a radius, the largest value whose distance lies within it. No value is negative."""
        if not isinstance(k, Within):
            return k
        if (last := self._last_limit)[0] != k.limit:
            low, high = 0, int(np.array(np.inf).view(np.int64))  # Floats rise as their bits do.
            while high - low > 1:
                bits = np.append(np.arange(low, high, max((high - low) // 256, 1)), high)
                with np.errstate(all="ignore"):
                    inside = self.metric(bits[1:-1].view(np.float64)) <= k.limit
                low, high = bits[np.append(inside, False).argmin() :][:2].tolist()
            self._last_limit = last = k.limit, Within(float(np.array(low).view(np.float64)))
        return last[1]._replace(narrows=k.narrows)


class BlockIndex(Index):
    """Searches by a function from queries to all their values."""

    def __init__(
        self, block: Callable[[Patterns], np.ndarray], count: int, metric: Finish = np.positive
    ) -> None:
        super().__init__(count, metric)
        self._block = block

    def block(self, X: Patterns) -> np.ndarray:
        return self._block(X)

    def visit(self, X: Patterns, queries: np.ndarray, k: Wanted, consume: Consumer) -> None:
        is_radius = isinstance(k, Within)

        def search(part: slice) -> None:
            block = self._block(take(X, queries[part]))
            rows, cols = within(self.metric(block) if is_radius else block, k)
            if len(rows):
                kept = Within(np.inf) if is_radius else k
                consume(settled(queries[part], rows, cols, block[rows, cols], kept))

        in_parallel(search, list(batches(len(queries), BLOCK_VALUES // (4 * self.count))))


class GraphIndex(BlockIndex):
    """Searches given distances, of which the columns `cols` are stored. They may be sparse."""

    def __init__(self, cols: np.ndarray) -> None:
        super().__init__(lambda distances: distances[:, cols], len(cols))
        self._cols = cols

    def block(self, X: Patterns) -> np.ndarray:
        if not is_sparse(X):
            return super().block(X)
        block, graph = np.full(X.shape, np.inf), X.tocoo()
        block[graph.row, graph.col] = graph.data
        return super().block(block)

    def visit(self, X: Patterns, queries: np.ndarray, k: Wanted, consume: Consumer) -> None:
        if not is_sparse(X):
            return super().visit(X, queries, k, consume)
        places = np.full(X.shape[1], -1)
        places[self._cols] = np.arange(self.count)
        for part in batches(len(queries), BLOCK_VALUES * X.shape[0] // (4 * X.nnz + 1)):
            graph = X if len(queries[part]) == X.shape[0] else X[queries[part]]
            owners = np.arange(graph.shape[0]).repeat(np.diff(graph.indptr))
            cols = places[graph.indices]
            kept = slice(None) if self.count == len(places) else cols >= 0
            fewest = np.bincount(owners[kept], minlength=graph.shape[0]).min()
            if not isinstance(k, Within) and fewest < k:
                raise ValueError(MISSING)
            consume(settled(queries[part], owners[kept], cols[kept], graph.data[kept], k))
