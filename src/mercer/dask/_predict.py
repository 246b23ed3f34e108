"""Predictions, a partition at a time."""

import functools
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mercer._data.patterns import Patterns, take
from mercer.dask._partitions import _Sealed, is_reordered, partitions, run, shared, task

_REORDERED = (
    "X comes from a shuffle, a merge or a sort. Dask may order its rows differently each time that "
    "it computes them, so predictions could land beside other rows. persist() the whole DataFrame "
    "first, and take X from that."
)


def predict(model: BaseEstimator, X: Any, *, method: str = "predict") -> Any:
    """The lazy result of `model.predict(X)`, or of another `method`, for any fitted model.

    For a Dask array it is an array. For a DataFrame it is a Series on the same index, or a
    DataFrame if there are several columns. The model is one node of the graph, so each worker
    receives it once.
    """
    blocks, answer = partitions(X, "X"), getattr(model, method)
    if is_reordered(blocks):
        raise ValueError(_REORDERED)
    heads = (task(shared(_first_row), block).compute() for block in blocks)
    head = next((head for head in heads if head.shape[0]), None)
    if head is None:
        raise ValueError("X has no rows.")
    empty = np.asarray(answer(head))[:0]
    if not hasattr(X, "chunks"):
        labelled = functools.partial(_labelled, answer, empty, _names(model, method, empty))
        return X.map_partitions(_run_on, shared(labelled), meta=labelled(head.iloc[:0]))
    function = shared(functools.partial(_answer, answer, empty))
    parts = [
        da.from_delayed(task(function, block), (length, *empty.shape[1:]), meta=empty)
        for block, length in zip(blocks, X.chunks[0], strict=True)
    ]
    return da.concatenate(parts)


def _first_row(X: Patterns) -> Patterns:
    return take(X, slice(1)).copy()


def _run_on(X: pd.DataFrame, sealed: _Sealed) -> pd.Series | pd.DataFrame:
    return run(sealed, X)


def _names(model: BaseEstimator, method: str, empty: np.ndarray) -> np.ndarray | None:
    """The columns of probabilities are named for the classes, and any others are numbered."""
    classes = getattr(model, "classes_", ())
    return np.asarray(classes) if "proba" in method and empty.shape[1:] == (len(classes),) else None


def _answer(answer: Callable, empty: np.ndarray, X: Patterns) -> np.ndarray:
    return np.asarray(answer(X)) if X.shape[0] else empty


def _labelled(
    answer: Callable, empty: np.ndarray, names: np.ndarray | None, X: pd.DataFrame
) -> pd.Series | pd.DataFrame:
    values = _answer(answer, empty, X)
    if values.ndim == 1:
        return pd.Series(values, X.index, name="prediction")
    return pd.DataFrame(values, X.index, names)
