"""The operator of a kernel whose features are at hand, so that products go through w."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._engine.embedded import Embedded
from mercer._engine.formula import Quantity
from mercer._engine.patterns import Matrix, dense, spaced_rows, typical_row
from mercer._engine.program import Program
from mercer._engine.tiled import TiledOperator


class ExplicitOperator(TiledOperator):
    """K = X Z', so K a = X (Z' a) costs as much as reading the data twice."""

    def __init__(self, program: Program, data: Embedded) -> None:
        super().__init__(program, data)
        self._centre = _centre(self.col_side.matrices[0])
        self._shift = np.zeros_like(self._centre)

    def weight_vector(self, coef: Any, cols: np.ndarray | None = None) -> Matrix:
        """w = sum_j a_j z_j, one column for each output. `cols` are positions in the data.

        It is summed about the centre of the data. A sum of coefficients that is zero up to
        rounding is taken as zero, or a distant origin would magnify what rounding left.
        """
        Z = self.col_side.matrices[0][self._cols if cols is None else cols]
        if not self._centre.any():
            return Z.T @ coef
        coef = dense(coef)
        total = coef.sum(axis=0)
        total = total * (np.abs(total) > 1e-13 * np.abs(coef).sum(axis=0))
        return _minus(Z, self._centre).T @ coef + np.multiply.outer(self._centre, total)

    def _matmul(self, coef: Any, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        w, X = self.weight_vector(coef, cols), self.row_side.matrices[0]
        if 2 * len(rows) < X.shape[0]:
            return dense(X[rows] @ w)
        return dense(X @ w)[rows]

    def _bind(self, *sides: Any) -> None:
        super()._bind(*sides)
        self.cost = min(self.cost, 16.0)  # Products go through w, and blocks are seldom needed.

    def translated(self) -> Self:
        if not self._centre.any():
            return self
        features = _minus(self.col_side.matrices[0], self._centre)
        leaf = Quantity("inner_product", lambda _: lambda X: X)
        other = type(self)(self.program._replace(leaves=[leaf]), Embedded(leaf, features))
        other._rows, other._cols = self._rows, self._cols
        other._centre, other._shift = np.zeros_like(self._centre), self._centre
        return other

    def offset(self, coef: np.ndarray) -> Any:
        return self._shift @ self.weight_vector(coef) if self._shift.any() else 0.0


def _centre(X: Matrix) -> np.ndarray:
    """A typical row, but 0 in each feature that is often 0, so that sparse data stays sparse."""
    if not sparse.issparse(X):
        return typical_row(X)
    sample = spaced_rows(X)
    full = np.flatnonzero(np.bincount(sample.indices) == sample.shape[0])
    centre = np.zeros(X.shape[1])
    centre[full] = typical_row(sample[:, full])
    return centre


def _minus(X: Matrix, row: np.ndarray) -> Matrix:
    if not sparse.issparse(X):
        return X - row
    return X - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(row[None])
