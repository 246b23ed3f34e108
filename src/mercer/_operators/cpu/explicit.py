"""The operator of a kernel whose features are at hand, so that products go through w."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from mercer._data.patterns import Matrix, Patterns, dense, is_sparse
from mercer._operators.cpu.layout import Side
from mercer._operators.cpu.program import Program
from mercer._operators.cpu.tiled import TiledOperator
from mercer._operators.embedded import Embedded, centre_of, minus, weight_vector
from mercer._operators.formula import Quantity
from mercer._runtime.batches import BLOCK_VALUES


class ExplicitOperator(TiledOperator):
    """K = X Z', so K a = X (Z' a) costs as much as reading the data twice."""

    def __init__(self, program: Program, data: Embedded) -> None:
        super().__init__(program, data)
        self._centre = centre_of(self.col_side.matrices[0])
        self._shift = np.zeros_like(self._centre)  # What `translated` took from the features.
        self.most_rank = len(self._centre)

    def weight_vector(self, coef: Matrix) -> Matrix:
        return self._weight_vector(coef, self._cols, None)

    def _weight_vector(self, coef: Matrix, cols: np.ndarray, features: np.ndarray | None) -> Matrix:
        """w for the patterns at `cols` in the data, and only these `features` if any are given."""
        Z = self.col_side.matrices[0][cols]
        if features is None:
            return weight_vector(Z, self._centre, coef)
        return weight_vector(Z[:, features], self._centre[features], coef)

    def _matmul(self, coef: Matrix, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        X, Z = self.row_side.matrices[0], self.col_side.matrices[0]
        used = None
        size = Z.shape[1] * math.prod(coef.shape[1:])
        if is_sparse(Z) and Z.shape[1] > Z.nnz and size > BLOCK_VALUES:
            used = np.unique(Z.indices)  # Most features have no weight in any output.
            X = X[:, used]
        w = self._weight_vector(coef, cols, used)
        if 2 * len(rows) < X.shape[0]:
            return dense(X[rows] @ w)
        return dense(X @ w)[rows]

    def applied(self, coef: Matrix) -> Callable[[Patterns], np.ndarray]:
        if self.col_side.matrices[0].shape[1] * math.prod(coef.shape[1:]) > BLOCK_VALUES:
            return super().applied(coef)
        w = self.weight_vector(coef)
        return lambda queries: dense(self.against(queries).row_side.matrices[0] @ w)

    def _bind(self, *sides: Side) -> None:
        super()._bind(*sides)
        self.cost = min(self.cost, 16.0)  # Products go through w, and blocks are seldom needed.

    def translated(self) -> Self:
        if not self._centre.any():
            return self
        features = minus(self.col_side.matrices[0], self._centre)
        leaf = Quantity("inner_product", lambda _: lambda X: X)
        other = type(self)(self.program._replace(leaves=[leaf]), Embedded(leaf, features))
        other._rows, other._cols = self._rows, self._cols
        other._centre, other._shift = np.zeros_like(self._centre), self._centre
        return other

    def offset(self, coef: Matrix) -> np.ndarray | float:
        if not self._shift.any():
            return 0.0
        return coef.T @ (self.col_side.matrices[0] @ self._shift)[self._cols]
