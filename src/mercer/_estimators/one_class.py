"""The support vector estimate of where the data lies."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin, _fit_context

from mercer._base.inputs import check_weights
from mercer._base.parameters import parameters
from mercer._base.progress import Report, monitored
from mercer._base.svm import NU_CONSTRAINT, SupportVectorMachine, filled
from mercer._engine.operator import Operator
from mercer._solvers.blocks import solve
from mercer._solvers.dual import Dual
from mercer._solvers.solution import Solution

_NO_MARGIN = (
    "The rows surround or touch the origin of this kernel's feature space, so no hyperplane parts "
    "them from it, and every decision value is about 0. Raise nu, or use a kernel such as 'rbf'."
)


@parameters
class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """The hyperplane that parts all but a fraction nu of the rows from the origin.

        minimise    |w|^2 / 2 - nu n rho + sum_i xi_i
        subject to  <w, phi(x_i)> >= rho - xi_i,  xi_i >= 0

    Rows on the hyperplane are inliers, so at most nu n training rows are flagged.

    Parameters
    ----------
    nu : float in (0, 1]
    tol : float
        The KKT violation to reach, multiplied by nu n if that is below 1.

    The other parameters are those of `SVC`.

    Attributes
    ----------
    offset_ : (1,)
        rho.
    margin_ : float
        rho / |w|, the hyperplane's distance from the origin.

    The other attributes are those of `SVR`.

    Examples
    --------
    >>> OneClassSVM(nu=0.1, gamma=0.5).fit([[0], [0.5], [1]]).predict([[0.5], [9]])
    array([ 1, -1])

    References
    ----------
    Schoelkopf, Platt, Shawe-Taylor, Smola and Williamson, Estimating the support of a
    high-dimensional distribution, Neural Computation 13 (2001).
    """

    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    nu: float = 0.5
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False
    max_iter: int = -1

    _parameter_constraints = {**SupportVectorMachine._parameter_constraints, **NU_CONSTRAINT}

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the region. A weight counts as copies of its row, and y is ignored."""
        patterns = self._training_patterns(X)
        sample = self._sample(patterns, None, check_weights(sample_weight, patterns.shape[0]))
        bounds, total = sample.weights, self.nu * sample.weights.sum()
        problem = Dual(0 * bounds, 0 * bounds, bounds, start=filled(bounds, total), balanced=False)

        def fit_region(K: Operator, report: Report | None) -> Solution:
            fit = solve(K, problem, self._settings(report, total))
            # The intercept flags no row below its bound, and rounding in `predict` must not.
            lengths = np.sqrt(np.abs(K.diag))
            rounding = 1e-12 * lengths.max() * (fit.coef @ lengths)
            if fit.certificate.converged and abs(fit.norm) <= rounding * total:
                warnings.warn(_NO_MARGIN, stacklevel=2)
            return fit.restated(problem, fit.levels[0] + rounding)

        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            fit = monitor.once(fit_region, self._gram(sample))
            self._keep_single(sample, fit, bounds, fit.gradient - fit.levels[0])
            self.offset_ = -self.intercept_
            self.margin_ = float(self.margin_ * self.offset_[0]) if self.offset_[0] else 0.0
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for an outlier."""
        return self._evaluate(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """<w, phi(x)>: the decision value without the offset."""
        return self._evaluate(X) + self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """1 for an inlier and -1 for an outlier."""
        return np.where(self._evaluate(X) >= 0, 1, -1)
