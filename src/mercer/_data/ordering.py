"""Lexicographic order of the rows of a matrix, the same whether it is dense or sparse.

Rows that are not yet told apart form a run. In each round, every row is compared once with the
first of its run. Where they first differ, and the row's value there, then sort the run and split
it (offset-value coding: Conner, 1977). Continuous data takes one round.
"""

from collections.abc import Sequence

import numpy as np

from mercer._data.patterns import Matrix, is_sparse
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.intrinsics.simd import bitmask, load_panel, panel_lanes, peek
from mercer._runtime.signatures import In1, Out1
from mercer._runtime.threads import checkpoint

# For so few values, NumPy's own sort on several keys is quicker than preparing any other.
_FEW = 2000

Flattened = tuple[In1[float], In1[np.int32], In1[int]]


@inlined
def first_difference(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, i: int, j: int
) -> tuple[int, float, float]:
    """The column where rows i and j of a `flattened` matrix first differ, or -1; and the values."""
    p, p_end, q, q_end = starts[i], starts[i + 1], starts[j], starts[j + 1]
    lanes = panel_lanes(values)
    while not len(columns) and p + lanes <= p_end:
        if bitmask(load_panel(values, p) == load_panel(values, q)) != (1 << lanes) - 1:
            break
        p, q = p + lanes, q + lanes
    while p < p_end or q < q_end:
        in_i, in_j, column = p < p_end, q < q_end, p - starts[i]
        if len(columns):
            if in_i and in_j:
                in_i, in_j = columns[p] <= columns[q], columns[q] <= columns[p]
            column = columns[p if in_i else q]
        a, b = peek(values, p) if in_i else 0.0, peek(values, q) if in_j else 0.0
        if a != b:
            return column, a, b
        p += in_i
        q += in_j
    return -1, 0.0, 0.0


@compiled
def _encode(
    matrix: Flattened,
    width: int,
    rows: In1[int],
    runs: In1[int],
    keys: Out1[int],
    found: Out1[float],
) -> None:
    """Keys that rise with the rows, and are `width` in their run for one that equals its first."""
    first = 0
    for at in range(len(rows)):
        first = first if runs[at] == runs[first] else at
        column, a, b = first_difference(matrix[0], matrix[1], matrix[2], rows[at], rows[first])
        keys[at] = width if column < 0 else column if a < b else 2 * width - column
        found[at] = a


def flattened(X: Matrix) -> Flattened:
    """The values, their columns and where each row starts. Dense rows have no columns."""
    if is_sparse(X):
        values, columns, starts = X.data, X.indices, X.indptr
    else:
        values, columns, starts = X.reshape(-1), (), X.shape[1] * np.arange(len(X) + 1)
    return frozen(values, np.float64), frozen(columns, np.int32), frozen(starts, np.int64)


def row_ranks(X: Matrix) -> np.ndarray:
    """Number the distinct rows in lexicographic order, and give each row its number."""
    count, width = X.shape
    if not is_sparse(X) and 0 < X.size <= _FEW:
        order, ranks = np.lexsort(X.T[::-1]), np.zeros(count, np.int64)
        ranks[order[1:]] = (X[order[1:]] != X[order[:-1]]).any(axis=1).cumsum()
        return ranks
    matrix = flattened(X)
    order = np.arange(count)
    places = np.arange(count)  # Those in `order` whose runs may still split.
    is_first = np.zeros(count + 1, bool)  # Whether a run starts at each place.
    is_first[[0, -1]] = True
    while len(places):
        checkpoint()
        rows, runs = order[places], is_first[places].cumsum()
        keys, found = np.empty(len(rows), np.int64), np.empty(len(rows))
        _encode(matrix, width, rows, runs, keys, found)
        turn = lexical_order([runs * (2 * width + 1) + keys, found])
        order[places], keys, found = rows[turn], keys[turn], found[turn]
        is_first[places[1:]] |= (keys[1:] != keys[:-1]) | (found[1:] != found[:-1])
        places = places[(keys != width) & ~(is_first[places] & is_first[places + 1])]
    ranks = np.empty(count, np.int64)
    ranks[order] = is_first[:-1].cumsum() - 1
    return ranks


def lexical_order(keys: Sequence[np.ndarray]) -> np.ndarray:
    """An order by the first key, and then by each of the others."""
    count = len(keys[0])
    if count * len(keys) <= _FEW:
        return np.lexsort(keys[::-1])
    bits = count.bit_length()
    merged = [keys[0]]  # Neighbouring keys become one integer, while it has `bits` to spare.
    for key in (key for key in keys[1:] if (key != key[0]).any()):
        if (levels := _levels(key)) * _levels(merged[-1]) < 2 ** (63 - bits):
            merged[-1] = merged[-1] * np.int64(levels) + key
        else:
            merged.append(key)
    order = places = np.arange(count)
    for key in merged[::-1]:
        if _levels(key) < 2 ** (63 - bits):  # A plain sort is quickest. The places make it stable.
            order = order[np.sort(key[order].astype(np.int64) << bits | places) & 2**bits - 1]
        elif order is places:  # The first sort has no earlier order to keep.
            order = np.argsort(key)
        else:
            order = order[np.argsort(key[order], kind="stable")]
    return order


def _levels(key: np.ndarray) -> float:
    """How many values a key of natural numbers may have, or infinity for any other."""
    return int(key.max()) + 1 if key.dtype.kind == "i" and key.min() >= 0 else np.inf
