"""How good a contestant's answer is, computed without mercer."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

from benchmarks.datasets import Split


def accuracy(model: Any, data: Split, answer: np.ndarray) -> str:
    return f"accuracy {np.mean(answer == data.y_test):.4f}"


def rmse(model: Any, data: Split, answer: np.ndarray) -> str:
    return f"RMSE {np.sqrt(np.mean((np.ravel(answer) - data.y_test.ravel()) ** 2)):.5f}"


def _expansion(model: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each training row's coefficient, and K times them in float64."""
    coef = sparse.csr_array(model.dual_coef_).toarray()[0]
    centers, a = X[model.support_], np.zeros(X.shape[0])
    a[model.support_] = coef
    if model.kernel == "linear":
        return a, linear_kernel(X, (centers.T @ coef)[None])[:, 0]
    blocks = (X[start : start + 1000] for start in range(0, X.shape[0], 1000))
    return a, np.concatenate([rbf_kernel(Z, centers, gamma=model.gamma) @ coef for Z in blocks])


def _optimum(model: Any, X: Any, target: np.ndarray, lower: Any, upper: Any, epsilon: float) -> str:
    a, f = _expansion(model, X)
    gradient, slack = target - f, 1e-9 * model.C
    up = (gradient - np.where(a >= 0, epsilon, -epsilon))[a < upper - slack]
    down = (gradient + np.where(a <= 0, epsilon, -epsilon))[a > lower + slack]
    dual = a @ target - epsilon * np.abs(a).sum() - a @ f / 2
    return f"dual {dual:.2f}, KKT {up.max() - down.min():.1e}"


def svc_optimum(model: Any, data: Split, answer: np.ndarray) -> str:
    signs = np.where(data.y == np.max(data.y), 1.0, -1.0)
    if not hasattr(model, "support_"):  # LinearSVC: a different problem, with no dual to show.
        w, b = model.coef_[0], model.intercept_[0]
        primal = w @ w / 2 + model.C * np.maximum(1 - signs * (data.X @ w + b), 0).sum()
        return f"primal {primal:.2f}"
    bounds = model.C * signs
    return _optimum(model, data.X, signs, np.minimum(bounds, 0), np.maximum(bounds, 0), 0.0)


def svr_optimum(model: Any, data: Split, answer: np.ndarray) -> str:
    optimum = _optimum(model, data.X, data.y, -model.C, model.C, model.epsilon)
    return f"{optimum}, {rmse(model, data, answer)}"


def likelihood(model: Any, data: Split, answer: np.ndarray) -> str:
    L = linalg.cholesky(model.kernel_(data.X) + 1e-10 * np.eye(len(data.y)), lower=True)
    misfit = (linalg.solve_triangular(L, data.y, lower=True) ** 2).sum()
    value = -(misfit + len(L) * np.log(2 * np.pi)) / 2 - np.log(L.diagonal()).sum()
    return f"log likelihood {value:.3f}, {rmse(model, data, answer)}"


def eigenvalues(model: Any, data: Split, answer: np.ndarray) -> str:
    return f"eigenvalues {model.eigenvalues_[0]:.4f} to {model.eigenvalues_[-1]:.4f}"


def best_score(model: Any, data: Split, answer: np.ndarray) -> str:
    best, scores = model.best_params_, model.cv_results_["mean_test_score"]
    return f"{model.best_score_:.4f} at {best['C']:g}, {best['gamma']:g}; mean {scores.mean():.4f}"


def neighbour_distance(model: Any, data: Split, answer: np.ndarray) -> str:
    farthest = np.linalg.norm(data.X[answer[:, -1]] - data.X_test, axis=1)
    return f"mean k-th distance {farthest.mean():.7f}"
