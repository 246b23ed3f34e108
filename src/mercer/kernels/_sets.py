"""Kernels on finite sets."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from mercer._engine.formula import Diagonal, Formula, Quantity
from mercer._engine.memory import require_memory
from mercer._engine.patterns import Matrix, Patterns, as_column, is_frame
from mercer.kernels._features import counted
from mercer.kernels._kernel import Kernel, View, whole

_NOTHING = frozenset([object()])  # Stands in for the empty set, so that it is like itself alone.


def _sets(X: Patterns) -> list[frozenset]:
    """Sets, lists or tuples of items; or the rows of a boolean or sparse indicator matrix."""
    X = X.to_numpy() if is_frame(X) and X.shape[1] > 1 else X
    if sparse.issparse(X) or (X.ndim == 2 and not is_frame(X) and X.dtype == bool):
        return [frozenset(row) for row in sparse.csr_array(X != 0).tolil().rows]
    if X.ndim == 2 and not is_frame(X) and X.dtype.kind in "iuf":
        if X.shape[1] > 2 and np.isin(X, (0, 1)).all():
            raise ValueError("Rows of 0 and 1 would be read as items. Pass X.astype(bool).")
        return [frozenset(row) for row in X.tolist()]
    patterns = as_column(X, "sets")
    for row, pattern in enumerate(patterns):
        if isinstance(pattern, str | bytes) or not isinstance(pattern, Collection):
            raise ValueError(f"This kernel compares sets, but pattern {row} is {pattern!r:.60}.")
    return [frozenset(pattern) for pattern in patterns]


def _indicators(sets: list[frozenset], known: dict[Any, int]) -> Matrix:
    numbers = dict(known)
    items = [numbers.setdefault(item, len(numbers)) for members in sets for item in members]
    rows = np.repeat(np.arange(len(sets)), np.fromiter(map(len, sets), int))
    return counted(rows, np.array(items, np.int64), len(sets), len(known))


class Jaccard(Kernel):
    """The overlap of two sets, k(A, B) = |A and B| / |A or B|, which is 1 if both are empty.

    A pattern is a set, list or tuple of hashable items, or a row of a boolean or sparse matrix.

    Examples
    --------
    >>> Jaccard()([{"milk", "eggs"}], [{"milk", "tea", "jam"}])
    array([[0.25]])

    References
    ----------
    Gower, A general coefficient of similarity and some of its properties, Biometrics 27 (1971).
    """

    is_psd = True

    def _formula(self, view: View = whole) -> Formula:
        def nonempty(X: Patterns) -> list[frozenset]:
            return [members or _NOTHING for members in _sets(view(X))]

        def embedding(stored: Patterns) -> Any:
            known = {item: i for i, item in enumerate(frozenset().union(*nonempty(stored)))}
            return lambda X: _indicators(nonempty(X), known)

        both = Quantity("inner_product", embedding)
        return both / (Diagonal(both, 0, np.rint) + Diagonal(both, 1, np.rint) - both)


class EventCovariance(Kernel):
    """The dependence of two events, k(A, B) = P(A and B) - P(A) P(B).

    It is the inner product of the features 1_A - P(A) in L2(P). A pattern is a set of outcomes.

    Parameters
    ----------
    probabilities : mapping
        The probability of each outcome. They must sum to 1.

    Examples
    --------
    >>> die = EventCovariance({face: 1 / 6 for face in range(1, 7)})
    >>> die([{2, 4, 6}], [{1, 2}, {6}]).round(4) + 0
    array([[0.    , 0.0833]])
    """

    probabilities: Mapping[Any, float]
    is_psd = True

    def _formula(self, view: View = whole) -> Formula:
        self._require(isinstance(self.probabilities, Mapping), "probabilities", "a mapping")
        p = np.array(list(self.probabilities.values()), np.float64)
        holds = (p >= 0).all() and abs(p.sum() - 1) <= 1e-6
        self._require(holds, "probabilities", "non-negative, with a sum of 1")
        known, p = {outcome: i for i, outcome in enumerate(self.probabilities)}, p / p.sum()

        def features(X: Patterns) -> Matrix:
            events = _sets(view(X))
            if strange := frozenset().union(*events).difference(known):
                raise ValueError(f"The outcome {next(iter(strange))!r} has no probability.")
            require_memory(16 * len(events) * len(p), "These events' features")
            inside = _indicators(events, known).toarray()[:, :-1]
            # Each of 1 - P(A) and -P(A) is a sum of its own, so a sure event has no features.
            return np.where(inside, ((1 - inside) @ p)[:, None], -(inside @ p)[:, None]) * p**0.5

        return Quantity("inner_product", lambda _: features)
