"""A formula as instructions for a tile: their translation, and their compiled interpreter.

It runs a whole tile per instruction, so its overhead is negligible and a new kernel needs no
compilation.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mercer._operators.formula import Call, Diagonal, Formula, Quantity
from mercer._runtime.compiler import inlined
from mercer._runtime.intrinsics import simd
from mercer._runtime.intrinsics.elementary import exp2, log2, sine

# An instruction is (operation, target, x, y) with constants (a, b), and computes from u = a x + b:
# u + y, u y, u, 1 / u, sqrt(u), 2^u, log2(u) or sin(2 pi u).
ADD, MULTIPLY, COPY, RECIPROCAL, SQRT, EXP2, LOG2, SINE = range(8)

_LOG2_E = 1 / math.log(2)


class Program(NamedTuple):
    """The leaves of a formula, which fill the first tiles, and what to do with them."""

    leaves: list[Quantity | Diagonal]
    instructions: np.ndarray
    constants: np.ndarray
    tiles: int


class _Scaled(NamedTuple):
    """a v + b, for the numbered value v. The next instruction does the scaling and shifting."""

    v: int
    a: float = 1.0
    b: float = 0.0

    def affine(self, a: float, b: float = 0.0) -> "_Scaled":
        return _Scaled(self.v, a * self.a, a * self.b + b)


class _Untranslatable(Exception):
    pass


def translate(formula: Formula) -> Program | None:
    """The program for `formula`, or None if it needs something that the interpreter lacks."""
    writer = _Writer()
    try:
        result = writer.plain(writer.value(formula))
    except _Untranslatable:
        return None
    return writer.allocate(result)[0]


def translate_all(
    formulas: Sequence[Formula | float], first: Sequence[Quantity]
) -> tuple[Program, list[int]] | None:
    """One program for several formulas, and the tile of each. Its leaves begin with `first`."""
    writer = _Writer()
    try:
        values = [writer.value(formula) for formula in (*first, *formulas)]
    except _Untranslatable:
        return None
    results = [writer.emit(COPY, value).v for value in values[len(first) :]]
    program, tiles = writer.allocate(None)
    return program, [tiles[result] for result in results]


class _Writer:
    """Numbers each leaf and each result, then assigns tiles to the numbers."""

    def __init__(self) -> None:
        self.known: dict[int, _Scaled] = {}
        self.leaves: dict[int, Quantity | Diagonal] = {}
        self.lines: dict[int, tuple[int, _Scaled, int]] = {}

    def _number(self) -> int:
        return len(self.leaves) + len(self.lines)

    def emit(self, operation: int, x: _Scaled, y: _Scaled | None = None) -> _Scaled:
        other = x.v if y is None else self.plain(y)
        self.lines[number := self._number()] = operation, x, other
        return _Scaled(number)

    def plain(self, x: _Scaled) -> int:
        """The number of a value that equals x with no scaling or shifting left to do."""
        return x.v if (x.a, x.b) == (1, 0) else self.emit(COPY, x).v

    def value(self, node: Formula | float) -> Any:
        if isinstance(node, float):
            return float(node)
        if id(node) not in self.known:
            if isinstance(node, Quantity | Diagonal):
                self.leaves[number := self._number()] = node
                self.known[id(node)] = _Scaled(number)
            elif isinstance(node, Call):
                self.known[id(node)] = self.call(node.function, *map(self.value, node.arguments))
            else:
                raise _Untranslatable
        return self.known[id(node)]

    def call(self, function: Any, x: Any, y: Any = None) -> _Scaled:
        if function in (np.add, np.multiply) and isinstance(x, float):
            x, y = y, x
        number = isinstance(y, float)
        match function:
            case np.add:
                return x.affine(1, y) if number else self.emit(ADD, x, y)
            case np.multiply:
                return x.affine(y) if number else self.emit(MULTIPLY, x, y)
            case np.subtract:
                return self.call(np.add, x, -y if number else y.affine(-1))
            case np.divide:
                return self.call(np.multiply, x, 1 / y if number else self.emit(RECIPROCAL, y))
            case np.negative:
                return x.affine(-1)
            case np.sqrt:
                return self.emit(SQRT, x)
            case np.exp:
                return self.emit(EXP2, x.affine(_LOG2_E))
            case np.log:
                return self.emit(LOG2, x).affine(1 / _LOG2_E)
            case np.tanh:  # 1 - 2 / (e^2x + 1)
                growth = self.emit(EXP2, x.affine(2 * _LOG2_E))
                return self.emit(RECIPROCAL, growth.affine(1, 1)).affine(-2, 1)
            case np.sin | np.cos:
                phase = 0.25 if function is np.cos else 0.0  # In turns.
                return self.emit(SINE, x.affine(1 / math.tau, phase))
            case np.square:
                return self.power(x, 2.0)
            case np.power if number:
                return self.power(x, y)
        raise _Untranslatable

    def power(self, x: _Scaled, exponent: float) -> _Scaled:
        if not exponent.is_integer():
            return self.emit(EXP2, self.emit(LOG2, x).affine(exponent))
        if exponent < 0:
            return self.emit(RECIPROCAL, self.power(x, -exponent))
        if exponent <= 1:
            return x if exponent else x.affine(0, 1)
        x = _Scaled(self.plain(x))
        half = self.power(x, exponent // 2)
        square = self.emit(MULTIPLY, half, half)
        return self.emit(MULTIPLY, square, x) if exponent % 2 else square

    def allocate(self, result: int | None) -> tuple[Program, dict[int, int]]:
        """The program, which leaves any `result` in tile 0, and the tile of each value.

        A tile is reused once its value has had its last reading, to stay within the cache.
        """
        last_read = {v: line for line, (_, x, y) in self.lines.items() for v in (x.v, y)}
        tile = {v: index for index, v in enumerate(self.leaves)}
        count, free = len(tile), set()
        instructions, constants = [], []
        for line, (operation, x, y) in self.lines.items():
            free |= {tile[v] for v in (x.v, y) if last_read[v] == line}
            tile[line] = 0 if line == result else min(free, default=count)
            free.discard(tile[line])
            count = max(count, tile[line] + 1)
            instructions.append((operation, tile[line], tile[x.v], tile[y]))
            constants.append((x.a, x.b))
        program = Program(
            list(self.leaves.values()),
            np.array(instructions, np.int64).reshape(-1, 4),
            np.array(constants, np.float64).reshape(-1, 2),
            count,
        )
        return program, tile


@inlined
def _store_logarithms(tile: np.ndarray, at: int, u: simd.Vector) -> None:
    """SIMD takes only normal numbers. Zeros, NaNs and the like go one at a time."""
    is_normal = simd.bitmask(u > 1e-37) & simd.bitmask(simd.fill_register(tile, 1e38) > u)
    if is_normal == (1 << simd.register_lanes(tile)) - 1:
        simd.store(tile, at, log2(u))
        return
    simd.store(tile, at, u)
    for lane in range(at, at + simd.register_lanes(tile)):
        tile[lane] = math.log2(tile[lane])


@inlined
def run(instructions: np.ndarray, constants: np.ndarray, tiles: np.ndarray, size: int) -> None:
    """Apply a program to the first `size` values of the tiles."""
    step = simd.panel_lanes(tiles)
    for line in range(len(instructions)):
        operation = instructions[line, 0]
        target = tiles[instructions[line, 1]]
        x, y = tiles[instructions[line, 2]], tiles[instructions[line, 3]]
        a, b = constants[line, 0], constants[line, 1]
        if operation == EXP2:
            for at in range(0, size, simd.half_lanes(tiles)):
                simd.store(target, at, exp2(simd.fma(simd.load_half(x, at), a, b)))
        elif operation == SINE:
            for at in range(0, size, simd.register_lanes(tiles)):
                simd.store(target, at, sine(simd.fma(simd.load_register(x, at), a, b)))
        elif operation == LOG2:
            for at in range(0, size, simd.register_lanes(tiles)):
                _store_logarithms(target, at, simd.fma(simd.load_register(x, at), a, b))
        else:
            for at in range(0, size, step):
                u = simd.fma(simd.load_panel(x, at), a, b)
                if operation == ADD:
                    u = u + simd.load_panel(y, at)
                elif operation == MULTIPLY:
                    u = u * simd.load_panel(y, at)
                elif operation == RECIPROCAL:
                    u = 1.0 / u
                elif operation == SQRT:
                    u = simd.sqrt(u)
                simd.store(target, at, u)
