"""Euclidean and Manhattan neighbours, by whichever search is quickest."""

import enum
import functools
import math

import numpy as np

from mercer._data.patterns import Patterns, dense, is_sparse, take
from mercer._operators import costs
from mercer._operators.cpu import layout
from mercer._operators.cpu.search.distances import DistanceOperator
from mercer._operators.cpu.search.integer_screen import IntegerScreen
from mercer._operators.cpu.search.projections import Projection
from mercer._operators.formula import Quantity
from mercer._operators.operator import Wanted, Within, within
from mercer._operators.search import kd_tree
from mercer._operators.search.found import Consumer, settled
from mercer._operators.search.index import (
    Finish,
    Index,
    in_batches,
    rooms_for,
    screened,
    usual_count,
)
from mercer._operators.search.shortlists import Shortlists, float64_stretch
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.lazy import lazy
from mercer._runtime.target import HAS_PAIR_PRODUCTS

# A problem of fewer multiply-adds than this is not worth a screen. To pick from all the distances
# costs as much for each as so many features.
_TINY, _PICKING = 2e6, 20
# From so many rows, a tree is tried even for one query, since others are apt to follow.
_TREE_ROWS = 3000
# Trees are tried up to the one width and projections from the other, given queries to repay them.
_TREE_WIDTH, _PROJECTION_WIDTH = 16, 192
_TREE_QUERIES, _PROJECTION_QUERIES = 500, (5000 if HAS_PAIR_PRODUCTS else 500)
# With fewer queries than this, integers waste their lanes.
_FEW_QUERIES = 32
# Rows of this many features fill the registers.
_WIDE = 64
# A row in a leaf costs many times as much as one in a screen. But a screen meets the rows in no
# order, and so takes up more candidates: for each neighbour, as costly as so many features.
_TREE_SHARE, _OFFERS = 0.07, 1000


class Route(enum.Enum):
    """How a search finds its candidates. Every route ends in the same exact answer."""

    BLOCKS = "all the distances, in float64"
    TREE = "a k-d tree"
    PROJECTIONS = "short lower bounds for wide rows"
    INTEGERS = "16-bit integers"
    TILES = "float32 tiles"


# What a pair costs on the quicker routes, as a share of its exact distance.
_COSTS = {Route.TREE: _TREE_SHARE, Route.PROJECTIONS: 0.25, Route.INTEGERS: 0.5}


def routes_for(queries: int, rows: int, width: int, cost: float) -> list[Route]:
    """The routes that suit these sizes, the best first. `cost` is that of one distance."""
    is_tiny, routes = queries * rows * (cost + _PICKING) < _TINY, []
    if width <= _TREE_WIDTH and (rows >= _TREE_ROWS or (queries >= _TREE_QUERIES and not is_tiny)):
        routes.append(Route.TREE)
    if is_tiny or (queries == 1 and width >= _WIDE):  # A lone query would fill one lane of a tile.
        return routes
    if width >= _PROJECTION_WIDTH and rows >= 2 * width + 1000 and queries >= _PROJECTION_QUERIES:
        routes.append(Route.PROJECTIONS)
    if queries >= _FEW_QUERIES:
        routes.append(Route.INTEGERS)
    return [*routes, Route.TILES]


