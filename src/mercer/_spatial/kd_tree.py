"""A k-d tree flattened for SIMD, so that a query in few dimensions visits only nearby rows.

A leaf is one strip of rows, and a group is one strip of leaves. A query measures its gap to a
whole strip of bounding boxes at once, and never descends node by node.
"""

from typing import Any, NamedTuple

import numpy as np

from mercer._operators.cpu.quantities import ABSOLUTES, SQUARES
from mercer._operators.cpu.shortlists import Shortlists, finish, float64_stretch, offer
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.loops import select
from mercer._runtime.simd import (
    Vector,
    absolute,
    at_least,
    bitmask,
    fill_strip,
    fma,
    load_strip,
    lowest_bit,
    peek,
    store,
    strip_lanes,
)
from mercer._runtime.target import STRIP_BYTES

LANES = STRIP_BYTES // 8
# A node's widest feature is judged from this many of its rows.
_SAMPLE = 32
# A walk's place: its first group, the groups passed, and the same within the current group.
_HOME, _PASSED, _GROUP, _NEAREST, _TRIED = range(5)


class Tree(NamedTuple):
    """`points[leaf, feature, lane]` is row `order[leaf * LANES + lane]`; the last row pads.

    `boxes[0]` and `boxes[1]` hold lows and highs in the same layout: a strip for the leaves of each
    of the `groups`, then strips for the groups themselves.
    """

    points: np.ndarray
    boxes: np.ndarray
    order: np.ndarray
    groups: int


class Walk(NamedTuple):
    """One thread's scratch. Differences in each feature are multiplied by `scales`."""

    method: int
    scales: np.ndarray
    gaps: np.ndarray
    place: np.ndarray


