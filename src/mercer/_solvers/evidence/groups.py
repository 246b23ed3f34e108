"""Widths that groups of features share, such as a category's indicators, learnt in a few steps.

The steps are few on purpose. They find the widths that matter, and later ones would fit noise.
"""

from typing import NamedTuple

import numpy as np

from mercer._data.patterns import Patterns
from mercer._runtime.threads import serial_blas
from mercer._solvers.descent import minimise
from mercer._solvers.evidence.likelihood import Observations
from mercer._solvers.evidence.shapes import Profile
from mercer.kernels import Kernel
from mercer.kernels._space import Space

_EVALUATIONS = 12
# The prior's standard deviation for the logarithm of a group's width, about their mean.
_TIE = 1.0
# The logarithms stay within this of 0, and the noise within its own bounds.
_REACH, _NOISES = 9.0, (1e-5, 100.0)


class Learnt(NamedTuple):
    """`shifts` are the logarithms of the factors by which a kernel's parameters have changed.

    `freedom` is about how many parameters the targets have determined (MacKay, Bayesian
    interpolation, Neural Computation 4, 1992).
    """

    kernel: Kernel
    shifts: np.ndarray
    noise: float
    freedom: float = 0.0

    @classmethod
    def start(cls, kernel: Kernel, count: int) -> "Learnt":
        return cls(kernel, np.zeros(count), 0.05)


class _Tied:
    """A `Space` whose coordinate i moves by `shifts[ties[i]]`."""

    def __init__(self, space: Space, ties: np.ndarray) -> None:
        self._space, self._ties = space, ties

    def at(self, shifts: np.ndarray) -> Kernel:
        return self._space.at(self._space.start + shifts[self._ties])

    def gradient(
        self, shifts: np.ndarray, X: Patterns, W: np.ndarray, on_white: np.ndarray
    ) -> np.ndarray:
        theta = self._space.start + shifts[self._ties]
        return np.bincount(self._ties, self._space.gradient(theta, X, W, on_white))


def shared_widths(start: Learnt, groups: np.ndarray, blocks: list[Observations]) -> Learnt:
    """Descend from `start.kernel`, moved by `start.shifts`.

    `groups` gives the group of each of the kernel's first coordinates. There is one shift for each
    group, and then one for each further coordinate.
    """
    if not any(rows.Y.any() for rows in blocks):  # There is nothing to learn from.
        return start
    space, count = Space(start.kernel, blocks[0].X), groups.max(initial=-1) + 1
    shared = _Tied(space, np.append(groups, np.arange(count, len(start.shifts))))
    tied = [slice(count)] if count else []
    profile = Profile(shared, blocks, 0 * start.shifts, tied, _TIE)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = profile(point)
        # In these units the first step, which is the gradient itself, has a sensible length.
        return min(value, 1e12) / 100, gradient / 100

    bounds = [(-_REACH, _REACH)] * len(start.shifts) + [tuple(np.log(_NOISES))]
    first = np.append(start.shifts, np.log(start.noise))
    with serial_blas():
        point = minimise(objective, first, bounds, maxfun=_EVALUATIONS, maxcor=_EVALUATIONS).x
    freedom = min(count * point[:count].var() / _TIE**2, count) if count else 0.0
    return Learnt(shared.at(point[:-1]), point[:-1], float(np.exp(point[-1])), freedom)
