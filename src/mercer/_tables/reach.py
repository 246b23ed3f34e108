"""How wrong a regression may be where it has no data: beyond a column's range, or in a gap.

The curve may go on as steeply as it bends among the data. So the doubt in each column is the
distance to its nearest training value, times that slope. The columns' doubts add as variances.
"""

from collections.abc import Callable

import numpy as np

from mercer._data.patterns import Patterns, spaced_rows
from mercer._rkhs.additive import numbers_of
from mercer._rkhs.maps import ColumnMap, interpolated, traced
from mercer._tables.contributions import cells_of, patterns_like

# The most rows at which slopes are taken, and the most cells that are predicted for that.
_ROWS, _CELLS = 100, 4e6
# A gap counts if it is this share of its column's width. Only so many of the widest are kept.
_GAP, _MOST_GAPS = 0.1, 16
# In widths of a column, the distance at which the doubt stops growing.
_FURTHEST = 1e3


def variance_map(
    curve: Callable[[Patterns], np.ndarray], X: Patterns, is_quantity: np.ndarray, noise: float
) -> ColumnMap | None:
    """From the numbers of a row to the variance that its remoteness adds.

    X are the training rows, and `noise` is a usual error among them. `curve` predicts, but without
    any straight line that the model carries on by itself.
    """
    numbers = numbers_of(X, len(is_quantity))
    features = [j for j in np.flatnonzero(is_quantity) if np.ptp(numbers[:, j])]
    if not features:
        return None
    sample = spaced_rows(X, int(np.clip(_CELLS / len(is_quantity) / len(features), 2, _ROWS)))
    cells, random = cells_of(sample), np.random.RandomState(0)
    widths = np.ptp(np.quantile(numbers[:, features], [0.02, 0.98], axis=0), axis=0)
    widths = np.where(widths > 0, widths, np.ptp(numbers[:, features], axis=0))
    # The steps differ, so that none is in time with a cycle. Each goes towards the middle.
    steps = widths[:, None] * random.uniform(0.05, 0.2, len(cells))
    moved = np.tile(cells, (len(features), 1, 1))
    for own, j, step in zip(moved, features, steps, strict=True):
        own[:, j] += np.where(own[:, j] > np.median(numbers[:, j]), -step, step)
    after = curve(patterns_like(moved.reshape(-1, cells.shape[1]), X)).reshape(steps.shape)
    slopes = np.quantile(np.abs(after - curve(sample)) / steps, 0.9, axis=1)
    slopes = np.hypot(slopes, noise / widths)  # Even a straight line has some doubt in its slope.
    knots, distances = zip(*map(_distances, numbers.T[features], widths), strict=True)
    x = traced(len(is_quantity)).take(features, axis=1)
    return ColumnMap.of(np.square(interpolated(x, knots, distances)) @ slopes[:, None] ** 2)


def _distances(column: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a broken line that gives the distance to the nearest of a column's values."""
    values = np.unique(column)
    gaps = np.diff(values)
    widest = np.argsort(-gaps, kind="stable")[:_MOST_GAPS]
    widest = widest[gaps[widest] > _GAP * width]
    edges = np.concatenate([values[[0, -1]], values[widest], values[widest + 1]])
    far = values[[0, -1]] + np.array([-_FURTHEST, _FURTHEST]) * width
    knots = np.unique([*edges, *far, *(values[widest] + gaps[widest] / 2)])
    return knots, np.abs(knots[:, None] - edges).min(axis=1)
