"""Local fits with a window, and the bandwidth that predicts left-out rows best."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from mercer._engine import leaves, windows
from mercer._engine.windows import Smoothed

# The coarse grid of bandwidths has this ratio, and is judged on this many rows.
_RATIO, _JUDGES = 2**0.5, 1000
# In standard deviations: the widest bandwidth, which is as good as flat, and the narrowest.
_WIDEST, _NARROWEST = 64.0, 1e-9


class Smoother:
    """Distinct rows in a tree. `units` are the features' relative bandwidths."""

    def __init__(self, X: np.ndarray, weights: np.ndarray, window: str, units: np.ndarray) -> None:
        self.X, self.weights, self._kind = X, weights, windows.WINDOWS.index(window)
        self._tree, self._spreads = leaves.build(X, 1 / units), spreads(X, weights)
        self._places = np.argsort(self._tree.order)
        self._weights = self._laid_out(weights[:, None])
        # All the rows beyond it together weigh less than rounding.
        self._reach = 2 * math.log(1e16 * weights.sum() / weights.min())

    def _laid_out(self, values: np.ndarray) -> np.ndarray:
        return leaves.in_strips(values[self._tree.order], "constant")

    def fit(
        self, targets: np.ndarray, bandwidth: np.ndarray, X: Any, degree: int = 0, **asked: bool
    ) -> Smoothed:
        """The local means of `targets` at X. A slice is those stored rows, each left out."""
        own = self._places[X] if isinstance(X, slice) else np.full(len(X), -1)
        floors = 1e-12 * np.minimum(self._spreads / bandwidth, 1.0) ** 2
        origin = targets[0]  # So that a constant is reproduced exactly.
        tables = self._weights, self._laid_out(targets - origin)
        window = windows.Window(self._kind, degree == 1, self._reach, floors, *tables)
        X = self.X[X] if isinstance(X, slice) else X
        out = windows.smooth(self._tree, window, 1 / bandwidth, X, own, **asked)
        if not np.isfinite(out.means).all():
            raise ValueError(
                "Distances in units of the bandwidth overflow float64. Scale the data."
            )
        return out._replace(means=out.means + origin)

    def error(
        self, y: np.ndarray, bandwidth: np.ndarray, degree: int, rows: int | None = None
    ) -> float:
        """The mean squared leave-one-out error, of the first `rows` or of all."""
        some = slice(rows)
        squares = ((self.fit(y, bandwidth, some, degree).means - y[some]) ** 2).mean(axis=1)
        return float((self.weights[some] * squares).sum() / self.weights[some].sum())

    def best_bandwidth(self, y: np.ndarray, degree: int) -> tuple[np.ndarray, float]:
        """The multiple of the features' standard deviations with the least error, and that."""
        count, width = self.X.shape

        def error(log: float, rows: int | None = None) -> float:
            return self.error(y, self._spreads * math.exp(log), degree, rows)

        spacing = math.log(0.1 * count ** (-1 / width))
        log, least = _refined(error, _coarse(lambda log: error(log, _JUDGES), spacing))
        return self._spreads * math.exp(log), least


def spreads(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it is constant."""
    shares, X = weights / weights.sum(), X - X[0]
    X -= np.einsum("i,ij->j", shares, X)
    spread = np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))
    return np.where(spread > 0, spread, 1.0)


def _coarse(error: Callable[[float], float], spacing: float) -> float:
    """Descend past the rows' `spacing`, and on for as long as that helps. Ties go to the widest."""
    log = best = math.log(_WIDEST)
    least = error(log)
    while log > math.log(_NARROWEST) and (log > spacing or log == best):
        log -= math.log(_RATIO if log < 1 else 4.0)
        if (value := error(log)) < least * (1 - 1e-9):
            best, least = log, value
    return best


def _refined(error: Callable[[float], float], log: float) -> tuple[float, float]:
    """Brent's method about `log`, moving on while the minimum lies at the edge."""
    step, best = math.log(_RATIO), (error(log), log)
    while True:
        bounds = log - step, log + step
        found = optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 1e-4})
        if not found.fun < best[0] * (1 - 1e-9):
            return best[1], best[0]
        best, at_edge = (found.fun, found.x), abs(found.x - log) > 0.99 * step
        if not (at_edge and _NARROWEST < math.exp(found.x) < _WIDEST):
            return best[1], best[0]
        log = found.x
