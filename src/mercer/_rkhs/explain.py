"""A prediction as a sum over training rows."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np

from mercer._engine.operator import BLOCK_VALUES, batches
from mercer._engine.patterns import Patterns, dense, take
from mercer._results import Explanation
from mercer._rkhs.expansion import KernelExpansion
from mercer.kernels._functions import Precomputed


def check_top(top: Any) -> int:
    if not isinstance(top, Integral) or int(top) < 1:
        raise ValueError(f"top must be a positive integer, got {top!r}.")
    return int(top)


def summarise(
    terms: np.ndarray, remoteness: np.ndarray, rows: np.ndarray, intercept: np.ndarray, top: int
) -> Explanation:
    """Explain the sums of `terms`, with a row for each query and a column for each of `rows`."""
    top = check_top(top)
    rows = np.broadcast_to(rows, terms.shape)
    largest = np.lexsort((rows, -np.abs(terms)))[:, :top]
    contributions = np.take_along_axis(terms, largest, axis=1)
    remainder = terms.sum(axis=1) - contributions.sum(axis=1)
    return Explanation(
        score=contributions.sum(axis=1) + remainder + intercept,
        indices=np.take_along_axis(rows, largest, axis=1),
        contributions=contributions,
        remainder=remainder,
        intercept=np.zeros(len(terms)) + intercept,
        total_for=np.maximum(terms, 0).sum(axis=1),
        total_against=np.minimum(terms, 0).sum(axis=1),
        nearest=np.take_along_axis(rows, np.lexsort((rows, remoteness))[:, :top], axis=1),
    )


def joined(parts: Iterable[Explanation], order: Any = slice(None)) -> Explanation:
    """The explanations of several batches of queries as one, in some `order`."""
    parts = list(parts)
    columns = ([getattr(part, field.name) for part in parts] for field in fields(Explanation))
    return Explanation(*(np.concatenate(column)[order] for column in columns))


def explain_expansion(
    f: KernelExpansion,
    X: Patterns,
    rows: np.ndarray,
    mix: Callable[[Patterns], np.ndarray],
    top: int,
) -> Explanation:
    """Explain, for each query q, the sum of f's outputs weighted by `mix(X)[q]`.

    `rows` gives each centre's number among the training rows.
    """
    coef = f._coef if f._coef.ndim == 2 else f._coef[:, None]
    metric = None
    if len(rows) and not isinstance(f.kernel, Precomputed):
        metric = f.kernel._ranking_operator(f.centers)

    def batch(part: slice) -> Explanation:
        queries = take(X, part)
        mixture = mix(queries)
        values = f._operator.against(queries).block() if len(rows) else mixture[:, :0]
        remoteness = metric.against(queries).block() if metric else -values
        terms = values * dense(coef @ mixture.T).T
        return summarise(terms, remoteness, rows, mixture @ np.atleast_1d(f.intercept), top)

    return joined(
        map(batch, batches(X.shape[0], BLOCK_VALUES // (4 * (len(rows) + coef.shape[1]))))
    )
