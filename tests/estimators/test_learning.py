"""Learnt kernels and bandwidths: they find what matters, and maximise what they claim to."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV

import mercer as m
from mercer import kernels as k
from mercer import learn_kernel
from mercer._solvers import descent
from mercer._spatial.smoothing.smoother import Smoother


def needles(count, width, seed=0):
    """Only the first two features matter."""
    random = np.random.default_rng(seed)
    X = random.uniform(-2, 2, (count, width))
    return X, np.sin(2 * X[:, 0]) * X[:, 1] + random.normal(0, 0.1, count)


@pytest.mark.parametrize(
    ("model", "width", "least"),
    [
        (m.KernelRidge(kernel="rbf", gamma="learn"), 24, 0.9),
        (m.KernelRidge(0.1, kernel="laplacian", gamma="learn", n_centers=200), 8, 0.9),
        (m.SVC(gamma="learn"), 24, 0.85),
        (m.NuSVC(nu=0.2, gamma="learn"), 8, 0.85),
        (m.SVR(kernel=k.Gaussian(), gamma="learn"), 8, 0.9),
        (m.NuSVR(gamma="learn"), 8, 0.9),
        (m.KernelLogisticRegression(10, gamma="learn", n_centers=100), 8, 0.85),
        (m.RepresenterRegressor("huber", 0.1, gamma="learn"), 8, 0.9),
        (m.RBFNetworkRegressor(40, gamma="learn"), 8, 0.9),
        (m.RBFNetworkClassifier(40, gamma="learn"), 8, 0.85),
        (m.NadarayaWatson("learn"), 12, 0.8),
        (m.NadarayaWatson("learn", window="tricube", degree=1), 8, 0.9),
    ],
    ids=lambda case: type(case).__name__,
)
def test_two_features_among_many_in_any_units(model, width, least):
    X, y = needles(900, width)
    X, y = X * np.geomspace(1e-6, 1e6, width) + 5, y > 0 if is_classifier(model) else y
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > least
    weights = model.kernel_.gamma if hasattr(model, "kernel_") else model.bandwidth_**-2
    shares = weights * X.std(axis=0) ** (1 if getattr(model, "kernel", "") == "laplacian" else 2)
    assert shares[:2].min() > 3 * shares[2:].max()


@pytest.mark.slow
def test_little_is_lost_when_all_features_matter_alike():
    random = np.random.default_rng(0)
    X = random.normal(size=(1400, 10))
    y = np.sin(X.sum(axis=1) / 2) + random.normal(0, 0.2, 1400)
    grid = {"alpha": [0.01, 0.1, 1]}
    learnt = m.KernelSearchCV(m.KernelRidge(kernel="rbf", gamma="learn"), grid, 3)
    tuned = m.KernelSearchCV(m.KernelRidge(kernel="rbf"), grid | {"gamma": [0.01, 0.03, 0.1]}, 3)
    scores = [model.fit(X[:400], y[:400]).score(X[400:], y[400:]) for model in (learnt, tuned)]
    assert scores[0] > 0.96 * scores[1]


def test_a_composite_reaches_the_maximum_of_a_naive_likelihood():
    X, y = needles(90, 2)
    y = y + 2 * X[:, 1] - (y + 2 * X[:, 1]).mean()

    def loss(kernel, noise):
        A = kernel(X) + np.exp(noise) * np.eye(90)
        return 45 * np.log(y @ np.linalg.solve(A, y)) + np.linalg.slogdet(A)[1] / 2

    def made(length, factor):
        return k.Matern(2.5, length) + factor * k.Linear().on(1)

    best = optimize.minimize(lambda t: loss(made(*np.exp(t[:2])), t[2]), [0, 0, -3])
    found = learn_kernel(given := made(1.0, 1.0), X, y)
    assert optimize.minimize_scalar(lambda t: loss(found, t), bounds=(-12, 2)).fun < best.fun + 0.1
    assert given == made(1.0, 1.0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("kernel", [k.Gaussian(np.ones(4)), k.Matern(), RBF([1] * 4, (1e-9, 1e9))])
def test_a_start_far_from_the_scale_of_the_data(kernel, scale):
    X, y = needles(500, 4)
    found = learn_kernel(kernel, X[:250] * scale, y[:250] * scale)
    model = m.KernelRidge(0.01, kernel=found).fit(X[:250] * scale, y[:250])
    assert type(found) is type(kernel) and model.score(X[250:] * scale, y[250:]) > 0.7


def test_a_period_and_labels_and_strings():
    random = np.random.default_rng(0)
    t = random.uniform(0, 30, 120)
    seasons = np.array(["dry", "wet", "cold"])[(t % 3).astype(int)]
    table = pd.DataFrame({"t": t, "word": ["".join(random.choice(list("ab"), 5)) for _ in t]})
    kernel = k.Periodic(3.05).on("t") + 1.0 * k.Subsequence(2).normalized().on("word")
    found = learn_kernel(kernel, table, seasons)
    assert found.k1.k1.period == pytest.approx(3, rel=0.01) and found.k2.k1.value < 0.05


LEARNERS = [m.KernelRidge(0.1, kernel="rbf", gamma="learn"), m.NadarayaWatson("learn")]


@pytest.mark.parametrize("model", LEARNERS)
def test_awkward_tables(model):
    X, y = needles(150, 3)
    X = np.c_[X.round(1) * (X > -1), np.full(150, 0.1)]
    plain, order = clone(model).fit(X, y).predict(X), np.random.default_rng(0).permutation(150)
    assert np.corrcoef(plain, y)[0, 1] > 0.7
    np.testing.assert_array_equal(clone(model).fit(X[order], y[order]).predict(X), plain)
    np.testing.assert_allclose(
        clone(model).fit(sparse.csr_array(X), y).predict(X), plain, atol=0.02
    )
    weights = np.arange(150) % 3
    if not isinstance(model, m.NadarayaWatson):  # Its leave-one-out tells weights from copies.
        weighted = clone(model).fit(X, y, weights)
        copied = clone(model).fit(X.repeat(weights, 0), y.repeat(weights))
        np.testing.assert_allclose(weighted.predict(X), copied.predict(X), atol=1e-9)
    np.testing.assert_allclose(clone(model).fit(X, np.full(150, 7.0)).predict(X), 7, rtol=0.1)
    np.testing.assert_allclose(
        clone(model).fit(X[:, 3:], y + 7).predict(X[:, 3:]), 7 + y.mean(), rtol=0.01
    )
    wide = np.random.default_rng(0).normal(size=(260, 80))
    assert clone(model).fit(wide[:60], wide[:60, 3]).score(wide[60:], wide[60:, 3]) > 0.7


def test_a_search_learns_inside_each_fold():
    X, y = needles(90, 3)
    for model, grid in (LEARNERS[0], {"alpha": [0.01, 1]}), (m.SVR(gamma="learn"), {"C": [1, 9]}):
        ours, theirs = (
            kind(model, grid, cv=3).fit(X, y) for kind in (m.KernelSearchCV, GridSearchCV)
        )
        scores = (search.cv_results_["mean_test_score"] for search in (ours, theirs))
        np.testing.assert_allclose(*scores, atol=2e-3)
    assert list(m.KernelSearchCV(m.SVR(gamma="learn"), cv=2).fit(X, y).param_grid_) == ["C"]


def test_blocks_are_seeded(capsys):
    X, y = needles(1100, 3)
    gammas = [learn_kernel(k.Laplacian(), X, y, random_state=seed).gamma for seed in (None, 1)]
    assert learn_kernel(k.Laplacian(), X, y, random_state=0, verbose=True).gamma == gammas[0]
    assert gammas[1] != gammas[0] and "Learning the kernel" in capsys.readouterr().err


@pytest.mark.parametrize("model", LEARNERS)
def test_running_out_of_steps_is_a_warning(model, monkeypatch):
    monkeypatch.setattr(descent, "MOST_STEPS", 1)
    with pytest.warns(ConvergenceWarning, match="Learning the"):
        clone(model).fit(*needles(100, 5))


def test_the_gradient_of_the_leave_one_out_error():
    X, y = needles(200, 3)
    fit = (
        m.NadarayaWatson(1.0)
        .fit(X.round(), np.c_[y, -(y**2)].round(), 1 + np.arange(200) % 2)
        ._learnt
    )
    smoother, h = Smoother(fit.X, fit.weights, "gaussian", np.ones(3)), np.array([0.6, 0.9, 2.0])
    error, gradient = smoother.error_and_gradient(fit.Y, h, fit.left_out)
    errors = [smoother.error(fit.Y, h * np.exp(s), 0, fit.left_out) for s in 1e-7 * np.eye(3)]
    np.testing.assert_allclose(gradient, (np.array(errors) - error) / 1e-7, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: m.KernelRidge(gamma="learn").fit(X, y), "Gaussian .* not 'linear'"),
        (lambda X, y: m.OneClassSVM(gamma="learn").fit(X), "needs targets"),
        (lambda X, y: m.RandomFourierFeatures(gamma="learn").fit(X), "needs targets"),
        (lambda X, y: m.SVR(gamma="learn").fit(X * 1e200, y), "Scale the data"),
        (lambda X, y: learn_kernel(k.Linear(), X, y), "no continuous parameter"),
        (lambda X, y: learn_kernel(k.Sigmoid(), X, y), "indefinite"),
        (lambda X, y: learn_kernel(k.Gaussian(), X, y[1:]), "30 rows, but y has 29"),
        (lambda X, y: learn_kernel(k.Gaussian(), X, y * np.nan), "NaN"),
        (lambda X, y: learn_kernel(k.Gaussian([1, 1]), X, y), "3 values"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*needles(30, 3))


def test_a_feature_in_small_units_is_not_lost():
    X = np.random.default_rng(0).uniform(-2, 2, (600, 5))
    y, X = np.digitize(np.sin(2 * X[:, 0]) + X[:, 1], [-0.7, 0.7]), X * [0.01, 100, 1, 1, 1]
    assert m.SVC(gamma="learn").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9


def with_a_learnt_matern(X, y):
    return m.KernelRidge(0.01, kernel=learn_kernel(k.Matern(2.5, np.ones(X.shape[1])), X, y)).fit(
        X, y
    )


@pytest.mark.slow
@pytest.mark.parametrize("stray", [999, -1e9])
@pytest.mark.parametrize(
    "fit",
    [
        m.KernelRidge(0.01, kernel="rbf", gamma="learn").fit,
        m.SVR(C=10, gamma="learn").fit,
        m.NadarayaWatson("learn").fit,
        with_a_learnt_matern,
    ],
)
@pytest.mark.parametrize("codes", [False, True])
def test_one_stray_value_does_not_switch_its_feature_off(fit, stray, codes):
    X, y = needles(900, 4)
    if codes:
        X = np.column_stack([np.arange(900) % 2, X])
        y = y + X[:, 0]
    clean = fit(X[:300], y[:300]).score(X[300:], y[300:])
    X[7, 0] = stray
    assert fit(X[:300], y[:300]).score(X[300:], y[300:]) > clean - 0.02 > 0.8
