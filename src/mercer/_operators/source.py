"""An operator as compiled code sees it, so that a compiled solver can ask for kernel values."""

from typing import NamedTuple, cast

import numpy as np

from mercer._operators.cpu.quantities import Stored
from mercer._operators.cpu.reductions import Multiply, Store, reduce_tiles
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.cpu.tiles import Plan, Workspace
from mercer._operators.operator import Operator
from mercer._operators.stored import MatrixOperator
from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.simd import peek, store
from mercer._runtime.signatures import In1, In2, Out1, blank
from mercer._runtime.target import PANEL_BYTES

#: Columns cost as much as if their number were rounded up to a multiple of this.
COLUMNS_AT_ONCE = PANEL_BYTES // 8


class _Tiles(NamedTuple):
    """Those arguments of `reduce_tiles` that every call shares."""

    plan: Plan
    streamed: Stored
    packed: Stored
    space: Workspace
    counter: Out1[int]
    idle: Multiply


class Source(NamedTuple):
    """Float64 values for one thread, from a stored `matrix`, or if that is empty from `tiles`.

    `fill` takes positions in the data. The operator's own rows and columns are `rows` and `cols`.
    """

    rows: In1[int]
    cols: In1[int]
    matrix: In2[float]
    tiles: _Tiles


@inlined
def fill(
    source: Source,
    rows: np.ndarray,
    cols: np.ndarray,
    out: np.ndarray,
    slots: np.ndarray,
    left: int,
) -> None:
    """out[slots[i], left + j] = k(rows[i], cols[j])."""
    if source.matrix.size:
        for i in range(len(rows)):
            row, to = source.matrix[rows[i]], slots[i] * out.shape[1] + left
            for j in range(len(cols)):
                store(out, to + j, peek(row, peek(cols, j)))
    else:
        plan, streamed, packed, space, counter, idle = source.tiles
        counter[0], job = 0, Store(out, slots, left)
        reduce_tiles(plan, streamed, rows, packed, cols, space, counter, job, idle, False, 0)


def has_source(K: Operator) -> bool:
    """Whether compiled code can compute its values without Python."""
    return isinstance(K, TiledOperator | MatrixOperator) and K.dtype == np.float64


def source_of(K: Operator) -> Source:
    """A source for one thread, of an operator that has one."""
    none = cast(_Tiles, blank(_Tiles, np.float64))
    if isinstance(K, MatrixOperator):
        return Source(K._rows, K._cols, K._matrix, none)
    assert isinstance(K, TiledOperator)
    sides, counter = (K.row_side.stored, K.col_side.stored), np.zeros(1, np.int64)
    tiles = _Tiles(K.plan, *sides, K.workspace(), counter, none.idle)
    return Source(K._rows, K._cols, np.empty((0, 0)), tiles)
