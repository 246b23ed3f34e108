import numpy as np
import pandas as pd
import pytest
from sklearn import impute
from support import KINDS, peak_megabytes, untidy

from mercer import KNNImputer


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def naive(X, Z, k):
    """Cell by cell, with the donors that tie at the boundary sharing what is left of k."""
    out = Z.copy()
    for i, j in np.argwhere(np.isnan(Z)):
        squares = (X - Z[i]) ** 2
        usable = ~np.isnan(X[:, j]) & ~np.isnan(squares).all(axis=1)
        if not usable.any():
            out[i, j] = np.nanmean(X[:, j])
            continue
        D, values = np.nanmean(squares[usable], axis=1), X[usable, j]
        kth = np.sort(D)[:k][-1]
        inside, tied, count = kth > D, kth == D, min(k, len(D))
        out[i, j] = (values[inside].sum() + (count - inside.sum()) * values[tied].mean()) / count
    return out


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
@pytest.mark.parametrize(("width", "share"), [(6, 0.1), (70, 0.6)])
def test_without_ties_it_is_scikit_learns(weights, width, share):
    X, Z = np.split(with_gaps(np.random.default_rng(0).lognormal(size=(500, width)), share), [400])
    ours, theirs = (
        kind(weights=weights).fit(X).transform(Z) for kind in (KNNImputer, impute.KNNImputer)
    )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("k", "share"), [(1, 0.1), (5, 0.5), (200, 0.3)])
def test_with_ties_it_is_the_oracles_in_any_order(kind, k, share):
    X = with_gaps(untidy(0, kind, 150)[0], share)
    found = KNNImputer(n_neighbors=k).fit(X[::-1]).transform(X)
    np.testing.assert_allclose(found, naive(X, X, k), atol=1e-12)


def test_a_column_that_only_far_rows_have():
    X = np.column_stack([np.arange(3000.0), np.full(3000, np.nan)])
    X[-3:, 1] = 1, 3, 9
    assert KNNImputer(n_neighbors=2).fit_transform(X)[:-3, 1] == pytest.approx(2)


def test_a_large_offset_costs_no_digits():
    X = with_gaps(untidy(0, "discrete")[0], 0.2)
    found = KNNImputer().fit_transform(X + 1.7e9) - 1.7e9
    np.testing.assert_allclose(found, naive(X, X, 5), atol=1e-5)


def test_weights_are_copies():
    X, copies = with_gaps(untidy(0, "skewed")[0], 0.2), np.arange(90) % 4
    found = KNNImputer().fit(X, sample_weight=copies).transform(X)
    np.testing.assert_allclose(found, naive(X.repeat(copies, axis=0), X, 5))


@pytest.mark.parametrize("keeps", [False, True])
def test_frames_marks_indicators_and_empty_columns(keeps):
    frame = pd.DataFrame({"a": [1, 2, 4, 8], "empty": -1, "b": [5, -1, 7, 9]}, index=[*"wxyz"])
    options = {"missing_values": -1, "add_indicator": True, "keep_empty_features": keeps}
    ours = KNNImputer(n_neighbors=2, **options).set_output(transform="pandas").fit_transform(frame)
    np.testing.assert_allclose(
        ours, impute.KNNImputer(n_neighbors=2, **options).fit_transform(frame)
    )
    flags = ["missingindicator_empty", "missingindicator_b"]
    assert ours.columns.tolist() == ["a", *["empty"] * keeps, "b", *flags]


def test_memory_is_far_below_that_of_all_distances():
    X = with_gaps(np.random.default_rng(0).normal(size=(12_000, 4)), 0.2)
    assert peak_megabytes(lambda: KNNImputer().fit_transform(X)) < 100  # All would take 1,152.
