"""An estimator together with all that turns a table's rows into its input."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mercer._data.frames import as_frame
from mercer._data.patterns import Patterns, is_frame, spaced_rows
from mercer._data.validation import check_interval
from mercer._estimators.functions import Machine
from mercer._estimators.resolve import takes_vectors
from mercer._records.record import Fields, Record, record, require, stored
from mercer._records.storable import Storable, record_of
from mercer._rkhs.explain import Explanation
from mercer._runtime.lazy import lazy
from mercer._tables.contributions import TYPICAL, shapley
from mercer._tables.encode.coders import Coder
from mercer._tables.encode.target import Target
from mercer._tables.read import cells, marks


@record
class Table(Record):
    """All that a `TableModel` has learnt.

    `rows` is the table's row for each of the estimator's, and `cited` those that are shown in
    `examples`. `errors` holds held-out errors over their `error_sizes`, in rising order.
    `background` is some typical rows as the estimator takes them, or None in a model that the
    first release saved.
    """

    coder: Coder = stored("Coder")
    target: Target = stored("Target")
    estimator: BaseEstimator = stored("BaseEstimator")
    summary: Fields = stored("dict")
    rows: np.ndarray = stored("index[trained]")
    cited: np.ndarray = stored("index[cited]")
    examples: pd.DataFrame = stored("table[cited, _]")
    errors: np.ndarray = stored("dense[_]")
    background: Patterns | None = stored("?patterns", default=None)

    def _check(self) -> None:
        cited, labels = citable(self.estimator), self.target.labels
        classes = getattr(self.estimator, "classes_", np.zeros(0, int))
        known = np.isin(classes, np.arange(0 if labels is None else len(labels))).all()
        inside = ((cited >= 0) & (cited < len(self.rows))).all()
        fits = known and (labels is None) == (not len(classes)) and inside
        require(fits, "the table model's labels or rows are out of range")
        width, fit = len(self.coder.owners()[1]), record_of(self.estimator)
        stored_rows = fit.function_.centers if isinstance(fit, Machine) else fit.X
        widths = {X.shape[1:] for X in (stored_rows, self.background) if X is not None}
        require(widths == {(width,)}, "the table model's columns are not those of its rows")
        require(np.isin(self.rows[cited], self.cited).all(), "the table model lacks an example")
        require(len(self.rows) == self.summary["rows"], "the table model's rows are miscounted")

    def prepared(self, frame: Patterns) -> Patterns:
        """A caller's table without the target, and with numbers that have a decimal point."""
        if not is_frame(frame := as_frame(frame, records=True)):
            return frame
        names = self.coder.owners()[0]
        if cells.plain(self.target.name) in map(cells.plain, names):
            frame = cells.without(frame, [self.target.name])
        decimal, thousands = self.summary["marks"]
        if "layout" in frame.attrs or not (decimal == "," or thousands):  # A reader has done it.
            return frame
        return marks.as_fitted(frame, self.coder.used_names, decimal, thousands)

    def patterns(self, frame: Patterns, *, is_whole: bool = True) -> Patterns:
        """The estimator's input, for a table that `is_whole`, or for one batch of a table."""
        frame = self.prepared(frame)
        X = self.coder.transform(frame, vectors=takes_vectors(self.estimator))
        if is_whole:
            refuse_lost(self.coder.lost(frame), X.shape[0])
        return X

    def values(self, X: Patterns) -> np.ndarray:
        """Numbers in the target's units, or the numbers of classes."""
        return self.target.restore(self.estimator.predict(X))

    def probabilities(self, X: Patterns) -> np.ndarray:
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                "This model has no probabilities. They need a classifier: logistic, knn, or svm "
                "with its parameter probability=True."
            )
        assert self.target.labels is not None
        return chances_of(self.estimator, X, len(self.target.labels))

    def interval(self, X: Patterns, level: float) -> tuple[np.ndarray, np.ndarray]:
        check_interval(level, "prediction")
        if self.target.labels is not None:
            raise ValueError("Intervals are for regression. A classifier has probabilities.")
        if hasattr(self.estimator, "bandwidth_"):
            low, high = map(self.target.restore, self.estimator.predict_interval(X, level))
            return low, high
        rank = int(np.ceil(level * (len(self.errors) + 1) - 1e-9))  # As in conformal prediction.
        if rank > len(self.errors):
            raise ValueError(
                f"{len(self.errors)} held-out rows are too few for a level of {level}."
            )
        values = self.target.warped(self.values(X))
        half = self.errors[rank - 1] * error_sizes(self.estimator, X)
        return self.target.unwarped(values - half), self.target.unwarped(values + half)

    def scores(self, X: Patterns) -> np.ndarray:
        """What is explained: the prediction, or each class's probability or else its score."""
        if self.target.labels is None:
            return self.values(X)[:, None]
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(X)
        model = copy.copy(self.estimator)
        vars(model).update(decision_function_shape="ovr")
        values = model.decision_function(X)
        return np.column_stack([-values, values]) if values.ndim == 1 else values

    @lazy
    def typical(self) -> Patterns:
        if self.background is not None:
            return self.background
        fit = record_of(self.estimator)
        return spaced_rows(fit.function_.centers if isinstance(fit, Machine) else fit.X, TYPICAL)

    def contributions(self, X: Patterns) -> np.ndarray:
        """Each column's share of each row's score, and last the baseline."""
        outputs = np.zeros(X.shape[0], int)
        if self.target.labels is not None and len(outputs):
            outputs = np.searchsorted(self.estimator.classes_, self.values(X))
        names, owners = self.coder.owners()
        return shapley(self.scores, outputs, X, self.typical, owners, len(names))

    @lazy
    def importances(self) -> np.ndarray:
        return np.abs(self.contributions(self.typical)[:, :-1]).mean(axis=0)


