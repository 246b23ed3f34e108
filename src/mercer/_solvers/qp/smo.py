"""Sequential minimal optimisation on a block whose kernel matrix is in cache.

Each step raises the variable with the steepest slope, and lowers the partner that gains most by
the exact second-order formula (Fan, Chen and Lin, JMLR 6, 2005). Both searches run in SIMD.
"""

from typing import Any

import numpy as np

from mercer._runtime import costs
from mercer._runtime.batches import batches
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.simd import (
    Vector,
    at_least,
    fill_panel,
    fma,
    largest,
    load_panel,
    panel_lanes,
    store,
    where,
)
from mercer._runtime.target import PANEL_BYTES
from mercer._solvers.qp.dual import Box, penalties, stop

# The rows of the workspace. Each group has its own pair of penalty rows, from UP on.
GRADIENT, DIAGONAL, POSITION, UP, DOWN = range(5)


@inlined
def _argmax(best: Vector, positions: Vector) -> tuple[float, int]:
    top = largest(best)
    return top, int(largest(where(best >= top, positions, 0.0)))


@inlined
def _advance(
    K: np.ndarray, work: np.ndarray, group: int, i: int, j: int, step: float
) -> tuple[float, int, float]:
    """Apply the last step to the gradient. Return a group's violation, best variable and slope."""
    size = K.shape[1]
    highest, lowest = fill_panel(K, -np.inf), fill_panel(K, -np.inf)
    positions = fill_panel(K, 0.0)
    for k in range(0, size, panel_lanes(K)):
        change = load_panel(K, j * size + k) - load_panel(K, i * size + k)
        gradient = fma(change, step, load_panel(work, GRADIENT * size + k))
        store(work, GRADIENT * size + k, gradient)
        up = gradient + load_panel(work, (UP + 2 * group) * size + k)
        positions = where(up > highest, load_panel(work, POSITION * size + k), positions)
        highest = at_least(highest, up)
        lowest = at_least(lowest, load_panel(work, (DOWN + 2 * group) * size + k) - gradient)
    slope, best = _argmax(highest, positions)
    return slope + largest(lowest), best, slope


@inlined
def _partner(K: np.ndarray, work: np.ndarray, group: int, i: int, slope: float, flat: float) -> int:
    """The variable to lower: the one with the largest (slope difference)^2 / curvature."""
    size = K.shape[1]
    best, positions = fill_panel(K, -1.0), fill_panel(K, 0.0)
    own = fill_panel(K, work[DIAGONAL, i])
    for k in range(0, size, panel_lanes(K)):
        # Summed as `slope` was, so that rounding never makes i look like its own partner.
        down = load_panel(work, (DOWN + 2 * group) * size + k)
        excess = slope + (down - load_panel(work, GRADIENT * size + k))
        half_curvature = own + load_panel(work, DIAGONAL * size + k) - load_panel(K, i * size + k)
        gain = where(excess > 0.0, excess * excess / at_least(half_curvature, flat), -1.0)
        positions = where(gain > best, load_panel(work, POSITION * size + k), positions)
        best = at_least(best, gain)
    return _argmax(best, positions)[1]


@inlined
def _place(work: np.ndarray, box: Box, coef: np.ndarray, i: int) -> None:
    """Record how variable i may move. DOWN is negated, so that both searches are for a maximum."""
    up, down = penalties(box, i, coef[i])
    work[UP + 2 * box.group[i], i], work[DOWN + 2 * box.group[i], i] = up, -down


@compiled
def _sweep(
    K: np.ndarray, work: np.ndarray, box: Box, coef: np.ndarray, goal: float, budget: int
) -> int:
    flat = 1e-30
    for k in range(len(coef)):
        work[DIAGONAL, k], work[POSITION, k] = K[k, k] / 2, k
        flat = max(flat, abs(K[k, k]) * 1e-16)
        _place(work, box, coef, k)
    i: Any = np.int64(0)  # A literal would have `_advance` compiled twice.
    j, step = i, 0.0
    for count in range(budget + 1):  # The last turn only brings the gradient up to date.
        violation, best, slope, chosen = -np.inf, 0, 0.0, 0
        for group in range((len(work) - UP) // 2):
            found = _advance(K, work, group, i, j, 0.0 if group else step)
            if found[0] > violation:
                violation, best, slope, chosen = found[0], found[1], found[2], group
        if count == budget or not violation > goal:
            return count
        i = best
        j = _partner(K, work, chosen, i, slope, flat)
        excess = slope + (work[DOWN + 2 * chosen, j] - work[GRADIENT, j])
        curvature = 2 * max(work[DIAGONAL, i] + work[DIAGONAL, j] - K[i, j], flat)
        ceiling, floor = stop(box, i, coef[i], True), stop(box, j, coef[j], False)
        step = min(excess / curvature, ceiling - coef[i], coef[j] - floor)
        # A variable within rounding of its stop lands on it, and so leaves the free set.
        reach = step * (1 + 1e-13)
        coef[i] = ceiling if reach >= ceiling - coef[i] else coef[i] + step
        coef[j] = floor if reach >= coef[j] - floor else coef[j] - step
        _place(work, box, coef, i)
        _place(work, box, coef, j)
    return budget


def padded(count: int, dtype: type) -> int:
    """The width that `sweep` needs of the rows of a block of `count` variables: whole panels."""
    lanes = PANEL_BYTES // np.dtype(dtype).itemsize
    return -(-count // lanes) * lanes


def sweep(
    K: np.ndarray,
    box: Box,
    coef: np.ndarray,
    gradient: np.ndarray,
    groups: int,
    goal: float,
    budget: int,
) -> int:
    """Improve `coef` in place until its violation is at most `goal`, or for `budget` steps.

    The rows of K are `padded` with finite values. Returns the number of steps.
    """
    work = np.zeros((UP + 2 * groups, K.shape[1]), K.dtype)
    work[GRADIENT, : len(coef)] = gradient
    work[UP:] = -np.inf
    for part in batches(int(budget), costs.SCALAR_CALL // K.shape[1]):
        steps = part.start + _sweep(K, work, box, coef, float(goal), part.stop - part.start)
        if steps < part.stop:
            return steps
    return int(budget)
