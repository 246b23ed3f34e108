"""The jobs of the neighbour family: radius queries, graphs, outliers, density and imputation."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from benchmarks import peers
from benchmarks.datasets import Split
from benchmarks.jobs import Loader, Workload, cut
from benchmarks.peers import maker

# A typical query has this many rows within the radius.
_WITHIN = 30
# This share of the cells goes missing.
_GAPS = 0.1


def _pair(name: str, module: str = "neighbors", **parameters: Any) -> dict[str, peers.Maker]:
    return {
        "mercer": maker(f"mercer.{name}", **parameters),
        "scikit-learn": maker(f"sklearn.{module}.{name}", **parameters),
    }


def _with_processes(contestants: dict[str, peers.Maker]) -> dict[str, peers.Maker]:
    """For a class that has no `n_jobs`."""
    split = functools.partial(peers.InProcesses, contestants["scikit-learn"])
    return {"mercer": contestants["mercer"], "scikit-learn, split": split} | contestants


def _mean(title: str, of: Callable[[Any, Any], Any]) -> Callable[[Any, Split, Any], str]:
    return lambda model, data, answer: f"{title} {np.mean(of(model, answer)):.7g}"


def _own_queries(load: Loader, most: int | None = None) -> Loader:
    def loader(folder: Path) -> Split:
        X, y, _, _ = load(folder)
        return Split(X, y, X[:most], y[:most])

    return loader


def radius(load: Loader, **parameters: Any) -> Workload:
    def loader(folder: Path) -> Split:
        X, y, X_test, y_test = load(folder)
        D = cdist(X_test[:100], X, parameters.get("metric", "euclidean"))
        unit = np.median(np.sort(D)[:, _WITHIN]) * (1 + 1e-6)  # No row lies just on the edge.
        return Split(X / unit, y, X_test / unit, y_test)

    judge = _mean("neighbours", lambda _, answer: [*map(len, answer[1])])
    contestants = _pair("NearestNeighbors", n_jobs=-1, **parameters)
    return Workload(loader, contestants, judge, "both", "radius_neighbors")


def graph(load: Loader, **parameters: Any) -> Workload:
    contestants = _pair("KNeighborsTransformer", n_jobs=-1, **{"n_neighbors": 15} | parameters)
    judge = _mean("distance", lambda _, answer: answer.data)
    return Workload(_own_queries(load), contestants, judge, "both", "transform")


def outliers(load: Loader, **parameters: Any) -> Workload:
    def judge(model: Any, data: Split, answer: np.ndarray) -> str:
        factors = -model.negative_outlier_factor_
        return f"median factor {np.median(factors):.4f}, largest {factors.max():.3g}"

    contestants = _pair("LocalOutlierFactor", novelty=True, n_jobs=-1, **parameters)
    return Workload(_own_queries(load, 100), contestants, judge, "fit", "score_samples")


def density(load: Loader, **parameters: Any) -> Workload:
    contestants = _with_processes(_pair("KernelDensity", **{"bandwidth": "scott"} | parameters))

    def judge(model: Any, data: Split, answer: np.ndarray) -> str:
        said = f"median log density {np.median(answer):.4f}"
        if parameters:
            return said
        (count, d), squares = data.X.shape, cdist(data.X_test[:200], data.X, "sqeuclidean")
        variance = count ** (-2 / (d + 4))
        exact = logsumexp(-squares / variance / 2, 1, 1 / count) - d / 2 * np.log(
            2 * np.pi * variance
        )
        return f"{said}, off by up to {np.abs(answer[:200] - exact).max():.0e}"

    return Workload(
        cut(load, None, 1000), contestants, judge, "both", "score_samples", 1, False, 500
    )


def imputation(load: Loader, share: float = _GAPS, **parameters: Any) -> Workload:
    def loader(folder: Path) -> Split:
        X = load(folder).X
        gapped = np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)
        return Split(gapped, X, gapped, X)

    def judge(model: Any, data: Split, answer: np.ndarray) -> str:
        errors = (answer - data.y_test)[np.isnan(data.X_test)]
        return f"RMSE {np.sqrt(np.mean(errors**2)):.4f}"

    contestants = _with_processes(_pair("KNNImputer", "impute", **parameters))
    return Workload(loader, contestants, judge, "both", "transform", warm_up_rows=500)


def groups(sets: dict[str, Loader], most_imputed: int) -> dict[str, dict[str, Workload]]:
    """Every job on every data set."""
    jobs: dict[str, Callable[[Loader], Workload]] = {
        "radius": radius,
        "graph": graph,
        "outliers": outliers,
        "density": density,
        "imputation": lambda load: imputation(cut(load, most_imputed)),
    }
    return {
        kind: {f"{kind}-{name}": job(load) for name, load in sets.items()}
        for kind, job in jobs.items()
    }


def settings(load: Loader) -> dict[str, Workload]:
    """Other ordinary settings, at which mercer must be no slower."""
    few, one, flat = cut(load, 200, 200), cut(load, None, 1), cut(load, width=1)
    jobs = {"radius": radius, "graph": graph, "outliers": outliers, "density": density}
    workloads = {
        **{f"{name}-200-rows": job(few) for name, job in jobs.items()},
        **{f"{name}-cityblock": job(load, metric="cityblock") for name, job in jobs.items()},
        **{f"{name}-1-feature": job(flat) for name, job in jobs.items()},
        "radius-one-query": radius(one)._replace(timed="predict", calls=100),
        "density-one-query": density(one)._replace(timed="predict", calls=20),
        "radius-chebyshev": radius(load, metric="chebyshev"),
        "graph-cosine": graph(load, metric="cosine"),
        "graph-100": graph(load, n_neighbors=100),
        "density-tophat": density(cut(load, width=2), kernel="tophat"),
        "density-epanechnikov": density(flat, kernel="epanechnikov", bandwidth=0.02),
        "density-exponential": density(load, kernel="exponential"),
        "density-rtol": density(cut(load, width=2), rtol=1e-3),
        "density-atol": density(cut(load, width=2), atol=1e-3),
        "imputation-200-rows": imputation(few),
        "imputation-half": imputation(cut(load, 4000), 0.5),
        "imputation-few-gaps": imputation(load, 0.001),
        "imputation-distance": imputation(cut(load, 4000), weights="distance", n_neighbors=30),
    }
    return {
        name: workload._replace(warms_on_all=True) if "200" in name else workload
        for name, workload in workloads.items()
    }
