"""The blend's forest, and what its cuts tell the kernels about each column."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mercer._estimators.blend.trainer import Trainer
from mercer._rkhs.maps import interpolated
from mercer._runtime.threads import in_parallel
from mercer._spatial.forest import Forest

# Every other tree takes the best cuts, and the rest take random ones. For each kind: the share of
# the features that a node may choose from, and the fewest rows in a leaf.
_TREES, _BEST, _RANDOM = 64, (0.3, 5), (0.5, 3)
# A tree is grown on this share of the rows, or on at most so many, and is no deeper than this.
_BAG, _MOST_BAGGED, _DEPTH = 0.6, 8000, 28
# A cut counts from so many times the gain that one row's noise would give.
_CHANCE = 8
# The most corners of a column's warp. It has half its full effect with so many cuts that count.
_KNOTS, _FEW_CUTS = 128, 60


class Grove(NamedTuple):
    """`is_bagged` says which rows each tree was grown on. A `gain` is how much a cut counts."""

    forest: Forest
    is_bagged: np.ndarray
    gains: np.ndarray


def grown(X: np.ndarray, trainer: Trainer) -> Grove:
    """Trees that are grown by scikit-learn, each on some of the units that may be learnt from."""
    from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

    units, Y = trainer.units[: trainer.taught], trainer.Y[:, trainer.outputs]
    is_bagged, least = np.zeros((_TREES, len(X)), bool), 0.1 * Y.var()
    repeats = len(units) / (units.max() + 1)  # A unit's rows may tell no more than one would.

    def grow(number: int) -> tuple[np.ndarray, ...]:
        draws = np.random.RandomState(number).random_sample(units.max() + 1)
        is_bagged[number, : len(units)] = draws[units] <= max(
            min(_BAG, _MOST_BAGGED / len(units)), draws.min()
        )
        rows = np.flatnonzero(is_bagged[number])
        kind, (share, leaf) = (
            (ExtraTreeRegressor, _RANDOM) if number % 2 else (DecisionTreeRegressor, _BEST)
        )
        features = min(max(round(share * X.shape[1]), 2), X.shape[1])
        learner = kind(max_depth=_DEPTH, min_samples_leaf=leaf, max_features=features)
        learner.set_params(random_state=number)
        sample = np.asfortranarray(X[rows], np.float32)
        tree = learner.fit(sample, Y[rows], trainer.weights[rows], check_input=False).tree_
        inner = np.flatnonzero(tree.children_left > 0)
        left, right = tree.children_left[inner], tree.children_right[inner]
        squares, gains = tree.impurity * tree.weighted_n_node_samples, np.zeros(tree.node_count)
        if number % 2 == 0 and least:  # A random cut says little of where the target changes.
            saved = (squares[inner] - squares[left] - squares[right]) / repeats
            gains[inner] = (saved / np.maximum(tree.impurity[inner], least) - _CHANCE).clip(
                0
            ) ** 0.5
        # The nodes are numbered anew, so that two children stand side by side.
        order, children = np.append(0, np.column_stack([left, right])), np.arange(tree.node_count)
        children[np.argsort(order)[inner]] = 1 + 2 * np.arange(len(inner))
        return tree.feature[order].clip(0), tree.threshold[order], children, gains[order]

    features, cuts, children, gains = zip(*in_parallel(grow, range(_TREES)), strict=True)
    roots = np.cumsum([0, *map(len, cuts[:-1])], dtype=np.int64)
    forest = Forest(
        width=X.shape[1],
        features=np.concatenate(features, dtype=np.int32),
        cuts=np.concatenate(cuts),
        children=np.concatenate([*map(np.add, children, roots)], dtype=np.int32),
        roots=roots,
        weights=trainer.weights,
    )
    return Grove(forest, is_bagged, np.concatenate(gains))


def left_out(grove: Grove, X: np.ndarray, trainer: Trainer) -> np.ndarray:
    """Each row's mean of the other units in its leaves, over the trees that never saw it."""
    K, Y = grove.forest._operator(X), np.column_stack([np.ones(len(X)), trainer.Y])
    totals, weighted = K.totals(Y), trainer.weights[:, None] * Y
    shared = np.bincount(trainer.units)[trainer.units] > 1
    sums = np.zeros(Y.shape)
    for leaves, is_bagged in zip(K.leaves.T, grove.is_bagged, strict=True):
        own = weighted.copy()
        if shared.any():
            pairs = pd.factorize(trainer.units[shared] * len(totals) + leaves[shared])[0]
            own[shared] = np.column_stack([np.bincount(pairs, y)[pairs] for y in own[shared].T])
        others = totals[leaves] - own
        counts = ~is_bagged & (others[:, 0] > 1e-9 * own[:, 0])
        sums += others / np.where(counts, others[:, 0], np.inf)[:, None]
    return sums[:, 1:] / np.maximum(sums[:, :1], 1)


def warped(x: np.ndarray, X: np.ndarray, grove: Grove) -> np.ndarray:
    """The forest's first features, stretched where its cuts gain most. `x` traces X."""
    counts = grove.gains > 0
    features, cuts, gains = (
        grove.forest.features[counts],
        grove.forest.cuts[counts],
        grove.gains[counts],
    )
    knots, heights = [], []
    for j, column in enumerate(X.T[: x.shape[1]]):
        values, own = np.unique(column), features == j
        steps = np.bincount(values.searchsorted(cuts[own]), gains[own], len(values) + 1)
        climb, curve = steps[:-1].cumsum(), values
        if np.ptp(climb):  # It is scaled so that two random rows lie as far apart as before.
            share = own.sum() / (own.sum() + _FEW_CUTS) / 2
            stretch = spread(column) / spread(np.interp(column, values, climb))
            curve = (1 - share) * values + share * stretch * climb
        kept = curve.searchsorted(np.linspace(curve[0], curve[-1], _KNOTS)).clip(max=len(curve) - 1)
        kept = np.unique([kept, (kept - 1).clip(0)])
        knots.append(values[kept])
        heights.append(curve[kept])
    return interpolated(x, knots, heights)


def spread(X: np.ndarray) -> np.ndarray:
    """The mean distance between two rows in each column. The rows come in random order."""
    return np.abs(X - np.roll(X, 1, axis=0)).mean(axis=0)
