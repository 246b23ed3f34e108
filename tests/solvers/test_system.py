"""The system S K S + alpha I against NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mercer._solvers.linear import ridge
from mercer._solvers.linear.conjugate import IndefiniteError
from mercer._solvers.linear.system import Factored, Iterative
from mercer.kernels import Gaussian, Laplacian, Sigmoid

RANDOM = np.random.default_rng(0)
X, ROOT, B = RANDOM.poisson(2, (60, 3)) * 1.0, RANDOM.random(60) + 0.5, RANDOM.normal(size=(60, 2))
M = Gaussian(0.3)(X) * np.outer(ROOT, ROOT) + 0.1 * np.eye(60)


@pytest.mark.parametrize("kind", [Factored, Iterative])
def test_solutions(kind):
    system = kind(Gaussian(0.3)._operator(X), ROOT, 0.1)
    np.testing.assert_allclose(system.solve(B), np.linalg.solve(M, B), atol=1e-3)


def test_the_determinant_leaves_the_factor_whole():
    system = Factored(Gaussian(0.3)._operator(X), ROOT, 0.1)
    np.testing.assert_allclose(system.log_determinant(), np.linalg.slogdet(M)[1])
    np.testing.assert_allclose(M @ system.solve(B), B)
    np.testing.assert_allclose(np.tril(system.into_inverse()), np.tril(np.linalg.inv(M)), atol=1e-9)


def test_an_indefinite_system_has_neither():
    system = Factored(Sigmoid(0.3, -2)._operator(X), ROOT, 0.1)
    for method in system.log_determinant, system.into_inverse:
        with pytest.raises(IndefiniteError):
            method()


def test_a_rough_kernel_with_a_small_alpha_takes_few_steps():
    rng = np.random.default_rng(0)
    X, weights = rng.standard_t(4, (2500, 5)), rng.integers(1, 4, 2500).astype(float)
    y = np.sin(X[:, :2]) + rng.normal(size=(2500, 2))
    A = np.exp(-0.2 * cdist(X, X, "cityblock")) + np.diag(1e-4 / weights)
    fit = ridge.solve(Laplacian(0.2)._operator(X), y, weights, 1e-4, intercept=False, solver="cg")
    assert fit.certificate.converged and fit.certificate.n_iter < 25
    assert np.abs(A @ fit.coef - y).max() < 1e-4
