"""Cells: a partition of the rows into similar ones, and the way from a query to its cell.

The rows are halved again and again, across the direction in which they spread most. A row's
position is its kernel values at a few guide rows, so any patterns can be parted. With the linear
kernel, this is a tree of principal directions.

A query that lies near a cut belongs in part to both sides. So a function that is another in each
cell has no seams.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mercer._operators.operator import Operator, finite
from mercer._records.record import require, stored
from mercer._records.storable import Value
from mercer._runtime.threads import serial_blas

#: The guides that are enough to place a row.
GUIDES = 128
# The rows of a node that show the direction of its spread.
_SAMPLE = 500
# Copies of a row may lie on a cut. It is raised by this much, so that rounding never places them.
_MARGIN = 1e-9
# The share of a node's rows that lie in the band about its cut. If many lie on the cut itself, the
# band is still this share of the rows' spread.
_BAND, _LEAST_BAND = 0.12, 0.05
# Cells that have no bands, as in mercer 0.2, are as good as these.
_NO_BAND = 1e-13
# So few queries would leave most lanes of a product idle.
_FEW = 4


def grouped(owner: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` owners, the places where it stands."""
    ends = np.bincount(owner, minlength=count).cumsum()
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


@dataclass(frozen=True, eq=False)
class Cells(Value):
    """A binary tree, whose leaves are the cells.

    Node t sends a row to node 2t + 1. It sends it to 2t + 2 instead if the product of its position
    with `normals[t]` is over `cuts[t]`. Within `bands[t]` of the cut, both get a share of the row.
    """

    guides: np.ndarray = stored("index[guides]")
    normals: np.ndarray = stored("dense[nodes, guides]")
    cuts: np.ndarray = stored("dense[nodes]")
    bands: np.ndarray | None = stored("?dense[nodes]", default=None)

    @classmethod
    def of(
        cls, K: Operator, most: int, guides: np.ndarray | None = None
    ) -> tuple["Cells", list[np.ndarray]]:
        """Cells of at `most` so many rows, and the rows of each. The rows come in random order."""
        count = 2 ** ((K.shape[0] - 1) // most).bit_length()
        guides = np.arange(K.shape[0]) if guides is None else guides
        guides = guides[: GUIDES if count > 1 else 0]
        normals, (cuts, bands) = np.zeros((count - 1, len(guides))), np.zeros((2, count - 1))
        nodes = [np.arange(K.shape[0])]
        with serial_blas():
            for t in range(count - 1):
                rows = nodes[t]
                if len(guides):
                    sample = K.block(rows[:_SAMPLE], guides)
                    centred = sample - sample.mean(axis=0)
                    normals[t] = np.linalg.svd(centred, full_matrices=False)[2][0]
                heights = K.matmul(normals[t], rows, guides)
                low, high = np.array_split(np.argsort(heights, kind="stable"), 2)
                cuts[t] = (heights[low[-1]] + heights[high[0]]) / 2 + _MARGIN
                band = np.quantile(np.abs(heights - cuts[t]), _BAND)
                bands[t] = max(band, _LEAST_BAND * heights.std(), _MARGIN)
                nodes += [rows[np.sort(low)], rows[np.sort(high)]]
        return cls(guides, normals, cuts, bands), nodes[count - 1 :]

    def _check(self) -> None:
        require(self.count.bit_count() == 1, "the cells do not form a tree")
        lengths = np.linalg.norm(self.normals, axis=1)
        require(not len(self.guides) or np.allclose(lengths, 1), "a cut between cells is misshapen")
        require(self.bands is None or (self.bands > 0).all(), "a band between cells is empty")

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    def upper_shares(self, positions: np.ndarray, nodes: int | slice) -> np.ndarray:
        """How much of each query each of some nodes sends to its second child."""
        heights = positions @ self.normals[nodes].T - self.cuts[nodes]
        bands = _NO_BAND if self.bands is None else self.bands[nodes]
        return np.minimum(np.maximum(0.5 + heights / (2 * bands), 0.0), 1.0)

    def shares(self, K: Operator) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each cell that some rows of K lie in, those rows, and their shares in it.

        K's columns are the training rows. A row's shares add up to 1.
        """
        waiting = [(0, np.arange(K.shape[0]), np.ones(K.shape[0]))]
        positions = finite(K.block(None, self.guides)) if self.count > 1 else np.zeros(0)
        while waiting:
            node, rows, shares = waiting.pop()
            if node >= len(self.cuts):
                yield node - len(self.cuts), rows, shares
                continue
            upper = self.upper_shares(positions[rows], node)
            for child, own in (2 * node + 1, 1 - upper), (2 * node + 2, upper):
                if len(kept := own.nonzero()[0]):
                    waiting.append((child, rows[kept], (shares * own)[kept]))


@dataclass(frozen=True, eq=False)
class Piecewise(Value):
    """A function that is another sum of kernels in each cell.

    In cell c, f(x) is the sum of `coef[e] k(X[rows[e]], x)` over e from `starts[c]` up to
    `starts[c + 1]`. A training row may take part in several cells.
    """

    cells: Cells = stored("Cells")
    starts: np.ndarray = stored("index[_]")
    rows: np.ndarray = stored("index[entries]")
    coef: np.ndarray = stored("dense[entries, _]")

    @classmethod
    def of(cls, cells: Cells, rows: list[np.ndarray], coef: list[np.ndarray]) -> "Piecewise":
        """From each cell's rows and coefficients."""
        starts = np.cumsum([0, *map(len, rows)])
        return cls(cells, starts, np.concatenate(rows), np.vstack(coef))

    @classmethod
    def whole(cls, coef: np.ndarray) -> "Piecewise":
        """One sum over all the training rows."""
        one = Cells(np.zeros(0, int), np.zeros((0, 0)), np.zeros(0))
        return cls.of(one, [np.arange(len(coef))], [coef])

    def _check(self) -> None:
        starts = self.starts
        has_ends = len(starts) == self.cells.count + 1 and starts[-1] == len(self.rows)
        require(has_ends and starts[0] == 0 and (np.diff(starts) >= 0).all(), "a cell is damaged")

    def piece(self, cell: int) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that a cell's function rests on, and their coefficients."""
        own = slice(self.starts[cell], self.starts[cell + 1])
        return self.rows[own], self.coef[own]

    def values(self, K: Operator) -> np.ndarray:
        """f at the rows of K."""
        out = np.zeros((K.shape[0], self.coef.shape[1]))
        for cell, queries, shares in self.cells.shares(K):
            rows, coef = self.piece(cell)
            # A product fills its vectors with queries, and a block with training rows.
            is_few = len(queries) <= _FEW
            own = K.block(queries, rows) @ coef if is_few else K.matmul(coef, queries, rows)
            out[queries] += shares[:, None] * own
        return finite(out)
