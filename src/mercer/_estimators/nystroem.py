"""An explicit feature map for any kernel, from its values at a few landmarks."""

import dataclasses
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, _fit_context
from sklearn.exceptions import PositiveSpectrumWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _num_samples

from mercer._base.inputs import seed_of
from mercer._base.landmarks import KMEANS_ROWS, kmeans
from mercer._base.machine import PairwiseCallable
from mercer._base.parameters import parameters
from mercer._base.sample import Sample
from mercer._engine.memory import require_memory
from mercer._engine.operator import finite
from mercer._engine.patterns import snapshot, take
from mercer._engine.threads import limited, serial_blas, within_n_jobs
from mercer._rkhs.expansion import KernelExpansion
from mercer._solvers import low_rank
from mercer.kernels import Kernel


@parameters
class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PairwiseCallable):
    """The features phi(x) = K^-1/2 k(landmarks, x), where K is the landmarks' Gram matrix.

    Their inner product is the kernel projected on the span of the landmarks.

    Parameters
    ----------
    kernel, gamma, coef0, degree
        As in `KernelRidge`. None is each parameter's default in scikit-learn.
    kernel_params : dict
        Keywords for a named or callable kernel.
    n_components : int
    landmarks : "uniform", "kmeans", "pivoted" or patterns
        "uniform" draws the row numbers that scikit-learn does, so it alone follows the rows' order.
        "pivoted" draws rows by what the earlier ones miss of them, and stops if that is nothing.
        With a precomputed kernel, chosen landmarks are row numbers.
    random_state : int or RandomState
        None is the same as 0.
    n_jobs : int
        The most threads.

    Attributes
    ----------
    function_ : KernelExpansion
    components_, normalization_
        The landmarks, and K^-1/2.
    component_indices_ : array or None
        The landmarks' rows, if they are rows.

    Examples
    --------
    >>> F = Nystroem(gamma=1, n_components=2).fit_transform([[0], [1]])
    >>> (F @ F.T).round(4)
    array([[1.    , 0.3679],
           [0.3679, 1.    ]])

    References
    ----------
    Williams and Seeger, Using the Nystroem method to speed up kernel machines, NIPS (2000).
    """

    kernel: Any = dataclasses.field(default="rbf", kw_only=False)
    gamma: Any = None
    coef0: float | None = None
    degree: float | None = None
    kernel_params: dict | None = None
    n_components: int = 100
    landmarks: Any = "uniform"
    random_state: Any = None
    n_jobs: int | None = None

    _parameter_constraints = {
        **PairwiseCallable._parameter_constraints,
        "coef0": [Interval(Real, None, None, closed="neither"), None],
        "degree": [Interval(Real, 1, None, closed="left"), None],
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "landmarks": [StrOptions({"uniform", "kmeans", "pivoted"}), "array-like", "sparse matrix"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def _kernel_parameters(self) -> dict[str, Any]:
        given = {k: v for k, v in super()._kernel_parameters().items() if v is not None}
        return (self.kernel_params or {}) | given

    @_fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the landmarks. y is ignored."""
        X = self._training_patterns(X)
        sample = self._sample(X, None, np.ones(X.shape[0]))
        chosen = isinstance(self.landmarks, str)
        count = min(self.n_components, X.shape[0]) if chosen else _num_samples(self.landmarks)
        require_memory(40 * count**2, f"A map of {count:,} components", "Lower n_components.")
        self.component_indices_ = rows = self._rows(sample)
        self.components_ = self._placed(sample) if rows is None else take(X, rows)
        centers = rows if self._precomputed else self.components_
        K = X[np.ix_(rows, rows)] if self._precomputed else self.kernel_._operator(centers).block()
        self.normalization_ = _inverse_root(finite(K))
        self.function_ = KernelExpansion._of(self.kernel_, centers, self.normalization_)
        return self

    def _rows(self, sample: Sample) -> Any:
        count, method = len(sample.owner), self.landmarks
        if not isinstance(method, str):
            return np.arange(count)[np.asarray(method)] if self._precomputed else None
        if self.n_components > count:
            message = f"n_components > n_samples, so all {count} rows are landmarks."
            warnings.warn(message, stacklevel=2)
        if method == "uniform":
            random = check_random_state(0 if self.random_state is None else self.random_state)
            return random.permutation(count)[: self.n_components]
        if method == "pivoted":
            K, seed = self._gram(sample), seed_of(self.random_state)
            with serial_blas():
                factor = low_rank.factorise(K, sample.weights, self.n_components, seed=seed)
            return sample.rows[factor.pivots if len(factor.pivots) else [0]]
        return None

    def _placed(self, sample: Sample) -> Any:
        kernel: Kernel = self.kernel_
        if not isinstance(self.landmarks, str):
            return snapshot(kernel._given(self.landmarks))
        if not kernel._on_vectors:
            raise ValueError("k-means needs a kernel on vectors. Use landmarks='pivoted'.")
        some = slice(max(KMEANS_ROWS, 10 * self.n_components))
        seed = seed_of(self.random_state)
        return kmeans(sample.X[some], sample.weights[some], self.n_components, seed)

    @property
    def _n_features_out(self) -> int:
        return len(self.normalization_)

    def transform(self, X: Any) -> np.ndarray:
        """The features."""
        with limited(self.n_jobs):
            return self._evaluate(X)


def _inverse_root(K: np.ndarray) -> np.ndarray:
    """K^-1/2 on the directions that are not rounding, so that equal landmarks do no harm."""
    values, vectors = linalg.eigh(K)
    if values[0] < -1e-6 * values[-1]:
        message = "The kernel is indefinite on the landmarks, so only its positive part is kept."
        warnings.warn(message, PositiveSpectrumWarning, stacklevel=2)
    sound = values > max(1e-13 * values[-1], 0.0)
    return vectors[:, sound] / np.sqrt(values[sound]) @ vectors[:, sound].T
