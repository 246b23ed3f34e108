"""Predictions as weighted means over a query's neighbours, of their targets or classes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mercer._data.classes import encode
from mercer._data.patterns import Patterns
from mercer._data.validation import check_labels, check_numbers, check_weights
from mercer._estimators.base import Estimator
from mercer._estimators.local.neighbourhood import Neighbourhood, Tally
from mercer._estimators.local.rows import StoredRows
from mercer._estimators.local.search import stored_rows, training_patterns
from mercer._operators.search.found import Found
from mercer._records.record import record, require, stored
from mercer._rkhs.explain import Explanation, check_top, joined, summarise
from mercer._runtime.memory import require_memory
from mercer._runtime.sklearn_private import StrOptions

#: Tallies each query's voters, with the parts of their weights that count. Rows that have no vote
#: make up their number to at least the last argument.
Voters = Callable[[Patterns | None, Tally, int], None]
Function = Callable[[np.ndarray], np.ndarray]
Weighting = str | Function | None
#: What `weights` may be.
WEIGHTINGS = [StrOptions({"uniform", "distance"}), callable, None]
# Votes among this many classes are counted in a full table, and among more by sorting.
_FEW_CLASSES = 64


@record
class Labelled(StoredRows):
    """`y` has a column for each output, which numbers that output's `classes`."""

    y: np.ndarray = stored("index[distinct, _]")
    classes_: np.ndarray | list[np.ndarray] = stored("any")
    outputs_2d_: bool = stored("bool")

    @property
    def classes(self) -> list[np.ndarray]:
        return list(self.classes_) if self.outputs_2d_ else [np.asarray(self.classes_)]

    def labels(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The labels of each output's class numbers."""
        return [classes[own] for classes, own in zip(self.classes, numbers, strict=True)]

    def _check(self) -> None:
        super()._check()
        require(
            all(np.ndim(labels) == 1 for labels in self.classes), "classes_ is not a list of labels"
        )
        counts = [len(labels) for labels in self.classes]
        inside = len(counts) == self.y.shape[1] and ((self.y >= 0) & (self.y < counts)).all()
        require(inside, "a class number is out of range")


def with_targets(
    model: Estimator, X: Patterns, y: ArrayLike, weights: ArrayLike | None
) -> StoredRows:
    """The rows of a regression."""
    X = training_patterns(model, X)
    targets = check_numbers(model, y, X.shape[0])
    return stored_rows(model, X, targets, check_weights(weights, X.shape[0]))


def with_labels(model: Estimator, X: Patterns, y: ArrayLike, weights: ArrayLike | None) -> Labelled:
    """The rows of a classification, which may have several outputs."""
    X = training_patterns(model, X)
    count, several = X.shape[0], np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1
    labels = check_labels(model, y, count, several=several).reshape(count, -1)
    weights = check_weights(weights, count)
    outputs = [encode(column, weights, least=1) for column in labels.T]
    rows = stored_rows(model, X, np.column_stack([output.codes for output in outputs]), weights)
    classes = [output.labels for output in outputs]
    return rows.extended(Labelled, classes_=classes if several else classes[0], outputs_2d_=several)


class Mean:
    """Neighbours vote for their targets, and the mean wins."""

    def __init__(self, rows: StoredRows) -> None:
        self._Y = rows.Y
        #: The outcome where nobody votes.
        self.blank = np.full(rows.Y.shape[1], np.nan)

    def outcome(self, found: Found, votes: np.ndarray) -> np.ndarray:
        if self._Y.shape[1] == 1:
            return np.add.reduceat(votes * self._Y[found.cols, 0], found.starts[:-1])[:, None]
        shape = len(found.queries), len(self._Y)
        return sparse.csr_array((votes, found.cols, found.starts), shape) @ self._Y

    def errors(self, outcome: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return ((outcome - truth) ** 2).mean(axis=1)

    def terms(self, found: Found, votes: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """What a unit of weight on each of `cols` adds to the explained score of its query."""
        return self._Y[cols, 0]


class _Shares(NamedTuple):
    """The classes that have votes, in order. A ballot is one output of one query."""

    ballots: np.ndarray
    classes: np.ndarray
    shares: np.ndarray

    def tops(self) -> tuple[np.ndarray, np.ndarray]:
        """For each class, the top share of its ballot, and whether its own ties with that."""
        firsts = np.searchsorted(self.ballots, np.arange(self.ballots[-1] + 1))
        tops = np.maximum.reduceat(self.shares, firsts)[self.ballots]
        return tops, self.shares > tops - 1e-12

    def winners(self) -> np.ndarray:
        """The first class of each ballot that has the top share."""
        leads = self.tops()[1].nonzero()[0]
        firsts = np.searchsorted(self.ballots[leads], np.arange(self.ballots[-1] + 1))
        return self.classes[leads[firsts]]


class Election:
    """Neighbours vote for their classes, and the commonest wins. It has the methods of `Mean`."""

    def __init__(self, rows: Labelled) -> None:
        self._y, self._counts = rows.y, [len(labels) for labels in rows.classes]
        self.blank = np.full(len(self._counts), -1)
        #: Where each output's classes start, among those of all outputs.
        self.edges = np.cumsum([0, *self._counts])

    def _count(self, found: Found, votes: np.ndarray) -> _Shares:
        outputs, most = len(self._counts), max(self._counts)
        ballots = found.owners[:, None] * outputs + np.arange(outputs)
        keys, votes = (ballots * most + self._y[found.cols]).ravel(), votes.repeat(outputs)
        if most <= _FEW_CLASSES:
            used = np.bincount(keys).nonzero()[0]
            totals = np.bincount(keys, votes)[used]
        else:
            used, places = np.unique(keys, return_inverse=True)
            totals = np.bincount(places, votes)
        return _Shares(*np.divmod(used, most), totals)

    def outcome(self, found: Found, votes: np.ndarray) -> np.ndarray:
        return self._count(found, votes).winners().reshape(-1, len(self._counts))

    def shares(self, found: Found, votes: np.ndarray) -> np.ndarray:
        """Each class's share, with ties made exact, so that the outcome is their argmax."""
        counted = self._count(found, votes)
        tops, leads = counted.tops()
        queries, outputs = np.divmod(counted.ballots, len(self._counts))
        table = np.zeros((queries[-1] + 1, self.edges[-1]))
        table[queries, self.edges[outputs] + counted.classes] = np.where(
            leads, tops, counted.shares
        )
        return table

    def errors(self, outcome: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return (outcome != truth).mean(axis=1)

    def terms(self, found: Found, votes: np.ndarray, cols: np.ndarray) -> np.ndarray:
        labels, outputs = self._y[cols, 0], len(self._counts)
        if self._counts[0] == 2:
            return 2.0 * labels - 1
        counted = self._count(found, votes)
        winners = counted.winners()
        has_won = counted.classes == winners[counted.ballots]
        rivals = counted._replace(shares=np.where(has_won, -1.0, counted.shares)).winners()
        is_winner, is_rival = (labels == own[::outputs, None] for own in (winners, rivals))
        return np.where(is_winner, 1.0, -1.0 * is_rival)


def rule_of(rows: StoredRows) -> Mean | Election:
    return Election(rows) if isinstance(rows, Labelled) else Mean(rows)


class Poll(NamedTuple):
    """The vote about each of the checked queries X. None is the training rows, each left out."""

    near: Neighbourhood
    X: Patterns | None
    voters: Voters
    weighting: Weighting

    def _votes(self, found: Found, parts: np.ndarray) -> np.ndarray:
        return votes_of(found, parts, self.weighting, self.near.distances)

    def _answers(
        self, of_votes: Callable[[Found, np.ndarray], np.ndarray], blank: np.ndarray
    ) -> np.ndarray:
        """A row for each query, which is `blank` if nobody votes."""

        def answer(X: Patterns | None) -> np.ndarray:
            count = self.near.count(X)
            require_memory(count * blank.nbytes, f"An answer of shape {(count, len(blank))}")
            answers = np.full((count, len(blank)), blank)

            def tally(found: Found, parts: np.ndarray) -> None:
                answers[found.queries] = of_votes(found, self._votes(found, parts))

            self.voters(X, tally, 0)
            return answers

        if self.X is None:
            return self.near.with_idle(answer(None)[self.near.cases.owner], answer)
        return answer(self.X)

    def means(self) -> np.ndarray:
        rule = Mean(self.near.rows)
        return self._answers(rule.outcome, rule.blank).reshape(-1, *self.near.rows.y.shape[1:])

    def winners(self, rows: Labelled) -> np.ndarray:
        """For each output, the number of each query's class, or -1 if nobody votes."""
        rule = Election(rows)
        return self._answers(rule.outcome, rule.blank).T

    def shares(self, rows: Labelled) -> list[np.ndarray]:
        """For each output, a table of the classes' shares, with zeros where nobody votes."""
        rule = Election(rows)
        return np.hsplit(self._answers(rule.shares, np.zeros(rule.edges[-1])), rule.edges[1:-1])

    def explanation(self, top: int) -> Explanation:
        rows, rule, told = self.near.rows, rule_of(self.near.rows), []
        top = min(check_top(top), len(rows.y))

        def tally(found: Found, parts: np.ndarray) -> None:
            votes = self._votes(found, parts)
            places, real = _padded(found)
            cols = found.cols[places]
            terms = real * votes[places] * rule.terms(found, votes, cols)
            cited = np.where(real, rows.rows[cols], rows.n_samples_fit_)
            remoteness = np.where(real, found.distances[places], np.inf)
            told.append((found.queries, summarise(terms, remoteness, cited, np.zeros(1), top)))

        self.voters(self.X, tally, top)
        # A query that lacked neighbours was tallied again, and only its latest answer counts.
        queries = np.concatenate([batch for batch, _ in told])
        latest = np.zeros(self.near.count(self.X), int)
        np.maximum.at(latest, queries, np.arange(len(queries)))
        return joined([explanation for _, explanation in told], latest)


def _padded(found: Found) -> tuple[np.ndarray, np.ndarray]:
    """A row of places for each query, the last repeated, and which of them are not repeats."""
    places = found.starts[:-1, None] + np.arange(np.diff(found.starts).max())
    return np.minimum(places, found.starts[1:, None] - 1), places < found.starts[1:, None]


def votes_of(found: Found, parts: np.ndarray, weighting: Weighting, metric: Function) -> np.ndarray:
    """Each neighbour's vote, given the part of its weight that is taken. A query's sum to 1."""
    votes, owners, is_voter = parts.copy(), found.owners, parts > 0
    if weighting == "distance":
        distances = metric(found.distances)
        nearest = np.minimum.reduceat(np.where(is_voter, distances, np.inf), found.starts[:-1])
        far = (distances > 0) & is_voter  # Rows at no distance take the whole vote.
        votes[far] *= nearest[owners[far]] / distances[far]
    elif callable(weighting):
        votes[is_voter] *= _asked(weighting, metric(found.distances[is_voter]), owners[is_voter])
    totals = np.bincount(owners, votes)
    if callable(weighting):
        has_voters = np.logical_or.reduceat(is_voter, found.starts[:-1])
        if not ((totals[has_voters] > 0).all() and np.isfinite(totals).all()):
            raise ValueError("The weights function gave a query's neighbours no finite weight.")
    return votes / np.where(totals > 0, totals, 1.0)[owners]


def _asked(function: Function, distances: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The user's weights. Queries with as many voters share a call, a row for each."""
    factors, counts = np.empty(len(owners)), np.bincount(owners)[owners]
    order = np.argsort(counts, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1)[: len(order)]:
        rows = distances[places].reshape(-1, counts[places[0]])
        with np.errstate(divide="ignore"):
            asked = function(rows)
        asked = np.broadcast_to(1.0 if asked is None else asked, rows.shape)
        infinite = asked == np.inf  # As of 1 / d at no distance. Such rows take the whole vote.
        factors[places] = np.where(infinite.any(axis=1, keepdims=True), infinite, asked).ravel()
    return factors
