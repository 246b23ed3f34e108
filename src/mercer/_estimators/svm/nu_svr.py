"""Support vector regression that finds the width of its own tube."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from mercer._data.patterns import PatternsLike
from mercer._estimators.base import parameters
from mercer._estimators.progress import monitored
from mercer._estimators.resolve import Gamma, KernelChoice
from mercer._estimators.svm.support import (
    NU_CONSTRAINT,
    SVM_CONSTRAINTS,
    SupportVectorMachine,
    Tube,
    tube_penalty,
)
from mercer._runtime.sklearn_private import Interval, fit_context
from mercer._solvers.qp.batch import Batch
from mercer._solvers.qp.dual import Dual, filled
from mercer._solvers.qp.solution import Solution
from mercer._solvers.qp.solve import solve


@parameters
class NuSVR(RegressorMixin, SupportVectorMachine):
    """Regression with at most a fraction nu of the rows outside the tube.

        minimise    |w|^2 / 2 + C (nu n epsilon + sum_i xi_i)
        subject to  |<w, phi(x_i)> + b - y_i| <= epsilon + xi_i,  xi_i >= 0

    Parameters that are not listed, and the attributes, are those of `SVR`.

    Parameters
    ----------
    nu : float in (0, 1]
        Also a lower bound on the share of the rows that are support vectors.
    C : float
        The price of slack, which must be finite.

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
    kernel: KernelChoice = "rbf"
    degree: int = 3
    gamma: Gamma = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    _tuned = "C"
    _parameter_constraints = {
        **SVM_CONSTRAINTS,
        **NU_CONSTRAINT,
        "C": [Interval(Real, 0, None, closed="neither")],
    }

    @fit_context
    def fit(self, X: PatternsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the machine. A weight counts as copies of its row."""
        training = self._with_targets(X, y, sample_weight)
        tube, bounds = Tube(training), self.C * training.sample.weights
        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            dual = self._dual(tube.targets, bounds)
            solution = solve(training.gram, dual, tube.settings(self), monitor)[0]
            top, bottom = solution.intercepts
            self._finish(tube.fitted(_by_row(solution), bounds, (top - bottom) / 2))
        return self

    def predict(self, X: PatternsLike) -> np.ndarray:
        """The centre of the tube."""
        return self._evaluate(X)

    def _dual(self, y: np.ndarray, bounds: np.ndarray) -> Batch:
        """Each row has one variable for pulling the function up, and one for pulling it down."""
        count, none = len(y), np.zeros(len(y))
        start = filled(bounds, self.nu * bounds.sum() / 2)
        dual = Dual(
            target=np.tile(y, 2),
            lower=np.concatenate([none, -bounds]),
            upper=np.concatenate([bounds, none]),
            start=np.concatenate([start, -start]),
            group=np.arange(2 * count) >= count,
        )
        return Batch.of_one(dual, np.tile(np.arange(count), 2))

    def _ridge_penalty(self, y: np.ndarray, weights: np.ndarray) -> float:
        return tube_penalty(self.C, y, weights)


def _by_row(solution: Solution) -> Solution:
    """Add up the two variables that each row has in a solution."""
    up, down = np.split(solution.coef, 2)
    return solution._replace(
        coef=up + down,
        gradient=np.where(up != 0, *np.split(solution.gradient, 2)),
        intercepts=solution.intercepts.mean(keepdims=True),
    )
