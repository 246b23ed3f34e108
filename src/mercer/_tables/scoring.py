"""The score of a file that is predicted a batch at a time."""

import warnings
from typing import Any

import numpy as np

from mercer._data.patterns import Patterns
from mercer._tables import cells
from mercer._tables.target import Target


class RunningScore:
    """Counts right answers, or sums squared errors, over the rows that have a target."""

    def __init__(self, target: Target) -> None:
        self._target, self.rows, self._total = target, 0, 0.0

    def add(self, table: Patterns, labels: Any, predicted: np.ndarray) -> None:
        """`labels` may be None, and are then looked for among the table's columns."""
        if labels is None and (at := cells.find(table.columns, self._target.name)) is not None:
            labels = table.iloc[:, at]
        if labels is None:
            return
        if self._target.labels is None:
            truth, bad = cells.numbers(labels, self._target.missing, self._target.notation)
            for row in np.flatnonzero(bad)[:1]:
                message = f"The target's {cells.where(labels, int(row))}. Such rows are not scored."
                warnings.warn(message, stacklevel=2)
        else:
            truth = self._target.read(labels)
        if self._target.labels is not None and (truth < 0).any():
            strange = cells.where(labels, int((truth < 0).argmax()))
            message = (
                f"The target's {strange}, which is none of {cells.listed(self._target.labels)}."
            )
            warnings.warn(message + " Such rows count as wrong.", stacklevel=2)
        errors = (truth - predicted)[~np.isnan(truth)]
        self.rows += len(errors)
        self._total += (errors**2 if self._target.labels is None else errors == 0).sum()

    def __str__(self) -> str:
        if self._target.labels is None:
            return f"RMSE: {(self._total / self.rows) ** 0.5:.6g} on {self.rows:,} rows"
        return f"Accuracy: {self._total / self.rows:.4f} ({self._total:,.0f} of {self.rows:,} rows)"
