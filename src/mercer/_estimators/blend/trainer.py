"""The two steps that make a member of a blend: learning its kernel, and solving with it."""

from typing import NamedTuple

import numpy as np

from mercer._data.patterns import Patterns
from mercer._operators.operator import Operator
from mercer._solvers.evidence.groups import Learnt, shared_widths
from mercer._solvers.evidence.likelihood import Observations
from mercer._solvers.evidence.shapes import BLOCK_ROWS
from mercer._solvers.linear import patches
from mercer._solvers.linear.patches import Patched
from mercer._spatial.cells import Cells
from mercer.kernels import Laplacian

#: The rows that widths are learnt from, unless the user says otherwise.
LEARNING_ROWS = 12 * BLOCK_ROWS
# On tables of pure noise, a learnt parameter flatters the leave-one-out errors about as much as
# this many coefficients of a linear fit would. The leverage that follows has a ceiling.
_OPTIMISM, _MOST_LEVERAGE = 2.0, 0.75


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

    def learn(
        self, start: Learnt, groups: np.ndarray, X: Patterns, size: int = BLOCK_ROWS
    ) -> Learnt:
        """Learn a width for each group of features, from random blocks of that `size`."""
        return shared_widths(start, groups, self._rows(X).take(slice(self.most)).blocks(size, 0))

    def learn_roughly(self, groups: np.ndarray, X: np.ndarray) -> Learnt:
        """Learn a Laplacian kernel. Blocks of half the size take a quarter of the time."""
        count = groups.max() + 1
        start = Learnt.start(Laplacian(np.full(len(groups), 0.5 / count)), count)
        return self.learn(start, groups, X, BLOCK_ROWS // 2)

    def learn_locally(self, start: Learnt, groups: np.ndarray, X: Patterns, K: Operator) -> Learnt:
        """Learn from blocks of rows that are similar by K. Only these show the finest detail."""
        cells = Cells.of(K, round(2**0.5 * BLOCK_ROWS))[1]
        count = min(len(cells), -(-self.most * len(cells) // len(self.Y)))
        chosen = np.linspace(0, len(cells), count, endpoint=False).astype(int)
        blocks = [self._rows(X).take(cells[cell][: self.most]) for cell in chosen]
        return shared_widths(start, groups, blocks)

    def learn_apart(self, start: Learnt, groups: np.ndarray, X: np.ndarray) -> Learnt:
        """Learn from one row of each unit, as if the others were copies that told nothing more."""
        firsts = np.unique(self.units, return_index=True)[1]
        apart = self._replace(Y=self.Y[firsts], weights=self.weights[firsts])
        learnt = apart.learn(start, groups, X[firsts])
        return learnt._replace(noise=learnt.noise * len(X) / len(firsts))

    def solve(self, learnt: Learnt, X: Patterns) -> Patched:
        """Kernel ridge with a learnt kernel and noise."""
        K = learnt.kernel._operator(X)
        found = patches.solve(K, self.Y, self.weights, learnt.noise, self.units)
        # The kernel has seen every target, so each row has some leverage on its own prediction.
        evidence = self.independent * (self.units.max() + 1)
        leverage = min(_OPTIMISM * learnt.freedom / evidence, _MOST_LEVERAGE)
        return found._replace(left_out=self.Y - (self.Y - found.left_out) / (1 - leverage))
