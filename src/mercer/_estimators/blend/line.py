"""The blend's linear part: ridge regression, which alone carries a trend beyond the data."""

from typing import NamedTuple

import numpy as np

from mercer._estimators.blend.scales import Views

_FOLDS = 10
# The penalties that are tried, as shares of the rows' weight.
_PENALTIES = 10.0 ** np.arange(-10, 1.1, 0.5)
# With more features than this, the folds would take longer than a member does.
_WIDEST = 500


class Line(NamedTuple):
    """Its `answers` are traced from the base. `left_out` has each row's from the other folds."""

    answers: np.ndarray
    left_out: np.ndarray


def fitted_line(views: Views, Y: np.ndarray, weights: np.ndarray, units: np.ndarray) -> Line | None:
    """The line whose penalty does best in folds that keep each of the `units` whole."""
    if not 0 < len(views.groups) <= _WIDEST or units.max() < 3:
        return None
    X = views.values(views.straight)
    centre, mean = np.average(X, 0, weights), np.average(Y, 0, weights)
    X, Y, w = X - centre, Y - mean, weights[:, None]
    folds = [np.flatnonzero(units % _FOLDS == fold) for fold in range(min(_FOLDS, units.max() + 1))]
    whole, right = X.T @ (w * X), X.T @ (w * Y)

    def solutions(out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each penalty, the slopes and the intercept of the rows that are not `out`."""
        total = weights.sum() - weights[out].sum()
        x, y = (-weights[out] @ own[out] / total for own in (X, Y))
        gram = whole - X[out].T @ (w[out] * X[out]) - total * np.outer(x, x)
        values, vectors = np.linalg.eigh(gram)
        turned = vectors.T @ (right - X[out].T @ (w[out] * Y[out]) - total * np.outer(x, y))
        slopes = vectors @ (turned / (values.clip(0) + total * _PENALTIES[:, None])[:, :, None])
        return slopes, y - x @ slopes

    fits = [solutions(out) for out in folds]
    errors = np.zeros(len(_PENALTIES))
    for out, (slopes, intercepts) in zip(folds, fits, strict=True):
        for at in range(len(errors)):
            errors[at] += (w[out] * (Y[out] - X[out] @ slopes[at] - intercepts[at]) ** 2).sum()
    best, left_out = errors.argmin(), np.empty(Y.shape)
    for out, (slopes, intercepts) in zip(folds, fits, strict=True):
        left_out[out] = X[out] @ slopes[best] + intercepts[best] + mean
    slopes = solutions(np.zeros(0, int))[0][best]
    return Line((views.straight - centre) @ slopes + mean, left_out)
