"""Support vector regression that finds the width of its own tube."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval

from mercer._base.parameters import parameters
from mercer._base.svm import NU_CONSTRAINT, filled
from mercer._base.tube import TubeMachine
from mercer._engine.operator import Operator
from mercer._solvers.blocks import solve
from mercer._solvers.dual import Dual
from mercer._solvers.solution import Settings, Solution


@parameters
class NuSVR(TubeMachine):
    """Regression with at most a fraction nu of the rows outside the tube.

        minimise    |w|^2 / 2 + C (nu n epsilon + sum_i xi_i)
        subject to  |<w, phi(x_i)> + b - y_i| <= epsilon + xi_i,  xi_i >= 0

    Parameters
    ----------
    nu : float in (0, 1]
    C : float
        The price of slack, which must be finite.

    The other parameters, and the attributes, are those of `SVR`.

    Examples
    --------
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [0, 2, 4]).predict([[3]]).round(2)
    array([6.])

    References
    ----------
    Schoelkopf, Smola, Williamson and Bartlett, New support vector algorithms, Neural
    Computation 12 (2000).
    """

    nu: float = 0.5
    C: float = 1.0
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    _parameter_constraints = {
        **TubeMachine._parameter_constraints,
        **NU_CONSTRAINT,
        "C": [Interval(Real, 0, None, closed="neither")],
    }

    def _solve_tube(
        self, K: Operator, y: np.ndarray, bounds: np.ndarray, settings: Settings
    ) -> tuple[float, Solution]:
        # Each row has one variable for pulling the function up and one for pulling it down.
        count, none = len(y), np.zeros(len(y))
        start = filled(bounds, self.nu * bounds.sum() / 2)
        problem = Dual(
            target=np.tile(y, 2),
            lower=np.concatenate([none, -bounds]),
            upper=np.concatenate([bounds, none]),
            start=np.concatenate([start, -start]),
            group=np.arange(2 * count) >= count,
        )
        fit = solve(K.take(np.tile(np.arange(count), 2)), problem, settings)
        top, bottom = fit.levels
        return (top - bottom) / 2, fit._replace(
            coef=fit.coef[:count] + fit.coef[count:],
            gradient=np.where(fit.coef[:count] != 0, fit.gradient[:count], fit.gradient[count:]),
            levels=np.array([(top + bottom) / 2]),
        )
