"""The leave-one-out objective, against refits and finite differences."""

import numpy as np
import pytest

from mercer._solvers.widths import Effort, Learnt, Lessons, left_out_loss, shared_widths
from mercer.kernels import Laplacian, Matern
from mercer.kernels._space import Space


@pytest.mark.parametrize("units", [np.arange(40), np.arange(40) % 29], ids=["rows", "units"])
@pytest.mark.parametrize("kernel", [Laplacian(np.full(3, 0.4)), Matern(1.5, np.full(3, 2.0))])
def test_the_loss_is_that_of_refits_and_the_gradient_is_its_slope(kernel, units):
    random = np.random.default_rng(0)
    X, Y, weights = (
        random.normal(size=(40, 3)).round(1),
        random.normal(size=(40, 2)),
        random.uniform(0.3, 3, 40),
    )
    space, rows = Space(kernel, X), Lessons(X, Y, weights, units)

    def by_refits(point):
        A, total = space.at(point[:-1])(X) + np.diag(np.exp(point[-1]) / weights), 0.0
        for out in units == np.unique(units)[:, None]:
            said = A[np.ix_(out, ~out)] @ np.linalg.solve(A[np.ix_(~out, ~out)], Y[~out])
            total += weights[out] @ ((Y[out] - said) ** 2).sum(axis=1)
        return total

    point = np.append(space.start, -1.0)
    loss, gradient = left_out_loss(space, point, rows)
    slopes = [(by_refits(point + h) - by_refits(point - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
    assert loss == pytest.approx(by_refits(point))
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_fine_detail_in_one_column_is_found_among_idle_ones():
    random = np.random.default_rng(0)
    X = random.uniform(size=(1500, 6))
    y = np.sin(40 * X[:, :1]) + random.normal(0, 0.2, (1500, 1))
    rows, start = Lessons(X, y, np.ones(1500), np.arange(1500)), Laplacian(np.full(6, 0.5))
    widths = shared_widths(
        Learnt(start, np.zeros(6)), np.arange(6), rows, Effort(20, 2, 384)
    ).kernel.gamma
    assert widths[0] > 100 * widths[1:].max()
