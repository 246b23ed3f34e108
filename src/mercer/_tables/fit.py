"""From a raw table to a tuned model, with an honest score."""

import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mercer._data.folds import shuffled_folds
from mercer._data.patterns import Patterns, is_frame, take
from mercer._data.sample import merge
from mercer._estimators.resolve import takes_vectors
from mercer._tables import cells, columns, machines
from mercer._tables import target as targets
from mercer._tables.choices import Choices, Decision
from mercer._tables.coders import Coder, ColumnCoder, SparseCoder
from mercer._tables.model import Table, TableModel, citable
from mercer._tables.scoring import score_of
from mercer._tables.target import Target

# Up to this many rows, one held-out fifth would give a noisy score, so every fifth has its turn.
_NESTED_UP_TO = 1500
_FEWEST_ROWS = 10
# The held-out errors that a model keeps for its intervals.
_MOST_ERRORS = 10_000


def fit_table(
    frame: pd.DataFrame,
    target: str,
    *,
    model: str = "svm",
    task: str = "auto",
    drop: Iterable[str] = (),
    categorical: Iterable[str] = (),
    kernel: Any = None,
    random_state: int = 0,
) -> TableModel:
    """Type, impute, encode and scale the columns; tune a model; score it on rows it never saw.

    Parameters
    ----------
    frame : DataFrame
    target : str
        The column to predict. Rows where it is missing are left out.
    model : "svm", "ridge", "logistic", "knn", "nw" or "rbf"
    task : "auto", "classification" or "regression"
    drop, categorical : column names
    kernel : str or Kernel
        For the numeric and one-hot columns; text and sequences add kernels of their own. A kernel
        that is not on vectors gets the whole encoded table, and can name columns with `on`.
    random_state : int
        Seeds the folds.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> model = fit_table(wine, "target", model="knn")
    >>> model.predict(wine[:2]), model.summary_["score"]["value"] > 0.9
    (array([0, 0]), True)
    """
    if not is_frame(frame):
        raise TypeError(f"frame must be a pandas DataFrame, got {type(frame).__name__}.")
    named = ((categorical, "categorical"), (drop, "dropped"))
    kinds = {str(n): kind for ns, kind in named for n in ([ns] if isinstance(ns, str) else ns)}
    choices = Choices(model=model, task=task, kinds=kinds, kernel=kernel, seed=random_state)
    return Fitting(*separate(frame, str(target)), choices).run().model


def separate(frame: pd.DataFrame, target: str) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target, with every column's name as text."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"Several columns are named {repeated[0]!r}. Rename all but one.")
    column = cells.column_of(frame, target)
    return frame.drop(columns=column.name), column


class Outcome(NamedTuple):
    """The model, and what else a report shows: the search, and the held-out rows' results."""

    model: TableModel
    search: Any
    truth: np.ndarray
    predicted: np.ndarray


class _Trained(NamedTuple):
    coder: Coder
    target: Target
    estimator: Any
    search: Any
    tuning: Decision


