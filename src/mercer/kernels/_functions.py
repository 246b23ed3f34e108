"""Kernels that the user supplies: as features, as a function, or as a finished matrix."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mercer._data.patterns import (
    WIDEST_SPARSE,
    Matrix,
    Patterns,
    PatternsLike,
    as_matrix,
    as_patterns,
    dense,
    each,
    is_sparse,
    require_sound,
    take,
)
from mercer._data.sample import Sample
from mercer._operators.formula import Formula, Quantity
from mercer._operators.operator import Operator, in_dense_tiles
from mercer._operators.stored import MatrixOperator
from mercer._operators.views import vectors_like
from mercer.kernels._features import counts_like, tallied
from mercer.kernels._kernel import Kernel


class FeatureMap(Kernel):
    """The inner product of the user's features, k(x, y) = <phi(x), phi(y)>.

    Parameters
    ----------
    phi : callable
        Takes one pattern, and returns a number, a vector, a sparse row, or a mapping from any
        hashable features to their counts.

    Examples
    --------
    >>> FeatureMap(lambda word: [len(word), word.count("a")])(["banana"], ["cat"])
    array([[21.]])
    >>> from collections import Counter
    >>> FeatureMap(Counter)(["banana"], ["cat", "nab"])
    array([[3., 6.]])
    """

    phi: Callable[..., Any]
    is_psd = True

    def _declared(self) -> Formula:
        self._require(callable(self.phi), "phi", "a function")
        return Quantity("inner_product", self._embedding)

    def _embedding(self, stored: Patterns) -> Callable[[Patterns], Matrix]:
        if self._is_mapping(stored):
            return counts_like(stored, self._counts)
        return vectors_like(stored, self._map)

    def features(self, X: PatternsLike, *, like: PatternsLike | None = None) -> Matrix:
        found = super().features(X, like=like)
        stored = self._given(X if like is None else like)
        return found[:, :-1] if self._is_mapping(stored) else found  # Less the unseen features.

    def feature_names(self, X: PatternsLike) -> list[str]:
        if self._is_mapping(X := self._given(X)):
            return [*map(str, self._counts(X, None)[1])]
        return super().feature_names(X)

    def _is_mapping(self, X: Patterns) -> bool:
        return any(isinstance(self.phi(x), Mapping) for x in each(take(X, slice(1))))

    def _counts(self, X: Patterns, known: dict | None) -> tuple[Matrix, dict]:
        mappings = [self.phi(x) for x in each(X)]
        if not all(isinstance(mapping, Mapping) for mapping in mappings):
            raise ValueError(
                "FeatureMap: phi must return a mapping for every pattern, or for none."
            )
        amounts = as_matrix([[value for mapping in mappings for value in mapping.values()]])[0]
        return tallied(mappings, known, amounts)

    def _map(self, X: Patterns) -> Matrix:
        rows = [self.phi(x) for x in each(X)]
        if rows and is_sparse(rows[0]):
            return sparse.vstack([require_sound(row).reshape(1, -1) for row in rows])
        if len({np.size(row) for row in rows}) > 1:
            raise ValueError("FeatureMap: phi must return as many features for every pattern.")
        return as_matrix([np.ravel(row) for row in rows] or np.empty((0, 1)))


class Pairwise(Kernel):
    """Any symmetric function of two patterns, called one pair at a time.

    Parameters
    ----------
    function : callable
        It takes two patterns, and returns a number.

    Examples
    --------
    >>> Pairwise(min)([1, 2, 3])
    array([[1., 1., 1.],
           [1., 2., 2.],
           [1., 2., 3.]])
    """

    function: Callable[..., float]

    def __call__(self, X: PatternsLike, Y: PatternsLike | None = None) -> np.ndarray:
        X, Y = map(as_patterns, (X, X if Y is None else Y))
        if is_sparse(X) or is_sparse(Y):
            return in_dense_tiles(self._pairs, as_matrix(X), as_matrix(Y))
        return self._pairs(X, Y)

    def _pairs(self, X: Patterns, Y: Patterns) -> np.ndarray:
        first, second = list(each(X)), list(each(Y))
        values = [self.function(x, y) for x in first for y in second]
        return np.array(values, np.float64).reshape(len(first), len(second))

    def diag(self, X: PatternsLike) -> np.ndarray:
        values = [self.function(x, x) for x in each(X)]
        return np.array(values, np.float64).reshape(len(values))


class GramFunction(Kernel):
    """A function that returns a whole Gram matrix, as scikit-learn's SVMs expect of a callable."""

    function: Callable[..., Matrix]

    def __call__(self, X: PatternsLike, Y: PatternsLike | None = None) -> np.ndarray:
        return np.asarray(dense(require_sound(self.function(X, X if Y is None else Y))), np.float64)


class Precomputed(Kernel):
    """Kernel values given as a matrix, with one column for each of `size` training rows.

    A stored pattern is the number of a column, and a query is a row of values.
    """

    size: int
    _on_vectors = True

    def _patterns(self, X: PatternsLike) -> Patterns:
        X = dense(as_matrix(X))
        if X.shape[1] != self.size:
            raise ValueError(
                f"A precomputed kernel needs one column for each of the {self.size} training "
                f"rows, but X has {X.shape[1]}."
            )
        return X

    def _given(self, X: PatternsLike) -> Patterns:
        """Stored patterns, which compiled code will use as indices."""
        rows = np.asarray(X)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise ValueError("A precomputed kernel's centres must be the numbers of training rows.")
        if not ((rows >= 0) & (rows < self.size)).all():
            raise ValueError("A centre's index is out of range.")
        return rows

    def _stored(self, centres: Patterns) -> Patterns:
        return self._given(centres)

    def _gram_of(self, sample: Sample) -> Operator:
        return MatrixOperator(sample.source).take(sample.rows)

    def _centres(self, sample: Sample, used: np.ndarray | slice) -> Patterns:
        return sample.rows[used]

    def _behind(self, centres: Patterns) -> None:
        return None

    def _width(self, centres: Patterns) -> int:
        return self.size

    def _check_loaded(self) -> None:
        self._require_integer("size", 1, WIDEST_SPARSE)

    def _operator(self, X: Patterns) -> Operator:
        return MatrixOperator.awaiting_queries(X)

    def _declared(self) -> Formula:
        raise ValueError("A precomputed kernel cannot be evaluated on patterns that it lacks.")


def require_gram(K: np.ndarray) -> np.ndarray:
    """Pass on a matrix that can be the Gram matrix of the training rows."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            "Precomputed matrix must be a square matrix. "
            f"Input is a {K.shape[0]}x{K.shape[1]} matrix."
        )
    step = -(-len(K) // 64)  # Some whole rows against their columns: cheap beside the fit.
    if np.abs(K[::step] - K[:, ::step].T).max() > 1e-5 * np.abs(K[::step]).max():
        raise ValueError("The precomputed matrix is not symmetric, so it is not a Gram matrix.")
    return K
