"""The estimator for a table, and its tuning."""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import make_scorer

from mercer._data.patterns import Patterns, take
from mercer._estimators.blend.estimators import Blend, BlendClassifier, BlendRegressor
from mercer._estimators.blend.members import LEARNING_ROWS
from mercer._estimators.local.nadaraya_watson import NadarayaWatson
from mercer._estimators.local.neighbors import KNeighborsClassifier, KNeighborsRegressor
from mercer._estimators.regularised.base import can_stream
from mercer._estimators.regularised.kernel_ridge import KernelRidge
from mercer._estimators.regularised.logistic import KernelLogisticRegression
from mercer._estimators.regularised.rbf_network import RBFNetworkClassifier, RBFNetworkRegressor
from mercer._estimators.resolve import NAMED
from mercer._estimators.svm.svc import SVC
from mercer._estimators.svm.svr import SVR
from mercer._records.storable import record_of
from mercer._search.search import automatic_search
from mercer._tables import metrics
from mercer._tables.choices import Choices, Decision
from mercer._tables.coders import Coder
from mercer._tables.metrics import Guesses
from mercer._tables.splits import FOLDS
from mercer.kernels import Kernel
from mercer.kernels._process import adopted

# For classification and for regression.
_CLASSES: dict[str, tuple[Any, Any]] = {
    "auto": (BlendClassifier, BlendRegressor),
    "svm": (SVC, SVR),
    "ridge": (None, KernelRidge),
    "logistic": (KernelLogisticRegression, None),
    "knn": (KNeighborsClassifier, KNeighborsRegressor),
    "nw": (None, NadarayaWatson),
    "rbf": (RBFNetworkClassifier, RBFNetworkRegressor),
}
# The distinct rows beyond which an exact fit takes more than a few minutes on a small machine.
_MOST_EXACT = {"svm": 150_000, "ridge": 100_000, "logistic": 50_000, "nw": 100_000}
_MOST_EXACT |= {"knn": 500_000, "auto": 500_000}
# The rows on which a search takes some seconds.
_TUNE_ROWS = {"svm": 4000, "ridge": 2000, "logistic": 1500, "knn": 20_000, "nw": 0, "rbf": 4000}
# Calibration is five more fits, which is left out beyond this many rows.
_MOST_CALIBRATED = 60_000


def _refuse_for_a_blend(choices: Choices, rows: int) -> None:
    flags = {
        "--kernel": choices.kernel is not None,
        "--param": choices.params,
        "--centers": choices.centers,
        "--exact": choices.exact and rows <= _MOST_EXACT["auto"],
        "--no-scale": not choices.scale,
        "--scheduler": choices.on_cluster,
    }
    if given := [flag for flag, is_given in flags.items() if is_given]:
        raise ValueError(
            f"{given[0]} is for a single machine, and the default model is a blend. Name one with "
            "--model, such as --model svm, or in Python model='svm'."
        )


def model_name(choices: Choices, classifies: bool, rows: int) -> str:
    if choices.model not in _CLASSES:
        raise ValueError(f"model must be one of {', '.join(_CLASSES)}, got {choices.model!r}.")
    if choices.blends:
        _refuse_for_a_blend(choices, rows)
    name = choices.model
    if choices.centers and name == "svm":
        name = "logistic" if classifies else "ridge"
    if choices.centers and name in ("knn", "nw"):
        raise ValueError(f"--centers is for ridge, logistic and rbf, not for {name}.")
    if _CLASSES[name][not classifies] is None:
        others = [model for model, kinds in _CLASSES.items() if kinds[not classifies]]
        task = "classification" if classifies else "regression"
        raise ValueError(f"The task is {task}, so --model must be one of {', '.join(others)}.")
    return name


def is_too_large(name: str, rows: int, choices: Choices) -> bool:
    return rows > _MOST_EXACT.get(name, np.inf) and not (choices.centers or choices.exact)


def make(name: str, classifies: bool, coder: Coder, rows: int, choices: Choices) -> Any:
    """The untuned estimator."""
    estimator = _CLASSES[name][not classifies]()
    if name == "auto":
        strings = [1.0 * kernel for kernel in coder.string_kernels()]
        return estimator.set_params(
            is_category=coder.is_category(),
            kernel=sum(strings, start=0.1) if strings else None,
            max_categories=choices.max_categories,
            tune_rows=LEARNING_ROWS if choices.tune_rows is None else choices.tune_rows,
            goal=choices.metric or "",
            random_state=choices.seed,
        )
    kernel, has = _kernel(coder, choices), estimator.get_params()
    if "kernel" not in has and kernel != "rbf":
        if name != "knn" or isinstance(kernel, str):
            raise ValueError(f"--model {name} takes no kernel, and no text or sequence columns.")
        estimator.set_params(metric=kernel)
    wanted = {"kernel": kernel, "fit_intercept": True, "random_state": choices.seed}
    wanted |= {"probability": rows <= _MOST_CALIBRATED}
    wanted |= {"gamma": "scale"} if isinstance(kernel, str) else {}
    wanted |= {"n_centers": choices.centers} if choices.centers else {}
    estimator.set_params(**{key: value for key, value in wanted.items() if key in has})
    if strange := set(choices.params) - set(estimator.get_params()):
        known = ", ".join(estimator.get_params(deep=False))
        raise ValueError(f"{type(estimator).__name__} has no parameter {min(strange)!r}: {known}.")
    estimator.set_params(**choices.params)._validate_params()
    return estimator


