"""Predictions, a partition at a time."""

import functools
import warnings
from typing import Any

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator

from mercer._data.patterns import take
from mercer.dask._partitions import partitions, shared, shuffles, task

_UNORDERED = (
    "X comes from a shuffle, which may order its rows differently each time that it is computed. "
    "To match these predictions with its rows, persist() the DataFrame first."
)


def predict(model: BaseEstimator, X: Any, *, method: str = "predict") -> Any:
    """A lazy Dask array of `model.predict(X)`, or of another `method`, for any fitted model.

    The model is one node of the graph, so each worker receives it once.
    """
    blocks, answer = partitions(X, "X"), getattr(model, method)
    if shuffles(blocks):
        warnings.warn(_UNORDERED, stacklevel=2)
    heads = (task(shared(_first_row), block).compute() for block in blocks)
    head = next((head for head in heads if head.shape[0]), None)
    if head is None:
        raise ValueError("X has no rows.")
    empty = np.asarray(answer(head))[:0]
    function = shared(functools.partial(_answer, answer, empty))
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(blocks)
    parts = [
        da.from_delayed(task(function, block), (length, *empty.shape[1:]), meta=empty)
        for block, length in zip(blocks, lengths, strict=True)
    ]
    return da.concatenate(parts)


def _first_row(X: Any) -> Any:
    return take(X, slice(1)).copy()


def _answer(answer: Any, empty: np.ndarray, X: Any) -> np.ndarray:
    return np.asarray(answer(X)) if X.shape[0] else empty
