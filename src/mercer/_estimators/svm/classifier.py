"""The methods that `SVC` and `NuSVC` share."""

import functools

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError

from mercer._data.patterns import Matrix, PatternsLike
from mercer._estimators.functions import Training
from mercer._estimators.machine import KernelMachine
from mercer._estimators.svm.one_vs_one import is_probabilistic, require_room
from mercer._estimators.svm.support import SVM_CONSTRAINTS
from mercer._estimators.svm.votes import Votes
from mercer._rkhs.explain import Explanation, explain_expansion
from mercer._runtime.sklearn_private import Hidden, StrOptions, available_if

CLASSIFIER_CONSTRAINTS = {
    **SVM_CONSTRAINTS,
    "probability": ["boolean", Hidden(StrOptions({"deprecated"}))],
    "class_weight": [StrOptions({"balanced"}), dict, None],
    "decision_function_shape": [StrOptions({"ovr", "ovo"})],
    "break_ties": ["boolean"],
    "random_state": ["random_state"],
}


def _has_probabilities(model: object) -> bool:
    if not is_probabilistic(model):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class SupportVectorClassifier(ClassifierMixin, KernelMachine[Votes]):
    _record_type = Votes

    def _with_labels(
        self, X: PatternsLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Training:
        """Begin a fit."""
        X = self._patterns(X)
        classes, weights = self._classes(y, sample_weight, X.shape[0], self.class_weight)
        require_room(len(classes.labels), len(weights), is_probabilistic(self))
        return self._training(X, classes.codes, weights, classes)

    def decision_function(self, X: PatternsLike) -> np.ndarray:
        """One value for two classes; otherwise one for each class ("ovr") or pair ("ovo")."""
        fit, X = self._learnt, self._queries(X)
        if len(fit.classes_) == 2 or self.decision_function_shape == "ovo":
            return fit.function_(X)
        return fit.expansion.reduced(X, fit.scores, fit.classes_.shape)

    def predict(self, X: PatternsLike) -> np.ndarray:
        """The class with the most votes, or else the largest `class_weight_ * predict_proba`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        fit = self._learnt
        winners = functools.partial(fit.winners, break_ties=self.break_ties)
        by_signs = len(fit.classes_) == 2 or (fit.sigmoids is None and len(fit.classes_) > 2)
        is_clear = fit.is_clear if by_signs else None
        return fit.classes_[fit.expansion.reduced(self._queries(X), winners, (), is_clear)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: PatternsLike) -> np.ndarray:
        """Calibrated probabilities of `classes_`. Class weights are costs, and do not tilt them."""
        fit, X = self._learnt, self._queries(X)
        if fit.sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return fit.expansion.reduced(X, fit.probabilities, fit.classes_.shape)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: PatternsLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def explain(self, X: PatternsLike, top: int = 5) -> Explanation:
        """Break each decision into one term for each support vector.

        The score is the binary decision value, or the winner's lead over its closest rival.
        """
        fit = self._learnt
        mixture = functools.partial(fit.mixture, break_ties=self.break_ties)
        return explain_expansion(fit.expansion, self._queries(X), fit.center_rows, mixture, top)

    @property
    def fit_status_(self) -> int:
        """0 if the fit converged and 1 if not. `certificate_` says more."""
        return int(not self._learnt.certificate_.converged)

    @property
    def coef_(self) -> Matrix:
        """The weight vector w of a linear kernel, with one row for each pair of classes."""
        return self._learnt.weight_vectors()

    @property
    def probA_(self) -> np.ndarray:
        """LIBSVM's A of each pair, in P(first class) = 1 / (1 + exp(A v + B))."""
        sigmoids = self._learnt.sigmoids
        return np.empty(0) if sigmoids is None else -sigmoids[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        """LIBSVM's B of each pair. Its v is positive for the first class, even of only two."""
        sigmoids = self._learnt.sigmoids
        sign = 1 if len(self._learnt.classes_) == 2 else -1
        return np.empty(0) if sigmoids is None else sign * sigmoids[:, 1]
