"""Local fits with a window, and the bandwidth that predicts left-out rows best."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize

from mercer._data.held_out import LeftOut, sampled
from mercer._data.patterns import Patterns
from mercer._operators.search import kd_tree
from mercer._runtime.lazy import lazy
from mercer._spatial.smoothing import plain_windows, window_slopes, windows
from mercer._spatial.smoothing.plain_windows import WindowChoice
from mercer._spatial.smoothing.windows import Smoothed

# The coarse grid of bandwidths is scored on this many left-out rows.
_GRID_CASES = 1000
#: The ratio between neighbouring bandwidths of the grid.
RATIO = 2**0.5

# A local line needs wider bandwidths than those learnt for a mean. Among few rows it can go wild,
# too rarely for left-out rows to show. So it gets the widest factor with nearly the least error.
_LINE_FACTORS, _NEARLY = np.log(RATIO) * np.arange(-1, 13), 1.1

# Another window is wider or narrower than the Gaussian, and its error may have many minima.
_WINDOW_FACTORS = np.log(RATIO) * np.arange(8, -9, -1)

_Job = tuple[kd_tree.Tree, windows.Window, np.ndarray, Patterns, np.ndarray, np.ndarray]
# In units of the data's spread: the widest bandwidth, which is as good as flat, and the narrowest.
_WIDEST, _NARROWEST = 64.0, 1e-9
# An error counts as lower if it is below this share of the least so far. The rest may be rounding,
# which reaches 1e-7 where a local line rests on rows of very unequal weight.
_LOWER = 1 - 1e-6


class Smoother:
    """Distinct rows in a tree. `units` are the features' relative bandwidths.

    Each row's target is as precise as a mean of so many `readings`, by default one.
    """

    def __init__(
        self,
        X: np.ndarray,
        weights: np.ndarray,
        window: WindowChoice,
        units: np.ndarray,
        readings: np.ndarray | None = None,
    ) -> None:
        self._readings = np.ones(len(X)) if readings is None else readings
        self.X, self.weights, self._window = X, weights, window
        self._units, self._spreads = units, spreads(X, weights)
        # Rows whose windows are exp(reach) times less than the nearest's add only rounding.
        self._reach = math.log(1e16 * weights.sum() / weights.min())

    @lazy
    def _tree(self) -> kd_tree.Tree:
        return kd_tree.build(self.X, 1 / self._units)

    @lazy
    def _places(self) -> np.ndarray:
        return np.argsort(self._tree.order)

    @lazy
    def _weights(self) -> np.ndarray:
        return self._laid_out(self.weights[:, None])

    @lazy
    def _laid_out_readings(self) -> np.ndarray:
        return self._laid_out(self._readings[:, None])

    def _in_numpy(
        self, targets: np.ndarray, bandwidth: np.ndarray, X: Patterns, degree: int, weights: bool
    ) -> Smoothed:
        floors = self._floors(bandwidth) if degree else None
        local = plain_windows.Local(
            self.X, self.weights, self._readings, targets, self._window, floors
        )
        return plain_windows.smooth(local, 1 / bandwidth, X, weights=weights)

    def _laid_out(self, values: np.ndarray) -> np.ndarray:
        return kd_tree.in_strips(values[self._tree.order], repeat=False)

    def fit(
        self,
        targets: np.ndarray,
        bandwidth: np.ndarray,
        X: Patterns,
        degree: int = 0,
        *,
        squares: bool = False,
        weights: bool = False,
    ) -> Smoothed:
        """The local means of `targets` at X, which is queries or the cases of leave-one-out."""
        if callable(self._window):
            out = self._in_numpy(targets - targets[0], bandwidth, X, degree, weights)
        else:
            job = self._job(targets, bandwidth, X, degree)
            out = windows.smooth(*job, squares=squares, weights=weights)
        if not np.isfinite(out.means).all():
            raise ValueError(
                "Distances in units of the bandwidth overflow float64. Scale the data."
            )
        return out._replace(means=out.means + targets[0])

    def log_masses(self, bandwidth: np.ndarray, X: Patterns, rtol: float = 0.0) -> np.ndarray:
        """The logarithm of the weighted sum of the windows, less at most the share `rtol`."""
        if callable(self._window):
            out = self._in_numpy(self.X[:, :0], bandwidth, X, 0, weights=False)
        else:
            tree, window, *rest = self._job(None, bandwidth, X, 0)
            reach = self._reach - math.log(np.clip(1e16 * rtol, 1, 1e16))
            out = windows.smooth(tree, window._replace(reach=reach), *rest)
        masses = out.facts[:, windows.LOG_MASS]
        return np.where(np.isnan(masses), -np.inf, masses)  # Where the distances overflow.

    def _floors(self, bandwidth: np.ndarray) -> np.ndarray:
        """The local variances, in bandwidths, below which a line is flat."""
        return 1e-12 * np.minimum(self._spreads / bandwidth, 1.0) ** 2

    def _job(
        self, targets: np.ndarray | None, bandwidth: np.ndarray, X: Patterns, degree: int
    ) -> _Job:
        """The arguments of a compiled pass. Less the first target, a constant fits exactly."""
        if isinstance(X, LeftOut):
            own, kept = self._places[X.rows], 1 - X.removed / self.weights[X.rows]
            X = self.X[X.rows]
        else:
            own, kept = np.full(X.shape[0], -1), np.zeros(X.shape[0])
        table = self._weights[:, :0] if targets is None else self._laid_out(targets - targets[0])
        kind, floors = windows.WINDOWS.index(self._window), self._floors(bandwidth)
        window = windows.Window(
            kind, degree == 1, self._reach, floors, self._weights, self._laid_out_readings, table
        )
        return self._tree, window, 1 / bandwidth, X, own, kept

    def error_and_gradient(
        self, y: np.ndarray, bandwidth: np.ndarray, cases: LeftOut
    ) -> tuple[float, np.ndarray]:
        """`error` for a Gaussian window and degree 0, and its gradient by log(bandwidth)."""
        means, shares = self.fit(y, bandwidth, cases).means, cases.weights / cases.weights.sum()
        errors = means - y[cases.rows]
        mixtures = errors * shares[:, None] / y.shape[1]
        job = self._job(y, bandwidth, cases, 0)
        slopes = window_slopes.slopes(*job, means - y[0], mixtures)
        return float((mixtures * errors).sum()), 2 * slopes.sum(axis=0)

    def error(self, y: np.ndarray, bandwidth: np.ndarray, degree: int, cases: LeftOut) -> float:
        """The mean squared leave-one-out error."""
        squares = ((self.fit(y, bandwidth, cases, degree).means - y[cases.rows]) ** 2).mean(axis=1)
        return float((cases.weights * squares).sum() / cases.weights.sum())

    def best_bandwidth(
        self, y: np.ndarray, degree: int, cases: LeftOut, *, is_near: bool
    ) -> tuple[np.ndarray, float]:
        """The multiple of the `units` that has the least error, and that error.

        The search is shorter if it is known that the best one `is_near` 1.
        """
        shape = self._units

        def error(log: float, cases: LeftOut = cases) -> float:
            return self.error(y, shape * math.exp(log), degree, cases)

        few, start = self.subsample(y, cases, _GRID_CASES), 0.0
        if is_near and degree:
            errors = np.array([error(log, few) for log in _LINE_FACTORS])
            log = _LINE_FACTORS[errors <= _NEARLY * errors.min()].max()
            return shape * math.exp(log), error(log)
        if not is_near:
            spacing = math.log(0.1 * _rows_in(cases) ** (-1 / self.X.shape[1]))
            start = coarse_minimum(lambda log: error(log, few), spacing)
        elif self._window != "gaussian":
            start = min(_WINDOW_FACTORS, key=lambda log: error(log, few))
        log, least = refined_minimum(error, start)
        return shape * math.exp(log), least

    def subsample(self, y: np.ndarray, cases: LeftOut, most: int) -> LeftOut:
        """A sample of the cases, evenly spaced along a direction that no change of units turns."""
        if _rows_in(cases) <= most:
            return cases
        table = np.hstack([self.X, y])
        direction = np.random.RandomState(0).normal(size=table.shape[1])
        keys = np.einsum("ij,j->i", table - table[0], direction / spreads(table, self.weights))
        return sampled(cases, most, np.argsort(keys[cases.rows], kind="stable"))


def _rows_in(cases: LeftOut) -> float:
    """How many of the caller's rows these cases stand for."""
    return (cases.weights / cases.removed).sum()


def spreads(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it is constant."""
    shares, X = weights / weights.sum(), X - X[0]
    X -= np.einsum("i,ij->j", shares, X)
    spread = np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))
    return np.where(spread > 0, spread, 1.0)


def coarse_minimum(error: Callable[[float], float], spacing: float) -> float:
    """Descend past the rows' `spacing`, and on for as long as that helps. Ties go to the widest."""
    log = best = math.log(_WIDEST)
    least = error(log)
    while log > math.log(_NARROWEST) and (log > spacing or log == best):
        log -= math.log(RATIO if log < 1 else 4.0)
        if (value := error(log)) < least * _LOWER:
            best, least = log, value
    return best


def refined_minimum(error: Callable[[float], float], log: float) -> tuple[float, float]:
    """The best logarithm about `log`, and its error. It moves on while that lies at an edge."""
    step, least = math.log(RATIO), error(log)
    while True:
        bounds = log - step, log + step
        found = optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 1e-4})
        if not found.fun < least * _LOWER:
            return log, least
        at_edge = abs(found.x - log) > 0.99 * step
        log, least = found.x, found.fun
        if not (at_edge and _NARROWEST < math.exp(log) < _WIDEST):
            return log, least
