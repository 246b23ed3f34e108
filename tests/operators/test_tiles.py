"""The tuned operators against direct float64 arithmetic."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import gaussian
from scipy import sparse
from scipy.spatial.distance import cdist
from support import seeds

from mercer._data.ordering import row_ranks
from mercer._data.patterns import as_matrix
from mercer._operators import costs
from mercer._operators.cpu import layout
from mercer._operators.cpu.bounds import EXP2_ERROR
from mercer._operators.cpu.layout import Side
from mercer._operators.cpu.program import EXP2, LOG2, Program
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.embedded import Embedded
from mercer._operators.stored import MatrixOperator, RowCache
from mercer._runtime.threads import _pool_at_most, limited
from mercer.kernels import Gaussian, Laplacian, Linear, Polynomial


def powers_of_two(x, dtype, shift=0.0, operation=EXP2):
    """2^(x + shift), or another of the tiles' instructions, on the products of x with 1."""
    leaf = Linear()._formula()
    program = Program([leaf], np.array([[operation, 0, 0, 0]]), np.array([[1.0, shift]]), 1)
    operator = TiledOperator(program, Embedded(leaf, np.append(x, 1.0)[:, None]))
    if dtype == np.float32:
        side = Side(operator.col_side.data, program, operator.terms, dtype)
        operator = operator._in_float32(operator.terms, side)
    return operator.block(np.array([len(x)]), np.arange(len(x)))[0]


@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 120), (np.float64, 1000)])
def test_exp_is_accurate_and_handles_the_ends(dtype, limit):
    x = np.linspace(-limit, limit, 4096).astype(dtype).astype(float)
    np.testing.assert_allclose(powers_of_two(x, dtype), np.exp2(x), rtol=5 * np.finfo(dtype).eps)
    ends = 0, -np.inf, -1e30, -2 * limit, np.nan, 2 * limit, np.inf
    found = [powers_of_two([0.0], dtype, end)[0] for end in ends]
    np.testing.assert_array_equal(found, [1, 0, 0, 0, np.nan, np.inf, np.inf])


def test_the_bound_on_float32_rests_on_the_true_error_of_exp():
    x = np.linspace(-1, 0, 1 << 22).astype(np.float32).astype(float)
    errors = powers_of_two(x, np.float32) / np.exp2(x) - 1
    assert np.abs(errors).max() < 0.9 * EXP2_ERROR * 2.0**-24


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 4e-7), (np.float64, 1e-15)])
def test_log_is_accurate_and_handles_the_ends(dtype, rtol):
    x = np.r_[np.geomspace(1e-42, 1e19, 2048), np.linspace(0.5, 2, 2048), 0, -1].astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.log2(x.astype(float))
    found = powers_of_two(x.astype(float), dtype, operation=LOG2)
    np.testing.assert_allclose(found, expected, rtol=rtol)


@pytest.mark.parametrize(("count", "width"), [(384, 3), (517, 70), (2300, 70)])
def test_symmetry_changes_no_block_or_product(count, width, monkeypatch):
    monkeypatch.setattr(costs, "CALL", 1e6)  # So that the largest takes several bands.
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(count + 9, width)), rng.permutation(count + 9)[:count]
    exact, K = Gaussian(1 / width)._operator(X), gaussian(X[rows], X[rows], 1 / width)
    coef, slots = rng.normal(size=(count, 3)), rng.permutation(count)
    for operator, tol in (exact, 1e-12), (exact.rough(), 1e-4):
        out = np.full((count, count + 1), -7, operator.dtype)
        operator.block_into(out, slots, rows, rows)
        assert np.abs(out[slots, :-1] - K).max() < tol and (out[:, -1] == -7).all()
        product = operator.matmul(coef, rows, rows)
        assert np.abs(product - K @ coef).max() < tol
        with limited(1):
            np.testing.assert_array_equal(operator.matmul(coef, rows, rows), product)


