"""Lexicographic order of the rows of a matrix, the same whether it is dense or sparse."""

import numpy as np
from scipy import sparse

from mercer._engine.compiler import compiled, frozen, inlined
from mercer._engine.patterns import Matrix
from mercer._engine.simd import bitmask, load_panel, panel_lanes, peek


@inlined
def _compare(values: np.ndarray, columns: np.ndarray, starts: np.ndarray, i: int, j: int) -> int:
    """The sign of the first difference between rows i and j. Dense rows have no `columns`."""
    p, p_end, q, q_end = starts[i], starts[i + 1], starts[j], starts[j + 1]
    lanes = panel_lanes(values)
    while not len(columns) and p + lanes <= p_end:
        if bitmask(load_panel(values, p) == load_panel(values, q)) != (1 << lanes) - 1:
            break
        p, q = p + lanes, q + lanes
    while p < p_end and not len(columns) and peek(values, p) == peek(values, q):
        p, q = p + 1, q + 1
    while p < p_end or q < q_end:
        in_i, in_j = p < p_end, q < q_end
        if in_i and in_j and len(columns):
            in_i, in_j = peek(columns, p) <= peek(columns, q), peek(columns, q) <= peek(columns, p)
        a, b = peek(values, p) if in_i else 0.0, peek(values, q) if in_j else 0.0
        if a != b:
            return -1 if a < b else 1
        p += in_i
        q += in_j
    return 0


@compiled
def _rank(
    values: np.ndarray, columns: np.ndarray, starts: np.ndarray, work: np.ndarray, ranks: np.ndarray
) -> None:
    """A bottom-up merge sort between the two rows of `work`, then a count of the distinct rows."""
    count, run = len(ranks), 1
    source, target = work[0], work[1]
    while run < count:
        for left in range(0, count, 2 * run):
            middle, right = min(left + run, count), min(left + 2 * run, count)
            a, b = left, middle
            for to in range(left, right):
                first = b == right or (
                    a < middle and _compare(values, columns, starts, source[a], source[b]) <= 0
                )
                target[to] = source[a if first else b]
                a += first
                b += not first
        source, target, run = target, source, 2 * run
    for at in range(1, count):
        differs = _compare(values, columns, starts, source[at - 1], source[at]) != 0
        ranks[source[at]] = ranks[source[at - 1]] + differs


def row_ranks(X: Matrix) -> np.ndarray:
    """Number the distinct rows in lexicographic order, and give each row its number."""
    count = X.shape[0]
    if sparse.issparse(X):
        values, columns, starts = X.data, X.indices, X.indptr
    else:
        values, columns, starts = X.reshape(-1), (), X.shape[1] * np.arange(count + 1)
    work, ranks = np.empty((2, count), np.int64), np.zeros(count, np.int64)
    work[0] = np.arange(count)
    _rank(
        frozen(values, np.float64), frozen(columns, np.int32), frozen(starts, np.int64), work, ranks
    )
    return ranks
