import numpy as np
import pytest
from hypothesis import given
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning, NotFittedError, PositiveSpectrumWarning
from support import data_file, read_csv, seeds, wave

from mercer import KernelPCA
from mercer.kernels import Jaccard


@pytest.mark.parametrize("count", [100, 1500])
@pytest.mark.parametrize(("kernel", "gamma"), [("rbf", 0.1), ("rbf", 3), ("poly", 0.5), ("rbf", 1)])
def test_agrees_with_scikit_learn(kernel, gamma, count):
    X = wave(0, count, 5)[0] * [1, 0.9, 0.8, 0.7, 0.6]
    ours = KernelPCA(6, kernel=kernel, gamma=gamma)
    theirs = decomposition.KernelPCA(6, kernel=kernel, gamma=gamma, eigen_solver="dense")
    np.testing.assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-4)
    np.testing.assert_allclose(
        ours.transform(X[:9] + 0.1), theirs.transform(X[:9] + 0.1), atol=1e-4
    )
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-9)
    assert (ours.certificate_.n_iter > 1) == (count > 100 and kernel != "poly")


@pytest.mark.parametrize("count", [50, 5000])
def test_a_linear_kernel_is_pca_even_when_shifted(count):
    X = np.random.default_rng(0).normal(size=(count, 3)) + 1e4
    ours, theirs = KernelPCA().fit(X), decomposition.PCA(svd_solver="full").fit(X)
    np.testing.assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-8)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_)
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(X)), X, rtol=0, atol=1e-8)


@pytest.mark.parametrize("count", [80, 900])
def test_an_indefinite_kernel_keeps_its_positive_part(count):
    X = wave(0, count)[0]
    K, H = np.tanh(2 * X @ X.T - 1), np.eye(count) - 1 / count
    with pytest.warns(PositiveSpectrumWarning, match="positive part"):
        model = KernelPCA(4, kernel="sigmoid", gamma=2, coef0=-1).fit(X)
    np.testing.assert_allclose(
        model.eigenvalues_, (values := np.linalg.eigvalsh(H @ K @ H))[:-5:-1]
    )
    ratios = model.eigenvalues_ / values.clip(0).sum() if count < 400 else np.nan
    np.testing.assert_allclose(model.explained_variance_ratio_, ratios)


@pytest.mark.parametrize("count", [80, 900])
def test_a_share_of_the_variance(count):
    ratios = KernelPCA(0.9, kernel="rbf").fit(wave(0, count, 3)[0]).explained_variance_ratio_
    assert ratios[:-1].sum() < 0.9 <= ratios.sum()


@given(seeds)
def test_weights_are_copies_and_order_does_not_matter(seed):
    X, rng = wave(seed, 30)[0], np.random.default_rng(seed)
    copies = rng.integers(0, 4, 30)
    weighted = KernelPCA(3, kernel="rbf").fit(X, sample_weight=copies)
    Z = rng.permutation(np.repeat(X, copies, axis=0))
    assert (KernelPCA(3, kernel="rbf").fit(Z).transform(X) == weighted.transform(X)).all()
    peer = decomposition.KernelPCA(3, kernel="rbf").fit(Z)
    np.testing.assert_allclose(weighted.transform(X), peer.transform(X), atol=1e-8)


def test_components_without_variance():
    X = [[0, 0], [1, 1], [2, 2], [2, 2]]
    assert not KernelPCA(3).fit_transform(X)[:, 1:].any()
    assert KernelPCA(3, remove_zero_eig=True).fit(X).transform(X).shape == (4, 1)
    assert not KernelPCA(1, kernel="rbf").fit([[1], [1]]).transform([[2]]).any()


def test_an_unfinished_search_says_so():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KernelPCA(5, kernel="rbf", gamma=3, max_iter=1).fit(wave(0, 900, 5)[0])


def test_the_learnt_way_back_follows_a_shift():
    X, model = wave(0, 100)[0], KernelPCA(20, kernel="rbf", gamma=0.1, alpha=1e-6)
    with pytest.raises(NotFittedError, match="fit_inverse_transform"):
        model.inverse_transform(model.fit_transform(X))
    model.set_params(fit_inverse_transform=True)
    np.testing.assert_allclose(
        model.inverse_transform(model.fit_transform(X + 1e4)) - 1e4, X, atol=0.05
    )


def test_denoising_pulls_points_to_a_circle():
    angles, rng = np.linspace(0, 2 * np.pi, 200), np.random.default_rng(0)
    X = np.c_[np.cos(angles), np.sin(angles)]
    cleaned = KernelPCA(12, kernel="rbf", gamma=3).fit(X).denoise(X + rng.normal(0, 0.1, X.shape))
    assert np.abs(np.linalg.norm(cleaned, axis=1) - 1).max() < 0.03


def test_reference_eigenvalues_of_baskets():
    lines = data_file("groceries.txt").read_text().splitlines()[:2000]
    baskets = [{item.strip() for item in line.split(",")} for line in lines]
    values = KernelPCA(4, kernel=Jaccard()).fit(baskets).eigenvalues_
    np.testing.assert_allclose(values, [69.0914, 60.7048, 54.2600, 49.0709], rtol=5e-6)


def test_reference_denoising_of_digits():
    X, Z = (read_csv(f"usps.{part}.csv.xz").to_numpy()[:, :-1] for part in ("train", "test"))
    noisy = Z[:200] + np.random.default_rng(0).normal(0, 0.5, Z[:200].shape)
    cleaned = KernelPCA(512, kernel="rbf", gamma=0.004).fit(X[:1000]).denoise(noisy)
    assert np.mean((cleaned - Z[:200]) ** 2) == pytest.approx(0.083, abs=0.0005)
