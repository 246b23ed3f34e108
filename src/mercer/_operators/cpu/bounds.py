"""A proven bound on the error of a Gaussian kernel's products in float32."""

import math

import numpy as np

from mercer._operators.cpu.layout import Term
from mercer._operators.cpu.program import EXP2, Program
from mercer._operators.cpu.quantities import EXPANDED
from mercer._runtime.target import TILE_ROWS

# The unit roundoff of float32, and the relative error of `exp2` as a multiple of it.
_U = 2.0**-24
EXP2_ERROR = 8


def gaussian_gamma(program: Program, terms: list[Term]) -> float | None:
    """gamma, if the program is exp(-gamma r^2) for an expanded r^2."""
    if len(terms) > 1 or terms[0].method != EXPANDED or len(program.instructions) != 1:
        return None
    (operation, *_), (a, b) = program.instructions[0], program.constants[0]
    return -a * math.log(2) if operation == EXP2 and b == 0 and -1e30 < a < -1e-30 else None


def gaussian_errors(gamma: float, width: int, norms: np.ndarray, longest: float) -> np.ndarray:
    """The error in one term of a product, over |coefficient|, for queries of these squared `norms`.

    With `width` features and the unit roundoff u, rounding x, z and gamma and then expanding the
    square moves gamma r^2 by at most t = e gamma (|x| + |z|)^2, where e = (width / 2 + 10) u. That
    moves k by at most k (exp(t) - 1). No z is longer than `longest`, nor than |x| + r, and
    k gamma r^2 < 0.37. The exponential, the coefficient and the sum within a tile add their own.
    """
    e = 1.01 * (width / 2 + 10) * _U
    norms = gamma * norms.astype(np.float64)
    t = e * (np.sqrt(norms) + gamma**0.5 * longest) ** 2
    own = 1.01 * (EXP2_ERROR + 2 + TILE_ROWS) * _U
    return np.where(t < 0.01, 1.02 * np.minimum(t, e * (8 * norms + 0.74)) + own, np.inf)
