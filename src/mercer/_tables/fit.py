"""From a raw table to a tuned model, with an honest score."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from mercer._data.patterns import Patterns, is_frame, take
from mercer._data.sample import merge, pattern_ranks
from mercer._estimators.blend.estimators import Answers
from mercer._estimators.resolve import takes_vectors
from mercer._records.record import Fields
from mercer._tables.contributions import typical_rows
from mercer._tables.encode import target as targets
from mercer._tables.encode.coders import Coder, ColumnCoder, blank_coder
from mercer._tables.encode.evidence import Targets
from mercer._tables.encode.target import Target
from mercer._tables.evaluate import metrics, verdict, wild
from mercer._tables.evaluate.copies import copies
from mercer._tables.evaluate.drift import histograms
from mercer._tables.evaluate.leaks import other_splits
from mercer._tables.evaluate.metrics import Guesses, HeldOut
from mercer._tables.evaluate.splits import Splitter, Turn, groups_in, named, weights_of
from mercer._tables.evaluate.verdict import Trial
from mercer._tables.learners import Blending, Examples, Learner, Tuning
from mercer._tables.machines import SingleMachine
from mercer._tables.model import TableModel
from mercer._tables.options import Decision, Options
from mercer._tables.reach import variance_map
from mercer._tables.read import cells
from mercer._tables.table import Table, citable, error_sizes, refuse_lost

FEWEST_ROWS = 10
# The periods that are held out in turn, by a time that the user did not name.
_PERIODS = 3
# If under this share of the rows are distinct, and none are copies, new rows will repeat them too.
_DISTINCT = 0.9
_NONE = np.zeros(0, int)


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


def _answers(estimator: BaseEstimator, X: Patterns) -> Answers:
    chances = estimator.predict_proba(X) if hasattr(estimator, "predict_proba") else None
    return Answers(estimator.predict(X), chances, error_sizes(estimator, X))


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
        self.metric = metrics.chosen(options.metric, self.classifies)
        self._has_tail = options.log_target or options.metric in ("mae", "rmse")
        y, weights = self.target.read(labels), weights_of(table, options)
        rows = np.flatnonzero(~np.isnan(y) & (weights > 0))
        self._require_enough(y[rows])
        splitter = Splitter.of(table, y if self.classifies else None, options)
        kind = Blending if options.model == "auto" else SingleMachine
        self.learner: Learner = kind(options, self.classifies, len(rows))

        blank = blank_coder(table, options, Targets(y, self.classifies))
        parsed = blank.parse(take(table, rows))
        is_wild = self._are_wild(y[rows], parsed)
        self._wild, rows = rows[is_wild], rows[~is_wild]
        parsed = take(parsed, np.flatnonzero(~is_wild))
        self._settle_target(y[rows])
        keys = [own[rows] for own in (y, weights, splitter.times) if own is not None]
        groups = rows if splitter.groups is None else splitter.groups[rows]
        order = np.lexsort((groups, _ranks_by_contents(parsed, keys)))
        self.rows, self._parsed = rows[order], take(parsed, order)
        self.y, self.weights = y[self.rows], weights[self.rows]
        self.focus = metrics.focus_of(self.y, self.target.labels)
        self.splitter = splitter.take(self.rows)
        self.coder = blank.learn(self._parsed, options, self.learner.encoding)
        self._find_leaks()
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

    def _find_leaks(self) -> None:
        """Settle which rows are copies, and the other splits that nobody asked for."""
        self._others = []
        if not (self.options.group or self.options.time or self.test):
            table, known = take(self.table, self.rows), Targets(self.y, self.classifies)
            self._others = [*other_splits(self.splitter, table, self._parsed, self.coder, known)]
        has_subjects = any(splitter.group for splitter in [self.splitter, *self._others])
        self._copies = copies(self.coder, self._parsed, self.y, loosely=not has_subjects)
        if not self.options.group:
            self.splitter = self.splitter._replace(groups=self._copies)

    def _require_enough(self, y: np.ndarray) -> None:
        if len(y) < FEWEST_ROWS:
            has = "a class" if self.classifies else "a target"
            raise ValueError(f"{len(y)} rows have {has}, but {FEWEST_ROWS} are needed.")
        if self.classifies and (np.bincount(y.astype(int)) >= 2).sum() < 2:
            raise ValueError("Two classes need two rows each, so that one can be held out.")

    def _are_wild(self, y: np.ndarray, parsed: Patterns) -> np.ndarray:
        if self.classifies:
            return np.zeros(len(y), bool)
        return wild.wild(y, parsed, has_tail=self._has_tail)

    def _settle_target(self, y: np.ndarray) -> None:
        if self.options.log_target:
            self.target = self.target.logarithmic(y)
        if self.learner.floors_counts and not self.classifies and not np.sort(y)[:2].any():
            self.target = dataclasses.replace(self.target, has_floor=True)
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

    def _patterns(self, trained: _Trained, places: np.ndarray | slice) -> Patterns:
        parsed = take(self._parsed, places)
        return trained.coder.encode(parsed, vectors=takes_vectors(trained.estimator))

    def _count_distinct(self) -> int:
        X = self.coder.encode(self._parsed, vectors=takes_vectors(self.estimator))
        return len(merge(X, self.y, self.weights).y)

    def decisions(self) -> list[Decision]:
        """All that is settled before any fitting."""
        said = [self.target.decision(self.options)]
        if left := len(self.labels) - len(self.rows) - len(self._wild):
            lack = "target or weight" if self.options.weight else "target"
            said.append(Decision("rows", f"{left:,} have no {lack}, and are left out", "--missing"))
        if len(self._wild):
            far = f"{len(self._wild):,} lie far from all the others, and are left out"
            said.append(Decision("wild targets", far, "--metric, --log-target"))
        if self._copies is not None:
            count = len(self.rows) - self._copies.max() - 1
            repeats = f"{count:,} rows repeat another, and are held out together with it"
            said.append(Decision("copies", repeats, "--group"))
        said += self.coder.decisions(self._parsed, self.options, self.learner.encoding)
        model, kernel = self.learner.described(self.estimator, self.coder)
        said.append(Decision("model", model, "--model"))
        if kernel is not None:
            said.append(Decision("kernel", " ".join(str(kernel).split())[:200], "--kernel, --text"))
        return said

    def _train(
        self, places: np.ndarray, earlier: Tuning | None, tested: np.ndarray = _NONE
    ) -> _Trained:
        """Everything is learnt from those rows alone, unless an `earlier` tuning is given."""
        options, groups, coder = self.options, self.splitter.groups, self.coder
        parsed, y = take(self._parsed, places), self.y[places]
        if len(places) < len(self.rows):
            coder = coder.learn(parsed, options, self.learner.encoding)
        target = self.target.standardised(y) if options.scale_target else self.target
        examples = Examples(
            X=coder.encode(parsed, vectors=takes_vectors(self.estimator)),
            y=target.encode(y),
            weights=self.weights[places] if options.weight else None,
            groups=None if groups is None else groups[places],
            folds_of=lambda some: self.splitter.folds(places[some]),
            focus=self.focus,
            tested=tested,
        )
        estimator, tuning = self.learner.train(self._untuned(coder), examples, earlier)
        if isinstance(coder, ColumnCoder) and takes_vectors(estimator):  # It found no use for them.
            coder = coder.without_strings()
        return _Trained(coder, target, estimator, tuning)

    def _is_left_out(self, splitter: Splitter) -> bool:
        """Whether a split needs no fit of its own. Groups and times have rows in many cells."""
        return self.learner.tests_itself and not (splitter.group or splitter.time)

    def _plans(self) -> list[tuple[Splitter, list[Turn], str]]:
        """Each way in which rows are held out: as the user asked, or else all that may matter."""
        if self.test:
            return []
        plain = self.splitter
        plan = plain.left_out_turns if self._is_left_out(plain) else plain.turns
        plans = [(plain, *plan(len(self.rows)))]
        for other in self._others:
            with contextlib.suppress(ValueError):  # Nobody asked for it.
                plans.append((other, *other.turns(len(self.rows), _PERIODS)))
        return plans

    def run(self, progress: Callable[[str, float], None] = lambda *_: None) -> Outcome:
        """Score on held-out rows, and then fit all. `progress` gets a step and the share done."""
        plans, every = self._plans(), np.arange(len(self.rows))
        is_once = bool(plans) and len(plans[0][1]) == 1  # A large table is tuned only once.
        is_shared = is_once and self._is_left_out(self.splitter)
        fits = sum(len(turns) for _, turns, _ in plans) + (not is_shared)
        shares, trials, first = (done / fits for done in range(fits)), [], None

        def held_out(turn: Turn, is_left_out: bool) -> HeldOut:
            nonlocal first
            places, tested = (every, turn.test) if is_left_out else (turn.train, _NONE)
            progress(f"fitting {len(places):,} rows", next(shares))
            trained = self._train(places, first and first.tuning, tested)
            first = first or (trained if is_once else None)
            return self._held_out(trained, turn)

        for splitter, turns, method in plans:
            parts = [held_out(turn, self._is_left_out(splitter)) for turn in turns]
            units = splitter.units(np.concatenate([turn.test for turn in turns]))
            trials.append(Trial(metrics.joined(parts)._replace(groups=units), method, splitter))
        if not (final := first if is_shared else None):
            progress(f"fitting {len(self.rows):,} rows", next(shares))
            final = self._train(every, first and first.tuning)
        said = list(self._of_targets())
        if self.test:
            trials.append(Trial(self._tested(final, said), "the test table", None))
        held, judgement = verdict.judged(trials, self.metric, self._parsed, self.y, said)
        model = self._model(final, held, judgement)
        return Outcome(model, held, final.tuning, (first or final).target.scale)

    def _of_targets(self) -> Iterator[str]:
        if len(self._wild):
            advice = "" if self._has_tail else " To keep them, give `metric='rmse'`, or 'mae'."
            yield f"{wild.said_of(self.labels, self._wild)} They are left out.{advice}"
        if not (self.classifies or self._has_tail):
            yield from verdict.stray(self.labels, self.rows, self.y)

    def _held_out(self, trained: _Trained, turn: Turn) -> HeldOut:
        train, test = turn
        answers = trained.tuning.answers
        if answers is None or not len(answers.values):
            answers = _answers(trained.estimator, self._patterns(trained, test))
        said = self._guesses(trained, train, answers)
        return HeldOut(self.rows[test], self.y[test], *said, self.weights[test], test)

    def _tested(self, trained: _Trained, said: list[str]) -> HeldOut:
        """The answers for the test table. Anything that is to be `said` of it is added to that."""
        assert self.test is not None
        table, labels = self.test
        options = self.options

        def has(name: str | None) -> bool:
            return bool(name and is_frame(table) and cells.find(table.columns, name) is not None)

        truth, groups = self.target.read(labels), np.arange(len(labels))
        weights = weights_of(table, options) if has(options.weight) else np.ones(len(labels))
        if options.group and has(options.group):
            groups = groups_in(named(table, options.group), options.missing)
        rows = np.flatnonzero(~np.isnan(truth) & (weights > 0))
        parsed = trained.coder.parse_new(take(table, rows))
        if (is_wild := self._are_wild(truth[rows], parsed)).any():
            said.append(f"{wild.said_of(labels, rows[is_wild])} They are not scored.")
            rows, parsed = rows[~is_wild], take(parsed, np.flatnonzero(~is_wild))
        seen = np.isin(trained.coder.fingerprints(parsed), self._seen(trained.coder))
        said += verdict.of_training_rows(seen.sum(), len(rows), "test rows")
        X = trained.coder.encode(parsed, vectors=takes_vectors(trained.estimator))
        guesses = self._guesses(trained, slice(None), _answers(trained.estimator, X))
        return HeldOut(rows, truth[rows], *guesses, weights[rows], groups[rows])

    def _seen(self, coder: Coder) -> np.ndarray:
        """The training rows' fingerprints, or none if new rows would often have them by chance."""
        seen = np.unique(coder.fingerprints(self._parsed))
        are_chance = self._copies is None and len(seen) < _DISTINCT * len(self.rows)
        return seen[:0] if are_chance else seen

    def _guesses(
        self, trained: _Trained, train: np.ndarray | slice, answers: Answers
    ) -> tuple[Guesses, Guesses]:
        """The model's, and those of the baseline, which knows only the training targets."""
        y, weights = self.y[train], self.weights[train]
        values = trained.target.restore(answers.values)
        if self.target.labels is None:
            mean = np.full(len(values), np.average(y, weights=weights))
            return Guesses(values, sizes=answers.sizes), Guesses(mean)
        shares = np.bincount(y.astype(int), weights, len(self.target.labels)) / weights.sum()
        usual, chances = np.full(len(values), shares.argmax()), None
        baseline = Guesses(usual, np.tile(shares, (len(values), 1)), focus=self.focus)
        if answers.chances is not None:  # The estimator may have seen no row of some class.
            chances = np.zeros((len(values), len(shares)))
            chances[:, trained.estimator.classes_] = answers.chances
        return Guesses(values, chances, focus=self.focus), baseline

    def _model(self, final: _Trained, held: HeldOut, judgement: Fields) -> TableModel:
        coder, estimator, options = final.coder, final.estimator, self.options
        cited = np.sort(self.rows[citable(estimator)])
        examples = coder.shown(rows := take(self.table, cited))
        examples.insert(0, self.target.name, self.labels.iloc[cited].astype(str).to_numpy(object))
        names = named(rows, options.id) if options.id else None
        if names is not None and names.name not in examples:
            examples[names.name] = cells.written(names.to_frame()).iloc[:, 0]
        self.coder = coder  # The decisions are to show any text that was of no use.
        certificate, labels = getattr(estimator, "certificate_", None), self.target.labels
        summary = {
            "target": self.target.name,
            "task": "classification" if self.classifies else "regression",
            "model": type(estimator).__name__,
            "rows": len(self.rows),
            "id": None if names is None else names.name,
            **options.source.summary(),
            "decisions": [said.summary() for said in [*self.decisions(), final.tuning.decision]],
            "parameters": {**getattr(final.tuning.search, "best_params_", {}), **options.params},
            **judgement,
            "focus": None if labels is None or self.focus is None else str(labels[self.focus]),
            "support_vectors": len(estimator.support_) if hasattr(estimator, "support_") else None,
            "certificate": dataclasses.asdict(certificate) if certificate else None,
        }
        errors, reach = np.zeros(0), None
        if not self.classifies:  # On the estimator's scale, where they are most alike.
            truth, said = map(final.target.warped, (held.truth, held.model.values))
            errors = metrics.kept_errors(np.abs(truth - said) / held.model.sizes, held.weights)
            curve = getattr(estimator, "bends", estimator.predict)
            noise = np.abs(truth - said).mean() / final.target.scale
            X = self._patterns(final, slice(None))
            reach = variance_map(curve, X, coder.is_quantity(), noise)
        table = Table(
            coder=coder,
            target=final.target,
            estimator=estimator,
            summary=summary,
            rows=self.numbers[self.rows],
            cited=self.numbers[cited],
            examples=examples,
            errors=errors,
            background=self._patterns(final, typical_rows(self.y, self.weights)),
            reach=reach,
            seen=self._seen(coder),
            histograms=histograms(coder, self._parsed),
            choices=options.choices() | {"task": summary["task"]},
        )
        summary["seconds"] = time.perf_counter() - self.started
        return TableModel(table)
