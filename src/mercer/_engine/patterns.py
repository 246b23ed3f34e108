"""Collections of patterns, whatever they hold: arrays, sparse matrices or DataFrames."""

import numbers
from typing import Any

import numpy as np
from scipy import sparse

Patterns = Any  # An array with one pattern a row, a CSR array, or a DataFrame.
Matrix = Any  # A float64 array, or a float64 CSR array in canonical form.


def is_frame(X: Any) -> bool:
    """Whether X is a pandas DataFrame, without importing pandas."""
    return hasattr(X, "iloc") and X.ndim == 2


def as_patterns(X: Any) -> Patterns:
    """Make rows of numbers a numeric array, and any other list a one-dimensional object array."""
    if sparse.issparse(X):
        return as_matrix(X)
    if is_frame(X):
        return X
    if isinstance(X, str | bytes | set | frozenset | dict | numbers.Number):
        raise ValueError(f"Expected a list of patterns, not one {type(X).__name__}: try [X].")
    if hasattr(X, "__array__"):
        array = np.asarray(X)
        return array if array.dtype.kind in "biufcO" else array.astype(object)
    items = np.fromiter(X, object)
    rows = [item if isinstance(item, list | tuple | np.ndarray) else [item] for item in items]
    numeric = all(isinstance(value, numbers.Real) for row in rows for value in row)
    if numeric and len({len(row) for row in rows}) == 1:
        return np.array(items.tolist())
    return items


def as_matrix(X: Any) -> Matrix:
    """Float64 vectors, one a row. The caller's data is never modified."""
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    else:
        try:
            matrix = np.asarray(X, dtype=np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise ValueError(f"This kernel compares vectors of numbers, but: {error}") from error
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a 2D array with one vector a row, got shape {matrix.shape}. "
            "Reshape your data with X.reshape(-1, 1) if it has a single feature."
        )
    return matrix


def as_column(X: Patterns, what: str) -> list[Any]:
    """The patterns of a list, or of a table that has one column."""
    if sparse.issparse(X) or X.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"This kernel compares {what}, but X is a table of shape {X.shape}. "
            "Name the column with kernel.on(column)."
        )
    return np.asarray(X).reshape(-1).tolist()


def require_finite(X: Matrix) -> Matrix:
    """Pass on a matrix that has no NaN or infinity."""
    values = X.data if sparse.issparse(X) else X
    if np.isnan(values).any():
        raise ValueError("Input X contains NaN. Impute or drop the missing values first.")
    if np.isinf(values).any():
        raise ValueError("Input X contains infinity.")
    return X


def narrow_indices(X: Matrix) -> Matrix:
    """X with the 32-bit indices that scikit-learn's compiled code asks of a sparse matrix."""
    if not sparse.issparse(X):
        return X
    return sparse.csr_array((X.data, *(a.astype(np.int32) for a in (X.indices, X.indptr))), X.shape)


def dense(X: Matrix) -> np.ndarray:
    """X as an array."""
    return X.toarray() if sparse.issparse(X) else X


def squared_norms(X: Matrix) -> np.ndarray:
    """The squared length of each row, in float64."""
    if not sparse.issparse(X):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    with np.errstate(over="ignore"):
        squares = np.append(np.square(X.data, dtype=np.float64), 0.0)
    return np.where(np.diff(X.indptr) > 0, np.add.reduceat(squares, X.indptr[:-1]), 0.0)


def take(X: Patterns, rows: Any) -> Patterns:
    """The patterns at `rows`, which is a slice or an array of positions."""
    return X.iloc[rows] if is_frame(X) else X[rows]


def spaced_rows(X: Matrix, most: int = 255) -> Matrix:
    """An evenly spaced sample of rows, for statistics that only steer the method."""
    return X[:: -(-X.shape[0] // most) or 1]


def typical_row(X: Matrix) -> np.ndarray:
    """A point amid the data that outliers do not move. Its coordinates are the data's own."""
    sample = np.sort(dense(spaced_rows(X)), axis=0)
    return sample[len(sample) // 2] if len(sample) else np.zeros(X.shape[1])


def concatenate(X: Patterns, Z: Patterns) -> Patterns:
    """The patterns of X, then those of Z."""
    if is_frame(X):
        import pandas as pd

        return pd.concat([X, Z], ignore_index=True)
    if sparse.issparse(X) or sparse.issparse(Z):
        return sparse.vstack([sparse.csr_array(X), sparse.csr_array(Z)], format="csr")
    return np.concatenate([X, Z])
