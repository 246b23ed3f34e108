"""The machines of a blend. Each is kernel ridge, with a similarity of its own.

A member is a function in `MEMBERS`. It studies the table, and returns a `Design`: a map of the
columns and a kernel. It returns None if it does not suit the table.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from mercer._data.patterns import Patterns
from mercer._estimators.blend.scales import Views
from mercer._estimators.blend.trainer import Trainer
from mercer._rkhs.expansion import expansion_of
from mercer._runtime.batches import BLOCK_VALUES
from mercer._runtime.lazy import lazy
from mercer._solvers.evidence.groups import Learnt
from mercer._solvers.linear.patches import Patched
from mercer.kernels import Kernel, Laplacian, Matern
from mercer.kernels._radial import TwoScales
from mercer.kernels._space import Space

# The directions that are kept, and the rows whose gradients show them.
_DIRECTIONS, _SLOPES = 3, 800
# With so few rows for each width, and in all, equal widths may beat learnt ones.
_SCARCE, _MOST_SCARCE = 40, 2000


class Design(NamedTuple):
    """A kernel, and the traced `features` that it compares. With None, it sees the strings."""

    features: np.ndarray | None
    learnt: Learnt


class Study:
    """A table's training rows X, and its `solved` members. Each may read the earlier ones."""

    def __init__(self, X: Patterns, views: Views, trainer: Trainer, strings: Kernel | None) -> None:
        self.X, self.views, self.trainer, self.strings = X, views, trainer, strings
        self.groups = views.groups
        #: How many widths there are.
        self.count = views.groups.max(initial=-1) + 1
        self.solved: dict[str, tuple[Design, Patched]] = {}
        for member in MEMBERS:
            if design := member(self):
                solution = trainer.solve(design.learnt, self.values(design.features))
                self.solved[member.__name__] = design, solution

    def values(self, features: np.ndarray | None) -> Patterns:
        """Those features of the training rows."""
        return self.X if features is None else self.views.values(features)

    @lazy
    def coarse(self) -> Learnt:
        """A rough kernel of the ranks, which others start from."""
        return self.trainer.learn_roughly(self.groups, self.values(self.views.ranks))


def steps(study: Study) -> Design | None:
    """A Laplacian kernel of the ranks at two scales, with a learnt width for each column."""
    if not study.count:
        return None
    X, coarse = study.values(study.views.ranks), study.coarse
    kernel = TwoScales(np.full(X.shape[1], 1 / study.count), 0.3)
    start = Learnt(kernel, np.append(coarse.shifts, 0), coarse.noise)
    learnt = study.trainer.learn_locally(start, study.groups, X, coarse.kernel._operator(X))
    return Design(study.views.ranks, learnt)


def _matern(study: Study) -> Kernel:
    return Matern(1.5, np.full(len(study.groups), (3.0 * study.count) ** 0.5))


def smooth(study: Study) -> Design | None:
    """A Matern kernel of the scores, with a learnt width for each column."""
    if not study.count:
        return None
    start, scores = Learnt.start(_matern(study), study.count), study.views.scores
    return Design(scores, study.trainer.learn(start, study.groups, study.values(scores)))


def plain(study: Study) -> Design | None:
    """A Matern kernel of the scores with one width for all columns, if the rows are few."""
    units = study.trainer.units
    if units.max() >= _SCARCE * study.count or len(units) > _MOST_SCARCE:
        return None
    start, scores = Learnt.start(_matern(study), 1), study.views.scores
    return Design(scores, study.trainer.learn_apart(start, 0 * study.groups, study.values(scores)))


def directions(study: Study) -> Design | None:
    """A Laplacian kernel of the ranks, and of the directions in which `smooth` is steepest.

    They come from the average outer product of gradients, as in recursive feature machines
    (Radhakrishnan, Beaglehole, Pandit and Belkin, Science 383, 2024).
    """
    if not study.count:
        return None
    views, count, coarse = study.views, study.count, study.coarse
    design, solution = study.solved["smooth"]
    steepest = _steepest(design.learnt.kernel, solution, study.values(views.scores))
    features, added = np.hstack([views.ranks, views.scores @ steepest]), steepest.shape[1]
    shifts = np.append(coarse.shifts - 0.5, np.full(added, coarse.shifts.mean()))
    start = Learnt(Laplacian(np.full(features.shape[1], 0.5 / count)), shifts, coarse.noise)
    groups = np.append(study.groups, count + np.arange(added))
    learnt = study.trainer.learn(start, groups, study.values(features))
    # The directions were learnt too.
    freedom = learnt.freedom + study.trainer.independent * count / 4
    return Design(features, learnt._replace(freedom=freedom))


def _steepest(kernel: Kernel, solution: Patched, X: np.ndarray) -> np.ndarray:
    """The leading singular vectors of a function's gradients, scaled so that X spreads by 1."""
    cells, slopes = solution.members, []
    each = max(min(_SLOPES, BLOCK_VALUES // solution.left_out.shape[1] // X.shape[1]), 32)
    step = -(-len(cells) // 16)  # At most 16 cells are asked.
    for cell in range(0, len(cells), step):
        rows, coef = solution.function.piece(cell)
        queries = X[cells[cell][: each * step // len(cells)]]
        gradient = expansion_of(kernel, X[rows], coef).gradient(queries)
        slopes.append(gradient.transpose(0, 2, 1).reshape(-1, X.shape[1]))
    found = randomized_svd(np.vstack(slopes), _DIRECTIONS, random_state=0)[2].T
    spreads = (X @ found).std(axis=0)
    return found / np.where(spreads > 1e-6, spreads, np.inf)


def strings(study: Study) -> Design | None:
    """The sum of the string columns' kernels, each with a learnt weight."""
    if study.strings is None:
        return None
    start = Learnt.start(study.strings, len(Space(study.strings, study.X).start))
    return Design(None, study.trainer.learn(start, np.zeros(0, int), study.X))


MEMBERS: list[Callable[[Study], Design | None]] = [steps, smooth, plain, directions, strings]
