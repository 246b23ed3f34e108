"""The tuned operator: any translatable formula on dense or sparse vectors."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._data.patterns import Matrix, Patterns, squared_norms
from mercer._operators.cpu import layout, quantities
from mercer._operators.cpu.layout import Term
from mercer._operators.cpu.program import Program
from mercer._operators.cpu.reductions import Multiply, Store, idle_jobs, reduce_tiles
from mercer._operators.cpu.tiles import Plan, Workspace
from mercer._operators.embedded import Embedded
from mercer._operators.formula import Diagonal, Quantity
from mercer._operators.operator import Operator
from mercer._runtime import costs
from mercer._runtime.batches import batches
from mercer._runtime.compiler import frozen
from mercer._runtime.memory import aligned
from mercer._runtime.target import STRIP_BYTES, TILE_ROWS
from mercer._runtime.threads import together

# An uninterruptible call has at least this many strips, so that every thread gets some.
_STRIPS_PER_CALL = 16
# The float32 error is measured among this many of the longest patterns, where it is worst.
_ERROR_SAMPLE = 64
# With more dense outputs than this, the product matters more than the kernel, and BLAS does it.
_MANY_OUTPUTS = 64


class Side:
    """One set of patterns, laid out for a list of terms in one precision."""

    def __init__(self, data: Embedded, program: Program, terms: list[Term], dtype: type) -> None:
        self.data = data
        self.matrices: list[Matrix] = []
        self.norms: list[np.ndarray] = []
        for leaf, term in zip(program.leaves, terms, strict=True):
            if isinstance(leaf, Diagonal):
                self.matrices.append(np.empty((data.count, 0)))
                self.norms.append(data.diagonal_of(leaf))
            else:
                X = layout.arrange(given := data.matrices[id(leaf)], term)
                self.matrices.append(X)
                # Summed as X is now stored, so that dense and sparse input give the same bits.
                self.norms.append(data.norms[id(leaf)] if X is given else squared_norms(X))
        self.stored = layout.stack(terms, self.matrices, self.norms, dtype)
        self.longest = [
            int(np.diff(X.indptr).max(initial=0)) if term.is_sparse else X.shape[1]
            for term, X in zip(terms, self.matrices, strict=True)
        ]


class TiledOperator(Operator):
    """Evaluates a program tile by tile, on all allowed threads.

    The formula must be symmetric, because blocks stream the rows and products the columns.
    """

    def __init__(self, program: Program, data: Embedded) -> None:
        super().__init__(data.count, data.count)
        self.program = program
        self.terms = [_exact_term(leaf, data) for leaf in program.leaves]
        self._twin: list[Self | None] = []  # Made on demand, and shared with every `take`.
        side = Side(data, program, self.terms, np.float64)
        self._bind(side, side)

    def _bind(self, row_side: Side, col_side: Side) -> None:
        """Lay out the strip and the slots so that either side can be the packed one."""
        self.row_side, self.col_side = row_side, col_side
        self.lanes = STRIP_BYTES // np.dtype(self.dtype).itemsize
        table, strip, slots = [], 0, 0
        for t, term in enumerate(self.terms):
            width = max(row_side.matrices[t].shape[1], col_side.matrices[t].shape[1])
            longest = max(row_side.longest[t], col_side.longest[t])
            table.append((term.method, term.is_sparse, width, strip, slots))
            strip += self.lanes * (2 + min(width, self.lanes * longest))
            slots += width * term.is_sparse
        self._sizes = strip, slots
        self.plan = Plan(
            np.array(table, np.int64),
            self.program.instructions,
            self.program.constants.astype(self.dtype),
        )
        steps: float = costs.INSTRUCTION * len(self.program.instructions)
        for term, X, Z in zip(self.terms, row_side.matrices, col_side.matrices, strict=True):
            entries = Z.size / max(Z.shape[0], 1)
            if term.is_merged:
                entries = costs.MERGE * (entries + X.size / max(X.shape[0], 1))
            steps += entries
        self.cost = self._tile_cost = steps

    def against(self, queries: Patterns) -> Self:
        other, stored = copy.copy(self), self.col_side
        data = stored.data.queries(queries)
        stay = [
            isinstance(leaf, Quantity) and layout.must_stay_sparse(data.matrices[id(leaf)], term)
            for leaf, term in zip(self.program.leaves, self.terms, strict=True)
        ]
        if any(stay):  # Then it is the stored patterns that change their layout.
            pairs = zip(self.terms, stay, strict=True)
            other.terms = [term._replace(is_sparse=term.is_sparse or it) for term, it in pairs]
            stored = Side(stored.data, self.program, other.terms, self.dtype)
        other._bind(Side(data, self.program, other.terms, self.dtype), stored)
        other._rows, other._twin = np.arange(data.count), [None]
        return other

    def rough(self) -> Self:
        if not self._twin:
            with np.errstate(over="ignore", invalid="ignore"):
                self._twin.append(self._make_twin())
        if self._twin[0] is None:
            return self
        twin = copy.copy(self._twin[0])
        twin._rows, twin._cols = self._rows, self._cols
        return twin

    def _make_twin(self) -> Self | None:
        side = self.col_side
        parts = zip(self.program.leaves, side.matrices, side.norms, self.terms, strict=True)
        terms: list[Any] = [
            layout.rough_term(leaf, X, norms, term) if isinstance(leaf, Quantity) else term
            for leaf, X, norms, term in parts
        ]
        if any(term is None for term in terms):
            return None
        side = copy.copy(side)
        side.stored = layout.stack(terms, side.matrices, side.norms, np.float32)
        twin = self._in_float32(terms, side)
        longest = np.argsort(side.stored.norms[:, :-1].sum(axis=0))[-_ERROR_SAMPLE:]
        exact = self._block(longest, longest)
        seen = np.abs(twin._block(longest, longest) - exact).max()
        twin.error = float(seen + np.finfo(np.float32).eps * np.abs(side.data.diag).max())
        return twin if twin.error < 1e-3 * np.abs(exact).max() else None

    def _in_float32(self, terms: list[Term], side: Side) -> Self:
        twin = copy.copy(self)
        twin.dtype, twin.terms, twin._twin = np.float32, terms, [None]
        twin._bind(side, side)
        return twin

    def workspace(self) -> Workspace:
        """Scratch memory for one thread."""
        strip, slots = self._sizes
        tile = TILE_ROWS * self.lanes
        memory = aligned(strip + self.program.tiles * tile, self.dtype)
        memory[strip:] = 0.0  # Idle lanes must not hold denormals, which are slow.
        tiles = memory[strip:].reshape(-1, tile)
        return Workspace(memory[:strip], np.zeros(slots, np.uint32), tiles)

    def spread(self, streamed: int, packed: int, work: Callable[[np.ndarray], None]) -> None:
        """Call `work(counter)` on as many threads as a job of this size can keep busy."""
        threads = min(-(-packed // self.lanes), int(streamed * packed * self.cost / costs.THREAD))
        together(functools.partial(work, np.zeros(1, np.int64)), threads)

    def _batch_size(self, others: int) -> int:
        """How many patterns may meet `others` in one uninterruptible call."""
        return max(int(costs.CALL / (max(others, 1) * max(self._tile_cost, 1))), 1)

    def _diag(self) -> np.ndarray:
        return self.row_side.data.diag

    def _block_into(
        self, out: np.ndarray, slots: np.ndarray, rows: np.ndarray, cols: np.ndarray
    ) -> None:
        streamed, packed = self.row_side.stored, self.col_side.stored

        def work(part: slice, counter: np.ndarray) -> None:
            job = self.plan, streamed, rows[part], packed, cols, self.workspace(), counter
            reduce_tiles(*job, Store(out, slots[part]), idle_jobs(self.dtype)[1])

        for part in batches(len(rows), self._batch_size(len(cols))):
            self.spread(part.stop - part.start, len(cols), functools.partial(work, part))

    def _matmul(self, coef: Matrix, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        if not sparse.issparse(coef) and coef.size > _MANY_OUTPUTS * len(coef):
            return super()._matmul(coef.astype(self.dtype, copy=False), rows, cols)
        # A call must have strips enough for all threads, so it may not get all the columns.
        if len(cols) > (most := self._batch_size(min(len(rows), _STRIPS_PER_CALL * self.lanes))):
            parts = batches(len(cols), most)
            return functools.reduce(np.add, (self._multiply(coef[p], rows, cols[p]) for p in parts))
        return self._multiply(coef, rows, cols)

    def _multiply(self, coef: Matrix, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        streamed, packed = self.col_side.stored, self.row_side.stored
        compressed = _compress(coef, self.dtype)
        outputs = len(compressed[0]) - 1
        out = np.empty((len(rows), outputs))

        def work(part: slice, counter: np.ndarray) -> None:
            job = self.plan, streamed, cols, packed, rows[part], self.workspace(), counter
            scratch = np.empty(outputs, np.int64), np.zeros(outputs * self.lanes)
            reduce_tiles(*job, idle_jobs(self.dtype)[0], Multiply(*compressed, *scratch, out[part]))

        for part in batches(len(rows), self._batch_size(len(cols))):
            self.spread(len(cols), part.stop - part.start, functools.partial(work, part))
        return out.reshape(len(rows), *coef.shape[1:])


def _exact_term(leaf: Quantity | Diagonal, data: Embedded) -> Term:
    if isinstance(leaf, Diagonal):
        return Term(quantities.OF_PACKED if leaf.side else quantities.OF_STREAMED)
    return layout.exact_term(leaf, data.matrices[id(leaf)], data.norms[id(leaf)])


def _compress(coef: Matrix, dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if sparse.issparse(coef):
        coef = coef.tocsc()
        coef.sort_indices()
        starts, rows, values = coef.indptr, coef.indices, coef.data
    else:
        count = len(coef)
        starts, values = np.arange(0, coef.size + 1, count), coef.T.reshape(-1)
        rows = np.arange(count, dtype=np.int32)
        rows = rows if coef.ndim == 1 else np.tile(rows, coef.shape[1])
    return frozen(starts, np.int64), frozen(rows, np.int32), frozen(values, dtype)
