"""The record of an estimator whose model is the training rows themselves."""

import numpy as np

from mercer._data.held_out import LeftOut, relative
from mercer._data.patterns import Patterns
from mercer._data.sample import Sample
from mercer._estimators.base import Fitted
from mercer._records.record import Fields, record, require, stored
from mercer._runtime.lazy import lazy


@record
class Rows(Fitted):
    """The distinct rows, as in a `Sample`.

    `row_weights` are the caller's own, which models of mercer 0.1 lack. Those of 0.2 have no
    `holds_out_rows`. They scaled weights only if all were below 1, and otherwise held out one copy
    of a row at a time.
    """

    owner: np.ndarray = stored("owner[rows]")
    weights: np.ndarray = stored("positive[distinct]")
    X: Patterns = stored("patterns[distinct, *pattern]")
    y: np.ndarray = stored("dense[distinct, *_]")
    rows: np.ndarray = stored("index<rows[distinct]")
    row_weights: np.ndarray | None = stored("?dense[rows]", default=None)
    holds_out_rows: bool = stored("bool", default=False)

    @property
    def Y(self) -> np.ndarray:
        """The targets, with a column for each output."""
        return self.y.reshape(len(self.y), -1)

    @property
    def _holds_out_copies(self) -> bool:
        return self.row_weights is None or not (self.holds_out_rows or self.row_weights.max() < 1)

    @lazy
    def left_out(self) -> LeftOut:
        if (given := self.row_weights) is None:
            return LeftOut.with_copies(self.owner, self.weights)
        if self._holds_out_copies:
            return LeftOut.of(self.owner, given, np.minimum(given, 1.0))
        return LeftOut.of(self.owner, relative(given))

    @lazy
    def rescaling(self) -> np.ndarray:
        """For each case of leave-one-out, the factor by which a refit would scale the weights."""
        if (given := self.row_weights) is None or self._holds_out_copies:
            return np.ones(len(self.left_out.rows))
        total = self.weights.sum()
        others = np.maximum(total - self.left_out.removed, 1e-300)
        return np.maximum((np.count_nonzero(given) - 1) / others, given.sum() / total)

    def _check(self) -> None:
        count, given, kept = len(self.weights), self.row_weights, self.owner >= 0
        require(
            -1 <= self.owner.min() <= self.owner.max() < count, "owner has an index out of range"
        )
        require(
            (self.owner[self.rows] == np.arange(count)).all(), "rows and owner are inconsistent"
        )
        if given is not None:
            require((given[kept] > 0).all() and not given[~kept].any(), "a row's weight is wrong")
            scaled = given if self._holds_out_copies else relative(given)
            totals = np.bincount(self.owner[kept], scaled[kept])
            require(np.allclose(totals, self.weights, atol=0), "the weights do not add up")


def row_fields(sample: Sample, given: np.ndarray) -> Fields:
    """The fields of `Rows`, for a sample merged with the weights `relative(given)`."""
    names = "owner", "weights", "X", "y", "rows"
    fields = {name: getattr(sample, name) for name in names}
    return fields | {"row_weights": given, "holds_out_rows": True}
