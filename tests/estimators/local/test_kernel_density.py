import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse, special, stats
from scipy.spatial.distance import cdist
from sklearn import neighbors
from support import KINDS, strings, untidy, wave

from mercer import KernelDensity
from mercer.kernels import Spectrum

WINDOWS = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "exponential": lambda u: np.exp(-u),
    "tophat": lambda u: 1.0 * (u < 1),
    "epanechnikov": lambda u: (1 - u**2) * (u < 1),
    "linear": lambda u: (1 - u) * (u < 1),
    "cosine": lambda u: np.cos(np.pi * u / 2) * (u < 1),
}
each_window = pytest.mark.parametrize("window", WINDOWS)


def radial(window, d, upto=np.inf):
    """The window's integral over a ball, by quadrature."""
    end = min(upto, 200 if window in ("gaussian", "exponential") else 1)
    along = integrate.quad(lambda u: WINDOWS[window](u) * u ** (d - 1), 0, end, epsabs=0, limit=200)
    return along[0] * 2 * np.pi ** (d / 2) / special.gamma(d / 2)


def naive(window, D, h, d, weights=None):
    return np.average(WINDOWS[window](D / h), axis=1, weights=weights) / radial(window, d) / h**d


@each_window
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_density_is_the_formulas(window, metric, kind):
    X, weights = untidy(0, kind, 300)[0], np.arange(300) % 4 * 0.7
    for h in 0.13, 1.0:
        model = KernelDensity(kernel=window, bandwidth=h, metric=metric).fit(X, None, weights)
        expected = naive(window, cdist(X[:99], X, metric), h, 3, weights)
        np.testing.assert_allclose(np.exp(model.score_samples(X[:99])), expected, 1e-9, 1e-300)


@each_window
@pytest.mark.parametrize("d", [1, 2, 4, 40])
def test_a_window_integrates_to_one(window, d):
    found = KernelDensity(kernel=window).fit(np.zeros((1, d))).score_samples(np.zeros((1, d)))
    assert found[0] == pytest.approx(-np.log(radial(window, d)), abs=1e-8)


@pytest.mark.parametrize("rule", ["scott", "silverman", 0.4])
@pytest.mark.parametrize("window", ["gaussian", "tophat"])
def test_rules_and_samples_are_scikit_learns(rule, window):
    X = wave(0, 200)[0]
    ours, theirs = (
        kind(bandwidth=rule, kernel=window).fit(X)
        for kind in (KernelDensity, neighbors.KernelDensity)
    )
    assert ours.score(X) == pytest.approx(theirs.score(X))
    np.testing.assert_allclose(ours.sample(9, 3), theirs.sample(9, 3))


@pytest.mark.parametrize("d", [2, 20, 900])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_far_tails_and_many_dimensions(d, form):
    X, Z = np.split(np.random.default_rng(0).normal(size=(400, d)), [300])
    Z *= np.geomspace(1, 1e4, 100)[:, None]
    logs = special.logsumexp(-cdist(Z, X, "sqeuclidean") / 0.02, axis=1, b=1 / 300)
    found = KernelDensity(bandwidth=0.1).fit(form(X)).score_samples(Z)
    np.testing.assert_allclose(found, logs - d / 2 * np.log(0.02 * np.pi), rtol=1e-10)


@pytest.mark.parametrize("window", ["gaussian", "exponential"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("rtol", [1e-8, 1e-3, 0.5])
def test_rtol_is_a_bound(window, metric, rtol):
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(3000, 2)), rng.lognormal(0, 3, 3000)
    model = KernelDensity(kernel=window, bandwidth=0.01, metric=metric, rtol=rtol)
    found = np.exp(model.fit(X, None, weights).score_samples(X[:200] + 0.02))
    expected = naive(window, cdist(X[:200] + 0.02, X, metric), 0.01, 2, weights)
    np.testing.assert_allclose(found, expected, rtol)


@pytest.mark.parametrize("window", ["gaussian", "epanechnikov"])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_loo_is_the_likeliest_bandwidth(window, metric, unit):
    X = unit * untidy(0, "skewed", 150)[0][:, :2]
    D = cdist(X, X, metric)[~np.eye(150, dtype=bool)].reshape(150, -1)

    def likelihood(h):
        return np.log(WINDOWS[window](D / h).mean(axis=1) / h**2 + 1e-320).mean()

    best = max(map(likelihood, unit * np.geomspace(0.01, 30, 300)))
    found = KernelDensity(bandwidth="loo", kernel=window, metric=metric).fit(X).bandwidth_
    assert likelihood(found) > best - 1e-6


def test_loo_puts_no_spike_at_each_rounded_value():
    exact = np.random.default_rng(0).normal(0, 10, (1000, 1))
    model = KernelDensity(bandwidth="loo").fit(exact.round())
    density = np.exp(model.score_samples([[0], [0.5], [10], [10.5]]))
    np.testing.assert_allclose(density, stats.norm.pdf([0, 0.5, 10, 10.5], 0, 10), rtol=0.25)


@each_window
def test_samples_follow_the_window(window):
    draws = KernelDensity(kernel=window, bandwidth=2).fit([[5, 5, 5]]).sample(20_000, 0) - 5
    ends = np.quantile(np.linalg.norm(draws, axis=1) / 2, [0.1, 0.5, 0.9])
    shares = [radial(window, 3, end) / radial(window, 3) for end in ends]
    assert shares == pytest.approx([0.1, 0.5, 0.9], abs=0.01)
    assert stats.ttest_1samp(draws, 0).pvalue.min() > 1e-3


def test_a_function_of_vectors_gets_their_volume_in_any_container():
    X = wave(0, 9)[0]
    model = KernelDensity(metric=lambda x, z: np.linalg.norm(np.subtract([*x], [*z])))
    for rows in X, pd.DataFrame(X):
        assert model.fit(rows).score(rows) == pytest.approx(KernelDensity().fit(X).score(X))


def test_patterns_without_volume_get_the_mean_window():
    words = strings(0)[0]
    D = Spectrum(2).distance(words)
    for X, metric in [
        (words, Spectrum(2)),
        (pd.DataFrame({"word": words, "other": 1}), Spectrum(2).on("word")),
        (D, "precomputed"),
    ]:
        found = KernelDensity(metric=metric).fit(X).score_samples(X)
        np.testing.assert_allclose(np.exp(found), WINDOWS["gaussian"](D).mean(axis=1))
        with pytest.raises(ValueError, match="needs vectors"):
            KernelDensity(metric=metric, bandwidth="loo").fit(X)
