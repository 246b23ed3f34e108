"""Cells part the rows evenly, keep similar ones together, and route each row to its own."""

import numpy as np
import pytest

from mercer._spatial.cells import Cells
from mercer.kernels import Gaussian, Linear, Spectrum

RANDOM = np.random.default_rng(0)
SIDES = RANDOM.permutation(400) % 2
POINTS = RANDOM.normal(size=(400, 3)) + 8.0 * SIDES[:, None]
WORDS = np.array(
    ["".join(RANDOM.choice(list("wxyz" if side else "abcd"), 30)) for side in SIDES], object
)


@pytest.mark.parametrize(
    ("kernel", "X"), [(Linear(), POINTS), (Gaussian(0.05), POINTS), (Spectrum(2), WORDS)]
)
def test_two_clusters_never_share_a_cell(kernel, X):
    K = kernel._operator(X)
    cells, members = Cells.of(K, 60)
    assert [len(rows) for rows in members] == [50] * 8
    assert sorted(np.concatenate(members)) == list(range(400))
    assert all(np.ptp(SIDES[rows]) == 0 for rows in members)
    totals = np.zeros(400)
    for cell, routed, shares in cells.shares(K.against(X)):
        assert set(routed[shares > 1 - 1e-9]) <= set(members[cell]) <= set(routed[shares >= 1 / 8])
        totals[routed] += shares
    np.testing.assert_allclose(totals, 1)


def test_few_rows_are_one_cell_that_needs_no_guides():
    cells, (rows,) = Cells.of(Linear()._operator(POINTS), 400)
    assert len(rows) == 400 and cells.count == 1 and not len(cells.guides)
