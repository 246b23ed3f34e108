"""Kernels whose input or definition could be read in two ways."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import gaussian
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge as TheirRidge
from support import wave

import mercer
from mercer import kernels as k

COUNTS = np.array([[2, 0, 1, 0, 3], [0, 3, 0, 2, 1]])


@pytest.mark.parametrize(
    "counts", [COUNTS, COUNTS / 2, COUNTS.tolist(), pd.DataFrame(COUNTS), COUNTS[:, :3], np.eye(3)]
)
def test_dense_counts_are_never_read_as_items(counts):
    for use in (
        k.Jaccard(),
        (2 * k.Jaccard()).normalized().diag,
        k.EventCovariance(dict.fromkeys(range(4), 0.25)).features,
        lambda X: mercer.SVC(kernel=k.Jaccard() + k.Linear()).fit(X, [0, 1]),
        lambda X: mercer.KNeighborsRegressor(1, metric=k.Jaccard()).fit(X, [0, 1]),
        lambda X: mercer.KernelExpansion(k.Jaccard(), X, [1, 1]),
    ):
        with pytest.raises(ValueError, match=r"Pass counts as X.astype\(bool\) or as a sparse"):
            use(counts)


def test_counts_and_items_where_they_are_plain():
    assert k.Jaccard()(sparse.csr_array(COUNTS))[0, 1] == k.Jaccard()(COUNTS > 0)[0, 1] == 0.2
    for items in [[0, 1], [1, 2]], np.array([[3, 1], [1, 2]]):
        assert k.Jaccard()(items)[0, 1] == pytest.approx(1 / 3)
    with pytest.raises(ValueError, match="Pass counts"):
        k.Jaccard()(np.array([[0, 1], [1, 2]]))
    model = mercer.KernelRidge(kernel=k.Jaccard()).fit(sparse.csr_array(COUNTS), [1, 5])
    assert (model.predict(COUNTS) == model.predict(sparse.csr_array(COUNTS))).all()
    with pytest.raises(ValueError, match="Pass counts"):
        k.Jaccard().on([0, 1, 2])(pd.DataFrame(COUNTS))


class Tripled(k.Gaussian):
    def __call__(self, X, Y=None):
        return super().__call__(3 * np.asarray(X), None if Y is None else 3 * np.asarray(Y))


class Squared(k.Linear):
    def profile(self, dot):
        return dot**2


class Halved(k.Polynomial):
    def profile(self, dot):
        return super().profile(dot) / 2


@pytest.mark.parametrize(
    ("kernel", "naive"),
    [
        (Tripled(0.1), lambda X: gaussian(X, X, 0.9)),
        (Tripled([0.1, 0.1]) + 1, lambda X: gaussian(X, X, 0.9) + 1),
        (Tripled(0.1).on(0), lambda X: gaussian(X[:, :1], X[:, :1], 0.9)),
        (Squared(), lambda X: (X @ X.T) ** 2),
        (Halved(2), lambda X: (X @ X.T + 1) ** 2 / 2),
    ],
)
def test_a_subclass_that_changes_the_values_is_obeyed(kernel, naive):
    X, y = wave(0)
    K = naive(X)
    expected = TheirRidge(kernel="precomputed").fit(K, y).predict(K)
    np.testing.assert_allclose(mercer.KernelRidge(kernel=kernel).fit(X, y).predict(X), expected)
    distances = mercer.KNeighborsRegressor(60, metric=kernel).fit(X, y).kneighbors(X)[0]
    squares = K.diagonal() + K.diagonal()[:, None] - 2 * K
    np.testing.assert_allclose(distances**2, np.sort(squares), atol=1e-10)
    assert kernel.is_psd is None and not hasattr(mercer.SVR(kernel=kernel).fit(X, y), "coef_")
    with pytest.raises(ValueError, match="no finite feature map"):
        kernel.features(X)
    with pytest.raises(ValueError, match="Fourier features need"):
        mercer.RandomFourierFeatures(kernel).fit(X)


def test_a_function_pickled_before_overrides_were_obeyed_keeps_its_values():
    f = mercer.KernelExpansion(2 * Tripled(1), [[0.0]], [1.0])
    old = mercer.KernelExpansion.__new__(mercer.KernelExpansion)
    state = {"_kernel": f.kernel, "_centers": f.centers, "_coef": f.coef, "intercept": 0.0}
    old.__setstate__(copy.deepcopy(state))
    assert pickle.loads(pickle.dumps(old))([[1.0]]) == pytest.approx(2 * np.exp(-1))
    assert pickle.loads(pickle.dumps(f))([[1.0]]) == pytest.approx(2 * np.exp(-9))


def test_a_whole_degree_may_be_a_float():
    X, y = wave(0)
    assert k.Polynomial(2.0).is_psd is True and k.Polynomial(2.5).is_psd is False
    np.testing.assert_array_equal(k.Polynomial(2.0).features(X), k.Polynomial(2).features(X))
    assert (
        mercer.KernelLogisticRegression(kernel=k.Polynomial(2.0)).fit(X, y > 0).score(X, y > 0)
        > 0.8
    )


DNA, OTHERS = ["ACGT", "TTGA", "AAC"], ["TTGAC", "GG", ""]
TABLE, OTHER_TABLE = (pd.DataFrame({"x": [1.0, 2, 3], "dna": words}) for words in (DNA, OTHERS))


@pytest.mark.parametrize(
    ("kernel", "X", "Y"),
    [
        (k.Spectrum(2), OTHERS, DNA),
        (k.WeightedDegree(3), OTHERS, DNA),
        ((k.Spectrum(1) + k.Spectrum(2) + 1).normalized(), OTHERS, DNA),
        (k.Spectrum(1) ** 2 * k.WeightedDegree(2), OTHERS, DNA),
        (k.Polynomial(2).on("x") + k.Spectrum(2).normalized().on("dna"), OTHER_TABLE, TABLE),
        (k.Cosine() * k.FeatureMap(np.square), [[1, 2]], [[3, 4], [5, 1]]),
        (k.EventCovariance({"a": 0.3, "b": 0.7}), [{"a"}], [{"b"}, {"a"}]),
    ],
)
def test_features_like_those_of_other_patterns_are_comparable(kernel, X, Y):
    F, G = map(sparse.csr_array, (kernel.features(X, like=Y), kernel.features(Y)))
    np.testing.assert_allclose((F @ G.T).toarray(), kernel(X, Y), atol=1e-12)
    assert len(kernel.feature_names(Y)) == G.shape[1]


def test_columns_have_names():
    spectrum = k.Spectrum(2)
    assert (spectrum.features(["TTGA"], like=["ACGT"]) @ spectrum.features(["ACGT"]).T).sum() == 0
    named = zip(
        spectrum.feature_names(["banana"]), spectrum.features(["banana"]).toarray()[0], strict=True
    )
    assert dict(named) == {"an": 2, "ba": 1, "na": 2}
    assert k.WeightedDegree(2).feature_names(["ab"]) == ["a at 0", "b at 1", "ab at 0"]
    table = pd.DataFrame({"a": [1.0], "b": [2.0]})
    for kernel in k.Linear(), k.Polynomial(2):
        for other in table[["b", "a"]], np.ones((1, 3)):
            with pytest.raises(ValueError, match="but `like` has"):
                kernel.features(other, like=table)
    assert k.Polynomial(2).feature_names(TABLE[["x"]]) == ["x * x", "x", "1"]
