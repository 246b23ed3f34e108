"""What is done with a tile while it is in cache: store it, or multiply by it.

Threads claim strips from a shared counter. Each output belongs to one strip and is summed in a
fixed order, so the result has the same bits however the strips fall to the threads.
"""

import functools
from typing import NamedTuple

import numpy as np

from mercer._operators.cpu.quantities import Stored
from mercer._operators.cpu.tiles import Plan, Workspace, evaluate, pack, unpack
from mercer._runtime.compiler import compiled, frozen, inlined
from mercer._runtime.simd import (
    accumulate,
    claim,
    fill_strip,
    fma,
    load_strip,
    peek,
    prefetch,
    store,
    strip_lanes,
)
from mercer._runtime.target import TILE_ROWS


class Store(NamedTuple):
    """Asks for out[slots[i], j] = k(rows[i], cols[j])."""

    out: np.ndarray
    slots: np.ndarray


class Multiply(NamedTuple):
    """Asks for out[j, c] = sum_i k(rows[i], cols[j]) coef[i, c], summed across tiles in float64.

    coef is in compressed columns, since a multiclass machine's is mostly zeros. `cursors` and
    `sums` are one thread's scratch.
    """

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    cursors: np.ndarray
    sums: np.ndarray
    out: np.ndarray


@inlined
def _expect(job: Store, top: int, height: int, left: int) -> None:
    """Fetch a tile's destination while the tile is computed: its rows lie far apart."""
    for i in range(height):
        for j in range(left, left + strip_lanes(job.out), 64 // job.out.itemsize):
            prefetch(job.out, peek(job.slots, top + i) * job.out.shape[1] + j)


@inlined
def _store(job: Store, tile: np.ndarray, top: int, height: int, left: int, width: int) -> None:
    out, lanes = job.out, strip_lanes(tile)
    for i in range(height):
        to = peek(job.slots, top + i) * out.shape[1] + left
        if width == lanes:
            store(out, to, load_strip(tile, i * lanes))
        else:
            for j in range(width):
                store(out, to + j, peek(tile, i * lanes + j))


@inlined
def _multiply(job: Multiply, tile: np.ndarray, top: int, last: bool, left: int, width: int) -> None:
    starts, rows, values, cursors, sums, out = job
    lanes = strip_lanes(tile)
    for c in range(len(cursors)):
        first = entry = peek(cursors if top else starts, c)
        total = fill_strip(tile, 0.0)
        while entry < peek(starts, c + 1) and peek(rows, entry) < top + TILE_ROWS:
            row = load_strip(tile, (peek(rows, entry) - top) * lanes)
            total = fma(row, peek(values, entry), total)
            entry += 1
        store(cursors, c, entry)
        if entry > first:
            accumulate(sums, c * lanes, total)
        for j in range(lanes if last else 0):
            if j < width:
                store(out, (left + j) * len(cursors) + c, peek(sums, c * lanes + j))
            store(sums, c * lanes + j, 0.0)


@compiled
def reduce_tiles(
    plan: Plan,
    streamed: Stored,
    rows: np.ndarray,
    packed: Stored,
    cols: np.ndarray,
    space: Workspace,
    counter: np.ndarray,
    storing: Store,
    multiplying: Multiply,
) -> None:
    """Do whichever of the two jobs is not empty. Sharing one loop halves the compile time."""
    tile, lanes = space.tiles[0], strip_lanes(space.strip)
    while True:
        left = claim(counter) * lanes
        if left >= len(cols):
            return
        strip = cols[left : left + lanes]
        pack(plan, packed, strip, space)
        for top in range(0, len(rows), TILE_ROWS):
            batch = rows[top : top + TILE_ROWS]
            if len(storing.slots):
                _expect(storing, top, len(batch), left)
            evaluate(plan, streamed, batch, packed, strip, space)
            if len(storing.slots):
                _store(storing, tile, top, len(batch), left, len(strip))
            else:
                _multiply(multiplying, tile, top, top + TILE_ROWS >= len(rows), left, len(strip))
        unpack(plan, packed, strip, space)


@functools.cache
def idle_jobs(dtype: type) -> tuple[Store, Multiply]:
    """An empty job of each kind."""
    none = np.empty(0, np.int64)
    coef = frozen(none), frozen(none, np.int32), frozen(none, dtype)
    return Store(np.empty((0, 0), dtype), none), Multiply(
        *coef, none, np.empty(0), np.empty((0, 0))
    )
