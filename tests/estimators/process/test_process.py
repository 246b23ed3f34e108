"""The Gaussian process, against scikit-learn's and against its own formulas."""

import numpy as np
import pytest
from sklearn import gaussian_process
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as gp

import mercer
from mercer import GaussianProcessRegressor
from mercer import kernels as k
from mercer._estimators.process import record
from mercer._solvers.evidence import small
from mercer._solvers.linear import ridge, system
from mercer.kernels._process import adopted
from mercer.kernels._space import Space

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.uniform(-2, 2, (70, 2)), RANDOM.uniform(-3, 3, (11, 2))
Y = np.c_[np.sin(2 * X[:, 0]), X.prod(axis=1)] + 0.1 * RANDOM.normal(size=(70, 2)) + [3, 0]
KERNELS = [
    2.0 * gp.RBF([0.8, 3.0]) + gp.WhiteKernel(0.1),
    gp.ConstantKernel(0.5, "fixed") * gp.Matern([1.0, 2.0], nu=0.5),
    (gp.Matern(1.2, nu=2.5) + gp.WhiteKernel(0.2)) ** 2 * gp.DotProduct(0.7),
    gp.RationalQuadratic(0.9, 1.7) + 0.01 * gp.ExpSineSquared(9.0, 13.0),
    gp.ConstantKernel(2.0) + gp.WhiteKernel(0.5),
    (gp.RBF(0.7) + gp.WhiteKernel(0.1)) ** 1.5,
]


def close(a, b, tolerance=1e-8):
    assert np.shape(a) == np.shape(b)
    np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def both(kernel, X, y, **options):
    kinds = GaussianProcessRegressor, gaussian_process.GaussianProcessRegressor
    return [kind(kernel, **options).fit(X, y) for kind in kinds]


@pytest.mark.filterwarnings("ignore:To .* the rows are unrelated", "ignore:On several")
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("case", ["plain", "outputs", "copies"])
def test_a_fixed_kernel_gives_scikit_learns_answers(kernel, case):
    rows = np.r_[:70, :20, :5] if case == "copies" else np.arange(70)
    y = {"plain": Y[:, 0], "outputs": Y, "copies": Y[rows, :1]}[case]
    alpha = np.linspace(0.01, 0.2, 70) if case == "outputs" else 0.02
    ours, theirs = both(
        kernel, X[rows], y, alpha=alpha, optimizer=None, normalize_y=case != "plain"
    )
    for asked in "return_std", "return_cov":
        for a, b in zip(
            *(m.predict(QUERIES, **{asked: True}) for m in (ours, theirs)), strict=True
        ):
            close(a, b)
    for name in "log_marginal_likelihood_value_", "alpha_", "L_", "X_train_", "y_train_":
        close(getattr(ours, name), getattr(theirs, name))
    found, expected = (m.log_marginal_likelihood(kernel.theta + 0.3, True) for m in (ours, theirs))
    close(found[0], expected[0])
    close(found[1], expected[1], 1e-6)
    assert ours.kernel_ == kernel and ours.certificate_.converged
    close(ours.function_(QUERIES), ours.predict(QUERIES))


def test_it_learns_what_scikit_learn_does():
    ours, theirs = both(KERNELS[0], X, Y[:, 1], n_restarts_optimizer=1, random_state=4)
    close(ours.kernel_.theta, theirs.kernel_.theta, 1e-3)
    close(ours.log_marginal_likelihood(), theirs.log_marginal_likelihood(), 1e-6)
    close(ours.sample_y(QUERIES, 20_000).std(axis=1), theirs.predict(QUERIES, True)[1], 0.03)


@pytest.mark.parametrize(
    "kernel",
    [1.0 * k.Gaussian([1, 1]) + gp.WhiteKernel(), gp.WhiteKernel() + k.Gaussian([1, 1]) * 1.0],
)
def test_mercers_kernels_reach_the_same_optimum(kernel):
    ours, theirs = GaussianProcessRegressor(kernel).fit(X, Y[:, 1]), both(KERNELS[0], X, Y[:, 1])[1]
    close(ours.log_marginal_likelihood(), theirs.log_marginal_likelihood(), 1e-6)
    close(ours.predict(QUERIES), theirs.predict(QUERIES), 1e-2)


