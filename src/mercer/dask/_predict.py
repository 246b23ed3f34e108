"""Predictions, a partition at a time."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mercer._data.patterns import Patterns, take
from mercer.dask._partitions import is_reordered, partitions, run, shared, task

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
    first_row = shared(lambda block: take(block, slice(1)).copy())
    heads = (task(first_row, block).compute() for block in blocks)
    head = next((head for head in heads if head.shape[0]), None)
    if head is None:
        raise ValueError("X has no rows.")
    empty = np.asarray(answer(head))[:0]

    def values_of(block: Patterns) -> np.ndarray:
        return np.asarray(answer(block)) if block.shape[0] else empty

    if hasattr(X, "chunks"):
        function = shared(values_of)
        parts = [
            da.from_delayed(task(function, block), (length, *empty.shape[1:]), meta=empty)
            for block, length in zip(blocks, X.chunks[0], strict=True)
        ]
        return da.concatenate(parts)

    # The columns of probabilities are named for the classes, and any others are numbered.
    classes = getattr(model, "classes_", ())
    has_names = "proba" in method and empty.shape[1:] == (len(classes),)
    names = np.asarray(classes) if has_names else None

    def labelled(block: pd.DataFrame) -> pd.Series | pd.DataFrame:
        if empty.ndim == 1:
            return pd.Series(values_of(block), block.index, name="prediction")
        return pd.DataFrame(values_of(block), block.index, names)

    meta = labelled(head.iloc[:0])
    return X.map_partitions(lambda block, sealed: run(sealed, block), shared(labelled), meta=meta)
