"""The verdict on a point of the dual programme: converged, or what keeps it from that."""

from dataclasses import replace

import numpy as np

from mercer._operators.operator import Operator
from mercer._solvers.qp.dual import Dual, Slopes, objectives
from mercer._solvers.qp.iterate import Iterate
from mercer._solvers.qp.solution import QPSettings, Solution
from mercer._solvers.result import Certificate, Status, is_close

_EPSILON = float(np.finfo(np.float64).eps)
# A violation within this multiple of a decision value's likely rounding error is all rounding.
_ROUNDING = 20
# Each further round aims for a violation between these shares of the last.
_BOLDEST, _MILDEST = 1e-3, 0.5

ADVICE = {
    Status.STALLED: (
        "the solver stalled on an ill-conditioned problem. Scale the features, lower C, or raise "
        "tol"
    ),
    Status.OUT_OF_STEPS: "it reached max_iter={max_iter}. Raise it, or scale the features",
}
_TOO_LARGE = (
    "float64 rounding in the kernel's values ({noise:.1g} in a decision value) exceeds the "
    "tolerance. Scale the features, or lower C, gamma or the degree, or raise tol"
)


def rounding_error(diag: np.ndarray, coef: np.ndarray, rows: np.ndarray) -> float:
    """The likely float64 rounding error in a decision value, with `coef` at `rows`."""
    return _EPSILON * float(np.sqrt(diag.max()) * np.sqrt(coef**2 @ diag[rows]))


def certify(
    K: Operator, problem: Dual, settings: QPSettings, point: Iterate, steps: int, status: Status
) -> Solution:
    """The solution at a point whose gradient has just been verified."""
    slopes, coef, gradient = point.slopes(), point.coef, point.gradient
    noise = rounding_error(np.abs(K.diag), coef, point.rows)
    intercepts = slopes.intercepts if problem.balanced else slopes.lenient_intercepts()
    found, norm = _measure(
        problem, settings, coef, gradient, intercepts, slopes.violation, noise, steps
    )
    excess = slopes.violation / 2 + _ROUNDING * noise  # No row lies further inside the margin.
    gap_is_large = not is_close(found.primal, found.duality_gap or 0.0, settings.gap)
    has_room = 4.1 * excess <= min(settings.tol, 1)  # For the violation after lengthening w.
    if gap_is_large and has_room and _separates(problem, coef, settings.tol):
        # Then all of the gap is C times slacks within the tolerance. A little more w leaves none.
        factor = 1 / (1 - excess)
        coef, gradient = factor * coef, problem.target + factor * (gradient - problem.target)
        intercepts = factor * slopes.midpoints
        violation = Slopes(problem.box, coef, gradient, 1).violation
        found, norm = _measure(
            problem, settings, coef, gradient, intercepts, violation, noise, steps
        )
    if has_converged(found, noise, settings, np.abs(problem.target).max()):
        status = Status.CONVERGED
    else:
        status = Status.ROUNDING if 10 * noise > settings.tol else status or Status.STALLED
        advice = ADVICE | {Status.ROUNDING: _TOO_LARGE.format(noise=noise)}
        found = replace(found, converged=False, reason=status.reason(advice, settings.max_iter))
    offset = K.offset(coef)
    return Solution(
        coef, gradient - offset, intercepts - offset, norm, noise, point.drift, status, found
    )


def _measure(
    problem: Dual,
    settings: QPSettings,
    coef: np.ndarray,
    gradient: np.ndarray,
    intercepts: np.ndarray,
    violation: float,
    noise: float,
    steps: int,
) -> tuple[Certificate, float]:
    """The certificate of a point, supposing that it has converged, and |w|^2."""
    primal, dual, norm = objectives(problem, coef, gradient, intercepts)
    psd = settings.is_psd
    indefinite = psd is False or (psd is None and norm < -noise * np.abs(coef).sum())
    gap = None if indefinite else primal - dual
    return Certificate(True, Status.CONVERGED.reason({}), primal, dual, gap, violation, steps), norm


def _separates(problem: Dual, coef: np.ndarray, tol: float) -> bool:
    """Whether this is a classifier that has no row at its bound, or within `tol` of that."""
    bounds = np.where(problem.target > 0, problem.upper, problem.lower)
    one_sided = problem.upper - problem.lower == np.abs(bounds)
    is_classifier = (np.abs(problem.target) == 1).all() and one_sided.all()
    return bool(is_classifier and (np.abs(coef) * (1 + tol) < np.abs(bounds)).all())


def has_converged(
    found: Certificate, noise: float, settings: QPSettings, size: float = 1.0
) -> bool:
    """Whether the violation and the gap are small. `size` is that of the largest target."""
    gap, violation = found.duality_gap, found.kkt_violation
    rounding = violation <= _ROUNDING * max(noise, _EPSILON * size)
    close = gap is None or rounding or is_close(found.primal, gap, settings.gap)
    return bool(close and max(violation, noise) <= settings.tol)


def next_tolerance(solution: Solution, settings: QPSettings, problem: Dual | None = None) -> float:
    """The violation that should close the gap, or infinity if that is not what is amiss."""
    found = solution.certificate
    gap, violation = found.duality_gap, found.kkt_violation
    if found.converged or gap is None or max(violation, solution.noise) > settings.tol:
        return np.inf
    roomy = settings.tol / 2.1  # That leaves `certify` the room to lengthen w.
    if problem and violation > roomy and _separates(problem, solution.coef, settings.tol):
        return roomy
    wanted = settings.gap * min(abs(found.primal), abs(found.dual))
    share = np.clip(wanted / gap / 2, _BOLDEST, _MILDEST)  # The gap falls as the violation does.
    return max(violation * share, _ROUNDING / 2 * solution.noise)
