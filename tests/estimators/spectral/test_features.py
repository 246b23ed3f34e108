"""RBF networks, and the two explicit feature maps."""

import numpy as np
import pytest
from oracles import gaussian
from scipy.spatial.distance import cdist
from sklearn import kernel_approximation
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, RidgeClassifier
from support import blobs, wave

from mercer import Nystroem, RandomFourierFeatures, RBFNetworkClassifier, RBFNetworkRegressor
from mercer.kernels import Gaussian, Laplacian, Linear, Matern

BASES = {
    "gaussian": lambda r: np.exp(-(r**2)),
    "inverse_multiquadric": lambda r: (1 + r**2) ** -0.5,
    "wendland": lambda r: np.where(r < 1, (1 - r) ** 4 * (4 * r + 1), 0),
    np.log1p: np.log1p,
}


@pytest.mark.parametrize("basis", BASES)
def test_a_network_is_ridge_regression_on_its_basis(basis):
    (X, y), weights = wave(0, 300), np.arange(300) % 3
    network = RBFNetworkRegressor(15, basis=basis, gamma=0.25, alpha=0.1).fit(X, y, weights)
    H = BASES[basis](0.5 * cdist(X, network.centers_))
    np.testing.assert_allclose(network.predict(X), Ridge(0.1).fit(H, y, weights).predict(H))
    nearest = np.where(weights[:, None], cdist(X, network.centers_), np.inf).argmin(axis=0)
    assert set(network.explain(X[:1], top=15).indices[0]) == set(nearest)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_with_given_centres(classes):
    X, y = blobs(0, classes=classes)
    network = RBFNetworkClassifier(centers=X[:9], gamma=0.2).fit(X, y)
    H = gaussian(X, X[:9], 0.2)
    expected = RidgeClassifier(1e-3).fit(H, y).decision_function(H)
    np.testing.assert_allclose(network.decision_function(X), expected, atol=1e-8)


def test_interpolation_with_a_repeated_row():
    X, y = [[0], [1], [1], [2]], [0, 1, 1, 4]
    network = RBFNetworkRegressor(centers="all", alpha=0).fit(X, y)
    np.testing.assert_allclose(network.predict(X), y, atol=1e-10)


def test_interpolation_of_crowded_points_warns():
    X = np.linspace(0, 1, 40)[:, None]
    with pytest.warns(ConvergenceWarning, match="ill-conditioned"):
        RBFNetworkRegressor(centers="all", alpha=0, gamma=1).fit(X, np.arange(40) % 2)


def test_nystroem_agrees_with_scikit_learn():
    X, options = wave(0, 200, 4)[0], {"n_components": 70, "random_state": 3, "gamma": 0.5}
    theirs = kernel_approximation.Nystroem(**options).fit_transform(X)
    np.testing.assert_allclose(Nystroem(**options).fit_transform(X), theirs, atol=1e-9)


@pytest.mark.parametrize("landmarks", ["uniform", "kmeans", "pivoted", np.eye(2)[[0, 1, 1]]])
def test_nystroem_projects_on_its_landmarks(landmarks):
    X, model = wave(0, 200)[0], Nystroem(gamma=1, n_components=12, landmarks=landmarks)
    F, Z = model.fit_transform(X), model.components_
    projected = gaussian(X, Z, 1) @ np.linalg.pinv(gaussian(Z, Z, 1)) @ gaussian(Z, X, 1)
    np.testing.assert_allclose(F @ F.T, projected, atol=1e-8)


def test_pivoting_stops_at_the_rank():
    X = wave(0, 200, 3)[0]
    F = Nystroem(Linear(), landmarks="pivoted").fit_transform(X)
    assert F.shape == (200, 3)
    np.testing.assert_allclose(F @ F.T, X @ X.T, atol=1e-8)


@pytest.mark.parametrize(
    "kernel", [Gaussian(0.4), Gaussian([0.1, 1]), Laplacian(0.5), Matern(0.5, 2), Matern(2.5)]
)
def test_fourier_features_estimate_the_kernel(kernel):
    X = wave(0, 20)[0]
    F = RandomFourierFeatures(kernel, n_components=40_000).fit_transform(X + 1e9)
    np.testing.assert_allclose(F @ F.T, kernel(X), atol=0.025)


def test_fourier_features_need_a_stationary_kernel():
    with pytest.raises(ValueError, match="Nystroem takes any"):
        RandomFourierFeatures(Linear()).fit([[0]])
