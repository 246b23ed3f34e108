"""Support vector regression."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval

from mercer._base.parameters import parameters
from mercer._base.svm import C_CONSTRAINT
from mercer._base.tube import TubeMachine
from mercer._engine.operator import Operator
from mercer._solvers.blocks import solve
from mercer._solvers.dual import Dual
from mercer._solvers.solution import Settings, Solution


@parameters
class SVR(TubeMachine):
    """The flattest function that keeps the targets within epsilon, or pays for the excess.

        minimise    |w|^2 / 2 + C sum_i xi_i
        subject to  |<w, phi(x_i)> + b - y_i| <= epsilon + xi_i,  xi_i >= 0

    Parameters
    ----------
    C : float
        The price of slack. With `inf`, a tube that cannot hold the data is a `NotSeparableError`.
    epsilon : float
        The half-width of the tube.
    tol : float
        The KKT violation to reach. It is multiplied by the targets' standard deviation if that
        is below 1, so that small targets are fitted as closely as large ones.

    The other parameters, and the attributes, are those of a binary `SVC`.

    Examples
    --------
    >>> model = SVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.predict([[0], [2]])
    array([0.5, 3.5])

    References
    ----------
    Smola and Schoelkopf, A tutorial on support vector regression, Statistics and Computing 14
    (2004).
    """

    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    epsilon: float = 0.1
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    _parameter_constraints = {
        **TubeMachine._parameter_constraints,
        **C_CONSTRAINT,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }

    def _solve_tube(
        self, K: Operator, y: np.ndarray, bounds: np.ndarray, settings: Settings
    ) -> tuple[float, Solution]:
        return self.epsilon, solve(K, Dual(y, -bounds, bounds, self.epsilon), settings)
