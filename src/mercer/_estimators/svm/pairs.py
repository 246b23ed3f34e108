"""The binary problem between two classes."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._data.classes import pairs_of
from mercer._solvers.qp.dual import Dual
from mercer._solvers.qp.solution import Solution


def soft_margin(signs: np.ndarray, bounds: np.ndarray) -> Dual:
    """Maximise y'a - a'Ka / 2, where 0 <= y_i a_i <= bounds_i and the a_i sum to zero."""
    return Dual(signs, np.where(signs < 0, -bounds, 0.0), np.where(signs > 0, bounds, 0.0))


class Pair(NamedTuple):
    """A `soft_margin` problem on some of the distinct rows, and its solution."""

    rows: np.ndarray
    signs: np.ndarray
    bounds: np.ndarray
    solution: Solution


def by_pair(dual: np.ndarray, labels: np.ndarray) -> Any:
    """From one column for each other class to a sparse matrix with one for each pair."""
    count = dual.shape[1] + 1
    pair_of = np.zeros((count, count), np.int64)
    one, other = pairs_of(count).T
    pair_of[one, other] = pair_of[other, one] = np.arange(len(one))
    rows, columns = np.nonzero(dual)
    pairs = pair_of[labels[rows], columns + (columns >= labels[rows])]
    return sparse.csc_array((dual[rows, columns], (rows, pairs)), (len(dual), len(one)))
