"""The outputs of an additive model, such as the default model of a table."""

from typing import cast

import numpy as np

from mercer._estimators.blend.estimators import Blend, BlendClassifier, Blended
from mercer._rkhs.additive import Additive
from mercer._spatial.cells import Piecewise
from mercer.onnx._kernels import Rows, gram
from mercer.onnx._machines import Chosen, Outputs, softmax
from mercer.onnx._tensor import Tensor


def _values(function: Piecewise, K: np.ndarray) -> np.ndarray:
    """`Piecewise.values`. A graph cannot choose each query's rows cheaply, so it masks the rest."""
    values, cells = K.take(function.rows, axis=1), function.cells
    if cells.count > 1:
        owner = np.arange(cells.count).repeat(np.diff(function.starts))
        values = values * (cells.route(K.take(cells.guides, axis=1))[:, None] == owner)
    return values @ function.coef


def _scores(function: Additive, rows: Rows) -> np.ndarray:
    base, trained, answers = function.base(rows.X), function.trained_base, []
    for term in function.terms:
        queries, stored = term.patterns(base, rows.X), term.patterns(trained, function.X)
        K = gram(term.kernel, Rows(cast(Tensor, queries)), stored, term.function.coef)
        answers.append(_values(term.function, cast(np.ndarray, K)))
    return function.combined(base, answers)


def of_blend(model: Blend, fit: Blended, rows: Rows) -> Outputs:
    scores = _scores(fit.function, rows)
    if not isinstance(model, BlendClassifier):
        return {"prediction": scores[:, 0]}
    chosen = Chosen(model.merits(scores).argmax(axis=1), model.classes_)
    return {"label": chosen, "probabilities": softmax(scores)}
