"""Kernels on vectors, dense or sparse: each is a quantity and a profile."""

import copy
import math
from numbers import Real
from typing import Any, cast

import numpy as np
from scipy import sparse, special

from mercer._data.patterns import Matrix, Patterns, as_matrix, typical_row
from mercer._operators.formula import Call, Formula, Quantity, Values
from mercer._operators.generic import make_operator
from mercer._operators.operator import Operator
from mercer._operators.parameters import Parameter
from mercer.kernels._features import count_monomials, monomial_names, monomials
from mercer.kernels._kernel import Kernel, Widths
from mercer.kernels._views import View, column_names, vectors_like, whole

# Up to this many monomials, products through explicit features beat tiles of kernel values.
_FEW_MONOMIALS = 64


class WithGamma(Kernel):
    """A kernel whose quantity is scaled by `gamma`: one number, or one for each feature."""

    def _declared(self, view: View = whole) -> Formula:
        gamma = np.asarray(self.gamma)
        holds = gamma.dtype.kind in "iuf" and gamma.ndim <= 1
        holds = holds and bool(((gamma >= 0) & (gamma < np.inf)).all())
        self._require(holds, "gamma", "a non-negative number, or one for each feature")
        if gamma.ndim == 0:
            return super()._declared(view)
        factors = gamma if self.quantity == "manhattan_distance" else np.sqrt(gamma)

        def embedding(stored: Patterns) -> Any:
            vectors = vectors_like(stored, view)
            X = vectors(stored)
            self._require(len(gamma) == X.shape[1], "gamma", f"{X.shape[1]} values, one a feature")
            # Scaling rounds, so distances are first freed of any large offset.
            centred = self.quantity != "inner_product" and not sparse.issparse(X)
            centre = typical_row(X) if centred else None
            return lambda Z: _scaled(vectors(Z), centre, factors)

        unit = copy.copy(self)
        unit.gamma = 1.0
        assert self.quantity is not None
        quantity = Quantity(self.quantity, embedding, unit.profile, Parameter(self, "gamma"))
        return cast(Formula, unit.profile(quantity))


def _scaled(X: Matrix, centre: np.ndarray | None, factors: np.ndarray) -> Matrix:
    return as_matrix((X if centre is None else X - centre) * factors)


class Linear(Kernel):
    """The inner product, k(x, y) = <x, y>.

    Examples
    --------
    >>> Linear()([[1, 2]], [[3, 4]])
    array([[11.]])
    """

    quantity = "inner_product"
    is_psd = True

    def profile(self, dot: Values) -> Values:
        return dot


class Cosine(Kernel):
    """The cosine of the angle, k(x, y) = <x, y> / (|x| |y|), or 0 for a zero vector.

    Examples
    --------
    >>> Cosine()([[3, 4]], [[5, 0]])
    array([[0.6]])
    """

    is_psd = True
    _on_vectors = True

    def _declared(self, view: View = whole) -> Formula:
        return Linear().normalized()._formula(view)


class Polynomial(WithGamma):
    """All products of up to `degree` features, k(x, y) = (gamma <x, y> + coef0)^degree.

    Parameters
    ----------
    degree : int
    gamma : float, or one for each feature
    coef0 : float
        The weight of the lower degrees. The kernel is indefinite if it is negative.

    Examples
    --------
    >>> Polynomial(degree=2, gamma=1, coef0=0)([[1, 2]], [[3, 4]])
    array([[121.]])
    """

    degree: int = 3
    gamma: Widths = 1.0
    coef0: float = 1.0
    quantity = "inner_product"

    @property
    def is_psd(self) -> bool:
        whole = isinstance(self.degree, Real) and float(self.degree).is_integer()
        return whole and bool(self.coef0 >= 0 or self.degree == 0)

    def profile(self, dot: Values) -> Values:
        self._require_number("degree")
        self._require(0 <= self.degree <= 1000, "degree", "from 0 to 1000")
        self._require_number("coef0")
        return (self.gamma * dot + self.coef0) ** float(self.degree)

    def features(self, X: Patterns, *, like: Patterns | None = None) -> Matrix:
        degree = self._whole_degree()
        self._require_like(X, like)
        return monomials(as_matrix(X) * np.sqrt(self.gamma), degree, self.coef0)

    def feature_names(self, X: Patterns) -> list[str]:
        return monomial_names(column_names(X), self._whole_degree(), self.coef0)

    def _whole_degree(self) -> int:
        self._formula()
        self._require(float(self.degree).is_integer(), "degree", "whole for features to exist")
        self._require(self.is_psd, "coef0", "non-negative for features to exist")
        return int(self.degree)

    def _operator(self, X: Patterns) -> Operator:
        operator = super()._operator(X)
        size = count_monomials(X.shape[1], int(self.degree), self.coef0) if self.is_psd else np.inf
        if max(size, self.degree) > _FEW_MONOMIALS or not np.isfinite(operator.diag).all():
            return operator
        vectors = vectors_like(X, whole)
        explicit = Quantity("inner_product", lambda _: lambda Z: self.features(vectors(Z)))
        return make_operator(explicit, X)


