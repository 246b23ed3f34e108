"""A finite sum of kernel functions, and the geometry of such sums."""

import math
import numbers
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._engine.lazy import lazy
from mercer._engine.memory import require_memory
from mercer._engine.operator import BLOCK_VALUES, Operator, batches, finite
from mercer._engine.patterns import Patterns, concatenate, dense, require_sound, snapshot, take
from mercer.kernels._functions import Precomputed
from mercer.kernels._kernel import Kernel, keep_ignoring_call, own_values

# Queries are embedded this many at a time, which bounds the memory for their features. Sparse ones
# may be made dense, so their stored values are limited too.
_QUERIES, _STORED_VALUES = 1 << 16, 1 << 19


class KernelExpansion:
    """The function f(x) = sum_i coef[i] k(centers[i], x) + intercept.

    It keeps copies of its arguments. The intercept lies outside the kernel's Hilbert space, and
    takes no part in the geometry.

    Parameters
    ----------
    kernel : Kernel
    centers : patterns that the kernel takes
    coef : (centers,) or (centers, outputs)
    intercept : float or (outputs,)

    Examples
    --------
    >>> from mercer.kernels import Linear
    >>> f = KernelExpansion(Linear(), [[1, 0], [0, 1]], [3, 4])
    >>> f([[1, 1]]), f.norm()
    (array([7.]), 5.0)
    """

    __array_ufunc__ = None  # So that `np.float64(2) * f` is an expansion.

    def __init__(self, kernel: Kernel, centers: Any, coef: Any, intercept: Any = 0.0) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be an object from mercer.kernels, got {kernel!r}.")
        coef = require_sound(coef).copy() if sparse.issparse(coef) else np.array(coef, np.float64)
        self._hold(own_values(kernel), snapshot(kernel._given(centers)), coef, intercept)

    @classmethod
    def _of(cls, kernel: Kernel, centers: Any, coef: Any, intercept: Any = 0.0) -> Self:
        """The expansion of parts that nothing else will change, and so need no copying."""
        f = cls.__new__(cls)
        centers = centers if isinstance(kernel, Precomputed) else kernel._patterns(centers)
        f._hold(kernel, centers, coef, intercept)
        return f

    def _hold(self, kernel: Kernel, centers: Patterns, coef: Any, intercept: Any) -> None:
        self._kernel, self._centers = kernel, centers
        # A multiclass machine's coefficients are mostly zeros, and stay compressed.
        self._coef = coef.tocsc() if sparse.issparse(coef) else np.asarray(coef, np.float64)
        count, shape = self._centers.shape[0], self._coef.shape
        if len(shape) not in (1, 2) or shape[0] != count:
            raise ValueError(f"coef needs one row for each of the {count} centers: shape {shape}.")
        if np.shape(intercept) not in ((), shape[1:]):
            raise ValueError(f"intercept must be one number, or have shape {shape[1:]}.")
        self.intercept = np.zeros(shape[1:]) + intercept if shape[1:] else float(intercept)

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def centers(self) -> Patterns:
        return self._centers

    @property
    def coef(self) -> np.ndarray:
        return dense(self._coef)

    @lazy
    def _operator(self) -> Operator:
        return self._kernel._operator(self._centers)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_operator"}
        return state | {"_obeys_call": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not vars(self).pop("_obeys_call", False):
            keep_ignoring_call(self._kernel)

    def __call__(self, X: Any) -> np.ndarray:
        """f(x) for each pattern, in float64."""
        return self._reduced(X, np.asarray, self._coef.shape[1:])

    def _reduced(self, X: Any, reduce: Callable[[np.ndarray], Any], shape: tuple = ()) -> Any:
        """`reduce(f(X))`, which has a row of this `shape` for each pattern, a batch at a time."""
        X, outputs = self._kernel._patterns(X), self._coef.shape[1:]
        count = X.shape[0]
        require_memory(8 * count * math.prod(shape), f"An answer of shape {(count, *shape)}")
        most = min(_QUERIES, BLOCK_VALUES // max(math.prod(outputs), 1))
        if sparse.issparse(X):
            most = min(most, max(_STORED_VALUES * count // max(X.nnz, 1), 256))
        if count <= most:
            return reduce(self._values(X))
        out = None
        for part in batches(count, most):
            found = reduce(self._values(take(X, part)))
            out = np.empty((count, *shape), found.dtype) if out is None else out
            out[part] = found
        return out

    def _values(self, X: Patterns) -> np.ndarray:
        if not (X.shape[0] and self._coef.shape[0]):
            return np.zeros((X.shape[0], *self._coef.shape[1:])) + self.intercept
        return finite(self._operator.against(X).matmul(self._coef) + self.intercept)

    def __getitem__(self, output: int) -> "KernelExpansion":
        """One output, with only the centres that it uses."""
        if self._coef.ndim == 1:
            raise IndexError("This expansion has a single output.")
        column = dense(self._coef[:, [range(self._coef.shape[1])[output]]])[:, 0]
        used = np.flatnonzero(column)
        intercept = np.asarray(self.intercept)[output]
        return self._of(self._kernel, take(self._centers, used), column[used], intercept)

    def __add__(self, other: "KernelExpansion") -> "KernelExpansion":
        if not isinstance(other, KernelExpansion):
            return NotImplemented
        self._require_same_space(other)
        if self._coef.shape[1:] != other._coef.shape[1:]:
            raise ValueError("The expansions have different numbers of outputs.")
        centers = concatenate(self._centers, other._centers)
        coef = np.concatenate([self.coef, other.coef])
        return self._of(self._kernel, centers, coef, self.intercept + other.intercept)

    def __mul__(self, factor: float) -> "KernelExpansion":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        coef, intercept = self._coef * float(factor), self.intercept * float(factor)
        return self._of(self._kernel, self._centers, coef, intercept)

    __rmul__ = __mul__

    def __neg__(self) -> "KernelExpansion":
        return self * -1.0

    def __sub__(self, other: "KernelExpansion") -> "KernelExpansion":
        return self + -other if isinstance(other, KernelExpansion) else NotImplemented

    def inner(self, other: "KernelExpansion") -> float:
        """<f, g> = sum_ij a_i b_j k(x_i, z_j)."""
        self._require_same_space(other)
        if self._coef.ndim > 1 or other._coef.ndim > 1:
            raise ValueError("Geometry is of one output at a time: pick one with f[j].")
        if self._kernel.is_psd is False:
            raise ValueError(f"{self._kernel!r} is indefinite, so it has no Hilbert space.")
        if isinstance(self._kernel, Precomputed):
            raise ValueError("A precomputed kernel does not keep its values between the centres.")
        if not (self._coef.size and other._coef.size):
            return 0.0
        return float(
            finite(other._coef @ self._operator.against(other._centers).matmul(self._coef))
        )

    def norm(self) -> float:
        """|f| = sqrt(<f, f>)."""
        square = self.inner(self)
        if square < 0:
            longest = np.abs(self._coef) @ np.sqrt(np.abs(self._operator.diag))
            if square < -1e-10 * longest**2:
                raise ValueError(f"<f, f> = {square:.3g}, so {self._kernel!r} is indefinite.")
        return math.sqrt(max(square, 0.0))

    def angle(self, other: "KernelExpansion") -> float:
        """The angle t in radians for which <f, g> = |f| |g| cos t."""
        product, lengths = self.inner(other), self.norm() * other.norm()
        if lengths == 0:
            raise ValueError("The zero function has no direction, so it makes no angle.")
        return math.acos(min(max(product / lengths, -1.0), 1.0))

    def _require_same_space(self, other: "KernelExpansion") -> None:
        if not isinstance(other, KernelExpansion):
            raise TypeError(f"Expected a KernelExpansion, got {type(other).__name__}.")
        if self._kernel != other._kernel:
            raise ValueError(
                f"The functions lie in different spaces: {self._kernel!r} and {other._kernel!r}."
            )

    def __repr__(self) -> str:
        count, *outputs = self._coef.shape
        more = f", {outputs[0]} outputs" if outputs else ""
        return f"<KernelExpansion of {self._kernel!r}: {count} centers{more}>"