def test_strings():
    words = ["".join(RANDOM.choice(list("abc"), 8)) for _ in range(40)]
    y = np.array([word.count("ab") for word in words], float)
    process = GaussianProcessRegressor(0.1 * k.Spectrum(2), alpha=1e-6).fit(words, y)
    close(process.predict(["ababcc", "ccb"]), np.array([2.0, 0.0]), 1e-3)
    close(process.explain(["ababcc"]).score, np.array([2.0]), 1e-3)


def test_intervals_cover_new_targets():
    random = np.random.default_rng(1)
    x = random.uniform(0, 9, (2300, 1))
    y = 50 * np.sin(x[:, 0]) + random.normal(0, 10, 2300)
    process = GaussianProcessRegressor(1.0 * gp.RBF() + gp.WhiteKernel(), normalize_y=True)
    low, high = process.fit(x[:300], y[:300]).predict_interval(x[300:], 0.9)
    assert 0.86 < np.mean((low < y[300:]) & (y[300:] < high)) < 0.94
    inner = process.predict_interval(x[300:], 0.9, kind="confidence")
    assert np.median((inner[1] - inner[0]) / (high - low)) < 0.25


@pytest.mark.slow
def test_past_the_exact_size_only_the_likelihood_is_approximate(monkeypatch):
    for module in ridge, system:
        monkeypatch.setattr(module, "is_best_factored", lambda *_, **__: False)
    monkeypatch.setattr(record, "MOST_EXACT", 800)
    monkeypatch.setattr(record, "BLOCK_ROWS", 300)
    x = RANDOM.uniform(-2, 2, (900, 2))
    y = np.sin(3 * x[:, 0]) + RANDOM.normal(0, 0.2, 900)
    with pytest.warns(UserWarning, match="3 independent blocks"):
        ours = GaussianProcessRegressor(k.Gaussian([1, 1]) + gp.WhiteKernel()).fit(x, y)
    gamma, noise = ours.kernel_.k1.gamma, ours.kernel_.k2.kernel.noise_level
    assert gamma[0] > 100 * gamma[1] and noise == pytest.approx(0.04, rel=0.1)
    theirs = both(gp.RBF((2 * gamma) ** -0.5) + gp.WhiteKernel(noise), X, Y[:, 0], optimizer=None)[
        1
    ]
    for a, b in zip(
        ours.predict(QUERIES, True), theirs.fit(x, y).predict(QUERIES, True), strict=True
    ):
        close(a, b, 1e-4)


def test_noiseless_targets_and_periods_in_the_plane(recwarn):
    t = np.linspace(0, 10, 100)[:, None]
    process = GaussianProcessRegressor().fit(t, np.sin(t[:, 0]))
    close(process.predict(t[1:] - 0.05), np.sin(t[1:, 0] - 0.05), 1e-4)
    assert not recwarn
    with pytest.warns(UserWarning, match="indefinite"):
        mercer.KernelRidge(kernel=k.Periodic()).fit(X, Y)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_far_scale_is_found_or_named(scale):
    kernel = 1.0 * k.Gaussian([1, 1]) + gp.WhiteKernel()
    assert GaussianProcessRegressor(kernel).fit(X * scale, Y[:, 1]).score(X * scale, Y[:, 1]) > 0.95
    with pytest.warns((ConvergenceWarning, UserWarning), match="bound|unrelated"):
        GaussianProcessRegressor(gp.RBF() + gp.WhiteKernel()).fit(X * scale, Y[:, 1])


def test_a_variance_is_never_negative():
    x = np.linspace(0, 1, 60)[:, None]
    process = GaussianProcessRegressor(1e3 * gp.RBF(0.3), optimizer=None).fit(x, x[:, 0])
    assert (process.predict(x, return_std=True)[1] >= 0).all()
    assert (process.predict(x, return_cov=True)[1].diagonal() >= 0).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alpha": [1, 2]}, ValueError, "same number of entries"),
        ({"alpha": np.full(70, -1.0)}, ValueError, "not negative"),
        ({"n_targets": 3}, ValueError, "n_targets"),
        ({"kernel": k.Sigmoid(), "optimizer": None}, np.linalg.LinAlgError, "positive definite"),
    ],
)
def test_bad_input_is_named(options, error, message):
    with pytest.raises(error, match=message):
        GaussianProcessRegressor(**options).fit(X, Y[:, 0])


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (mercer.SVR(tol=1e-9), "kernel"),
        (mercer.KernelRidge(), "kernel"),
        (mercer.KernelPCA(2), "kernel"),
        (mercer.RandomFourierFeatures(), "kernel"),
        (mercer.KNeighborsRegressor(), "metric"),
    ],
)
def test_a_process_kernel_serves_wherever_a_kernel_does(model, name, tmp_path):
    answers = []
    for kernel in gp.Matern([0.8, 3.0]), k.Matern(1.5, [0.8, 3.0]):
        mercer.save(model.set_params(**{name: kernel}).fit(X, Y[:, 0]), tmp_path / "model")
        loaded = mercer.load(tmp_path / "model")
        answers.append(getattr(loaded, "predict", getattr(loaded, "transform", None))(QUERIES))
    close(*answers)


