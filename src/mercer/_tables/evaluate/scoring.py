"""The score of a file that is predicted a batch at a time."""

import warnings

import numpy as np
import pandas as pd

from mercer._data.patterns import Patterns
from mercer._tables.encode.target import Target
from mercer._tables.read import cells, quantities


class RunningScore:
    """Counts right answers, or sums squared errors, over the rows that have a target."""

    def __init__(self, target: Target, others: list[str]) -> None:
        """`others` names the table's other columns, none of which may be taken for the target."""
        self._target, self._others = target, others
        self.rows = 0
        self._total = 0.0

    def add(self, table: Patterns, labels: pd.Series | None, predicted: np.ndarray) -> None:
        """`labels` may be None, and are then looked for among the table's columns."""
        if labels is None:
            table = cells.without(table, self._others)
            if (at := cells.find(table.columns, self._target.name)) is None:
                return
            labels = table.iloc[:, at]
        if self._target.labels is None:
            truth, bad = quantities.numbers(labels, self._target.missing, self._target.notation)
            if bad.any():
                place = cells.where(labels, int(bad.argmax()))
                warnings.warn(f"The target's {place}. Such rows are not scored.", stacklevel=2)
        else:
            truth = self._target.read(labels)
            if (unknown := truth < 0).any():
                warnings.warn(
                    f"The target's {cells.where(labels, int(unknown.argmax()))}, which is none of "
                    f"{cells.listed(self._target.labels)}. Such rows count as wrong.",
                    stacklevel=2,
                )
        errors = (truth - predicted)[~np.isnan(truth)]
        self.rows += len(errors)
        self._total += (errors**2 if self._target.labels is None else errors == 0).sum()

    def __str__(self) -> str:
        if self._target.labels is None:
            return f"RMSE: {(self._total / self.rows) ** 0.5:.6g} on {self.rows:,} rows"
        return f"Accuracy: {self._total / self.rows:.4f} ({self._total:,.0f} of {self.rows:,} rows)"
