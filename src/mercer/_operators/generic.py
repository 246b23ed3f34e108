"""The operator of any formula at all, and the choice between it and the tuned ones."""

import copy
from typing import Any, Self

import numpy as np

from mercer._data.patterns import Patterns, take
from mercer._operators.cpu.explicit import ExplicitOperator
from mercer._operators.cpu.program import translate
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.embedded import Embedded
from mercer._operators.formula import (
    Diagonal,
    Formula,
    Opaque,
    Quantity,
    compute,
    is_explicit,
    nodes,
)
from mercer._operators.operator import Operator
from mercer._runtime.batches import BLOCK_VALUES, batches


def make_operator(formula: Formula, patterns: Patterns) -> Operator:
    """The quickest operator that can evaluate `formula` among `patterns`."""
    program = translate(formula)
    if program is None:
        return GenericOperator(formula, patterns)
    kind = ExplicitOperator if is_explicit(formula) else TiledOperator
    return kind(program, Embedded(formula, patterns))


class GenericOperator(Operator):
    """Evaluates the leaves a block at a time, and combines them with NumPy."""

    def __init__(self, formula: Formula, patterns: Patterns) -> None:
        super().__init__(patterns.shape[0], patterns.shape[0])
        self._formula = formula
        self._diagonals = [node for node in nodes(formula) if isinstance(node, Diagonal)]
        self._quantities = {
            id(node): make_operator(node, patterns)
            for node in nodes(formula)
            if isinstance(node, Quantity)
        }
        self._sides = [self._side(Embedded(formula, patterns))] * 2

    def _side(self, data: Embedded) -> tuple[Embedded, dict[int, np.ndarray]]:
        return data, {id(node): data.diagonal_of(node) for node in self._diagonals}

    def against(self, queries: Patterns) -> Self:
        other = copy.copy(self)
        other._quantities = {key: part.against(queries) for key, part in self._quantities.items()}
        other._sides = [self._side(self._sides[1][0].queries(queries)), self._sides[1]]
        other._rows = np.arange(queries.shape[0])
        return other

    def _diag(self) -> np.ndarray:
        return self._sides[0][0].diag

    def _block_into(
        self, out: np.ndarray, slots: np.ndarray, rows: np.ndarray, cols: np.ndarray
    ) -> None:
        for part in batches(len(rows), BLOCK_VALUES // len(cols)) if len(cols) else ():
            out[slots[part], : len(cols)] = self.evaluate(rows[part], cols)

    def evaluate(self, rows: np.ndarray, cols: np.ndarray) -> Any:
        """The formula's value, a matrix or several, at these positions in the data."""
        (queries, of_rows), (stored, of_cols) = self._sides

        def leaf(node: Formula | float) -> np.ndarray:
            if isinstance(node, Opaque):
                return node.gram(take(queries.patterns, rows), take(stored.patterns, cols))
            if isinstance(node, Diagonal):
                return of_cols[id(node)][cols] if node.side else of_rows[id(node)][rows, None]
            return self._quantities[id(node)].block(rows, cols)

        return compute(self._formula, leaf)