@compiled
def _split(X: np.ndarray, scales: np.ndarray, order: np.ndarray, keys: np.ndarray) -> None:
    half = LANES
    while 2 * half < len(order):
        half *= 2
    while half >= LANES:  # Splits at powers of two keep leaves and groups whole.
        for left in range(0, len(order) - half, 2 * half):
            right, widest, most = min(left + 2 * half, len(order)), 0, -1.0
            step = max((right - left) // _SAMPLE, 1)
            for k in range(X.shape[1]):
                spread = 0.0
                for i in range(left + step, right, step):
                    spread += (X[order[i], k] - X[order[i - step], k]) ** 2
                if spread * scales[k] ** 2 > most:
                    widest, most = k, spread * scales[k] ** 2
            for i in range(left, right):
                keys[i] = X[order[i], widest]
            select(keys, order, left, right - 1, left + half)
        half //= 2


def in_strips(values: np.ndarray, mode: Any) -> np.ndarray:
    """Rows as [strip, column, lane], padded by a mode of `np.pad`."""
    padded = np.pad(values, ((0, -len(values) % LANES), (0, 0)), mode)
    return np.ascontiguousarray(padded.reshape(-1, LANES, values.shape[1]).transpose(0, 2, 1))


def build(X: np.ndarray, scales: np.ndarray) -> Tree:
    """The tree of rows that come in no particular order."""
    order = np.arange(len(X))
    _split(frozen(X), frozen(scales), order, np.empty(len(X)))
    points, boxes = in_strips(X[order], mode="edge"), []
    for extreme in np.min, np.max:
        of_leaves = in_strips(extreme(points, axis=2), mode="edge")
        boxes.append(np.vstack([of_leaves, in_strips(extreme(of_leaves, axis=2), mode="edge")]))
    return Tree(points, np.array(boxes), order, len(of_leaves))


def new_walk(tree: Tree, scales: np.ndarray, method: int = SQUARES) -> Walk:
    gaps = np.empty(LANES * (1 + tree.boxes.shape[1] - tree.groups))
    return Walk(method, frozen(scales), gaps, np.zeros(5, np.int64))


@inlined
def _plus(walk: Walk, k: int, difference: Vector, total: Vector) -> Vector:
    scaled = difference * peek(walk.scales, k)
    return fma(scaled, scaled, total) if walk.method == SQUARES else total + absolute(scaled)


@inlined
def distances(tree: Tree, walk: Walk, x: np.ndarray, leaf: int) -> Vector:
    """From x to the rows of a leaf."""
    total, lanes = fill_strip(x, 0.0), strip_lanes(x)
    for k in range(len(x)):
        difference = load_strip(tree.points, (leaf * len(x) + k) * lanes) - peek(x, k)
        total = _plus(walk, k, difference, total)
    return total


@inlined
def _measure(tree: Tree, walk: Walk, x: np.ndarray, strip: int, to: int) -> None:
    total, lanes = fill_strip(x, 0.0), strip_lanes(x)
    for k in range(len(x)):
        at = (strip * len(x) + k) * lanes
        below = load_strip(tree.boxes, at) - peek(x, k)
        above = peek(x, k) - load_strip(tree.boxes, at + tree.boxes.size // 2)
        total = _plus(walk, k, at_least(at_least(below, above), 0.0), total)
    store(walk.gaps, to, total)


@inlined
def _least(gaps: np.ndarray, first: int, count: int) -> int:
    best = 0
    for i in range(count):
        if peek(gaps, first + i) < peek(gaps, first + best):
            best = i
    return best


@inlined
def begin(tree: Tree, walk: Walk, x: np.ndarray) -> None:
    """Start a walk at the group nearest to x."""
    for strip in range(tree.groups, tree.boxes.shape[1]):
        _measure(tree, walk, x, strip, (1 + strip - tree.groups) * LANES)
    walk.place[_HOME] = _least(walk.gaps, LANES, tree.groups)
    walk.place[_PASSED], walk.place[_TRIED] = 0, LANES


@inlined
def advance(tree: Tree, walk: Walk, x: np.ndarray, limit: float) -> int:
    """The next leaf whose box is within `limit` of x, or -1.

    Counting up under an exclusive or with the nearest box is the order in which a recursive
    search would backtrack, so the limit tightens early.
    """
    place, gaps = walk.place, walk.gaps
    while True:
        for tried in range(place[_TRIED], LANES):
            lane = place[_NEAREST] ^ tried
            if peek(gaps, lane) <= limit and place[_GROUP] * LANES + lane < len(tree.points):
                place[_TRIED] = tried + 1
                return place[_GROUP] * LANES + lane
        place[_TRIED] = LANES
        if place[_PASSED] >= 2 * tree.groups:
            return -1
        group = place[_HOME] ^ place[_PASSED]
        place[_PASSED] += 1
        if group < tree.groups and peek(gaps, LANES + group) <= limit:
            _measure(tree, walk, x, group, 0 * group)
            place[_GROUP], place[_NEAREST], place[_TRIED] = group, _least(gaps, 0 * group, LANES), 0


@compiled
def _shortlist(tree: Tree, walk: Walk, X: np.ndarray, lists: Shortlists, found: np.ndarray) -> int:
    visits = 0
    for q in range(len(X)):
        x, limit = X[q], np.inf
        begin(tree, walk, x)
        while True:
            leaf = advance(tree, walk, x, limit)
            if leaf < 0:
                break
            visits += 1
            values = distances(tree, walk, x, leaf)
            hits = bitmask(fill_strip(x, limit) >= values)
            store(found, 0, values)
            while hits:
                hit = lowest_bit(hits)
                hits &= hits - np.uint64(1)
                if leaf * LANES + hit < len(tree.order) and peek(found, hit) <= limit:
                    limit = offer(lists, q, peek(found, hit), peek(tree.order, leaf * LANES + hit))
        finish(lists, q, limit)
    return visits


def shortlists(
    tree: Tree, is_euclidean: bool, X: np.ndarray, k: int, room: int
) -> tuple[Shortlists, float]:
    """Shortlists for the queries X, and the share of the tree that they visited."""
    lists = Shortlists.empty(k, room, float64_stretch(X.shape[1]), np.zeros(len(X)))
    walk = new_walk(tree, np.ones(X.shape[1]), SQUARES if is_euclidean else ABSOLUTES)
    visits = _shortlist(tree, walk, frozen(X), lists, np.empty(LANES))
    return lists, visits / (len(X) * len(tree.points))
