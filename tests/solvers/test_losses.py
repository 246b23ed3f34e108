"""Each loss's derivatives against finite differences. A wrong curvature would only slow a fit."""

import numpy as np
import pytest

from mercer._solvers.smooth.losses import Huber, Logistic, Secant, Softmax, Squared

RANDOM, STEP = np.random.default_rng(0), 1e-5
NUMBERS, CLASSES = RANDOM.normal(size=(30, 1)), np.arange(30) % 3
#: Each is a loss, its targets, and its number of outputs.
CASES = [
    (Squared(), NUMBERS, 1),
    (Huber(0.7), NUMBERS, 1),
    (Secant(lambda y, f: np.cosh(y - f), 1e-3), NUMBERS, 1),
    (Logistic(), CLASSES % 2, 1),
    (Softmax(), CLASSES, 3),
]


@pytest.mark.parametrize(("loss", "y", "outputs"), CASES, ids=[type(c[0]).__name__ for c in CASES])
def test_derivatives(loss, y, outputs):
    f, direction = np.random.default_rng(1).normal(size=(2, len(y), outputs))

    def change(function):
        return (function(y, f + STEP * direction) - function(y, f - STEP * direction)) / (2 * STEP)

    S, tolerances = loss.curvature(y, f), {"rtol": 1e-4, "atol": 1e-6}
    slope = (loss.slope(y, f) * direction).sum(axis=1)
    np.testing.assert_allclose(slope, change(loss.value), **tolerances)
    np.testing.assert_allclose(
        S.times(S.transposed_times(direction)), change(loss.slope), **tolerances
    )
