"""What one column does to the prediction, while the others keep the values of typical rows.

This is partial dependence (Friedman, Annals of Statistics 29, 2001).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mercer._data.patterns import Patterns
from mercer._tables.contributions import cells_of, patterns_like
from mercer._tables.encode.coders import ColumnCoder, SparseCoder
from mercer._tables.encode.columns import Column
from mercer._tables.read.quantities import QUANTITIES, Kind
from mercer._tables.table import Table

# The values that are tried of a number, and of a category.
_STEPS, _CATEGORIES = 25, 10


class Effect(NamedTuple):
    """The mean score at each value, with a column for each output. A date counts in days."""

    name: str
    kind: str
    values: np.ndarray
    scores: np.ndarray


def effects_of(model: Table, name: str, X: Patterns) -> Iterator[Effect]:
    """Those of a column, at values that it has among the patterns X. Strings have none."""
    coder = model.coder
    names, owners = coder.owners()
    own = np.flatnonzero(owners == names.index(name))
    seen = cells_of(X)[:, own]

    def along(place: int) -> tuple[np.ndarray, np.ndarray]:
        values = seen[:, place].astype(float)
        grid = np.unique(np.quantile(values, np.linspace(0.01, 0.99, _STEPS), method="nearest"))
        grid = grid if len(grid) > 2 else np.unique([*grid, values.min(), values.max()])
        return grid, _means(model, own[[place]], grid[:, None])

    if isinstance(coder, SparseCoder):
        grid, scores = along(0)
        yield Effect(name, Kind.NUMERIC, grid / coder.scales[own[0]], scores)
        return
    assert isinstance(coder, ColumnCoder)
    column: Column = coder.columns[names.index(name)]
    if column.kind == Kind.CATEGORICAL:
        places = np.arange(min(column.encoded, _CATEGORIES))[:, None]
        scores = _means(model, own, places if column.parts else places == np.arange(len(own)))
        yield Effect(name, column.kind, np.array(column.categories[: len(places)], object), scores)
    elif column.kind in QUANTITIES:
        grid, scores = along(0)
        yield Effect(name, column.kind, grid * column.scale + column.mean, scores)
        for place, part in enumerate(column.parts, 1):
            if part in ("hour", "weekday"):
                yield Effect(f"{name}: the {part}", part, *along(place))


def _means(model: Table, features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The typical rows' mean score, with each row of `values` in place of those features."""
    typical = cells_of(model.typical)
    cells = np.tile(typical, (len(values), 1))
    cells[:, features] = values.repeat(len(typical), axis=0)
    scores = model.scores(patterns_like(cells, model.typical))
    return scores.reshape(len(values), len(typical), -1).mean(axis=1)
