"""From a raw table to a tuned model, with an honest score."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from mercer._data.patterns import Patterns, is_frame, take
from mercer._data.sample import merge
from mercer._estimators.resolve import takes_vectors
from mercer._tables import cells, machines, metrics, verdict
from mercer._tables import target as targets
from mercer._tables.choices import Choices, Decision
from mercer._tables.coders import Coder, ColumnCoder, blank_coder
from mercer._tables.contributions import typical_rows
from mercer._tables.metrics import Guesses, HeldOut
from mercer._tables.model import Table, TableModel, chances_of, citable, error_sizes, refuse_lost
from mercer._tables.splits import Splitter, groups_in, named, weights_of
from mercer._tables.target import Target

FEWEST_ROWS = 10


def separate(frame: pd.DataFrame, target: str) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target, with every column's name as text."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    cells.require_distinct_names(frame)
    column = cells.column_of(frame, target)
    return frame.drop(columns=column.name), column


class Outcome(NamedTuple):
    """The model, and what else a report shows. The search saw the target in `search_unit`s."""

    model: TableModel
    held: HeldOut
    search: Any
    search_unit: float


class _Trained(NamedTuple):
    coder: Coder
    target: Target
    estimator: Any
    search: Any
    tuning: Decision


class Fitting:
    """One table's fit. `table` is a DataFrame, or a sparse matrix from a LIBSVM file.

    If a file had blank rows among these, `numbers` counts the rows as they lay there.
    """

    def __init__(
        self,
        table: Patterns,
        labels: pd.Series,
        choices: Choices,
        test: tuple[Patterns, pd.Series] | None = None,
        numbers: np.ndarray | None = None,
    ) -> None:
        if not len(labels):
            raise ValueError("The table has no rows.")
        self.table, self.labels, self.choices = table, labels, choices
        self.test = test
        self.numbers = self.test_numbers = np.arange(len(labels)) if numbers is None else numbers
        self.started = time.perf_counter()
        self.target = targets.decide(labels, choices)
        self.classifies = self.target.labels is not None
        self.y = self.target.read(labels)
        self.weights = weights_of(table, choices)
        self.rows = np.flatnonzero(~np.isnan(self.y) & (self.weights > 0))
        if len(self.rows) < FEWEST_ROWS:
            raise ValueError(f"{len(self.rows)} rows have a target, but {FEWEST_ROWS} are needed.")
        if self.classifies and (np.bincount(self.y[self.rows].astype(int)) >= 2).sum() < 2:
            raise ValueError("Two classes need two rows each, so that one can be held out.")
        if choices.log_target:
            self.target = self.target.logarithmic(self.y[self.rows])
        self.target.check(y := self.y[self.rows])
        self.metric = metrics.chosen(choices.metric, self.classifies)
        self.splitter = Splitter.of(table, self.y if self.classifies else None, choices)
        self.name = machines.model_name(choices, self.classifies, len(self.rows))
        blank = blank_coder(table, choices)
        if choices.blends and not self.classifies and np.sort(y)[:2].tolist() == [0, 0]:
            self.target = dataclasses.replace(self.target, has_floor=True)  # As counts have.
        self.coder = blank.learn(take(table, self.rows), choices)
        self.estimator = self._untuned(self.coder)
        self._refuse_if_too_large()
        has_probabilities = hasattr(self.estimator, "predict_proba")
        if metrics.METRICS[self.metric].needs_chances and not has_probabilities:
            raise ValueError(f"--metric {self.metric} needs a model that has probabilities.")
        if test:  # So that a fault in it costs no fit.
            self.test_numbers = np.arange(len(test[1]))
            self.coder.transform(test[0], vectors=False, quiet=True)
            refuse_lost(self.coder.lost(test[0]), len(test[1]))
            if np.isnan(truth := self.target.read(test[1])).all():
                raise ValueError("No row of the test table has a target.")
            self.target.check(truth[~np.isnan(truth)])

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
        if not machines.is_too_large(self.name, len(self.rows), self.choices):
            return
        if self.choices.blends:
            what = f"A blend of {len(self.rows):,} rows would be slow"
        else:  # Identical rows are merged, so only the distinct ones cost time.
            X, y = self._patterns(self.coder, self.rows), self.y[self.rows]
            count = len(merge(X, y, np.ones(len(y))).y)
            if not machines.is_too_large(self.name, count, self.choices):
                return
            what = f"An exact {self.name} fit of {count:,} distinct rows could take hours"
        raise ValueError(
            f"{what}. Use --model {'logistic' if self.classifies else 'ridge'} --centers 1000, "
            "whose time grows only linearly; or insist with --exact."
        )

    def decisions(self) -> list[Decision]:
        """All that is settled before any fitting."""
        said = [self.target.decision(self.choices)]
        if left := len(self.y) - len(self.rows):
            lack = "target or weight" if self.choices.weight else "target"
            said.append(Decision("rows", f"{left:,} have no {lack}, and are left out", "--missing"))
        said += self.coder.decisions(take(self.table, self.rows), self.choices)
        if self.choices.blends:
            model = "a blend of kernel machines that learn their widths"
            kernel = " + ".join(map(str, self.coder.string_kernels())) or None
        else:
            params = self.estimator.get_params(deep=False)
            model = type(self.estimator).__name__
            model += f" on {params['n_centers']:,} centres" if params.get("n_centers") else ""
            model += ", without probabilities" if params.get("probability") is False else ""
            kernel = params.get("kernel", params.get("metric"))
        said.append(Decision("model", model, "--model, --centers"))
        if kernel not in (None, "minkowski"):
            said.append(Decision("kernel", " ".join(str(kernel).split())[:200], "--kernel, --text"))
        return said

    def _train(self, rows: np.ndarray, tuned: _Trained | None, say: Any) -> _Trained:
        """Everything is learnt from `rows` alone, but the parameters may come `tuned`."""
        coder = self.coder.learn(take(self.table, rows), self.choices)
        y = self.y[rows]
        target = self.target.standardised(y) if self.choices.scale_target else self.target
        X, y = self._patterns(coder, rows), target.encode(y)
        estimator = self._untuned(coder)
        weights = self.weights[rows] if self.choices.weight else None
        say("tuning")

        def folds_of(some: np.ndarray) -> np.ndarray:
            return self.splitter.folds(rows[some])

        if tuned:
            search, tuning = tuned.search, tuned.tuning
        else:
            search, tuning = machines.tune(
                estimator, self.name, X, y, weights, folds_of, self.choices
            )
        estimator = clone(estimator).set_params(**(search.best_params_ if search else {}))
        say(f"fitting {len(rows):,} rows")
        groups = None if self.splitter.groups is None else self.splitter.groups[rows]
        estimator = machines.train(estimator, X, y, weights, groups, self.choices)
        if self.choices.blends:
            tuning = tuning._replace(decision=machines.what_was_learnt(estimator))
        return _Trained(coder, target, estimator, search, tuning)

    def run(self, progress: Callable[[str, float], None] = lambda *_: None) -> Outcome:
        """Score on held-out rows, and then fit all. `progress` gets a step and the share done."""
        turns, method = ([], "the test table") if self.test else self.splitter.turns(self.rows)
        if self.classifies and any(np.ptp(self.y[self.rows[~out]]) == 0 for out in turns):
            raise ValueError(
                "Holding rows out by --group or --time would leave only one class to learn from."
            )

        def say(turn: int, step: str) -> None:
            """The final fit is one more turn. Tuning is taken to be the first half of each."""
            progress(step, (turn + (0 if step == "tuning" else 0.5)) / (len(turns) + 1))

        judged, trained = [], None
        for turn, out in enumerate(turns):
            trained = self._train(self.rows[~out], None, functools.partial(say, turn))
            judged.append(self._held_out(trained, self.rows[~out], self.rows[out]))
        tuned = trained if len(turns) == 1 else None  # A large table is tuned only once.
        final = self._train(self.rows, tuned, functools.partial(say, len(turns)))
        held = metrics.joined(judged) if judged else self._tested(final)
        unit = (tuned or final).target.scale
        return Outcome(self._model(final, held, method), held, final.search, unit)

    def _held_out(self, trained: _Trained, train: np.ndarray, test: np.ndarray) -> HeldOut:
        groups = test if self.splitter.groups is None else self.splitter.groups[test]
        said = self._guesses(trained, train, self._patterns(trained.coder, test))
        return HeldOut(test, self.y[test], *said, self.weights[test], groups)

    def _tested(self, trained: _Trained) -> HeldOut:
        assert self.test is not None
        table, labels = self.test
        choices = self.choices

        def has(name: str | None) -> bool:
            return bool(name and is_frame(table) and cells.find(table.columns, name) is not None)

        truth, groups = self.target.read(labels), np.arange(len(labels))
        weights = weights_of(table, choices) if has(choices.weight) else np.ones(len(labels))
        if choices.group and has(choices.group):
            groups = groups_in(named(table, choices.group), choices)
        rows = np.flatnonzero(~np.isnan(truth) & (weights > 0))
        X = trained.coder.transform(take(table, rows), vectors=takes_vectors(self.estimator))
        return HeldOut(
            rows, truth[rows], *self._guesses(trained, self.rows, X), weights[rows], groups[rows]
        )

    def _guesses(
        self, trained: _Trained, train: np.ndarray, X: Patterns
    ) -> tuple[Guesses, Guesses]:
        """The model's, and those of the baseline, which knows only the training targets."""
        estimator = trained.estimator
        y, weights = self.y[train], self.weights[train]
        values = trained.target.restore(estimator.predict(X))
        if self.target.labels is None:
            mean = np.full(len(values), np.average(y, weights=weights))
            return Guesses(values, sizes=error_sizes(estimator, X)), Guesses(mean)
        shares = np.bincount(y.astype(int), weights, len(self.target.labels)) / weights.sum()
        baseline = Guesses(np.full(len(values), shares.argmax()), np.tile(shares, (len(values), 1)))
        if not hasattr(estimator, "predict_proba"):
            return Guesses(values), baseline
        return Guesses(values, chances_of(estimator, X, len(shares))), baseline

    def _judgement(self, held: HeldOut, method: str) -> dict[str, Any]:
        """The scores, and what must be said beside them."""
        scores = metrics.scores(held, self.metric)
        said = list(verdict.of_scores(scores))
        if isinstance(self.coder, ColumnCoder):
            table, y = take(self.table, self.rows), self.y[self.rows]
            said += verdict.giveaways(table, self.coder.used, y, self.classifies, self.choices)
            tested = self.test and self._whole_rows(take(self.test[0], held.rows), held.truth)
            said += verdict.copies(self._whole_rows(table, y), tested)
        if not (self.classifies or self.choices.log_target or self.metric == "mae"):
            said += verdict.stray(self.labels.iloc[self.rows], self.y[self.rows])
        for message in said:
            warnings.warn(message, stacklevel=5)
        baseline = "the commonest class" if self.classifies else "the mean"
        baseline = "the classes' shares" if metrics.METRICS[self.metric].needs_chances else baseline
        basis = {"baseline_is": baseline, "method": method, "rows": len(held.rows)}
        return {"score": scores[0] | basis, "scores": scores, "warnings": said}

    def _whole_rows(self, table: Patterns, y: np.ndarray) -> pd.DataFrame:
        X = self.coder.transform(table, vectors=False, quiet=True)
        return pd.concat([X, pd.Series(y)], axis=1, ignore_index=True)

    def _model(self, final: _Trained, held: HeldOut, method: str) -> TableModel:
        estimator, cited = final.estimator, self.rows[citable(final.estimator)]
        examples = final.coder.shown(take(self.table, cited))
        examples.insert(0, self.target.name, self.labels.iloc[cited].astype(str).to_numpy(object))
        certificate = getattr(estimator, "certificate_", None)
        summary = {
            "target": self.target.name,
            "task": "classification" if self.classifies else "regression",
            "model": type(estimator).__name__,
            "rows": len(self.rows),
            **self.choices.source.summary(),
            "decisions": [said._asdict() for said in [*self.decisions(), final.tuning]],
            "parameters": (final.search.best_params_ if final.search else {}) | self.choices.params,
            **self._judgement(held, method),
            "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
            "certificate": dataclasses.asdict(certificate) if certificate else None,
            "seconds": time.perf_counter() - self.started,
        }
        errors = np.zeros(0)
        if not self.classifies:  # On the estimator's scale, where they are most alike.
            truth, said = map(final.target.warped, (held.truth, held.model.values))
            errors = metrics.kept_errors(np.abs(truth - said) / held.model.sizes, held.weights)
        typical = self.rows[typical_rows(self.y[self.rows], self.weights[self.rows])]
        return TableModel(
            Table(
                coder=final.coder,
                target=final.target,
                estimator=estimator,
                summary=summary,
                rows=self.numbers[self.rows],
                cited=self.numbers[cited],
                examples=examples,
                errors=errors,
                background=self._patterns(final.coder, typical),
            )
        )
