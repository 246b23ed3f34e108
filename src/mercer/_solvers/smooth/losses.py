"""Convex losses. Each takes targets y, and values f with one column for each output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logsumexp, softmax


class Curvature(NamedTuple):
    """Each row's Hessian as S S', with S = (I - p 1') diag(root). Only a softmax has a p."""

    root: np.ndarray
    p: np.ndarray | None = None

    @property
    def diagonal(self) -> np.ndarray:
        return self.root**2 if self.p is None else self.root**2 * (1 - self.p)

    def times(self, U: np.ndarray) -> np.ndarray:
        """S u for each row."""
        U = self.root * U
        return U if self.p is None else U - self.p * U.sum(axis=1, keepdims=True)

    def transposed_times(self, V: np.ndarray) -> np.ndarray:
        """S'v for each row."""
        return self.root * (V if self.p is None else V - (self.p * V).sum(axis=1, keepdims=True))

    def take(self, rows: np.ndarray | slice) -> "Curvature":
        return Curvature(self.root[rows], None if self.p is None else self.p[rows])

    def weighted(self, weights: np.ndarray) -> "Curvature":
        return Curvature(self.root * np.sqrt(weights)[:, None], self.p)


class Loss:
    """A subclass gives each row's value, its slope in f, and the root of its curvature."""

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        raise NotImplementedError

    def excess(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        """How far each value may lie above the supporting line that has its `slope`."""
        return np.zeros(len(f))

    def sharpened(self) -> "Loss":
        """A loss of the same values with less `excess`."""
        return self


@dataclass(frozen=True)
class Squared(Loss):
    """(y - f)^2 for some `columns` of y. Its one column of curvature serves every output."""

    columns: Sequence[int] | np.ndarray = (0,)

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return ((f - y[:, self.columns]) ** 2).sum(axis=1)

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * (f - y[:, self.columns])

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        return Curvature(np.full((len(f), 1), 2**0.5))


@dataclass(frozen=True)
class Huber(Loss):
    """(y - f)^2 up to an error of delta, and its tangent beyond."""

    delta: float

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        near = np.clip(f - y, -self.delta, self.delta)
        return (near * (2 * (f - y) - near))[:, 0]

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return 2 * np.clip(f - y, -self.delta, self.delta)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        return Curvature(2**0.5 * (np.abs(f - y) <= self.delta))


class Logistic(Loss):
    """-log P(y) for y of 0 or 1, where f is the log-odds of 1."""

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return -log_expit((2 * y - 1) * f[:, 0])

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        wrong_way = (1 - 2 * y)[:, None]
        return wrong_way * expit(wrong_way * f)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        return Curvature(np.sqrt(expit(f) * expit(-f)))


class Softmax(Loss):
    """-log P(y) for the number y of a class, where P is proportional to exp(f)."""

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        return logsumexp(f - f[np.arange(len(f)), y, None], axis=1)

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        slope, own = softmax(f, axis=1), (np.arange(len(f)), y)
        slope[own] = 0.0
        slope[own] = -slope.sum(axis=1)  # p - 1 would cancel.
        return slope

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        p = softmax(f, axis=1)
        return Curvature(np.sqrt(p), p)


@dataclass(frozen=True)
class Secant(Loss):
    """A convex `function(y, f)`, known only by its values.

    The slope of the chord over f +- width is the exact slope of the function's moving average,
    which has no kinks. By convexity the function falls no further below its value at f than the
    chord lies above it, so the duality gap stays a true bound.
    """

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    width: float

    def value(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        values = np.asarray(self.function(y[:, 0], f[:, 0]), np.float64)
        if values.shape != (len(f),) or not np.isfinite(values).all():
            raise ValueError("loss(y, f) must return one finite number for each row.")
        return values

    def slope(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        if np.abs(f).max() > 1e14 * self.width:
            raise ValueError("The loss has no minimum, or the targets need centring.")
        rise = self.value(y, f + self.width) - self.value(y, f - self.width)
        return rise[:, None] / (2 * self.width)

    def curvature(self, y: np.ndarray, f: np.ndarray) -> Curvature:
        step = self.width / 64
        second = (self.slope(y, f + step) - self.slope(y, f - step)) / (2 * step)
        return Curvature(np.sqrt(np.where(second > 1e-8 * np.abs(second).max(), second, 0.0)))

    def excess(self, y: np.ndarray, f: np.ndarray) -> np.ndarray:
        below, value, above = (self.value(y, f + k * self.width) for k in (-1, 0, 1))
        excess = (below + above) / 2 - value
        if excess.min() < -1e-9 * np.abs(value).max():
            raise ValueError("The loss is not convex in f, so its minimum cannot be certified.")
        return np.maximum(excess, 0.0)

    def sharpened(self) -> "Secant":
        return Secant(self.function, self.width / 3)
