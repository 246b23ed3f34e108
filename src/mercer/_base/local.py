"""The base of the estimators whose model is the training rows themselves."""

import numpy as np

from mercer._base.machine import Estimator
from mercer._engine.lazy import lazy
from mercer._solvers.held_out import LeftOut


class LocalModel(Estimator):
    """Keeps the distinct rows as `_X`, `_y` and `_weights`.

    `_owner` is the distinct row of each of the caller's, and `_rows` the first copy of each.
    `_row_weights` are the caller's own, which the earliest saved models lack.
    """

    _row_weights: np.ndarray | None = None

    @property
    def _Y(self) -> np.ndarray:
        return self._y.reshape(len(self._y), -1)

    @lazy
    def _left_out(self) -> LeftOut:
        return LeftOut.of_model(self._owner, self._row_weights, self._weights)
