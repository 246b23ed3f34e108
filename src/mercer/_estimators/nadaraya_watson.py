"""Kernel regression: a weighted mean of the nearby targets."""

import dataclasses
import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist
from sklearn.base import MultiOutputMixin, RegressorMixin, _fit_context
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.validation import check_is_fitted

from mercer._base.inputs import check_numbers, check_patterns, check_weights
from mercer._base.intervals import check_interval
from mercer._base.local import LocalModel
from mercer._base.parameters import parameters
from mercer._base.sample import merge
from mercer._engine.lazy import lazy
from mercer._engine.memory import require_memory
from mercer._engine.operator import BLOCK_VALUES, batches
from mercer._engine.patterns import Matrix, dense
from mercer._engine.windows import LOG_MASS, SQUARES, WINDOWS, Smoothed
from mercer._results import Explanation
from mercer._rkhs.explain import joined, summarise
from mercer._solvers.held_out import relative
from mercer._solvers.smoother import Smoother, spreads


@parameters
class NadarayaWatson(MultiOutputMixin, RegressorMixin, LocalModel):
    """The mean of y given x under a kernel estimate of their joint density.

        f(x) = sum_n q_n(x) y_n,  q_n(x) = w((x - x_n) / h) / sum_m w((x - x_m) / h)

    Where a compact window holds no row, the nearest rows are used, with a warning.

    Parameters
    ----------
    bandwidth : "loo", float, or one for each feature
        h. "loo" is the multiple of each feature's standard deviation that has the least
        leave-one-out error.
    window : "gaussian", "epanechnikov", "tricube" or "box"
        At a distance u, w is exp(-u^2 / 2); or up to u = 1 it is 1 - u^2, (1 - u^3)^3 or 1.
    degree : 0 or 1
        1 fits a local line, which is not biased at the edges. It is flat in any direction in
        which the nearby rows do not vary.

    Attributes
    ----------
    bandwidth_ : (features,)
    loo_error_ : float
        The mean squared error when each row is left out in turn. Any copies of it stay in.

    Examples
    --------
    >>> NadarayaWatson(0.1).fit([[0], [1], [2]], [10, 20, 30]).predict([[0.5], [7]])
    array([15., 30.])

    References
    ----------
    Nadaraya, On estimating regression (1964). Watson, Smooth regression analysis (1964).
    """

    bandwidth: Any = dataclasses.field(default="loo", kw_only=False)
    window: str = "gaussian"
    degree: int = 0

    _parameter_constraints = {
        "bandwidth": [StrOptions({"loo"}), Interval(Real, 0, None, closed="neither"), "array-like"],
        "window": [StrOptions(set(WINDOWS))],
        "degree": [Options(Integral, {0, 1})],
    }
    _transient, _optional = ("_smoother", "_left_out", "_noise"), ("loo_error_",)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "bandwidth_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows, and choose the bandwidth.

        A weight counts as copies of its row. Weights that all lie below 1 are shares.
        """
        self._forget("bandwidth_")
        X = check_patterns(self, X, vectors=True, reset=True)
        require_memory(48 * X.shape[0] * X.shape[1], "Dense copies of X")
        y, weights = check_numbers(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        sample, self._row_weights = merge(dense(X), y, relative(weights)), weights
        self._X, self._y, self._weights = sample.X, sample.y, sample.weights
        self._rows, self._owner = sample.rows, sample.owner
        self._shares = sample.share(np.ones(len(sample.y)))
        if not isinstance(self.bandwidth, str):
            h = np.asarray(self.bandwidth, np.float64)
            if h.shape not in ((), X.shape[1:]) or not ((h > 0) & (h < np.inf)).all():
                raise ValueError(f"bandwidth must be one positive number, or {X.shape[1]}: {h}.")
            self.bandwidth_ = h + np.zeros(X.shape[1])
            _ = self._smoother
        elif len(sample.y) == 1:  # Any bandwidth predicts the same.
            self.bandwidth_ = np.ones(X.shape[1])
        else:
            self.bandwidth_, self.loo_error_ = self._smoother.best_bandwidth(
                self._Y, self.degree, self._left_out
            )
        return self

    def _vectors(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return check_patterns(self, X, vectors=True, reset=False)

    @property
    def _is_one_copy(self) -> bool:
        return bool(self._left_out.removed[0] >= self._weights.sum() and len(self._y) == 1)

    @lazy
    def _smoother(self) -> Smoother:
        units = (
            spreads(self._X, self._weights) if isinstance(self.bandwidth, str) else self.bandwidth_
        )
        return Smoother(self._X, self._weights, self.window, units)

    @lazy
    def loo_error_(self) -> float:
        check_is_fitted(self)
        if self._is_one_copy:
            return math.nan
        return self._smoother.error(self._Y, self.bandwidth_, self.degree, self._left_out)

    def _smooth(self, X: Matrix, **asked: bool) -> Smoothed:
        out = self._smoother.fit(self._Y, self.bandwidth_, X, self.degree, **asked)
        if empty := np.count_nonzero(out.facts[:, LOG_MASS] == -np.inf):
            message = f"{empty} of the queries have no row within the bandwidth, so they take the "
            warnings.warn(message + "nearest rows' targets.", stacklevel=3)
        return out

    def predict(self, X: Any) -> np.ndarray:
        """The local fit."""
        return self._smooth(self._vectors(X)).means.reshape(-1, *self._y.shape[1:])

    def weights(self, X: Any) -> np.ndarray:
        """q_n(x) for each query and training row. They sum to 1; a local line's may be negative."""
        X = self._vectors(X)
        require_memory(16 * X.shape[0] * len(self._owner), "These weights")
        return self._smooth(X, weights=True).weights[:, self._owner] * self._shares

    def density(self, X: Any, y: Any = None) -> np.ndarray:
        """The estimate of p(x), or of p(x, y), whose mean given x is the fit of degree 0.

        The window on y is Gaussian, and as wide as Silverman's rule says.
        """
        X, Y, total = self._vectors(X), self._Y, self._weights.sum()
        volume = _log_volume(self.window, X.shape[1]) + np.log(self.bandwidth_).sum()
        mass = self._smoother.fit(Y, self.bandwidth_, X).facts[:, LOG_MASS]
        density = np.exp(mass - volume) / total
        if y is None:
            return density
        y = check_numbers(self, y, X.shape[0]).reshape(X.shape[0], -1)
        if y.shape[1] != Y.shape[1]:
            raise ValueError(f"y has {y.shape[1]} outputs, but {Y.shape[1]} are expected.")
        widths = 1.06 * spreads(Y, self._weights) * total**-0.2
        for part in batches(X.shape[0], BLOCK_VALUES // len(Y)):
            q = self._smoother.fit(Y, self.bandwidth_, X[part], weights=True).weights
            g = np.exp(-cdist((y[part] - Y[0]) / widths, (Y - Y[0]) / widths, "sqeuclidean") / 2)
            density[part] *= (q * g).sum(axis=1) / (math.sqrt(2 * math.pi) * widths).prod()
        return density

    @lazy
    def _noise(self) -> np.ndarray:
        """Each row's squared leave-one-out residual, less the part due to the fit's variance."""
        cases, noise = self._left_out, np.zeros(self._Y.shape)
        out = self._smoother.fit(self._Y, self.bandwidth_, cases, self.degree, squares=True)
        squares = (self._Y[cases.rows] - out.means) ** 2 / (1 + out.facts[:, SQUARES, None])
        np.add.at(noise, cases.rows, squares * (cases.weights / self._weights[cases.rows])[:, None])
        return noise

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "prediction"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends for a new target, or with kind="confidence" for its mean.

        The noise is a local mean of squared residuals, and Student's t allows for how few rows
        that rests on. The bias of smoothing is not allowed for.
        """
        X, _ = self._vectors(X), check_interval(level, kind)
        if self._is_one_copy:
            raise ValueError("An interval needs more than one training row.")
        fit = self._smooth(X, squares=True)
        noise = self._smoother.fit(self._noise, self.bandwidth_, X, squares=True)
        quantile = special.stdtrit(
            np.maximum(1 / noise.facts[:, SQUARES, None], 1), (1 + level) / 2
        )
        variance = noise.means.clip(0) * (fit.facts[:, SQUARES, None] + (kind == "prediction"))
        half, shape = quantile * np.sqrt(variance), (-1, *self._y.shape[1:])
        return (fit.means - half).reshape(shape), (fit.means + half).reshape(shape)

    def explain(self, X: Any, top: int = 5) -> Explanation:
        """Break each prediction (of the first output) into the terms q_n y_n."""
        X = self._vectors(X)

        def batch(part: slice) -> Explanation:
            terms = self._smooth(X[part], weights=True).weights * self._Y[:, 0]
            remoteness = cdist(dense(X[part]), self._X, "sqeuclidean", w=self.bandwidth_**-2)
            return summarise(terms, remoteness, self._rows, np.zeros(1), top)

        return joined(
            map(batch, batches(X.shape[0], BLOCK_VALUES // (4 * len(self._X) + X.shape[1])))
        )


def _log_volume(window: str, d: int) -> float:
    """The logarithm of the window's integral over d dimensions."""
    if window == "gaussian":
        return d / 2 * math.log(2 * math.pi)
    mean = {"box": 1, "epanechnikov": 2 / (d + 2), "tricube": 162 / ((d + 3) * (d + 6) * (d + 9))}
    return d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1) + math.log(mean[window])
