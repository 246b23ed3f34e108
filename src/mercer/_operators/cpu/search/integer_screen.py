"""Candidates for the nearest rows, from rows that are rounded to 16-bit integers.

Distances between the rounded rows are exact, and by the triangle inequality each is within the two
rows' moves of the true one. Nothing is stored: the sums are tested while they are in registers.

Within a radius, each pair that passes is marked by one bit, so that no list runs out of room.
`marks[panel, col]` has a bit for each of a panel of queries.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mercer._data.patterns import spaced_rows, squared_norms, typical_row
from mercer._operators.cpu import lattice
from mercer._operators.operator import Wanted, Within
from mercer._operators.search.shortlists import Shortlists, finish, offer
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.intrinsics.simd import (
    bitmask,
    fill_panel,
    load_panel,
    lowest_bit,
    panel_lanes,
    peek,
    store,
)
from mercer._runtime.intrinsics.words import add_products, larger_sums, reaches
from mercer._runtime.memory import aligned
from mercer._runtime.signatures import In1, In2, Out1, Out2
from mercer._runtime.target import MICRO_ROWS, PANEL_BYTES

_LANES = PANEL_BYTES // 4
# <x, z> - |z|^2 / 2 fits in 32 bits for squared lengths up to this.
_LONGEST = 1.4e9
# The lattice reaches this many times as far as the furthest of a sample of the rows.
_REACH = 2.5
# The stored rows that meet every query before the next do, in bytes: they stay in the L2 cache.
_BAND = 1 << 18
_ALWAYS, _NEVER = -(2**31), 2**31 - 1
# A radius is screened here if rounding moves no stored row by more than this share of it.
_BLUR = 0.02
if TYPE_CHECKING:
    Mark = np.uint64
else:
    Mark = np.dtype(f"u{PANEL_BYTES // 32}").type  # It has a bit for each float32 of a panel.
# The marked pairs that are listed at once. More would outgrow the cache.
_PIECE = 1 << 18


class _Integers(NamedTuple):
    """Pairs of integers as the bits of float32s, and squared lengths."""

    words: In2[np.float32]
    norms: In1[float]


@inlined
def _six_sums(
    stored: _Integers, halves: np.ndarray, top: int, panels: np.ndarray, at: int
) -> tuple:
    """<x, z> - |z|^2 / 2 for a panel of queries x, and six rows z."""
    words, width = stored.words, stored.words.shape[1]
    a, b = fill_panel(words, peek(halves, top)), fill_panel(words, peek(halves, top + 1))
    c, d = fill_panel(words, peek(halves, top + 2)), fill_panel(words, peek(halves, top + 3))
    e, f = fill_panel(words, peek(halves, top + 4)), fill_panel(words, peek(halves, top + 5))
    for k in range(width):
        panel, first = load_panel(panels, at + k * panel_lanes(words)), top * width + k
        a = add_products(panel, peek(words, first), a)
        b = add_products(panel, peek(words, first + width), b)
        c = add_products(panel, peek(words, first + 2 * width), c)
        d = add_products(panel, peek(words, first + 3 * width), d)
        e = add_products(panel, peek(words, first + 4 * width), e)
        f = add_products(panel, peek(words, first + 5 * width), f)
    return a, b, c, d, e, f


class _Tests(NamedTuple):
    """Each query's limit, and the least sum within it. `sums` is scratch for six panels.

    The integers are also seen as float32s, which is how vectors hold them.
    """

    limits: Out1[float]
    floors: Out1[np.int32]
    floor_words: In1[np.float32]
    sums: In1[np.int32]
    sum_words: Out1[np.float32]


@inlined
def _offer_hits(
    stored: _Integers,
    top: int,
    queries: _Integers,
    left: int,
    hits: Any,
    tests: _Tests,
    lists: Shortlists,
) -> None:
    while hits:
        lane = lowest_bit(hits)
        hits &= hits - np.uint64(1)
        q = left + lane
        for row in range(min(MICRO_ROWS, len(stored.norms) - top)):
            found = peek(tests.sums, row * _LANES + lane)
            if found >= peek(tests.floors, q):
                distance = np.sqrt(max(peek(queries.norms, q) - 2.0 * found, 0.0))
                tests.limits[q] = limit = offer(lists, q, distance, top + row)
                floor = max((peek(queries.norms, q) - limit * limit) / 2 - 1, _ALWAYS)
                store(tests.floors, q, _NEVER if limit < 0 else floor)


@compiled
def _screen(
    stored: _Integers,
    halves: In1[np.float32],
    queries: _Integers,
    band: int,
    tests: _Tests,
    lists: Shortlists,
) -> None:
    count, width = len(stored.norms), stored.words.shape[1]
    for first in range(0, count, band):
        for left in range(0, len(queries.norms), _LANES):
            for top in range(first, min(first + band, count), MICRO_ROWS):
                sums = _six_sums(stored, halves, top, queries.words, left * width)
                a, b, c, d, e, f = sums
                most = larger_sums(larger_sums(a, b), larger_sums(c, d))
                most = larger_sums(most, larger_sums(e, f))
                hits = bitmask(reaches(most, load_panel(tests.floor_words, left)))
                if hits:
                    for row in range(MICRO_ROWS):
                        store(tests.sum_words, row * _LANES, sums[row])
                    _offer_hits(stored, top, queries, left, hits, tests, lists)
    for q in range(len(queries.norms)):
        finish(lists, q, tests.limits[q])


@compiled
def _mark(
    stored: _Integers,
    halves: In1[np.float32],
    panels: In2[np.float32],
    band: int,
    floors: In1[np.float32],
    marks: Out2[Mark],
) -> None:
    count, width = marks.shape[1], stored.words.shape[1]
    for first in range(0, count, band):
        for panel in range(len(marks)):
            for top in range(first, min(first + band, count), MICRO_ROWS):
                sums = _six_sums(stored, halves, top, panels, panel * _LANES * width)
                floor = load_panel(floors, panel * _LANES)
                for row in range(MICRO_ROWS):
                    store(marks, panel * count + top + row, bitmask(reaches(sums[row], floor)))


@compiled
def _deal(marks: In2[Mark], band: int, ends: Out1[int], cols: Out1[int], order: Out1[int]) -> None:
    """List the marked `cols` by query, from where `ends` says, and move each query's end on.

    In the `order`, pairs that share a `band` of stored rows come together. If these two have no
    room, the pairs are only counted.
    """
    visited, count = 0, marks.shape[1]
    for first in range(0, count, band):
        for panel in range(len(marks)):
            for col in range(first, min(first + band, count)):
                bits = np.uint64(peek(marks, panel * count + col))
                while bits:
                    query = panel * _LANES + lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                    to = peek(ends, query)
                    store(ends, query, to + 1)
                    if len(cols):
                        store(cols, to, col)
                        store(order, visited, to)
                        visited += 1


def _marked(marks: np.ndarray, band: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The marked pairs in pieces, as their queries, their stored rows and `_deal`'s order."""
    totals = np.bitwise_count(marks).sum(axis=1, dtype=np.int64).cumsum()
    cuts = np.flatnonzero(np.diff(totals // _PIECE)) + 1
    for first, some in zip([0, *cuts], np.split(marks, cuts), strict=True):
        counts = np.zeros(len(some) * _LANES, np.int64)
        _deal(some, band, counts, counts[:0], counts[:0])
        rows = (first * _LANES + np.arange(len(counts))).repeat(counts)
        if len(rows):
            cols, order = np.empty_like(rows), np.empty_like(rows)
            _deal(some, band, counts.cumsum() - counts, cols, order)
            yield rows, cols, order


class IntegerScreen:
    """The rows X on a lattice that is as fine as 32-bit sums allow."""

    def __init__(self, X: np.ndarray) -> None:
        centre = typical_row(X)
        self._round(X, centre, squared_norms(spaced_rows(X) - centre).max())
        if not self._stored.norms.max() <= _LONGEST or self._move**2 > X.shape[1]:
            self._round(X, centre, squared_norms(X - centre).max() / 2)  # The sample missed some.

    def _round(self, X: np.ndarray, centre: np.ndarray, squared_radius: float) -> None:
        step = max(_REACH * squared_radius**0.5, 1e-140) / lattice.LARGEST
        self._lattice = lattice.Lattice(centre, step, np.inf)
        integers, norms, moves = lattice.rounded(X, self._lattice, spare_rows=MICRO_ROWS)
        self._stored, self._move = _Integers(integers.view(np.float32), norms), moves.max() ** 0.5
        halves = np.append(-np.minimum(norms, _LONGEST) // 2, [_ALWAYS] * MICRO_ROWS)
        self._halves = halves.astype(np.int32).view(np.float32)
        self._band = max(_BAND // integers[0].nbytes // MICRO_ROWS, 1) * MICRO_ROWS

    def _queries(self, X: np.ndarray) -> tuple[_Integers, np.ndarray, np.ndarray]:
        """Their panels, how far a distance of each may be off, and floors that no sum reaches."""
        integers, norms, moves = lattice.rounded(X, self._lattice, spare_rows=-len(X) % _LANES)
        words = integers.view(np.float32)
        words[: len(X)][~(norms <= _LONGEST)] = 0  # Or their sums would overflow.
        panels = aligned(words.size, np.float32).reshape(-1, words.shape[1], _LANES)
        panels[:] = words.reshape(-1, _LANES, words.shape[1]).transpose(0, 2, 1)
        errors = np.sqrt(moves) + self._move + 1.01  # Halving |z|^2 adds at most 1.
        floors = np.full(len(words), _NEVER, np.int32)
        return _Integers(panels.reshape(words.shape), norms), errors, floors

    def shortlists(self, X: np.ndarray, k: Wanted, room: int) -> Shortlists:
        """The shortlist of each query in X. A query far outside the stored rows gets none."""
        queries, errors, floors = self._queries(X)
        is_near, sums = queries.norms <= _LONGEST, np.empty(MICRO_ROWS * _LANES, np.int32)
        floors[: len(X)][is_near] = _ALWAYS
        k = Within(k.limit**0.5 / self._lattice.step) if isinstance(k, Within) else k
        lists = Shortlists.empty(k, room, 1.0, 2 * errors)  # The k-th distance may be off too.
        limits = np.full(len(X), np.inf)
        tests = _Tests(limits, floors, floors.view(np.float32), sums, sums.view(np.float32))
        _screen(self._stored, self._halves, queries, self._band, tests, lists)
        lists.counts[~is_near] = -1
        return lists

    def resolves(self, square: float) -> bool:
        """Whether the lattice is fine enough for `inside` to let few other rows through."""
        return bool((self._move + 1) * self._lattice.step < _BLUR * square**0.5)

    def inside(self, X: np.ndarray, square: float, settle: Callable[..., None]) -> np.ndarray:
        """Give `settle` the `_marked` pairs whose squared distance may be within `square`.

        Return the queries that lie too far outside the stored rows to be screened.
        """
        count, is_far = len(self._stored.norms), np.zeros(len(X), bool)
        padded = count + -count % MICRO_ROWS
        for part in batches(len(X), max(BLOCK_VALUES // padded, 1) * _LANES):
            queries, errors, floors = self._queries(X[part])
            is_near, limits = queries.norms <= _LONGEST, square**0.5 / self._lattice.step + errors
            least = np.maximum((queries.norms - np.minimum(limits, 1e6) ** 2) / 2 - 1, _ALWAYS + 1)
            floors[: len(least)][is_near] = least[is_near]
            is_far[part] = ~is_near
            marks = np.empty((len(floors) // _LANES, padded), Mark)
            words = floors.view(np.float32)
            _mark(self._stored, self._halves, queries.words, self._band, words, marks)
            for rows, cols, order in _marked(marks, max(_BAND // X[0].nbytes, 1)):
                settle(part.start + rows, cols, order)
        return np.flatnonzero(is_far)
