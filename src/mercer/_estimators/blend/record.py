"""A fitted blend, and its answers."""

from collections.abc import Callable, Iterator

import numpy as np

from mercer._data.patterns import Patterns, is_frame, take
from mercer._estimators.base import Fitted
from mercer._estimators.blend.members import Member
from mercer._estimators.blend.mixes import ClassMix, NumberMix
from mercer._estimators.blend.noise import Noise
from mercer._estimators.blend.scales import CategoryScale, Scale, Views, views_of
from mercer._operators.operator import Operator
from mercer._records.record import record, require, stored
from mercer._rkhs.explain import Explanation, joined, summarise
from mercer._runtime.batches import BLOCK_VALUES, batches
from mercer._runtime.lazy import lazy
from mercer._solvers.result import Certificate


def numbers_of(X: Patterns, count: int) -> np.ndarray:
    """The first columns. In a frame, any strings follow them."""
    return X.iloc[:, :count].to_numpy(np.float64) if is_frame(X) else X


@record
class Blended(Fitted):
    """`X` holds the training rows in random order, and `rows` their places among the caller's."""

    X: Patterns = stored("patterns[rows, _]")
    rows: np.ndarray = stored("index<rows[rows]")
    scales: list[Scale] = stored("list")
    members: list[Member] = stored("list")
    mix: NumberMix | ClassMix = stored("any")
    certificate_: Certificate = stored("Certificate")
    classes_: np.ndarray | None = stored("?array[_]", default=None)
    noise: Noise | None = stored("?Noise", default=None)

    def _check(self) -> None:
        mix, classes = self.mix, self.classes_
        sound = isinstance(mix, NumberMix if classes is None else ClassMix)
        sound = sound and (classes is None) != (self.noise is None)
        sound = sound and all(isinstance(scale, Scale) for scale in self.scales)
        sound = sound and all(isinstance(member, Member) for member in self.members)
        require(sound and len(self.members) == len(mix.weights) > 0, "the blend's parts are wrong")
        outputs = len(mix.means if isinstance(mix, NumberMix) else mix.shares)
        shapes = {member.patches.coef.shape for member in self.members}
        encoded = {len(scale.earlier) for scale in self.scales if isinstance(scale, CategoryScale)}
        sound = shapes == {(len(self.rows), outputs)} and encoded <= {len(self.rows)}
        sound = sound and (classes is None or len(classes) == outputs)
        sound = sound and len(self.scales) <= self.X.shape[1]
        require(sound, "the blend's shapes are inconsistent")
        require(np.isfinite(numbers_of(self.X, len(self.scales))).all(), "a row is not finite")
        views = self._views(first := take(self.X, slice(1)))
        for member in self.members:  # A kernel refuses patterns of another width than its own.
            member.kernel._operator(member.patterns(views, first))
        if self.noise is not None:
            self.noise.member.kernel._operator(np.zeros((1, views.ranks.shape[1] + 1)))

    def _views(self, X: Patterns, *, trained: bool = False) -> Views:
        return views_of(self.scales, numbers_of(X, len(self.scales)), trained=trained)

    @lazy
    def patterns(self) -> list[Patterns]:
        """What each member sees of the training rows."""
        views = self._views(self.X, trained=True)
        return [member.patterns(views, self.X) for member in self.members]

    @lazy
    def _operators(self) -> list[Operator]:
        return [m.kernel._operator(X) for m, X in zip(self.members, self.patterns, strict=True)]

    @lazy
    def _noise_rows(self) -> Operator:
        assert self.noise is not None
        rows = take(self.X, slice(len(self.noise.predicted)))
        return self.noise.queried(self._views(rows, trained=True).ranks)

    def _against(self, X: Patterns) -> Iterator[tuple[Member, Operator]]:
        views = self._views(X)
        for member, stored_rows in zip(self.members, self._operators, strict=True):
            yield member, stored_rows.against(member.patterns(views, X))

    def _in_batches(self, answer: Callable[[Patterns], np.ndarray], X: Patterns) -> np.ndarray:
        width = sum(scale.width for scale in self.scales) + 8 * np.size(self.mix.bias) + 128
        parts = batches(X.shape[0], BLOCK_VALUES // width)
        return np.concatenate([answer(take(X, part)) for part in parts])

    def scores(self, X: Patterns) -> np.ndarray:
        """The predictions, or a column of log odds for each class."""

        def answer(X: Patterns) -> np.ndarray:
            answers = [member.patches.values(K) for member, K in self._against(X)]
            return self.mix.scores(np.stack(answers, axis=1))

        if not X.shape[0]:
            return np.zeros((0, *np.shape(self.mix.bias)))
        return self._in_batches(answer, X)

    def error_sizes(self, X: Patterns) -> np.ndarray:
        """Numbers in proportion to the errors that a regression is apt to make."""

        def answer(X: Patterns) -> np.ndarray:
            assert self.noise is not None
            return self.noise.sizes(self._noise_rows, self._views(X).ranks, self.scores(X))

        return self._in_batches(answer, X) if X.shape[0] else np.zeros(0)

    def explain(self, X: Patterns, mixture: np.ndarray, top: int) -> Explanation:
        """Each query's scores, weighted by its row of `mixture`, as a sum over training rows."""
        require(X.shape[0], "There is no row to explain.")
        parts = batches(X.shape[0], BLOCK_VALUES // (8 * len(self.rows)))
        return joined(self._explained(take(X, part), mixture[part], top) for part in parts)

    def _explained(self, X: Patterns, mixture: np.ndarray, top: int) -> Explanation:
        seen = list(self._against(X))
        answers = np.stack([member.patches.values(K) for member, K in seen], axis=1)
        # The mix is not linear, so what an answer adds is shared among its terms by their sizes.
        gains = self.mix.parts(answers) - self.mix.parts(0 * answers)
        slopes = mixture[:, None] * gains / np.where(answers == 0, np.inf, answers)
        terms, likeness = np.zeros((2, X.shape[0], len(self.rows)))
        for place, (member, K) in enumerate(seen):
            values = K.block()
            likeness += (self.mix.weights[place].sum() + 1e-9) * values  # Weights may all be 0.
            for patch, queries in enumerate(member.patches.places(K)):
                cols, coef = member.patches.terms(patch)
                at = np.ix_(queries, cols)
                np.add.at(terms, at, values[at] * (slopes[queries, place] @ coef.T))
        neutral = self.mix.scores(0 * answers)
        intercept = neutral if neutral.ndim == 1 else (neutral * mixture).sum(axis=1)
        return summarise(terms, -likeness, self.rows, intercept, top)
