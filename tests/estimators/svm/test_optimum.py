"""The five machines against an interior-point solver, LIBSVM and published figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import coefficients, gaussian, solve_qp, svc_certificate
from sklearn import svm
from support import blobs, read_csv, read_libsvm, seeds, standardise, to_unit_range, wave

import mercer
from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from mercer._solvers.qp import active_set, smo, solve

prices = st.sampled_from([0.05, 1.0, 30.0, 1000.0])
fractions = st.sampled_from([0.2, 0.5, 0.8])


@pytest.fixture(params=["chunking", "smo", "active set"], autouse=True)
def method(request, monkeypatch):
    """Each inner method must reach the optimum by itself."""
    if request.param != "chunking":
        monkeypatch.setattr(solve, "_run", lambda *_: None)
    if request.param == "active set":

        def pivot(K, box, coef, gradient, *rest):
            return active_set.pivot(K[:, : len(K)].astype(float), box, coef, gradient, *rest)

        monkeypatch.setattr(smo, "sweep", pivot)


def problem(seed, make, linear):
    X, y = make(seed, 30)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 30)
    K = X @ X.T if linear else gaussian(X, X, 0.5)
    return X, y, weights, K, {"kernel": "linear" if linear else "rbf", "gamma": 0.5, "tol": 1e-7}


def assert_certifies(model, optimum):
    certificate = model.certificate_
    assert certificate.converged
    assert certificate.dual == pytest.approx(optimum, rel=1e-5, abs=1e-7)
    assert certificate.primal == pytest.approx(optimum, rel=1e-3, abs=1e-4)


@given(seeds, prices, st.booleans())
def test_svc(seed, C, linear):
    X, y, weights, K, options = problem(seed, blobs, linear)
    s = 2.0 * y - 1
    _, minimum = solve_qp(K * np.outer(s, s), -np.ones(30), s, [0], np.zeros(30), C * weights)
    assert_certifies(SVC(C=C, **options).fit(X, y, weights), -minimum)


@given(seeds, prices, st.booleans(), st.sampled_from([0.0, 0.1, 0.7]))
def test_svr(seed, C, linear, epsilon):
    X, y, weights, K, options = problem(seed, wave, linear)
    P, q, s = np.block([[K, -K], [-K, K]]), np.r_[epsilon - y, epsilon + y], np.repeat([1, -1], 30)
    _, minimum = solve_qp(P, q, s, [0], np.zeros(60), C * np.tile(weights, 2))
    assert_certifies(SVR(C=C, epsilon=epsilon, **options).fit(X, y, weights), -minimum)


@given(seeds, st.sampled_from([0.05, 1.0, 30.0]), st.booleans(), fractions)
def test_nu_svr(seed, C, linear, nu):
    X, y, weights, K, options = problem(seed, wave, linear)
    sums, totals = [np.repeat([1, -1], 30), np.ones(60)], [0, C * nu * weights.sum()]
    P, upper = np.block([[K, -K], [-K, K]]), C * np.tile(weights, 2)
    _, minimum = solve_qp(P, np.r_[-y, y], sums, totals, np.zeros(60), upper)
    assert_certifies(NuSVR(C=C, nu=nu, **options).fit(X, y, weights), -minimum)


@given(seeds, st.sampled_from([0.3, 0.6]))
def test_nu_svc(seed, nu):
    X, y, weights, K, options = problem(seed, blobs, False)
    s, total = 2.0 * y - 1, nu * weights.sum()
    P = K * np.outer(s, s)
    _, minimum = solve_qp(P, np.zeros(30), [s, s * s], [0, total], np.zeros(30), weights)
    model = NuSVC(nu=nu, **options).fit(X, y, weights)
    a = coefficients(model, 30)
    C = np.abs(a).sum() / total
    assert a @ K @ a / 2 / C**2 == pytest.approx(minimum, rel=1e-5, abs=1e-9)
    certificate = model.certificate_
    expected = certificate.kkt_violation, certificate.primal, certificate.dual
    assert svc_certificate(model, K, y, C * weights) == pytest.approx(expected, abs=1e-7, rel=1e-6)


@given(seeds, fractions)
def test_one_class(seed, nu):
    X, _, weights, K, options = problem(seed, blobs, False)
    _, minimum = solve_qp(K, np.zeros(30), np.ones(30), [nu * weights.sum()], np.zeros(30), weights)
    model = OneClassSVM(nu=nu, **options).fit(X, sample_weight=weights)
    assert_certifies(model, -minimum)
    assert weights[model.predict(X) < 0].sum() <= nu * weights.sum()


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_attributes_match_scikit_learn_beyond_one_block(name, kernel):
    X, y = blobs(1, 750, 5, classes=3) if name.endswith("C") else wave(1, 400, 5)
    X = X + 2 * (name == "OneClassSVM")
    options = {"kernel": kernel, "coef0": 1.0, "tol": 1e-7}
    ours, theirs = (getattr(home, name)(**options).fit(X, y) for home in (mercer, svm))
    method = "predict" if name.endswith("R") else "decision_function"
    expected = getattr(theirs, method)(X)
    np.testing.assert_allclose(getattr(ours, method)(X), expected, atol=2e-3, rtol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-3, rtol=1e-4)
    if kernel == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3, rtol=1e-4)
    if kernel == "rbf":
        np.testing.assert_array_equal(ours.support_, theirs.support_)
        np.testing.assert_array_equal(ours.n_support_, theirs.n_support_)
        np.testing.assert_array_equal(ours.support_vectors_, theirs.support_vectors_)
        np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=5e-3)


@pytest.mark.parametrize(
    ("name", "width", "tuned", "accuracies"),
    [
        ("svmguide1", 4, (2, 2), (66.925, 96.15, 96.875)),
        ("svmguide3", 22, (128, 0.125), (2.439, 12.195, 87.805)),
    ],
)
def test_the_practical_guide(name, width, tuned, accuracies, request):
    """Hsu, Chang and Lin's accuracies: raw, scaled, and scaled and tuned."""
    if "active set" in request.node.name:
        pytest.skip("the active-set method is for few free variables")
    (X, y), (X_test, y_test) = (read_libsvm(f"{name}.{part}", width) for part in ("train", "test"))
    Z, Z_test = to_unit_range(X, X_test)
    scaled = SVC(gamma="auto").fit(Z, y)
    scores = (
        SVC(gamma="auto").fit(X, y).score(X_test, y_test),
        scaled.score(Z_test, y_test),
        SVC(C=tuned[0], gamma=tuned[1]).fit(Z, y).score(Z_test, y_test),
    )
    assert 100 * np.array(scores) == pytest.approx(accuracies, abs=0.051)
    if name == "svmguide1":
        assert scaled.certificate_.dual == pytest.approx(507.307, rel=1e-5)
        assert abs(scaled.intercept_[0]) == pytest.approx(2.627, rel=5e-4)
        assert abs(len(scaled.support_) - 630) <= 2


@pytest.mark.parametrize(
    ("C", "count", "margin"), [(0.01, 102, 1.1000), (1, 7, 0.48623), (np.inf, 3, 0.33840)]
)
def test_margins_between_penguins(C, count, margin):
    columns = ["bill_depth_mm", "flipper_length_mm"]
    frame = read_csv("penguins.csv").dropna(subset=columns).query("species != 'Chinstrap'")
    X, y = standardise(frame[columns].to_numpy()), frame["species"]
    model = SVC(kernel="linear", C=C, tol=1e-6).fit(X, y)
    assert abs(len(model.support_) - count) <= (2 if count > 10 else 0)
    assert model.margin_ == pytest.approx(margin, rel=5e-4)
    assert model.margin_ == pytest.approx(1 / np.linalg.norm(model.coef_))
    signs = np.where(y == "Gentoo", 1, -1)
    hinge = np.maximum(1 - signs * model.decision_function(X), 0)
    np.testing.assert_allclose(model.slack_, hinge, atol=1e-9)
    assert 0 <= model.certificate_.duality_gap + 1e-12 < 1e-4
