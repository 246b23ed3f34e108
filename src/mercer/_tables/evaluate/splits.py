"""Which rows are held out together: at random, by group, or by time."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mercer._data.folds import shuffled_folds
from mercer._data.held_out import with_mean_one
from mercer._data.patterns import Patterns, is_frame
from mercer._tables.encode import kinds
from mercer._tables.options import Options
from mercer._tables.read import cells, quantities
from mercer._tables.read.quantities import QUANTITIES

FOLDS = 5
# Up to this many rows, one held-out fifth would give a noisy score, so every fifth has its turn.
_NESTED_UP_TO = 1500
# The same for groups.
_FEW_GROUPS = 50


class Splitter(NamedTuple):
    """For each training row, its class if there are any, and its group or time if asked for."""

    classes: np.ndarray | None
    groups: np.ndarray | None
    times: np.ndarray | None
    options: Options

    @classmethod
    def of(cls, table: Patterns, classes: np.ndarray | None, options: Options) -> "Splitter":
        if options.group and options.time:
            raise ValueError("Rows are held out by `group` or by `time`, but not by both.")
        groups = groups_in(named(table, options.group), options) if options.group else None
        times = _times(named(table, options.time), options) if options.time else None
        return cls(classes, groups, times, options)

    def take(self, rows: np.ndarray) -> "Splitter":
        """That of some rows. Their groups are numbered anew, as they now first come."""
        classes, groups, times = (None if own is None else own[rows] for own in self[:3])
        groups = None if groups is None else pd.factorize(groups)[0]
        return Splitter(classes, groups, times, self.options)

    def folds(self, rows: np.ndarray) -> np.ndarray:
        """The fold of each of some rows. Fold 0 has the latest. Ties and groups are never split."""
        keys = self.groups if self.times is None else -self.times
        seed = self.options.random_state
        if keys is None:
            y = rows if self.classes is None else self.classes[rows]
            return shuffled_folds(y, FOLDS, seed, stratified=self.classes is not None)
        _, units, sizes = np.unique(keys[rows], return_inverse=True, return_counts=True)
        order = np.arange(len(sizes))
        if self.times is None:
            order = np.random.RandomState(seed).permutation(order)
        folds = np.empty(len(sizes), int)
        folds[order] = (np.cumsum(sizes[order]) - sizes[order]) * FOLDS // len(rows)
        return np.unique(folds, return_inverse=True)[1][units]

    def turns(self, count: int) -> tuple[list[np.ndarray], str]:
        """For each turn, which of the `count` rows it holds out; and the method in words."""
        folds = self.folds(np.arange(count))
        if count - np.bincount(folds).max() < 2 or (folds == 0).mean() > 0.9:
            name = self.options.group or self.options.time
            raise ValueError(
                f"Column {name!r} has too few values to hold rows out by, or most share one."
            )
        if self.times is not None:
            return [folds == 0], f"holding out the latest {self.options.time!r}"
        how = "" if self.groups is None else f", keeping each {self.options.group!r} whole"
        few = self.groups is not None and self.groups.max() < _FEW_GROUPS
        if count > _NESTED_UP_TO and not few:
            return [folds == 0], "a held-out fifth" + how
        turns = [folds == fold for fold in range(folds.max() + 1)]
        return turns, f"nested {len(turns)}-fold cross-validation" + how


def named(table: Patterns, name: str) -> pd.Series:
    if not is_frame(table):
        raise ValueError(f"A file in LIBSVM's format has no named columns, such as {name!r}.")
    return cells.column_of(table, name)


def groups_in(column: pd.Series, options: Options) -> np.ndarray:
    """A row with no group is one of its own."""
    codes, distinct = cells.texts(column)
    names = np.array([cells.category(text, options.missing) for text in distinct], object)
    numbers = np.unique(names, return_inverse=True)[1][codes]
    return np.where(names[codes] == "", len(names) + np.arange(len(codes)), numbers)


def _times(column: pd.Series, options: Options) -> np.ndarray:
    notation = kinds.guess(column, options).notation
    notation = notation if notation.kind in QUANTITIES else quantities.PLAIN
    times = quantities.strict_numbers(column, options.missing, notation)
    if np.isnan(times).any():
        place = cells.where(column, int(np.isnan(times).argmax()))
        raise ValueError(f"Every row needs a time in {column.name!r}, but {place}.")
    return times


def weights_of(table: Patterns, options: Options) -> np.ndarray:
    """Each row's weight over their mean, since only their ratios mean anything."""
    if not options.weight:
        return np.ones(table.shape[0])
    weights = quantities.strict_numbers(column := named(table, options.weight), options.missing)
    if not (weights >= 0).all() or not weights.any():
        place = cells.where(column, int((weights >= 0).argmin()))
        raise ValueError(
            f"Weights must be numbers from 0 up, and not all 0. In {column.name!r}, {place}."
        )
    return with_mean_one(weights)
