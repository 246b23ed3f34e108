"""The outputs of an additive model, such as the default model of a table."""

from typing import cast

import numpy as np

from mercer._estimators.blend.estimators import Blend, BlendClassifier, Blended
from mercer._rkhs.additive import Additive
from mercer._spatial.cells import Piecewise
from mercer._spatial.forest import Forest, Proximity
from mercer.onnx._kernels import Rows, gram
from mercer.onnx._machines import Chosen, Outputs, softmax
from mercer.onnx._tensor import Tensor


def _values(function: Piecewise, K: np.ndarray) -> np.ndarray:
    """`Piecewise.values`. A graph cannot choose each query's rows cheaply, so it masks the rest."""
    values, cells = K.take(function.rows, axis=1), function.cells
    if cells.count > 1:
        upper = cells.upper_shares(K.take(cells.guides, axis=1), slice(None))
        sides, shares = np.hstack([1 - upper, upper]), np.ones(cells.count)
        nodes = np.arange(cells.count) + len(cells.cuts)
        while nodes.any():  # From the cells up to the root.
            nodes, side = np.divmod(nodes - 1, 2)
            shares = shares * sides.take(side * len(cells.cuts) + nodes, axis=1)
        owner = np.arange(cells.count).repeat(np.diff(function.starts))
        values = values * shares.take(owner, axis=1)
    return values @ function.coef


def _leaves(forest: Forest, X: Tensor) -> Tensor:
    """`Forest.leaves`, a level of all the trees at a time."""
    is_leaf = forest.children == np.arange(len(forest.children))
    cuts, children = np.where(is_leaf, np.inf, forest.cuts), forest.children.astype(np.int64)
    nodes = (0 * X[:, :1] + forest.roots).astype(np.int64)
    inner = forest.roots[~is_leaf[forest.roots]]
    while len(inner):
        columns = nodes.pick(forest.features.astype(np.int64))
        values = X.apply("GatherElements", 1.0 * nodes.sample, X, columns, axis=1)
        nodes = (nodes.pick(children) + (values > nodes.pick(cuts))).astype(np.int64)
        inner = np.unique([children[inner], children[inner] + 1])
        inner = inner[~is_leaf[inner]]
    return nodes


def _scores(function: Additive, rows: Rows) -> np.ndarray:
    base, trained, answers = function.base(rows.X), function.trained_base, []
    for term in function.terms:
        queries, stored = term.patterns(base, rows.X), term.patterns(trained, function.X)
        if isinstance(term.kernel, Forest):
            means = Proximity(term.kernel, np.asarray(stored)).means(term.function.coef)
            added = _leaves(term.kernel, cast(Tensor, queries)).pick(means)
            answers.append(cast(np.ndarray, added.sum(axis=1)))
        else:
            K = gram(term.kernel, Rows(cast(Tensor, queries)), stored, term.function.coef)
            answers.append(_values(term.function, cast(np.ndarray, K)))
    return function.combined(base, answers)


def of_blend(model: Blend, fit: Blended, rows: Rows) -> Outputs:
    scores = _scores(fit.function, rows)
    if not isinstance(model, BlendClassifier):
        return {"prediction": scores[:, 0]}
    chosen = Chosen(model.merits(scores).argmax(axis=1), model.classes_)
    return {"label": chosen, "probabilities": softmax(scores)}
