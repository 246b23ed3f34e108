"""The odd rows of a raw table, and the columns in which they differ from ordinary ones."""

import functools
import operator
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mercer._data.patterns import Matrix, Patterns, dense, is_frame, take
from mercer._estimators.local.imputer import KNNImputer
from mercer._estimators.local.outlier_factor import THRESHOLD, LocalOutlierFactor
from mercer._estimators.local.unsupervised import NearestNeighbors
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._tables import cells
from mercer._tables.choices import Choices, Decision
from mercer._tables.coders import ColumnCoder, blank_coder
from mercer._tables.columns import QUANTITIES, Column
from mercer.kernels import Linear

FEWEST_ROWS = 10
#: How many ordinary rows each row is compared with.
COMPARED = 3
# A row's odd columns are at most so many, each with at least this share of its squared distance.
_MOST_COLUMNS, _LEAST_SHARE = 3, 0.15
# This share of a column's values at each end has no say in its scale.
_TAIL = 0.025
# Positive amounts that span more than this ratio may be skewed.
_RATIO = 20
# A placeholder is in more rows than this, and beside more other values.
_FEW = 4
# In standard deviations. Beyond it, a cell would round away the rest of its row.
_FURTHEST = 1e6
# Missing cells are filled from at most so many rows.
_DONORS = 20_000


class Oddity(NamedTuple):
    """A row, its nearest `ordinary` rows, and the `columns` in which it differs most from those."""

    row: int
    factor: float
    ordinary: list[int]
    columns: list[str]


class _TableFactors(LocalOutlierFactor):
    """Rounded and defaulted cells make tight knots, beside which an ordinary row would seem odd."""

    def _k_distances(self, measure: Any) -> np.ndarray:
        distances = super()._k_distances(measure)
        return distances.clip(np.median(distances[self._learnt.owner]))


