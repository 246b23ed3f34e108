"""The operator of any formula at all, in NumPy and SciPy alone."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from mercer._data.patterns import Matrix, Patterns, dense, is_sparse, take
from mercer._operators.embedded import Embedded, centre_of, weight_vector
from mercer._operators.formula import (
    Diagonal,
    Formula,
    Kind,
    Opaque,
    Quantity,
    compute,
    is_explicit,
    nodes,
)
from mercer._operators.operator import Operator, in_dense_tiles
from mercer._runtime.batches import BLOCK_VALUES, batches

#: SciPy's name for each distance, and what a difference adds to it.
DISTANCES = {
    "squared_distance": ("sqeuclidean", np.square),
    "manhattan_distance": ("cityblock", np.abs),
}


class _Patterns(NamedTuple):
    """The rows' or the columns' patterns, and the values of each `Diagonal` by its id."""

    data: Embedded
    diagonals: dict[int, np.ndarray]


class PlainOperator(Operator):
    """Evaluates the leaves a block at a time, and combines them with NumPy."""

    def __init__(self, formula: Formula, patterns: Patterns) -> None:
        super().__init__(patterns.shape[0], patterns.shape[0])
        self._formula = formula
        self._diagonals = [node for node in nodes(formula) if isinstance(node, Diagonal)]
        stored = Embedded(formula, patterns)
        self._row_side = self._col_side = self._side(stored)
        if is_explicit(formula):
            self.most_rank = stored.matrices[id(formula)].shape[1]

    def _side(self, data: Embedded) -> _Patterns:
        return _Patterns(data, {id(node): data.diagonal_of(node) for node in self._diagonals})

    def against(self, queries: Patterns) -> Self:
        other = copy.copy(self)
        other._row_side = self._side(self._col_side.data.queries(queries))
        other._rows = np.arange(queries.shape[0])
        return other

    def _diag(self) -> np.ndarray:
        return self._row_side.data.diag

    def _block_into(
        self, out: np.ndarray, slots: np.ndarray, rows: np.ndarray, cols: np.ndarray
    ) -> None:
        if not len(cols):
            return
        for part in batches(len(rows), BLOCK_VALUES // len(cols)):
            out[slots[part], : len(cols)] = self.evaluate(rows[part], cols)

    def evaluate(self, rows: np.ndarray, cols: np.ndarray) -> Any:
        """The formula's value, a matrix or several, at these positions in the data."""
        queries, of_rows = self._row_side
        stored, of_cols = self._col_side

        def leaf(node: Formula) -> np.ndarray:
            if isinstance(node, Opaque):
                return node.gram(take(queries.patterns, rows), take(stored.patterns, cols))
            if isinstance(node, Diagonal):
                return of_cols[id(node)][cols] if node.side else of_rows[id(node)][rows, None]
            assert isinstance(node, Quantity)
            return self._quantity(node, rows, cols)

        return compute(self._formula, leaf)

    def _quantity(self, node: Quantity, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        X, Z = (side.data.matrices[id(node)] for side in (self._row_side, self._col_side))
        if 2 * len(cols) < Z.shape[0]:
            return quantities(node.kind, X[rows], Z[cols])
        return quantities(node.kind, X[rows], Z)[:, cols]  # Cheaper than copying Z.

    def weight_vector(self, coef: Matrix) -> Matrix:
        if self.most_rank is None:
            return super().weight_vector(coef)
        Z = self._col_side.data.matrices[id(self._formula)]
        return weight_vector(Z[self._cols], centre_of(Z), coef)

    def applied(self, coef: Matrix) -> Callable[[Patterns], np.ndarray]:
        if self.most_rank is None or self.most_rank * math.prod(coef.shape[1:]) > BLOCK_VALUES:
            return super().applied(coef)
        w, stored = self.weight_vector(coef), self._col_side.data
        return lambda queries: dense(stored.queries(queries).matrices[id(self._formula)] @ w)


def quantities(kind: Kind, X: Matrix, Z: Matrix) -> np.ndarray:
    """Inner products, or distances by direct differences, of a few rows X with the rows Z."""
    if kind == "inner_product":
        return dense(Z @ X.T).T
    metric, term = DISTANCES[kind]
    measure = functools.partial(cdist, metric=metric)
    if not is_sparse(Z):
        return in_dense_tiles(measure, X, Z)
    X, count = sparse.csr_array(X), Z.shape[0]
    owners = np.arange(count).repeat(np.diff(Z.indptr))  # The row of each of Z's stored values.
    terms = term(Z.data)
    out = np.empty((X.shape[0], count))
    for i in range(len(out)):
        # The query's own columns are made dense. In all others, the difference is Z's value.
        own = slice(X.indptr[i], X.indptr[i + 1])
        out[i] = np.bincount(owners, terms * ~np.isin(Z.indices, X.indices[own]), count)
        out[i] += in_dense_tiles(measure, X.data[None, own], Z[:, X.indices[own]])[0]
    return out
