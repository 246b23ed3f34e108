"""Kernel values that every fold can share, and distances that every gamma can."""

import numpy as np
from sklearn.base import BaseEstimator, clone

from mercer._data.patterns import Patterns
from mercer._estimators.base import overridden
from mercer._estimators.learning import learns_widths
from mercer._estimators.machine import KernelMachine, training_of
from mercer._estimators.svm.one_vs_one import is_probabilistic
from mercer._operators import costs
from mercer._operators.formula import compute
from mercer._operators.operator import finite
from mercer._runtime.sklearn_private import StrOptions
from mercer.kernels import Gaussian, Kernel, Laplacian
from mercer.kernels._process import adopted

# The most rows whose Gram matrix is shared: 290 MB, and most of that again for each thread.
_MOST_ROWS = 6000


def _takes_precomputed(estimator: KernelMachine) -> bool:
    """Whether "precomputed" is among its kernels. A machine that needs the patterns lacks it."""
    allowed = estimator._parameter_constraints.get("kernel", ())
    return any(isinstance(c, StrOptions) and "precomputed" in c.options for c in allowed)


def same_in_every_fold(estimator: BaseEstimator) -> bool:
    """Whether an estimator needs only a Gram matrix, and one that no split changes."""
    if not (isinstance(estimator, KernelMachine) and _takes_precomputed(estimator)):
        return False
    if getattr(estimator, "n_centers", None):
        return False
    # Calibration deals its folds by the patterns, which a Gram matrix does not show.
    if overridden(estimator) or is_probabilistic(estimator):
        return False
    if learns_widths(estimator):  # Widths learnt from all rows would leak the held-out targets.
        return False
    kernel = adopted(estimator.kernel)
    if isinstance(kernel, Kernel) and kernel._with_white() is not kernel:
        return False  # White noise is no kernel value.
    # gamma="scale" depends on the variance of each fold's own rows.
    scaled = isinstance(gamma := getattr(estimator, "gamma", None), str) and gamma == "scale"
    named = isinstance(estimator.kernel, str)
    return not (named and scaled and estimator.kernel not in ("linear", "cosine", "precomputed"))


class Grams:
    """Turns a search on costly patterns into one on their precomputed Gram matrix."""

    def __init__(self, X: Patterns) -> None:
        self._X = X
        self._distances: dict[type, np.ndarray] = {}

    def precomputed(
        self, estimator: BaseEstimator, count: int
    ) -> tuple[BaseEstimator, np.ndarray] | None:
        """An estimator that takes the Gram matrix, and the matrix. None if refits are as quick."""
        predicts = hasattr(estimator, "predict") and same_in_every_fold(estimator)
        if not predicts or count > _MOST_ROWS or estimator.kernel == "precomputed":
            return None
        try:
            training = training_of(estimator, self._X, None, None)
            X, kernel = training.sample.source, training.kernel
            if kernel.is_psd is False:
                return None
            if kernel._on_vectors and kernel._operator(X).cost <= costs.COSTLY:
                return None
            return clone(estimator).set_params(kernel="precomputed"), self._gram(kernel, X)
        except (TypeError, ValueError):  # Each fold will meet the same error, and report it.
            return None

    def _gram(self, kernel: Kernel, X: Patterns) -> np.ndarray:
        if type(kernel) not in (Gaussian, Laplacian) or np.ndim(kernel.gamma):
            return finite(kernel._operator(X).block())
        if type(kernel) not in self._distances:
            self._distances[type(kernel)] = kernel._ranking_operator(X).block()
        return compute(kernel._formula(), lambda _: self._distances[type(kernel)])
