"""Which rows are held out together: at random, by group, or by time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mercer._data.folds import shuffled_folds
from mercer._data.held_out import with_mean_one
from mercer._data.patterns import Patterns, is_frame
from mercer._tables import cells, kinds
from mercer._tables.choices import Choices

FOLDS = 5
# Up to this many rows, one held-out fifth would give a noisy score, so every fifth has its turn.
_NESTED_UP_TO = 1500
# The same for groups.
_FEW_GROUPS = 50


class Splitter(NamedTuple):
    """For each row of a table, its class if there are any, and its group or time if asked for."""

    classes: np.ndarray | None
    groups: np.ndarray | None
    times: np.ndarray | None
    choices: Choices

    @classmethod
    def of(cls, table: Patterns, classes: np.ndarray | None, choices: Choices) -> "Splitter":
        if choices.group and choices.time:
            raise ValueError("Rows are held out by --group or by --time, but not by both.")
        groups = groups_in(named(table, choices.group), choices) if choices.group else None
        times = _times(named(table, choices.time), choices) if choices.time else None
        return cls(classes, groups, times, choices)

    def folds(self, rows: np.ndarray) -> np.ndarray:
        """The fold of each of some rows. Fold 0 has the latest. Ties and groups are never split."""
        if self.groups is None and self.times is None:
            y = rows if self.classes is None else self.classes[rows]
            return shuffled_folds(y, FOLDS, self.choices.seed, stratified=self.classes is not None)
        keys = -self.times[rows] if self.times is not None else np.take(self.groups, rows)  # type: ignore[arg-type]
        _, units, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        order = np.arange(len(sizes))
        if self.times is None:
            order = np.random.RandomState(self.choices.seed).permutation(order)
        folds = np.empty(len(sizes), int)
        folds[order] = (np.cumsum(sizes[order]) - sizes[order]) * FOLDS // len(rows)
        return np.unique(folds, return_inverse=True)[1][units]

    def turns(self, rows: np.ndarray) -> tuple[list[np.ndarray], str]:
        """For each turn, which of the rows it holds out; and the method in words."""
        folds = self.folds(rows)
        if len(rows) - np.bincount(folds).max() < 2 or (folds == 0).mean() > 0.9:
            name = self.choices.group or self.choices.time
            raise ValueError(
                f"Column {name!r} has too few values to hold rows out by, or most share one."
            )
        if self.times is not None:
            return [folds == 0], f"holding out the latest {self.choices.time!r}"
        how = f", keeping each {self.choices.group!r} whole" * (self.groups is not None)
        few = self.groups is not None and len(np.unique(self.groups[rows])) <= _FEW_GROUPS
        if len(rows) > _NESTED_UP_TO and not few:
            return [folds == 0], "a held-out fifth" + how
        turns = [folds == fold for fold in range(folds.max() + 1)]
        return turns, f"nested {len(turns)}-fold cross-validation" + how


def named(table: Patterns, name: str) -> pd.Series:
    if not is_frame(table):
        raise ValueError(f"A file in LIBSVM's format has no named columns, such as {name!r}.")
    return cells.column_of(table, name)


def groups_in(column: pd.Series, choices: Choices) -> np.ndarray:
    """A row with no group is one of its own."""
    codes, distinct = cells.texts(column)
    names = np.array([cells.category(text, choices.missing) for text in distinct], object)
    numbers = np.unique(names, return_inverse=True)[1][codes]
    return np.where(names[codes] == "", len(names) + np.arange(len(codes)), numbers)


def _times(column: pd.Series, choices: Choices) -> np.ndarray:
    notation = kinds.guess(column, choices).notation
    notation = notation if notation.kind in ("date", "time") else notation._replace(kind="numeric")
    times = cells.strict_numbers(column, choices.missing, notation)
    if np.isnan(times).any():
        place = cells.where(column, int(np.isnan(times).argmax()))
        raise ValueError(f"Every row needs a time in {column.name!r}, but {place}.")
    return times


def weights_of(table: Patterns, choices: Choices) -> np.ndarray:
    """Each row's weight over their mean, since only their ratios mean anything."""
    if not choices.weight:
        return np.ones(table.shape[0])
    weights = cells.strict_numbers(column := named(table, choices.weight), choices.missing)
    if not (weights >= 0).all() or not weights.any():
        place = cells.where(column, int((weights >= 0).argmin()))
        raise ValueError(
            f"Weights must be numbers from 0 up, and not all 0. In {column.name!r}, {place}."
        )
    return with_mean_one(weights)
