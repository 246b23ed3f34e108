"""Copies found by hashing, against NumPy's `unique`."""

import numpy as np
import pytest
from scipy import sparse

from mercer._data.ordering import hashed_ranks


@pytest.mark.parametrize("width", [1, 3, 70])
def test_rows_share_a_rank_exactly_if_they_are_equal(width):
    rng = np.random.default_rng(width)
    values = [0.0, -0.0, 1.0, -1.0, 5e-324, np.nextafter(1, 2), 1e300]
    X = rng.choice(values, (900, width), p=[0.6, 0.2] + [0.04] * 5)[rng.integers(900, size=3000)]
    ranks, groups = hashed_ranks(X), np.unique(X + 0.0, axis=0, return_inverse=True)[1]
    assert len(set(zip(ranks, groups, strict=True))) == ranks.max() + 1 == groups.max() + 1
    order = rng.permutation(len(X))
    np.testing.assert_array_equal(hashed_ranks(X[order]), ranks[order])
    np.testing.assert_array_equal(hashed_ranks(sparse.csr_array(X)), ranks)
