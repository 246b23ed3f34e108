"""The one quadratic programme behind every support vector machine, and its optimality conditions.

    maximise    t'a - epsilon |a|_1 - a'Ka / 2
    subject to  lower <= a <= upper,  and the sum of a in each group stays as it starts.

The variables are signed, so a is the expansion's coefficient vector itself. With the gradient
g = t - Ka, raising a_i gains `up[i]` per unit and lowering it loses `down[i]`. A point is optimal
when no pair in a group has up[i] > down[j]. The intercept lies between the two.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mercer._runtime.compiler import compiled, inlined


class NotSeparableError(ValueError):
    """A hard margin was asked for, but no hyperplane separates the classes."""


class Box(NamedTuple):
    """The constraints on some variables, for compiled code."""

    lower: np.ndarray
    upper: np.ndarray
    group: np.ndarray
    epsilon: float

    def take(self, index: np.ndarray) -> "Box":
        return Box(self.lower[index], self.upper[index], self.group[index], self.epsilon)


@dataclass(frozen=True)
class Dual:
    """The data of the programme. `start` must be feasible, and is zero by default.

    `group` holds 0 or 1 for each variable. Only the nu machines have two groups.
    """

    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    epsilon: float = 0.0
    start: np.ndarray | None = None
    group: np.ndarray | None = None
    #: Whether the coefficients sum to zero, so that moving the features' origin changes nothing.
    #: Only a one-class machine's do not, and its intercept is the lenient one.
    balanced: bool = field(default=True, kw_only=True)

    @property
    def box(self) -> Box:
        group = np.zeros(len(self.target), np.int8) if self.group is None else self.group
        return Box(self.lower, self.upper, group.astype(np.int8, copy=False), float(self.epsilon))

    @property
    def groups(self) -> int:
        return 1 if self.group is None else 2


@inlined
def penalties(box: Box, i: int, a: float) -> tuple[float, float]:
    """What `up[i]` and `down[i]` add to the gradient. A bound makes a move infinitely bad."""
    up = -box.epsilon if a >= 0 else box.epsilon
    down = box.epsilon if a <= 0 else -box.epsilon
    return (up if a < box.upper[i] else -np.inf), (down if a > box.lower[i] else np.inf)


@inlined
def stop(box: Box, i: int, a: float, rising: bool) -> float:
    """Where a moving variable must halt: at its bound, or at the kink of |a|."""
    if box.epsilon > 0 and a != 0 and (a < 0) == rising:
        return 0.0
    return box.upper[i] if rising else box.lower[i]


@compiled
def _measure(
    box: Box, coef: np.ndarray, gradient: np.ndarray, slopes: np.ndarray, extremes: np.ndarray
) -> None:
    for i in range(len(coef)):
        up, down = penalties(box, i, coef[i])
        up, down, group = up + gradient[i], down + gradient[i], box.group[i]
        slopes[0, i], slopes[1, i] = up, down
        if not up <= extremes[0, group]:
            extremes[0, group] = up
        if down < extremes[1, group]:
            extremes[1, group] = down


class Slopes:
    """The optimality conditions at one point."""

    def __init__(self, box: Box, coef: np.ndarray, gradient: np.ndarray, groups: int) -> None:
        slopes = np.empty((2, len(coef)))
        extremes = np.array([[-np.inf] * groups, [np.inf] * groups])
        _measure(box, coef, gradient, slopes, extremes)
        self.up, self.down = slopes
        self._group = box.group if groups > 1 else 0
        self._highest, self._lowest = extremes
        bounds = extremes.T.tolist()
        #: The maximal violating pair, which is LIBSVM's stopping measure.
        self.violation: float = max(0.0, *(highest - lowest for highest, lowest in bounds))
        self.midpoints = np.array([_midpoint(*interval) for interval in bounds])

    @property
    def midpoint(self) -> np.ndarray:
        """The midpoint of each variable's group, as an array or one number for all."""
        return self.midpoints[self._group]

    @property
    def free(self) -> np.ndarray:
        """Which variables are at neither a bound nor the kink."""
        return self.up == self.down

    def clearance(self) -> np.ndarray:
        """How far each gradient must move before its variable is part of a violating pair."""
        highest = np.maximum(self._highest, self.midpoints)[self._group]
        lowest = np.minimum(self._lowest, self.midpoints)[self._group]
        return np.minimum(lowest - self.up, self.down - highest)

    def intercepts(self) -> np.ndarray:
        """For each group the mean slope of its free variables, or else the midpoint."""
        free, intercepts = self.free, self.midpoints.copy()
        for group in range(len(intercepts)):
            slopes = self.up[free & (self._group == group)]
            if len(slopes):
                intercepts[group] = slopes.sum() / len(slopes)
        return intercepts

    def lenient_intercepts(self) -> np.ndarray:
        """For each group the least intercept that leaves no slack to a variable that could rise."""
        return np.asarray(np.where(self._highest > -np.inf, self._highest, self._lowest))


def _midpoint(*ends: float) -> float:
    finite = [end for end in ends if abs(end) < np.inf]
    return sum(finite) / max(len(finite), 1)


def objectives(
    problem: Dual, coef: np.ndarray, gradient: np.ndarray, intercepts: np.ndarray
) -> tuple[float, float, float]:
    """The primal and dual values, and |w|^2.

    The primal is |w|^2 / 2 plus each bound times its row's slack, plus the multipliers of any
    nonzero sums. A hard margin's is taken where the solution is rescaled to be feasible.
    """
    intercept = intercepts[0 if problem.group is None else problem.box.group]
    norm = float(coef @ (problem.target - gradient))
    dual = float(coef @ problem.target - problem.epsilon * np.abs(coef).sum()) - norm / 2
    above = np.maximum(gradient - intercept - problem.epsilon, 0.0) * (problem.upper > 0)
    below = np.maximum(intercept - gradient - problem.epsilon, 0.0) * (problem.lower < 0)
    if problem.upper.max() == np.inf:
        worst = max(above.max(), below.max()) if problem.lower.max() == 0 else 0.0
        return (norm / 2 / (1 - worst) ** 2 if worst < 1 else np.inf), dual, norm
    primal = norm / 2 + problem.upper @ above - problem.lower @ below
    if problem.group is not None or not problem.balanced:
        primal += (coef * intercept).sum()
    return float(primal), dual, norm
