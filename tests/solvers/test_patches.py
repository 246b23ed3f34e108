"""Ridge by patches, against the dense matrix that it stands for."""

import numpy as np
import pytest

from mercer._solvers.linear import patches
from mercer.kernels import Laplacian

RANDOM = np.random.default_rng(0)
KERNEL, ALPHA = Laplacian(0.4), 0.03
X, QUERIES = RANDOM.standard_t(4, (400, 3)), RANDOM.standard_t(4, (50, 3))
Y, WEIGHTS = np.sin(X[:, :2]) + RANDOM.normal(0, 0.1, (400, 2)), RANDOM.uniform(0.2, 3, 400)


def shares(cells, K):
    found = np.zeros((K.shape[0], cells.count))
    for cell, rows, own in cells.shares(K):
        found[rows, cell] = own
    return found


@pytest.fixture(params=[(400, 1e9), (0, 1e9), (0, 0)], ids=["exact", "kept", "recomputed"])
def small_patches(request, monkeypatch):
    sizes = {"_PATCH": 60, "_LANDMARKS": 30}
    for name, value in (
        sizes | dict(zip(("MOST_EXACT", "_KEPT"), request.param, strict=True))
    ).items():
        monkeypatch.setattr(patches, name, value)
    return 1 if request.param[0] else 8


def test_predictions_and_leave_one_out_are_those_of_the_dense_model(small_patches):
    K = KERNEL._operator(X)
    found, left_out, certificate = patches.solve(K, Y, WEIGHTS, ALPHA)
    assert found.cells.count == small_patches and certificate.converged
    own, size = np.empty(400, int), 400 // small_patches
    for cell in range(small_patches):
        own[found.piece(cell)[0][-size:]] = cell
    Z = X[found.piece(0)[0][:-size]]  # The landmarks.

    def covariance(A, owner):
        through = KERNEL(A, Z) @ np.linalg.solve(KERNEL(Z), KERNEL(Z, X)) if len(Z) else 0.0
        return np.where(owner[:, None] == own, KERNEL(A, X), through)

    G = covariance(X, own)
    A, asked = G + np.diag(ALPHA / WEIGHTS), K.against(QUERIES)
    expected = sum(
        share[:, None] * covariance(QUERIES, np.array([cell])) @ np.linalg.solve(A, Y)
        for cell, share in enumerate(shares(found.cells, asked).T)
    )
    np.testing.assert_allclose(found.values(asked), expected, atol=1e-9)
    for row in range(0, 400, 57):
        rest = np.arange(400) != row
        refit = G[row, rest] @ np.linalg.solve(A[np.ix_(rest, rest)], Y[rest])
        np.testing.assert_allclose(left_out[row], refit, atol=1e-9)
    units = np.arange(400) % 7
    out = (units == 3) & (own == own[3])
    refit = G[np.ix_(out, ~out)] @ np.linalg.solve(A[np.ix_(~out, ~out)], Y[~out])
    together = patches.solve(K, Y, WEIGHTS, ALPHA, units).left_out
    np.testing.assert_allclose(together[out], refit, atol=1e-9)


def test_a_few_distinct_rows_are_fitted_by_their_means(small_patches):
    bits = (X[:, :2] > 0) * 1.0
    K = KERNEL._operator(bits)
    found = patches.solve(K, Y, np.ones(400), 1e-3).function
    means = [Y[(bits == row).all(axis=1)].mean(axis=0) for row in bits[:20]]
    np.testing.assert_allclose(found.values(K.against(bits[:20])), means, atol=1e-3)


def test_predictions_have_no_seams(small_patches):
    K = KERNEL._operator(X)
    function = patches.solve(K, Y, WEIGHTS, ALPHA).function
    steps = []
    for count in 2001, 20_001:
        line = K.against(np.linspace([-2, -1, -2], [2, 1, 1.5], count))
        steps.append(np.abs(np.diff(function.values(line), axis=0)).max())
    assert shares(function.cells, line).any(axis=0).sum() >= min(small_patches, 3)
    assert steps[1] < 0.15 * steps[0]  # A jump would not shrink with the steps.


@pytest.mark.parametrize("alpha", [1e-1, 1e-3, 1e-9])
def test_float32_changes_nothing_that_matters(small_patches, alpha, monkeypatch):
    K = KERNEL._operator(X)
    exact = patches.solve(K, Y, WEIGHTS, alpha)
    monkeypatch.setattr(patches, "_FEWEST_ROUGH", 0)
    quick, asked = patches.solve(K, Y, WEIGHTS, alpha), K.against(QUERIES)
    assert quick.certificate.converged
    np.testing.assert_allclose(
        quick.function.values(asked), exact.function.values(asked), atol=1e-3
    )
    np.testing.assert_allclose(quick.left_out, exact.left_out, atol=1e-3)
    assert np.array_equal(quick.left_out, exact.left_out) == (alpha < 1e-6)
