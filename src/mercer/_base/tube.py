"""What the two support vector regressors share."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from mercer._base.inputs import check_numbers, check_weights
from mercer._base.progress import Monitor, Report
from mercer._base.sample import Sample, moments
from mercer._base.svm import SupportVectorMachine
from mercer._engine.operator import Operator
from mercer._solvers.solution import Settings, Solution


class TubeMachine(RegressorMixin, SupportVectorMachine):
    """A subclass states its problem in `_solve_tube`."""

    C: float

    def _solve_tube(
        self, K: Operator, y: np.ndarray, bounds: np.ndarray, settings: Settings
    ) -> tuple[float, Solution]:
        """The half-width of the tube, and the solution with one variable for each row."""
        raise NotImplementedError

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> Sample:
        X = self._training_patterns(X)
        y, weights = check_numbers(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        return self._sample(X, y, weights)

    def _fit_sample(
        self, sample: Sample, K: Operator, monitor: Monitor, previous: list | None = None
    ) -> list[Solution]:
        # The intercept absorbs any offset of the targets, so none reaches the solver.
        offset = np.sort(sample.y)[len(sample.y) // 2]
        targets, bounds = sample.y - offset, self.C * sample.weights
        spread = moments(targets[:, None], sample.weights)[1] ** 0.5

        def fit_tube(report: Report | None) -> tuple[float, Solution]:
            warm = previous[0] if previous else None
            return self._solve_tube(
                K, targets, bounds, replace(self._settings(report, spread), warm=warm)
            )

        epsilon, solution = monitor.once(fit_tube)
        slack = np.abs(solution.gradient - solution.levels[0]) - epsilon
        self._keep_single(sample, solution._replace(levels=solution.levels + offset), bounds, slack)
        return [solution]

    def predict(self, X: Any) -> np.ndarray:
        """The centre of the tube."""
        return self._evaluate(X)
