"""Exact nearest neighbours with all their ties, from all distances or from shortlists."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mercer._data.patterns import Patterns, take
from mercer._operators.cpu.shortlists import Shortlists
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.threads import allowance, in_parallel
from mercer._spatial.found import MISSING, Consumer, settled

# Queries in one thread's batch.
_BATCH = 2048
# Room for candidates beyond 2 k, at the first try and for queries with many near ties.
ROOMS = 100, 4000
#: The same for a tree. It meets near rows first, and its searches are so short that memory shows.
TREE_ROOMS = 8, *ROOMS

# Given some queries' places in their batch, k, and the room for each one's candidates.
Screen = Callable[[np.ndarray, int, int], Shortlists]


def in_batches(search: Callable[[slice], None], count: int, most: float) -> None:
    """Search even shares of whole strips of the queries, on all threads."""
    size = count / (allowance() if count > 64 else 1)
    size = -(-int(size / np.ceil(size / min(most, _BATCH))) // 64) * 64
    in_parallel(search, list(batches(count, max(size, 64))))


def screened(
    count: int, k: int, screens: list[tuple[Screen, int]], crowded: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of (query, column, value). Queries for which no screen has room end up `crowded`."""
    crowded.append(np.arange(count))
    for screen, room in screens:
        left, crowded[:] = np.concatenate(crowded), [crowded[0][:0]]
        for part in batches(len(left), BLOCK_VALUES // (4 * room)):
            lists = screen(left[part], k, room)
            rows, cols, values = lists.pairs()
            crowded.append(left[part][lists.counts <= 0])
            if len(rows):
                yield left[part][rows], cols, values


def within(block: np.ndarray, k: int, stretch: float = 1.0) -> tuple[np.ndarray, ...]:
    """The places of the values up to `stretch` times their row's k-th."""
    limits = np.partition(block, k - 1, axis=1)[:, k - 1 : k]
    return np.nonzero(~(block > limits + (stretch - 1) * np.abs(limits)))


class BlockIndex:
    """Searches `count` stored rows, given a function from queries to all their distances.

    What is found are values that rank like distances, and `metric` turns them into distances.
    """

    def __init__(self, block: Callable[[Any], Any], count: int, metric: Any = np.positive) -> None:
        self._block, self.count, self.metric = block, count, metric

    def visit(self, X: Patterns, queries: np.ndarray, k: int, consume: Consumer) -> None:
        """Give `consume` the k nearest rows of X[queries], and every tie with the last.

        It gets a batch at a time, on any thread, so memory does not grow with the queries.
        """

        def search(part: slice) -> None:
            block = self._block(take(X, queries[part]))
            pairs = within(block, k)
            consume(settled(queries[part], pairs[0], pairs[1], block[pairs], k))

        in_parallel(search, list(batches(len(queries), BLOCK_VALUES // (4 * self.count))))


class GraphIndex(BlockIndex):
    """Searches given distances, of which the columns `cols` are stored. They may be sparse."""

    def __init__(self, cols: np.ndarray) -> None:
        super().__init__(lambda distances: distances[:, cols], len(cols))
        self._cols = cols

    def visit(self, X: Patterns, queries: np.ndarray, k: int, consume: Consumer) -> None:
        if not sparse.issparse(X):
            return super().visit(X, queries, k, consume)
        places = np.full(X.shape[1], -1)
        places[self._cols] = np.arange(self.count)
        for part in batches(len(queries), BLOCK_VALUES * X.shape[0] // (4 * X.nnz + 1)):
            graph = X if len(queries[part]) == X.shape[0] else X[queries[part]]
            owners, cols = (
                np.arange(graph.shape[0]).repeat(np.diff(graph.indptr)),
                places[graph.indices],
            )
            kept = slice(None) if self.count == len(places) else cols >= 0
            if np.bincount(owners[kept], minlength=graph.shape[0]).min() < k:
                raise ValueError(MISSING)
            consume(settled(queries[part], owners[kept], cols[kept], graph.data[kept], k))
