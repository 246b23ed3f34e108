"""Exact nearest neighbours with all their ties, by whichever search is quickest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._data.patterns import Patterns, dense, squared_norms, take
from mercer._operators.cpu.distances import DistanceOperator
from mercer._operators.cpu.layout import LARGEST_SCREENED
from mercer._operators.cpu.shortlists import Shortlists, float64_stretch
from mercer._operators.formula import Quantity
from mercer._runtime import costs
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.compiler import compiled
from mercer._runtime.lazy import lazy
from mercer._runtime.threads import allowance, in_parallel
from mercer._spatial import kd_tree
from mercer._spatial.projections import Projection

# Queries in one thread's batch.
_BATCH = 2048
# Room for candidates beyond 2 k, at the first try and for queries with many near ties.
_ROOMS = 200, 4000
# A problem of fewer multiply-adds than this is not worth compiling a search for.
_TINY = 3e5
# Trees are tried up to the one width and projections from the other, given queries to repay them.
_TREE_WIDTH, _PROJECTION_WIDTH, _MANY_QUERIES = 16, 192, 500
# A row in a leaf costs several times as much as one in a float32 tile.
_TREE_SHARE = 0.08


class Found(NamedTuple):
    """Query `queries[i]` has the neighbours `starts[i]:starts[i + 1]`, by distance then column."""

    queries: np.ndarray
    starts: np.ndarray
    cols: np.ndarray
    distances: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The i that each neighbour belongs to."""
        return np.repeat(np.arange(len(self.queries)), np.diff(self.starts))


Consumer = Callable[[Found], None]
# Given some queries' places in their batch, k, and the room for each one's candidates.
Screen = Callable[[np.ndarray, int, int], Shortlists]


def _found(queries: np.ndarray, owners: Any, cols: Any, distances: Any, k: int) -> Found:
    """Sort candidates, and keep those no further than each query's k-th."""
    if not np.isfinite(distances).all():
        raise ValueError(
            "Some distances to the nearest rows are missing, NaN or infinite. Scale the data, "
            "check the metric, or store more neighbours in a precomputed graph."
        )
    # One sort of integers is several times quicker than a sort on three keys.
    (levels, ranks), counts = np.unique(distances, return_inverse=True), np.bincount(owners)
    width, present = cols.max() + 1, np.flatnonzero(counts)
    ranks, cols = np.divmod(np.sort((owners * len(levels) + ranks) * width + cols), width)
    distances = levels[ranks % len(levels)]
    firsts = np.append(0, np.cumsum(counts[present]))
    kept = distances <= np.repeat(distances[firsts[:-1] + k - 1], counts[present])
    starts = np.append(0, np.cumsum(kept))[firsts]
    return Found(queries[present], starts, cols[kept], distances[kept])


