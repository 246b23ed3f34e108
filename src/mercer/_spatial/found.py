"""Each query's neighbours in order: from candidates, and on to votes and to the caller's rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.simd import peek, store


class Found(NamedTuple):
    """Query `queries[i]` has the neighbours `starts[i]:starts[i + 1]`, by distance then column."""

    queries: np.ndarray
    starts: np.ndarray
    cols: np.ndarray
    distances: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The i that each neighbour belongs to."""
        return np.arange(len(self.queries)).repeat(self.starts[1:] - self.starts[:-1])


Consumer = Callable[[Found], None]
MISSING = (
    "Some distances to the nearest rows are missing, NaN or infinite. Scale the data, check the "
    "metric, or store more neighbours in a precomputed graph."
)


@inlined
def _sort(distances: np.ndarray, cols: np.ndarray, first: int, last: int) -> None:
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


@compiled
def _settle(owners: np.ndarray, found: Found, k: int) -> int:
    (queries, starts, cols, distances), first, count = found, 0, 0
    while first < len(owners):
        last, to = first + 1, starts[count]
        while last < len(owners) and owners[last] == owners[first]:
            last += 1
        _sort(distances, cols, first, last)
        limit = distances[min(first + k, last) - 1]
        for i in range(first, last):
            if distances[i] <= limit:
                distances[to], cols[to], to = distances[i], cols[i], to + 1
        queries[count], starts[count + 1], first, count = owners[first], to, last, count + 1
    return count


def settled(
    queries: np.ndarray, owners: np.ndarray, cols: np.ndarray, distances: np.ndarray, k: int
) -> Found:
    """Sort the candidates of `queries[owners]`, and keep those no further than each one's k-th."""
    if not np.isfinite(distances).all():
        raise ValueError(MISSING)
    places, starts = np.empty(len(queries), np.int64), np.zeros(len(queries) + 1, np.int64)
    found = Found(places, starts, cols.astype(np.int64), distances.astype(np.float64))
    count = _settle(frozen(owners, np.int64), found, k)
    kept = slice(starts[count])
    return Found(
        queries[places[:count]], starts[: count + 1], found.cols[kept], found.distances[kept]
    )


@compiled
def _unmerge(
    found: Found, copy_starts: np.ndarray, copies: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    k = rows.shape[1]
    for i in range(len(found.queries)):
        own, distances, filled = rows[found.queries[i]], out[found.queries[i]], 0
        for at in range(found.starts[i], found.starts[i + 1]):
            distance, col = found.distances[at], found.cols[at]
            for row in copies[copy_starts[col] : copy_starts[col + 1]]:
                to = filled
                while to and distances[to - 1] == distance and own[to - 1] > row:
                    to -= 1
                if to == k:
                    break
                filled = min(filled + 1, k)
                for later in range(filled - 1, to, -1):
                    own[later], distances[later] = own[later - 1], distance
                own[to], distances[to] = row, distance


def unmerge(
    found: Found, copies: tuple[np.ndarray, np.ndarray], rows: np.ndarray, distances: np.ndarray
) -> None:
    """Fill each query's `rows` and `distances` with the nearest copies, by distance then row.

    Column j has the copies `copies[1][copies[0][j]:copies[0][j + 1]]`, in rising order.
    """
    _unmerge(found, *copies, rows, distances)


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
