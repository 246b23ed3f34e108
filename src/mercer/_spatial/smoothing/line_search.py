"""The least error over the logarithm of one bandwidth: a coarse grid, and then Brent's method."""

import math
from collections.abc import Callable

from scipy import optimize

#: The ratio between neighbouring bandwidths of the grid.
RATIO = 2**0.5
# In units of the data's spread: the widest bandwidth, which is as good as flat, and the narrowest.
_WIDEST, _NARROWEST = 64.0, 1e-9
# An error counts as lower if it is below this share of the least so far. The rest may be rounding,
# which reaches 1e-7 where a local line rests on rows of very unequal weight.
_LOWER = 1 - 1e-6


def coarse_minimum(error: Callable[[float], float], spacing: float) -> float:
    """Descend past the rows' `spacing`, and on for as long as that helps. Ties go to the widest."""
    log = best = math.log(_WIDEST)
    least = error(log)
    while log > math.log(_NARROWEST) and (log > spacing or log == best):
        log -= math.log(RATIO if log < 1 else 4.0)
        if (value := error(log)) < least * _LOWER:
            best, least = log, value
    return best


def refined_minimum(error: Callable[[float], float], log: float) -> tuple[float, float]:
    """The best logarithm about `log`, and its error. It moves on while that lies at an edge."""
    step, least = math.log(RATIO), error(log)
    while True:
        bounds = log - step, log + step
        found = optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 1e-4})
        if not found.fun < least * _LOWER:
            return log, least
        at_edge = abs(found.x - log) > 0.99 * step
        log, least = found.x, found.fun
        if not (at_edge and _NARROWEST < math.exp(log) < _WIDEST):
            return log, least
