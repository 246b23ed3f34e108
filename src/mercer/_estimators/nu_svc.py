"""The support vector classifier whose parameter counts margin errors."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._base.one_vs_one import OneVsOneMachine
from mercer._base.pairs import soft_margin
from mercer._base.parameters import parameters
from mercer._base.svm import NU_CONSTRAINT, filled
from mercer._engine.operator import Operator
from mercer._solvers.blocks import solve
from mercer._solvers.solution import Settings, Solution

_INFEASIBLE = (
    "specified nu is infeasible: {} is more than the {:.4g} that two of the classes allow, so "
    "their boundary favours the larger one. Lower nu, or use class_weight='balanced'."
)
_NO_MARGIN = "the classes overlap too much for this nu to leave any margin. Raise nu"


@parameters
class NuSVC(OneVsOneMachine):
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
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: Any = False
    tol: float = 1e-3
    cache_size: float = 200
    class_weight: Any = None
    verbose: bool = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    _parameter_constraints = {**OneVsOneMachine._parameter_constraints, **NU_CONSTRAINT}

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
        # The tolerance is relative to r, which is known only as the solution emerges.
        tol, steps = settings.tol, 0
        while True:
            fit = solve(K, replace(problem, start=start), replace(settings, tol=tol))
            r, violation = (fit.levels[1] - fit.levels[0]) / 2, fit.certificate.kkt_violation
            start, steps = fit.coef, steps + fit.certificate.n_iter
            if r > fit.noise and violation <= settings.tol * r:
                break
            if not fit.certificate.converged or tol <= fit.noise:
                break
            tol = max(min(settings.tol * max(r, violation), tol) / 2, fit.noise)
        if half > smaller:  # All of the smaller class is at its bound, so its level is free.
            outward = 2 * r * (half / smaller - 1)
            shift = [-outward, 0] if weights[signs > 0].sum() == smaller else [0, outward]
            fit, r = fit._replace(levels=fit.levels + shift), r + outward / 2
        return _rescaled(fit, signs, weights, float(r), settings.tol, steps)


def _rescaled(
    fit: Solution, signs: np.ndarray, weights: np.ndarray, r: float, tol: float, steps: int
) -> tuple[np.ndarray, Solution]:
    """The `soft_margin` bounds and solution that `fit` amounts to."""
    if 10 * fit.noise > tol * r and max(fit.noise, fit.certificate.kkt_violation) > tol * r:
        fit = fit._replace(certificate=replace(fit.certificate, converged=False, reason=_NO_MARGIN))
    r = r if r > fit.noise else 1.0
    certificate = replace(
        fit.certificate, kkt_violation=fit.certificate.kkt_violation / r, n_iter=steps
    )
    fit = fit._replace(
        coef=fit.coef / r, gradient=signs + fit.gradient / r, certificate=certificate
    )
    return weights / r, fit.restated(soft_margin(signs, weights / r), fit.levels.mean() / r)
