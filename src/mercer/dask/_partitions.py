"""Dask collections as lists of row blocks, and tasks that keep to one thread."""

import functools
import re
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import pandas as pd

from mercer._engine.threads import limited
from mercer._solvers.stream import Stream

# The tasks after which a DataFrame's rows lie in the order that they happened to arrive.
_UNORDERED = re.compile(r"diskshuffle|p2pshuffle|hashjoinp2p|hash-join")
_APART = (
    "X and {} did not go through the same shuffle, so their rows need not be in the same order. "
    "Dask repeats a shuffle for each array that it takes from a DataFrame. Pass columns of one "
    "DataFrame, or persist() it first."
)


def partitions(collection: Any, name: str, *, optimise: bool = True) -> list[Any]:
    """One delayed value for each block of whole rows."""
    if not dask.is_dask_collection(collection):
        raise TypeError(
            f"{name} must be a Dask array or DataFrame, got {type(collection).__name__}."
        )
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(optimize_graph=optimise)
    if collection.ndim > 1:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=optimise).ravel())


def shuffles(blocks: list[Any]) -> set[str]:
    """The names of the steps behind some `partitions` that leave rows in no fixed order."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks[0].dask}
    return set(filter(_UNORDERED.search, names))


def aligned(**collections: Any) -> list[tuple]:
    """For each partition of X, its rows of every collection, persisted where they lie.

    Optimised apart, the columns of one DataFrame would each get a shuffle and a reader of their
    own, and so their rows in another order. Left as they are, and computed at once, they share.
    """
    given = {name: partitions(c, name, optimise=False) for name, c in collections.items()}
    (columns,) = dask.persist(given)
    length, match = shared(_length), shared(_same_unique_index)
    (lengths,) = dask.compute({n: [task(length, b) for b in part] for n, part in columns.items()})
    for name in list(given)[1:]:
        if (count := sum(lengths[name])) != sum(lengths["X"]):
            raise ValueError(f"X has {sum(lengths['X'])} rows, but {name} has {count}.")
        if lengths[name] != lengths["X"]:
            columns[name] = _recut(columns[name], lengths[name], lengths["X"])
        ours, theirs = shuffles(given["X"]), shuffles(given[name])
        frames = not any(hasattr(collections[key], "chunks") for key in ("X", name))
        if ours != theirs and (frames or (ours and theirs)):
            pairs = zip(columns["X"], columns[name], strict=True)
            sorted_by_index = getattr(collections[name], "known_divisions", False)
            if not (sorted_by_index and all(dask.compute(*(task(match, *p) for p in pairs)))):
                raise ValueError(_APART.format(name))
    return list(zip(*columns.values(), strict=True))


def _recut(blocks: list[Any], lengths: list[int], wanted: list[int]) -> list[Any]:
    starts, ends, recut = np.cumsum([0, *lengths]), np.cumsum(wanted), []
    for start, end in zip(ends - wanted, ends, strict=True):
        first = min(np.searchsorted(starts, start, side="right"), len(blocks)) - 1
        last = max(np.searchsorted(starts, end), first + 1)
        rows = int(start - starts[first]), int(end - starts[first])
        recut.append(task(shared(_slice), *rows, *blocks[first:last]))
    return recut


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


def _length(block: Any) -> int:
    return block.shape[0]


def _slice(start: int, end: int, *blocks: Any) -> Any:
    if hasattr(blocks[0], "iloc"):
        return pd.concat(blocks).iloc[start:end]
    return np.concatenate(blocks)[start:end]


def _same_unique_index(X: Any, y: Any) -> bool:
    return hasattr(X, "iloc") and X.index.equals(y.index) and X.index.is_unique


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
