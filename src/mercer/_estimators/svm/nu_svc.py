"""The support vector classifier whose parameter counts margin errors."""

import warnings
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mercer._data.patterns import Patterns
from mercer._data.validation import Seed
from mercer._estimators.base import parameters
from mercer._estimators.progress import Monitor, monitored
from mercer._estimators.resolve import Gamma, KernelChoice
from mercer._estimators.svm.classifier import CLASSIFIER_CONSTRAINTS, SupportVectorClassifier
from mercer._estimators.svm.one_vs_one import fit_pairs
from mercer._estimators.svm.pairs import bounds_of, soft_margin
from mercer._estimators.svm.support import NU_CONSTRAINT, filled
from mercer._operators.operator import Operator
from mercer._runtime.sklearn_private import fit_context
from mercer._solvers.qp.batch import Batch, Solutions, attempt
from mercer._solvers.qp.blocks import solve
from mercer._solvers.qp.certify import ADVICE, has_converged, next_tolerance
from mercer._solvers.qp.solution import Settings, Solution
from mercer._solvers.result import Report, Status

_INFEASIBLE = (
    "specified nu is infeasible: {} is more than the {:.4g} that two of the classes allow, so "
    "their boundary favours the larger one. Lower nu, or use class_weight='balanced'."
)
_NO_MARGIN = (
    "the classes overlap too much for this nu to leave any margin that shows. Raise nu, or lower"
    " tol to look for a thinner one"
)
# Without a margin, |w|^2 falls for as long as the solver runs. While none is in sight, the solver
# runs for so many steps of each variable at a time. It gives up once |w|^2 has fallen by this
# factor since `tol` was met, unless the problem is so small that it has had less work than this.
_LOOK, _COLLAPSE, _LEAST_WORK = 3, 10, 2e7


