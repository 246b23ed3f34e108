"""What must be known of streamed rows before a fit: their moments, and a sample of them."""

import functools
import hashlib
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mercer._data import stream as streams
from mercer._data.patterns import (
    Matrix,
    Patterns,
    as_matrix,
    concatenate,
    dense,
    each,
    is_sparse,
    require_finite,
    take,
)
from mercer._data.sample import merge, moments, pattern_key, scrambled
from mercer._data.stream import RowChunk, Stream
from mercer._runtime.batches import batches
from mercer._runtime.threads import in_parallel


def chunks_of(
    X: Patterns, y: np.ndarray, weights: np.ndarray, offset: int, vectors: bool
) -> list[RowChunk]:
    """Split rows evenly into chunks. Those of an array are views of it."""
    count = X.shape[0]
    most = np.clip(streams.CHUNK_VALUES * count // max(X.size, 1), 1024, streams.CHUNK_ROWS)
    pieces = max(-(-count // most), 1)
    if pieces > 1:
        pieces += pieces % 2  # An even number is shared better among threads.

    def chunk(part: slice) -> list[RowChunk]:
        return _chunk_of(take(X, part), y[part], weights[part], offset + part.start, vectors)

    parts = list(batches(count, -(-count // pieces)))
    return [one for found in in_parallel(chunk, parts) for one in found]


def _chunk_of(
    X: Patterns, y: np.ndarray, weights: np.ndarray, offset: int, vectors: bool
) -> list[RowChunk]:
    """Rows as one chunk with their copies merged, or as none if they have no weight."""
    if not weights.any():
        return []
    sample = merge(require_finite(as_matrix(X)) if vectors else X, y, weights)
    order = np.argsort(sample.rows)  # So that a mapped file is read in order.
    return [
        RowChunk(X, offset, sample.rows[order], sample.y[order], sample.weights[order], vectors)
    ]


class Survey(NamedTuple):
    """Weighted moments of all entries of X, each column's least value, and the mean target."""

    weight: float
    target: np.ndarray
    mean: float = 0.0
    variance: float = 0.0
    low: np.ndarray = np.empty(0)

    @property
    def width(self) -> int:
        return len(self.low)


def _survey(chunk: RowChunk) -> Survey:
    weight, first = chunk.weights.sum(), chunk.y[0]
    target = first + chunk.weights @ (chunk.y - first) / weight
    if not chunk.vectors:
        return Survey(weight, target)
    X = chunk.X
    return Survey(weight, target, *moments(X, chunk.weights), dense(X.min(axis=0)).ravel())


def _pooled(a: Survey, b: Survey) -> Survey:
    share, apart = b.weight / (a.weight + b.weight), b.mean - a.mean
    return Survey(
        a.weight + b.weight,
        a.target + share * (b.target - a.target),
        a.mean + share * apart,
        a.variance + share * (b.variance - a.variance + (1 - share) * apart**2),
        np.minimum(a.low, b.low),
    )


def survey(stream: Stream) -> Survey:
    """The survey of all rows, in one pass."""
    return stream.reduce(_survey, _pooled)


class Drawn(NamedTuple):
    """Distinct patterns in the order of their keys, with their first rows and total weights."""

    keys: np.ndarray
    X: Patterns
    rows: np.ndarray
    weights: np.ndarray

    def first(self, count: int) -> "Drawn":
        """The `count` patterns of least keys, with those of equal keys merged."""
        order = np.lexsort((self.rows, self.keys))
        starts = np.unique(self.keys[order], return_index=True)[1]
        weights, kept = np.add.reduceat(self.weights[order], starts), order[starts[:count]]
        return Drawn(self.keys[kept], take(self.X, kept), self.rows[kept], weights[:count])


def draw(stream: Stream, low: np.ndarray, count: int, seed: int) -> Drawn:
    """A uniform sample of the distinct patterns: those with the smallest hashes.

    So it does not depend on the rows' order, their copies, or how they are split among machines.
    """
    joined = functools.partial(_joined, count)
    exact = stream.reduce(functools.partial(_draw, low, False, count, seed), joined)
    # Hashes of rounded offsets ignore a shift too, but a far outlier can make them run together.
    if not len(low) or len(np.unique(_vector_hashes(exact.X, low, True))) < len(exact.keys):
        return exact
    return stream.reduce(functools.partial(_draw, low, True, count, seed), joined)


def _draw(low: np.ndarray, rounded: bool, count: int, seed: int, chunk: RowChunk) -> Drawn:
    X = chunk.X
    keys = _vector_hashes(X, low, rounded) if chunk.vectors else _object_hashes(X, chunk.offset)
    keys = scrambled(scrambled(keys) + np.uint64(seed))
    return Drawn(keys, X, chunk.offset + chunk.rows, chunk.weights).first(count)


def draw_with_targets(
    stream: Stream, count: int, seed: int
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """A uniform sample of the distinct pairs of a vector and its targets, as X, y and weights."""
    first = stream.reduce(_first_target, _earlier)
    drawn = stream.reduce(
        functools.partial(_draw_pairs, count, seed), functools.partial(_joined, count)
    )
    y = dense(drawn.X[:, -first.size :]).reshape(-1, *first.shape).astype(first.dtype)
    return as_matrix(drawn.X[:, : -first.size]), y, drawn.weights


def _first_target(chunk: RowChunk) -> np.ndarray:
    return np.asarray(chunk.y[0])


def _earlier(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a


def _draw_pairs(count: int, seed: int, chunk: RowChunk) -> Drawn:
    X, Y = chunk.X, chunk.y.reshape(len(chunk.y), -1).astype(np.float64)
    pairs = sparse.hstack([X, sparse.csr_array(Y)], "csr") if is_sparse(X) else np.hstack([X, Y])
    joined = chunk._replace(source=pairs, rows=np.arange(len(Y)))
    return _draw(np.zeros(pairs.shape[1]), False, count, seed, joined)


def _joined(count: int, a: Drawn, b: Drawn) -> Drawn:
    return Drawn(*map(concatenate, a, b)).first(count)


def _vector_hashes(X: Patterns, low: np.ndarray, rounded: bool) -> np.ndarray:
    def bits(values: np.ndarray) -> np.ndarray:
        if rounded:
            return (values + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
        words = (values + 0.0).view(np.uint64)
        return words ^ (words >> np.uint64(32))  # A product carries only low bits upwards.

    low = low if rounded else np.zeros(len(low))
    factors = scrambled(np.arange(1, len(low) + 1, dtype=np.uint64)) | np.uint64(1)
    if not is_sparse(X):
        return bits(X - low) @ factors
    zeros = bits(-low)
    terms = (bits(X.data - low[X.indices]) - zeros[X.indices]) * factors[X.indices]
    return np.diff(np.append(np.uint64(0), np.cumsum(terms))[X.indptr]) + zeros @ factors


def _object_hashes(X: Patterns, offset: int) -> np.ndarray:
    keys = (ascii(pattern_key(x, offset + row)).encode() for row, x in enumerate(each(X)))
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(digests, "<u8")