class TableModel(Storable[Table]):
    """What `fit_table` returns. It holds the column types, imputation, scaling and labels.

    Its methods take a DataFrame, whose columns are matched by name, whatever their order, case or
    spaces. For explanations it keeps the training rows that the estimator rests on.

    Attributes
    ----------
    summary_ : dict
        The decisions, the parameters, the held-out `scores` with their baselines and standard
        errors, any `warnings` about them, and the certificate.
    """

    _record_type = Table

    def __init__(self, table: Table) -> None:
        self._adopt(table)

    @property
    def summary_(self) -> Fields:
        return record_of(self).summary

    @property
    def classes_(self) -> np.ndarray:
        """The labels, as they were written."""
        if (labels := record_of(self).target.labels) is None:
            raise AttributeError("A regression model has no classes.")
        return labels

    def predict(self, frame: Patterns) -> np.ndarray:
        """One prediction for each row, in order."""
        table = record_of(self)
        values = table.values(table.patterns(frame))
        return values if table.target.labels is None else table.target.labels[values]

    def predict_proba(self, frame: Patterns) -> np.ndarray:
        """The probability of each of `classes_`."""
        table = record_of(self)
        return table.probabilities(table.patterns(frame))

    def predict_interval(
        self, frame: Patterns, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, which covered that share of the held-out rows.

        With the model "auto", the width follows the local noise. "nw" has intervals of its own.
        """
        table = record_of(self)
        return table.interval(table.patterns(frame), level)

    def contributions(self, frame: Patterns) -> pd.DataFrame:
        """What each column adds to each prediction, in the target's units, and a `baseline`.

        A row sums to the prediction. For a classifier it sums to the predicted class's probability,
        or its score if there are none. These are Shapley values against 32 typical training rows.
        """
        table = record_of(self)
        shares, names = table.contributions(table.patterns(frame)), table.coder.owners()[0]
        last = "baseline"
        while last in names:
            last += "_"
        return pd.DataFrame(shares, frame.index if is_frame(frame) else None, [*names, last])

    @property
    def importances_(self) -> pd.Series:
        """The mean size of each column's contributions to the typical rows, largest first."""
        table = record_of(self)
        found = pd.Series(table.importances, table.coder.owners()[0], name="importance")
        return found.sort_values(ascending=False, kind="stable")

    def explain(self, frame: Patterns, top: int = 5) -> Explanation:
        """The estimator's explanation, in the target's units and the training table's rows.

        With `log_target`, the units are those of its logarithm.
        """
        table = record_of(self)
        explanation, target = table.estimator.explain(table.patterns(frame), top), table.target
        sums = "contributions", "remainder", "total_for", "total_against"
        scaled = {name: getattr(explanation, name) * target.scale for name in sums}
        intercept = explanation.intercept * target.scale + target.mean
        return replace(
            explanation,
            score=scaled["contributions"].sum(axis=1) + scaled["remainder"] + intercept,
            indices=table.rows[explanation.indices],
            nearest=table.rows[explanation.nearest],
            intercept=intercept,
            **scaled,
        )

    def __repr__(self) -> str:
        table = record_of(self)
        return f"<TableModel of {table.target.name!r}: {table.estimator!r}>"


def refuse_lost(columns: set[str], rows: int) -> None:
    """A column that is blank in every row has been lost on the way, and is not merely missing."""
    if not (columns and rows):
        return
    said = f"{cells.listed(sorted(columns))}, which had no blank in the fit"
    if rows > 1:
        raise ValueError(f"All {rows:,} rows are blank in {said}. Fill it in, or fit without it.")
    warnings.warn(f"The row is blank in {said}. It is read as missing.", stacklevel=4)


def chances_of(estimator: BaseEstimator, X: Patterns, classes: int) -> np.ndarray:
    """A column for each class, even one that the estimator was shown no row of."""
    chances = np.zeros((X.shape[0], classes))
    chances[:, estimator.classes_] = estimator.predict_proba(X)
    return chances


def error_sizes(estimator: BaseEstimator, X: Patterns) -> np.ndarray:
    """Numbers in proportion to the errors that a regression is apt to make, if it knows them."""
    return estimator.error_sizes(X) if hasattr(estimator, "error_sizes") else np.ones(X.shape[0])


def citable(estimator: BaseEstimator) -> np.ndarray:
    """The training rows that an explanation may name."""
    fit = record_of(estimator)
    return np.unique(fit.center_rows if isinstance(fit, Machine) else fit.rows)
