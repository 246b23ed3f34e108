"""Widths that groups of features share, such as a category's indicators, learnt in a few steps.

The steps are few on purpose. They find the widths that matter, and later ones would fit noise.
"""

from typing import NamedTuple

import numpy as np

from mercer._runtime.threads import serial_blas
from mercer._solvers.descent import minimise
from mercer._solvers.evidence.likelihood import Observations
from mercer._solvers.evidence.shapes import prior, profile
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


def shared_widths(start: Learnt, groups: np.ndarray, blocks: list[Observations]) -> Learnt:
    """Descend from `start.kernel`, moved by `start.shifts`.

    `groups` gives the group of each of the kernel's first coordinates. There is one shift for each
    group, and then one for each further coordinate.
    """
    if not any(rows.Y.any() for rows in blocks):  # There is nothing to learn from.
        return start
    space, count = Space(start.kernel, blocks[0].X), groups.max(initial=-1) + 1
    # Coordinate i of the likelihood moves by point[ties[i]]. The last is the noise's logarithm.
    ties = np.append(groups, np.arange(count, len(start.shifts) + 1))
    origin = np.append(space.start, 0.0)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slopes = profile(space, blocks, origin + point[ties])
        gradient = np.bincount(ties, slopes)
        if count and value < np.inf:
            cost, pull = prior(point[:count], _TIE)
            value += cost
            gradient[:count] += pull
        # In these units the first step, which is the gradient itself, has a sensible length.
        return min(value, 1e12) / 100, gradient / 100

    bounds = [(-_REACH, _REACH)] * len(start.shifts) + [tuple(np.log(_NOISES))]
    first = np.append(start.shifts, np.log(start.noise))
    with serial_blas():
        point = minimise(objective, first, bounds, maxfun=_EVALUATIONS, maxcor=_EVALUATIONS).x
    freedom = min(count * point[:count].var() / _TIE**2, count) if count else 0.0
    kernel = space.at(space.start + point[ties[:-1]])
    return Learnt(kernel, point[:-1], float(np.exp(point[-1])), freedom)
