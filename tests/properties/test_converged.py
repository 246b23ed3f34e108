"""A fit that says it has converged is close, by a gap computed here from the dense Gram matrix."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import coefficients, gaussian, svc_certificate
from scipy.special import expit, xlogy
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from support import KINDS, blobs, seeds, standardise, untidy

import mercer as m

kinds = pytest.mark.parametrize("kind", KINDS)
kernels = st.sampled_from(["rbf", "linear"])
prices = st.sampled_from([0.1, 100.0, 1e4, 1e6])
few = settings(max_examples=8)


def gram(X, kernel):
    return X @ X.T if kernel == "linear" else gaussian(X, X, 1.0)


def assert_close(model, primal, dual, tol, rounding=1e-9):
    assert model.certificate_.converged
    assert -rounding - 1e-6 * abs(primal) <= primal - dual <= 10 * tol * abs(primal) + rounding


@pytest.mark.parametrize("C", [1e4, 1e6, 1e9, 1e15])
def test_a_large_c_on_few_rows(C):
    X, y = make_moons(60, noise=0.2, random_state=0)
    X = standardise(X)
    model = m.SVC(C=C, gamma=1).fit(X, y)
    assert_close(model, *svc_certificate(model, gaussian(X, X, 1), y, C)[1:], 1e-3)


@given(seeds)
def test_ten_separable_points(seed):
    X = np.random.default_rng(seed).uniform(-3, 3, (10, 2))
    y = X[:, 0] > np.median(X[:, 0])
    model = m.SVC(C=1e4, kernel="linear").fit(X, y)
    assert_close(model, *svc_certificate(model, X @ X.T, y, 1e4)[1:], 1e-3)


@kinds
@few
@given(seeds, kernels, prices, st.sampled_from([60, 400]))
def test_svc(kind, seed, kernel, C, count):
    X, y, _ = untidy(seed, kind, count)
    model = m.SVC(C=C, kernel=kernel, gamma=1).fit(X, y)
    assert_close(model, *svc_certificate(model, gram(X, kernel), y, C)[1:], 1e-3)


@pytest.mark.filterwarnings("ignore:specified nu")
@kinds
@few
@given(seeds, kernels, st.sampled_from([0.05, 0.15, 0.6]))
def test_nu_svc(kind, seed, kernel, nu):
    X, y, _ = untidy(seed, kind, 60)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = m.NuSVC(nu=nu, kernel=kernel, gamma=1).fit(X, y)
    if not model.certificate_.converged:
        assert "Raise nu" in model.certificate_.reason
        return
    total = np.abs(model.dual_coef_).sum()
    C = total / min(nu * 60, 2 * np.bincount(y).min())
    assert_close(model, *svc_certificate(model, gram(X, kernel), y, C * (1 + 1e-12))[1:], 1e-3)


@kinds
@few
@given(seeds, kernels, prices, st.sampled_from([1e-3, 1, 1e3]))
def test_regression(kind, seed, kernel, C, unit):
    X, _, y = untidy(seed, kind, 60)
    K, y, C = gram(X, kernel), unit * y, unit * C

    def objectives(model):
        a = coefficients(model, 60)
        return a, a @ K @ a / 2, np.abs(y - K @ a - model.intercept_)

    a, half, errors = objectives(
        model := m.SVR(C=C, epsilon=unit / 5, kernel=kernel, gamma=1).fit(X, y)
    )
    primal = half + C * (errors - unit / 5).clip(0).sum()
    assert_close(model, primal, y @ a - unit / 5 * np.abs(a).sum() - half, 1e-3)
    a, half, errors = objectives(model := m.NuSVR(C=C, nu=0.3, kernel=kernel, gamma=1).fit(X, y))
    losses = (0.3 * 60 * tube + (errors - tube).clip(0).sum() for tube in [0, *errors])
    assert_close(model, half + C * min(losses), y @ a - half, 1e-3, 1e-9 * C * C)


@pytest.mark.filterwarnings("ignore:The rows surround")
@kinds
@few
@given(seeds, kernels, st.sampled_from([0.05, 0.5, 0.9]), st.sampled_from([0, 0.01, 1]))
def test_one_class(kind, seed, kernel, nu, shift):
    X = standardise(untidy(seed, kind)[0]) + shift
    model = m.OneClassSVM(nu=nu, kernel=kernel, gamma=1).fit(X)
    a, K, rho = coefficients(model, 90), gram(X, kernel), model.offset_[0]
    primal = a @ K @ a / 2 - nu * 90 * rho + (rho - K @ a).clip(0).sum()
    assert_close(model, primal, -a @ K @ a / 2, 1e-3, 1e-7)
    assert (model.predict(X) < 0).sum() <= nu * 90


@kinds
@few
@given(seeds, kernels, st.sampled_from([1e-6, 1e-2, 10.0]), st.sampled_from(["cholesky", "cg"]))
def test_ridge(kind, seed, kernel, alpha, solver):
    X, _, y = untidy(seed, kind)
    y = X @ [1, 2, 3] if kernel == "linear" else y  # Nearly no error is left to be relative to.
    K, model = gram(X, kernel), m.KernelRidge(alpha, kernel=kernel, gamma=1, solver=solver)
    a = model.fit(X, y).dual_coef_
    primal = ((y - K @ a) ** 2).sum() + alpha * a @ K @ a
    assert_close(model, primal, alpha * (2 * y @ a - a @ K @ a - alpha * a @ a), 1e-6, 1e-12)


@kinds
@few
@given(seeds, kernels, st.sampled_from([1e-3, 1.0]))
def test_other_losses(kind, seed, kernel, alpha):
    X, labels, y = untidy(seed, kind, 60)
    X, labels, y = (a[np.unique(X, axis=0, return_index=True)[1]] for a in (X, labels, y))

    def parts(model):
        f = model.function_
        rows = [np.flatnonzero((centre == X).all(axis=1))[0] for centre in f.centers]
        a, K = f.coef[np.argsort(rows)], gram(X, kernel)
        return a, a @ K @ a, K @ a + f.intercept

    options = {"kernel": kernel, "gamma": 1}
    a, norm, f = parts(model := m.RepresenterRegressor("quantile", alpha, **options).fit(X, y))
    assert_close(model, np.abs(y - f).sum() / 2 + alpha * norm, alpha * (2 * y @ a - norm), 1e-5)
    a, norm, f = parts(model := m.RepresenterRegressor("huber", alpha, **options).fit(X, y))
    pull = (y - f).clip(-1, 1)
    dual = 2 * pull @ y - pull @ pull - pull @ gram(X, kernel) @ pull / alpha
    assert_close(model, pull @ (2 * (y - f) - pull) + alpha * norm, dual, 1e-5)
    if len(set(labels)) == 2:
        C = 1 / alpha
        a, norm, f = parts(model := m.KernelLogisticRegression(C, **options).fit(X, labels))
        p, q = expit(f), expit(-f)
        dual = (
            -C * (xlogy(p, p) + xlogy(q, q)).sum()
            - C**2 * (labels - p) @ gram(X, kernel) @ (labels - p) / 2
        )
        assert_close(model, norm / 2 + C * np.logaddexp(0, f - 2 * labels * f).sum(), dual, 1e-5)


@kinds
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_networks_and_components(kind, alpha):
    X, _, y = untidy(0, kind)
    network = m.RBFNetworkRegressor(8, gamma=1, alpha=alpha).fit(X, y)
    H = np.c_[gaussian(X, network.centers_, 1), np.ones(90)]
    A, b = np.vstack([H, alpha**0.5 * np.eye(9)[:8]]), np.append(y, np.zeros(8))
    ours = np.append(network.function_.coef, network.function_.intercept)
    primal, best = (((A @ x - b) ** 2).sum() for x in (ours, np.linalg.lstsq(A, b)[0]))
    assert_close(network, primal, best, 1e-6)
    assert network.certificate_.duality_gap <= 1e-5 * primal
    pca, centre = m.KernelPCA(3, kernel="rbf", gamma=1).fit(X), np.eye(90) - 1 / 90
    values = np.linalg.eigvalsh(centre @ gaussian(X, X, 1) @ centre)[-3:]
    assert_close(pca, -(pca.transform(X) ** 2).sum(), -values.sum(), 1e-6)


def test_a_nu_machine_whose_every_value_is_zero_says_so():
    X, y = np.array([[0]] * 8 + [[1]] * 2), [0, 1, 0, 1, 0, 1, 0, 1, 1, 1]
    for shift in 0, 0.1:
        with pytest.warns(ConvergenceWarning, match="leave any margin"):
            assert not m.NuSVC(nu=0.5, kernel="linear").fit(X + shift, y).certificate_.converged
    with pytest.warns(UserWarning, match="surround or touch"):
        m.OneClassSVM(kernel="linear").fit(standardise(blobs(0)[0]))
    with pytest.warns(UserWarning, match="surround or touch"):
        m.OneClassSVM(nu=0.1, kernel="linear").fit([[0, 0], [1, 2], [2, 1], [3, 3]])


def test_a_tolerance_that_the_start_meets():
    assert m.SVC(tol=5).fit(*blobs(0)).certificate_.converged


@pytest.mark.parametrize(
    "model",
    [
        m.SVC(C=1e4),
        m.NuSVC(nu=0.2),
        m.NuSVR(C=100),
        m.OneClassSVM(tol=1e-9),
        m.KernelLogisticRegression(1e4),
        m.KernelLogisticRegression(1e4, n_centers=30),
        m.RepresenterRegressor("huber", 1e-4, delta=0.01),
    ],
    ids=lambda model: type(model).__name__,
)
def test_max_iter_is_never_exceeded(model):
    X, y = make_moons(300, noise=0.2, random_state=0)
    needed = model.set_params(max_iter=10**6).fit(X, y).certificate_.n_iter
    for most in {1, needed // 8 + 1, needed // 5 + 1}:
        with pytest.warns(ConvergenceWarning, match="max_iter|passes"):
            assert model.set_params(max_iter=most).fit(X, y).certificate_.n_iter <= most
