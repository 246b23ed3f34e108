"""A run of neighbours put in order, by distance and then by column."""

from typing import NamedTuple

import numpy as np

from mercer._operators.search.shortlists import keep_within
from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.loops import select
from mercer._runtime.intrinsics.simd import peek, store
from mercer._runtime.signatures import Out1

# A longer run is first dealt into buckets.
_SHORT = 24


class Buckets(NamedTuple):
    distances: Out1[float]
    cols: Out1[int]
    ends: Out1[int]

    @classmethod
    def of(cls, longest: int) -> "Buckets":
        return cls(np.empty(longest), np.empty(longest, np.int64), np.empty(longest + 2, np.int64))


@inlined
def shell_sort(distances: np.ndarray, cols: np.ndarray, first: int, last: int) -> None:
    """Shell's sort, which for a dozen candidates is just insertion."""
    gap = 1
    while 9 * gap < last - first:
        gap = 9 * gap // 4 + 2
    while gap:
        for i in range(first + gap, last):
            distance, col, j = peek(distances, i), peek(cols, i), i - gap
            while j >= first and peek(distances, j) >= distance:
                if peek(distances, j) == distance and peek(cols, j) < col:
                    break
                store(distances, j + gap, peek(distances, j))
                store(cols, j + gap, peek(cols, j))
                j -= gap
            store(distances, j + gap, distance)
            store(cols, j + gap, col)
        gap = max(4 * (gap - 1) // 9, 1) if gap > 1 else 0


@inlined
def keep_nearest(
    distances: np.ndarray, cols: np.ndarray, first: int, last: int, k: int, work: Buckets
) -> int:
    """Cut a long run down to its k nearest and their ties, and return its new end."""
    if last - first <= 2 * k + _SHORT:
        return last
    for i in range(last - first):
        store(work.distances, i, peek(distances, first + i))
    select(work.distances, work.cols, 0 * first, last - first - 1, k - 1)
    return first + keep_within(distances[first:], cols[first:], last - first, work.distances[k - 1])


@inlined
def sort(distances: np.ndarray, cols: np.ndarray, first: int, last: int, work: Buckets) -> None:
    """With as many even buckets as distances, few share one."""
    count, low, high, ends = last - first, np.inf, -np.inf, work.ends
    for i in range(count if count > _SHORT else 0):
        distance = peek(distances, first + i)
        low, high = min(low, distance), max(high, distance)
        store(work.distances, i, distance)
        store(work.cols, i, peek(cols, first + i))
        store(ends, i + 2, 0)
    if not 1e-290 < high - low < np.inf:
        shell_sort(distances, cols, first, last)
        return
    scale, ends[0], ends[1] = count / (high - low), first, 0
    for i in range(count):
        ends[int((peek(work.distances, i) - low) * scale) + 1] += 1
    for bucket in range(count):
        store(ends, bucket + 1, peek(ends, bucket + 1) + peek(ends, bucket))
    for i in range(count):
        own = int((peek(work.distances, i) - low) * scale)
        to = ends[own]
        store(distances, to, peek(work.distances, i))
        store(cols, to, peek(work.cols, i))
        store(ends, own, to + 1)
    for bucket in range(count + 1):
        if peek(ends, bucket) > first + 1:
            shell_sort(distances, cols, first, peek(ends, bucket))
        first = peek(ends, bucket)
