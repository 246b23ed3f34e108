"""Euclidean and Manhattan neighbours, by whichever search is quickest."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mercer._data.patterns import Patterns, dense, take
from mercer._operators.cpu import layout
from mercer._operators.cpu.distances import DistanceOperator
from mercer._operators.cpu.shortlists import Shortlists, float64_stretch
from mercer._operators.formula import Quantity
from mercer._runtime import costs
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.lazy import lazy
from mercer._runtime.target import HAS_PAIR_PRODUCTS
from mercer._spatial import kd_tree
from mercer._spatial.found import Consumer, settled
from mercer._spatial.integer_screen import IntegerScreen
from mercer._spatial.nearest import TREE_ROOMS, in_batches, screened, within
from mercer._spatial.projections import Projection

# A problem of fewer multiply-adds than this is not worth compiling a search for.
_TINY = 3e5
# Trees are tried up to the one width and projections from the other, given queries to repay them.
_TREE_WIDTH, _PROJECTION_WIDTH = 16, 192
_TREE_QUERIES, _PROJECTION_QUERIES = 500, (5000 if HAS_PAIR_PRODUCTS else 500)
# A call costs as much as this many queries at least, and with fewer, integers waste their lanes.
_FEW_QUERIES = 32
# Rows of this many features fill the registers.
_WIDE = 64
# A row in a leaf costs many times as much as one in a screen. But a screen meets the rows in no
# order, and so takes up more candidates: for each neighbour, as costly as so many features.
_TREE_SHARE, _OFFERS = 0.07, 1000


class VectorIndex:
    """Searches an operator of squared Euclidean or Manhattan distances, as `BlockIndex` does."""

    def __init__(self, exact: DistanceOperator, metric: Any, use_tree: bool | None) -> None:
        self._exact, self.count, self.metric = exact, exact.shape[1], metric
        self._X, self._asked, self._tree_shares = exact.stored, 0, dict[int, float]()
        self._use_tree = False if sparse.issparse(self._X) else use_tree
        method = kd_tree.SQUARES if exact.is_euclidean else kd_tree.ABSOLUTES
        self._norm = kd_tree.Norm(
            method, np.ones(0 if self._use_tree is False else self._X.shape[1])
        )

    @lazy
    def _tree(self) -> kd_tree.Tree:
        return kd_tree.build(self._X, self._norm.scales)

    @lazy
    def _rough(self) -> DistanceOperator | None:
        return self._exact.screening()

    @lazy
    def _is_plain(self) -> bool:
        """Whether these are Euclidean distances among dense rows, of a size that float32 holds."""
        if not self._exact.is_euclidean or sparse.issparse(self._X):
            return False
        return bool(self._exact.stored_norms.max() < layout.LARGEST_SCREENED / 4)

    @lazy
    def _integers(self) -> IntegerScreen | None:
        suits = HAS_PAIR_PRODUCTS and self._is_plain and not layout.is_very_sparse(self._X)
        return IntegerScreen(self._X) if suits else None

    @lazy
    def _projection(self) -> Projection:
        return Projection(self._X)

    @lazy
    def _projected(self) -> tuple[Any, np.ndarray]:
        short, whole = self._projection.of(self._X)
        operator = DistanceOperator(Quantity("squared_distance", lambda _: np.asarray), short)
        return operator.screening(), whole

    def _projection_wins(self, k: int) -> bool:
        large = self._X.shape[1] >= _PROJECTION_WIDTH and self.count >= 2 * self._X.shape[1] + 1000
        if not (large and self._is_plain and self._asked >= _PROJECTION_QUERIES):
            return False
        return self._projection.is_sharp(k / self.count) and self._projected[0] is not None

    def _tree_wins(self, k: int) -> bool:
        """Found by trying it on a few of the stored rows."""
        if self._use_tree is not None:
            return self._use_tree
        if self._X.shape[1] > _TREE_WIDTH or self._asked < _TREE_QUERIES:
            return False
        if k not in self._tree_shares:
            trial = self._X[:32], k, 2 * k + TREE_ROOMS[-1]
            self._tree_shares[k] = kd_tree.shortlists(self._tree, self._norm, *trial)[1]
        return self._tree_shares[k] < _TREE_SHARE + _OFFERS * k / self._X.size

    def _is_one_pass(self, queries: int) -> bool:
        """A lone query would fill one lane of a tile. Wide rows fill them all with features."""
        return queries == 1 and self._is_plain and self._X.shape[1] >= _WIDE and not self._use_tree

    def _methods(self, queries: int, k: int) -> tuple[list, float]:
        """Screens for the largest rooms, given a batch and its operator; and a pair's cost."""
        self._asked += max(queries, _FEW_QUERIES)
        if queries * self.count * self._exact.cost < _TINY and not self._use_tree:
            return [], self._exact.cost
        if self._is_one_pass(queries):
            return [], self._exact.cost
        if self._tree_wins(k):
            return [self._by_tree] * len(TREE_ROOMS), self._exact.cost * _TREE_SHARE
        if queries >= _FEW_QUERIES and self._projection_wins(k):
            return [self._by_projection] * 2, 2 * self._projected[0].cost
        if queries >= _FEW_QUERIES and self._integers:
            return [self._by_integers, self._by_tiles], self._exact.cost / 2
        return ([self._by_tiles] * 2, self._rough.cost) if self._rough else ([], self._exact.cost)

    def _by_tree(
        self, batch: Patterns, exact: DistanceOperator, rows: Any, *sizes: int
    ) -> Shortlists:
        return kd_tree.shortlists(self._tree, self._norm, dense(exact.queries[rows]), *sizes)[0]

    def _by_integers(
        self, batch: Patterns, exact: DistanceOperator, rows: Any, *sizes: int
    ) -> Shortlists:
        assert self._integers is not None
        return self._integers.shortlists(dense(exact.queries[rows]), *sizes)

    def _by_projection(
        self, batch: Patterns, exact: DistanceOperator, rows: Any, *sizes: int
    ) -> Shortlists:
        (short, whole), (D, stored) = (
            self._projection.of(dense(exact.queries[rows])),
            self._projected,
        )
        places = np.arange(len(rows))
        return D.against(np.nan_to_num(short)).shortlists(places, *sizes, whole=(whole, stored))

    def _by_tiles(
        self, batch: Patterns, exact: DistanceOperator, rows: Any, *sizes: int
    ) -> Shortlists:
        assert self._rough is not None
        return self._rough.against(take(batch, rows)).shortlists(np.arange(len(rows)), *sizes)

    def visit(self, X: Patterns, queries: np.ndarray, k: int, consume: Consumer) -> None:
        methods, cost = self._methods(len(queries), k)

        def search(part: slice) -> None:
            exact = self._exact.against(batch := take(X, queries[part]))
            quiet = np.errstate(over="ignore", invalid="ignore")
            screens = [quiet(functools.partial(method, batch, exact)) for method in methods]
            for rows, cols in self._candidates(exact, screens, k):
                consume(settled(queries[part], rows, cols, exact.between(rows, cols), k))

        most = min(costs.CALL / self.count / (cost + 1), BLOCK_VALUES / (k + self._exact.cost))
        in_batches(search, len(queries), most)

    def _candidates(self, exact: DistanceOperator, screens: list, k: int) -> Iterator[tuple]:
        """Batches of (query, column). Queries with too many near ties end up in float64 blocks."""
        crowded: list[np.ndarray] = []
        rooms = TREE_ROOMS[len(TREE_ROOMS) - len(screens) :]
        tiers = [(screen, 2 * k + extra) for screen, extra in zip(screens, rooms, strict=True)]
        for rows, cols, _ in screened(exact.shape[0], k, tiers, crowded):
            yield rows, cols
        left, stretch = np.concatenate(crowded), float64_stretch(self._X.shape[1])
        for part in batches(len(left), BLOCK_VALUES // (4 * self.count)):
            lone = self._is_one_pass(exact.shape[0])
            rows, cols = within(exact.from_one() if lone else exact.block(left[part]), k, stretch)
            yield left[part][rows], np.ascontiguousarray(cols)
