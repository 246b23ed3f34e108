"""Forest neighbours, against scikit-learn's trees and against sums by hand."""

import dataclasses

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from mercer._estimators.blend import trees
from mercer._estimators.blend.trainer import Trainer

RANDOM = np.random.default_rng(0)
X, QUERIES = (RANDOM.standard_t(3, (count, 4)).round(1) for count in (150, 30))
Y = np.column_stack([X[:, 0] > 0.3, X[:, 1]]) + RANDOM.normal(0, 0.1, (150, 2))
TRAINER = Trainer(Y, RANDOM.uniform(0.2, 3, 150), np.arange(150) // 2, 120, 120)


@pytest.fixture(scope="module")
def grove():
    return trees.grown(X, TRAINER)


def test_a_tree_has_the_leaves_that_scikit_learn_grew(grove):
    rows, asked = grove.is_bagged[0], QUERIES + 0.013
    tree = DecisionTreeRegressor(max_features=2, min_samples_leaf=5, random_state=0)
    theirs = tree.fit(X[rows], Y[rows], TRAINER.weights[rows]).apply(asked)
    ours = grove.forest.leaves(asked)[:, 0]
    assert len(set(ours)) > 4
    np.testing.assert_array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_it_is_nadaraya_watson(grove):
    K, leaves = grove.forest._operator(X), grove.forest.leaves
    windows = (leaves(QUERIES)[:, None] == leaves(X)) * TRAINER.weights[:, None]
    window = (windows / windows.sum(axis=1, keepdims=True)).mean(axis=2)
    np.testing.assert_allclose(K.against(QUERIES).block(), window)
    np.testing.assert_allclose(K.applied(Y)(QUERIES), window @ Y)


def test_a_left_out_answer_uses_neither_its_unit_nor_a_tree_that_saw_it(grove):
    assert not grove.is_bagged[:, 120:].any()
    found, leaves = trees.left_out(grove, X, TRAINER), grove.forest.leaves(X)
    for row in 0, 77, 149:
        others = (leaves == leaves[row]).T & (TRAINER.units != TRAINER.units[row])
        others = others[~grove.is_bagged[:, row]]
        means = [np.average(Y[own], 0, TRAINER.weights[own]) for own in others]
        np.testing.assert_allclose(found[row], np.mean(means, axis=0))


def test_a_tree_that_loops_is_refused(grove):
    children = grove.forest.children.copy()
    children[1] = 0
    with pytest.raises(ValueError, match="a tree is damaged"):
        dataclasses.replace(grove.forest, children=children)._check()
