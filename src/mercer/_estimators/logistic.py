"""Kernel logistic regression."""

import dataclasses
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import _fit_context
from sklearn.utils._param_validation import Interval, StrOptions

from mercer._base.machine import ConvexMachine
from mercer._base.parameters import parameters
from mercer._base.progress import Report, monitored
from mercer._base.sample import Sample
from mercer._base.scores import ScoreClassifier
from mercer._base.streamed import CENTER_CONSTRAINTS
from mercer._solvers import newton, reduced
from mercer._solvers.losses import Logistic, Loss, Softmax
from mercer._solvers.ridge import Fit
from mercer._solvers.stream import Stream


@parameters
class KernelLogisticRegression(ConvexMachine, ScoreClassifier):
    """Class probabilities whose logarithms lie in a kernel's Hilbert space.

        minimise  |f|^2 / 2 - C sum_i log P(y_i | x_i),  P(. | x) = softmax(f(x) + b)

    Two classes have a single f, the log-odds of the second.

    Parameters
    ----------
    C : float
    kernel : str, Kernel or callable
        As in `SVC`, and so are `gamma`, `degree`, `coef0`, `class_weight` and `verbose`. The
        kernel must be positive semi-definite.
    n_centers, random_state
        As in `KernelRidge`.
    tol : float
        The root of the relative duality gap to reach.
    max_iter : int
        The most Newton steps, or with `n_centers` passes over the rows.

    Attributes
    ----------
    function_ : KernelExpansion
    certificate_ : Certificate
    kernel_ : Kernel
    classes_, n_iter_

    Examples
    --------
    >>> model = KernelLogisticRegression(kernel="linear").fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.predict_proba([[2], [4]]).round(2)
    array([[0.5 , 0.5 ],
           [0.12, 0.88]])

    References
    ----------
    Zhu and Hastie, Kernel logistic regression and the import vector machine, JCGS 14 (2005).
    """

    C: float = dataclasses.field(default=1.0, kw_only=False)
    kernel: Any = dataclasses.field(default="rbf", kw_only=False)
    gamma: Any = "scale"
    degree: int = 3
    coef0: float = 0.0
    class_weight: Any = None
    n_centers: int | None = None
    tol: float = 1e-5
    max_iter: int = 500
    random_state: Any = None
    verbose: bool = False

    _parameter_constraints = {
        **ConvexMachine._parameter_constraints,
        **CENTER_CONSTRAINTS,
        "C": [Interval(Real, 0, None, closed="neither")],
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the probabilities. A weight counts as copies of its row."""
        patterns = self._training_patterns(X)
        classes = self._encode(y, sample_weight, patterns.shape[0])
        rows = patterns, classes.codes, classes.weights
        with monitored(self, X, y, sample_weight, self.tol) as monitor:
            if self._streams:
                monitor.once(self._fit_stream, self._stream(*rows), ())
            else:
                monitor.once(self._fit_sample, self._sample(*rows))
        return self

    def _problem(self) -> tuple[Loss, np.ndarray]:
        """The loss, and the intercepts to start from."""
        return Softmax() if self._outputs else Logistic(), np.zeros(self._outputs or 1)

    def _fit_sample(self, sample: Sample, report: Report | None) -> None:
        K, weights = self._gram(sample), self.C * sample.weights
        fit = newton.solve(K, sample.y, weights, *self._problem(), **self._options(report))
        fit, shape = self._centred(fit), self._outputs
        self._keep(sample, slice(None), fit.coef.reshape(-1, *shape), fit.intercept.reshape(shape))
        self._certify(fit.certificate)

    def _fit_stream(self, stream: Stream, outputs: tuple, report: Report | None) -> None:
        (_, centers, rows), (loss, level) = self._choose_centers(stream), self._problem()
        options = self._options(report)
        fit = reduced.solve(stream, self.kernel_, centers, loss, self.C, level, **options)
        self._keep_centers(centers, rows, self._centred(fit), self._outputs)

    def _centred(self, fit: Fit) -> Fit:
        """A softmax ignores what all its intercepts share, so they are made to sum to zero."""
        return fit._replace(intercept=fit.intercept - bool(self._outputs) * fit.intercept.mean())

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which does not underflow."""
        X = self._queries(X)
        return self.function_._reduced(X, _log_probabilities, self.classes_.shape)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        logarithms = self.predict_log_proba(X)
        return np.exp(logarithms, out=logarithms)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        return super().predict(X)

    def _winners(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(_log_probabilities(scores)).argmax(axis=1)  # Ties fall as they do there.


def _log_probabilities(scores: np.ndarray) -> np.ndarray:
    return log_softmax(scores if scores.ndim == 2 else np.c_[0 * scores, scores], axis=1)