class Screening:
    """The local outlier factors of a DataFrame, or of a sparse matrix from a LIBSVM file."""

    def __init__(self, table: Patterns, choices: Choices, k: int) -> None:
        if (count := table.shape[0]) < FEWEST_ROWS:
            raise ValueError(
                f"The table has {count} rows, but {FEWEST_ROWS} are needed. A workbook may have "
                "more in another --sheet."
            )
        choices = replace(choices, model="knn", scale=not is_frame(table))
        self.table, self.choices = table, choices
        self.coder = blank_coder(table, choices).learn(table, choices)
        self._kernels = self.coder.string_kernels()
        self._X = self._patterns()
        metric = "euclidean"
        if self._kernels:
            names = list(self._X.columns[: -len(self._kernels)])
            metric = functools.reduce(
                operator.add, self._kernels + [Linear().on(names)][: len(names)]
            )
        self._search = NearestNeighbors(metric=metric)
        # With most of the table as its neighbours, every row would look alike.
        self.k = min(k, count // 3)
        model = _TableFactors(self.k, metric=metric).fit(self._X)
        self.factors = -model.negative_outlier_factor_

    def _patterns(self) -> Patterns:
        X = self.coder.transform(self.table, vectors=not self._kernels, quiet=True)
        self._known = np.ones((X.shape[0], 0), bool)
        if not isinstance(self.coder, ColumnCoder) or not (names := self.coder.numeric_names):
            return X
        used = [column for column in self.coder.used if column.features]
        numbers = self._numbers(X)
        blocks = np.hsplit(numbers, np.cumsum([len(column.features) for column in used])[:-1])
        blocks = [
            self._with_gaps(column, block) for column, block in zip(used, blocks, strict=True)
        ]
        self._known = ~np.isnan(np.hstack(blocks))
        numbers = _filled(used, blocks)
        if self._kernels:
            X.iloc[:, : len(names)] = numbers
        return X if self._kernels else numbers

    def _with_gaps(self, column: Column, block: np.ndarray) -> np.ndarray:
        """A column's features on the common scale, with NaN for a missing cell."""
        if column.kind in QUANTITIES:
            found = self.table[column.name]
            values = cells.strict_numbers(found, self.choices.missing, column.notation)
            if column.kind == "numeric":
                _warn_of_a_placeholder(column.name, values)
                values = _unskewed(values)
            return _standardised(values)[:, None]
        is_blank = np.array(column.categories[: column.encoded]) == ""
        if len(column.categories) > 2:  # Else being blank is all that the column says.
            block = np.where(block[:, is_blank].any(axis=1, keepdims=True), np.nan, block)
        return block * _rarities(block)

    def decisions(self) -> list[Decision]:
        if not isinstance(self.coder, ColumnCoder):
            return [Decision("features", "numeric, each divided by its range", "")]
        flags = {"numeric": "--drop, --categorical", "dropped": "--numeric, --categorical, --text"}
        return [
            Decision(c.name, c.kind + f": {c.reason}" * bool(c.reason), flags.get(c.kind, "--drop"))
            for c in self.coder.columns
        ]

    @property
    def identifier(self) -> str | None:
        """The first column that names the rows."""
        columns = self.coder.columns if isinstance(self.coder, ColumnCoder) else []
        return next((c.name for c in columns if c.reason.startswith("an identifier")), None)

    def ranked(self, most: int | None = None) -> Iterator[Oddity]:
        """The oddest rows, in falling order."""
        order = np.argsort(-self.factors.round(9), kind="stable")[:most]
        ordinary = np.flatnonzero(self.factors <= max(THRESHOLD, np.median(self.factors)))
        self._search.fit(take(self._X, ordinary))
        names, owners = self.coder.owners()
        for part in batches(len(order), min(BLOCK_VALUES // (4 * len(owners)), self._batch)):
            rows = order[part]
            near = ordinary[self._search.kneighbors(take(self._X, rows), COMPARED + 1, False)]
            others = np.argsort(near == rows[:, None], axis=1, kind="stable")[:, :COMPARED]
            near = np.take_along_axis(near, others, axis=1)
            squares = np.zeros((len(rows), len(names)))
            for other in near.T:
                np.add.at(squares.T, owners, self._squares(rows, other).T)
            for row, own, sizes in zip(rows.tolist(), near.tolist(), squares, strict=True):
                largest = np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS]
                odd = [names[at] for at in largest if sizes[at] > _LEAST_SHARE * sizes.sum()]
                yield Oddity(
                    row,
                    float(self.factors[row]),
                    own,
                    odd or [names[largest[0]]] * bool(sizes.any()),
                )

    @property
    def _batch(self) -> int:
        """A string kernel measures all pairs of a batch, of which only the diagonal is wanted."""
        return 128 if self._kernels else 1 << 14

    def _squares(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Each feature's part of the squared distances between two lists of rows."""
        X, Z = take(self._X, rows), take(self._X, others)
        strings = [kernel.distance(X, Z).diagonal() ** 2 for kernel in self._kernels]
        gaps = dense(self._numbers(X) - self._numbers(Z))
        if self._known.size:
            gaps *= self._known[rows]
        return np.column_stack([gaps**2, *strings])

    def _numbers(self, X: pd.DataFrame | Matrix) -> Matrix:
        return X.iloc[:, : -len(self._kernels)].to_numpy(float) if self._kernels else X


def _warn_of_a_placeholder(name: str, values: np.ndarray) -> None:
    """Rows that share a wild value are each other's neighbours, and so may not seem odd."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for end, rest in ((0, levels[1:]), (-1, levels[:-1])) if len(levels) > _FEW else ():
        if counts[end] > _FEW and np.abs(rest - levels[end]).min() > np.ptp(rest):
            warnings.warn(
                f"Column {name!r} has {levels[end]:g} in {counts[end]:,} rows, far from all its "
                f"other values. If that stands for no value, use --missing={levels[end]:g}.",
                stacklevel=2,
            )


def _unskewed(values: np.ndarray) -> np.ndarray:
    """Amounts of very different sizes are compared by their ratios, as logarithms are."""
    present = values[~np.isnan(values)]
    low, middle, high = np.quantile(present, [_TAIL, 0.5, 1 - _TAIL]) if len(present) else (0, 0, 0)
    is_skewed = 0 < _RATIO * low < high and high - middle > 2 * (middle - low)
    return np.arcsinh(values / low) if is_skewed else values


def _standardised(values: np.ndarray) -> np.ndarray:
    """By a standard deviation that the extremes, which are what is sought, cannot inflate."""
    present = np.sort(values[~np.isnan(values)])
    if not len(present):
        return np.zeros(len(values))
    ends, middle = min(max(int(_TAIL * len(present)), 2), len(present) // 4), np.median(present)
    gaps = present.clip(present[ends], present[-1 - ends]) - middle
    gaps = gaps if gaps.any() else present - middle
    unit = np.abs(gaps).max() or 1.0  # So that no square overflows.
    with np.errstate(over="ignore"):
        return ((values - middle) / unit / ((gaps / unit).std() or 1.0)).clip(-_FURTHEST, _FURTHEST)


def _rarities(indicators: np.ndarray) -> np.ndarray:
    """Equally common categories lie as far apart as two standardised numbers do. Rare ones lie
    further out.
    """
    counts = np.nansum(indicators, axis=0)
    return (counts[counts > 0].mean() / counts.clip(1)) ** 0.25


def _filled(columns: list[Column], blocks: list[np.ndarray]) -> np.ndarray:
    """With each missing cell like those of the nearest rows, so that it makes no row odd."""
    X = np.hstack(blocks)
    if not np.isnan(X).any():
        return X
    donors = X[np.lexsort(X.T)[:: -(-len(X) // _DONORS)]]
    filled = KNNImputer(keep_empty_features=True).fit(donors).transform(X)
    parts = np.hsplit(filled, np.cumsum([block.shape[1] for block in blocks])[:-1])
    for column, block, part in zip(columns, blocks, parts, strict=True):
        if column.kind == "categorical" and (gaps := np.isnan(block[:, 0])).any():
            heights = np.nanmax(block, axis=0)  # A mix of categories would be the oddest of all.
            votes = part[gaps] / np.where(heights > 0, heights, 1.0)
            part[gaps] = np.diag(heights)[votes.argmax(axis=1)]
    return filled
