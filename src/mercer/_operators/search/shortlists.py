"""For each query, every row that rounding leaves among the k nearest, or within a radius.

A search offers rough distances, and keeps a limit for each query that only candidates can pass.
"""

from typing import NamedTuple

import numpy as np

from mercer._operators.operator import Wanted, Within
from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.simd import (
    at_least,
    at_most,
    load_register,
    peek,
    register_lanes,
    store,
)
from mercer._runtime.signatures import In1, Out1, Out2
from mercer._runtime.target import REGISTER_BYTES

# A heap of up to this many values is kept sorted, which SIMD does without a branch.
_SORTED = 32 * REGISTER_BYTES // 8


class Pairs(NamedTuple):
    """Candidates, listed by query: its row, the stored row, and the value that the search saw."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray


class Shortlists(NamedTuple):
    """Query q has `counts[q]` candidates, or -1 if it ran out of room.

    `heaps[q]` holds its k least values, the largest first, and then minus infinity. Its limit is
    `stretch` times the first plus `slack[q]`. A heap of just one value is a fixed limit.
    """

    heaps: Out2[float]
    stretch: float
    slack: In1[float]
    values: Out2[float]
    cols: Out2[int]
    counts: Out1[int]

    @classmethod
    def empty(cls, k: Wanted, room: int, stretch: float, slack: np.ndarray) -> "Shortlists":
        count = len(slack)
        values, cols = np.empty((count, room)), np.empty((count, room), np.int64)
        if isinstance(k, Within):
            heaps = np.full((count, 1), float(k.limit))
        else:
            heaps = np.empty((count, k + -k % (REGISTER_BYTES // 8) + 1))
            heaps[:] = np.where(np.arange(heaps.shape[1]) < k, np.inf, -np.inf)
        return cls(heaps, stretch, slack, values, cols, np.zeros(count, int))

    def pairs(self, queries: np.ndarray) -> Pairs:
        """All the candidates, given the number of each list's query."""
        counts = np.maximum(self.counts, 0)
        offsets = np.arange(len(counts)) * self.cols.shape[1] - (counts.cumsum() - counts)
        places = np.arange(counts.sum()) + offsets.repeat(counts)
        return Pairs(queries.repeat(counts), self.cols.ravel()[places], self.values.ravel()[places])


@inlined
def _push(heap: np.ndarray, value: float) -> None:
    """Let the value displace the largest, if it is less."""
    if len(heap) <= _SORTED:
        for at in range(0, len(heap) - 1, register_lanes(heap)):
            lowered = at_most(load_register(heap, at), value)
            store(heap, at, at_least(lowered, load_register(heap, at + 1)))
    elif value < peek(heap, 0):
        at, child = 0, 1
        while child < len(heap):
            child += child + 1 < len(heap) and peek(heap, child + 1) > peek(heap, child)
            if peek(heap, child) <= value:
                break
            store(heap, at, peek(heap, child))
            at, child = child, 2 * child + 1
        store(heap, at, value)


@inlined
def offer(lists: Shortlists, q: int, value: float, col: int) -> float:
    """Record a candidate, and return the new limit."""
    heap, values, cols, count = lists.heaps[q], lists.values[q], lists.cols[q], lists.counts[q]
    _push(heap, value)
    limit = peek(heap, 0) * lists.stretch + lists.slack[q]
    values[count], cols[count] = value, col
    count += 1
    if count == len(cols):
        count = keep_within(values, cols, count, limit)
        if 8 * count > 7 * len(cols):
            count, limit = -1, -1.0
    lists.counts[q] = count
    return limit


@inlined
def keep_within(values: np.ndarray, cols: np.ndarray, count: int, limit: float) -> int:
    """Move the values up to the limit to the front, with their columns, and count them."""
    kept = 0
    for i in range(count):
        value = peek(values, i)
        store(cols, kept, peek(cols, i))
        store(values, kept, value)
        kept += value <= limit
    return kept


@inlined
def finish(lists: Shortlists, q: int, limit: float) -> None:
    """Drop the candidates of query q that its final limit excludes."""
    if lists.counts[q] > 0:
        lists.counts[q] = keep_within(lists.values[q], lists.cols[q], lists.counts[q], limit)


def float64_stretch(width: int) -> float:
    """How far two float64 sums of the same squared differences can disagree."""
    return 1 + (width + 8) * 2.0**-50