@parameters
class NuSVC(SupportVectorClassifier):
    """A classifier with at most a fraction nu of margin errors, and at least nu support vectors.

        minimise    |w|^2 / 2 - nu n r + sum_i xi_i
        subject to  y_i (<w, phi(x_i)> + b) >= r - xi_i,  xi_i >= 0

    The solution is divided by r, which makes it that of `SVC` with C = 1 / r. The certificate
    and `tol` are in those units.

    Parameters
    ----------
    nu : float in (0, 1]
        Beyond twice the smaller class's share of a pair, r is unbounded. The pair is then solved
        at that limit, with a warning, and r is multiplied by the ratio of nu to the limit.

    The other parameters, and the attributes, are those of `SVC`.

    Examples
    --------
    >>> NuSVC(kernel="linear").fit([[0], [1], [3], [4]], [0, 0, 1, 1]).predict([[1.5], [2.5]])
    array([0, 1])

    References
    ----------
    Schoelkopf, Smola, Williamson and Bartlett, New support vector algorithms, Neural
    Computation 12 (2000).
    """

    nu: float = 0.5
    kernel: KernelChoice = "rbf"
    degree: int = 3
    gamma: Gamma = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: bool = False
    tol: float = 1e-3
    cache_size: float = 200
    class_weight: dict | str | None = None
    verbose: bool = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Seed = None

    _parameter_constraints = {**CLASSIFIER_CONSTRAINTS, **NU_CONSTRAINT}

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the machine. A weight counts as copies of its row."""
        training = self._with_labels(X, y, sample_weight)
        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            self._finish(fit_pairs(self, training, self._solve_pairs, monitor)[0])
        return self

    def _solve_pairs(
        self, K: Operator, pairs: Batch, settings: Settings, monitor: Monitor, _: object
    ) -> Solutions:
        signs, weights = pairs.dual.target, bounds_of(pairs)
        half, positive = self.nu * pairs.totals(weights) / 2, pairs.totals(weights * (signs > 0))
        # Each class starts with every coefficient at the same share of its bound.
        sides = np.where(
            signs > 0, *map(pairs.spread, (positive, pairs.totals(weights) - positive))
        )
        shares = pairs.spread(half) / sides
        start = signs * weights * np.minimum(shares, 1.0)
        dual = replace(pairs.dual, target=0 * signs, group=signs < 0, start=start)
        progress = monitor.batches(len(pairs))
        found = attempt(K, replace(pairs, dual=dual), settings, progress, relative=True)
        found.violation[pairs.totals(shares > 1 - 1e-12) > 0] = np.nan
        found, missing = _all_divided(found, pairs, half), found.missing

        def solve_pair(p: int, report: Report | None) -> None:
            own, watched = pairs.span(p), replace(settings, report=report)
            bounds, fit = self._solve_pair(
                K.take(pairs.rows[own]), signs[own], weights[own], watched
            )
            limits = soft_margin(signs[own], bounds)
            found.batch.dual.lower[own], found.batch.dual.upper[own] = limits.lower, limits.upper
            found.put(p, fit)

        monitor.run(solve_pair, missing)
        return found

    def _solve_pair(
        self, K: Operator, signs: np.ndarray, weights: np.ndarray, settings: Settings
    ) -> tuple[np.ndarray, Solution]:
        smaller = min(weights[signs > 0].sum(), weights[signs < 0].sum())
        half, start = self.nu * weights.sum() / 2, np.zeros(len(signs))
        if half > smaller * (1 + 1e-12):
            warnings.warn(_INFEASIBLE.format(self.nu, 2 * smaller / weights.sum()), stacklevel=2)
        for side in signs > 0, signs < 0:
            start[side] = signs[side] * filled(weights[side], min(half, smaller))
        problem = replace(soft_margin(signs, weights), target=0 * signs, group=signs < 0)
        # Past the limit, all of the smaller class is at its bound, so its intercept is free.
        stretch = np.zeros(2)
        stretch[int(weights[signs > 0].sum() != smaller)] = max(half / smaller - 1, 0.0)
        # The tolerance and the gap are relative to r, which is known only as the solution emerges.
        inner, steps, norms = replace(settings, gap=np.inf), 0, []
        while True:
            fit = solve(K, replace(problem, start=start), inner)
            start, steps, found = fit.coef, steps + fit.certificate.n_iter, fit.certificate
            width = fit.intercepts[1] - fit.intercepts[0]
            intercepts = fit.intercepts + width * stretch * [-1, 1]
            r = float(intercepts[1] - intercepts[0]) / 2
            fit = fit._replace(intercepts=intercepts, certificate=replace(found, n_iter=steps))
            norms.append(fit.norm)
            hidden, patient = r < found.kkt_violation, steps * len(signs) < _LEAST_WORK
            lost = hidden and not patient and abs(fit.norm) * _COLLAPSE < norms[0]
            bounds, scaled = _divided(fit, signs, weights, 0.0 if lost else r, settings)
            paused = fit.status == Status.OUT_OF_STEPS and not 0 <= settings.max_iter <= steps
            failed = lost or not (found.converged or paused)
            if scaled.certificate.converged or failed or (inner.tol <= fit.noise and not paused):
                return bounds, scaled
            tol = settings.tol * max(r, found.kkt_violation)
            tol = min(
                tol,
                inner.tol * (1 + paused),
                2 * r * next_tolerance(scaled, settings) if r > 0 else tol,
            )
            left = settings.max_iter - steps if settings.max_iter >= 0 else -1
            if hidden:  # Each look is longer than the last, so that the surer methods get a turn.
                look = max(_LOOK * len(signs), steps, int(_LEAST_WORK / len(signs)))
                left = min(left, look) if left >= 0 else look
            inner = replace(inner, tol=max(tol / 2, fit.noise), max_iter=left)


def _all_divided(found: Solutions, pairs: Batch, half: np.ndarray) -> Solutions:
    """The `soft_margin` solutions that those `found` amount to."""
    r = np.where(np.isnan(found.violation), 1.0, np.diff(found.intercepts)[:, 0] / 2)
    signs, each = pairs.dual.target, pairs.spread(r)
    return replace(
        found,
        batch=replace(pairs, dual=soft_margin(signs, bounds_of(pairs) / each)),
        coef=found.coef / each,
        gradient=signs + found.gradient / each,
        intercepts=found.intercepts.mean(axis=1, keepdims=True) / r[:, None],
        norm=found.norm / r**2,
        noise=found.noise / r,
        primal=(found.primal + 2 * half * r) / r**2,
        dual=(found.dual + 2 * half * r) / r**2,
        violation=found.violation / r,
    )


def _divided(
    fit: Solution, signs: np.ndarray, weights: np.ndarray, r: float, settings: Settings
) -> tuple[np.ndarray, Solution]:
    """The `soft_margin` bounds and solution that `fit` amounts to, judged in their units."""
    found, has_margin = fit.certificate, r > fit.noise
    unit = r if has_margin else 1.0
    violation, noise = found.kkt_violation / unit, fit.noise / unit
    fit = fit._replace(coef=fit.coef / unit, gradient=signs + fit.gradient / unit, noise=noise)
    fit = fit.restated(soft_margin(signs, weights / unit), fit.intercepts.mean() / unit)
    certificate = replace(fit.certificate, kkt_violation=violation)
    converged = has_margin and has_converged(certificate, noise, settings)
    status = fit.status or Status.STALLED
    if converged:
        status = Status.CONVERGED
    elif 0 <= settings.max_iter <= found.n_iter:
        status = Status.OUT_OF_STEPS
    elif status != Status.STOPPED and (not has_margin or 10 * noise > settings.tol):
        status = Status.ROUNDING
    reason = status.reason(ADVICE | {Status.ROUNDING: _NO_MARGIN}, settings.max_iter)
    verdict = replace(certificate, converged=converged, reason=reason)
    return weights / unit, fit._replace(status=status, certificate=verdict)
