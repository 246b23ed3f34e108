"""The first stage of a tile: the inner products or distances between two sets of patterns.

One set is packed, a strip at a time, so that a vector holds one feature of many patterns. The
other is streamed past it as stored, one broadcast value at a time. Nothing is packed in advance,
so a subset of the patterns is only an array of indices.
"""

from typing import NamedTuple

import numpy as np

from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.simd import (
    Vector,
    absolute,
    at_least,
    fill_panel,
    fill_strip,
    fma,
    load_like,
    load_strip,
    panel_lanes,
    peek,
    store,
    strip_lanes,
)
from mercer._runtime.intrinsics.words import add_products, as_floats
from mercer._runtime.signatures import In1, In2, Real
from mercer._runtime.target import MICRO_ROWS

# How a term is computed. EXPANDED is |x|^2 + |z|^2 - 2<x, z>, which is quick but cancels when
# patterns lie far from the origin. OVERLAPS is its analogue for sparse rows' Manhattan distance:
# |z|_1 plus |z_k - x_k| - |z_k| wherever x_k is stored. SQUARES and ABSOLUTES sum direct
# differences. The last two repeat one number per pattern, for a `Diagonal`.
PRODUCTS, EXPANDED, OVERLAPS, SQUARES, ABSOLUTES, OF_STREAMED, OF_PACKED = range(7)
# How the first two sum their products, for a term that lies on a lattice.
_INTEGERS = 7

# The columns of the table of terms.
METHOD, IS_SPARSE, WIDTH, STRIP_AT, SLOTS_AT = range(5)


class Stored(NamedTuple):
    """Patterns as compiled code reads them, with one matrix for each term of a formula.

    Row i of term t is `values[starts[t, i]:starts[t, i + 1]]`. If the term is sparse, the same
    range of `columns` says which features those are. `norms[t, i]` is the row's squared length,
    or for OVERLAPS its Manhattan length.
    """

    values: In1[Real]
    columns: In1[np.uint32]
    starts: In2[int]
    norms: In2[Real]


@inlined
def pack_dense(
    patterns: Stored, term: int, rows: np.ndarray, width: int, strip: np.ndarray, at: int
) -> None:
    """Transpose `rows` into panels. The last row is repeated to fill the last panel."""
    lanes = panel_lanes(strip)
    for first in range(0, len(rows), lanes):
        count, start = min(lanes, len(rows) - first), patterns.starts[term, rows[-1]]
        for k in range(width if count < lanes else 0):
            last = fill_panel(strip, peek(patterns.values, start + k))
            store(strip, at + first * width + k * lanes, last)
        for lane in range(count):
            start, to = patterns.starts[term, rows[first + lane]], at + first * width + lane
            for k in range(width):
                store(strip, to + k * lanes, peek(patterns.values, start + k))


@inlined
def pack_sparse(
    patterns: Stored, term: int, rows: np.ndarray, strip: np.ndarray, at: int, slots: np.ndarray
) -> None:
    """Give each feature that `rows` use one vector of the strip, and note where in `slots`.

    Every other feature keeps slot 0, a vector of zeros. So a million columns cost nothing.
    """
    lanes = strip_lanes(strip)
    store(strip, at, fill_strip(strip, 0.0))
    used = 0
    for lane in range(len(rows)):
        for entry in range(
            patterns.starts[term, rows[lane]], patterns.starts[term, rows[lane] + 1]
        ):
            column = peek(patterns.columns, entry)
            if slots[column] == 0:
                used += 1
                slots[column] = used
                store(strip, at + used * lanes, fill_strip(strip, 0.0))
            store(strip, at + slots[column] * lanes + lane, peek(patterns.values, entry))


@inlined
def release_slots(patterns: Stored, term: int, rows: np.ndarray, slots: np.ndarray) -> None:
    """Undo `pack_sparse`, in time that does not depend on the number of columns."""
    for row in rows:
        for entry in range(patterns.starts[term, row], patterns.starts[term, row + 1]):
            slots[peek(patterns.columns, entry)] = 0


@inlined
def add_feature(method: int, x: float, panel: Vector, total: Vector) -> Vector:
    """`total` plus what one feature adds to a quantity, for x against a panel."""
    if method <= EXPANDED:
        return fma(panel, x, total)
    if method == _INTEGERS:
        return add_products(panel, x, total)
    difference = panel - x
    if method == SQUARES:
        return fma(difference, difference, total)
    return total + absolute(difference)


