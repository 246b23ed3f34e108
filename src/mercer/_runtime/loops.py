"""Small loops for compiled code. Most work on the first `count` elements of arrays."""

import numpy as np

from mercer._runtime.compiler import inlined
from mercer._runtime.simd import fill_panel, fma, lane_sum, load_panel, panel_lanes, peek, store


@inlined
def dot(x: np.ndarray, y: np.ndarray, count: int) -> float:
    """<x, y>."""
    whole, sums = count - count % panel_lanes(x), fill_panel(x, 0.0)
    for k in range(0, whole, panel_lanes(x)):
        sums = fma(load_panel(x, k), load_panel(y, k), sums)
    total = lane_sum(sums)
    for k in range(whole, count):
        total += peek(x, k) * peek(y, k)
    return total


@inlined
def squared_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|x - y|^2 for whole arrays, summed in their own precision."""
    whole, sums = len(x) - len(x) % panel_lanes(x), fill_panel(x, 0.0)
    for k in range(0, whole, panel_lanes(x)):
        difference = load_panel(x, k) - load_panel(y, k)
        sums = fma(difference, difference, sums)
    total = np.float64(lane_sum(sums))
    for k in range(whole, len(x)):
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
