"""Local machines, whose time is linear in the rows."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.utils.validation import validate_data

from mercer._data.classes import encode
from mercer._data.patterns import Patterns, PatternsLike, as_matrix, require_finite, take
from mercer._data.stream import CHUNK_VALUES, RowChunk, Stream, is_checked_in_chunks
from mercer._data.survey import chunks_of, draw_patterns, draw_with_targets
from mercer._data.validation import (
    Seed,
    check_labels,
    check_numbers,
    check_patterns,
    check_weights,
    seed_of,
)
from mercer._estimators import resolve
from mercer._estimators.base import Estimator, parameters, positional
from mercer._estimators.cells import recipes
from mercer._estimators.cells.fitting import Recipe, Solved, calibrated, hardest, in_cells, solved
from mercer._estimators.cells.record import Local, mapped
from mercer._estimators.functions import Machine
from mercer._estimators.machine import KernelMachine, warn_unless_converged
from mercer._estimators.progress import monitored
from mercer._rkhs.explain import Explanation, joined, winner_over_rival
from mercer._runtime.memory import require_memory
from mercer._runtime.sklearn_private import Interval, fit_context
from mercer._runtime.threads import batches, serial_blas, within_n_jobs
from mercer._solvers.result import Certificate, Watcher, combined
from mercer._spatial.partition import Partition

# The rows that a kernel is first learnt from, and the sampled rows for each cell that place cuts.
_SAMPLE, _CUTTING_ROWS = 8000, 48
# How many cells a training row lies in, on average.
_OVERLAP = 1.5
# The folds that are held out to calibrate a classifier.
_TRIALS = 12


@parameters
class LocalMachine(Estimator[Local]):
    """What the local classifier and regressor share."""

    estimator: KernelMachine | None = positional(None)
    cell_size: int = 2000
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    _record_type = Local
    _parameter_constraints = {
        "estimator": "no_validation",  # `_patterns` says which machines will do.
        "cell_size": [Interval(Integral, 2, None, closed="left")],
    }

    @fit_context
    @within_n_jobs
    def fit(self, X: PatternsLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Cut the cells, and fit a machine in each. A weight counts as copies of its row."""
        patterns = self._patterns(X)
        count = patterns.shape[0]
        weights, labels = check_weights(sample_weight, count), np.zeros(0)
        if is_classifier(self):
            labels, targets, weights, _ = encode(check_labels(self, y, count), weights)
        else:
            targets = check_numbers(self, y, count)
        with monitored(self, X, y, sample_weight, 0.0) as monitor:
            stream = Stream(self._chunks(patterns, targets, weights, 0))
            self._finish(self._fit_cells(stream, labels, monitor))
        return self

    def _patterns(self, X: PatternsLike) -> Patterns:
        """Begin a fit, and check the machine and X."""
        self._forget()
        if (machine := self.estimator) is not None:
            is_suited = is_classifier if is_classifier(self) else is_regressor
            record = machine._record_type if isinstance(machine, KernelMachine) else None
            if not (record and issubclass(record, Machine) and is_suited(machine)):
                names = "mercer's SVC, NuSVC, KernelLogisticRegression or RBFNetworkClassifier"
                names = names if is_classifier(self) else "one of mercer's kernel regressors"
                given = f"{machine!r:.80}"
                if type(machine).__module__.startswith("sklearn"):
                    given = f"scikit-learn's {given}"
                raise ValueError(f"{type(self).__name__} takes {names}, not {given}.")
            if machine._precomputed:
                raise ValueError("Cells avoid the Gram matrix, so it cannot be precomputed.")
            machine._validate_params()
            resolve.refuse_ambiguous(machine, X)
        return resolve.only_used(machine, self._checked(X, resolve.takes_vectors(machine), True))

    def _checked(self, X: PatternsLike, vectors: bool, reset: bool) -> Patterns:
        if is_checked_in_chunks(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return check_patterns(self, X, vectors=vectors, reset=reset)

    def _chunks(self, X: Patterns, y: np.ndarray, weights: np.ndarray, offset: int) -> list:
        vectors = resolve.takes_vectors(self.estimator)
        return chunks_of(X, y, weights, offset, vectors, merged=False)

    @serial_blas()
    def _fit_cells(self, stream: Stream, labels: np.ndarray, watcher: Watcher) -> Local:
        seed = seed_of(self.random_state)
        drawn = draw_with_targets(stream, _SAMPLE, seed)
        sample, depth = _sample_and_depth(stream, self.cell_size, seed)
        if self.estimator is None:
            recipe = recipes.learnt(stream, drawn, sample, depth)
        else:
            recipe = recipes.given(self.estimator, drawn)
        partition = Partition.of(recipe.kernel, mapped(recipe.columns, sample), depth, _OVERLAP)
        cells = np.arange(partition.cells.count)

        def solve(recipe: Recipe, trials: list[int]) -> list[Solved]:
            work = functools.partial(solved, recipe, self.cell_size, trials)
            return in_cells(stream, recipe.columns, partition, cells, work, watcher)

        if not is_classifier(self):
            return _assembled(recipe, partition, solve(recipe, []))

        def totals_of(chunk: RowChunk) -> np.ndarray:
            return np.bincount(chunk.y, chunk.weights, len(labels))

        totals = stream.reduce(totals_of, operator.add)
        costs = encode(labels, totals, getattr(self.estimator, "class_weight", None)).factors
        if len(costs) < len(labels):
            raise ValueError("class_weight must be positive. To drop a class, use sample_weight.")
        trials = hardest(partition, mapped(recipe.columns, drawn.X), drawn, _TRIALS).tolist()
        found = solve(recipe._replace(costs=costs), trials)
        odds = calibrated([case for own in found for case in own.held_out], len(labels)).x
        fit, priors = _assembled(recipe, partition, found), totals / totals.sum()
        return replace(fit, classes_=labels, priors=priors, costs=costs, odds=odds)

    def _finish(self, fit: Local) -> None:
        self._adopt(fit)
        warn_unless_converged(self, fit.certificate_)

    def _batches(self, X: PatternsLike) -> Iterator[Patterns]:
        """The checked queries, a few at a time, so that a mapped file is never copied whole."""
        kernel = self._learnt.partition.kernel
        X = self._checked(X, kernel._on_vectors, reset=False)
        count, width = X.shape[0], self._learnt.width
        require_memory(8 * count * width, f"An answer of shape {(count, width)}")
        for part in batches(count, max(CHUNK_VALUES // (X.size // count + width + 8), 1024)):
            yield require_finite(as_matrix(take(X, part))) if kernel._on_vectors else take(X, part)

    @within_n_jobs
    def _answers(self, X: PatternsLike) -> np.ndarray:
        return np.concatenate([self._learnt.answers(batch) for batch in self._batches(X)])

    def _mixtures(self, X: Patterns) -> np.ndarray:
        """For each query, the weight of each of its answers in the score to explain."""
        return np.ones((X.shape[0], 1))

    def explain(self, X: PatternsLike, top: int = 5) -> Explanation:
        """Break each prediction into one term for each stored training row in its cells.

        A classifier's score is the log odds of the second class of two, or else of the winner over
        its closest rival. Where the cells hold fewer than `top` rows, row -1 fills the places.
        """
        return joined(
            self._learnt.explained(take(batch, slice(row, row + 1)), mixture, top)
            for batch in self._batches(X)
            for row, mixture in enumerate(self._mixtures(batch))
        )


def _sample_and_depth(stream: Stream, cell_size: int, seed: int) -> tuple[Patterns, int]:
    """The rows that place the cuts, and how many halvings bring a cell down to `cell_size`."""
    rows = stream.reduce(lambda chunk: len(chunk.rows), operator.add)
    count = max(2 * _CUTTING_ROWS * rows // cell_size, _SAMPLE)
    sample, distinct = draw_patterns(stream, count, seed)
    depth = ((min(distinct, rows) - 1) // cell_size).bit_length()
    return take(sample, slice(max(_CUTTING_ROWS << depth, _SAMPLE))), depth


def _assembled(recipe: Recipe, partition: Partition, found: list[Solved]) -> Local:
    filled, cells = [own.cell for own in found], np.arange(partition.cells.count)
    return Local(
        estimator_=recipe.machine,
        columns=recipe.columns,
        # A query blends only where both sides have seen rows beyond it.
        partition=replace(partition, cells=partition.cells.narrowed(0.5)),
        machines=[own.machines for own in found],
        # An empty cell is answered by the one before it in the tree.
        owner=(np.searchsorted(filled, cells, "right") - 1).clip(0),
        certificate_=_covering([each for own in found for each in own.certificates]),
    )


def _covering(certificates: list[Certificate]) -> Certificate:
    """One certificate for all the cells. Its reason says that each had a problem of its own."""
    if not certificates:
        return Certificate(True, "every cell holds one class alone", 0.0, 0.0, 0.0, 0.0, 0)
    whole, failed = combined(certificates), sum(not own.converged for own in certificates)
    where = f"in {failed:,} of the" if failed else "in each of the"
    return replace(
        whole, reason=f"{where} {len(certificates):,} cells' own problems, {whole.reason}"
    )


class LocalClassifier(ClassifierMixin, LocalMachine):
    """One kernel classifier for each cell of similar rows, in a time that is linear in the rows.

    The rows are halved again and again in the kernel's metric. Neighbouring cells overlap, and a
    query between them gets a blend of their log odds. Those are calibrated on held-out rows. A
    memory-mapped array is read a chunk at a time.

    Parameters
    ----------
    estimator : SVC, NuSVC, KernelLogisticRegression or RBFNetworkClassifier
        The machine that each cell fits. None learns a C and a width for each feature's ranks, so it
        needs no scaling. It is an `SVC`, or a logistic machine if held-out rows prefer that.
    cell_size : int
        About the most distinct rows in a cell, before its overlap adds half as many again.
    random_state : int or RandomState
        Seeds the samples that the cells and the widths are found from. None is the same as 0.
    n_jobs : int
        The most threads to use. None is all.
    verbose : bool
        Whether to show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted machine that every cell copied, with its learnt parameters.
    n_cells_ : int
        How many cells hold rows.
    certificate_ : Certificate
        It covers each cell's own problem, and says nothing of one machine on all the rows.
    classes_
        As in scikit-learn.

    Examples
    --------
    >>> X = np.random.RandomState(0).uniform(-1, 1, (1000, 2))
    >>> model = LocalClassifier(cell_size=250).fit(X, X[:, 0] * X[:, 1] > 0)
    >>> model.predict([[0.5, 0.5], [0.5, -0.5]]), model.n_cells_
    (array([ True, False]), 4)

    References
    ----------
    Thomann, Blaschzyk, Meister and Steinwart, Spatial decompositions for large scale SVMs (2017).
    """

    def predict_log_proba(self, X: PatternsLike) -> np.ndarray:
        """The logarithm of `predict_proba`, which does not underflow."""
        return special.log_softmax(self._answers(X), axis=1)

    def predict_proba(self, X: PatternsLike) -> np.ndarray:
        """Calibrated probabilities of `classes_`. Class weights are costs, and do not tilt them."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: PatternsLike) -> np.ndarray:
        """The log of each class's probability times its cost. For two, the second's lead."""
        scores = self.predict_log_proba(X) + self._learnt.log_costs
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: PatternsLike) -> np.ndarray:
        """The class with the largest probability, times any `class_weight` of the machine."""
        winners = (self.predict_proba(X) * self._learnt.costs).argmax(axis=1)
        return self.classes_[winners]

    def _mixtures(self, X: Patterns) -> np.ndarray:
        return winner_over_rival(self._learnt.answers(X) + self._learnt.log_costs)


class LocalRegressor(RegressorMixin, LocalMachine):
    """One kernel regressor for each cell of similar rows, in a time that is linear in the rows.

    It has the parameters of `LocalClassifier`, and its attributes but `classes_`. The `estimator`
    may be any of mercer's kernel regressors. None is a `KernelRidge` whose widths and alpha are
    learnt, for features and targets that need no scaling.

    Examples
    --------
    >>> X = np.linspace(0, 10, 1000)[:, None]
    >>> LocalRegressor(cell_size=250).fit(X, np.sin(X[:, 0])).predict([[2], [5]]).round(1)
    array([ 0.9, -1. ])
    """

    def predict(self, X: PatternsLike) -> np.ndarray:
        """The blend of the machines in each query's cells."""
        return self._answers(X)[:, 0]
