"""`fit_table`: all that `mercer fit` does, from Python."""

import inspect
from collections.abc import Callable
from typing import ParamSpec, Protocol

import pandas as pd

from mercer._data.frames import as_frame
from mercer._data.patterns import is_frame
from mercer._records.record import Fields
from mercer._records.storable import record_of
from mercer._tables.fit import run
from mercer._tables.model import TableModel
from mercer._tables.options import ONE_COLUMN, Options, TableOptions
from mercer._tables.prepare import Fitting, separate
from mercer._tables.read import cells
from mercer._tables.read.layout import Origin

Keywords = ParamSpec("Keywords")


class _Entry(Protocol[Keywords]):
    def __call__(
        self,
        frame: object,
        target: str | None = None,
        *args: Keywords.args,
        **options: Keywords.kwargs,
    ) -> TableModel: ...


def _taking(options: Callable[Keywords, object]) -> Callable[[Callable], _Entry[Keywords]]:
    """Show a class's fields as a function's keywords, to `help` and to type checkers."""

    def signed(function: Callable) -> _Entry[Keywords]:
        own = inspect.signature(function)
        keywords = inspect.signature(options).parameters.values()
        listed = [own.parameters["frame"], own.parameters["target"], *keywords]
        vars(function)["__signature__"] = own.replace(parameters=listed)
        return function

    return signed


@_taking(TableOptions)
def fit_table(frame: object, target: str | None = None, **options: object) -> TableModel:
    """Type, impute, encode and scale the columns; tune a model; score it on rows it never saw.

    Parameters
    ----------
    frame : DataFrame of pandas or polars, or a list of dicts
        The raw table, with its target.
    target : str
        The column to predict. Rows where it is missing are left out. With `like`, it is that
        model's.
    model : "auto", "svm", "ridge", "logistic", "knn", "nw" or "rbf"
        "auto" blends kernel machines that learn how much each column matters. The others are
        single machines, and only they take a `kernel`, `params`, `centers` or `scale=False`.
    task : "auto", "classification" or "regression"
        "auto" decides from the target's values.
    drop : column names
        The columns to ignore.
    categorical : column names
        The columns to read as categories, whatever they look like.
    numeric : column names
        The columns to read as numbers.
    text : column names
        The columns to read as prose, which is compared by its substrings.
    sequence : column names
        The columns to read as sequences of letters, such as DNA.
    kernel : str or Kernel
        For the numeric and one-hot columns; text and sequences add kernels of their own. A kernel
        that is not on vectors gets the whole encoded table, and can name columns with `on`.
    random_state : int
        Seeds the folds, and all else that is drawn at random.
    metric : str
        What tuning aims at, and the first of the scores. For classes it is "accuracy",
        "balanced_accuracy", "f1", "average_precision", "auc" or "log_loss". For numbers it is
        "rmse", "mae" or "r2".
    group : column name
        Rows that share its value are held out together.
    time : column name
        The latest rows by it are held out. With `group`, they are of groups that were not learnt.
    id : column name
        It is no feature, and names the rows in explanations.
    like : TableModel
        Its target, column types and choices are used again. Other options overrule them.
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
        The most rows to tune on. With 0, nothing is tuned. By default it is 50,000 for the blend,
        and from 1,500 to 20,000 for a single machine.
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
    table = _table(frame, "frame")
    inspect.signature(fit_table).bind(frame, target, **options)  # Refuse an unknown keyword.
    source = Origin(header=tuple(map(str, table.columns)))
    target, chosen = resolved(None if target is None else str(target), options, source)
    if target is None:
        raise TypeError("fit_table needs a target, or a model to be `like`.")
    tested = None if chosen.test is None else separate(_table(chosen.test, "test"), target)
    return run(Fitting(separate(table, target), chosen, tested)).model


def resolved(target: str | None, given: Fields, source: Origin) -> tuple[str | None, Options]:
    """The target and the options: those that are `given`, and then those of any model `like`."""
    like = getattr(given.get("like"), "model_", given.get("like"))
    if like is None:
        return target, Options(**given, source=source)
    if not isinstance(like, TableModel):
        raise ValueError(f"`like` takes a table model, and not a {type(like).__name__}.")
    table = record_of(like)
    if table.choices is None:
        raise ValueError(
            "The model given as `like` was made before mercer 0.3, and did not keep its choices. "
            "Give its options once more, and later fits can be like the new model."
        )
    choices, columns = dict(table.choices), getattr(table.coder, "columns", ())
    if target not in (None, table.target.name):
        choices["task"], choices["metric"], choices["log_target"] = "auto", None, False
    for role in ONE_COLUMN:
        name = choices.get(role)
        if name and role not in given and cells.find(source.header, str(name)) is None:
            raise ValueError(
                f"The earlier model had `{role}={name!r}`, but this table has no such column. Name "
                f"another, or do without one by `{role}=''`."
            )
    return target or table.target.name, Options(**choices | given, source=source, earlier=columns)


def _table(frame: object, name: str) -> pd.DataFrame:
    if not is_frame(table := as_frame(frame, records=True)):
        raise TypeError(
            f"{name} must be a DataFrame or a list of dicts, got {type(frame).__name__}."
        )
    return table
