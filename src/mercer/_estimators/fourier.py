"""An explicit feature map for a stationary kernel, from its Fourier transform."""

import dataclasses
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    _fit_context,
)
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from mercer._base import resolve
from mercer._base.inputs import check_patterns, seed_of
from mercer._base.machine import KERNEL_CONSTRAINTS
from mercer._base.parameters import parameters
from mercer._base.sample import merge
from mercer._engine.memory import require_memory
from mercer._engine.patterns import typical_row
from mercer.kernels import Kernel


@parameters
class RandomFourierFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sines and cosines whose inner product estimates k(x, y) = E cos <w, x - y> without bias.

    The frequencies w are drawn from the kernel's Fourier transform (Bochner's theorem). The error
    falls as 1 / sqrt(n_components).

    Parameters
    ----------
    kernel : "rbf", "laplacian", or a Gaussian, Laplacian or Matern object
    gamma : float, "scale", or one for each feature
        The parameter of a named kernel.
    n_components : int
    random_state : int or RandomState
        None is the same as 0.

    Attributes
    ----------
    random_weights_ : (features, components)
    random_offset_ : (components,)
    kernel_ : Kernel

    Examples
    --------
    >>> F = RandomFourierFeatures(n_components=20000).fit_transform([[0], [1]])
    >>> (F @ F.T).round(1)
    array([[1. , 0.4],
           [0.4, 1. ]])

    References
    ----------
    Rahimi and Recht, Random features for large-scale kernel machines, NIPS (2007).
    """

    kernel: Any = dataclasses.field(default="rbf", kw_only=False)
    gamma: Any = 1.0
    n_components: int = 100
    random_state: Any = None

    _parameter_constraints = {
        "kernel": [StrOptions({"rbf", "laplacian"}), Kernel],
        "gamma": KERNEL_CONSTRAINTS["gamma"],
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "random_weights_")

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the frequencies. y is ignored."""
        self.__dict__.pop("random_weights_", None)  # A fit that fails leaves it unfitted.
        X = check_patterns(self, X, vectors=True, reset=True)
        sample, count = merge(X, None, np.ones(X.shape[0])), self.n_components
        if isinstance(self.kernel, str):
            self.kernel_ = resolve.by_name(self.kernel, sample, gamma=self.gamma)
        else:
            self.kernel_ = resolve.own_copy(self)
        self.kernel_(X[:1])  # It checks its parameters.
        require_memory(16 * X.shape[1] * count, "These frequencies")
        random = np.random.RandomState(seed_of(self.random_state))
        frequencies = self.kernel_._frequencies(random, ((count + 1) // 2, X.shape[1]))
        # Each frequency serves twice, a quarter turn apart, which lowers the variance.
        phases = random.uniform(0, 2 * np.pi, (len(frequencies), 1)) + np.array([0, np.pi / 2])
        self.random_weights_ = np.repeat(frequencies, 2, axis=0)[:count].T.copy()
        self.random_offset_ = phases.ravel()[:count]
        self._origin = typical_row(sample.X)
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.random_offset_)

    def transform(self, X: Any) -> np.ndarray:
        """The features. Angles are measured from amid the training rows, to keep their digits."""
        check_is_fitted(self)
        X, W = check_patterns(self, X, vectors=True, reset=False), self.random_weights_
        require_memory(8 * X.shape[0] * W.shape[1], "These features")
        angles = X @ W - self._origin @ W if sparse.issparse(X) else (X - self._origin) @ W
        angles += self.random_offset_
        np.cos(angles, out=angles)
        angles *= np.sqrt(2 / W.shape[1])
        return angles
