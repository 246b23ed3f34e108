import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import neighbors
from support import KINDS, baskets, untidy, wave

from mercer import KNeighborsTransformer, LocalOutlierFactor
from mercer._estimators.local import outlier_factor
from mercer.kernels import Jaccard, Spectrum


def naive_factors(X, k):
    """Row by row, with the rows that tie at the k-th distance sharing what is left of k."""
    D = cdist(X, X)
    np.fill_diagonal(D, np.inf)
    kth = np.sort(D)[:, k - 1 : k]
    inside, tied = kth > D, kth == D
    parts = (inside + tied * ((k - inside.sum(axis=1)) / tied.sum(axis=1))[:, None]) / k
    to_others = np.sort(np.where(D > 0, D, np.inf))[:, k - 1]
    k_distances = np.where(kth[:, 0] > 0, kth[:, 0], to_others)
    reaches = (parts * np.maximum(np.nan_to_num(D), k_distances)).sum(axis=1)
    return reaches * (parts @ (1 / reaches))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("contamination", ["auto", 0.07])
def test_with_no_ties_but_a_few_copies_it_is_scikit_learns(metric, contamination):
    X, Z = np.split(np.random.default_rng(0).lognormal(size=(700, 5)), [600])
    X[:60] = X[60:90].repeat(2, axis=0)
    ours, theirs = (
        kind(metric=metric, contamination=contamination, novelty=True).fit(X)
        for kind in (LocalOutlierFactor, neighbors.LocalOutlierFactor)
    )
    np.testing.assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    np.testing.assert_allclose(ours.decision_function(Z), theirs.decision_function(Z), atol=1e-6)
    assert ours.predict(Z).tolist() == theirs.predict(Z).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("k", [1, 4, 20])
def test_with_ties_it_is_the_oracles_in_any_order(kind, k):
    X = untidy(1, kind)[0]
    expected = naive_factors(X, k)
    for rows in np.arange(len(X)), np.random.default_rng(0).permutation(len(X)):
        found = LocalOutlierFactor(k).fit(X[rows]).negative_outlier_factor_
        np.testing.assert_allclose(-found, expected[rows])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_pile_of_copies_makes_no_outliers_of_the_rows_about_it(metric):
    X = np.vstack([wave(0, 300, 3)[0] + 5, np.full((50, 3), 5.0), [[-9, 9, 5]]])
    if metric == "cosine":  # Parallel rows are copies to it.
        X[300:350] *= np.linspace(1, 2, 50)[:, None]
    factors = -LocalOutlierFactor(metric=metric).fit(X).negative_outlier_factor_
    assert factors.argmax() == 350
    without = LocalOutlierFactor(metric=metric).fit(X[:300]).negative_outlier_factor_
    assert factors[:350].max() < -2 * without.min()


@pytest.mark.parametrize("levels", [1, 2, 5, 19])
@pytest.mark.parametrize("as_graph", [False, True])
def test_a_wild_row_among_a_few_piles(levels, as_graph):
    X = np.append(np.arange(levels).repeat(50), 999)[:, None]
    model = LocalOutlierFactor(metric="precomputed" if as_graph else "euclidean")
    model.fit(KNeighborsTransformer(n_neighbors=20).fit_transform(X) if as_graph else X)
    assert model.negative_outlier_factor_[:-1] == pytest.approx(-1)
    assert -1e4 < model.negative_outlier_factor_[-1] < -10


def test_rows_that_are_all_alike_are_ordinary():
    assert LocalOutlierFactor(3).fit(np.ones((9, 2))).negative_outlier_factor_ == pytest.approx(-1)


def test_weights_are_copies():
    X, copies = untidy(0, "skewed")[0], np.arange(90) % 4
    weighted = LocalOutlierFactor(5, contamination=0.1).fit(X, sample_weight=copies)
    repeated = LocalOutlierFactor(5, contamination=0.1).fit(X.repeat(copies, axis=0))
    found = weighted.negative_outlier_factor_.repeat(copies)
    np.testing.assert_allclose(found, repeated.negative_outlier_factor_)
    assert weighted.offset_ == pytest.approx(np.quantile(found, 0.1))


def test_precomputed_distances():
    X = wave(0, 90, 3)[0]
    for D in cdist(X, X), KNeighborsTransformer(n_neighbors=7).fit_transform(X):
        found = LocalOutlierFactor(7, metric="precomputed").fit(D).negative_outlier_factor_
        np.testing.assert_allclose(-found, naive_factors(X, 7))


def test_the_odd_string_and_the_odd_set():
    words = [f"order {number} shipped" for number in range(100, 160)]
    for X, kernel in (
        ([*words, "DROP TABLE"], Spectrum(2).normalized()),
        (
            [*baskets(0)[0], {"gin"}],
            Jaccard(),
        ),
    ):
        assert LocalOutlierFactor(5, metric=kernel).fit(X).negative_outlier_factor_.argmin() == 60


def test_most_rows_may_be_copies_but_for_rounding():
    X = np.vstack([wave(0, 100, 3)[0] + 5, np.linspace(1, 2, 200)[:, None] * [5.1, 4.9, 5.3]])
    assert -LocalOutlierFactor(metric="cosine").fit(X).negative_outlier_factor_.min() < 50


def test_ties_too_many_to_keep_are_searched_again(monkeypatch):
    X = untidy(0, "discrete")[0]
    monkeypatch.setattr(outlier_factor, "_KEPT", 0)
    monkeypatch.setattr(outlier_factor, "BLOCK_VALUES", 99)
    found = LocalOutlierFactor(4).fit(X).negative_outlier_factor_
    np.testing.assert_allclose(-found, naive_factors(X, 4))


@pytest.mark.parametrize("count", [3, 15, 20])
def test_a_few_rows_far_from_one_pile_are_the_outliers(count):
    random = np.random.default_rng(0)
    X = np.vstack([np.zeros((500, 2)), random.normal(500, 1, (count, 2))])
    jittered = X + 1e-3 * random.normal(size=X.shape)
    flagged = [LocalOutlierFactor().fit_predict(Z) == -1 for Z in (X, jittered)]
    assert flagged[0].tolist() == [False] * 500 + [True] * count and flagged[1][500:].all()
