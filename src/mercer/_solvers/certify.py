"""The verdict on a point of the dual programme: converged, or what keeps it from that."""

from dataclasses import replace

import numpy as np

from mercer._engine.operator import Operator
from mercer._results import CONVERGED, Certificate, is_close
from mercer._solvers.dual import Dual, objectives
from mercer._solvers.iterate import Iterate
from mercer._solvers.solution import Settings, Solution

_EPSILON = float(np.finfo(np.float64).eps)
# A violation within this multiple of a decision value's likely rounding error is all rounding.
_ROUNDING = 20
# Each further round aims for a violation between these shares of the last.
_BOLDEST, _MILDEST = 1e-3, 0.5

STALLED = (
    "the solver stalled on an ill-conditioned problem. Scale the features, lower C, or raise tol"
)
OUT_OF_STEPS = "it reached max_iter={}. Raise it, or scale the features"
_TOO_LARGE = (
    "float64 rounding in the kernel's values ({noise:.1g} in a decision value) exceeds the "
    "tolerance. Scale the features, or lower C, gamma or the degree, or raise tol"
)


def rounding_error(diag: np.ndarray, coef: np.ndarray, rows: np.ndarray) -> float:
    """The likely float64 rounding error in a decision value, with `coef` at `rows`."""
    return _EPSILON * float(np.sqrt(diag.max()) * np.sqrt(coef**2 @ diag[rows]))


def certify(
    K: Operator, problem: Dual, settings: Settings, point: Iterate, steps: int, failure: str | None
) -> Solution:
    """The solution at a point whose gradient has just been verified."""
    slopes, coef, tol = point.slopes(), point.coef, settings.tol
    levels = slopes.intercepts() if problem.balanced else slopes.lenient_intercepts()
    primal, dual, norm = objectives(problem, coef, point.gradient, levels)
    noise, psd = rounding_error(np.abs(K.diag), coef, point.rows), settings.is_psd
    indefinite = psd is False or (psd is None and norm < -noise * np.abs(coef).sum())
    gap = None if indefinite else primal - dual
    certificate = Certificate(True, CONVERGED, primal, dual, gap, slopes.violation, steps)
    if not has_converged(certificate, noise, settings, np.abs(problem.target).max()):
        reason = _TOO_LARGE.format(noise=noise) if 10 * noise > tol else failure or STALLED
        certificate = replace(certificate, converged=False, reason=reason)
    offset = K.offset(coef)
    gradient, levels = point.gradient - offset, levels - offset
    return Solution(coef, gradient, levels, norm, noise, point.drift, certificate)


def has_converged(found: Certificate, noise: float, settings: Settings, size: float = 1.0) -> bool:
    """Whether the violation and the gap are small. `size` is that of the largest target."""
    gap, violation = found.duality_gap, found.kkt_violation
    rounding = violation <= _ROUNDING * max(noise, _EPSILON * size)
    close = gap is None or rounding or is_close(found.primal, gap, settings.gap)
    return bool(close and max(violation, noise) <= settings.tol)


def next_tolerance(solution: Solution, settings: Settings) -> float:
    """The violation that should close the gap, or infinity if that is not what is amiss."""
    found = solution.certificate
    gap, violation = found.duality_gap, found.kkt_violation
    if found.converged or gap is None or max(violation, solution.noise) > settings.tol:
        return np.inf
    wanted = settings.gap * min(abs(found.primal), abs(found.dual))
    share = np.clip(wanted / gap / 2, _BOLDEST, _MILDEST)  # The gap falls as the violation does.
    return max(violation * share, _ROUNDING / 2 * solution.noise)
