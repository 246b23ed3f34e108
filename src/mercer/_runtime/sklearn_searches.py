"""What comes from scikit-learn's private modules for searches. A plain fit never imports those."""

import inspect
from collections.abc import Callable

import sklearn
from sklearn.base import ClassifierMixin
from sklearn.metrics._scorer import _BaseScorer, _PassthroughScorer
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _insert_error_scores as insert_error_scores
from sklearn.model_selection._validation import _score as score
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures as report_failures
from sklearn.utils import Bunch
from sklearn.utils.metaestimators import _safe_split as safe_split
from sklearn.utils.validation import _check_method_params as check_method_params

from mercer._runtime.sklearn_private import VERSION


def scorers_of(scorer: object) -> dict[str, object] | None:
    """The scorers by name, if this one stands for several."""
    return getattr(scorer, "_scorers", None)


def routed_params(search: BaseSearchCV, scorer: object, params: dict[str, object]) -> Bunch:
    """What a search passes on of `fit`'s keywords. Before 1.7, scorers never got the weights."""
    routed, weights = search._get_routed_params_for_fit(params), params.get("sample_weight")
    is_left_to_us = VERSION < (1, 7) and not sklearn.get_config()["enable_metadata_routing"]
    if is_left_to_us and weights is not None:
        parts = (scorers_of(scorer) or {"score": scorer}).values()
        if all("sample_weight" in inspect.signature(_scoring(part)).parameters for part in parts):
            routed.scorer.score["sample_weight"] = weights
    return routed


def _scoring(scorer: _BaseScorer) -> Callable[..., float]:
    """The function that a scorer hands its keywords to."""
    if isinstance(scorer, _PassthroughScorer):
        return scorer._estimator.score
    return getattr(scorer, "_score_func", scorer)


def is_plain(scorer: object) -> bool:
    """Whether a scorer, or each of several, looks at nothing but predictions."""
    parts = (scorers_of(scorer) or {"score": scorer}).values()
    return all(isinstance(part, _BaseScorer | _PassthroughScorer) for part in parts)


def is_accuracy(scorer: object, model: object) -> bool:
    """Whether a scorer would only call the `score` that classifiers inherit."""
    inherited = getattr(type(model), "score", None) is ClassifierMixin.score
    return inherited and type(scorer) is _PassthroughScorer