@inlined
def _six_rows(
    method: int,
    values: np.ndarray,
    start: tuple,
    strip: np.ndarray,
    at: int,
    width: int,
    zero: Vector,
) -> tuple:
    """The innermost loop: six rows against as many lanes of a panel as `zero` has."""
    a = b = c = d = e = f = zero
    for k in range(width):
        panel = load_like(zero, strip, at + k * panel_lanes(strip))
        a = add_feature(method, peek(values, start[0] + k), panel, a)
        b = add_feature(method, peek(values, start[1] + k), panel, b)
        c = add_feature(method, peek(values, start[2] + k), panel, c)
        d = add_feature(method, peek(values, start[3] + k), panel, d)
        e = add_feature(method, peek(values, start[4] + k), panel, e)
        f = add_feature(method, peek(values, start[5] + k), panel, f)
    return a, b, c, d, e, f


@inlined
def _six_of(table: np.ndarray, term: int, rows: np.ndarray, first: int) -> tuple:
    """The entries of `table[term]` for six rows from `first` on, repeating the last if short."""
    at, last = term * table.shape[1], len(rows) - 1
    return (
        peek(table, at + peek(rows, first)),
        peek(table, at + peek(rows, min(first + 1, last))),
        peek(table, at + peek(rows, min(first + 2, last))),
        peek(table, at + peek(rows, min(first + 3, last))),
        peek(table, at + peek(rows, min(first + 4, last))),
        peek(table, at + peek(rows, min(first + 5, last))),
    )


@inlined
def dense_tile(
    method: int,
    unit: float,
    patterns: Stored,
    term: int,
    rows: np.ndarray,
    width: int,
    strip: np.ndarray,
    at: int,
    packed: int,
    tile: np.ndarray,
    zero: Vector,
) -> None:
    """Dense `rows` against the `packed` patterns whose norms, then panels, lie at `strip[at:]`.

    If they are on a lattice, `unit` is the square of its step. Otherwise it is 0. `zero` is a
    panel, or one register if that holds them all.
    """
    lanes, summing = strip_lanes(strip), _INTEGERS if unit else method
    for first in range(0, len(rows), MICRO_ROWS):
        start = _six_of(patterns.starts, term, rows, first)
        norm = _six_of(patterns.norms, term, rows, first)
        for lane in range(0, packed, panel_lanes(strip)):
            sums = _six_rows(
                summing, patterns.values, start, strip, at + lanes + lane * width, width, zero
            )
            norms = load_like(zero, strip, at + lane)
            for row in range(MICRO_ROWS):
                value = as_floats(sums[row]) if unit else sums[row]
                if method == EXPANDED:
                    value = at_least(fma(value, -2.0, norms + norm[row]), 0.0)
                store(tile, (first + row) * lanes + lane, value * unit if unit else value)


@inlined
def sparse_tile(
    method: int,
    patterns: Stored,
    term: int,
    rows: np.ndarray,
    strip: np.ndarray,
    at: int,
    slots: np.ndarray,
    tile: np.ndarray,
) -> None:
    """Sparse `rows` against a strip: one vector operation for each stored entry."""
    lanes = strip_lanes(strip)
    for i in range(len(rows)):
        row = term * patterns.starts.shape[1] + peek(rows, i)
        total = fill_strip(strip, 0.0)
        for entry in range(peek(patterns.starts, row), peek(patterns.starts, row + 1)):
            slot = peek(slots, peek(patterns.columns, entry))
            feature = load_strip(strip, at + lanes + slot * lanes)
            if method == OVERLAPS:
                total = total + (
                    absolute(feature - peek(patterns.values, entry)) - absolute(feature)
                )
            else:
                total = fma(feature, peek(patterns.values, entry), total)
        if method == OVERLAPS:
            total = at_least(total + load_strip(strip, at), 0.0)
        elif method == EXPANDED:
            norms = load_strip(strip, at) + patterns.norms[term, rows[i]]
            total = at_least(fma(total, -2.0, norms), 0.0)
        store(tile, i * lanes, total)


@inlined
def merged_distance(method: int, x: Stored, i: int, z: Stored, j: int, term: int) -> float:
    """The distance of two sparse rows by direct differences: slow, but nothing cancels."""
    p, p_end = x.starts[term, i], x.starts[term, i + 1]
    q, q_end = z.starts[term, j], z.starts[term, j + 1]
    total = 0.0
    while p < p_end or q < q_end:
        in_x = q == q_end or (p < p_end and peek(x.columns, p) <= peek(z.columns, q))
        in_z = p == p_end or (q < q_end and peek(z.columns, q) <= peek(x.columns, p))
        difference = (peek(x.values, p) if in_x else 0.0) - (peek(z.values, q) if in_z else 0.0)
        total += difference * difference if method == SQUARES else abs(difference)
        p += in_x
        q += in_z
    return total