@given(seeds, st.integers(1, 200), st.integers(1, 130), st.integers(1, 50), st.booleans())
def test_blocks_and_products_of_any_shape(seed, count, queries, width, is_sparse):
    rng = np.random.default_rng(seed)
    X, Q = (rng.normal(size=(n, width)) for n in (count, queries))
    if is_sparse:
        X, Q = (Z * (rng.random(Z.shape) < 0.1) for Z in (X, Q))
    kernel = Gaussian(0.1) * Laplacian(0.05) + 0.5 * Polynomial(2, 0.1, 1.0)
    expected = gaussian(Q, X, 0.1) * np.exp(-0.05 * cdist(Q, X, "cityblock"))
    expected += 0.5 * (0.1 * Q @ X.T + 1) ** 2
    operator = kernel._operator(as_matrix(sparse.csr_array(X) if is_sparse else X))
    assert isinstance(operator, TiledOperator)
    coef = rng.normal(size=(count, 3)) * (rng.random((count, 3)) < 0.5)
    for precision, tol in (operator, 1e-12), (operator.rough(), 1e-4):
        cross = precision.against(Q)
        np.testing.assert_allclose(cross.block(), expected, atol=tol)
        for a in coef, coef[:, 0], sparse.csc_array(coef):
            np.testing.assert_allclose(cross.matmul(a), expected @ a, atol=10 * tol)


@pytest.mark.parametrize(
    ("gap", "dtype", "method"),
    [
        (1, np.float32, layout.EXPANDED),
        (1e2, np.float32, layout.SQUARES),
        (1e5, np.float64, layout.SQUARES),
        (1e9, np.float64, layout.SQUARES),
    ],
)
def test_precision_follows_the_spread_of_the_data(gap, dtype, method):
    X = np.random.default_rng(0).normal(size=(300, 4)) + 1e4
    X[::2, 0] += gap
    rough = Gaussian(0.5)._operator(X).rough()
    assert (rough.dtype, rough.terms[0].method) == (dtype, method)
    assert np.abs(rough.block() - gaussian(X, X, 0.5)).max() <= max(3 * rough.error, 1e-14)
    assert rough.error < 2e-5


def test_wide_sparse_distances_do_not_cancel():
    X = sparse.random_array((80, 400_000), density=2e-5, format="lil", random_state=0)
    X[:, 7] = 1.7e9 + np.arange(80)[:, None] / 4
    X = X.tocsr()
    used = X[:, np.unique(X.indices)].toarray()
    assert Gaussian()._operator(X).terms[0].is_sparse
    np.testing.assert_allclose(Gaussian(0.3)(X), gaussian(used, used, 0.3), atol=1e-14)
    np.testing.assert_allclose(Laplacian(1)(X), np.exp(-cdist(used, used, "cityblock")), atol=1e-14)


def test_float32_is_refused_when_it_would_overflow_or_vanish():
    X = np.random.default_rng(0).normal(size=(100, 3))
    for scale in 1e-25, 1e25:
        assert Gaussian(scale**-2)._operator(X * scale).rough().dtype == np.float64
    assert (Linear() + 1)._operator(X * 1e25).rough().dtype == np.float64


def test_products_have_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    operator, coef = Gaussian(0.1)._operator(rng.normal(size=(3000, 9))), rng.normal(size=3000)
    for each in operator, operator.rough():
        with limited(1):
            alone = each.matmul(coef)
        with _pool_at_most(3):  # Whatever the number of cores.
            np.testing.assert_array_equal(each.matmul(coef), alone)


@given(seeds, st.sampled_from([0.0001, 0.05, 10]))
def test_the_row_cache_changes_no_product(seed, megabytes):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 3))
    K = X @ X.T
    cache = RowCache(MatrixOperator(K), megabytes)
    for _ in range(8):
        rows, cols = (rng.permutation(150)[: rng.integers(1, 150)] for _ in range(2))
        coef = rng.normal(size=len(cols))
        np.testing.assert_allclose(
            cache.matmul(coef, rows, cols), K[rows][:, cols] @ coef, atol=1e-11
        )


def test_a_block_is_the_same_whichever_of_its_rows_are_cached():
    rng = np.random.default_rng(0)
    X, rows = rng.normal(size=(150, 400)), rng.permutation(150)[:90]
    cache, out = RowCache(Gaussian(1e-3)._operator(X), 1), np.zeros((90, 90))
    cache.matmul(np.ones(70), np.arange(150), rows[10:80])
    cache.block_into(out, np.arange(90)[::-1].copy(), rows, rows)
    np.testing.assert_allclose(out[::-1], gaussian(X[rows], X[rows], 1e-3), atol=1e-12)


@given(seeds, st.sampled_from([(70, 4), (3000, 1), (2500, 5), (900, 45)]), st.floats(0.02, 1))
def test_rows_are_ranked_as_numpy_ranks_them(seed, shape, density):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1, 2, size=shape) * (rng.random(shape) < density) * 0.5
    expected = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    np.testing.assert_array_equal(row_ranks(X), expected)
    np.testing.assert_array_equal(row_ranks(sparse.csr_array(X)), expected)
