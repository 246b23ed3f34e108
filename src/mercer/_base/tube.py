"""What the two support vector regressors share."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin, _fit_context

from mercer._base.inputs import check_numbers, check_weights
from mercer._base.progress import Report, monitored
from mercer._base.sample import moments
from mercer._base.svm import SupportVectorMachine
from mercer._engine.operator import Operator
from mercer._solvers.blocks import Settings, Solution


class TubeMachine(RegressorMixin, SupportVectorMachine):
    """A subclass states its problem in `_solve_tube`."""

    C: float

    def _solve_tube(
        self, K: Operator, y: np.ndarray, bounds: np.ndarray, settings: Settings
    ) -> tuple[float, Solution]:
        """The half-width of the tube, and the solution with one variable for each row."""
        raise NotImplementedError

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the tube. A weight counts as copies of its row."""
        patterns = self._training_patterns(X)
        count = patterns.shape[0]
        targets, weights = check_numbers(self, y, count), check_weights(sample_weight, count)
        sample = self._sample(patterns, targets, weights)
        # The intercept absorbs any offset of the targets, so none reaches the solver.
        offset = np.sort(sample.y)[len(sample.y) // 2]
        targets, bounds = sample.y - offset, self.C * sample.weights
        spread = moments(targets[:, None], sample.weights)[1] ** 0.5

        def fit_tube(K: Operator, report: Report | None) -> tuple[float, Solution]:
            return self._solve_tube(K, targets, bounds, self._settings(report, spread))

        with monitored(self, X, y, sample_weight, self._settings(None, spread).tol) as monitor:
            epsilon, solution = monitor.once(fit_tube, self._gram(sample))
            slack = np.abs(solution.gradient - solution.levels[0]) - epsilon
            solution = solution._replace(levels=solution.levels + offset)
            self._keep_single(sample, solution, bounds, slack)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The centre of the tube."""
        return self._evaluate(X)
