"""One fold's fits along the parameter that is cheapest to vary."""

import time
import traceback
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection._validation import _score
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params

from mercer._base.neighbors import require_enough
from mercer._base.progress import Monitor
from mercer._base.subclasses import overridden
from mercer._base.voting import Voting
from mercer._estimators.kernel_ridge import KernelRidge
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR

_PATHS = (SVC | SVR, "C", Real), (Voting, "n_neighbors", Integral), (KernelRidge, "alpha", Real)


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the final estimator's parameters, and that estimator."""
    if isinstance(estimator, Pipeline):
        return estimator.steps[-1][0] + "__", estimator.steps[-1][1]
    return "", estimator


def last_input(estimator: Any, X: Any) -> Any:
    """X as it reaches the final estimator of a fitted pipeline."""
    return (
        estimator[:-1].transform(X) if isinstance(estimator, Pipeline) and len(estimator) > 1 else X
    )


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(parameters, safe=False))


class Path(NamedTuple):
    """Candidates, at `places` in the grid, that differ only in the rising `values` of `name`."""

    estimator: Any
    name: str | None
    values: list[Any]
    places: list[int]


def paths_of(estimator: Any, candidates: list[dict[str, Any]]) -> list[Path]:
    """Group the candidates. One with nothing to share is a path of its own."""
    paths: dict[Any, Path] = {}
    for place, candidate in enumerate(candidates):
        model = configured(estimator, candidate)
        prefix, last = last_step(model)
        known = (n for c, n, t in _PATHS if isinstance(last, c) and isinstance(getattr(last, n), t))
        name = None if overridden(last) else next(known, None)
        others = [(k, _identity(v)) for k, v in sorted(candidate.items()) if k != f"{prefix}{name}"]
        path = paths.setdefault(tuple(others) if name else place, Path(model, name, [], []))
        value = getattr(last, name) if name else 0
        at = int(np.searchsorted(path.values, value))
        path.values.insert(at, value)
        path.places.insert(at, place)
    return list(paths.values())


def _identity(value: Any) -> Any:
    return (type(value), value) if isinstance(value, str | Real) else id(value)


class Trial(NamedTuple):
    """What all folds share. `plain` scorers look only at predictions."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    scorer: Any
    plain: bool
    error_score: Any
    train_scores: bool

    def score(self, model: Any, X: Any, y: Any, rows: np.ndarray) -> Any:
        params = _check_method_params(self.X, self.score_params, rows)
        return _score(model, X, y, self.scorer, params, self.error_score)

    def failed(self) -> dict[str, Any]:
        if self.error_score == "raise":
            raise
        names = getattr(self.scorer, "_scorers", None)
        scores = dict.fromkeys(names, self.error_score) if names else self.error_score
        outcome = {"test_scores": scores, "train_scores": scores, "score_time": 0.0}
        return outcome | {"fit_time": 0.0, "fit_error": traceback.format_exc()}


def walk(trial: Trial, path: Path, train: np.ndarray, test: np.ndarray) -> list[dict[str, Any]]:
    """Fit and score each candidate of a path on one fold."""
    model, started = clone(path.estimator), time.perf_counter()
    X, y = _safe_split(model, trial.X, trial.y, train)
    X_test, y_test = _safe_split(model, trial.X, trial.y, test, train)
    seen, params = X, _check_method_params(trial.X, trial.fit_params, train)
    shares_front = type(model) is Pipeline and len(model) > 1 and path.name and trial.plain
    if shares_front and not params:
        try:
            X, X_test = model[:-1].fit_transform(X, y), model[:-1].transform(X_test)
            seen = model[:-1].transform(seen) if trial.train_scores else None
        except Exception:
            return [trial.failed() for _ in path.values]
        model = model[-1]
    outcomes = []
    for fit in _fits(model, path, X, y, params, [X_test, seen][: 1 + trial.train_scores]):
        try:
            fit()
        except Exception:
            outcomes.append(trial.failed())
            continue
        fitted, scores = time.perf_counter(), trial.score(model, X_test, y_test, test)
        times = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
        on_train = trial.score(model, seen, y, train) if trial.train_scores else None
        outcomes.append(
            {"test_scores": scores, "train_scores": on_train, "fit_error": None} | times
        )
        started = time.perf_counter()
    return outcomes


def _fits(
    model: Any, path: Path, X: Any, y: Any, params: dict[str, Any], queries: list[Any]
) -> Iterator[Callable[[], Any]]:
    """For each value in turn, a call that leaves `model` fitted with it."""
    prefix = last_step(model)[0]
    kept: dict[Any, Any] = {}

    def refit() -> None:
        model.fit(X, y, **params)

    def continue_svm() -> None:
        model._validate_params()
        if not kept:
            sample = model._prepare(X, y, **{"sample_weight": None, **params})
            kept.update(sample=sample, K=model._gram(sample), previous=None)
        solutions = model._fit_sample(monitor=Monitor(model, None, 1.0, None), **kept)
        # Where a fit is cut short or has several optima, its start would change its result.
        if model.max_iter < 0 and model.kernel_.is_psd is not False:
            kept["previous"] = solutions

    def reuse_search() -> None:
        model._validate_params()
        if not kept:
            refit()
            most = min(path.values[-1], int(model._available(False) + 1e-9))
            kept.update({id(Z): model._remember(Z, most) for Z in queries})
        require_enough(model.n_neighbors, model._available(False))

    shared = isinstance(model, SVC | SVR | Voting) and path.name
    for value in path.values:
        if path.name:
            model.set_params(**{prefix + path.name: value})
        yield refit if not shared else reuse_search if isinstance(model, Voting) else continue_svm
