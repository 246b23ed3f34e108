"""Copies of rows, found by hashing. Where many rows share values, that is quicker than sorting."""

import numpy as np

from mercer._data.ordering import Flattened, first_difference, flattened
from mercer._data.patterns import Matrix
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.intrinsics.simd import peek
from mercer._runtime.signatures import In1, Out1

# Two odd multipliers that mix bits, and shifts that are unsigned so that Numba keeps the type.
_GOLDEN, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_ONE, _HALF = np.uint64(1), np.uint64(32)


@inlined
def _hash(bits: np.ndarray, columns: np.ndarray, start: int, end: int) -> np.uint64:
    """Zeros of either sign add nothing, so a row hashes alike whether it is dense or sparse."""
    total = np.uint64(0)
    for at in range(start, end):
        column = peek(columns, at) if len(columns) else at - start
        mixed = peek(bits, at) + np.uint64(column) * _GOLDEN
        mixed = (mixed ^ (mixed >> _HALF)) * _MIXER
        total += (mixed ^ (mixed >> _HALF)) * _GOLDEN * np.uint64(peek(bits, at) << _ONE != 0)
    return total


@compiled
def _find_copies(
    matrix: Flattened,
    bits: In1[np.uint64],
    table: Out1[int],
    hashes: Out1[np.uint64],
    firsts: Out1[int],
) -> None:
    """Each row's hash and first copy. The `table` is probed linearly, and holds -1 where empty."""
    values, columns, starts = matrix
    for row in range(len(firsts)):
        hashes[row] = _hash(bits, columns, starts[row], starts[row + 1])
        slot = np.int64(hashes[row] >> _HALF) & (len(table) - 1)
        while table[slot] >= 0:
            alike = hashes[table[slot]] == hashes[row]
            if alike and first_difference(values, columns, starts, row, table[slot])[0] < 0:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        firsts[row] = table[slot]


def hashed_ranks(X: Matrix) -> np.ndarray:
    """Number the distinct rows in the order of their hashes, and give each row its number."""
    count, matrix = X.shape[0], flattened(X)
    hashes, firsts = np.empty(count, np.uint64), np.empty(count, np.int64)
    table = np.full(2 << count.bit_length(), -1)
    _find_copies(matrix, matrix[0].view(np.uint64), table, hashes, firsts)
    distinct = np.flatnonzero(firsts == np.arange(count))
    ranks = np.empty(count, np.int64)
    ranks[distinct[hashes[distinct].argsort()]] = np.arange(len(distinct))
    return ranks[firsts]
