"""A k-d tree flattened for SIMD, so that a query in few dimensions visits only nearby rows.

A leaf is one strip of rows, and a group is one strip of leaves. A query measures its gap to a
whole strip of bounding boxes at once, and never descends node by node.
"""

from typing import NamedTuple

import numpy as np

from mercer._operators.operator import Wanted
from mercer._operators.search.shortlists import Shortlists, finish, float64_stretch, offer
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.intrinsics.elementary import exp2, log2
from mercer._runtime.intrinsics.loops import select
from mercer._runtime.intrinsics.simd import (
    Vector,
    absolute,
    at_least,
    at_most,
    bitmask,
    fill_strip,
    fma,
    load_strip,
    lowest_bit,
    peek,
    store,
    strip_lanes,
    where,
)
from mercer._runtime.signatures import In1, In2, In3, In4, Out1, Out2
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

    points: In3[float]
    boxes: In4[float]
    order: In1[int]
    groups: int


# How a feature's difference d counts: d^2, |d|, the largest |d|, |d|^p, |d| / (|x| + |z|), or 1 if
# it is not 0. Each grows as z moves away from x, so the nearest point of a box bounds its rows.
SQUARES, ABSOLUTES, LARGEST, POWERS, RELATIVE, MISMATCHES = range(6)
# A whole power up to this is found by multiplying.
_MULTIPLIED = 16


class Norm(NamedTuple):
    """What a tree measures. The differences in each feature are first multiplied by `scales`."""

    method: int
    scales: np.ndarray
    power: float = 0.0


class Walk(NamedTuple):
    """A `Norm`, and one thread's scratch."""

    method: int
    scales: In1[float]
    power: float
    gaps: Out1[float]
    place: Out1[int]


@compiled
def _split(X: In2[float], scales: In1[float], order: Out1[int], keys: Out1[float]) -> None:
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


def in_strips(values: np.ndarray, *, repeat: bool) -> np.ndarray:
    """Rows as [strip, column, lane], padded by repeating the last or with zeros."""
    padded = np.empty((len(values) + -len(values) % LANES, values.shape[1]))
    padded[: len(values)] = values
    padded[len(values) :] = values[-1] if repeat else 0.0
    return np.ascontiguousarray(padded.reshape(-1, LANES, values.shape[1]).transpose(0, 2, 1))


def build(X: np.ndarray, scales: np.ndarray) -> Tree:
    """The tree of rows that come in no particular order."""
    order = np.arange(len(X))
    _split(X, scales, order, np.empty(len(X)))
    points, boxes = in_strips(X[order], repeat=True), []
    for extreme in np.min, np.max:
        of_leaves = in_strips(extreme(points, axis=2), repeat=True)
        boxes.append(np.vstack([of_leaves, in_strips(extreme(of_leaves, axis=2), repeat=True)]))
    return Tree(points, np.array(boxes), order, len(of_leaves))


def new_walk(tree: Tree, norm: Norm) -> Walk:
    gaps = np.empty(LANES * (1 + tree.boxes.shape[1] - tree.groups))
    return Walk(norm.method, norm.scales, float(norm.power), gaps, np.zeros(5, np.int64))


@inlined
def _plus(walk: Walk, k: int, x: float, z: Vector, total: Vector) -> Vector:
    gap = (z - x) * peek(walk.scales, k)
    if walk.method == SQUARES:
        return fma(gap, gap, total)
    term = gap = absolute(gap)
    if walk.method == LARGEST:
        return at_least(total, gap)
    if walk.method == RELATIVE:
        term = gap / at_least(absolute(z) + abs(x), 5e-324)
    elif walk.method == MISMATCHES:
        term = where(gap > 0.0, 1.0, gap)
    elif walk.method == POWERS and walk.power <= _MULTIPLIED and walk.power == int(walk.power):
        for _ in range(int(walk.power) - 1):
            term = term * gap
    elif walk.method == POWERS:
        term = where(gap > 0.0, exp2(log2(gap) * walk.power), gap)
    return total + term


@inlined
def distances(tree: Tree, walk: Walk, x: np.ndarray, leaf: int) -> Vector:
    """From x to the rows of a leaf."""
    total, lanes = fill_strip(x, 0.0), strip_lanes(x)
    for k in range(len(x)):
        total = _plus(
            walk, k, peek(x, k), load_strip(tree.points, (leaf * len(x) + k) * lanes), total
        )
    return total


@inlined
def _measure(tree: Tree, walk: Walk, x: np.ndarray, strip: int, to: int) -> None:
    total, lanes = fill_strip(x, 0.0), strip_lanes(x)
    for k in range(len(x)):
        at = (strip * len(x) + k) * lanes
        lows, highs = load_strip(tree.boxes, at), load_strip(tree.boxes, at + tree.boxes.size // 2)
        total = _plus(walk, k, peek(x, k), at_most(at_least(lows, peek(x, k)), highs), total)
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
def _shortlist(tree: Tree, walk: Walk, X: In2[float], lists: Shortlists, found: Out1[float]) -> int:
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
    tree: Tree, norm: Norm, X: np.ndarray, k: Wanted, room: int, blur: float = 0.0
) -> tuple[Shortlists, float]:
    """Shortlists for the queries X, and the share of the tree that they visited.

    If the norm is of SQUARES, each row may be `blur` from where it should be.
    """
    stretch = float64_stretch(X.shape[1] + int(200 * norm.power)) + (2e-6 if blur else 0.0)
    lists = Shortlists.empty(k, room, stretch, np.full(len(X), 2e7 * blur**2))
    visits = _shortlist(tree, new_walk(tree, norm), X, lists, np.empty(LANES))
    return lists, visits / (len(X) * len(tree.points))


@compiled
def _measure_all(tree: Tree, walk: Walk, X: In2[float], out: Out2[float]) -> None:
    for leaf in range(len(tree.points)):
        for q in range(len(X)):
            store(out, q * out.shape[1] + leaf * LANES, distances(tree, walk, X[q], leaf))


def block(tree: Tree, norm: Norm, X: np.ndarray) -> np.ndarray:
    """The norm's value from each of X to each row of the tree."""
    out, places = np.empty((len(X), len(tree.points) * LANES)), np.empty_like(tree.order)
    _measure_all(tree, new_walk(tree, norm), X, out)
    places[tree.order] = np.arange(len(places))
    return out.take(places, axis=1)
