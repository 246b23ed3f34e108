"""Readings at the same place are pooled, so that a process costs only as much as its places.

Their mean, weighted by precision, says all that they can about the function. Their scatter about
that mean says something only about the noise, and is a further term of the likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from mercer._data.patterns import Patterns, take
from mercer._data.sample import merge
from mercer._solvers.evidence.likelihood import Observations
from mercer.kernels import Kernel
from mercer.kernels._process import white_noise


class Readings(NamedTuple):
    """Distinct readings Y, each at its `place` among the distinct patterns X.

    Each copy of one has the variance `noise`, beside any that the kernel adds.
    """

    X: Patterns
    place: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls, X: Patterns, place: np.ndarray, Y: np.ndarray, weights: np.ndarray, noise: np.ndarray
    ) -> "Readings":
        """From the caller's rows, of which those with no weight are left out."""
        sample = merge(place, np.c_[Y, noise], weights)
        return cls(X, sample.X, sample.y[:, :-1], sample.weights, sample.y[:, -1])

    def at(self, places: np.ndarray) -> "Readings":
        """Those at some of the places."""
        renumbered = np.full(self.X.shape[0], -1)
        renumbered[places] = np.arange(len(places))
        kept = np.flatnonzero(renumbered[self.place] >= 0)
        own = (field[kept] for field in (self.Y, self.weights, self.noise))
        return Readings(take(self.X, places), renumbered[self.place[kept]], *own)


class Pool:
    """`rows` has one observation for each place, with the noise of its most precise reading."""

    def __init__(self, readings: Readings, kernel: Kernel) -> None:
        self._readings, place = readings, readings.place
        white = white_noise(kernel, readings.X)
        order = np.lexsort((readings.noise, place))
        best = order[np.searchsorted(place[order], np.arange(len(white)))]
        variances = readings.noise + white[place]
        self._is_noisy = variances > 0
        # A reading with no noise has no density, and so no term of its own in the likelihood.
        self._variances = np.where(self._is_noisy, variances, np.inf)
        self._precisions = np.where(self._is_noisy, variances[best][place] / self._variances, 1.0)
        counts = readings.weights * self._precisions
        totals = np.bincount(place, counts)
        self._shares, self._pooled_variances = counts / totals[place], variances[best] / totals
        Y = readings.Y[best]
        np.add.at(Y, place, self._shares[:, None] * (readings.Y - Y[place]))
        self.rows = Observations(readings.X, Y, totals, readings.noise[best])
        self._scatter = readings.Y - Y[place]
        if self._scatter[~self._is_noisy].any():
            raise np.linalg.LinAlgError("Readings that have no noise disagree.")

    def log_likelihood(self) -> float:
        """What the readings add to the log likelihood of the pooled `rows`."""
        weights, noisy, pooled = self._readings.weights, self._is_noisy, self._pooled_variances
        misfit = weights @ ((self._scatter**2).sum(axis=1) / self._variances)
        volume = weights[noisy] @ np.log(math.tau * self._variances[noisy])
        volume -= np.log(math.tau * pooled[pooled > 0]).sum()
        return -(misfit + self._scatter.shape[1] * volume) / 2

    def on_white(self, on_rows: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """The whole derivative for each place's white noise, from that for the pooled `rows`."""
        place, weights = self._readings.place, self._readings.weights
        outputs, scatter = self._scatter.shape[1], self._scatter
        # More noise evens out the readings' shares, and so moves their mean too.
        moved = self._shares * (scatter * coef[place]).sum(axis=1)
        own = weights * (scatter**2).sum(axis=1) / self._variances
        own -= outputs * (weights - self._shares)
        terms = on_rows[place] * self._shares * self._precisions
        return np.bincount(place, terms + (moved + own / 2) / self._variances)
