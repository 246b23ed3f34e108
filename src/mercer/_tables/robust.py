"""A table's columns on one scale, which the outliers among its rows cannot distort."""

import warnings

import numpy as np
import pandas as pd

from mercer._estimators.local.imputer import KNNImputer
from mercer._tables.encode.coders import ColumnCoder
from mercer._tables.encode.columns import Column
from mercer._tables.read.quantities import QUANTITIES, Kind

# This share of a column's values at each end has no say in its scale.
_TAIL = 0.025
# Positive amounts that span more than this ratio may be skewed.
_RATIO = 20
# A placeholder is in more rows than this, and its column has more distinct values than this.
_FEW = 4
# In standard deviations. Beyond it, a cell would round away the rest of its row.
_FURTHEST = 1e6
# Missing cells are imputed from at most so many rows.
_DONORS = 20_000


def rescaled(
    parsed: pd.DataFrame, coder: ColumnCoder, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coder's numeric features on that scale, and which were observed and not imputed."""
    columns = [column for column in coder.used if column.features]
    blocks = [
        _quantity(parsed[column.name].to_numpy(), column)
        if column.kind in QUANTITIES
        else _indicators(block, column)
        for column, block in zip(columns, _by_column(features, columns), strict=True)
    ]
    X = np.hstack(blocks)
    return _imputed(X, columns), ~np.isnan(X)


def _by_column(X: np.ndarray, columns: list[Column]) -> list[np.ndarray]:
    """A view of each column's features."""
    return np.hsplit(X, np.cumsum([len(column.features) for column in columns])[:-1])


def _quantity(values: np.ndarray, column: Column) -> np.ndarray:
    """Numbers, dates or times as one feature, with NaN for a missing cell."""
    if column.kind == Kind.NUMERIC:
        _warn_of_a_placeholder(column.name, values)
        values = _unskewed(values)
    return _standardised(values)[:, None]


def _indicators(one_hot: np.ndarray, column: Column) -> np.ndarray:
    """Weighted indicators, with NaN for a missing cell.

    Equally common categories lie as far apart as two standardised numbers do. Rare ones lie
    further out.
    """
    is_blank = np.array(column.categories[: column.encoded]) == ""
    if len(column.categories) > 2:  # Else being blank is all that the column says.
        one_hot = np.where(one_hot[:, is_blank].any(axis=1, keepdims=True), np.nan, one_hot)
    counts = np.nansum(one_hot, axis=0)
    return one_hot * (counts[counts > 0].mean() / counts.clip(1)) ** 0.25


def _warn_of_a_placeholder(name: str, values: np.ndarray) -> None:
    """Rows that share a wild value are each other's neighbours, and so may not seem odd."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(levels) <= _FEW:
        return
    for end, rest in (0, levels[1:]), (-1, levels[:-1]):
        if counts[end] > _FEW and np.abs(rest - levels[end]).min() > np.ptp(rest):
            warnings.warn(
                f"Column {name!r} has {levels[end]:g} in {counts[end]:,} rows, far from all its "
                f"other values. If that stands for no value, use --missing={levels[end]:g}.",
                stacklevel=2,
            )


def _unskewed(values: np.ndarray) -> np.ndarray:
    """Amounts of very different sizes are compared by their ratios, as logarithms are."""
    present = values[~np.isnan(values)]
    if not len(present):
        return values
    low, middle, high = np.quantile(present, [_TAIL, 0.5, 1 - _TAIL])
    is_skewed = 0 < _RATIO * low < high and high - middle > 2 * (middle - low)
    return np.arcsinh(values / low) if is_skewed else values


def _standardised(values: np.ndarray) -> np.ndarray:
    """Less the median, over a winsorised standard deviation, which outliers cannot inflate."""
    present = np.sort(values[~np.isnan(values)])
    if not len(present):
        return np.zeros(len(values))
    median = np.median(present)
    tail = min(max(int(_TAIL * len(present)), 2), len(present) // 4)
    deviations = present.clip(present[tail], present[-1 - tail]) - median
    if not deviations.any():
        deviations = present - median
    unit = np.abs(deviations).max() or 1.0  # So that no square overflows.
    with np.errstate(over="ignore"):
        scores = (values - median) / unit / ((deviations / unit).std() or 1.0)
    return scores.clip(-_FURTHEST, _FURTHEST)


def _imputed(X: np.ndarray, columns: list[Column]) -> np.ndarray:
    """With each missing cell like those of the nearest rows, so that it makes no row odd."""
    if not np.isnan(X).any():
        return X
    donors = X[np.lexsort(X.T)[:: -(-len(X) // _DONORS)]]
    filled = KNNImputer(keep_empty_features=True).fit(donors).transform(X)
    blocks = zip(columns, _by_column(X, columns), _by_column(filled, columns), strict=True)
    for column, before, after in blocks:
        if column.kind == Kind.CATEGORICAL and (gaps := np.isnan(before[:, 0])).any():
            # A mix of categories would be the oddest of all, so the neighbours vote for one.
            weights = np.nanmax(before, axis=0)
            votes = after[gaps] / np.where(weights > 0, weights, 1.0)
            after[gaps] = np.diag(weights)[votes.argmax(axis=1)]
    return filled