class Sigmoid(WithGamma):
    """k(x, y) = tanh(gamma <x, y> + coef0), which is not positive semi-definite.

    Parameters
    ----------
    gamma : float, or one for each feature
    coef0 : float

    Examples
    --------
    >>> Sigmoid(gamma=0.5, coef0=0)([[1.0]]).round(4)
    array([[0.4621]])
    """

    gamma: Widths = 1.0
    coef0: float = 0.0
    quantity = "inner_product"
    is_psd = False

    def profile(self, dot: Values) -> Values:
        self._require_number("coef0")
        return np.tanh(self.gamma * dot + self.coef0)


class Gaussian(WithGamma):
    """The radial basis function, k(x, y) = exp(-gamma |x - y|^2).

    Parameters
    ----------
    gamma : float, or one for each feature

    Examples
    --------
    >>> Gaussian(gamma=1)([[1.7e9]], [[1.7e9 + 1]]).round(6)
    array([[0.367879]])
    """

    gamma: Widths = 1.0
    quantity = "squared_distance"
    is_psd = _decreasing = True

    def profile(self, r2: Values) -> Values:
        return np.exp(-self.gamma * r2)

    def _frequencies(self, random: np.random.RandomState, shape: tuple[int, int]) -> np.ndarray:
        return random.normal(size=shape) * np.sqrt(2 * np.asarray(self.gamma))


class Laplacian(WithGamma):
    """k(x, y) = exp(-gamma |x - y|_1), with the Manhattan distance.

    Parameters
    ----------
    gamma : float, or one for each feature

    Examples
    --------
    >>> Laplacian(gamma=0.5)([[0, 0]], [[1, 1]]).round(4)
    array([[0.3679]])
    """

    gamma: Widths = 1.0
    quantity = "manhattan_distance"
    is_psd = _decreasing = True

    def profile(self, r: Values) -> Values:
        return np.exp(-self.gamma * r)

    def _frequencies(self, random: np.random.RandomState, shape: tuple[int, int]) -> np.ndarray:
        return random.standard_cauchy(shape) * np.asarray(self.gamma)


class Matern(Kernel):
    """A kernel of chosen smoothness, k(x, y) = 2^(1 - nu) t^nu K_nu(t) / Gamma(nu).

    Here t = sqrt(2 nu) |x - y| / length_scale, and K_nu is a modified Bessel function.

    Parameters
    ----------
    nu : float
        0.5, 1.5, 2.5 and infinity (the Gaussian) have closed forms, which are much faster.
    length_scale : float

    Examples
    --------
    >>> Matern(nu=0.5, length_scale=2)([[0]], [[2]]).round(4)
    array([[0.3679]])

    References
    ----------
    Rasmussen and Williams, Gaussian Processes for Machine Learning (2006), section 4.2.
    """

    nu: float = 1.5
    length_scale: float = 1.0
    quantity = "squared_distance"
    is_psd = _decreasing = True

    def profile(self, r2: Values) -> Values:
        self._require_number("length_scale", above=0)
        if self.nu == math.inf:
            return np.exp(r2 * (-0.5 / self.length_scale**2))
        self._require_number("nu", above=0)
        self._require(self.nu <= 30, "nu", "at most 30, or infinite")
        # As a plain float, nu is no parameter of the formula: it chooses which formula that is.
        t = np.sqrt(r2 * (2 * float(self.nu) / self.length_scale**2))
        if self.nu == 0.5:
            return np.exp(-t)
        if self.nu == 1.5:
            return (1 + t) * np.exp(-t)
        if self.nu == 2.5:
            return (1 + t * (1 + t / 3)) * np.exp(-t)
        return Call(self._bessel_form, (t,)) if isinstance(t, Formula) else self._bessel_form(t)

    def _frequencies(self, random: np.random.RandomState, shape: tuple[int, int]) -> np.ndarray:
        normal = random.normal(size=shape) / self.length_scale
        if self.nu == math.inf:
            return normal
        return normal / np.sqrt(random.gamma(self.nu, 1 / self.nu, (shape[0], 1)))  # Student's t.

    def _bessel_form(self, t: np.ndarray) -> np.ndarray:
        bessel = special.kv(self.nu, t)  # It overflows only where the kernel has reached 1.
        value = 2 ** (1 - self.nu) / special.gamma(self.nu) * np.minimum(t, 1e3) ** self.nu * bessel
        return np.where(np.isinf(bessel), 1.0, value)
