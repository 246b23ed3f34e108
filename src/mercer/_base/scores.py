"""Classifiers whose function gives each class a score."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from mercer._base.classes import Classes, encode
from mercer._base.inputs import check_labels, check_weights
from mercer._base.streamed import StreamedMachine
from mercer._engine.patterns import Patterns


class ScoreClassifier(ClassifierMixin, StreamedMachine):
    """Two classes have one output, which is positive for the second."""

    def _encode(self, y: Any, sample_weight: Any, count: int) -> Classes:
        """Set `classes_`."""
        labels, weights = check_labels(self, y, count), check_weights(sample_weight, count)
        classes = encode(labels, weights, getattr(self, "class_weight", None))
        self.classes_ = classes.labels
        return classes

    @property
    def _outputs(self) -> tuple:
        return () if len(self.classes_) == 2 else (len(self.classes_),)

    def decision_function(self, X: Any) -> np.ndarray:
        """One score for two classes, and otherwise one for each."""
        return self._evaluate(X)

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        scores = self._evaluate(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0) * 1]

    def _explained(self, X: Patterns) -> np.ndarray:
        if len(self.classes_) == 2:
            return super()._explained(X)
        best, rival = np.argsort(-self.function_(X), axis=1, kind="stable")[:, :2].T
        unit = np.eye(len(self.classes_))
        return unit[best] - unit[rival]
