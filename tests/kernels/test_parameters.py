"""A kernel's continuous parameters are nodes of its formula, and its traits follow from that."""

import functools
import math

import numpy as np
import pytest
from sklearn.base import clone

from mercer import kernels as k
from mercer._operators.formula import Call, nodes, parameters, traits
from mercer._operators.generic import make_operator
from mercer._operators.parameters import Number, Parameter
from mercer.kernels._kernel import traced
from mercer.kernels._radial import ChiSquared, InverseMultiquadric, Wendland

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


def parameter_at(kernel, path):
    owner, _, name = path.rpartition("__")
    return id(kernel.get_params()[owner] if owner else kernel), name


def replayed(number, target, value):
    if not isinstance(number, Number):
        return number
    if isinstance(number.source, Parameter):
        return value if (id(number.source.owner), number.source.name) == target else float(number)
    function, arguments = number.source
    return float(function(*(replayed(part, target, value) for part in arguments)))


@pytest.mark.parametrize(("kernel", "paths"), CASES, ids=lambda case: type(case).__name__)
def test_changing_a_node_gives_the_kernel_with_that_parameter(kernel, paths):
    found = {(id(owner), name) for owner, name in parameters(traced(kernel)._formula())}
    assert found == {parameter_at(kernel, path) for path in paths}
    for path in paths:
        formula, target = traced(kernel)._formula(), parameter_at(kernel, path)
        for node in nodes(formula):
            if isinstance(node, Call):
                node.arguments = tuple(replayed(part, target, 1.37) for part in node.arguments)
        expected = clone(kernel).set_params(**{path: 1.37})(X)
        assert not np.allclose(expected, kernel(X))
        np.testing.assert_allclose(make_operator(formula, X).block(), expected, rtol=1e-12)


def test_a_width_for_each_feature_belongs_to_the_distance():
    kernel = k.Gaussian([1.0, 2.0, 3.0])
    assert parameters(kernel._formula()) == [(kernel, "gamma")]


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