class VectorIndex(Index):
    """Searches by squared Euclidean or Manhattan distances. `algorithm` is scikit-learn's."""

    #: A test or a benchmark may set this. It is obeyed if the rows allow it.
    forced: Route | None = None

    def __init__(self, distance: Quantity, metric: Finish, X: Patterns, algorithm: str) -> None:
        self._exact = exact = DistanceOperator(distance, X)
        super().__init__(exact.shape[1], metric)
        self._X, self._algorithm = exact.stored, algorithm
        self._tree_shares: dict[Wanted, float] = {}  # How much of the tree each trial visited.

    @lazy
    def _tree(self) -> kd_tree.Tree:
        method = kd_tree.SQUARES if self._exact.is_euclidean else kd_tree.ABSOLUTES
        return kd_tree.build(self._X, np.ones(self._X.shape[1]), method)

    @lazy
    def _float32(self) -> DistanceOperator | None:
        return self._exact.screening()

    @lazy
    def _is_dense_euclidean(self) -> bool:
        """Whether these are Euclidean distances among dense rows, of a size that float32 holds."""
        if not self._exact.is_euclidean or is_sparse(self._X):
            return False
        # Centring the rows makes a squared length less than 8 times the longest.
        return bool(self._exact.col_side.norms[0].max() < layout.LARGEST_SCREENED / 8)

    @property
    def _is_wide(self) -> bool:
        return self._X.shape[1] >= _WIDE and self._is_dense_euclidean

    @lazy
    def _integers(self) -> IntegerScreen | None:
        suits = HAS_PAIR_PRODUCTS and self._is_dense_euclidean
        return IntegerScreen(self._X) if suits and not layout.is_very_sparse(self._X) else None

    @lazy
    def _projection(self) -> Projection:
        return Projection(self._X)

    def route(self, queries: int, k: Wanted) -> Route:
        """The route of a search. It rests on the sizes and the stored rows, and on nothing else."""
        if self.forced and self._allows(self.forced):
            return self.forced
        if self._algorithm in ("kd_tree", "ball_tree") and self._allows(Route.TREE):
            return Route.TREE
        for route in routes_for(queries, self.count, self._X.shape[1], self._exact.cost):
            if self._allows(route) and self._pays(route, k):
                return route
        return Route.BLOCKS

    def _allows(self, route: Route) -> bool:
        match route:
            case Route.TREE:
                return not is_sparse(self._X)
            case Route.PROJECTIONS:
                return self._is_dense_euclidean
            case Route.INTEGERS:
                return self._integers is not None
        return route == Route.BLOCKS or self._float32 is not None

    def _pays(self, route: Route, k: Wanted) -> bool:
        """Trees and projections are first tried on a few of the stored rows."""
        if route == Route.PROJECTIONS:
            return self._projection.is_sharp(usual_count(k) / self.count)
        if route != Route.TREE:
            return True
        if self._algorithm == "brute":
            return False
        if isinstance(k, Within):  # One trial serves all radii of a size.
            k = Within(math.ldexp(0.75, math.frexp(k.limit)[1]) if k.limit else 0.0)
        if k not in self._tree_shares:
            queries, room = self._X[:32], rooms_for(k)[-1]
            _, self._tree_shares[k] = kd_tree.shortlists(self._tree, queries, k, room)
        offers = 0 if isinstance(k, Within) else _OFFERS * k
        return self._tree_shares[k] < _TREE_SHARE + offers / self._X.size

    def block(self, X: Patterns) -> np.ndarray:
        return self._exact.against(X).block()

    def visit(self, X: Patterns, queries: np.ndarray, k: Wanted, consume: Consumer) -> None:
        k = self._in_values(k)
        route = self.route(len(queries), k)

        def search(part: slice) -> None:
            self._search(route, take(X, queries[part]), queries[part], k, consume)

        cost = self._exact.cost * _COSTS.get(route, 1.0)
        fitting = BLOCK_VALUES / (usual_count(k) + self._exact.cost)
        most = min(costs.CALL / self.count / (cost + 1), fitting)
        if route != Route.BLOCKS or len(queries) > most:
            in_batches(search, len(queries), most)
        else:
            search(slice(None))

    def _search(
        self, route: Route, X: Patterns, numbers: np.ndarray, k: Wanted, consume: Consumer
    ) -> None:
        """Search one batch of queries. Those that no screen can answer get all their distances."""
        exact, left = self._exact.against(X), np.arange(len(numbers))
        integers = self._integers if route == Route.INTEGERS else None
        stretch = float64_stretch(self._X.shape[1])

        def settle(rows: np.ndarray, cols: np.ndarray, order: np.ndarray | None = None) -> None:
            if isinstance(k, Within) and not k.narrows and self._is_wide:
                # Within a radius, the order of a sum matters only to the rows at its edge.
                values = exact.between_in_lanes(rows, cols, order)
                edge = np.flatnonzero((values * stretch >= k.limit) & (values <= k.limit * stretch))
                values[edge] = exact.between(rows[edge], cols[edge])
            else:
                values = exact.between(rows, cols)
            consume(settled(numbers, rows, cols, values, k))

        def screen(route: Route, rows: np.ndarray, room: int) -> Shortlists:
            with np.errstate(over="ignore", invalid="ignore"):
                if route == Route.TILES:
                    assert self._float32 is not None
                    return self._float32.against(take(X, rows)).shortlists(k, room)
                queries = dense(exact.queries[rows])
                if route == Route.TREE:
                    return kd_tree.shortlists(self._tree, queries, k, room)[0]
                return (integers or self._projection).shortlists(queries, k, room)

        if integers and isinstance(k, Within) and integers.resolves(k.limit):
            # A limit that never moves needs no shortlists.
            left = integers.inside(dense(exact.queries), k.limit, settle)
        else:
            for own, room in self._tries(route, k):
                tried = functools.partial(screen, own)
                left = screened(tried, left, k, room, lambda pairs: settle(pairs.rows, pairs.cols))
        for part in batches(len(left), BLOCK_VALUES // (4 * self.count)):
            lone = len(numbers) == 1 and self._is_wide
            rows, cols = within(exact.from_one() if lone else exact.block(left[part]), k, stretch)
            settle(left[part][rows], np.ascontiguousarray(cols))

    def _tries(self, route: Route, k: Wanted) -> list[tuple[Route, int]]:
        """The route and the room of each try. A query that runs out of room goes on to the next."""
        rooms = rooms_for(k)
        if route == Route.TREE:  # It pays even if a radius holds many rows.
            rooms += [self.count // 8 + 8] if isinstance(k, Within) else []
            return [(route, room) for room in rooms]
        second = Route.TILES if route == Route.INTEGERS else route
        return [] if route == Route.BLOCKS else [(route, rooms[1]), (second, rooms[2])]
