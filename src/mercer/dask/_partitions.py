"""Dask collections as lists of row blocks, and tasks that keep to one thread."""

import functools
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from mercer._engine.threads import limited
from mercer._solvers.stream import Stream


def partitions(collection: Any, name: str, like: Any = None) -> list[Any]:
    """One delayed value for each block of whole rows, split as `like` is where that is known."""
    if not dask.is_dask_collection(collection):
        raise TypeError(
            f"{name} must be a Dask array or DataFrame, got {type(collection).__name__}."
        )
    if not hasattr(collection, "chunks"):
        return collection.to_delayed()
    chunks: dict[int, Any] = dict.fromkeys(range(1, collection.ndim), -1)
    if hasattr(like, "chunks") and not np.isnan(like.shape[0] + collection.shape[0]):
        if like.shape[0] != collection.shape[0]:
            raise ValueError(f"X has {like.shape[0]} rows, but {name} has {collection.shape[0]}.")
        chunks[0] = like.chunks[0]
    return list((collection.rechunk(chunks) if chunks else collection).to_delayed().ravel())


class _Sealed:
    """Hides a value from Dask, which would search it for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def shared(function: Callable[..., Any]) -> Any:
    """A function, with all that it holds, as one node: so each worker fetches it once."""
    return dask.delayed(_Sealed(function), traverse=False)


@dask.delayed
def task(sealed: _Sealed, *arguments: Any) -> Any:
    """Call a `shared` function. Dask runs one task on each of a worker's threads."""
    with limited(1):
        return sealed.value(*arguments)


class ClusterStream(Stream):
    """Each of `chunks` is a delayed list of the chunks of one partition."""

    def reduce(self, function: Any, combine: Any) -> Any:
        local = shared(functools.partial(_reduce_locally, function, combine))
        joined = shared(functools.partial(_join, combine))
        results = [task(local, chunks) for chunks in self.chunks]
        while len(results) > 1:
            results = [task(joined, *results[at : at + 4]) for at in range(0, len(results), 4)]
        return results[0].compute()


def _reduce_locally(function: Any, combine: Any, chunks: list) -> Any:
    return Stream(chunks).reduce(function, combine)


def _join(combine: Any, *results: Any) -> Any:
    return functools.reduce(combine, results)
