"""A traced map gives what its NumPy code gives, and a damaged one is refused."""

import numpy as np
import pytest

from mercer._rkhs.maps import ColumnMap, interpolated, looked_up, traced

X = np.random.default_rng(0).normal(size=(40, 3))
MATRIX = np.arange(6.0).reshape(3, 2)


def written(x):
    z = np.minimum((x - np.array([1.0, 2.0, 3.0])) / 2, 0.5)
    return np.hstack([z * np.exp(-np.square(z)), (x @ MATRIX).take([1, 1, 0], axis=1)])


def test_a_map_gives_what_its_code_gives():
    found = ColumnMap.of(written(traced(3)))
    assert (found.columns, found.width) == (3, 6)
    np.testing.assert_allclose(found(X), written(X), rtol=1e-14)
    assert sum(step[0] == "minimum" for step in found.steps) == 1  # It is used twice.


def test_broken_lines_and_tables():
    knots, values = [np.array([0.0, 2.0]), np.array([1.0])], [np.array([5.0, 9.0]), np.array([7.0])]
    lines = ColumnMap.of(interpolated(traced(2), knots, values))
    assert lines(np.array([[-1.0, 0], [0.5, 1], [3, 2]])).tolist() == [[5, 7], [6, 7], [9, 7]]
    table = ColumnMap.of(looked_up(traced(1), MATRIX))
    assert table(np.array([[1.0], [0], [-1], [8]]))[:, 0].tolist() == [2, 0, 4, 4]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (("system", 0), "unknown operation"),
        (("add", 0, np.ones(1)), "widths disagree"),
        (("matmul", 0, np.ones((1, 2))), "widths disagree"),
        (("add", 0, np.ones((1, 3))), "widths disagree"),
        (("take", 0, np.array([3])), "out of range"),
        (("add", 0, np.inf), "not finite"),
        (("exp", np.ones(3)), "each row"),
        (("exp", 0, 0), "widths disagree"),
    ],
)
def test_a_damaged_step_is_refused(step, cause):
    with pytest.raises(ValueError, match=cause):
        ColumnMap(3, [step])._check()


def test_a_map_that_doubles_its_width_again_and_again_is_refused():
    with pytest.raises(ValueError, match="wider than the limit"):
        ColumnMap(3, [("hstack", at, at) for at in range(40)])._check()
