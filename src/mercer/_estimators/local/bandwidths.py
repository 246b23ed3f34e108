"""A bandwidth for each feature, by descent on the leave-one-out error."""

import numpy as np

from mercer._data.held_out import LeftOut
from mercer._estimators.learning import warn_unless_converged
from mercer._solvers.descent import descend, descend_tied, likelier
from mercer._spatial.smoothing.plain_windows import WindowChoice
from mercer._spatial.smoothing.smoother import Smoother

# The most left-out rows that the descent looks at.
_MOST_CASES = 1500
# The range of a bandwidth, in standard deviations of its feature.
_NARROWEST, _WIDEST = 1e-5, 1e3
# The standard deviation of a weak prior on the logarithms, about their mean.
_TIE = 1.5
# What a bandwidth of its own must gain. Left-out errors overfit more readily than a likelihood.
_PRICE = 3.0
# The radius of a compact window that smooths about as a Gaussian of unit width does.
_RADII = {"gaussian": 1.0, "epanechnikov": 2.4, "tricube": 2.8, "box": 2.0}


def learnt_bandwidth(
    X: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray,
    cases: LeftOut,
    window: WindowChoice,
    units: np.ndarray,
) -> np.ndarray:
    """Learn the bandwidths for a local mean with a Gaussian window, whose error is smooth."""
    width = X.shape[1]
    smoother = Smoother(X, weights, "gaussian", units)
    Y = (Y - Y[0]) / (np.abs(Y - Y[0]).max() or 1.0)
    cases = smoother.subsample(Y, cases, _MOST_CASES)
    varies = np.ptp(X, axis=0) > 0
    count = min(len(cases.rows), _MOST_CASES)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log likelihood of normal errors, so that it can be weighed with a prior."""
        error, gradient = smoother.error_and_gradient(Y, units * np.exp(logs.clip(max=50)), cases)
        error += 1e-12  # Beyond this, a smaller error is rounding.
        apart = (logs - logs[varies].mean()) * varies / _TIE
        value = (count * np.log(error) + apart @ apart) / 2
        return value, count * gradient / (2 * error) + apart / _TIE

    logs = np.full(width, -np.log(count) / (varies.sum() + 4))  # Scott's rule.
    if varies.any() and Y.any():
        # With no upper bounds the first step is a short one, and the prior does their work.
        bounds = np.tile([np.log(_NARROWEST), np.inf], (width, 1))
        problem = objective, logs, bounds, lambda _: None
        tied, free = descend_tied(*problem, width), descend(*problem)
        found = likelier(tied, free, _PRICE * (width - 1), count)
        warn_unless_converged(found, "bandwidths")
        logs = found.point.clip(max=np.log(_WIDEST))
    return units * np.exp(logs) * (1.0 if callable(window) else _RADII[window])
