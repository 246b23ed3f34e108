"""Lexicographic order of the rows of a matrix, the same whether it is dense or sparse."""

import numpy as np
from scipy import sparse

from mercer._data.patterns import Matrix
from mercer._runtime.batches import batches
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.simd import bitmask, load_panel, panel_lanes, peek
from mercer._runtime.threads import allowance, in_parallel

# Fewer rows than this are sorted before a second thread would have woken.
_PARALLEL_FROM = 4000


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
def _sort(
    values: np.ndarray,
    columns: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    spare: np.ndarray,
    run: int,
    differs: np.ndarray,
) -> None:
    """Merge the sorted runs of `order` bottom-up. Then note which rows differ from the last."""
    count = len(order)
    while run < count:
        for left in range(0, count, 2 * run):
            middle, right = min(left + run, count), min(left + 2 * run, count)
            a, b = left, middle
            for to in range(left, right):
                first = b == right or (
                    a < middle and _compare(values, columns, starts, order[a], order[b]) <= 0
                )
                spare[to] = order[a if first else b]
                a += first
                b += not first
            for to in range(left, right):
                order[to] = spare[to]
        run *= 2
    for at in range(1, len(differs)):
        differs[at] = _compare(values, columns, starts, order[at - 1], order[at]) != 0


def row_ranks(X: Matrix) -> np.ndarray:
    """Number the distinct rows in lexicographic order, and give each row its number."""
    count = X.shape[0]
    if sparse.issparse(X):
        values, columns, starts = X.data, X.indices, X.indptr
    else:
        values, columns, starts = X.reshape(-1), (), X.shape[1] * np.arange(count + 1)
    rows = frozen(values, np.float64), frozen(columns, np.int32), frozen(starts, np.int64)
    order, (spare, differs), run = np.arange(count), np.zeros((2, count), np.int64), 1
    if count > _PARALLEL_FROM:
        run = -(-count // allowance())
        parts = [(order[part], spare[part]) for part in batches(count, run)]
        in_parallel(lambda part: _sort(*rows, *part, 1, differs[:0]), parts)
    _sort(*rows, order, spare, run, differs)
    spare[order] = np.cumsum(differs)
    return spare
