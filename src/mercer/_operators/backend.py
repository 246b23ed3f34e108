"""The back end: what turns a formula into an operator, and where that runs."""

from typing import Protocol, Self

import numpy as np

from mercer._data.patterns import Patterns
from mercer._operators.cpu.contraction import fused
from mercer._operators.cpu.explicit import ExplicitOperator
from mercer._operators.cpu.program import translate
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.derivatives import Sums
from mercer._operators.embedded import Embedded
from mercer._operators.formula import Call, Formula, Quantity, is_explicit, nodes
from mercer._operators.operator import Operator
from mercer._operators.plain import PlainOperator


class Backend(Protocol):
    """Tuned ways to evaluate formulas on one kind of device. Each may decline, by giving None."""

    def operator(self, formula: Formula, patterns: Patterns) -> Operator | None:
        """The operator of `formula` among `patterns`."""

    def contraction(
        self, slopes: Call, weighted: list[Quantity | None], data: Embedded, W: np.ndarray
    ) -> Sums | None:
        """The sums of W times each of some `slopes`, from which a gradient follows."""


class CpuBackend:
    """Runs a formula as a program, on tiles in SIMD."""

    def operator(self, formula: Formula, patterns: Patterns) -> Operator | None:
        if (program := translate(formula)) is None:
            return None
        kind = ExplicitOperator if is_explicit(formula) else TiledOperator
        return kind(program, Embedded(formula, patterns))

    def contraction(
        self, slopes: Call, weighted: list[Quantity | None], data: Embedded, W: np.ndarray
    ) -> Sums | None:
        return fused(slopes, weighted, data, W)


ON_CPU = CpuBackend()


def make_operator(formula: Formula, patterns: Patterns, backend: Backend = ON_CPU) -> Operator:
    """The quickest operator that can evaluate `formula` among `patterns`."""
    return backend.operator(formula, patterns) or GenericOperator(formula, patterns)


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

    def _quantity(self, node: Quantity, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._quantities[id(node)].block(rows, cols)
