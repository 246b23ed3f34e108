"""Small loops for compiled code. Most work on the first `count` elements of arrays."""

import numpy as np

from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics.simd import (
    fill_panel,
    fill_register,
    fma,
    lane_sum,
    load_like,
    load_panel,
    panel_lanes,
    peek,
    register_lanes,
    store,
)


@inlined
def dot(x: np.ndarray, y: np.ndarray, count: int) -> float:
    """<x, y>."""
    whole, sums = count - count % panel_lanes(x), fill_panel(x, 0.0)
    for k in range(0, whole, panel_lanes(x)):
        sums = fma(load_panel(x, k), load_panel(y, k), sums)
    rest, done = fill_register(x, 0.0), count - count % register_lanes(x)
    for k in range(whole, done, register_lanes(x)):
        rest = fma(load_like(rest, x, k), load_like(rest, y, k), rest)
    total = lane_sum(sums) + lane_sum(rest)
    for k in range(done, count):
        total += peek(x, k) * peek(y, k)
    return total


@inlined
def squared_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|x - y|^2 for whole arrays, summed in their own precision."""
    whole, sums = len(x) - len(x) % panel_lanes(x), fill_panel(x, 0.0)
    for k in range(0, whole, panel_lanes(x)):
        difference = load_panel(x, k) - load_panel(y, k)
        sums = fma(difference, difference, sums)
    rest, done = fill_register(x, 0.0), len(x) - len(x) % register_lanes(x)
    for k in range(whole, done, register_lanes(x)):
        remaining = load_like(rest, x, k) - load_like(rest, y, k)
        rest = fma(remaining, remaining, rest)
    total = np.float64(lane_sum(sums) + lane_sum(rest))
    for k in range(done, len(x)):
        total += (peek(x, k) - peek(y, k)) ** 2
    return total


@inlined
def add_multiple(y: np.ndarray, factor: float, x: np.ndarray, count: int) -> None:
    """y += factor x."""
    whole = count - count % panel_lanes(x)
    for k in range(0, whole, panel_lanes(x)):
        store(y, k, fma(load_panel(x, k), factor, load_panel(y, k)))
    for k in range(whole, count):
        store(y, k, peek(y, k) + factor * peek(x, k))


@inlined
def select(keys: np.ndarray, order: np.ndarray, left: int, right: int, middle: int) -> None:
    """Hoare's selection: no key in [left, middle) exceeds one in [middle, right]."""
    while left < right:
        pivot, i, j = keys[middle], left, right
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while keys[j] > pivot:
                j -= 1
            if i <= j:
                keys[i], keys[j], order[i], order[j] = keys[j], keys[i], order[j], order[i]
                i, j = i + 1, j - 1
        left, right = (i if j < middle else left), (j if middle < i else right)


@inlined
def cholesky(A: np.ndarray, count: int) -> None:
    """Replace the lower triangle of the first `count` rows by its Cholesky factor."""
    for j in range(count):  # By columns, the products are independent and so overlap.
        A[j, j] = pivot = np.sqrt(A[j, j] - dot(A[j], A[j], j))
        for i in range(j + 1, count):
            A[i, j] = (A[i, j] - dot(A[i], A[j], j)) * (1 / pivot)


@inlined
def solve_transposed(L: np.ndarray, x: np.ndarray, count: int) -> None:
    """Replace x by L'^-1 x, for a lower triangle L."""
    for i in range(count - 1, -1, -1):
        x[i] /= L[i, i]
        add_multiple(x, -x[i], L[i], i)
