"""Local fits with a window, and the bandwidth that predicts left-out rows best."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from mercer._data.held_out import LeftOut, systematic
from mercer._data.patterns import Patterns
from mercer._spatial import kd_tree, windows
from mercer._spatial.windows import Smoothed

# The coarse grid of bandwidths has this ratio, and is judged on this many rows.
_RATIO, _JUDGES = 2**0.5, 1000
# In standard deviations: the widest bandwidth, which is as good as flat, and the narrowest.
_WIDEST, _NARROWEST = 64.0, 1e-9


class Smoother:
    """Distinct rows in a tree. `units` are the features' relative bandwidths."""

    def __init__(self, X: np.ndarray, weights: np.ndarray, window: str, units: np.ndarray) -> None:
        self.X, self.weights, self._kind = X, weights, windows.WINDOWS.index(window)
        self._tree, self._spreads = kd_tree.build(X, 1 / units), spreads(X, weights)
        self._places = np.argsort(self._tree.order)
        self._weights = self._laid_out(weights[:, None])
        # All the rows beyond it together weigh less than rounding.
        self._reach = 2 * math.log(1e16 * weights.sum() / weights.min())

    def _laid_out(self, values: np.ndarray) -> np.ndarray:
        return kd_tree.in_strips(values[self._tree.order], repeat=False)

    def fit(
        self,
        targets: np.ndarray,
        bandwidth: np.ndarray,
        X: Patterns,
        degree: int = 0,
        **asked: bool,
    ) -> Smoothed:
        """The local means of `targets` at X, which is queries or the cases of leave-one-out."""
        if isinstance(X, LeftOut):
            own, kept = self._places[X.rows], 1 - X.removed / self.weights[X.rows]
            X = self.X[X.rows]
        else:
            own, kept = np.full(X.shape[0], -1), np.zeros(X.shape[0])
        floors = 1e-12 * np.minimum(self._spreads / bandwidth, 1.0) ** 2
        origin = targets[0]  # So that a constant is reproduced exactly.
        tables = self._weights, self._laid_out(targets - origin)
        window = windows.Window(self._kind, degree == 1, self._reach, floors, *tables)
        out = windows.smooth(self._tree, window, 1 / bandwidth, X, own, kept, **asked)
        if not np.isfinite(out.means).all():
            raise ValueError(
                "Distances in units of the bandwidth overflow float64. Scale the data."
            )
        return out._replace(means=out.means + origin)

    def error(self, y: np.ndarray, bandwidth: np.ndarray, degree: int, cases: LeftOut) -> float:
        """The mean squared leave-one-out error."""
        squares = ((self.fit(y, bandwidth, cases, degree).means - y[cases.rows]) ** 2).mean(axis=1)
        return float((cases.weights * squares).sum() / cases.weights.sum())

    def best_bandwidth(
        self, y: np.ndarray, degree: int, cases: LeftOut
    ) -> tuple[np.ndarray, float]:
        """The multiple of the features' standard deviations with the least error, and that."""

        def error(log: float, cases: LeftOut = cases) -> float:
            return self.error(y, self._spreads * math.exp(log), degree, cases)

        copies = (cases.weights / cases.removed).sum()
        judges = self._judges(y, cases) if copies > _JUDGES else cases
        spacing = math.log(0.1 * copies ** (-1 / self.X.shape[1]))
        log, least = _refined(error, _coarse(lambda log: error(log, judges), spacing))
        return self._spreads * math.exp(log), least

    def _judges(self, y: np.ndarray, cases: LeftOut) -> LeftOut:
        """A sample of the copies, evenly spaced along a direction that no change of units turns."""
        table = np.hstack([self.X, y])
        direction = np.random.RandomState(0).normal(size=table.shape[1])
        keys = np.einsum("ij,j->i", table - table[0], direction / spreads(table, self.weights))
        order = np.argsort(keys[cases.rows], kind="stable")
        places, hits = systematic(cases.weights[order], _JUDGES)
        chosen = order[places]
        return LeftOut(cases.rows[chosen], cases.removed[chosen], hits, np.empty(0, int))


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
