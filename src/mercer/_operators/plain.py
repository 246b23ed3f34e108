"""The operator of any formula at all, whose functions NumPy evaluates."""

import abc
import copy
from typing import Any, Self

import numpy as np

from mercer._data.patterns import Patterns, take
from mercer._operators.embedded import Embedded
from mercer._operators.formula import Diagonal, Formula, Opaque, Quantity, compute
from mercer._operators.operator import Operator
from mercer._runtime.batches import BLOCK_VALUES, batches


class PlainOperator(Operator):
    """Evaluates the leaves a block at a time, and combines them with NumPy."""

    def __init__(self, formula: Formula, patterns: Patterns) -> None:
        super().__init__(patterns.shape[0], patterns.shape[0])
        self._queries = self._stored = Embedded(formula, patterns)

    def against(self, queries: Patterns) -> Self:
        other = copy.copy(self)
        other._queries, other._rows = self._stored.queries(queries), np.arange(queries.shape[0])
        return other

    def _diag(self) -> np.ndarray:
        return self._queries.diag

    def _block_into(
        self, out: np.ndarray, slots: np.ndarray, rows: np.ndarray, cols: np.ndarray
    ) -> None:
        if not len(cols):
            return
        for part in batches(len(rows), BLOCK_VALUES // len(cols)):
            out[slots[part], : len(cols)] = self.evaluate(rows[part], cols)

    def evaluate(self, rows: np.ndarray, cols: np.ndarray) -> Any:
        """The formula's value, a matrix or several, at these positions in the data."""
        queries, stored = self._queries, self._stored

        def leaf(node: Formula) -> np.ndarray:
            if isinstance(node, Opaque):
                return node.gram(take(queries.patterns, rows), take(stored.patterns, cols))
            if isinstance(node, Quantity):
                return self._quantity(node, rows, cols)
            assert isinstance(node, Diagonal)
            if node.side:
                return stored.diagonal_of(node)[cols]
            return queries.diagonal_of(node)[rows, None]

        return compute(stored.formula, leaf)

    @abc.abstractmethod
    def _quantity(self, node: Quantity, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """A block of inner products or distances, which a back end computes."""
