"""Kernels with no public name: an RBF network's, a blend's, and some of scikit-learn's."""

from collections.abc import Callable

import numpy as np
from sklearn.metrics import pairwise

from mercer._data.patterns import PatternsLike, as_matrix
from mercer._operators.formula import Call, Formula, Values
from mercer._operators.operator import in_dense_tiles
from mercer.kernels._kernel import Kernel
from mercer.kernels._parameters import Widths
from mercer.kernels._widths import WithGamma


class InverseMultiquadric(WithGamma):
    """k(x, y) = 1 / sqrt(1 + gamma |x - y|^2)."""

    gamma: Widths = 1.0
    quantity = "squared_distance"
    is_psd = _decreasing = True

    def profile(self, r2: Values) -> Values:
        return 1 / np.sqrt(1 + self.gamma * r2)


class Wendland(WithGamma):
    """k(x, y) = (1 - r)^4 (4 r + 1) for r = sqrt(gamma) |x - y| below 1, and 0 beyond.

    It is positive definite in up to three dimensions (Wendland, Adv. Comput. Math. 4, 1995).
    """

    gamma: Widths = 1.0
    quantity = "squared_distance"
    _decreasing = True

    def profile(self, r2: Values) -> Values:
        r = np.sqrt(self.gamma * r2)
        return np.maximum(1 - r, 0) ** 4 * (4 * r + 1)


class TwoScales(WithGamma):
    """k(x, y) = exp(-r) + share exp(-r / 10), for r = gamma |x - y|_1: detail on top of a trend."""

    gamma: Widths = 1.0
    share: float = 1.0
    quantity = "manhattan_distance"
    is_psd = _decreasing = True

    def profile(self, r: Values) -> Values:
        self._require_number("share", above=0)
        return np.exp(-self._one_gamma * r) + self.share * np.exp(-0.1 * self._one_gamma * r)


class Radial(WithGamma):
    """k(x, y) = h(sqrt(gamma) |x - y|), for the user's elementwise h."""

    h: Callable[..., np.ndarray]
    gamma: Widths = 1.0
    quantity = "squared_distance"
    _decreasing = True

    def profile(self, r2: Values) -> Values:
        r = np.sqrt(self.gamma * r2)
        return Call(self.h, (r,)) if isinstance(r, Formula) else self.h(r)


class AdditiveChiSquared(Kernel):
    """k(x, y) = -sum_j (x_j - y_j)^2 / (x_j + y_j), for histograms."""

    is_psd = False
    _on_vectors = True

    def __call__(self, X: PatternsLike, Y: PatternsLike | None = None) -> np.ndarray:
        def tile(A: np.ndarray, B: np.ndarray) -> np.ndarray:
            return pairwise.additive_chi2_kernel(np.array(A), np.array(B))  # It wants to write.

        return in_dense_tiles(tile, as_matrix(X), as_matrix(X if Y is None else Y))


class ChiSquared(Kernel):
    """k(x, y) = exp(-gamma sum_j (x_j - y_j)^2 / (x_j + y_j)), for histograms."""

    gamma: float = 1.0
    is_psd = _on_vectors = _was_always_called = True

    def _declared(self) -> Formula:
        self._require_number("gamma", above=0)
        return np.exp(self.gamma * AdditiveChiSquared()._formula())
