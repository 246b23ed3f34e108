"""The LAPACK routines that several threads run at once. SciPy's wrappers would hold the GIL."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    from scipy.linalg import cython_lapack

    capsule, python = cython_lapack.__pyx_capi__[name], ctypes.pythonapi
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", python))
    kind = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = kind(("PyCapsule_GetPointer", python))(capsule, label(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)


def _in_place(name: str, A: np.ndarray) -> np.ndarray:
    assert A.flags.f_contiguous and A.dtype == np.float64 and A.shape == (len(A), len(A))
    size, info = ctypes.c_int64(len(A)), ctypes.c_int64(0)  # As 32 bits they read the same.
    _routine(name)(b"U", ctypes.byref(size), A.ctypes.data, ctypes.byref(size), ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return A


def cholesky(A: np.ndarray) -> np.ndarray:
    """Replace the upper triangle of A, in Fortran's order, by the U with U'U = A."""
    return _in_place("dpotrf", A)


def inverse(U: np.ndarray) -> np.ndarray:
    """Replace that U by the upper triangle of the inverse of A."""
    return _in_place("dpotri", U)
