"""Patterns as the leaves of a formula embed them."""

import copy

import numpy as np

from mercer._data.patterns import Matrix, Patterns, require_finite, squared_norms
from mercer._operators.formula import (
    Diagonal,
    Formula,
    Opaque,
    Quantity,
    compute,
    is_explicit,
    nodes,
)


class Embedded:
    """One side of an operator: a matrix and its squared row norms for each quantity."""

    def __init__(self, formula: Formula, patterns: Patterns) -> None:
        self.formula = formula
        quantities = [node for node in nodes(formula) if isinstance(node, Quantity)]
        self._maps = {id(quantity): quantity.embedding(patterns) for quantity in quantities}
        self._embed(patterns)

    def _embed(self, patterns: Patterns) -> None:
        self.patterns, self.count = patterns, patterns.shape[0]
        self._diagonals: dict[Formula, np.ndarray] = {}
        self.matrices = {key: embed(patterns) for key, embed in self._maps.items()}
        self.norms = {key: _checked_norms(X) for key, X in self.matrices.items()}

    def queries(self, patterns: Patterns) -> "Embedded":
        """Other patterns, embedded in the same spaces."""
        other = copy.copy(self)
        other._embed(patterns)
        return other

    @property
    def diag(self) -> np.ndarray:
        """k(x, x) for each pattern."""
        return self.diagonal_of(self.formula)

    def diagonal_of(self, formula: Formula) -> np.ndarray:
        """The value of a part of the formula when both of its patterns are the same one."""

        def leaf(node: Formula) -> np.ndarray:
            if isinstance(node, Opaque):
                return node.diag(self.patterns)
            if isinstance(node, Diagonal):
                return node.function(self.diagonal_of(node.inner))
            return self.norms[id(node)] if is_explicit(node) else np.zeros(self.count)

        # Nested normalisations ask for the innermost parts exponentially often.
        if formula not in self._diagonals:
            self._diagonals[formula] = compute(formula, leaf)
        return self._diagonals[formula]


def _checked_norms(X: Matrix) -> np.ndarray:
    norms = squared_norms(X)
    if not np.isfinite(norms).all():
        require_finite(X)
    return norms
