"""Centres placed by k-means."""

import numpy as np

from mercer._data.patterns import Matrix, as_matrix, dense, is_too_large_dense, narrow_indices
from mercer._runtime.threads import limited


def kmeans_rows(count: int) -> int:
    """More rows than this move `count` centres too little to repay the time."""
    return max(20_000, 10 * count)


def kmeans(X: Matrix, weights: np.ndarray, count: int, seed: int) -> Matrix:
    """`count` centres for distinct rows, or the rows themselves if there are no more."""
    from sklearn.cluster import KMeans

    if X.shape[0] <= count:
        return X
    # Its dense and sparse code break ties differently, so the form must not follow the caller's.
    X = X if is_too_large_dense(X) else dense(X)
    clusters = KMeans(count, n_init=1, max_iter=50, random_state=seed)
    # OpenMP's threads do not survive a fork, and a child that waits for them would never end.
    with limited(1):
        clusters.fit(narrow_indices(X), sample_weight=weights)
    return as_matrix(clusters.cluster_centers_)
