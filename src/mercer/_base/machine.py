"""The base of every estimator whose model is a `KernelExpansion`."""

import functools
import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from mercer._base import resolve
from mercer._base.inputs import check_patterns
from mercer._base.sample import Sample, merge
from mercer._engine.operator import Operator, finite
from mercer._engine.patterns import Patterns, dense, take
from mercer._engine.stored import MatrixOperator
from mercer._results import Certificate, Explanation
from mercer._rkhs.expansion import KernelExpansion
from mercer._rkhs.explain import explain_expansion
from mercer.kernels import Kernel, Pairwise
from mercer.kernels._functions import GramFunction, Precomputed
from mercer.kernels._kernel import Parameterised

KERNEL_CONSTRAINTS = {
    "kernel": [StrOptions({*resolve.NAMED, "precomputed"}), Kernel, callable],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left"), "array-like"],
    "coef0": [Interval(Real, None, None, closed="neither")],
}


class Estimator(Parameterised):
    """An estimator whose `_transient` attributes are rebuilt on demand, and never pickled.

    `_optional` attributes are those that only some fits set.
    """

    _transient: tuple[str, ...] = ()
    _optional: tuple[str, ...] = ()

    def _forget(self, *names: str) -> None:
        """Begin a fit by dropping `names`, and all else of the last that it may not overwrite."""
        for name in *names, *self._transient, *self._optional:
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in self._transient}


class KernelMachine(CallbackSupportMixin, Estimator):
    """Validates the data, resolves the kernel, and keeps and evaluates the fitted function."""

    kernel: Any
    function_: KernelExpansion

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._precomputed
        tags.input_tags.sparse = not self._precomputed
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "function_")

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _training_patterns(self, X: Any) -> Patterns:
        """Begin a fit. One that fails leaves the estimator unfitted, not half old and half new."""
        self._forget("function_")
        resolve.refuse_ambiguous(self.kernel, X)
        if self._precomputed and sparse.issparse(X):
            raise TypeError("Sparse precomputed kernels are not supported. Pass a dense array.")
        X = check_patterns(self, X, vectors=resolve.takes_vectors(self.kernel), reset=True)
        if self._precomputed:
            _require_gram(X)
        return X

    def _sample(
        self,
        X: Patterns,
        y: np.ndarray | None,
        weights: np.ndarray,
        copies: np.ndarray | None = None,
    ) -> Sample:
        """Merge the rows, and set `kernel_`."""
        sample = merge(X, y, weights, gram=self._precomputed, copies=copies)
        self._resolve(sample)
        return sample

    def _resolve(self, data: Any) -> None:
        """Set `kernel_`, given the width and variance of the training rows."""
        if self._precomputed:
            self.kernel_: Kernel = Precomputed(data.width)
        elif isinstance(self.kernel, Kernel):
            self.kernel_ = resolve.own_copy(self)
        elif callable(self.kernel):
            self.kernel_ = self._from_callable()
        else:
            self.kernel_ = resolve.by_name(self.kernel, data, **self._kernel_parameters())

    def _from_callable(self) -> Kernel:
        return GramFunction(self.kernel)

    def _kernel_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name, None) for name in ("gamma", "degree", "coef0")}

    def _gram(self, sample: Sample) -> Operator:
        """The Gram matrix of the distinct rows."""
        if self._precomputed:
            return MatrixOperator(sample.source).take(sample.rows)
        operator = self.kernel_._operator(sample.X)
        finite(operator.diag)
        return operator

    def _keep(self, sample: Sample, used: Any, coef: Any, intercept: Any) -> None:
        """End a fit, with the distinct rows at `used` as the centres."""
        self._center_rows = sample.rows[used]
        centers = self._center_rows if self._precomputed else take(sample.X, used)
        self.function_ = KernelExpansion._of(self.kernel_, centers, coef, intercept)

    def _certify(self, certificate: Certificate) -> None:
        self.certificate_ = certificate
        if not certificate.converged:
            gap, measure = certificate.duality_gap, f"violation {certificate.kkt_violation:.2g}"
            if gap is not None and certificate.primal:
                measure += f", relative duality gap {abs(gap / certificate.primal):.2g}"
            message = f"{type(self).__name__} did not converge ({measure}): {certificate.reason}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _queries(self, X: Any) -> Patterns:
        if not hasattr(self, "function_"):
            check_is_fitted(self)
        vectors = self.kernel_._on_vectors or isinstance(self.kernel_, Precomputed)
        X = check_patterns(self, X, vectors=vectors, reset=False)
        return dense(X) if isinstance(self.kernel_, Precomputed) else X

    def _evaluate(self, X: Any) -> np.ndarray:
        X = self._queries(X)
        return self.function_(X)


class Explainable(KernelMachine):
    """A kernel machine that predicts, and so has predictions to explain."""

    def explain(self, X: Any, top: int = 5) -> Explanation:
        """Break each prediction into one term for each stored training row.

        The score is the prediction or the binary decision value. With more classes it is the lead
        of the predicted class over its closest rival, and with several outputs it is the first.
        """
        X = self._queries(X)
        return explain_expansion(self.function_, X, self._center_rows, self._explained, top)

    def _explained(self, X: Patterns) -> np.ndarray:
        """For each query, the weight of each output of `function_` in the score."""
        mixture = np.zeros((X.shape[0], np.size(self.function_.intercept)))
        mixture[:, 0] = 1.0
        return mixture


class PairwiseCallable(KernelMachine):
    """Namesakes of the classes that call a kernel function on one pair of patterns at a time."""

    kernel_params: dict | None
    _parameter_constraints: dict = {
        **KERNEL_CONSTRAINTS,
        "gamma": [*KERNEL_CONSTRAINTS["gamma"], None],
        "degree": [Interval(Real, 0, None, closed="left")],
        "kernel_params": [dict, None],
    }

    def _from_callable(self) -> Kernel:
        return Pairwise(functools.partial(self.kernel, **(self.kernel_params or {})))


class ConvexMachine(Explainable):
    """A machine for a convex loss, which is a convex problem only if the kernel is definite."""

    tol: float
    max_iter: int
    _parameter_constraints: dict = {
        **KERNEL_CONSTRAINTS,
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "verbose": ["verbose"],
    }

    @property
    def n_iter_(self) -> int:
        """The solver's steps."""
        return self.certificate_.n_iter

    def _options(self, report: Any) -> dict[str, Any]:
        if self.kernel_.is_psd is False:
            raise ValueError(f"{self.kernel_!r} is indefinite, so this problem has no minimum.")
        return {"tol": self.tol, "max_iter": self.max_iter, "report": report}


def _require_gram(K: np.ndarray) -> None:
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            "Precomputed matrix must be a square matrix. "
            f"Input is a {K.shape[0]}x{K.shape[1]} matrix."
        )
    step = -(-len(K) // 64)  # Some whole rows against their columns: cheap beside the fit.
    if np.abs(K[::step] - K[:, ::step].T).max() > 1e-5 * np.abs(K[::step]).max():
        raise ValueError("The precomputed matrix is not symmetric, so it is not a Gram matrix.")
