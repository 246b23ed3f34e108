"""The top-k reduction: for each query, every row that rounding leaves among the k nearest.

Distances come quickly and roughly, from float32 tiles or from the leaves of a tree. Each is tested
in SIMD against the query's current limit, and the few that pass are measured again exactly.
"""

from typing import Any, NamedTuple

import numpy as np

from mercer._data.patterns import squared_norms
from mercer._operators.cpu.layout import LARGEST_SCREENED
from mercer._operators.cpu.quantities import ABSOLUTES, SQUARES, Stored, merged_distance
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.cpu.tiles import Plan, Workspace, evaluate, pack, unpack
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.loops import squared_distance
from mercer._runtime.simd import (
    bitmask,
    claim,
    fill_strip,
    half_lanes,
    load_half,
    lowest_bit,
    peek,
    store,
    strip_lanes,
)
from mercer._runtime.target import TILE_ROWS
from mercer._spatial import kd_tree
from mercer._spatial.kd_tree import LANES, Tree, Walk

_NOTHING = (np.empty((0, 0), np.float32),) * 2


class Shortlists(NamedTuple):
    """Query q has `counts[q]` candidates, or -1 if it ran out of room.

    `heaps[q]` holds its k least values, and its limit is `stretch` times the top plus `slack[q]`.
    """

    heaps: np.ndarray
    stretch: float
    slack: np.ndarray
    values: np.ndarray
    cols: np.ndarray
    counts: np.ndarray

    @classmethod
    def empty(cls, k: int, room: int, stretch: float, slack: np.ndarray) -> "Shortlists":
        count = len(slack)
        values, cols = np.empty((count, room)), np.empty((count, room), np.int64)
        return cls(np.full((count, k), np.inf), stretch, slack, values, cols, np.zeros(count, int))

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The (query, column) of each candidate."""
        counts = self.counts.clip(0)
        queries = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(queries)) - (np.cumsum(counts) - counts)[queries]
        return queries, self.cols[queries, places]


@inlined
def _offer(lists: Shortlists, q: int, value: float, col: int) -> float:
    """Record a candidate, and return the new limit."""
    heap, values, cols, count = lists.heaps[q], lists.values[q], lists.cols[q], lists.counts[q]
    if value < peek(heap, 0):
        at, child = 0, 1
        while child < len(heap):
            child += child + 1 < len(heap) and peek(heap, child + 1) > peek(heap, child)
            if peek(heap, child) <= value:
                break
            store(heap, at, peek(heap, child))
            at, child = child, 2 * child + 1
        store(heap, at, value)
    limit = peek(heap, 0) * lists.stretch + lists.slack[q]
    values[count], cols[count] = value, col
    count += 1
    if count == len(cols):
        count = _keep_within(values, cols, count, limit)
        if 8 * count > 7 * len(cols):
            count, limit = -1, -1.0
    lists.counts[q] = count
    return limit


@inlined
def _keep_within(values: np.ndarray, cols: np.ndarray, count: int, limit: float) -> int:
    kept = 0
    for i in range(count):
        value = peek(values, i)
        store(cols, kept, peek(cols, i))
        store(values, kept, value)
        kept += value <= limit
    return kept


@inlined
def _finish(lists: Shortlists, q: int, limit: float) -> None:
    if lists.counts[q] > 0:
        lists.counts[q] = _keep_within(lists.values[q], lists.cols[q], lists.counts[q], limit)


@compiled
def _screen_tiles(
    plan: Plan,
    stored: Stored,
    cols: np.ndarray,
    queries: Stored,
    rows: np.ndarray,
    space: Workspace,
    counter: np.ndarray,
    lists: Shortlists,
    limits: np.ndarray,
    whole: tuple[np.ndarray, np.ndarray],
) -> None:
    tile, lanes, half = space.tiles[0], strip_lanes(limits), half_lanes(limits)
    while True:
        left = claim(counter) * lanes
        if left >= len(rows):
            return
        strip = rows[left : left + lanes]
        pack(plan, queries, strip, space)
        for lane in range(lanes):
            limits[lane] = np.inf if lane < len(strip) else np.nan
        for top in range(0, len(cols), TILE_ROWS):
            batch = cols[top : top + TILE_ROWS]
            evaluate(plan, stored, batch, queries, strip, space)
            for at in range(0, len(batch) * lanes, half):
                lane = at & (lanes - 1)
                hits = bitmask(load_half(limits, lane) >= load_half(tile, at))
                while hits:
                    hit = lowest_bit(hits)
                    hits &= hits - np.uint64(1)
                    value, col = np.float64(peek(tile, at + hit)), top + at // lanes
                    if whole[0].shape[1]:
                        value = squared_distance(whole[0][strip[lane + hit]], whole[1][col])
                        if value > peek(limits, lane + hit):
                            continue
                    store(limits, lane + hit, _offer(lists, left + lane + hit, value, col))
        unpack(plan, queries, strip, space)
        for lane in range(len(strip)):
            _finish(lists, left + lane, np.float64(limits[lane]))


def screen_tiles(D: TiledOperator, whole: Any, rows: np.ndarray, k: int, room: int) -> Shortlists:
    """Shortlists for some `rows` of a float32 operator of distances.

    If those are between projections, `whole` holds the queries and the stored rows themselves.
    With |z| <= |x| + r, an expanded r^2 of d terms is wrong by at most (d / 2 + 8) u (2 |x| + r)^2,
    and a Manhattan r by 2 u |x|_1 + (d + 1) u r. The limit allows for that twice, and for its own
    rounding.
    """
    u, d = 2.0**-24, max(D.row_side.longest[0], D.col_side.longest[0])
    norms = D.row_side.stored.norms[0, rows].astype(np.float64)
    if whole:
        d, norms = whole[0].shape[1], np.maximum(norms, squared_norms(whole[0][rows]))
    if D.terms[0].method == ABSOLUTES:
        stretch, slack = 1 + 3 * (d + 4) * u, 5 * u * np.sqrt(d * norms)
    else:
        stretch, slack = 1 + 5 * (d / 2 + 8) * u, 18 * (d / 2 + 8) * u * norms
    lists, cols = Shortlists.empty(k, room, stretch, slack + 1e-36 * d), np.arange(D.shape[1])

    def work(counter: np.ndarray) -> None:
        job = D.plan, D.col_side.stored, cols, D.row_side.stored, rows, D.workspace(), counter
        _screen_tiles(*job, lists, np.empty(D.lanes, np.float32), whole or _NOTHING)

    D.spread(len(cols), len(rows), work)
    lists.counts[~(norms < LARGEST_SCREENED)] = -1
    return lists


@compiled
def _screen_tree(
    tree: Tree, walk: Walk, X: np.ndarray, lists: Shortlists, found: np.ndarray
) -> int:
    visits = 0
    for q in range(len(X)):
        x, limit = X[q], np.inf
        kd_tree.begin(tree, walk, x)
        while True:
            leaf = kd_tree.advance(tree, walk, x, limit)
            if leaf < 0:
                break
            visits += 1
            values = kd_tree.distances(tree, walk, x, leaf)
            hits = bitmask(fill_strip(x, limit) >= values)
            store(found, 0, values)
            while hits:
                hit = lowest_bit(hits)
                hits &= hits - np.uint64(1)
                if leaf * LANES + hit < len(tree.order) and peek(found, hit) <= limit:
                    limit = _offer(lists, q, peek(found, hit), peek(tree.order, leaf * LANES + hit))
        _finish(lists, q, limit)
    return visits


def screen_tree(
    tree: Tree, method: int, X: np.ndarray, k: int, room: int
) -> tuple[Shortlists, float]:
    """Shortlists for the queries X, and the share of the tree that they visited."""
    lists = Shortlists.empty(k, room, float64_stretch(X.shape[1]), np.zeros(len(X)))
    walk = kd_tree.new_walk(tree, np.ones(X.shape[1]), method)
    visits = _screen_tree(tree, walk, frozen(X), lists, np.empty(LANES))
    return lists, visits / (len(X) * len(tree.points))


def float64_stretch(width: int) -> float:
    """How far two float64 sums of the same squared differences can disagree."""
    return 1 + (width + 8) * 2.0**-50


@compiled
def _measure(
    method: int, x: Stored, rows: np.ndarray, z: Stored, cols: np.ndarray, out: np.ndarray
) -> None:
    if len(x.columns) or len(z.columns):
        for pair in range(len(out)):
            out[pair] = merged_distance(method, x, rows[pair], z, cols[pair], 0 * pair)
        return
    width = x.starts[0, 1]
    for first in range(0, len(out), 2):  # Two sums at once hide half the latency of each.
        second, a, b = min(first + 1, len(out) - 1), 0.0, 0.0
        p, q, r, s = (
            rows[first] * width,
            cols[first] * width,
            rows[second] * width,
            cols[second] * width,
        )
        for k in range(width):
            u = peek(x.values, p + k) - peek(z.values, q + k)
            v = peek(x.values, r + k) - peek(z.values, s + k)
            a, b = (a + u * u, b + v * v) if method == SQUARES else (a + abs(u), b + abs(v))
        out[first], out[second] = a, b


def measure(D: TiledOperator, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """D[rows[i], cols[i]], summed in the features' order, so that every search ranks alike."""
    out = np.empty(len(rows))
    _measure(D.terms[0].method, D.row_side.stored, rows, D.col_side.stored, cols, out)
    return out
