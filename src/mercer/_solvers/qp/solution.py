"""What the solver of the dual programme is told, and what it hands back."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mercer._solvers.qp.dual import Dual, objectives
from mercer._solvers.result import GAP_PER_TOL, Certificate, Report, Status


@dataclass(frozen=True)
class QPSettings:
    """`report(violation)` is called after each block, and stops the fit by returning True.

    `warm` solves the same problem within smaller bounds, and is the place to start from. `gap` is
    the duality gap to reach, as a share of the objective.
    """

    tol: float = 1e-3
    max_iter: int = -1
    cache_size: float = 200
    shrinking: bool = True
    is_psd: bool | None = True
    report: Report | None = None
    warm: "Solution | None" = None
    gap: float = GAP_PER_TOL * 1e-3


class Solution(NamedTuple):
    """`intercepts` has one for each group, `norm` is |w|^2, and `noise` is the likely
    float64 rounding error in a decision value.

    `gradient` is within `drift` on rows that are clear of the margin, and float64 on the rest.
    """

    coef: np.ndarray
    gradient: np.ndarray
    intercepts: np.ndarray
    norm: float
    noise: float
    drift: float
    status: Status
    certificate: Certificate

    def restated(self, problem: Dual, intercept: float) -> "Solution":
        """The same point as a solution of `problem`, with this `intercept`."""
        intercepts = np.array([intercept])
        primal, dual, norm = objectives(problem, self.coef, self.gradient, intercepts)
        gap = None if self.certificate.duality_gap is None else primal - dual
        certificate = replace(self.certificate, primal=primal, dual=dual, duality_gap=gap)
        return self._replace(intercepts=intercepts, norm=norm, certificate=certificate)


def stretched(warm: Solution, problem: Dual) -> tuple[float, np.ndarray]:
    """The factor that scales `warm` up to the new bounds, or 1 if it overshoots, and the result."""
    bounds = np.where(warm.coef < 0, problem.lower, problem.upper)
    filled = np.divide(warm.coef, bounds, out=np.zeros(len(bounds)), where=warm.coef != 0)
    if not filled.any():
        return 1.0, warm.coef
    # At s times the old coefficients, the dual is s gain - s^2 |w|^2 / 2.
    factor, gain = 1 / filled.max(), warm.certificate.dual + warm.norm / 2
    if gain < (factor + 1) * warm.norm / 2:
        return 1.0, warm.coef
    return factor, np.where(filled * factor > 1 - 1e-12, bounds, warm.coef * factor)
