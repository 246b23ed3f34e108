"""The marginal likelihood of one block of rows, and its gradient.

Each column y of the targets is drawn from N(0, s A), where A = K + diag(variances / weights):

    log p = -y'A^-1 y / 2s - log|s A| / 2 - n log(2 pi) / 2

With a = A^-1 y, its derivative is the sum of W * dA, for W = (a a' / s - A^-1) / 2 (Rasmussen and
Williams, Gaussian Processes for Machine Learning, 2006, section 5.4.1).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from mercer._data.patterns import Patterns, take
from mercer._operators.backend import make_operator
from mercer._operators.formula import precise
from mercer._operators.operator import Operator
from mercer._solvers.linear.system import Factored
from mercer.kernels import Kernel
from mercer.kernels._process import white_noise


class Observations(NamedTuple):
    """Distinct rows. Each copy of one has the variance `noise`, beside any that the kernel adds."""

    X: Patterns
    Y: np.ndarray
    weights: np.ndarray
    noise: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Observations":
        return Observations(*(take(field, rows) for field in self))

    def blocks(self, size: int, seed: int) -> list["Observations"]:
        """Random blocks of about `size` rows, to be taken as independent."""
        count = max(round(len(self.Y) / size), 1)
        if count == 1:
            return [self]
        order = np.random.RandomState(seed).permutation(len(self.Y))
        return [self.take(rows) for rows in np.array_split(order, count)]


def precise_gram(kernel: Kernel, X: Patterns) -> Operator:
    """A process often has so little noise that the last digits of its kernel matter."""
    return make_operator(precise(kernel._formula()), X)


def as_ridge(variances: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and the alpha of the ridge problem whose solution is the process's mean."""
    noise = variances / weights
    alpha = float(noise.max())
    if not alpha:
        return np.ones(len(noise)), alpha
    return alpha / np.maximum(noise, 1e-30 * alpha), alpha


class Evidence:
    """Factorises A, or raises `LinAlgError`. `misfit` is the sum of y'A^-1 y over the columns."""

    def __init__(self, kernel: Kernel, rows: Observations) -> None:
        self.rows, self.K = rows, precise_gram(kernel, rows.X)
        self.variances = rows.noise + white_noise(kernel, rows.X)
        weights, alpha = as_ridge(self.variances, rows.weights)
        self._root = root = np.sqrt(weights)[:, None]
        self.system = Factored(self.K, root[:, 0], alpha, strict=True)
        self._solution = self.system.solve(root * rows.Y)
        self.misfit = float((root * rows.Y * self._solution).sum())
        self.log_determinant = self.system.log_determinant() - float(np.log(weights).sum())

    @property
    def coef(self) -> np.ndarray:
        """A^-1 y."""
        return self._root * self._solution

    def into_slopes(self, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """W's lower triangle, and the derivative for each row's variance. It uses up the factor."""
        inverse, outputs = self.system.into_inverse(), self.rows.Y.shape[1]
        W = blas.dsyrk(0.5 / scale, self._solution, -0.5 * outputs, inverse.T, overwrite_c=True).T
        if (self._root != 1).any():
            W *= self._root
            W *= self._root.T
        return W, W.diagonal() / self.rows.weights
