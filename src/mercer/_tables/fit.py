"""From a raw table to a tuned model, with an honest score."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from mercer._data.patterns import Patterns, is_frame, take
from mercer._data.sample import merge, pattern_ranks
from mercer._estimators.resolve import takes_vectors
from mercer._records.record import Fields
from mercer._tables.contributions import typical_rows
from mercer._tables.encode import target as targets
from mercer._tables.encode.coders import Coder, ColumnCoder, blank_coder
from mercer._tables.encode.target import Target
from mercer._tables.evaluate import metrics, verdict
from mercer._tables.evaluate.metrics import Guesses, HeldOut
from mercer._tables.evaluate.splits import Splitter, groups_in, named, weights_of
from mercer._tables.learners import Blending, Examples, Learner, Tuning
from mercer._tables.machines import SingleMachine
from mercer._tables.model import Table, TableModel, chances_of, citable, error_sizes, refuse_lost
from mercer._tables.options import Decision, Options
from mercer._tables.read import cells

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
    tuning: Tuning
    search_unit: float


class _Trained(NamedTuple):
    coder: Coder
    target: Target
    estimator: BaseEstimator
    tuning: Tuning


def _ranks_by_contents(parsed: Patterns, keys: list[np.ndarray]) -> np.ndarray:
    """Numbers for the rows that depend on neither their order in the table nor its units."""
    if is_frame(parsed):
        keys = keys + [np.asarray(parsed[name]) for name in sorted(parsed.columns)]
    ranks = np.column_stack([pd.factorize(own, sort=True)[0] for own in keys]).astype(float)
    if is_frame(parsed):
        return pattern_ranks(ranks)
    return pattern_ranks(sparse.hstack([sparse.csr_array(ranks), parsed], "csr"))


class Fitting:
    """One table's fit. `table` is a DataFrame, or a sparse matrix from a LIBSVM file.

    `rows` are those that have a target and a weight, in an order of their contents. All else here
    knows a row by its place among these, so no answer depends on the order of the table.
    If a file had blank rows, `numbers` counts the table's rows as they lay there.
    """

    def __init__(
        self,
        table: Patterns,
        labels: pd.Series,
        options: Options,
        test: tuple[Patterns, pd.Series] | None = None,
        numbers: np.ndarray | None = None,
    ) -> None:
        if not len(labels):
            raise ValueError("The table has no rows.")
        self.table, self.labels, self.options = table, labels, options
        self.test = test
        self.numbers = self.test_numbers = np.arange(len(labels)) if numbers is None else numbers
        self.started = time.perf_counter()
        self.target = targets.decide(labels, options)
        self.classifies = self.target.labels is not None
        y, weights = self.target.read(labels), weights_of(table, options)
        rows = np.flatnonzero(~np.isnan(y) & (weights > 0))
        self._settle_target(y[rows])
        self.metric = metrics.chosen(options.metric, self.classifies)
        splitter = Splitter.of(table, y if self.classifies else None, options)
        kind = Blending if options.model == "auto" else SingleMachine
        self.learner: Learner = kind(options, self.classifies, len(rows))
        if self.learner.floors_counts and not self.classifies and not np.sort(y[rows])[:2].any():
            self.target = dataclasses.replace(self.target, has_floor=True)

        blank = blank_coder(table, options)
        parsed = blank.parse(take(table, rows))
        keys = [own[rows] for own in (y, weights, splitter.times) if own is not None]
        groups = rows if splitter.groups is None else splitter.groups[rows]
        order = np.lexsort((groups, _ranks_by_contents(parsed, keys)))
        self.rows, self._parsed = rows[order], take(parsed, order)
        self.y, self.weights = y[self.rows], weights[self.rows]
        self.splitter = splitter.take(self.rows)
        self.coder = blank.learn(self._parsed, options, self.learner.encoding)
        self.estimator = self._untuned(self.coder)
        self.learner.refuse_if_too_large(self._count_distinct)
        has_probabilities = hasattr(self.estimator, "predict_proba")
        if metrics.METRICS[self.metric].needs_chances and not has_probabilities:
            raise ValueError(f"`metric={self.metric!r}` needs a model that has probabilities.")
        if test:  # So that a fault in it costs no fit.
            self.test_numbers = np.arange(len(test[1]))
            self.coder.parse(test[0])
            refuse_lost(self.coder.lost(test[0]), len(test[1]))
            if np.isnan(truth := self.target.read(test[1])).all():
                raise ValueError("No row of the test table has a target.")
            self.target.check(truth[~np.isnan(truth)])

    def _settle_target(self, y: np.ndarray) -> None:
        if len(y) < FEWEST_ROWS:
            raise ValueError(f"{len(y)} rows have a target, but {FEWEST_ROWS} are needed.")
        if self.classifies and (np.bincount(y.astype(int)) >= 2).sum() < 2:
            raise ValueError("Two classes need two rows each, so that one can be held out.")
        if self.options.log_target:
            self.target = self.target.logarithmic(y)
        self.target.check(y)

    def _untuned(self, coder: Coder) -> BaseEstimator:
        estimator = self.learner.make(coder)
        weights = self.options.params.get("class_weight")
        if self.target.labels is not None and isinstance(weights, dict):
            numbers = self.target.read(pd.Series(list(weights), dtype=object))
            if not (numbers >= 0).all():
                known = cells.listed(self.target.labels)
                raise ValueError(f"class_weight must name the classes: {known}.")
            estimator.class_weight = dict(zip(map(int, numbers), weights.values(), strict=True))
        return estimator

    def _patterns(self, coder: Coder, places: np.ndarray | slice) -> Patterns:
        return coder.encode(take(self._parsed, places), vectors=takes_vectors(self.estimator))

    def _count_distinct(self) -> int:
        return len(merge(self._patterns(self.coder, slice(None)), self.y, self.weights).y)

    def decisions(self) -> list[Decision]:
        """All that is settled before any fitting."""
        said = [self.target.decision(self.options)]
        if left := len(self.labels) - len(self.rows):
            lack = "target or weight" if self.options.weight else "target"
            said.append(Decision("rows", f"{left:,} have no {lack}, and are left out", "--missing"))
        said += self.coder.decisions(self._parsed, self.options, self.learner.encoding)
        model, kernel = self.learner.described(self.estimator, self.coder)
        said.append(Decision("model", model, "--model, --centers"))
        if kernel is not None:
            said.append(Decision("kernel", " ".join(str(kernel).split())[:200], "--kernel, --text"))
        return said

    def _train(self, places: np.ndarray, earlier: Tuning | None) -> _Trained:
        """Everything is learnt from those rows alone, unless an `earlier` tuning is given."""
        options, groups, coder = self.options, self.splitter.groups, self.coder
        if len(places) < len(self.rows):
            coder = coder.learn(take(self._parsed, places), options, self.learner.encoding)
        y = self.y[places]
        target = self.target.standardised(y) if options.scale_target else self.target
        examples = Examples(
            X=self._patterns(coder, places),
            y=target.encode(y),
            weights=self.weights[places] if options.weight else None,
            groups=None if groups is None else groups[places],
            folds_of=lambda some: self.splitter.folds(places[some]),
        )
        return _Trained(coder, target, *self.learner.train(self._untuned(coder), examples, earlier))

    def run(self, progress: Callable[[str, float], None] = lambda *_: None) -> Outcome:
        """Score on held-out rows, and then fit all. `progress` gets a step and the share done."""
        places = np.arange(len(self.rows))
        turns, method = ([], "the test table") if self.test else self.splitter.turns(len(places))
        if self.classifies and any(np.ptp(self.y[~out]) == 0 for out in turns):
            raise ValueError(
                "Holding rows out by `group` or `time` would leave only one class to learn from."
            )
        judged, first = [], None
        for turn, out in enumerate(turns):
            progress(f"fitting {np.sum(~out):,} rows", turn / (len(turns) + 1))
            trained = self._train(places[~out], None)
            judged.append(self._held_out(trained, places[~out], places[out]))
            first = trained if len(turns) == 1 else None  # A large table is tuned only once.
        progress(f"fitting {len(places):,} rows", len(turns) / (len(turns) + 1))
        final = self._train(places, first.tuning if first else None)
        held = metrics.joined(judged) if judged else self._tested(final)
        unit = (first or final).target.scale
        return Outcome(self._model(final, held, method), held, final.tuning, unit)

    def _held_out(self, trained: _Trained, train: np.ndarray, test: np.ndarray) -> HeldOut:
        groups = test if self.splitter.groups is None else self.splitter.groups[test]
        said = self._guesses(trained, train, self._patterns(trained.coder, test))
        return HeldOut(self.rows[test], self.y[test], *said, self.weights[test], groups)

    def _tested(self, trained: _Trained) -> HeldOut:
        assert self.test is not None
        table, labels = self.test
        options = self.options

        def has(name: str | None) -> bool:
            return bool(name and is_frame(table) and cells.find(table.columns, name) is not None)

        truth, groups = self.target.read(labels), np.arange(len(labels))
        weights = weights_of(table, options) if has(options.weight) else np.ones(len(labels))
        if options.group and has(options.group):
            groups = groups_in(named(table, options.group), options)
        rows = np.flatnonzero(~np.isnan(truth) & (weights > 0))
        X = trained.coder.transform(take(table, rows), vectors=takes_vectors(self.estimator))
        said = self._guesses(trained, slice(None), X)
        return HeldOut(rows, truth[rows], *said, weights[rows], groups[rows])

    def _guesses(
        self, trained: _Trained, train: np.ndarray | slice, X: Patterns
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

    def _judgement(self, held: HeldOut, method: str) -> Fields:
        """The scores, and what must be said beside them."""
        scores = metrics.scores(held, self.metric)
        said = list(verdict.of_scores(scores))
        if isinstance(self.coder, ColumnCoder):
            said += verdict.giveaways(self._parsed, self.y, self.classifies)
            tested = None
            if self.test:
                tested = self._whole_rows(
                    self.coder.parse(take(self.test[0], held.rows)), held.truth
                )
            said += verdict.copies(self._whole_rows(self._parsed, self.y), tested)
        if not (self.classifies or self.options.log_target or self.metric == "mae"):
            said += verdict.stray(self.labels, self.rows, self.y)
        for message in said:
            warnings.warn(message, stacklevel=5)
        baseline = "the commonest class" if self.classifies else "the mean"
        baseline = "the classes' shares" if metrics.METRICS[self.metric].needs_chances else baseline
        basis = {"baseline_is": baseline, "method": method, "rows": len(held.rows)}
        return {"score": scores[0] | basis, "scores": scores, "warnings": said}

    def _whole_rows(self, parsed: Patterns, y: np.ndarray) -> pd.DataFrame:
        X = self.coder.encode(parsed, vectors=False)
        return pd.concat([X, pd.Series(y)], axis=1, ignore_index=True)

    def _model(self, final: _Trained, held: HeldOut, method: str) -> TableModel:
        estimator, cited = final.estimator, np.sort(self.rows[citable(final.estimator)])
        examples = final.coder.shown(take(self.table, cited))
        examples.insert(0, self.target.name, self.labels.iloc[cited].astype(str).to_numpy(object))
        certificate = getattr(estimator, "certificate_", None)
        summary = {
            "target": self.target.name,
            "task": "classification" if self.classifies else "regression",
            "model": type(estimator).__name__,
            "rows": len(self.rows),
            **self.options.source.summary(),
            "decisions": [said.summary() for said in [*self.decisions(), final.tuning.decision]],
            "parameters": {
                **getattr(final.tuning.search, "best_params_", {}),
                **self.options.params,
            },
            **self._judgement(held, method),
            "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
            "certificate": dataclasses.asdict(certificate) if certificate else None,
            "seconds": time.perf_counter() - self.started,
        }
        errors = np.zeros(0)
        if not self.classifies:  # On the estimator's scale, where they are most alike.
            truth, said = map(final.target.warped, (held.truth, held.model.values))
            errors = metrics.kept_errors(np.abs(truth - said) / held.model.sizes, held.weights)
        typical = typical_rows(self.y, self.weights)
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
