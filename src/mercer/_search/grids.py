"""A grid chosen from the data, and its extension past an edge."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from mercer._engine.patterns import as_matrix, as_patterns, spaced_rows
from mercer._search.paths import last_step
from mercer.kernels import Gaussian, Kernel, Laplacian

_STEP = 4.0
# How many steps a grid may grow beyond each of its first edges.
_GROWTH = 3
_NEIGHBOURS = 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 75, 100, 150, 250, 400


class Axis(NamedTuple):
    """The values of one parameter: `ladder[low:high]` now, and at most the whole ladder."""

    ladder: list[Any]
    low: int
    high: int

    @classmethod
    def about(cls, centre: float, low: int, high: int) -> "Axis":
        powers = range(low - _GROWTH, high + _GROWTH + 1)
        centre = float(f"{centre:.2g}")  # Short numbers, which a change of units rarely moves.
        return cls([centre * _STEP**power for power in powers], _GROWTH, len(powers) - _GROWTH)

    @property
    def values(self) -> list[Any]:
        return self.ladder[self.low : self.high]


def choose(estimator: Any, X: Any, y: Any, smallest_fit: int) -> dict[str, Axis]:
    """The axes for the parameters that matter most."""
    prefix, last = last_step(estimator)
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        X = clone(estimator)[:-1].fit_transform(X, y)
    has, axes = last.get_params(), {}
    if "n_neighbors" in has:
        ladder = [k for k in _NEIGHBOURS if k <= smallest_fit]
        axes["n_neighbors"] = Axis(ladder, 0, min(len(ladder), 10))
    elif "bandwidth" in has:
        axes["degree"] = Axis([0, 1], 0, 2)
    elif "C" in has:
        axes["C"] = Axis.about((is_regressor(last) and np.std(np.asarray(y, float))) or 1.0, -1, 2)
    elif "alpha" in has and is_regressor(last) | hasattr(last, "decision_function"):
        axes["alpha"] = Axis.about(1.0, -5 if "basis" in has else -3, 1)
    elif "nu" in has and y is not None:
        axes["nu"] = Axis([0.05, 0.1, 0.2, 0.35, 0.5, 0.7], 1, 5)
    else:
        raise ValueError(f"No grid is known for {type(last).__name__}. Pass a param_grid.")
    kernel = has.get("kernel", "rbf" if "basis" in has else None)
    if isinstance(kernel, Kernel):
        axes |= _widths(kernel, "kernel__", as_patterns(X))
    elif kernel in ("rbf", "laplacian") and "gamma" in has:
        axes |= _widths(Gaussian() if kernel == "rbf" else Laplacian(), "", as_matrix(X))
    return {prefix + name: axis for name, axis in axes.items()}


def _widths(kernel: Any, prefix: str, X: Any) -> dict[str, Axis]:
    """An axis for the first gamma in a kernel, about the inverse of a typical distance."""
    if isinstance(kernel, Gaussian | Laplacian) and np.ndim(kernel.gamma) == 0:
        rows = spaced_rows(as_matrix(X[:, None] if X.ndim == 1 else X))
        distances = kernel._ranking_operator(rows).block()
        typical = np.median(distances[distances > 0]) if distances.any() else 1.0
        return {prefix + "gamma": Axis.about(2 / typical, -2, 1)}
    X = kernel._select(X) if hasattr(kernel, "columns") else X
    parts = (name for name in ("k1", "k2") if hasattr(kernel, name))
    found = (_widths(getattr(kernel, name), f"{prefix}{name}__", X) for name in parts)
    return next(filter(None, found), {})


def extended(axes: dict[str, Axis], tried: list[dict[str, Any]], scores: Any) -> dict[str, Axis]:
    """Move out each edge that holds a better score than all the rest of the grid."""
    scores, grown = np.nan_to_num(scores, nan=-np.inf), {}
    for name, (ladder, low, high) in axes.items():
        values = np.array([candidate[name] for candidate in tried])

        def leads(edge: Any, values: np.ndarray = values) -> bool:
            return bool(scores[values != edge].max(initial=-np.inf) < scores.max())

        lower, higher = (
            low > 0 and leads(ladder[low]),
            high < len(ladder) and leads(ladder[high - 1]),
        )
        grown[name] = Axis(ladder, low - lower, high + higher)
    return grown