def _kernel(coder: Any, choices: Choices) -> Any:
    """The kernel on the numeric features, plus one for each column of strings."""
    kernel = "rbf" if choices.kernel is None else adopted(choices.kernel)
    strings = coder.string_kernels()
    if not isinstance(kernel, Kernel) and kernel not in NAMED:
        raise ValueError(f"kernel must be a Kernel, or one of {', '.join(NAMED)}: {kernel!r}.")
    if not strings or (isinstance(kernel, Kernel) and not kernel._on_vectors):
        return kernel
    if names := coder.numeric_names:
        if isinstance(kernel, str):
            kernel = NAMED[kernel]()
            kernel.set_params(**dict.fromkeys({"gamma"} & set(kernel.get_params()), 1 / len(names)))
        strings.insert(0, kernel.on(names))
    return functools.reduce(operator.add, strings)


def tune(
    estimator: BaseEstimator,
    name: str,
    X: Patterns,
    y: np.ndarray,
    weights: np.ndarray | None,
    folds_of: Callable[[np.ndarray], np.ndarray],
    choices: Choices,
) -> tuple[Any, Decision]:
    """The search, or None if there is nothing to search or too little to do it on."""
    if name == "auto":  # It learns as it fits.
        return None, Decision("tuning", "", "--tune-rows")
    flag = "--param, --tune-rows"
    most = _TUNE_ROWS[name] if choices.tune_rows is None else choices.tune_rows
    rows = np.sort(np.random.RandomState(choices.seed).permutation(len(y))[:most])
    fold = folds_of(rows) if len(rows) else rows
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    classifies = is_classifier(estimator)
    search, scarce = None, _too_few(y[rows], splits, classifies)
    if not scarce:
        trial = clone(estimator)
        lighter = {"probability": False, "n_centers": trial.n_centers if name == "rbf" else None}
        trial.set_params(**{key: value for key, value in lighter.items() if hasattr(trial, key)})
        scoring = _scorer(metrics.chosen(choices.metric, classifies))
        search = automatic_search(trial, take(X, rows), y[rows], splits, scoring, choices.params)
    if search is None:
        said = "by leave-one-out" if name == "nw" else "too few rows" if scarce and most else "none"
        return None, Decision("tuning", said, flag)
    # A candidate's warnings do not matter. The final fit gives its own.
    with warnings.catch_warnings(action="ignore"):
        search.fit(take(X, rows), y[rows], **_weighted(None if weights is None else weights[rows]))
    best = ", ".join(f"{key}={_short(value)}" for key, value in search.best_params_.items())
    sample = f"a subsample of {len(rows):,}" if len(rows) < len(y) else f"{len(rows):,}"
    tried = len(search.cv_results_["params"])
    said = f"{best}: the best of {tried} by {len(splits)}-fold cross-validation on {sample} rows"
    return search, Decision("tuning", said, flag)


def _too_few(y: np.ndarray, splits: list[tuple[np.ndarray, np.ndarray]], classifies: bool) -> bool:
    """Whether cross-validation lacks rows, folds, or two classes to train each fold on."""
    if len(y) < 4 * FOLDS or len(splits) < 2:
        return True
    if not classifies:
        return False
    return (np.bincount(y) >= 2).sum() < 2 or any(np.ptp(y[train]) == 0 for train, _ in splits)


def what_was_learnt(blend: Blend) -> str:
    fit = record_of(blend)
    rows = min(blend.tune_rows, len(fit.rows))
    sizes = fit.mix.weights.sum(axis=1)
    shares = zip(fit.members, sizes / (sizes.sum() or 1.0), strict=True)
    mix = ", ".join(f"{share:.0%} {member.name}" for member, share in shares)
    learnt = f"widths learnt from {rows:,} rows" if rows else "no widths learnt"
    said = f"{learnt}; machines mixed by leave-one-out: {mix}"
    if blend.goal == "balanced_accuracy":
        said += "; a class wins by its probability over its share of the rows"
    return said


def _scorer(metric: str) -> Any:
    """scikit-learn's own take longer to check their input than a small fit takes.

    Candidates are not calibrated, so for the log loss they are judged by how they rank.
    """

    def by_values(truth: np.ndarray, said: np.ndarray, sample_weight: Any = None) -> float:
        if metric in ("rmse", "r2"):  # A mean over folds should be of squares.
            return -(metrics.measured("rmse", truth, Guesses(said), sample_weight) ** 2)
        value = metrics.measured(metric, truth, Guesses(said), sample_weight)
        return metrics.METRICS[metric].sign * value

    def by_ranks(truth: np.ndarray, said: np.ndarray, sample_weight: Any = None) -> float:
        ranks = Guesses(truth, np.c_[-said, said] if said.ndim == 1 else said)
        return float(np.nan_to_num(metrics.measured("auc", truth, ranks, sample_weight), nan=0.5))

    if metrics.METRICS[metric].needs_chances:
        return make_scorer(by_ranks, response_method=("decision_function", "predict_proba"))
    return make_scorer(by_values)


def _weighted(weights: np.ndarray | None) -> dict[str, np.ndarray]:
    return {} if weights is None else {"sample_weight": weights}


def _short(value: Any) -> str:
    return " ".join(f"{number:g}" for number in np.atleast_1d(value))


def train(
    estimator: BaseEstimator,
    X: Patterns,
    y: np.ndarray,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
    choices: Choices,
) -> Any:
    """Fit here, or on the cluster if the estimator can."""
    if isinstance(estimator, BlendClassifier | BlendRegressor):
        return estimator.fit(X, y, weights, groups)
    if choices.on_cluster and can_stream(estimator) and isinstance(X, np.ndarray):
        return choices.on_cluster(estimator, X, y, weights)
    return estimator.fit(X, y, **_weighted(weights))
