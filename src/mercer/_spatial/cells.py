"""Cells: a partition of the rows into similar ones, and the way from a query to its cell.

The rows are halved again and again, across the direction in which they spread most. A row's
position is its kernel values at a few guide rows, so any patterns can be parted. With the linear
kernel, this is a tree of principal directions.
"""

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


def picked(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]`, where the rows may also be a tensor of an ONNX graph."""
    return rows.pick(table) if hasattr(rows, "pick") else table[rows]


def grouped(owner: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of `count` owners, the places where it stands."""
    ends = np.bincount(owner, minlength=count).cumsum()
    return np.split(np.argsort(owner, kind="stable"), ends[:-1])


@dataclass(frozen=True, eq=False)
class Cells(Value):
    """A binary tree, whose leaves are the cells.

    Node t sends a row to node 2t + 1. It sends it to 2t + 2 instead if the product of its position
    with `normals[t]` is over `cuts[t]`.
    """

    guides: np.ndarray = stored("index[guides]")
    normals: np.ndarray = stored("dense[nodes, guides]")
    cuts: np.ndarray = stored("dense[nodes]")

    @classmethod
    def of(
        cls, K: Operator, most: int, guides: np.ndarray | None = None
    ) -> tuple["Cells", list[np.ndarray]]:
        """Cells of at `most` so many rows, and the rows of each. The rows come in random order."""
        count = 2 ** ((K.shape[0] - 1) // most).bit_length()
        guides = np.arange(K.shape[0]) if guides is None else guides
        guides = guides[: GUIDES if count > 1 else 0]
        normals, cuts = np.zeros((count - 1, len(guides))), np.zeros(count - 1)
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
                nodes += [rows[np.sort(low)], rows[np.sort(high)]]
        return cls(guides, normals, cuts), nodes[count - 1 :]

    def _check(self) -> None:
        require(self.count.bit_count() == 1, "the cells do not form a tree")
        lengths = np.linalg.norm(self.normals, axis=1)
        require(not len(self.guides) or np.allclose(lengths, 1), "a cut between cells is misshapen")

    @property
    def count(self) -> int:
        return len(self.cuts) + 1

    def route(self, positions: np.ndarray) -> np.ndarray:
        """The cell of each query, from its kernel values at the guides."""
        nodes = (0 * positions.sum(axis=1)).astype(np.int64)
        for _ in range(len(self.cuts).bit_length()):
            heights = (positions * picked(self.normals, nodes)).sum(axis=1)
            nodes = 2 * nodes + 1 + (heights > picked(self.cuts, nodes))
        return nodes - len(self.cuts)

    def members(self, K: Operator) -> list[np.ndarray]:
        """For each cell, the rows of K that lie in it. K's columns are the training rows."""
        if self.count == 1:
            return [np.arange(K.shape[0])]
        return grouped(self.route(K.block(None, self.guides)), self.count)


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

    def _check(self) -> None:
        starts = self.starts
        has_ends = len(starts) == self.cells.count + 1 and starts[-1] == len(self.rows)
        require(has_ends and starts[0] == 0 and (np.diff(starts) >= 0).all(), "a cell is damaged")

    def piece(self, cell: int) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that a cell's function rests on, and their coefficients."""
        own = slice(self.starts[cell], self.starts[cell + 1])
        return self.rows[own], self.coef[own]

    def values(self, K: Operator, members: list[np.ndarray] | None = None) -> np.ndarray:
        """f at the rows of K. `members` are those in each cell, if they are known already."""
        out = np.empty((K.shape[0], self.coef.shape[1]))
        for cell, queries in enumerate(members or self.cells.members(K)):
            if len(queries):
                rows, coef = self.piece(cell)
                out[queries] = K.matmul(coef, queries, rows)
        return finite(out)