def test_white_noise_adds_to_a_ridge_and_is_named_elsewhere():
    kernel = gp.RBF() + gp.WhiteKernel(0.5)
    expected = kernel(QUERIES, X) @ np.linalg.solve(kernel(X) + np.eye(70), Y)
    close(mercer.KernelRidge(kernel=kernel).fit(X, Y).predict(QUERIES), expected)
    with pytest.warns(UserWarning, match="SVR ignores it"):
        mercer.SVR(kernel=kernel).fit(X, Y[:, 0])


def test_readings_at_the_same_places_are_pooled_exactly():
    random = np.random.default_rng(1)
    at = X[random.integers(0, 12, 150)]
    y, noise = np.sin(2 * at[:, 0]) + random.normal(0, 0.3, 150), random.uniform(0.01, 0.2, 150)
    ours, theirs = (
        kind(KERNELS[0], alpha=noise, optimizer=None).fit(at, y)
        for kind in (GaussianProcessRegressor, gaussian_process.GaussianProcessRegressor)
    )
    assert len(ours.function_.centers) == 12
    close(ours.alpha_, theirs.alpha_)
    close(ours.predict(QUERIES, return_std=True), theirs.predict(QUERIES, return_std=True))
    found = (model.log_marginal_likelihood(KERNELS[0].theta, True) for model in (ours, theirs))
    close(*(np.append(*pair) for pair in found))


@pytest.mark.filterwarnings("error")
def test_many_readings_at_a_few_places_need_no_blocks():
    random = np.random.default_rng(1)
    at = random.uniform(0, 9, (100, 1))[random.integers(0, 100, 30_000)]
    y = np.sin(at[:, 0]) + random.normal(0, 0.5, len(at))
    model = GaussianProcessRegressor(1.0 * gp.RBF() + gp.WhiteKernel()).fit(at, y)
    assert model.kernel_.k2.noise_level == pytest.approx(0.25, rel=0.03)
    assert np.abs(model.predict(at[:500]) - np.sin(at[:500, 0])).max() < 0.04


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:With .* distinct rows")
@pytest.mark.parametrize("kernel", [1.0 * gp.RBF(), 1.0 * k.Matern(2.5)], ids=["theirs", "ours"])
def test_blocks_see_detail_that_only_neighbours_show(kernel, monkeypatch):
    random = np.random.default_rng(0)
    t = random.uniform(0, 60, (1200, 1))
    truth = np.sin(t[:, 0] / 5) + np.sin(8 * t[:, 0])
    y = truth + random.normal(0, 0.1, len(t))
    monkeypatch.setattr(record, "MOST_EXACT", 400)
    monkeypatch.setattr(record, "BLOCK_ROWS", 33)
    model = GaussianProcessRegressor(kernel + gp.WhiteKernel()).fit(t, y)
    assert np.sqrt(np.mean((model.predict(t) - truth) ** 2)) < 0.07


@pytest.mark.filterwarnings("ignore:On several")
@pytest.mark.parametrize("kernel", KERNELS[:4], ids=str)
def test_the_quick_likelihood_of_few_rows_is_the_general_one(kernel):
    model = GaussianProcessRegressor(kernel, alpha=np.linspace(0.01, 0.2, 70), optimizer=None)
    readings = model.fit(X, Y)._learnt.readings
    space, theta = Space(adopted(kernel), readings.X), kernel.theta + 0.3
    assert small.suits(space, readings)
    assert not small.suits(space, readings._replace(weights=2 * readings.weights))
    quick = small.log_likelihood(space, readings, theta)
    for found, expected in zip(quick, model.log_marginal_likelihood(theta, True), strict=True):
        close(found, expected, 1e-6)
