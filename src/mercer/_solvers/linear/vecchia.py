"""A sparse factor U with U'U close to the inverse of S K S + alpha I, for rough kernels.

Read as a covariance, the matrix says how to predict each row's value from the earlier rows'. Under
a rough kernel the nearest of those screen off the rest, so each row of U is that prediction's error
from them alone, scaled to unit variance (Vecchia, JRSS B 50, 1988; Schaefer, Katzfuss and Owhadi,
SIAM J. Sci. Comput. 43, 2021). The rows must come in a random order.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mercer._operators.operator import Operator
from mercer._operators.source import Source, fill
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.loops import cholesky, select, solve_transposed
from mercer._runtime.simd import peek
from mercer._runtime.threads import in_parallel
from mercer._solvers.linear.conjugate import IndefiniteError


class _Scratch(NamedTuple):
    keys: np.ndarray
    candidates: np.ndarray
    positions: np.ndarray
    slots: np.ndarray
    block: np.ndarray


@inlined
def _nearest(values: np.ndarray, scales: np.ndarray, i: int, most: int, work: _Scratch) -> int:
    """Put first among the candidates the `most` rows before i that are most correlated with it."""
    count, floor = 0, -1.0
    for j in range(i):
        correlation = abs(peek(values, j)) * peek(scales, j)
        if correlation > floor:
            work.keys[count], work.candidates[count], count = -correlation, j, count + 1
        if count == len(work.keys) or (j == i - 1 and count > most):
            select(work.keys, work.candidates, 0 * j, count - 1, most)
            count, floor = most, -work.keys[most]
    return count


@compiled
def _factor_rows(
    source: Source,
    rows: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    root: np.ndarray,
    alpha: float,
    work: _Scratch,
    out: tuple[np.ndarray, np.ndarray],
) -> None:
    for r in range(len(rows)):
        u, members, A = out[0][r], out[1][r], work.block
        count = _nearest(values[r], scales, rows[r], len(u) - 1, work) + 1
        work.candidates[count - 1] = rows[r]
        for m in range(count):
            members[m], work.positions[m] = work.candidates[m], source.rows[work.candidates[m]]
        fill(source, work.positions[:count], work.positions[:count], A, work.slots[:count], 0 * r)
        for m in range(count):
            for k in range(m + 1):
                A[m, k] *= root[members[m]] * root[members[k]]
            A[m, m] += alpha
        cholesky(A, count)
        u[count - 1] = 1.0
        solve_transposed(A, u, count)


def factor(
    K: Operator, root: np.ndarray, alpha: float, neighbours: int, first: int = 0
) -> sparse.csr_array:
    """The rows of U from the `first` on, each with so many `neighbours`. K must have a `source`."""
    count, width, rough = len(root), neighbours + 1, K.rough()
    shape = count - first, width
    data, columns = np.zeros(shape), np.zeros(shape, np.int32)
    scales = np.maximum(K.diag, 1e-300) ** -0.5

    def run(part: slice) -> None:
        rows = first + np.arange(part.start, part.stop)
        values = frozen(rough.block(rows, np.arange(rows[-1])))
        indices = np.empty(3 * width, np.int64), np.empty(width, np.int64), np.arange(width)
        work = _Scratch(np.empty(3 * width), *indices, np.empty((width, width)))
        _factor_rows(
            K.source(), rows, values, scales, root, alpha, work, (data[part], columns[part])
        )

    in_parallel(run, list(batches(len(data), min(BLOCK_VALUES // count, 256))))
    if not np.isfinite(data).all():
        raise IndefiniteError()
    starts = np.arange(0, data.size + 1, width)
    return sparse.csr_array((data.ravel(), columns.ravel(), starts), (len(data), count))
