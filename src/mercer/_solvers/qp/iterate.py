"""A point of the dual programme and its gradient, kept current only where it matters.

Variables that look settled are set aside (LIBSVM's shrinking), and their gradients go stale. Each
batch of them remembers the coefficients that it last saw, so bringing it back costs only the
variables that have moved since.
"""

from typing import NamedTuple

import numpy as np

from mercer._operators import costs
from mercer._operators.operator import Operator
from mercer._operators.stored import RowCache
from mercer._runtime.memory import aligned
from mercer._solvers.qp import smo
from mercer._solvers.qp.dual import Dual, Slopes


class _Shrunk(NamedTuple):
    rows: np.ndarray
    others: np.ndarray  # The variables left active, and their values then.
    seen: np.ndarray


class Iterate:
    """`coef`, `gradient` and `box` describe the active variables, whose numbers are `rows`."""

    def __init__(self, problem: Dual, coef: np.ndarray, gradient: np.ndarray) -> None:
        self.problem = problem
        self._all = np.arange(len(coef)), coef, gradient, problem.box
        self.rows, self.coef, self.gradient, self.box = self._all
        self._shrunk: list[_Shrunk] = []
        self._slopes: Slopes | None = None
        #: A bound on the error that float32 has left in any gradient.
        self.drift = 0.0
        self._moved = self._fresh = False

    def use(self, operator: Operator, cache_size: float) -> None:
        """Take kernel values from `operator` from now on."""
        self.operator = operator
        costly = operator.cost > costs.COSTLY
        self.values = RowCache(operator, cache_size) if costly else operator
        self.square = Square(operator, self.values)

    @property
    def all_active(self) -> bool:
        return not self._shrunk

    def slopes(self) -> Slopes:
        if self._slopes is None:
            self._slopes = Slopes(self.box, self.coef, self.gradient, self.problem.groups)
        return self._slopes

    def move(self, block: np.ndarray, values: np.ndarray) -> float:
        """Set the active variables at `block` to `values`. Return the length of the move."""
        # A first move in float64 computes the gradient from the coefficients, as a check would.
        self._fresh = self.all_active and not (self.operator.error or self._moved)
        self._moved = True
        change = values - self.coef[block]
        moved = np.flatnonzero(change)
        self.coef[block], self._slopes = values, None
        self.gradient -= self.values.matmul(change[moved], self.rows, self.rows[block[moved]])
        length = float(np.abs(change).sum())
        self.drift += self.operator.error * length
        return length

    def jump(self, coef: np.ndarray, gradient: np.ndarray, drift: float) -> None:
        """Begin at a point whose gradient is known."""
        self.coef[:], self.gradient[:], self.drift, self._moved = coef, gradient, drift, True

    def shrink(self, stay: np.ndarray) -> None:
        """Set aside the variables for which `stay` is false."""
        self._write_back()
        keep, shrunk = np.flatnonzero(stay), self.rows[~stay]
        self.rows, self.coef, self.gradient = self.rows[keep], self.coef[keep], self.gradient[keep]
        self.box, self._slopes = self.box.take(keep), None
        self._shrunk.append(_Shrunk(shrunk, self.rows, self.coef.copy()))

    def unshrink(self) -> None:
        """Bring every gradient up to date."""
        if self.all_active:
            return
        self._write_back()
        self.rows, self.coef, self.gradient, self.box = self._all
        for rows, others, seen in self._shrunk:
            change = self.coef[others] - seen
            moved = np.flatnonzero(change)
            self.gradient[rows] -= self.values.matmul(change[moved], rows, others[moved])
        self._shrunk, self._slopes = [], None

    def verify(self, exact: Operator) -> None:
        """Recompute the gradient from the coefficients in float64.

        A zero coefficient whose row is further from the margin than `drift` affects neither the
        violation nor the objectives, so its row is skipped, unless the others belie that bound.
        """
        self.unshrink()
        if self.operator.error:
            doubtful = (self.coef != 0) | (self.slopes().clearance() <= 2 * self.drift)
            rows = np.flatnonzero(doubtful)
            if self._recompute(exact, rows) > self.drift:
                self._recompute(exact, np.flatnonzero(~doubtful))
        elif not self._fresh:
            self._recompute(exact, self.rows)

    def refresh(self, exact: Operator) -> None:
        """Recompute every gradient, and so clear the drift."""
        self.unshrink()
        self._recompute(exact, self.rows)
        self.drift = 0.0

    def _recompute(self, exact: Operator, rows: np.ndarray) -> float:
        support = np.flatnonzero(self.coef)
        coef, others = self.coef[support], rows[self.coef[rows] == 0]
        values = exact.matmul(coef, others, support)
        if len(others) < len(rows):  # Apart, the support vectors' own block is symmetric.
            rows = np.concatenate([others, support])
            values = np.concatenate([values, exact.matmul(coef, support, support)])
        fresh = self.problem.target[rows] - values
        correction = np.abs(fresh - self.gradient[rows]).max(initial=0.0)
        self.gradient[rows], self._slopes = fresh, None
        return correction

    def _write_back(self) -> None:
        if self._shrunk:
            _, coef, gradient, _ = self._all
            coef[self.rows], gradient[self.rows] = self.coef, self.gradient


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