def _within(block: np.ndarray, k: int, stretch: float = 1.0) -> tuple[np.ndarray, ...]:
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
            pairs = _within(block, k)
            consume(_found(queries[part], pairs[0], pairs[1], block[pairs], k))

        in_parallel(search, list(batches(len(queries), BLOCK_VALUES // (4 * self.count))))


class VectorIndex:
    """Searches an operator of squared Euclidean or Manhattan distances, as `BlockIndex` does."""

    def __init__(self, exact: DistanceOperator, metric: Any, use_tree: bool | None) -> None:
        self._exact, self.count, self.metric = exact, exact.shape[1], metric
        self._X = exact.stored
        self._use_tree = False if sparse.issparse(self._X) else use_tree

    @lazy
    def _tree(self) -> kd_tree.Tree:
        return kd_tree.build(self._X, np.ones(self._X.shape[1]))

    @lazy
    def _rough(self) -> DistanceOperator | None:
        return self._exact.screening()

    @lazy
    def _projection(self) -> Projection:
        return Projection(self._X)

    @lazy
    def _projected(self) -> tuple[Any, np.ndarray]:
        short, whole = self._projection.of(self._X)
        operator = DistanceOperator(Quantity("squared_distance", lambda _: np.asarray), short)
        return operator.screening(), whole

    def _projection_wins(self, queries: int, k: int) -> bool:
        plain = self._exact.is_euclidean and not sparse.issparse(self._X)
        large = self._X.shape[1] >= _PROJECTION_WIDTH and self.count >= 2 * self._X.shape[1] + 1000
        if not (plain and large and (queries >= _MANY_QUERIES or "_projected" in vars(self))):
            return False
        tame = squared_norms(self._X).max() < LARGEST_SCREENED / 4
        return tame and self._projection.is_sharp(k / self.count) and self._projected[0] is not None

    def _tree_wins(self, queries: int, k: int) -> bool:
        """Found by trying it on a few of the stored rows."""
        if self._use_tree is not None:
            return self._use_tree
        built = "_tree" in vars(self)
        if self._X.shape[1] > _TREE_WIDTH or (queries < _MANY_QUERIES and not built):
            return False
        trial = self._X[: min(queries, 32)], k, 2 * k + _ROOMS[1]
        return kd_tree.shortlists(self._tree, self._exact.is_euclidean, *trial)[1] < _TREE_SHARE

    def _method(self, queries: int, k: int) -> tuple[Any, float]:
        """A function from a batch and its exact operator to a screen, and the cost of a pair."""
        if queries * self.count * self._exact.cost < _TINY and not self._use_tree:
            return None, self._exact.cost
        if self._tree_wins(queries, k):
            return self._by_tree, self._exact.cost * _TREE_SHARE
        if self._projection_wins(queries, k):
            return self._by_projection, 2 * self._projected[0].cost
        return (self._by_tiles, self._rough.cost) if self._rough else (None, self._exact.cost)

    def _by_tree(self, batch: Patterns, exact: DistanceOperator) -> Screen:
        X, tree = dense(exact.queries), (self._tree, exact.is_euclidean)
        return lambda rows, *sizes: kd_tree.shortlists(*tree, X[rows], *sizes)[0]

    def _by_projection(self, batch: Patterns, exact: DistanceOperator) -> Screen:
        (short, whole), (D, stored) = self._projection.of(exact.queries), self._projected
        return functools.partial(D.against(np.nan_to_num(short)).shortlists, whole=(whole, stored))

    def _by_tiles(self, batch: Patterns, exact: DistanceOperator) -> Screen:
        assert self._rough is not None
        return self._rough.against(batch).shortlists

    def visit(self, X: Patterns, queries: np.ndarray, k: int, consume: Consumer) -> None:
        method, cost = self._method(len(queries), k)
        most = min(
            _BATCH, costs.CALL / self.count / (cost + 1), BLOCK_VALUES / (k + self._exact.cost)
        )
        size = len(queries) / allowance()
        size = -(-int(size / np.ceil(size / most) + 1) // 64) * 64  # Even shares of whole strips.

        def search(part: slice) -> None:
            exact = self._exact.against(batch := take(X, queries[part]))
            with np.errstate(over="ignore", invalid="ignore"):
                screen = method(batch, exact) if method else None
            for rows, cols in self._candidates(exact, screen, k):
                consume(_found(queries[part], rows, cols, exact.between(rows, cols), k))

        in_parallel(search, list(batches(len(queries), size)))

    def _candidates(self, exact: DistanceOperator, screen: Any, k: int) -> Any:
        """Batches of (query, column). Queries with too many near ties end up in float64 blocks."""
        left = np.arange(exact.shape[0])
        for room in (2 * k + extra for extra in _ROOMS) if screen else ():
            crowded = [left[:0]]
            for part in batches(len(left), BLOCK_VALUES // (4 * room)):
                lists = screen(left[part], k, room)
                rows, cols = lists.pairs()
                crowded.append(left[part][lists.counts <= 0])
                if len(rows):
                    yield left[part][rows], cols
            left = np.concatenate(crowded)
        stretch = float64_stretch(self._X.shape[1])
        for part in batches(len(left), BLOCK_VALUES // (4 * self.count)):
            rows, cols = _within(exact.block(left[part]), k, stretch)
            yield left[part][rows], np.ascontiguousarray(cols)


@compiled
def _share(
    starts: np.ndarray, distances: np.ndarray, weights: np.ndarray, k: float, left: np.ndarray
) -> None:
    for i in range(len(left)):
        first, wanted = starts[i], k
        while first < starts[i + 1]:
            last, total = first, 0.0
            while last < starts[i + 1] and distances[last] == distances[first]:
                last, total = last + 1, total + weights[last]
            for tied in range(first, last if total > wanted else first):
                weights[tied] *= wanted / total
            first, wanted = last, (wanted - total if wanted - total > 1e-12 * k else 0.0)
        left[i] = wanted


def shares(found: Found, weights: np.ndarray, k: float) -> tuple[np.ndarray, np.ndarray]:
    """Take total weight k, nearest first. Rows tied at the boundary share what is left.

    Returns each neighbour's part, and the weight that each query still lacks.
    """
    taken, lacking = weights.copy(), np.empty(len(found.queries))
    _share(found.starts, found.distances, taken, float(k), lacking)
    return taken, lacking
