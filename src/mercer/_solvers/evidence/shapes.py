"""The kernel that suits the targets best, whatever their scale and noise.

The centred targets are taken as N(0, s (K + noise I)), in independent blocks. The best s is the
sum of y'(K + noise I)^-1 y over the number of targets, so it is profiled out. A weak prior ties the
widths of one kernel together.
"""

from typing import Protocol

import numpy as np

from mercer._data.patterns import Patterns
from mercer._runtime.threads import in_parallel, serial_blas
from mercer._solvers.descent import Descent, Progress, descend, descend_tied, likelier
from mercer._solvers.evidence.blocks import partition
from mercer._solvers.evidence.likelihood import Evidence, Observations
from mercer._solvers.evidence.starts import finer, suited
from mercer.kernels import Kernel
from mercer.kernels._process import white_noise
from mercer.kernels._space import Space

# The rows in a block, and the most blocks. Further rows would hardly change the result.
BLOCK_ROWS, MOST_BLOCKS = 700, 24
# The rows on which starting points are compared.
_TRIAL_ROWS = 200
# The noise as a share of the kernel's mean variance: where it may start, and the least.
_NOISES, _LEAST_NOISE = (0.03, 1.0), 1e-6
# The common factors that tied widths may start from.
_FACTORS = 0.25, 1.0, 4.0
# The prior's standard deviation for the logarithm of each feature's weight, about their mean.
_TIE = 1.5


class Family(Protocol):
    """What a `Profile` needs of a `Space`."""

    def at(self, theta: np.ndarray, /) -> Kernel: ...
    def gradient(
        self, theta: np.ndarray, X: Patterns, W: np.ndarray, on_white: np.ndarray, /
    ) -> np.ndarray: ...


class Profile:
    """The negative log likelihood of a point: theta, then the logarithm of the noise.

    Within each of the `tied` places, the moves from `centre` have the standard deviation `tie`.
    """

    def __init__(
        self,
        space: Family,
        blocks: list[Observations],
        centre: np.ndarray,
        tied: list[slice],
        tie: float = _TIE,
    ) -> None:
        self._space, self._blocks, self._centre = space, blocks, centre
        self._tied, self._tie = tied, tie

    def __call__(self, point: np.ndarray, gradient: bool = True) -> tuple[float, np.ndarray]:
        theta, slopes = point[:-1], np.zeros(len(point))
        try:
            with np.errstate(all="ignore"):
                kernel, noise = self._space.at(theta), np.exp(point[-1])
                found = in_parallel(
                    lambda rows: Evidence(kernel, rows._replace(noise=rows.noise + noise)),
                    self._blocks,
                )
        except ValueError:  # It is not definite here, or a parameter has left its range.
            return np.inf, slopes
        count = sum(rows.Y.size for rows in self._blocks)
        outputs = self._blocks[0].Y.shape[1]
        scale = sum(e.misfit for e in found) / count
        if not 0 < scale < np.inf:
            return np.inf, slopes
        value = (count * np.log(scale) + outputs * sum(e.log_determinant for e in found)) / 2

        def of_block(evidence: Evidence) -> np.ndarray:
            W, on_noise = evidence.into_slopes(scale)
            own = self._space.gradient(theta, evidence.rows.X, W, on_noise)
            return np.append(own, noise * on_noise.sum())

        if gradient:
            slopes -= sum(in_parallel(of_block, found))
        for places in self._tied:
            apart = (theta - self._centre)[places]
            apart = (apart - apart.mean()) / self._tie
            value += apart @ apart / 2
            slopes[places] += apart / self._tie
        return float(value), slopes


class _Search:
    """Descents on some rows, whose noise is at least `noise`."""

    def __init__(
        self, space: Space, rows: Observations, seed: int, tell: Progress, noise: float = 0.0
    ) -> None:
        self._space, self._tell, self._noise = space, tell, noise
        parts = partition(space.at(space.start), rows.X, BLOCK_ROWS, seed, MOST_BLOCKS)
        self.blocks = [rows.take(part) for part in parts]
        self.trial_rows = self.blocks[0].take(slice(_TRIAL_ROWS))
        self._has_white = bool(white_noise(space.at(space.start), self.trial_rows.X).any())

    def _profile(self, blocks: list[Observations], centre: np.ndarray) -> Profile:
        return Profile(self._space, blocks, centre, [axis.places for axis in self._space.axes])

    def _noises(self, theta: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """The logarithms of the noises to start from, and their bounds. A kernel's own will do."""
        variance = (
            float(np.abs(self._space.at(theta)._operator(self.trial_rows.X).diag).mean()) or 1.0
        )
        least = np.log(max(self._noise, _LEAST_NOISE * variance))
        most = least if self._has_white else np.inf
        return np.unique(np.log(np.multiply(_NOISES, variance)).clip(least, most)), [least, most]

    def with_noise(self, theta: np.ndarray, rows: Observations) -> tuple[float, np.ndarray]:
        """The least value at theta among a few noises, and its point."""
        try:
            points = [np.append(theta, log) for log in self._noises(theta)[0]]
        except ValueError:
            return np.inf, theta
        values = [self._profile([rows], theta)(p, gradient=False)[0] for p in points]
        return min(values), points[int(np.argmin(values))]

    def best(self, starts: list[np.ndarray]) -> Descent:
        """The best of the descents from each start, and from any that shows finer detail."""
        found = min((self.descent([theta]) for theta in starts), key=lambda found: found.value)

        def likelihood(theta: np.ndarray) -> float:
            return -self.with_noise(theta, self.trial_rows)[0]

        for theta in finer(self._space, self.trial_rows.X, likelihood, likelihood(found.point)):
            found = min(found, self.descent([theta]), key=lambda found: found.value)
        return found

    def descent(self, starts: list[np.ndarray], *, tied: bool = False) -> Descent:
        """From the likeliest of some thetas."""
        tried = (self.with_noise(theta, self.blocks[0]) for theta in starts)
        value, point = min(tried, key=lambda pair: pair[0])
        if value == np.inf:
            return Descent(starts[0], value, False)
        theta = point[:-1]
        bounds = np.vstack([self._space.bounds, self._noises(theta)[1]])
        problem = self._profile(self.blocks, theta), point.clip(*bounds.T), bounds, self._tell
        found = descend_tied(*problem, len(theta)) if tied else descend(*problem)
        return found._replace(point=found.point[:-1])


def best_shape(space: Space, rows: Observations, seed: int, tell: Progress) -> Descent:
    """The best theta, from the space's start or from one that suits the data."""
    search = _Search(space, rows, seed, tell)
    with serial_blas():
        others = suited(
            space, search.trial_rows.X, lambda t: -search.with_noise(t, search.trial_rows)[0]
        )
        return search.best([space.start, *others])


def best_widths(
    space: Space,
    rows: Observations,
    seed: int,
    tell: Progress,
    starts: list[np.ndarray],
    noise: float,
) -> Descent:
    """The best width for each feature, from the best of some `starts` that balance them.

    They stay tied unless each gains 1 by parting, which is Akaike's criterion. Tied widths may also
    be equal, since the features' own units may be the best guide, as those of pixels are.
    """
    search = _Search(space, rows, seed, tell, noise)
    equal = [np.full(len(theta), -np.log(np.exp(-theta).mean())) for theta in starts]
    multiples = [theta + np.log(factor) for theta in starts + equal for factor in _FACTORS]
    with serial_blas():
        tied = search.descent(multiples, tied=True)
        free = search.best(starts)
    count = sum(len(block.Y) for block in search.blocks)
    return likelier(tied, free, len(space.start) - 1, count)
