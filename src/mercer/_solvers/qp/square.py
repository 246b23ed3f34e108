"""The kernel values among a block of variables. Those that the last block had are kept."""

import numpy as np

from mercer._operators.operator import Operator
from mercer._operators.stored import RowCache
from mercer._runtime import costs
from mercer._runtime.memory import aligned
from mercer._solvers.qp import smo


class Square:
    """`values[i, j]` is the kernel at `rows[i]` and `rows[j]`. Its rows are padded for SMO."""

    def __init__(self, operator: Operator, source: Operator | RowCache) -> None:
        self._source = source
        self.operator, self.rows = operator, np.empty(0, np.int64)
        self.values: np.ndarray = np.empty((0, 0), operator.dtype)
        self._memory = self.values.ravel()
        self._places = np.full(operator.shape[0], -1)

    def hold(self, rows: np.ndarray, room: int) -> np.ndarray:
        """Hold these `rows`, with `room` for later blocks. Return the order that they are in."""
        count, places = len(rows), self._places[rows]
        kept = (places >= 0) & (places < count)
        new, cost = count - np.count_nonzero(kept), self.operator.cost
        if count <= self.values.shape[1] and new * (cost + costs.SCATTER) < count * cost / 2:
            order = np.full(count, -1)
            order[places[kept]] = np.flatnonzero(kept)
            holes = np.flatnonzero(order < 0)
            order[holes] = np.flatnonzero(~kept)
            K = self._shaped(rows[order], self.values.shape[1])
            self._source.block_into(K, holes, self.rows[holes], self.rows)
            K[:, holes] = K[holes, :count].T
        else:
            width = smo.padded(count + count // 16, self.operator.dtype)
            if self._memory.size < width**2:  # Room to grow is only address space until written.
                side = max(width, smo.padded(room, self.operator.dtype))
                self._memory = aligned(side**2, self.operator.dtype)
            order, K = np.arange(count), self._shaped(rows, width)
            self._source.block_into(K, order, rows, rows)
        K[:, count : smo.padded(count, self.operator.dtype)] = 0.0
        return order

    def _shaped(self, rows: np.ndarray, width: int) -> np.ndarray:
        self._places[self.rows], self.rows = -1, rows
        self._places[rows] = np.arange(len(rows))
        self.values = self._memory[: len(rows) * width].reshape(-1, width)
        return self.values
