"""Classifiers whose function gives each class a score."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from mercer._base.classes import Classes, encode
from mercer._base.inputs import check_labels, check_weights
from mercer._base.streamed import StreamedMachine
from mercer._engine.memory import require_memory
from mercer._engine.patterns import Patterns


class ScoreClassifier(ClassifierMixin, StreamedMachine):
    """Two classes have one output, which is positive for the second."""

    def _encode(self, y: Any, sample_weight: Any, count: int) -> Classes:
        """Set `classes_`."""
        labels, weights = check_labels(self, y, count), check_weights(sample_weight, count)
        classes = encode(labels, weights, getattr(self, "class_weight", None))
        self._set_classes(classes.labels, count)
        return classes

    def _set_classes(self, labels: np.ndarray, rows: int) -> None:
        """A solver keeps a score of each class for each row at hand, and a matrix of classes."""
        count, rows = len(labels), self._rows_in_memory(rows)
        advice = "If y holds quantities or identifiers, this is no classification."
        require_memory(8 * count * (20 * rows + 8 * count), f"A fit of {count:,} classes", advice)
        self.classes_ = labels

    @property
    def _outputs(self) -> tuple:
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def decision_function(self, X: Any) -> np.ndarray:
        """One score for two classes, and otherwise one for each."""
        return self._evaluate(X)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        X = self._queries(X)
        return self.classes_[self.function_._reduced(X, self._winners)]

    def _winners(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1

    def _explained(self, X: Patterns) -> np.ndarray:
        if len(self.classes_) == 2:
            return super()._explained(X)
        best, rival = np.argsort(-self.function_(X), axis=1, kind="stable")[:, :2].T
        numbers = np.arange(len(self.classes_))
        return 1.0 * (numbers == best[:, None]) - (numbers == rival[:, None])
