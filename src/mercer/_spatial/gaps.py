"""Distances between rows with missing values, which are NaN.

    d(x, z)^2 = features / shared * the sum of (x_k - z_k)^2 over the shared features

This is Dixon's (Pattern recognition with partly missing data, IEEE Trans. SMC 9, 1979). It is no
metric, so no box bounds it, and every pair is measured, a SIMD strip at a time.
"""

import warnings
from typing import NamedTuple

import numpy as np

from mercer._data.patterns import Matrix, dense
from mercer._operators.operator import Wanted
from mercer._operators.search.found import Found
from mercer._operators.search.index import UNDEFINED, undefined_as_nan
from mercer._operators.search.kd_tree import LANES, Tree, in_strips, offer_leaf
from mercer._operators.search.shortlists import Shortlists, finish
from mercer._runtime.compiler import compiled, inlined
from mercer._runtime.intrinsics.simd import (
    fill_panel,
    fma,
    load_panel,
    panel_lanes,
    peek,
    store,
    where,
)
from mercer._runtime.lazy import lazy
from mercer._runtime.signatures import In1, In2, In3, Out1, Out2
from mercer._spatial.tree_index import TreeIndex

# The stored rows that meet every query before the next do, in bytes: they stay in the L2 cache.
_BAND = 1 << 18


@inlined
def _tile(points: np.ndarray, leaf: int, x: np.ndarray, out: np.ndarray, to: int) -> None:
    """The squared distances from x to a strip of rows."""
    for lane in range(0, LANES, panel_lanes(x)):
        total = shared = fill_panel(x, 0.0)
        for k in range(len(x)):
            gap = load_panel(points, (leaf * len(x) + k) * LANES + lane) - peek(x, k)
            both = gap == gap
            total = where(both, fma(gap, gap, total), total)
            shared = where(both, shared + 1.0, shared)
        # The product comes first, so that equal ratios of whole numbers tie exactly.
        store(out, to + lane, where(shared > 0.0, total * len(x) / shared, UNDEFINED))


@compiled
def _shortlist(
    tree: Tree, X: In2[float], lists: Shortlists, limits: Out1[float], found: Out1[float]
) -> None:
    band = max(_BAND // (8 * LANES * X.shape[1]), 1)
    for first in range(0, len(tree.points), band):
        for q in range(len(X)):
            x, limit = X[q], limits[q]
            for leaf in range(first, min(first + band, len(tree.points)) if limit >= 0 else first):
                _tile(tree.points, leaf, x, found, 0 * leaf)
                limit = offer_leaf(tree, leaf, found, lists, q, limit)
            limits[q] = limit
    for q in range(len(X)):
        finish(lists, q, limits[q])


@compiled
def _block(points: In3[float], X: In2[float], out: Out2[float]) -> None:
    for leaf in range(len(points)):
        for q in range(len(X)):
            _tile(points, leaf, X[q], out, q * out.shape[1] + leaf * LANES)


class GapIndex(TreeIndex):
    """Measures every pair, with the rows laid out as a tree's leaves are.

    Rows that share no feature are the furthest.
    """

    def __init__(self, X: np.ndarray) -> None:
        super().__init__(X, lambda total: np.sqrt(undefined_as_nan(total)), np.ones(X.shape[1]))

    @lazy
    def _tree(self) -> Tree:
        points, no_boxes = in_strips(self._X, repeat=True), np.empty((0, 0, 0, 0))
        return Tree(points, no_boxes, np.arange(self.count), 0, self._scales)

    def block(self, X: Matrix) -> np.ndarray:
        out = np.empty((X.shape[0], len(self._tree.points) * LANES))
        _block(self._tree.points, dense(X), out)
        return out[:, : self.count]

    def _shortlists(self, X: np.ndarray, k: Wanted, room: int) -> Shortlists:
        if np.isnan(X).all(axis=1).any():
            warnings.warn("Some queries are all NaN, so to them all rows are alike.", stacklevel=2)
        lists = Shortlists.empty(k, room, 1.0, np.zeros(len(X)))
        _shortlist(self._tree, X, lists, np.full(len(X), np.inf), np.empty(LANES))
        return lists


class Donors(NamedTuple):
    """For each missing cell, the nearest rows that have its column.

    The queries of `found` number the cells, row by row. `lacking` flags the rows that would have
    more donors if they had more neighbours.
    """

    found: Found
    lacking: Out1[bool]


@compiled
def _pick(
    near: Found, gaps: In2[bool], known: In2[bool], weights: In1[float], k: float, out: Donors
) -> int:
    """Return how many cells have donors."""
    cells, to, found = 0, 0, out.found
    for i in range(len(near.queries)):
        query, first, last = near.queries[i], near.starts[i], near.starts[i + 1]
        has_all = last - first == len(weights) or near.distances[last - 1] == UNDEFINED
        for column in range(gaps.shape[1]):
            total, furthest = 0.0, -np.inf
            for at in range(first, last if gaps[query, column] else first):
                col, distance = near.cols[at], near.distances[at]
                if distance == UNDEFINED or (total >= k and distance > furthest):
                    break
                if known[col, column]:
                    found.cols[to], found.distances[to] = col, distance
                    total, furthest, to = total + weights[col], distance, to + 1
            if gaps[query, column] and total < k and not has_all:
                out.lacking[i] = True
            if total > 0:
                found.queries[cells], found.starts[cells + 1] = query * gaps.shape[1] + column, to
                cells += 1
    return cells


def donors(
    near: Found, gaps: np.ndarray, known: np.ndarray, weights: np.ndarray, k: float
) -> Donors:
    """Total weight k for each of the queries' `gaps`, from the stored rows' `known` cells."""
    most = np.count_nonzero(gaps[near.queries])
    room = int(np.diff(near.starts) @ gaps[near.queries].sum(axis=1))
    queries, starts, cols = (np.zeros(size, np.int64) for size in (most, most + 1, room))
    out = Found(queries, starts, cols, np.empty(room))
    lacking = np.zeros(len(near.queries), bool)
    cells = _pick(near, gaps, known, weights, k * (1 - 1e-12), Donors(out, lacking))
    return Donors(out.part(0, cells), lacking)
