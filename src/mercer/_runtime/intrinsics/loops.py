"""Small loops for compiled code. Most work on the first `count` elements of arrays."""

import numpy as np

from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics import simd


@inlined
def dot(x: np.ndarray, y: np.ndarray, count: int) -> float:
    """<x, y>."""
    whole, sums = count - count % simd.panel_lanes(x), simd.fill_panel(x, 0.0)
    for k in range(0, whole, simd.panel_lanes(x)):
        sums = simd.fma(simd.load_panel(x, k), simd.load_panel(y, k), sums)
    rest, done = simd.fill_register(x, 0.0), count - count % simd.register_lanes(x)
    for k in range(whole, done, simd.register_lanes(x)):
        rest = simd.fma(simd.load_like(rest, x, k), simd.load_like(rest, y, k), rest)
    total = simd.lane_sum(sums) + simd.lane_sum(rest)
    for k in range(done, count):
        total += simd.peek(x, k) * simd.peek(y, k)
    return total


@inlined
def squared_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|x - y|^2 for whole arrays, summed in their own precision."""
    whole, sums = len(x) - len(x) % simd.panel_lanes(x), simd.fill_panel(x, 0.0)
    for k in range(0, whole, simd.panel_lanes(x)):
        difference = simd.load_panel(x, k) - simd.load_panel(y, k)
        sums = simd.fma(difference, difference, sums)
    rest, done = simd.fill_register(x, 0.0), len(x) - len(x) % simd.register_lanes(x)
    for k in range(whole, done, simd.register_lanes(x)):
        remaining = simd.load_like(rest, x, k) - simd.load_like(rest, y, k)
        rest = simd.fma(remaining, remaining, rest)
    total = np.float64(simd.lane_sum(sums) + simd.lane_sum(rest))
    for k in range(done, len(x)):
        total += (simd.peek(x, k) - simd.peek(y, k)) ** 2
    return total


@inlined
def add_multiple(y: np.ndarray, factor: float, x: np.ndarray, count: int) -> None:
    """y += factor x."""
    whole = count - count % simd.panel_lanes(x)
    for k in range(0, whole, simd.panel_lanes(x)):
        simd.store(y, k, simd.fma(simd.load_panel(x, k), factor, simd.load_panel(y, k)))
    for k in range(whole, count):
        simd.store(y, k, simd.peek(y, k) + factor * simd.peek(x, k))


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
