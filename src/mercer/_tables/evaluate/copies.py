"""Rows that repeat another, wholly or nearly, and more often than chance would have it."""

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from mercer._data.patterns import Patterns, is_frame
from mercer._data.sample import scrambled
from mercer._estimators.local.unsupervised import NearestNeighbors
from mercer._tables.encode.coders import Coder

# With fewer distinct rows than this, they are all the cases that there are, and not copies.
_FEWEST = 20
# Pairs of identical rows are copies if they are this many times as common as chance makes them.
_EXCESS = 3
# Near copies count from this share of the rows. They are sought among so many neighbours, in at
# most so many columns, and first for a sample of the rows.
_SHARE, _NEIGHBOURS, _COLUMNS, _SAMPLE = 0.1, 20, 10, 500


def copies(coder: Coder, parsed: Patterns, y: np.ndarray, *, loosely: bool) -> np.ndarray | None:
    """A number for each row that its copies share, or None if rows repeat only by chance.

    Copies may differ a little only if they are sought `loosely`. A subject's rows do that too.
    """
    units = _near_copies(parsed, y) if loosely and is_frame(parsed) else None
    return _identical(coder, parsed, y, loosely) if units is None else units


def _pairs(keys: np.ndarray) -> float:
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts @ (counts - 1) / 2)


def _identical(coder: Coder, parsed: Patterns, y: np.ndarray, loosely: bool) -> np.ndarray | None:
    """Rows that agree in every column, or in all but one that labels the copies, such as a date.

    If chance made them, there would also be rows that agree in all but one column. How often that
    column's cells agree then says how many whole rows should.
    """
    columns = [np.asarray(own) for _, own in parsed.items()] if is_frame(parsed) else []
    codes = [pd.factorize(own, use_na_sentinel=False)[0].astype(np.uint64) for own in (*columns, y)]

    def term(j: int) -> np.ndarray:
        return scrambled(scrambled(codes[j] * np.uint64(len(codes)) + np.uint64(j + 1)))

    def units_of(keys: np.ndarray, others: np.ndarray) -> np.ndarray | None:
        units, distinct = pd.factorize(keys)
        if not _FEWEST <= len(distinct) < len(y):
            return None
        found = _pairs(keys)
        for j in others:
            agreeing = ((np.bincount(codes[j].astype(int)) / len(y)) ** 2).sum()
            if _EXCESS * (_pairs(keys - term(j)) - found) * agreeing > found * (1 - agreeing):
                return None
        return units

    start = np.zeros(len(y), np.uint64) if columns else coder.fingerprints(parsed)
    whole, every = sum(map(term, range(len(codes))), start), np.arange(len(codes))
    units = units_of(whole, every)
    if units is None and loosely and len(columns) > 1:
        counts = [len(pd.unique(whole - term(j))) for j in range(len(columns))]
        if min(counts) < (1 - _SHARE) * len(y):
            label = int(np.argmin(counts))
            return units_of(whole - term(label), every[every != label])
    return units


def _near_copies(parsed: pd.DataFrame, y: np.ndarray) -> np.ndarray | None:
    """Rows with one target, whose measurements are far closer together than to any others.

    They come from a rounded export, or from several exports with columns of their own.
    """
    counts = parsed.select_dtypes(float).nunique().sort_index().sort_values(kind="stable")
    names = counts.index[counts >= _FEWEST][-_COLUMNS:]
    if len(names) < 2 or len(y) < 3 * _NEIGHBOURS:
        return None
    X = parsed[names].fillna(parsed[names].median()).to_numpy()
    X = np.arcsinh((X - np.median(X, axis=0)) / np.maximum(stats.iqr(X, axis=0), X.std(axis=0) / 9))
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(X)
    # By chance, about one row in a hundred would have a neighbour this much nearer than the last.
    nearer = min((0.01 / _NEIGHBOURS) ** (1 / len(names)), 0.1)
    for rows in np.arange(0, len(y), len(y) // _SAMPLE + 1), np.arange(len(y)):
        distances, found = search.kneighbors(X[rows])
        is_close = (distances < nearer * distances[:, -1:]) & (found != rows[:, None])
        own, other = rows[is_close.nonzero()[0]], found[is_close]
        is_alike = y[own] == y[other]
        if len(np.unique(own)) < _SHARE * len(rows) or is_alike.mean() < 0.98:
            return None
    links = sparse.coo_array((is_alike, (own, other)), (len(y), len(y))).tocsr()
    links.eliminate_zeros()
    return connected_components(links, directed=False)[1]
