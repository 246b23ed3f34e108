"""One tile of kernel values: the terms of a formula, then its program, all within the L1 cache.

The program is interpreted a whole tile per instruction, so its overhead is negligible and a new
kernel needs no compilation.
"""

import math
from typing import NamedTuple

import numpy as np

from mercer._operators.cpu.quantities import (
    ABSOLUTES,
    EXPANDED,
    IS_SPARSE,
    METHOD,
    OF_PACKED,
    OF_STREAMED,
    OVERLAPS,
    SLOTS_AT,
    SQUARES,
    STRIP_AT,
    WIDTH,
    Stored,
    dense_tile,
    merged_distance,
    pack_dense,
    pack_sparse,
    release_slots,
    sparse_tile,
)
from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.elementary import exp2, log2, sine
from mercer._runtime.intrinsics.simd import (
    Vector,
    bitmask,
    fill_panel,
    fill_register,
    fill_strip,
    fma,
    half_lanes,
    load_half,
    load_panel,
    load_register,
    load_strip,
    panel_lanes,
    register_lanes,
    sqrt,
    store,
    strip_lanes,
)
from mercer._runtime.signatures import In1, In2, Out2, Out3, Real

# An instruction is (operation, target, x, y) with constants (a, b), and computes from u = a x + b:
# u + y, u y, u, 1 / u, sqrt(u), 2^u, log2(u) or sin(2 pi u).
ADD, MULTIPLY, COPY, RECIPROCAL, SQRT, EXP2, LOG2, SINE = range(8)


class Plan(NamedTuple):
    """A formula for compiled code. Term t fills tile t, and the result is left in tile 0.

    `units[t]` is the squared step of a term's lattice, or 0 if it has none.
    """

    terms: In2[int]
    units: In1[Real]
    instructions: In2[int]
    constants: In2[Real]


class Workspace(NamedTuple):
    """One thread's scratch memory, or with a further first axis that of several."""

    strip: Out2[Real]
    slots: Out2[np.uint32]
    tiles: Out3[Real]


@inlined
def own(spaces: Workspace, member: int) -> Workspace:
    """One thread's among several."""
    return Workspace(spaces.strip[member], spaces.slots[member], spaces.tiles[member])


@inlined
def pack(plan: Plan, patterns: Stored, rows: np.ndarray, space: Workspace) -> None:
    """Load the strip with `rows`: for each term their norms, then their features."""
    for term in range(len(plan.terms)):
        at = plan.terms[term, STRIP_AT]
        for lane in range(len(rows)):
            space.strip[at + lane] = patterns.norms[term, rows[lane]]
        at += strip_lanes(space.strip)
        if not plan.terms[term, IS_SPARSE]:
            pack_dense(patterns, term, rows, plan.terms[term, WIDTH], space.strip, at)
        elif plan.terms[term, METHOD] <= OVERLAPS:
            slots = space.slots[plan.terms[term, SLOTS_AT] :]
            pack_sparse(patterns, term, rows, space.strip, at, slots)


@inlined
def unpack(plan: Plan, patterns: Stored, rows: np.ndarray, space: Workspace) -> None:
    """Leave the workspace ready for the next strip."""
    for term in range(len(plan.terms)):
        if plan.terms[term, IS_SPARSE] and plan.terms[term, METHOD] <= OVERLAPS:
            release_slots(patterns, term, rows, space.slots[plan.terms[term, SLOTS_AT] :])


@inlined
def _store_logarithms(tile: np.ndarray, at: int, u: Vector) -> None:
    """SIMD takes only normal numbers. Zeros, NaNs and the like go one at a time."""
    is_normal = bitmask(u > 1e-37) & bitmask(fill_register(tile, 1e38) > u)
    if is_normal == (1 << register_lanes(tile)) - 1:
        store(tile, at, log2(u))
        return
    store(tile, at, u)
    for lane in range(at, at + register_lanes(tile)):
        tile[lane] = math.log2(tile[lane])


@inlined
def _run(plan: Plan, tiles: np.ndarray, size: int) -> None:
    """Apply the program to the first `size` values of the tiles."""
    step = panel_lanes(tiles)
    for line in range(len(plan.instructions)):
        operation = plan.instructions[line, 0]
        target = tiles[plan.instructions[line, 1]]
        x, y = tiles[plan.instructions[line, 2]], tiles[plan.instructions[line, 3]]
        a, b = plan.constants[line, 0], plan.constants[line, 1]
        if operation == EXP2:
            for at in range(0, size, half_lanes(tiles)):
                store(target, at, exp2(fma(load_half(x, at), a, b)))
        elif operation == SINE:
            for at in range(0, size, register_lanes(tiles)):
                store(target, at, sine(fma(load_register(x, at), a, b)))
        elif operation == LOG2:
            for at in range(0, size, register_lanes(tiles)):
                _store_logarithms(target, at, fma(load_register(x, at), a, b))
        else:
            for at in range(0, size, step):
                u = fma(load_panel(x, at), a, b)
                if operation == ADD:
                    u = u + load_panel(y, at)
                elif operation == MULTIPLY:
                    u = u * load_panel(y, at)
                elif operation == RECIPROCAL:
                    u = 1.0 / u
                elif operation == SQRT:
                    u = sqrt(u)
                store(target, at, u)


@inlined
def evaluate(
    plan: Plan,
    streamed: Stored,
    rows: np.ndarray,
    packed: Stored,
    cols: np.ndarray,
    space: Workspace,
) -> None:
    """Fill tile 0 with the formula for `rows` against `cols`, which are in the strip."""
    strip, lanes = space.strip, strip_lanes(space.strip)
    for term in range(len(plan.terms)):
        method, width = plan.terms[term, METHOD], plan.terms[term, WIDTH]
        at, tile = plan.terms[term, STRIP_AT], space.tiles[term]
        if method == OF_STREAMED:
            for i in range(len(rows)):
                store(tile, i * lanes, fill_strip(tile, streamed.norms[term, rows[i]]))
        elif method == OF_PACKED:
            for i in range(len(rows)):
                store(tile, i * lanes, load_strip(strip, at))
        elif not plan.terms[term, IS_SPARSE]:
            unit = plan.units[term]
            count = len(cols)
            if method <= EXPANDED and count <= register_lanes(strip):  # As for a single query.
                few = fill_register(strip, 0.0)
                dense_tile(method, unit, streamed, term, rows, width, strip, at, count, tile, few)
            else:
                zero = fill_panel(strip, 0.0)
                dense_tile(method, unit, streamed, term, rows, width, strip, at, count, tile, zero)
        elif method == SQUARES or method == ABSOLUTES:  # noqa: SIM109
            for i in range(len(rows)):
                for j in range(len(cols)):
                    distance = merged_distance(method, streamed, rows[i], packed, cols[j], term)
                    tile[i * lanes + j] = distance
        else:
            slots = space.slots[plan.terms[term, SLOTS_AT] :]
            sparse_tile(method, streamed, term, rows, strip, at, slots, tile)
    _run(plan, space.tiles, len(rows) * lanes)