class Fitting:
    """One table's fit. `table` is a DataFrame, or a sparse matrix from a LIBSVM file."""

    def __init__(self, table: Patterns, labels: pd.Series, choices: Choices) -> None:
        if choices.task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be auto, classification or regression: {choices.task!r}.")
        if not len(labels):
            raise ValueError("The table has no rows.")
        self.table, self.labels, self.choices = table, labels, choices
        self.started, self.target = time.perf_counter(), targets.decide(labels, choices)
        self.y, self.classifies = self.target.read(labels), self.target.labels is not None
        self.rows = np.flatnonzero(~np.isnan(self.y))
        if len(self.rows) < _FEWEST_ROWS:
            raise ValueError(f"{len(self.rows)} rows have a target, but {_FEWEST_ROWS} are needed.")
        if self.classifies and (np.bincount(self.y[self.rows].astype(int)) >= 2).sum() < 2:
            raise ValueError("Two classes need two rows each, so that one can be held out.")
        blank: Coder = SparseCoder(0, np.empty(0, int), np.empty(0))
        if is_frame(table):
            blank = ColumnCoder(columns.decide(table, choices), choices.missing)
        self.coder = blank.learn(take(table, self.rows), choices)
        self.name = machines.model_name(choices, self.classifies)
        self.estimator = self._untuned(self.coder)
        self._refuse_if_too_large()

    def _untuned(self, coder: Coder) -> Any:
        estimator = machines.make(self.name, self.classifies, coder, len(self.rows), self.choices)
        if isinstance(weights := self.choices.params.get("class_weight"), dict):
            numbers = self.target.read(pd.Series(list(weights), dtype=object))
            if not (numbers >= 0).all():
                raise ValueError(
                    f"class_weight must name the classes: {cells.listed(self.target.labels)}."
                )
            estimator.class_weight = dict(zip(map(int, numbers), weights.values(), strict=True))
        return estimator

    def _patterns(self, coder: Coder, rows: np.ndarray) -> Any:
        vectors = takes_vectors(self.estimator)
        return coder.transform(take(self.table, rows), vectors=vectors, quiet=True)

    def _refuse_if_too_large(self) -> None:
        if machines.is_too_large(self.name, len(self.rows), self.choices):
            X, y = self._patterns(self.coder, self.rows), self.y[self.rows]
            if machines.is_too_large(
                self.name, count := len(merge(X, y, 1 + 0 * y).y), self.choices
            ):
                raise ValueError(
                    f"An exact {self.name} fit of {count:,} distinct rows could take hours. Use "
                    "--centers 1000 (n_centers of KernelRidge or KernelLogisticRegression), whose "
                    "time grows only linearly; or insist with --exact."
                )

    def decisions(self) -> list[Decision]:
        """All that is settled before any fitting."""
        said = [self.target.decision(self.choices)]
        if left := len(self.y) - len(self.rows):
            said.append(Decision("rows", f"{left:,} have no target, and are left out", "--missing"))
        said += self.coder.decisions(take(self.table, self.rows), self.choices)
        has = self.estimator.get_params(deep=False)
        model = type(self.estimator).__name__
        model += f" on {has['n_centers']:,} centres" if has.get("n_centers") else ""
        model += ", without probabilities" * (has.get("probability") is False)
        said.append(Decision("model", model, "--model, --centers"))
        kernel = has.get("kernel", has.get("metric"))
        if kernel not in (None, "minkowski"):
            said.append(Decision("kernel", " ".join(str(kernel).split())[:200], "--kernel, --text"))
        return said

    def _train(self, rows: np.ndarray, tuned: _Trained | None, say: Any) -> _Trained:
        """Everything is learnt from `rows` alone, but the parameters may come `tuned`."""
        coder, y = self.coder.learn(take(self.table, rows), self.choices), self.y[rows]
        target = self.target.standardised(y) if self.choices.scale_target else self.target
        X, y, estimator = self._patterns(coder, rows), target.encode(y), self._untuned(coder)
        say("tuning")
        search, tuning = (
            tuned[3:] if tuned else machines.tune(estimator, self.name, X, y, self.choices)
        )
        estimator = clone(estimator).set_params(**(search.best_params_ if search else {}))
        say(f"fitting {len(rows):,} rows")
        return _Trained(
            coder, target, machines.train(estimator, X, y, self.choices), search, tuning
        )

    def run(self, progress: Callable[[str, float], None] = lambda *_: None) -> Outcome:
        """Score on held-out rows, and then fit all. `progress` gets a step and the share done."""
        fold = shuffled_folds(
            self.y[self.rows], machines.FOLDS, self.choices.seed, stratified=self.classifies
        )
        turns, judged = machines.FOLDS if len(fold) <= _NESTED_UP_TO else 1, []
        for turn in range(turns + 1):

            def say(step: str, turn: int = turn) -> None:
                progress(step, (turn + (step != "tuning") / 2) / (turns + 1))

            if turn < turns:
                trained = self._train(self.rows[fold != turn], None, say)
                judged.append(
                    self._judge(trained, self.rows[fold != turn], self.rows[fold == turn])
                )
        final = self._train(self.rows, trained if turns == 1 else None, say)
        truth, predicted, trivial = map(np.concatenate, zip(*judged, strict=True))
        method = f"nested {turns}-fold cross-validation" if turns > 1 else "a held-out fifth"
        score = {
            "metric": "accuracy" if self.classifies else "rmse",
            "value": score_of(truth, predicted, self.classifies),
            "baseline": score_of(truth, trivial, self.classifies),
            "baseline_is": "the commonest class" if self.classifies else "the mean",
            "method": method,
            "rows": len(truth),
        }
        errors = np.sort(np.abs(truth - predicted)[: 0 if self.classifies else _MOST_ERRORS])
        return Outcome(self._model(final, score, errors), final.search, truth, predicted)

    def _judge(self, trained: _Trained, train: np.ndarray, test: np.ndarray) -> tuple:
        predicted = trained.estimator.predict(self._patterns(trained.coder, test))
        y = self.y[train]
        trivial = np.bincount(y.astype(int)).argmax() if self.classifies else y.mean()
        return self.y[test], trained.target.restore(predicted), np.full(len(test), trivial)

    def _model(self, final: _Trained, score: dict[str, Any], errors: np.ndarray) -> TableModel:
        estimator, cited = final.estimator, self.rows[citable(final.estimator)]
        examples = final.coder.shown(take(self.table, cited))
        examples.insert(0, self.target.name, self.labels.iloc[cited].astype(str).to_numpy(object))
        certificate = getattr(estimator, "certificate_", None)
        summary = {
            "target": self.target.name,
            "task": "classification" if self.classifies else "regression",
            "model": type(estimator).__name__,
            "rows": len(self.rows),
            "marks": self.choices.marks,
            "decisions": [said._asdict() for said in [*self.decisions(), final.tuning]],
            "parameters": (final.search.best_params_ if final.search else {}) | self.choices.params,
            "score": score,
            "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
            "certificate": dataclasses.asdict(certificate) if certificate else None,
            "seconds": time.perf_counter() - self.started,
        }
        return TableModel(
            Table(
                coder=final.coder,
                target=final.target,
                estimator=estimator,
                summary=summary,
                rows=self.rows,
                cited=cited,
                examples=examples,
                errors=errors,
            )
        )
