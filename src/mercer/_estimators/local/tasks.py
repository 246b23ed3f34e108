"""What neighbours vote on: a mean target, or a class."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from mercer._data.classes import encode
from mercer._data.patterns import Patterns
from mercer._data.validation import check_labels, check_numbers, check_weights
from mercer._estimators.local.search import Stored
from mercer._estimators.local.voting import Voting
from mercer._records.record import record, require, stored
from mercer._runtime.sklearn_private import fit_context
from mercer._runtime.threads import within_n_jobs
from mercer._spatial.found import Found

# Votes among this many classes are counted in a full table, and among more by sorting.
_FEW_CLASSES = 64


class Averaging(RegressorMixin, Voting[Stored]):
    _record_type = Stored

    @fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A weight counts as copies, and a mean weight below 1 is raised to 1."""
        X = self._patterns(X)
        y, weights = check_numbers(self, y, X.shape[0]), check_weights(sample_weight, X.shape[0])
        self._conclude(Stored(**self._stored(X, y, weights)))
        return self

    def predict(self, X: Patterns) -> np.ndarray:
        """The means. For None, each training row's with that row left out."""
        blank = np.full(self._learnt.Y.shape[1], np.nan)
        return self._answers(X, self._decide, blank).reshape(-1, *self._learnt.y.shape[1:])

    def _means(self, found: Found, votes: np.ndarray) -> np.ndarray:
        Y = self._learnt.Y
        if Y.shape[1] == 1:
            return np.add.reduceat(votes * Y[found.cols, 0], found.starts[:-1])[:, None]
        return sparse.csr_array((votes, found.cols, found.starts), (len(found.queries), len(Y))) @ Y

    def _decide(self, means: np.ndarray) -> np.ndarray:
        return means

    def _errors(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return ((predicted - truth) ** 2).mean(axis=1)

    def _terms(self, means: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return self._learnt.Y[cols, 0]


class _Shares(NamedTuple):
    """The classes that have votes, in order. A ballot is one output of one query."""

    ballots: np.ndarray
    classes: np.ndarray
    shares: np.ndarray

    def tops(self) -> tuple[np.ndarray, np.ndarray]:
        """The largest share of each one's ballot, and whether it is within rounding of that."""
        firsts = np.searchsorted(self.ballots, np.arange(self.ballots[-1] + 1))
        tops = np.maximum.reduceat(self.shares, firsts)[self.ballots]
        return tops, self.shares > tops - 1e-12


@record
class Labelled(Stored):
    """`y` has a column for each output, which numbers that output's `classes`."""

    y: np.ndarray = stored("index[distinct, _]")
    classes_: np.ndarray | list[np.ndarray] = stored("any")
    outputs_2d_: bool = stored("bool")

    @property
    def classes(self) -> list[np.ndarray]:
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    def _check(self) -> None:
        super()._check()
        require(
            all(np.ndim(labels) == 1 for labels in self.classes), "classes_ is not a list of labels"
        )
        counts = [len(labels) for labels in self.classes]
        inside = len(counts) == self.y.shape[1] and ((self.y >= 0) & (self.y < counts)).all()
        require(inside, "a class number is out of range")


class Electing(ClassifierMixin, Voting[Labelled]):
    _record_type = Labelled

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @fit_context(prefer_skip_nested_validation=True)
    @within_n_jobs
    def fit(self, X: Patterns, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store the rows. A weight counts as copies, and a mean weight below 1 is raised to 1."""
        X = self._patterns(X)
        count = X.shape[0]
        several = np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1
        labels = check_labels(self, y, count, several=several).reshape(count, -1)
        weights = check_weights(sample_weight, count)
        outputs = [encode(column, weights, least=1) for column in labels.T]
        fields = self._stored(X, np.column_stack([output.codes for output in outputs]), weights)
        classes = [output.labels for output in outputs]
        self._conclude(
            Labelled(**fields, classes_=classes if several else classes[0], outputs_2d_=several)
        )
        return self

    def predict_proba(self, X: Patterns) -> Any:
        """Each class's share of the vote. For None, with each training row left out."""
        shares = self._shares(X)
        return shares if self.outputs_2d_ else shares[0]

    def predict(self, X: Patterns) -> np.ndarray:
        """The winners. For None, each training row's with that row left out."""
        labels = self._labels(self._answers(X, self._decide, np.full(len(self._classes), -1)).T)
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def _shares(self, X: Patterns) -> list[np.ndarray]:
        """A table for each output. A query without voters has zeros."""
        table = self._answers(X, self._levelled, np.zeros(self._edges[-1]))
        return np.hsplit(table, self._edges[1:-1])

    def _labels(self, winners: np.ndarray) -> list[np.ndarray]:
        """The labels of each output's class numbers. A query without voters has -1."""
        return [classes[best] for classes, best in zip(self._classes, winners, strict=True)]

    @property
    def _classes(self) -> list[np.ndarray]:
        return self._learnt.classes

    @property
    def _edges(self) -> np.ndarray:
        """Where each output's classes start, among those of all outputs."""
        return np.cumsum([0, *map(len, self._classes)])

    def _means(self, found: Found, votes: np.ndarray) -> _Shares:
        outputs, most = len(self._classes), max(map(len, self._classes))
        ballots = found.owners[:, None] * outputs + np.arange(outputs)
        keys = (ballots * most + self._learnt.y[found.cols]).ravel()
        votes = votes.repeat(outputs)
        if most <= _FEW_CLASSES:
            used = np.bincount(keys).nonzero()[0]
            shares = np.bincount(keys, votes)[used]
        else:
            used, places = np.unique(keys, return_inverse=True)
            shares = np.bincount(places, votes)
        return _Shares(*np.divmod(used, most), shares)

    def _levelled(self, means: _Shares) -> np.ndarray:
        """The shares, with ties made exact, so that `predict` is their argmax."""
        tops, leads = means.tops()
        queries, outputs = np.divmod(means.ballots, len(self._classes))
        table = np.zeros((queries[-1] + 1, self._edges[-1]))
        table[queries, self._edges[outputs] + means.classes] = np.where(leads, tops, means.shares)
        return table

    def _decide(self, means: _Shares) -> np.ndarray:
        leads = means.tops()[1].nonzero()[0]
        firsts = np.searchsorted(means.ballots[leads], np.arange(means.ballots[-1] + 1))
        return means.classes[leads[firsts]].reshape(-1, len(self._classes))

    def _errors(self, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return (predicted != truth).mean(axis=1)

    def _terms(self, means: Any, cols: np.ndarray) -> np.ndarray:
        labels = self._learnt.y[cols, 0]
        if len(self._classes[0]) == 2:
            return 2.0 * labels - 1
        winners = self._decide(means)
        won = means.classes == winners.ravel()[means.ballots]
        rivals = self._decide(means._replace(shares=np.where(won, -1.0, means.shares)))
        return np.where(labels == winners[:, :1], 1.0, -1.0 * (labels == rivals[:, :1]))
