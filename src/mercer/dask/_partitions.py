"""Dask collections as lists of row blocks, and tasks that keep to one thread."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from mercer._data.patterns import Patterns
from mercer._data.stream import Key, Piece, Result, RowChunk, Stream
from mercer._runtime.threads import limited

# The tasks after which a DataFrame's rows lie in the order that they happened to arrive.
_UNORDERED = re.compile(r"diskshuffle|p2pshuffle|hashjoinp2p|hash-join")
_APART = (
    "X and {} may not have been through the same shuffle, and then their rows are not paired. "
    "Dask repeats a shuffle for each part that it takes from a DataFrame. Pass columns of one "
    "DataFrame, or persist() the whole of it before you take them."
)


class Collection(Protocol):
    """A Dask array, DataFrame or Series. These do not meet Dask's own, stricter protocol."""

    def __dask_graph__(self) -> object: ...


def partitions(collection: Any, name: str, *, optimise: bool = True) -> list[Delayed]:
    """One delayed value for each block of whole rows."""
    if not dask.is_dask_collection(collection):
        kind = type(collection).__name__
        raise TypeError(f"{name} must be a Dask array or DataFrame, got {kind}.")
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(optimize_graph=optimise)
    if collection.ndim > 1:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=optimise).ravel())


def _shuffles(blocks: list[Delayed]) -> set[str]:
    """The names of the steps behind some `partitions` that leave rows in no fixed order."""
    return set(filter(_UNORDERED.search, map(_name, blocks[0].dask)))


def is_reordered(blocks: list[Delayed]) -> bool:
    """Whether a shuffle has yet to run. Even a stable one's order depends on Dask's partitions."""
    steps = dict(blocks[0].dask).items()
    # A result that was persisted on a cluster keeps the name of its shuffle.
    names = (_name(key) for key, step in steps if type(step).__name__ not in ("Future", "Alias"))
    return any("shuffle" in name or _UNORDERED.search(name) for name in names)


def _name(key: object) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def aligned(**collections: Collection) -> list[tuple]:
    """For each partition of X, its rows of every collection, persisted where they lie.

    If Dask optimised each column of a DataFrame apart, each would get its own shuffle and its own
    order of rows. So the graphs are left unoptimised, and are computed together.
    """
    given = {name: partitions(c, name, optimise=False) for name, c in collections.items()}
    (columns,) = dask.persist(given)
    length, compare = shared(lambda block: block.shape[0]), shared(_compare_indexes)
    (lengths,) = dask.compute({n: [task(length, b) for b in part] for n, part in columns.items()})
    for name in list(given)[1:]:
        if (count := sum(lengths[name])) != sum(lengths["X"]):
            raise ValueError(f"X has {sum(lengths['X'])} rows, but {name} has {count}.")
        if lengths[name] != lengths["X"]:
            columns[name] = _recut(columns[name], lengths[name], lengths["X"])
        pairs = zip(columns["X"], columns[name], strict=True)
        indexes = set(dask.compute(*(task(compare, *pair) for pair in pairs)))
        # A persisted frame shows nothing of its past, and one that was merged has no telling index.
        is_hidden = (
            indexes <= {"counted", "none"}
            and any(map(_is_persisted, (collections["X"], collections[name])))
            and given["X"][0].dask.keys().isdisjoint(given[name][0].dask)
        )
        has_divisions = getattr(collections[name], "known_divisions", False)
        by_index = has_divisions and indexes <= {"same and unique", "counted"}
        by_history = _shuffles(given["X"]) == _shuffles(given[name])
        if "permuted" in indexes or is_hidden or not (by_history or by_index):
            raise ValueError(_APART.format(name))
    return list(zip(*columns.values(), strict=True))


def _is_persisted(frame: Any) -> bool:
    if hasattr(frame, "chunks") or frame.known_divisions:
        return False
    return any(type(step).__name__ == "FromGraph" for step in frame.expr.walk())


def _recut(blocks: list[Delayed], lengths: list[int], wanted: list[int]) -> list[Delayed]:
    """Blocks of the given `lengths`, cut again into blocks of the `wanted` ones."""
    starts = np.cumsum([0, *lengths])
    ends = np.cumsum(wanted)
    recut = []
    for start, end in zip(ends - wanted, ends, strict=True):
        first = min(np.searchsorted(starts, start, side="right"), len(blocks)) - 1
        last = max(np.searchsorted(starts, end), first + 1)
        rows = int(start - starts[first]), int(end - starts[first])
        recut.append(task(shared(_slice), *rows, *blocks[first:last]))
    return recut


class _Sealed:
    """Hides a function from Dask, which would search it for tasks."""

    def __init__(self, value: Callable[..., object]) -> None:
        self.value = value


def shared(function: Callable[..., object]) -> Delayed:
    """Make a function and all that it holds one node, so that each worker fetches it once."""
    return dask.delayed(_Sealed(function), traverse=False)


def run(sealed: _Sealed, *arguments: object) -> object:
    """Call a `shared` function. Dask runs one task on each of a worker's threads."""
    with limited(1):
        return sealed.value(*arguments)


task = dask.delayed(run)


def _slice(start: int, end: int, *blocks: Patterns) -> Patterns:
    if hasattr(blocks[0], "iloc"):
        return pd.concat(blocks).iloc[start:end]
    return np.concatenate(blocks)[start:end]


def _compare_indexes(X: pd.DataFrame, y: pd.Series) -> str:
    """How two blocks' indexes agree. "counted" is 0, 1, 2, ... in both, which proves nothing."""
    if not (hasattr(X, "iloc") and hasattr(y, "iloc")):
        return "none"
    if X.index.equals(y.index) and X.index.equals(pd.RangeIndex(len(X))):
        return "counted"
    if X.index.equals(y.index):
        return "same and unique" if X.index.is_unique else "same"
    return "permuted" if X.index.isin(y.index).all() and y.index.isin(X.index).all() else "other"


class ClusterStream(Stream):
    """Each of `chunks` is a delayed list of the chunks of one partition."""

    def reduce(
        self, function: Callable[[RowChunk], Result], combine: Callable[[Result, Result], Result]
    ) -> Result:
        local = shared(lambda chunks: Stream(chunks).reduce(function, combine))
        joined = shared(lambda *results: functools.reduce(combine, results))
        results = [task(local, chunks) for chunks in self.chunks]
        while len(results) > 1:
            results = [task(joined, *results[at : at + 4]) for at in range(0, len(results), 4)]
        return results[0].compute()

    def regroup(
        self,
        split: Callable[[RowChunk], Callable[[Key], Piece]],
        keys: Sequence[Key],
        work: Callable[[list[Piece]], Result],
        done: Callable[[np.ndarray], None],
    ) -> list[Result]:
        split_all = shared(lambda chunks: [*map(split, chunks)])
        pieces = shared(lambda cutters, place: [cut(keys[place]) for cut in cutters])
        joined = shared(lambda *parts: work([piece for part in parts for piece in part]))
        cutters = [task(split_all, chunks) for chunks in self.chunks]
        places = range(len(keys))
        results = [task(joined, *(task(pieces, own, at) for own in cutters)) for at in places]
        found = []
        # A cluster works on all of them in the background, while each is fetched in its turn.
        for place, result in enumerate(dask.persist(*results)):
            found.append(result.compute())
            done(np.array([place]))
        return found
