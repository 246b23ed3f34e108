"""A test of Mercer's condition on given patterns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mercer._data.patterns import Matrix, PatternsLike, dense, require_sound
from mercer._operators.operator import finite


class KernelCheck(NamedTuple):
    """What `check_kernel` found."""

    symmetric: bool
    psd: bool
    min_eigenvalue: float
    witness: np.ndarray | None


def check_kernel(k: Callable[..., Matrix], X: PatternsLike) -> KernelCheck:
    """Test whether the Gram matrix K of X is symmetric and positive semi-definite.

    A function is the kernel of a Hilbert space exactly when all its Gram matrices are (Moore and
    Aronszajn). So a failure is a disproof, and a pass is only evidence.

    Parameters
    ----------
    k : Kernel or callable
        A function takes two collections of patterns, and returns their Gram matrix.
    X : patterns
        The patterns to try it on.

    Returns
    -------
    symmetric, psd : bool
        Each up to rounding.
    min_eigenvalue : float
        The least eigenvalue of K's symmetric part.
    witness : array or None
        A unit vector c with c'Kc < 0, if there is one.

    Examples
    --------
    >>> from mercer.kernels import Pairwise
    >>> check = check_kernel(Pairwise(max), [1, 2])
    >>> check.symmetric, check.psd, round(check.min_eigenvalue, 3)
    (True, False, -0.562)
    """
    K = finite(np.asarray(dense(require_sound(k(X, X))), np.float64))
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not K.size:
        raise ValueError(f"k(X, X) must be a square matrix with at least one row, got {K.shape}.")
    rounding = 1e-13 * len(K) * np.abs(K).max()
    symmetric = bool(np.abs(K - K.T).max() <= rounding)
    values, vectors = linalg.eigh((K + K.T) / 2, subset_by_index=(0, 0))
    witness = vectors[:, 0] if values[0] < -rounding else None
    return KernelCheck(symmetric, symmetric and witness is None, float(values[0]), witness)
