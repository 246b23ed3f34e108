"""Searches and graphs of rows that have no targets."""

from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mercer._data.patterns import PatternsLike
from mercer._estimators.base import parameters
from mercer._estimators.local.rows import StoredRows
from mercer._estimators.local.search import (
    COUNT,
    RADIUS,
    SEARCH_CONSTRAINTS,
    InRadius,
    Nearest,
    stored_rows,
    training_patterns,
)
from mercer._runtime.sklearn_private import StrOptions, fit_context
from mercer._runtime.threads import within_n_jobs


@parameters
class NearestNeighbors(Nearest[StoredRows], InRadius[StoredRows]):
    """Finds the k nearest rows, or those within a radius. Both searches are exact.

    Parameters
    ----------
    n_neighbors, radius
        What a search is for, unless its call says otherwise.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `KNeighborsRegressor`. With metric="precomputed", X holds distances. If it is
        sparse, only its stored entries can be neighbours.

    Attributes
    ----------
    effective_metric_, effective_metric_params_, n_samples_fit_
        As in scikit-learn.

    Examples
    --------
    >>> search = NearestNeighbors(n_neighbors=1).fit([[0], [2], [5]])
    >>> search.kneighbors([[4]])
    (array([[1.]]), array([[2]]))
    >>> search.radius_neighbors([[4]], 2, return_distance=False)[0]
    array([2, 1])
    """

    n_neighbors: int = 5
    radius: float = 1.0

    _record_type = StoredRows
    _parameter_constraints = SEARCH_CONSTRAINTS | {
        "n_neighbors": [COUNT, None],
        "radius": [RADIUS, None],
    }

    @fit_context
    @within_n_jobs
    def fit(self, X: PatternsLike, y: None = None) -> Self:
        """Store the rows."""
        X = training_patterns(self, X)
        self._adopt(stored_rows(self, X, None, np.ones(X.shape[0])))
        return self


@parameters
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Nearest[StoredRows]):
    """Turns rows into their graph of nearest training rows, for what takes precomputed distances.

    Parameters
    ----------
    mode : "distance" or "connectivity"
        With "distance" each row gets one neighbour more, since a training row is its own.
    n_neighbors, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As for `NearestNeighbors`, and so are the attributes.

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [2], [5]]).toarray()
    array([[0., 2., 0.],
           [2., 0., 0.],
           [0., 3., 0.]])
    """

    mode: str = "distance"
    n_neighbors: int = 5

    _record_type = StoredRows
    _parameter_constraints = SEARCH_CONSTRAINTS | {
        "mode": [StrOptions({"distance", "connectivity"})],
        "n_neighbors": [COUNT],
    }

    @fit_context
    @within_n_jobs
    def fit(self, X: PatternsLike, y: None = None) -> Self:
        """Store the rows."""
        X = training_patterns(self, X)
        self._adopt(stored_rows(self, X, None, np.ones(X.shape[0])))
        return self

    @property
    def _n_features_out(self) -> int:
        return self._learnt.n_samples_fit_

    def transform(self, X: PatternsLike) -> sparse.csr_matrix:
        """A sparse matrix, with a column for each training row."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
