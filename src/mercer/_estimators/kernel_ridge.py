"""Kernel ridge regression."""

import dataclasses
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin, _fit_context
from sklearn.utils._param_validation import Interval, StrOptions

from mercer._base.inputs import check_numbers, check_weights
from mercer._base.intervals import check_interval
from mercer._base.machine import PairwiseCallable
from mercer._base.parameters import parameters
from mercer._base.progress import Report, monitored
from mercer._base.sample import Sample
from mercer._base.streamed import CENTER_CONSTRAINTS, StreamedMachine
from mercer._engine.patterns import Patterns
from mercer._results import combined, rescaled
from mercer._rkhs.posterior import Posterior
from mercer._solvers import reduced, ridge
from mercer._solvers.losses import Squared
from mercer._solvers.ridge import Fit
from mercer._solvers.stream import Stream

_MOST_PASSES = 500


@parameters
class KernelRidge(MultiOutputMixin, RegressorMixin, PairwiseCallable, StreamedMachine):
    """Least squares in a kernel's Hilbert space.

        minimise  sum_i (y_i - f(x_i) - b)^2 + alpha |f|^2

    Parameters
    ----------
    alpha : float, or one for each output
    kernel : str, Kernel or callable
        A name from scikit-learn, "precomputed", a kernel object, or a function of two patterns.
    gamma, degree, coef0
        The parameters of a named kernel. A `gamma` of None is 1 / features; it may be "scale".
    kernel_params : dict
        Keywords for a callable kernel.
    fit_intercept : bool
        Whether to fit an unpenalised b.
    solver : "auto", "cholesky" or "cg"
        Conjugate gradients never store the Gram matrix. Both reach a relative residual of 1e-6.
    n_centers : int
        Confines f to the span of this many of the rows, so that time is linear in the rows.
    random_state : int or RandomState
        Seeds the choice of those rows. None is the same as 0.
    verbose : bool
        Whether to show a progress bar.

    Attributes
    ----------
    function_ : KernelExpansion
    certificate_ : Certificate
    kernel_ : Kernel
    X_fit_, dual_coef_, intercept_
        The training rows (or the centres), their coefficients, and b.

    Examples
    --------
    >>> model = KernelRidge(alpha=2, fit_intercept=True).fit([[0], [1], [2]], [0, 2, 4])
    >>> model.predict([[0], [2]])
    array([1., 3.])

    References
    ----------
    Saunders, Gammerman and Vovk, Ridge regression learning algorithm in dual variables (1998).
    """

    alpha: Any = dataclasses.field(default=1, kw_only=False)
    kernel: Any = "linear"
    gamma: Any = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict | None = None
    fit_intercept: bool = False
    solver: str = "auto"
    n_centers: int | None = None
    random_state: Any = None
    verbose: bool = False

    _parameter_constraints = {
        **PairwiseCallable._parameter_constraints,
        **CENTER_CONSTRAINTS,
        "alpha": [Interval(Real, 0, None, closed="left"), "array-like"],
        "fit_intercept": ["boolean"],
        "solver": [StrOptions({"auto", "cholesky", "cg"})],
        "verbose": ["verbose"],
    }
    _transient, _optional = ("_posteriors",), ("_scale",)

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit each column of y. A weight counts as copies of its row."""
        patterns = self._training_patterns(X)
        count = patterns.shape[0]
        targets, weights = check_numbers(self, y, count), check_weights(sample_weight, count)
        outputs, targets = targets.shape[1:], targets.reshape(count, -1)
        with monitored(self, X, y, sample_weight, ridge.TOL) as monitor:
            if self._streams:
                monitor.once(self._fit_stream, self._stream(patterns, targets, weights), outputs)
            else:
                monitor.once(self._fit_sample, self._sample(patterns, targets, weights), outputs)
        return self

    def _fit_sample(self, sample: Sample, outputs: tuple, report: Report | None) -> None:
        K, is_psd = self._gram(sample), self.kernel_.is_psd
        options: Any = {"intercept": self.fit_intercept, "solver": self.solver, "is_psd": is_psd}

        def solve(alpha: float, columns: np.ndarray) -> Fit:
            y = sample.y[:, columns]
            return ridge.solve(K, y, sample.weights, alpha, report=report, **options)

        fit = self._by_alpha(solve, outputs)
        coef = fit.coef.reshape(-1, *outputs)
        self._keep(sample, slice(None), coef, fit.intercept.reshape(outputs))
        self.X_fit_, self.intercept_ = sample.source, self.function_.intercept
        self.dual_coef_ = sample.share(coef)
        self._weights: np.ndarray | None = sample.weights
        # The scale of the Gaussian process that makes the targets most likely.
        self._scale = ((sample.y - fit.intercept) * fit.coef).sum(axis=0) / sample.weights.sum()
        self._posteriors: dict[float, Posterior] = {}
        self._certify(fit.certificate)

    def _fit_stream(self, stream: Stream, outputs: tuple, report: Report | None) -> None:
        summary, centers, rows = self._choose_centers(stream)
        falkon = {"auto": None, "cg": True, "cholesky": False}[self.solver]
        options: Any = {"falkon": falkon, "tol": ridge.TOL, "max_iter": _MOST_PASSES}
        options |= {"intercept": self.fit_intercept, "report": report}

        def solve(alpha: float, columns: np.ndarray) -> Fit:
            if alpha == 0:
                raise ValueError("n_centers needs alpha > 0.")
            level, loss = summary.target[columns] * self.fit_intercept, Squared(columns)
            fit = reduced.solve(stream, self.kernel_, centers, loss, 0.5 / alpha, level, **options)
            return fit._replace(certificate=rescaled(fit.certificate, 2 * alpha))

        self._keep_centers(centers, rows, self._by_alpha(solve, outputs), outputs)
        self.X_fit_, self.dual_coef_ = centers, self.function_.coef
        self.intercept_, self._weights = self.function_.intercept, None

    def _by_alpha(self, solve: Any, outputs: tuple) -> Fit:
        """Outputs that share an alpha share a solve."""
        alphas, count = np.asarray(self.alpha, np.float64).ravel(), np.prod(outputs, dtype=int)
        if len(alphas) not in (1, count) or not ((alphas >= 0) & (alphas < np.inf)).all():
            raise ValueError(f"alpha must be one non-negative number, or one for each of {count}.")
        self._alphas = alphas + np.zeros(count)
        groups = [np.flatnonzero(self._alphas == alpha) for alpha in np.unique(alphas)]
        fits = [solve(float(self._alphas[columns[0]]), columns) for columns in groups]
        coef, intercept, certificates = zip(*fits, strict=True)
        order = np.argsort(np.concatenate(groups))
        return Fit(np.hstack(coef)[:, order], np.hstack(intercept)[order], combined(certificates))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """f(x) + b, and with `return_std` its standard deviation, without the noise."""
        X = self._queries(X)
        mean = self.function_(X)
        return (mean, self._deviation(X, noise=False).reshape(mean.shape)) if return_std else mean

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "prediction"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends for a new target, or with kind="confidence" for its mean.

        The variance is s2 (v + alpha), or s2 v, where v is the Gaussian process's posterior
        variance and s2 = y'(K + alpha I)^-1 y / n. It takes the noise to be the same everywhere.
        """
        X, quantile = self._queries(X), check_interval(level, kind)
        mean = self.function_(X)
        half = quantile * self._deviation(X, noise=kind == "prediction").reshape(mean.shape)
        return mean - half, mean + half

    def _deviation(self, X: Patterns, *, noise: bool) -> np.ndarray:
        if self._weights is None or self._precomputed or self.certificate_.duality_gap is None:
            raise ValueError(
                "A variance needs an exact fit (no n_centers), with a positive semi-definite "
                "kernel that is not precomputed."
            )
        posteriors = self.__dict__.setdefault("_posteriors", {})
        variance = np.empty((X.shape[0], len(self._alphas)))
        for alpha in np.unique(self._alphas):
            if alpha not in posteriors:
                K, intercept = self.function_._operator, self.fit_intercept
                posteriors[alpha] = Posterior(K, self._weights, alpha, intercept, len(variance))
            variance[:, self._alphas == alpha] = posteriors[alpha].variance(X)[:, None]
        return np.sqrt(np.maximum(self._scale, 0.0) * (variance + noise * self._alphas))
