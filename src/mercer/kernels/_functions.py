"""Kernels that the user supplies: as features, as a function, or as a finished matrix."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from mercer._engine.formula import Formula, Quantity
from mercer._engine.operator import Operator, in_dense_tiles
from mercer._engine.patterns import (
    Matrix,
    Patterns,
    as_matrix,
    as_patterns,
    dense,
    is_frame,
    require_sound,
)
from mercer._engine.stored import MatrixOperator
from mercer.kernels._kernel import Kernel, View, vectors_like, whole


def each(X: Any) -> Iterator[Any]:
    """The patterns one by one. A row of a table or a sparse matrix comes as an array."""
    X = as_patterns(X)
    if sparse.issparse(X):
        return (X[[i]].toarray()[0] for i in range(X.shape[0]))
    return iter(X.to_numpy() if is_frame(X) else X)


class FeatureMap(Kernel):
    """The inner product of the user's features, k(x, y) = <phi(x), phi(y)>.

    Parameters
    ----------
    phi : callable
        Takes one pattern, and returns a number, a vector or a sparse row.

    Examples
    --------
    >>> FeatureMap(lambda word: [len(word), word.count("a")])(["banana"], ["cat"])
    array([[21.]])
    """

    phi: Callable[[Any], Any]
    is_psd = True

    def _declared(self, view: View = whole) -> Formula:
        self._require(callable(self.phi), "phi", "a function")
        return Quantity("inner_product", lambda X: vectors_like(X, lambda Z: self._map(view(Z))))

    def _map(self, X: Patterns) -> Matrix:
        rows = [self.phi(x) for x in each(X)]
        if rows and sparse.issparse(rows[0]):
            return sparse.vstack([require_sound(row).reshape(1, -1) for row in rows])
        if len({np.size(row) for row in rows}) > 1:
            raise ValueError("FeatureMap: phi must return as many features for every pattern.")
        return as_matrix([np.ravel(row) for row in rows] or np.empty((0, 1)))


class Pairwise(Kernel):
    """Any symmetric function of two patterns, called one pair at a time.

    Parameters
    ----------
    function : callable

    Examples
    --------
    >>> Pairwise(min)([1, 2, 3])
    array([[1., 1., 1.],
           [1., 2., 2.],
           [1., 2., 3.]])
    """

    function: Callable[[Any, Any], float]

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        X, Y = map(as_patterns, (X, X if Y is None else Y))
        if sparse.issparse(X) or sparse.issparse(Y):
            return in_dense_tiles(self._pairs, as_matrix(X), as_matrix(Y))
        return self._pairs(X, Y)

    def _pairs(self, X: Patterns, Y: Patterns) -> np.ndarray:
        first, second = list(each(X)), list(each(Y))
        values = [self.function(x, y) for x in first for y in second]
        return np.array(values, np.float64).reshape(len(first), len(second))

    def diag(self, X: Any) -> np.ndarray:
        values = [self.function(x, x) for x in each(X)]
        return np.array(values, np.float64).reshape(len(values))


class GramFunction(Kernel):
    """A function that returns a whole Gram matrix, as scikit-learn's SVMs expect of a callable."""

    function: Callable[[Any, Any], Any]

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        return np.asarray(dense(require_sound(self.function(X, X if Y is None else Y))), np.float64)


class Precomputed(Kernel):
    """Kernel values given as a matrix, with one column for each of `size` training rows.

    A stored pattern is the number of a column, and a query is a row of values.
    """

    size: int

    def _patterns(self, X: Any) -> Patterns:
        X = dense(as_matrix(X))
        if X.shape[1] != self.size:
            raise ValueError(
                f"A precomputed kernel needs one column for each of the {self.size} training "
                f"rows, but X has {X.shape[1]}."
            )
        return X

    def _given(self, X: Any) -> Patterns:
        """Stored patterns, which compiled code will use as indices."""
        rows = np.asarray(X)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise ValueError("A precomputed kernel's centres must be the numbers of training rows.")
        if not ((rows >= 0) & (rows < self.size)).all():
            raise ValueError("A centre's index is out of range.")
        return rows

    def _operator(self, X: Patterns) -> Operator:
        return MatrixOperator.awaiting_queries(X)

    def _declared(self, view: View = whole) -> Formula:
        raise ValueError("A precomputed kernel cannot be evaluated on patterns that it lacks.")
