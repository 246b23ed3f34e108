"""The outputs of the classifiers whose model is a sum of kernels."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from mercer._estimators.functions import Scores
from mercer._estimators.regularised.logistic import Logits
from mercer._estimators.svm.votes import Votes
from mercer.onnx._kernels import Rows, values
from mercer.onnx._tensor import Array


class Chosen(NamedTuple):
    """Each row's class, as its place among the `labels`."""

    places: Array
    labels: np.ndarray


#: What a model says of the queries, by the names of the graph's outputs.
Outputs = dict[str, Any]


def softmax(scores: Array) -> Array:
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def of_votes(model: BaseEstimator, fit: Votes, rows: Rows) -> Outputs:
    pairs = values(fit.expansion, rows, count := len(fit.classes_))
    if count == 1:  # LIBSVM writes such models.
        return {"label": Chosen((0 * rows.X[:, 0]).astype(np.int64), fit.classes_)}
    outputs: Outputs = {"label": Chosen(fit.winners(pairs, model.break_ties), fit.classes_)}
    if fit.sigmoids is not None:
        outputs["probabilities"] = fit.probabilities(pairs)
    by_pairs = count == 2 or model.decision_function_shape == "ovo"
    return outputs | {"scores": pairs if by_pairs else fit.scores(pairs)}


def of_scores(fit: Scores, rows: Rows) -> Outputs:
    scores = values(fit.expansion, rows)
    each = scores if scores.ndim == 2 else np.column_stack([0 * scores, scores])
    if not isinstance(fit, Logits):
        return {"label": Chosen(each.argmax(axis=1), fit.classes_), "scores": scores}
    p = softmax(each)
    return {"label": Chosen(p.argmax(axis=1), fit.classes_), "probabilities": p, "scores": scores}
