"""A kernel's continuous parameters are nodes of its formula, and its traits follow from that."""

import functools
import math

import numpy as np
import pytest
from support import peak_megabytes

from mercer import kernels as k
from mercer._operators.formula import parameters, traits
from mercer.kernels._radial import ChiSquared, InverseMultiquadric, Wendland
from mercer.kernels._space import Space

X = np.random.default_rng(0).random((9, 3))


class Arithmetic(k.Kernel):
    """Its profile checks its parameters, branches on one, and uses every operator on them."""

    a: float = 2
    b: float = 0.7
    order: int = 2
    quantity = "squared_distance"

    def profile(self, r2):
        assert isinstance(self.b, float) and self.a > 0
        scale = abs(-self.a) ** 2 / (3 - self.b) + 2**self.b * np.sqrt(self.a - 1) + 1 / self.b
        return sum((1 + r2 * scale) ** -(n + self.b) for n in range(self.order))


CASES = [
    (k.Linear(), []),
    (k.Gaussian(1), ["gamma"]),
    (k.Laplacian(np.float32(0.5)), ["gamma"]),
    (k.Polynomial(3, 0.5, 2), ["gamma", "coef0"]),
    (k.Sigmoid(0.3, -0.2), ["gamma", "coef0"]),
    *((k.Matern(nu, 1.3), ["length_scale"]) for nu in (0.5, 0.8, 1.5, 2.5, math.inf)),
    *((kind(0.4), ["gamma"]) for kind in (ChiSquared, InverseMultiquadric, Wendland)),
    (Arithmetic(), ["a", "b"]),
    (
        (2 * k.Gaussian(0.5).on([0, 1]) + k.Matern(1.5, 2.0) ** 2).normalized(),
        ["k1__k1__k1__value", "k1__k1__k2__k1__gamma", "k1__k2__k1__length_scale"],
    ),
]


@pytest.mark.parametrize(("kernel", "paths"), CASES, ids=lambda case: type(case).__name__)
def test_every_parameter_is_a_node(kernel, paths):
    space = Space(kernel, X)
    assert [axis.name for axis in space.axes] == sorted(paths)
    assert set(parameters(space.at(space.start, traced=True)._formula())) == set(paths)


class Hidden(k.Kernel):
    """`math` leaves no trail: a is wholly hidden from the formula, and b partly."""

    a: float = 2.0
    b: float = 0.7
    quantity = "squared_distance"

    def profile(self, r2):
        return self.b * np.arctan(1 / (1 + r2 * math.log(self.a) * math.sqrt(self.b)))


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        (Arithmetic(), (9, 3)),
        (Hidden() + k.Gaussian(), (9, 3)),
        (k.Subsequence(2, 1.0), None),  # At its bound.
        (k.Matern(0.5, np.linspace(2, 9, 40)) * k.Polynomial(2, np.full(40, 0.01)), (333, 40)),
        (k.Laplacian(np.linspace(0.01, 0.1, 70)).normalized() + k.Linear(), (700, 70)),
    ],
    ids=["arithmetic", "hidden", "bounded", "strips", "threads"],
)
def test_the_slope_along_a_direction(kernel, shape):
    random = np.random.default_rng(1)
    X = random.poisson(1, shape) * 1.0 if shape else np.array(["abab", "ba", "aabb"], object)
    space, W = Space(kernel, X), random.random((len(X),) * 2)
    step = -1e-7 * random.random(len(space.start))
    change = ((W + W.T) * (space.at(space.start + step)(X) - kernel(X))).sum()
    assert space.gradient(space.start, X, W + W.T) @ step == pytest.approx(change, rel=1e-4)


def test_the_gradient_needs_no_array_of_derivatives():
    X, W = np.random.default_rng(0).normal(size=(1000, 50)), np.ones((1000, 1000))
    space = Space(2.0 * k.Matern(1.5, np.ones(50)), X)
    space.gradient(space.start, X[:99], W[:99, :99].copy())
    assert peak_megabytes(lambda: space.gradient(space.start, X, W)) < W.nbytes / 2e6


class Stateful(k.Kernel):
    degree: float = 2
    quantity = "inner_product"

    @functools.cached_property
    def factors(self):
        return np.random.default_rng().random(self.degree)

    def profile(self, dot):
        return sum(self.factors[n] * dot ** (n + 1) for n in range(self.degree))


def test_a_profile_sees_the_kernel_itself():
    kernel, dot = Stateful(), X @ X.T
    np.testing.assert_allclose(kernel(X), kernel.factors[0] * dot + kernel.factors[1] * dot**2)


@pytest.mark.parametrize(
    ("kernel", "is_psd", "decreasing"),
    [
        (3 * k.Matern() ** 2 + 1, True, True),
        (k.Laplacian().on([0]).normalized(), True, True),
        (k.Linear().on([0]).normalized(), True, False),
        (k.Gaussian() * k.Linear(), True, False),
        (k.Gaussian() + -1, None, False),
        (-2 * k.Gaussian(), False, False),
        (-2 * k.Sigmoid(), None, False),
        (k.Sigmoid().normalized() ** 1, False, False),
        (k.Sigmoid() ** 2, None, False),
        (0 * k.Sigmoid(), None, False),
        (Wendland() + k.Gaussian(), None, True),
    ],
)
def test_traits_follow_from_the_formula(kernel, is_psd, decreasing):
    assert kernel.is_psd is is_psd
    assert traits(kernel._formula()).decreasing == decreasing


def test_a_trait_needs_no_valid_width():
    assert (k.Gaussian(None) + 1).is_psd
