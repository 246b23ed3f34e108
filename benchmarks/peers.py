"""Contestants. Each is imported only in the process that times it."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np

Maker = Callable[[], Any]


def build(path: str, *arguments: Any, **parameters: Any) -> Any:
    module, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(module), name)(*arguments, **parameters)


def maker(path: str, **parameters: Any) -> Maker:
    return functools.partial(build, path, **parameters)


def namesakes(module: str, name: str, **parameters: Any) -> dict[str, Maker]:
    """The class of this name in mercer, oneDAL and scikit-learn."""
    homes = {
        "mercer": "mercer",
        "oneDAL": f"sklearnex.{module}",
        "scikit-learn": f"sklearn.{module}",
    }
    return {who: maker(f"{home}.{name}", **parameters) for who, home in homes.items()}


def search(
    path: str, estimator: str, grid: dict[str, Any], fixed: dict | None = None, **options: Any
) -> Maker:
    return lambda: build(path, build(estimator, **fixed or {}), grid, cv=5, **options)


def nystroem_then(path: str, centers: int, gamma: float, **parameters: Any) -> Maker:
    features = maker(
        "sklearn.kernel_approximation.Nystroem", n_components=centers, gamma=gamma, random_state=0
    )
    return lambda: build("sklearn.pipeline.make_pipeline", features(), build(path, **parameters))


class InProcesses:
    """A model whose queries are split among a process for each core."""

    def __init__(self, make: Maker) -> None:
        self.model = make()

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.model.fit(X)

    def __getattr__(self, method: str) -> Callable[[np.ndarray], np.ndarray]:
        def answer(X: np.ndarray) -> np.ndarray:
            parts = np.array_split(X, min(joblib.cpu_count(), len(X)))
            calls = map(joblib.delayed(getattr(self.model, method)), parts)
            return np.concatenate(joblib.Parallel(-1)(calls))

        return answer


class Faiss:
    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.index = build("faiss.IndexFlatL2", X.shape[1])
        self.index.add(X)

    def kneighbors(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.index.search(X, 10)


class Tree:
    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.tree = build("scipy.spatial.cKDTree", X)

    def kneighbors(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.tree.query(X, 10, workers=-1)


class PyKDTree:
    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.tree = build("pykdtree.kdtree.KDTree", X)

    def kneighbors(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.tree.query(X, 10)


class KernelSmooth:
    def __init__(self, bandwidth: float | None = None) -> None:
        # It counts a bandwidth in standard deviations, and the data is standardised.
        self.model = build("kernelsmooth.KernelRegression", bandwidth or "lscv", diag_cov=True)
        self.fit, self.predict = self.model.fit, self.model.predict


class KernelReg:
    def __init__(self, bandwidth: float | None = None) -> None:
        self.bandwidth = bandwidth

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        bandwidth = [self.bandwidth] * X.shape[1] if self.bandwidth else "cv_ls"
        path = "statsmodels.nonparametric.kernel_regression.KernelReg"
        self.model = build(path, y, X, "c" * X.shape[1], reg_type="lc", bw=bandwidth)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.fit(X)[0]


def process(path: str, width: int) -> Any:
    from sklearn.gaussian_process.kernels import RBF, WhiteKernel

    return maker(path, kernel=1.0 * RBF(np.ones(width)) + WhiteKernel(0.1))()
