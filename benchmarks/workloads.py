"""The named workloads: data, contestants, what is timed and how quality is judged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import datasets as data
from benchmarks import peers, quality
from benchmarks.datasets import Split
from benchmarks.peers import Maker, maker, namesakes

Loader = Callable[[Path], Split]


class Workload(NamedTuple):
    """`timed` is "fit", "predict" or "both". `query` is the method that answers."""

    load: Loader
    contestants: dict[str, Maker]
    judge: Callable[[Any, Split, Any], str]
    timed: str = "fit"
    query: str = "predict"
    calls: int = 1


def given(name: str, width: int, **options: Any) -> Loader:
    return lambda folder: data.given_split(folder, name, width, **options)


def standardised(name: str, target: str, count: int, **options: Any) -> Loader:
    return lambda folder: data.standardised(folder / f"{name}.csv.xz", target, count, **options)


def cut(
    load: Loader, rows: int | None = None, queries: int | None = None, width: int | None = None
) -> Loader:
    def loader(folder: Path) -> Split:
        X, y, X_test, y_test = load(folder)
        X, X_test = (np.ascontiguousarray(Z[:, :width]) for Z in (X[:rows], X_test[:queries]))
        return Split(X, y[:rows], X_test, y_test[:queries])

    return loader


def w8a(folder: Path) -> Split:
    return data.shuffled(*data.libsvm(folder / "w8a.train.libsvm.xz", 300), 40000)


def svc(load: Loader, C: float, gamma: float, judge: Any = quality.svc_optimum) -> Workload:
    return Workload(load, namesakes("svm", "SVC", C=C, gamma=gamma), judge)


def multiclass(load: Loader, C: float, gamma: float) -> Workload:
    workload = svc(load, C, gamma, quality.accuracy)
    order = "mercer", "scikit-learn", "oneDAL"
    return workload._replace(contestants={who: workload.contestants[who] for who in order})


def svr(name: str, target: str, count: int, gamma: float) -> Workload:
    load = standardised(name, target, count, regression=True)
    return Workload(load, namesakes("svm", "SVR", C=10, gamma=gamma), quality.svr_optimum)


def without(workload: Workload, *names: str) -> Workload:
    kept = {who: make for who, make in workload.contestants.items() if who not in names}
    return workload._replace(contestants=kept)


def linear(load: Loader) -> Workload:
    contestants = namesakes("svm", "SVC", kernel="linear")
    contestants["LinearSVC"] = maker("sklearn.svm.LinearSVC", loss="hinge", max_iter=10_000)
    return without(Workload(load, contestants, quality.svc_optimum), "oneDAL")


def neighbours(load: Loader, *, tree: bool = False) -> Workload:
    contestants = namesakes("neighbors", "KNeighborsClassifier", n_neighbors=10, n_jobs=-1)
    contestants |= {"faiss": peers.Faiss, **({"cKDTree": peers.Tree} if tree else {})}
    return Workload(load, contestants, quality.neighbour_distance, "both", "kneighbors")


def ridge(rows: int | None, *, peer: bool) -> Workload:
    options = {"kernel": "rbf", "alpha": 0.1, "gamma": 0.5}
    contestants = {"mercer": maker("mercer.KernelRidge", **options)}
    if not peer:  # All rows are for training, so the error shown is the training error.
        return Workload(
            lambda folder: data.on_itself(casp_whole(folder)), contestants, quality.rmse
        )
    contestants["scikit-learn"] = maker("sklearn.kernel_ridge.KernelRidge", **options)
    return Workload(cut(casp, rows), contestants, quality.rmse)


def pca() -> Workload:
    options = {"n_components": 10, "kernel": "rbf", "gamma": 0.1}
    contestants = {"mercer": maker("mercer.KernelPCA", **options)}
    for solver in "arpack", "randomized":
        path = "sklearn.decomposition.KernelPCA"
        contestants[f"scikit-learn, {solver}"] = maker(path, eigen_solver=solver, **options)
    return Workload(cut(casp, 15000, 100), contestants, quality.eigenvalues, query="transform")


def smoother(load: Loader, bandwidth: float | None, timed: str) -> Workload:
    contestants = {
        "mercer": maker("mercer.NadarayaWatson", bandwidth=bandwidth or "loo"),
        "statsmodels": lambda: peers.KernelReg(bandwidth),
    }
    return Workload(load, contestants, quality.rmse, timed)


def search() -> Workload:
    grid = {"C": 2.0 ** np.arange(-3, 10, 2), "gamma": 2.0 ** np.arange(-9, 2, 2)}
    contestants = {
        "mercer": peers.search("mercer.KernelSearchCV", "mercer.SVC", grid),
        "scikit-learn": peers.search(
            "sklearn.model_selection.GridSearchCV", "sklearn.svm.SVC", grid, n_jobs=-1
        ),
    }
    return Workload(standardised("magic", "class", 5000), contestants, quality.best_score)


def centres(load: Loader, count: int, gamma: float, *, peer: bool = True) -> Workload:
    options = {"kernel": "rbf", "gamma": gamma, "n_centers": count, "fit_intercept": True}
    contestants = {"mercer": maker("mercer.KernelRidge", **options)}
    if peer:
        contestants["scikit-learn"] = peers.nystroem_then(
            "sklearn.linear_model.Ridge", count, gamma
        )
    return Workload(load, contestants, quality.rmse)


def sized(rows: int, path: str, **options: Any) -> Workload:
    contestants = {"mercer": maker(path, gamma=0.1, **options)}
    return Workload(lambda _: data.generated(rows), contestants, quality.rmse)


def intrusions() -> Workload:
    path = "sklearn.linear_model.LogisticRegression"
    contestants = {
        "mercer": maker("mercer.KernelLogisticRegression", gamma=0.025, n_centers=500),
        "scikit-learn": peers.nystroem_then(path, 500, 0.025, max_iter=1000),
    }
    return Workload(data.kddcup, contestants, quality.accuracy)


magic, cod_rna = (
    standardised("magic", "class", 15000),
    standardised("cod-rna_standardized", "label", 50000),
)
casp = standardised("casp", "RMSD", 40000, regression=True)
casp_whole = standardised("casp", "RMSD", 45730, regression=True)
skin = standardised("skin_nonskin", "label", 245057)

GROUPS: dict[str, dict[str, Workload]] = {
    "binary": {
        "a9a": svc(given("a9a", 123), 1, 0.05),
        "ijcnn1": svc(given("ijcnn1", 22), 32, 2),
        "w8a": svc(w8a, 8, 0.05),
        "magic": svc(magic, 10, 0.1),
        "cod-rna": svc(cod_rna, 10, 0.125),
        "fashion-parity": svc(lambda _: data.fashion(15000, parity=True), 10, 0.01),
    },
    "multiclass": {
        "letter": multiclass(standardised("letter", "lettr", 16000), 10, 0.25),
        "usps": multiclass(data.usps, 10, 0.008),
        "fashion": multiclass(lambda _: data.fashion(15000), 10, 0.01),
    },
    "svr": {
        "california": svr("california_housing", "medianHouseValue", 16000, 0.25),
        "casp": svr("casp", "RMSD", 30000, 0.5),
        "kin40k": svr("kin40k", "y", 20000, 0.125),
    },
    "small": {
        "200-rows": without(svc(cut(magic, 200), 10, 0.1), "oneDAL")._replace(calls=200),
        "one-query": without(svc(cut(magic, 5000, 1), 10, 0.1), "oneDAL")._replace(
            timed="predict", calls=1000
        ),
    },
    "linear": {
        "linear-a9a": linear(given("a9a", 123, sparse=True)),
        "linear-sms": linear(data.sms_tfidf),
    },
    "sparse": {
        "sparse-a9a": svc(given("a9a", 123, sparse=True), 1, 0.05),
        "sparse-sms": svc(data.sms_tfidf, 1, 1),
    },
    "spectral": {"ridge": ridge(15000, peer=True), "pca": pca()},
    "knn": {
        "knn-ijcnn1": neighbours(cut(given("ijcnn1", 22), None, 20000), tree=True),
        "knn-a9a": neighbours(given("a9a", 123)),
        "knn-fashion": neighbours(cut(lambda _: data.fashion(60000), None, 5000)),
    },
    "trees": {"knn-cod-rna": neighbours(cod_rna, tree=True)},
    "smoothing": {
        "nw-predict": smoother(cut(casp, None, 1000), 0.3, "both"),
        "nw-bandwidth": smoother(cut(casp, 500, 1000, 2), None, "fit"),
    },
    "search": {"search-magic": search()},
    "centres": {
        "flights": centres(data.flights, 1000, 0.05),
        "kddcup": intrusions(),
        "generated-500k": centres(lambda _: data.generated(500_000), 500, 0.1),
    },
    "sizes": {
        f"{name}-{rows}": sized(rows, path, **options)
        for name, path, options, sizes in (
            ("svr", "mercer.SVR", {"epsilon": 0.3}, (5000, 50_000)),
            ("ridge", "mercer.KernelRidge", {"kernel": "rbf"}, (5000, 50_000)),
            ("centres", "mercer.KernelRidge", {"kernel": "rbf", "n_centers": 500}, (5000, 50_000)),
        )
        for rows in sizes
    },
    "alone": {
        "generated-5m": centres(lambda _: data.generated(5_000_000), 500, 0.1, peer=False),
        "ridge-whole": ridge(None, peer=False),
        "skin": without(svc(lambda f: data.on_itself(skin(f)), 1, 1), "oneDAL", "scikit-learn"),
        "cod-rna-tenth": without(svc(cut(cod_rna, 5000), 10, 0.125), "oneDAL", "scikit-learn"),
    },
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
