"""A grid chosen from the data, and its extension past an edge."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from mercer._data.patterns import Patterns
from mercer._estimators.axes import Ladder
from mercer._estimators.base import axes_of, last_step

# A grid of more axes than this would have thousands of points.
_MOST_AT_ONCE = 4


def choose(
    estimator: BaseEstimator, X: Patterns, y: ArrayLike, smallest_fit: int
) -> dict[str, Ladder]:
    """The axes of an estimator, or of a pipeline's last."""
    prefix, last = last_step(estimator)
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        X = clone(estimator)[:-1].fit_transform(X, y)
    return {prefix + name: axis for name, axis in axes_of(last, X, y, smallest_fit).items()}


def turns(axes: dict[str, Ladder]) -> list[set[str]]:
    """The sets of names to search in turn.

    A few are searched together. Of many, the first is paired with each other one, for two rounds.
    """
    if len(axes) <= _MOST_AT_ONCE:
        return [set(axes)]
    first, *others = axes
    return [{first, name} for name in others * 2]


def extended(
    axes: dict[str, Ladder], tried: list[dict[str, object]], scores: np.ndarray
) -> dict[str, Ladder]:
    """Move out each edge that holds a better score than all the rest of the grid."""
    scores = np.nan_to_num(scores, nan=-np.inf)

    def leads(name: str, edge: object) -> bool:
        elsewhere = [candidate[name] != edge for candidate in tried]
        return bool(scores[elsewhere].max(initial=-np.inf) < scores.max())

    grown = {}
    for name, (ladder, low, high) in axes.items():
        lower = low > 0 and leads(name, ladder[low])
        higher = high < len(ladder) and leads(name, ladder[high - 1])
        grown[name] = Ladder(ladder, low - lower, high + higher)
    return grown
