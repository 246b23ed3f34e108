"""The choice of an operator for a formula, and the one for what the tiles cannot do."""

from typing import Any, Self

import numpy as np

from mercer._data.patterns import Patterns
from mercer._operators.cpu.explicit import ExplicitOperator
from mercer._operators.cpu.program import translate
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.embedded import Embedded
from mercer._operators.formula import Formula, Quantity, is_explicit, nodes
from mercer._operators.operator import Operator
from mercer._operators.plain import PlainOperator


def make_operator(formula: Formula, patterns: Patterns) -> Operator:
    """The quickest operator that can evaluate `formula` among `patterns`."""
    program = translate(formula)
    if program is None:
        return GenericOperator(formula, patterns)
    kind = ExplicitOperator if is_explicit(formula) else TiledOperator
    return kind(program, Embedded(formula, patterns))


class GenericOperator(PlainOperator):
    """A plain operator whose inner products and distances come from tuned ones."""

    def __init__(self, formula: Formula, patterns: Patterns) -> None:
        super().__init__(formula, patterns)
        self._quantities = {
            id(node): make_operator(node, patterns)
            for node in nodes(formula)
            if isinstance(node, Quantity)
        }

    def against(self, queries: Patterns) -> Self:
        other = super().against(queries)
        other._quantities = {key: part.against(queries) for key, part in self._quantities.items()}
        return other

    def _quantity(self, node: Any, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._quantities[id(node)].block(rows, cols)
