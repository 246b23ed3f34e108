"""`fit_table`: all that `mercer fit` does, from Python."""

from collections.abc import Iterable, Mapping
from typing import Any

from mercer._data.frames import as_frame
from mercer._data.patterns import is_frame
from mercer._tables.choices import Choices
from mercer._tables.fit import Fitting, separate
from mercer._tables.layout import Source
from mercer._tables.model import TableModel


def fit_table(
    frame: Any,
    target: str,
    *,
    model: str = "auto",
    task: str = "auto",
    drop: Iterable[str] = (),
    categorical: Iterable[str] = (),
    kernel: Any = None,
    random_state: int = 0,
    numeric: Iterable[str] = (),
    text: Iterable[str] = (),
    sequence: Iterable[str] = (),
    missing: Iterable[str] = (),
    date_format: str | None = None,
    impute: str = "median",
    max_categories: int = 50,
    scale: bool = True,
    scale_target: bool = True,
    log_target: bool = False,
    params: Mapping[str, Any] | None = None,
    tune_rows: int | None = None,
    centers: int | None = None,
    exact: bool = False,
    metric: str | None = None,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    test: Any = None,
) -> TableModel:
    """Type, impute, encode and scale the columns; tune a model; score it on rows it never saw.

    Parameters
    ----------
    frame : DataFrame of pandas or polars, or a list of dicts
        The raw table, with its target.
    target : str
        The column to predict. Rows where it is missing are left out.
    model : "auto", "svm", "ridge", "logistic", "knn", "nw" or "rbf"
        "auto" blends kernel machines that learn how much each column matters. The others are
        single machines, and only they take a `kernel`, `params`, `centers` or `scale=False`.
    task : "auto", "classification" or "regression"
        "auto" decides from the target's values.
    drop : column names
        Those to ignore.
    categorical, numeric, text, sequence : column names
        Those to read as that type, whatever they look like.
    kernel : str or Kernel
        For the numeric and one-hot columns; text and sequences add kernels of their own. A kernel
        that is not on vectors gets the whole encoded table, and can name columns with `on`.
    random_state : int
        Seeds the folds, and all else that is drawn at random.
    metric : "accuracy", "balanced_accuracy", "auc", "log_loss", "rmse", "mae" or "r2"
        What tuning aims at, and the first of the scores.
    group : column name
        Rows that share its value are held out together.
    time : column name
        The latest rows by it are held out.
    weight : column name
        How much each row counts, relative to the others.
    test : a table like `frame`
        The rows to score on, in place of held-out ones.
    params : mapping
        Parameters of the estimator, which are then not tuned.
    missing : strings
        Further cells that mean missing.
    impute : "median" or "mean"
        What stands for a missing number.
    max_categories : int
        The most indicators for one column.
    scale : bool
        Whether to scale the features.
    scale_target : bool
        Whether to standardise a numeric target.
    log_target : bool
        Whether to fit the target's logarithm.
    tune_rows : int
        The most rows to tune on. With 0, nothing is tuned.
    centers : int
        Fits on so many centres, for speed.
    exact : bool
        Whether to fit exactly, however long that takes.
    date_format : str
        As for `strptime`, such as "%d/%m/%Y". It is needed only where dates have several readings.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> model = fit_table(wine, "target", model="knn")
    >>> model.predict(wine[:2]), model.summary_["score"]["value"] > 0.9
    (array([0, 0]), True)
    """
    named = {"numeric": numeric, "categorical": categorical, "text": text, "sequence": sequence}
    kinds = {
        name: kind for kind, names in (named | {"dropped": drop}).items() for name in _all(names)
    }
    choices = Choices(
        model=model,
        task=task,
        kinds=kinds,
        missing=_all(missing),
        date_format=date_format or "",
        impute=impute,
        max_categories=max_categories,
        scale=scale,
        scale_target=scale_target,
        log_target=log_target,
        kernel=kernel,
        params=dict(params or {}),
        tune_rows=tune_rows,
        centers=centers,
        exact=exact,
        seed=random_state,
        metric=metric,
        group=None if group is None else str(group),
        time=None if time is None else str(time),
        weight=None if weight is None else str(weight),
        source=Source(header=_all((frame := _table(frame, "frame")).columns)),
    )
    tested = None if test is None else separate(_table(test, "test"), str(target))
    return Fitting(*separate(frame, str(target)), choices, tested).run().model


def _all(names: Iterable[object]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _table(frame: object, name: str) -> Any:
    if not is_frame(frame := as_frame(frame, records=True)):
        raise TypeError(
            f"{name} must be a DataFrame or a list of dicts, got {type(frame).__name__}."
        )
    return frame
