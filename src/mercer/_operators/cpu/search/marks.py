"""Pairs of a query and a stored row, as one bit each, so that no list of them runs out of room.

`marks[panel, col]` has a bit for each of a panel of queries.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mercer._runtime.compiler import compiled
from mercer._runtime.intrinsics.simd import lowest_bit, peek, store
from mercer._runtime.signatures import In1, In2, Out1
from mercer._runtime.target import PANEL_BYTES

if TYPE_CHECKING:
    Mark = np.uint64
else:
    Mark = np.dtype(f"u{PANEL_BYTES // 32}").type  # It has a bit for each float32 of a panel.
# The pairs in one piece. More would share more stored rows, but outgrow the cache themselves.
_PIECE = 1 << 18


class Marked(NamedTuple):
    """Pairs listed by query. Visited in this `order`, those that share rows come together."""

    queries: In1[int]
    cols: Out1[int]
    order: Out1[int]


@compiled
def _deal(marks: In2[Mark], lanes: int, band: int, ends: Out1[int], out: Marked) -> None:
    """Each pair moves its query's place in `ends` on by one. If `out` has room, it is put there."""
    visited, count = 0, marks.shape[1]
    for first in range(0, count, band):
        for panel in range(len(marks)):
            for col in range(first, min(first + band, count)):
                bits = np.uint64(peek(marks, panel * count + col))
                while bits:
                    query = panel * lanes + lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                    to = peek(ends, query)
                    store(ends, query, to + 1)
                    if len(out.cols):
                        store(out.cols, to, col)
                        store(out.order, visited, to)
                        visited += 1


def marked(marks: np.ndarray, lanes: int, band: int) -> Iterator[Marked]:
    """The pairs, a bounded number at a time. A `band` of stored rows should fit in the cache."""
    totals = np.bitwise_count(marks).sum(axis=1, dtype=np.int64).cumsum()
    cuts = np.flatnonzero(np.diff(totals // _PIECE)) + 1
    for first, some in zip([0, *cuts], np.split(marks, cuts), strict=True):
        counts = np.zeros(len(some) * lanes, np.int64)
        _deal(some, lanes, band, counts, Marked(*[counts[:0]] * 3))
        queries = (first * lanes + np.arange(len(counts))).repeat(counts)
        if len(queries):
            pairs = Marked(queries, np.empty_like(queries), np.empty_like(queries))
            _deal(some, lanes, band, counts.cumsum() - counts, pairs)
            yield pairs
