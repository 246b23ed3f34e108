"""Regression with any convex loss."""

import dataclasses
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, _fit_context
from sklearn.utils._param_validation import Interval, StrOptions

from mercer._base.inputs import check_numbers, check_weights
from mercer._base.machine import ConvexMachine
from mercer._base.parameters import parameters
from mercer._base.progress import Report, monitored
from mercer._base.sample import Sample, moments
from mercer._results import GAP_PER_TOL, rescaled
from mercer._solvers import blocks, newton, ridge
from mercer._solvers.conjugate import IndefiniteError
from mercer._solvers.dual import Dual
from mercer._solvers.losses import Huber, Loss, Secant
from mercer._solvers.ridge import Fit
from mercer._solvers.solution import Settings


@parameters
class RepresenterRegressor(RegressorMixin, ConvexMachine):
    """The function in a kernel's Hilbert space that best trades a convex loss against its norm.

        minimise  sum_i loss(y_i, f(x_i) + b) + alpha |f|^2

    By the representer theorem it is a sum of kernel functions at the training rows.

    Parameters
    ----------
    loss : "squared", "huber", "quantile" or callable
        A callable takes arrays `(y, f)` and returns each row's loss. It must be convex in f, and
        may have kinks. No derivative is needed.
    alpha : float
    kernel : str, Kernel or callable
        As in `SVC`, and so are `gamma`, `degree`, `coef0` and `verbose`. The kernel must be
        positive semi-definite.
    delta : float
        The error, in the units of y, beyond which Huber's loss grows only linearly.
    quantile : float in (0, 1)
        The share of the targets that a quantile fit leaves below it.
    tol : float
        The root of the relative duality gap to reach. For a quantile it is the KKT violation, as
        in `SVR`, in standard deviations of y. The squared loss is solved as by `KernelRidge`.
    max_iter : int
        The most Newton steps.

    Attributes
    ----------
    function_ : KernelExpansion
    certificate_ : Certificate
    kernel_ : Kernel

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4]], [0, 1, 2, 3, 100]
    >>> RepresenterRegressor("quantile", 1e-3, "linear").fit(X, y).predict([[4]]).round(3)
    array([4.])

    References
    ----------
    Schoelkopf, Herbrich and Smola, A generalized representer theorem, COLT (2001).
    Takeuchi, Le, Sears and Smola, Nonparametric quantile estimation, JMLR 7 (2006).
    """

    loss: Any = dataclasses.field(default="squared", kw_only=False)
    alpha: float = dataclasses.field(default=1.0, kw_only=False)
    kernel: Any = dataclasses.field(default="rbf", kw_only=False)
    gamma: Any = "scale"
    degree: int = 3
    coef0: float = 0.0
    delta: float = 1.0
    quantile: float = 0.5
    tol: float = 1e-5
    max_iter: int = 500
    verbose: bool = False

    _parameter_constraints = {
        **ConvexMachine._parameter_constraints,
        "loss": [StrOptions({"squared", "huber", "quantile"}), callable],
        "alpha": [Interval(Real, 0, None, closed="neither")],
        "delta": [Interval(Real, 0, None, closed="neither")],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
    }

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the function. A weight counts as copies of its row."""
        patterns = self._training_patterns(X)
        count = patterns.shape[0]
        targets, weights = check_numbers(self, y, count), check_weights(sample_weight, count)
        sample = self._sample(patterns, targets, weights)
        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            fit = monitor.once(self._solve, sample)
            self._keep(sample, slice(None), fit.coef[:, 0], fit.intercept[0])
            self._certify(rescaled(fit.certificate, 2 * self.alpha))
        return self

    def _solve(self, sample: Sample, report: Report | None) -> Fit:
        K, y, weights = self._gram(sample), sample.y[:, None], sample.weights / (2 * self.alpha)
        level, spread = np.sort(y, axis=0)[len(y) // 2], moments(y, weights)[1] ** 0.5 or 1.0
        options = self._options(report)
        if self.loss == "squared":  # Newton's one step is then a ridge fit.
            known: Any = {"intercept": True, "is_psd": self.kernel_.is_psd, "report": report}
            fit = ridge.solve(K, y, sample.weights, self.alpha, **known)
            if fit.certificate.duality_gap is None:
                raise IndefiniteError("The kernel is not positive semi-definite on this data.")
            return fit._replace(certificate=rescaled(fit.certificate, 0.5 / self.alpha))
        if self.loss != "quantile":
            return newton.solve(K, y, weights, self._loss(spread), level, **options)
        # A loss of two straight pieces has the SVM's dual, which SMO solves without smoothing.
        problem = Dual(sample.y - level, (self.quantile - 1) * weights, self.quantile * weights)
        settings = Settings(
            self.tol * spread, is_psd=self.kernel_.is_psd, report=report, gap=GAP_PER_TOL * self.tol
        )
        solution = blocks.solve(K, problem, settings)
        return Fit(solution.coef[:, None], solution.levels + level, solution.certificate)

    def _loss(self, spread: float) -> Loss:
        if callable(self.loss):
            return Secant(self.loss, spread / 10)
        return Huber(self.delta)

    def predict(self, X: Any) -> np.ndarray:
        """f(x) + b."""
        return self._evaluate(X)
