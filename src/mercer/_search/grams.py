"""Kernel values that every fold can share, and distances that every gamma can."""

import numpy as np
from sklearn.base import BaseEstimator, clone

from mercer._estimators.base import overridden
from mercer._estimators.learning import learns_widths
from mercer._estimators.machine import KernelMachine, training_of
from mercer._estimators.svm.one_vs_one import is_probabilistic
from mercer._operators import costs
from mercer._operators.formula import compute
from mercer._operators.operator import finite
from mercer._runtime.sklearn_private import StrOptions, num_samples
from mercer._search.paths import Path, Trial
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


def on_gram_matrix(
    trial: Trial, path: Path, distances: dict[type, np.ndarray]
) -> tuple[Trial, Path] | None:
    """The same fits on a precomputed Gram matrix, or None if refits are as quick.

    `distances` keeps those of each kind of kernel, for the calls with other values of gamma.
    """
    model = path.estimator
    if not (trial.plain and hasattr(model, "predict") and same_in_every_fold(model)):
        return None
    if num_samples(trial.X) > _MOST_ROWS or model.kernel == "precomputed":
        return None
    try:
        training = training_of(model, trial.X, None, None)
        X, kernel, kind = training.sample.source, training.kernel, type(training.kernel)
        if kernel.is_psd is False:
            return None
        if kernel._on_vectors and kernel._operator(X).cost <= costs.COSTLY:
            return None
        if kind not in (Gaussian, Laplacian) or np.ndim(kernel.gamma):
            gram = finite(kernel._operator(X).block())
        else:
            if kind not in distances:
                distances[kind] = kernel._ranking_operator(X).block()
            gram = compute(kernel._formula(), lambda _: distances[kind])
    except (TypeError, ValueError):  # Each fold will meet the same error, and report it.
        return None
    precomputed = clone(model).set_params(kernel="precomputed")
    return trial._replace(X=gram), path._replace(estimator=precomputed)
