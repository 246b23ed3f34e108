"""Support vector classification of any number of classes, one pair at a time."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils._param_validation import Hidden, StrOptions
from sklearn.utils.metaestimators import available_if

from mercer._base import calibration
from mercer._base.classes import encode, pairs_of, tally
from mercer._base.folds import projection
from mercer._base.inputs import check_labels, check_weights, seed_of
from mercer._base.pairs import Pair, by_pair
from mercer._base.progress import Monitor, Report
from mercer._base.sample import Sample
from mercer._base.svm import SupportVectorMachine, margin
from mercer._engine.memory import require_memory
from mercer._engine.operator import Operator
from mercer._engine.patterns import Patterns
from mercer._engine.threads import serial_blas
from mercer._results import combined
from mercer._solvers.solution import Settings, Solution


class OneVsOneMachine(ClassifierMixin, SupportVectorMachine):
    """A subclass states its binary problem in `_solve_pair`."""

    _parameter_constraints: dict = {
        **SupportVectorMachine._parameter_constraints,
        "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }
    # What `predict` multiplies the probabilities by. A model saved without it has none.
    _costs: Any = 1.0
    _optional = ("_costs",)

    def _solve_pair(
        self, K: Operator, signs: np.ndarray, weights: np.ndarray, settings: Settings
    ) -> tuple[np.ndarray, Solution]:
        """The bounds of a `soft_margin` problem, and its solution."""
        raise NotImplementedError

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        X = self._training_patterns(X)
        labels, weights = (
            check_labels(self, y, X.shape[0]),
            check_weights(sample_weight, X.shape[0]),
        )
        classes = encode(labels, weights, self.class_weight)
        self.classes_, self.class_weight_ = classes.labels, classes.factors
        _require_room(len(classes.labels), len(labels), self._is_probabilistic())
        return self._sample(X, classes.codes, classes.weights, copies=weights)

    def _fit_sample(
        self, sample: Sample, K: Operator, monitor: Monitor, previous: list | None = None
    ) -> list[Solution]:
        codes = pairs_of(len(self.classes_))

        def fit_pair(index: int, report: Report | None) -> Pair:
            rows = np.flatnonzero((sample.y == codes[index, 0]) | (sample.y == codes[index, 1]))
            signs = np.where(sample.y[rows] == codes[index, 0], 1.0, -1.0)
            settings = replace(self._settings(report), warm=previous[index] if previous else None)
            fit = self._solve_pair(K.take(rows), signs, sample.weights[rows], settings)
            return Pair(rows, signs, *fit)

        with serial_blas():
            pairs = monitor.run(fit_pair, range(len(codes)))
            self._keep_pairs(sample, pairs)
            # Among classes with equal votes the least rank wins. LIBSVM's files have their own.
            self._sigmoids, self._ranks = None, np.arange(len(self.classes_))
            if self._is_probabilistic():
                keys = self._fold_keys(K, sample)
                self._sigmoids = calibration.calibrate(K, sample, pairs, self._settings(None), keys)
                self._costs = self.class_weight_
        return [pair.solution for pair in pairs]

    def _fold_keys(self, K: Operator, sample: Sample) -> np.ndarray:
        random = np.random.RandomState(seed_of(self.random_state))
        if not self._precomputed:
            return projection(sample.X, random)
        # Columns come in the rows' order, so the direction is a mixture of the classes instead.
        return K.matmul(sample.weights * random.normal(size=len(self.classes_))[sample.y])

    def _keep_pairs(self, sample: Sample, pairs: list[Pair]) -> None:
        """Lay the results out as LIBSVM does: for each row, one column for each other class."""
        count, solutions = len(self.classes_), [pair.solution for pair in pairs]
        codes = pairs_of(count)
        dual, capacity, slack = np.zeros((3, len(sample.y), count - 1))
        for (one, other), (rows, signs, bounds, solution) in zip(codes, pairs, strict=True):
            at = rows, np.where(signs > 0, other - (other > one), one - (one > other))
            dual[at], capacity[at] = solution.coef, bounds
            slack[at] = np.maximum(signs * (solution.gradient - solution.levels[0]), 0.0)
        dealt, labels = sample.deal(dual, capacity), sample.y[sample.owner]
        support = np.flatnonzero(dealt.any(axis=1))
        support = support[np.argsort(labels[support], kind="stable")]
        counts = np.bincount(labels[support], minlength=count)
        self._keep_support(sample, support, dealt[support].T, counts)
        self.pairs_ = self.classes_[codes]
        self.intercept_ = np.array([solution.levels[0] for solution in solutions])
        self.n_iter_ = np.array([solution.certificate.n_iter for solution in solutions])
        used = np.flatnonzero(dual.any(axis=1))
        used = used[np.argsort(sample.y[used], kind="stable")]
        if count == 2:
            self.margin_, self.slack_ = margin(solutions[0]), sample.spread(slack[:, 0])
            self._keep(sample, used, dual[used, 0], self.intercept_[0])
        else:
            self.margin_, self.slack_ = np.array([*map(margin, solutions)]), sample.spread(slack)
            self._keep(sample, used, by_pair(dual[used], sample.y[used]), self.intercept_)
        self._certify(combined([solution.certificate for solution in solutions]))

    def decision_function(self, X: Any) -> np.ndarray:
        """One value for two classes; otherwise one for each class ("ovr") or pair ("ovo")."""
        X = self._queries(X)
        if len(self.classes_) == 2 or self.decision_function_shape == "ovo":
            return self.function_(X)
        scores = functools.partial(self._class_scores, break_ties=True)
        return self.function_._reduced(X, scores, self.classes_.shape)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes, or else the largest `class_weight_ * predict_proba`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        X = self._queries(X)
        return self.classes_[self.function_._reduced(X, self._winners)]

    def _winners(self, values: np.ndarray) -> np.ndarray:
        if self._sigmoids is not None:
            return (self._costs * self._probabilities(values)).argmax(axis=1)
        if values.ndim == 1:
            return (values > 0).astype(np.intp)
        return self._class_scores(values, self.break_ties).argmax(axis=1)

    def _class_scores(self, values: np.ndarray, break_ties: bool) -> np.ndarray:
        votes, confidence = tally(values, len(self.classes_))
        # Squeezed into (-1/3, 1/3), confidence can break a tie but never outweigh a vote.
        if break_ties:
            return votes + confidence / (3 * (np.abs(confidence) + 1))
        return votes - self._ranks / len(self._ranks)

    def _explained(self, X: Patterns) -> np.ndarray:
        if len(self.classes_) == 1:  # LIBSVM writes such models.
            raise ValueError("A model of one class has no decision to explain.")
        if len(self.classes_) == 2:
            return super()._explained(X)
        values, (one, other) = self.function_(X), pairs_of(len(self.classes_)).T
        winner = self._winners(values)[:, None]
        signs = (winner == one) * 1.0 - (winner == other)
        closest = np.where(signs != 0, signs * values, np.inf).argmin(axis=1)
        return signs * (np.arange(len(one)) == closest[:, None])

    def _is_probabilistic(self) -> bool:
        return not isinstance(self.probability, str) and bool(self.probability)

    def _has_probabilities(self) -> bool:
        if not self._is_probabilistic():
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities of `classes_`. Class weights are costs, and do not tilt them."""
        X = self._queries(X)
        if self._sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self.function_._reduced(X, self._probabilities, self.classes_.shape)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def _probabilities(self, values: np.ndarray) -> np.ndarray:
        assert self._sigmoids is not None
        slopes, offsets = self._sigmoids.T
        return calibration.couple(values * slopes + offsets, len(self.classes_))

    @property
    def probA_(self) -> np.ndarray:
        """LIBSVM's A of each pair, in P(first class) = 1 / (1 + exp(A v + B))."""
        return np.empty(0) if self._sigmoids is None else -self._sigmoids[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        """LIBSVM's B of each pair. Its v is positive for the first class, even of only two."""
        sign = 1 if len(self.classes_) == 2 else -1
        return np.empty(0) if self._sigmoids is None else sign * self._sigmoids[:, 1]


def _require_room(classes: int, rows: int, probability: bool) -> None:
    """Each pair of classes keeps its solution, and each row some numbers for each other class."""
    pairs = classes * (classes - 1) // 2
    size = pairs * (2000 + 32 * min(rows, 2000) * probability) + 130 * rows * (classes - 1)
    require_memory(
        size,
        f"The {pairs:,} pairs of {classes:,} classes in {rows:,} rows",
        "If y holds quantities or identifiers, this is no classification.",
    )
