"""The machines of a blend. Each is kernel ridge, with a similarity of its own.

    steps       a Laplacian kernel of the ranks at two scales, with a learnt width for each column
    smooth      a Matern kernel of the scores, likewise
    plain       the same with one width for all, if the rows are few
    directions  a Laplacian kernel of the ranks, and of the directions in which `smooth` is steepest
    strings     the sum of the string columns' kernels, each with a learnt weight

Directions come from the average outer product of gradients, as in recursive feature machines
(Radhakrishnan, Beaglehole, Pandit and Belkin, Science 383, 2024).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mercer._data.patterns import Patterns
from mercer._estimators.blend.scales import Views
from mercer._operators.operator import Operator
from mercer._records.record import require, stored
from mercer._records.storable import Value
from mercer._rkhs.expansion import expansion_of
from mercer._runtime.batches import BLOCK_VALUES
from mercer._solvers.evidence.groups import Learnt, shared_widths
from mercer._solvers.evidence.likelihood import Observations
from mercer._solvers.evidence.shapes import BLOCK_ROWS
from mercer._solvers.linear import patches
from mercer._solvers.linear.patches import Patches
from mercer._solvers.result import Certificate
from mercer.kernels import Kernel, Laplacian, Matern
from mercer.kernels._radial import TwoScales
from mercer.kernels._space import Space

#: The rows that widths are learnt from, unless the user says otherwise.
LEARNING_ROWS = 12 * BLOCK_ROWS
# The directions that are kept, and the rows whose gradients show them.
_DIRECTIONS, _SLOPES = 3, 800
# On tables of pure noise, a learnt parameter flatters the leave-one-out errors about as much as
# this many coefficients of a linear fit would. The leverage that follows has a ceiling.
_OPTIMISM, _MOST_LEVERAGE = 2.0, 0.75
_NAMES = "steps", "smooth", "plain", "directions", "strings"
# With so few rows for each width, and in all, equal widths may beat learnt ones.
_SCARCE, _MOST_SCARCE = 40, 2000


@dataclass(frozen=True, eq=False)
class Member(Value):
    """`directions` has a column of weights on the scores for each one."""

    name: str = stored("str")
    kernel: Kernel = stored("Kernel")
    noise: float = stored("positive[]")
    patches: Patches = stored("Patches")
    directions: np.ndarray | None = stored("?dense[_, _]", default=None)

    def _check(self) -> None:
        sound = self.name in _NAMES and (self.name == "directions") == (self.directions is not None)
        require(sound, "a blend has an unknown member")

    def patterns(self, views: Views, X: Patterns) -> Patterns:
        """What its kernel sees of the rows X."""
        if self.directions is not None:
            return _with_directions(views, self.directions)
        return {"steps": views.ranks, "strings": X}.get(self.name, views.scores)


def _with_directions(views: Views, directions: np.ndarray) -> np.ndarray:
    require(len(directions) == views.scores.shape[1], "a member's directions are misshapen")
    return np.hstack([views.ranks, np.einsum("ij,jk->ik", views.scores, directions)])


class Trained(NamedTuple):
    """`left_out` is what all the other rows predict of each."""

    member: Member
    left_out: np.ndarray
    certificate: Certificate


class Trainer(NamedTuple):
    """The targets Y of rows that come in random order.

    Rows with the same number among the `units` are left out together. Kernels are learnt from the
    columns `outputs` of Y, in at `most` so many rows. `independent` is how many of those columns do
    not follow from the others.
    """

    Y: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    outputs: slice
    most: int
    independent: int = 1

    def _rows(self, X: Patterns) -> Observations:
        return Observations(X, self.Y[:, self.outputs], self.weights, np.zeros(len(self.Y)))

    def local_blocks(self, X: Patterns, K: Operator) -> list[Observations]:
        """Blocks of similar rows. Only these show detail as fine as all the rows can resolve."""
        parts = patches.neighbourhoods(K, round(2**0.5 * BLOCK_ROWS))
        count = min(len(parts), -(-self.most * len(parts) // len(self.Y)))
        chosen = np.linspace(0, len(parts), count, endpoint=False).astype(int)
        return [self._rows(X).take(parts[p][: self.most]) for p in chosen]

    def learn(
        self, start: Learnt, groups: np.ndarray, X: Patterns, size: int = BLOCK_ROWS
    ) -> Learnt:
        """From random blocks of that `size`."""
        return shared_widths(start, groups, self._rows(X).take(slice(self.most)).blocks(size, 0))

    def learn_apart(self, start: Learnt, groups: np.ndarray, X: np.ndarray) -> Learnt:
        """From one row of each unit, as if the others were its copies and told nothing more."""
        firsts = np.unique(self.units, return_index=True)[1]
        apart = self._replace(Y=self.Y[firsts], weights=self.weights[firsts])
        learnt = apart.learn(start, groups, X[firsts])
        return learnt._replace(noise=learnt.noise * len(X) / len(firsts))

    def train(
        self, name: str, learnt: Learnt, X: Patterns, directions: np.ndarray | None = None
    ) -> Trained:
        found = patches.solve(
            learnt.kernel._operator(X), self.Y, self.weights, learnt.noise, self.units
        )
        member = Member(name, learnt.kernel, learnt.noise, found.patches, directions)
        # The kernel has seen every target, so each row has some leverage on its own prediction.
        evidence = self.independent * (self.units.max() + 1)
        leverage = min(_OPTIMISM * learnt.freedom / evidence, _MOST_LEVERAGE)
        left_out = self.Y - (self.Y - found.left_out) / (1 - leverage)
        return Trained(member, left_out, found.certificate)


def of_ranks(trainer: Trainer, ranks: np.ndarray, groups: np.ndarray) -> Learnt:
    """A rough Laplacian kernel. Blocks of half the size take a quarter of the time."""
    count = groups.max() + 1
    start = Learnt.start(Laplacian(np.full(len(groups), 0.5 / count)), count)
    return trainer.learn(start, groups, ranks, BLOCK_ROWS // 2)


def of_vectors(trainer: Trainer, views: Views, groups: np.ndarray) -> Iterator[Trained]:
    """The members that see numbers and categories."""
    ranks, scores = views
    count = groups.max() + 1
    coarse = of_ranks(trainer, ranks, groups)
    start = TwoScales(np.full(len(groups), 1 / count), 0.3)
    blocks = trainer.local_blocks(ranks, coarse.kernel._operator(ranks))
    fine = shared_widths(Learnt(start, np.append(coarse.shifts, 0), coarse.noise), groups, blocks)
    yield trainer.train("steps", fine, ranks)

    matern = Learnt.start(Matern(1.5, np.full(len(groups), (3.0 * count) ** 0.5)), count)
    smooth = trainer.train("smooth", trainer.learn(matern, groups, scores), scores)
    yield smooth

    if trainer.units.max() < _SCARCE * count and len(scores) <= _MOST_SCARCE:
        alike = trainer.learn_apart(Learnt.start(matern.kernel, 1), 0 * groups, scores)
        yield trainer.train("plain", alike, scores)

    directions = _steepest(smooth.member, scores)
    X, added = _with_directions(views, directions), directions.shape[1]
    shifts = np.append(coarse.shifts - 0.5, np.full(added, coarse.shifts.mean()))
    wider = Learnt(Laplacian(np.full(X.shape[1], 0.5 / count)), shifts, coarse.noise)
    learnt = trainer.learn(wider, np.append(groups, count + np.arange(added)), X)
    freedom = learnt.freedom + trainer.independent * count / 4  # The directions were learnt too.
    yield trainer.train("directions", learnt._replace(freedom=freedom), X, directions)


def of_strings(trainer: Trainer, kernel: Kernel, X: Patterns) -> Trained:
    start = Learnt.start(kernel, len(Space(kernel, X).start))
    return trainer.train("strings", trainer.learn(start, np.zeros(0, int), X), X)


def _steepest(member: Member, X: np.ndarray) -> np.ndarray:
    """The leading singular vectors of a member's gradients, scaled so that X spreads by 1."""
    own, slopes = member.patches.members, []
    each = max(min(_SLOPES, BLOCK_VALUES // member.patches.coef[0].size // X.shape[1]), 32)
    step = -(-len(own) // 16)  # At most 16 patches are asked.
    for patch in range(0, len(own), step):
        rows, coef = member.patches.terms(patch)
        queries = X[own[patch][: each * step // len(own)]]
        gradient = expansion_of(member.kernel, X[rows], coef).gradient(queries)
        slopes.append(gradient.transpose(0, 2, 1).reshape(-1, X.shape[1]))
    directions = randomized_svd(np.vstack(slopes), _DIRECTIONS, random_state=0)[2].T
    spreads = (X @ directions).std(axis=0)
    return directions / np.where(spreads > 1e-6, spreads, np.inf)
