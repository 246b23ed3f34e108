"""How wrong a regression may be where it has no data: beyond a column's range, or in a gap.

The curve may go on as steeply as it bends among the data. So the doubt in each column is the
distance to its nearest training value, times that slope. But a curve that only wiggles changes no
more over a long step than over a short one, and there the doubt levels off. The columns' doubts
add as variances.
"""

from collections.abc import Callable

import numpy as np

from mercer._data.patterns import Patterns, spaced_rows
from mercer._rkhs.additive import numbers_of
from mercer._rkhs.maps import ColumnMap, interpolated, traced
from mercer._tables.contributions import cells_of, patterns_like

# The most rows at which slopes are taken, and the most cells that are predicted for that.
_ROWS, _CELLS = 100, 2e6
# A gap counts if it is this share of its column's width. Only so many of the widest are kept.
_GAP, _MOST_GAPS = 0.1, 16
# In widths of a column: two steps, and the distance at which the doubt stops growing.
_SHORT, _LONG, _FURTHEST = 0.125, 0.4, 1e3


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
    before = curve(sample)

    def changes(least: float, most: float) -> np.ndarray:
        """Over steps towards the middle. They differ, so that none is in time with a cycle."""
        steps = widths[:, None] * random.uniform(least, most, len(cells))
        moved = np.tile(cells, (len(features), 1, 1))
        for own, j, step in zip(moved, features, steps, strict=True):
            own[:, j] += np.where(own[:, j] > np.median(numbers[:, j]), -step, step)
        after = curve(patterns_like(moved.reshape(-1, cells.shape[1]), X)).reshape(steps.shape)
        return np.abs(after - before)

    short, long = changes(_SHORT / 2, 1.5 * _SHORT), changes(0.8 * _LONG, 1.2 * _LONG)
    x = traced(len(is_quantity)).take(features, axis=1)
    knots, distances = zip(*map(_distances, numbers.T[features], widths), strict=True)
    distance = interpolated(x, knots, distances) / widths
    near, far = np.sqrt(np.mean(np.square([short, long]), axis=2) / 2)  # A semivariogram's roots.
    steepest, steady = np.quantile(short, 0.9, axis=1) / _SHORT, (far - near) / (_LONG - _SHORT)
    # Even a straight line has some doubt in its slope.
    steepest, steady = np.hypot(steepest, noise), np.hypot(steady.clip(0), noise / 2)
    doubt = np.minimum(distance * steepest, np.maximum(near, far) + distance * steady)
    return ColumnMap.of(np.square(doubt) @ np.ones((len(features), 1)))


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
