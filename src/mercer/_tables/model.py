"""An estimator together with all that turns a table's rows into its input."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mercer._base.intervals import check_interval
from mercer._base.resolve import takes_vectors
from mercer._results import Explanation
from mercer._tables.coders import Coder
from mercer._tables.target import Target


def wants_vectors(estimator: Any) -> bool:
    return takes_vectors(getattr(estimator, "kernel", getattr(estimator, "metric", "")))


class TableModel:
    """What `fit_table` returns. It holds the column types, imputation, scaling and labels.

    Its methods take a DataFrame, whose columns are matched by name, whatever their order, case or
    spaces. For explanations it keeps the training rows that the estimator rests on.

    Attributes
    ----------
    summary_ : dict
        The decisions, the parameters, the held-out score with its baseline, and the certificate.
    """

    def __init__(
        self,
        coder: Coder,
        target: Target,
        estimator: Any,
        summary: dict[str, Any],
        rows: np.ndarray,
        cited: np.ndarray,
        examples: pd.DataFrame,
        errors: np.ndarray,
    ) -> None:
        self._coder, self._target, self._estimator, self._summary = (
            coder,
            target,
            estimator,
            summary,
        )
        # The table's row for each of the estimator's, and those of them that are in `examples`.
        self._rows, self._cited, self._examples = rows, cited, examples
        self._errors = errors  # The sizes of held-out errors, in order.

    def _check(self) -> None:
        cited, labels = citable(self._estimator), self._target.labels
        classes = getattr(self._estimator, "classes_", np.zeros(0, int))
        known = np.isin(classes, np.arange(0 if labels is None else len(labels))).all()
        if not (
            known and (labels is None) == (not len(classes)) and (cited < len(self._rows)).all()
        ):
            raise ValueError("the table model's labels or rows are out of range")

    @property
    def summary_(self) -> dict[str, Any]:
        return self._summary

    @property
    def classes_(self) -> np.ndarray:
        """The labels, as they were written."""
        if self._target.labels is None:
            raise AttributeError("A regression model has no classes.")
        return self._target.labels

    def _patterns(self, frame: Any) -> Any:
        return self._coder.transform(frame, vectors=wants_vectors(self._estimator))

    def _values(self, X: Any) -> np.ndarray:
        """Numbers in the target's units, or the numbers of classes."""
        return self._target.restore(self._estimator.predict(X))

    def predict(self, frame: Any) -> np.ndarray:
        """One prediction for each row, in order."""
        values = self._values(self._patterns(frame))
        return values if self._target.labels is None else self._target.labels[values]

    def predict_proba(self, frame: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        return self._probabilities(self._patterns(frame))

    def _probabilities(self, X: Any) -> np.ndarray:
        if not hasattr(self._estimator, "predict_proba"):
            raise ValueError(
                "This model has no probabilities. They need a classifier: logistic, knn, or svm "
                "with --param probability=True."
            )
        return self._estimator.predict_proba(X)

    def predict_interval(self, frame: Any, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, as wide as that share of the held-out errors were.

        A Nadaraya-Watson model gives its own, which follow the local noise.
        """
        return self._interval(self._patterns(frame), level)

    def _interval(self, X: Any, level: float) -> tuple[np.ndarray, np.ndarray]:
        check_interval(level, "prediction")
        if self._target.labels is not None:
            raise ValueError("Intervals are for regression. A classifier has probabilities.")
        if hasattr(self._estimator, "bandwidth_"):
            low, high = map(self._target.restore, self._estimator.predict_interval(X, level))
            return low, high
        rank = int(np.ceil(level * (len(self._errors) + 1) - 1e-9))  # As in conformal prediction.
        if rank > len(self._errors):
            raise ValueError(
                f"{len(self._errors)} held-out rows are too few for a level of {level}."
            )
        values = self._values(X)
        return values - self._errors[rank - 1], values + self._errors[rank - 1]

    def explain(self, frame: Any, top: int = 5) -> Explanation:
        """The estimator's explanation, in the target's units and the training table's rows."""
        told = self._estimator.explain(self._patterns(frame), top)
        sums = "contributions", "remainder", "total_for", "total_against"
        scaled = {name: getattr(told, name) * self._target.scale for name in sums}
        intercept = told.intercept * self._target.scale + self._target.mean
        return replace(
            told,
            score=scaled["contributions"].sum(axis=1) + scaled["remainder"] + intercept,
            indices=self._rows[told.indices],
            nearest=self._rows[told.nearest],
            intercept=intercept,
            **scaled,
        )

    def __repr__(self) -> str:
        return f"<TableModel of {self._target.name!r}: {self._estimator!r}>"


def citable(estimator: Any) -> np.ndarray:
    """The training rows that an explanation may name."""
    return np.unique(estimator._center_rows if hasattr(estimator, "function_") else estimator._rows)
