"""A vector type for compiled code, with arithmetic that maps one to one onto LLVM instructions.

A vector is one register, panel or strip wide, and LLVM splits it over the host's registers. Scalars
in an expression are broadcast. Offsets count elements from the start of a C-ordered array, and
are checked only in a build for debugging.
"""

from __future__ import annotations

from collections.abc import Callable

from numpy.lib.mixins import NDArrayOperatorsMixin

from mercer._runtime.compiler import Step, intrinsic, ir, types, vectors
from mercer._runtime.target import PANEL_BYTES, REGISTER_BYTES, STRIP_BYTES

#: Declares an intrinsic whose arguments and result are vectors of one width.
lanewise = intrinsic(lambda *kinds: vectors.lanewise(*kinds))


class Vector(NDArrayOperatorsMixin):
    """How annotations name a value of `VectorType`, which has the operators of an array."""


def bit_width(vector: ir.Value) -> int:
    """The bits in each float of a vector."""
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def llvm(builder: ir.IRBuilder, name: str, *values: ir.Value) -> ir.Value:
    """Call one of LLVM's own functions of vectors."""
    kind = values[0].type
    name = f"llvm.{name}.v{kind.count}f{bit_width(values[0])}"
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), values)


def pick(builder: ir.IRBuilder, places: range, *parts: ir.Value) -> ir.Value:
    """The lanes at these places, in one vector or in two laid end to end."""
    mask = ir.VectorType(ir.IntType(32), len(places))(list(places))
    return builder.shuffle_vector(parts[0], parts[-1], mask)


def _accessors(size: int) -> tuple[Step, Step, Step]:
    """`lanes(array)`, `load(array, offset)` and `fill(array, value)` for `size`-byte vectors."""

    def vector_of(array: types.Array) -> vectors.VectorType:
        return vectors.VectorType(array.dtype, 8 * size // array.dtype.bitwidth)

    @intrinsic(lambda array: types.intp(array))
    def lanes(builder: ir.IRBuilder, array: vectors.Array) -> ir.Value:
        return ir.IntType(64)(vector_of(array.kind).lanes)

    @intrinsic(lambda array, offset: vector_of(array)(array, types.intp))
    def load(builder: ir.IRBuilder, array: vectors.Array, offset: ir.Value) -> ir.Value:
        kind = ir.VectorType(array.element, vector_of(array.kind).lanes)
        return builder.load(array.address(offset, kind), align=1)

    @intrinsic(lambda array, value: vector_of(array)(array, vector_of(array)))
    def fill(builder: ir.IRBuilder, array: vectors.Array, value: ir.Value) -> ir.Value:
        return value  # Its cast to the signature has broadcast it.

    return lanes, load, fill


panel_lanes, load_panel, fill_panel = _accessors(PANEL_BYTES)
strip_lanes, load_strip, fill_strip = _accessors(STRIP_BYTES)
half_lanes, load_half, _ = _accessors(STRIP_BYTES // 2)
register_lanes, load_register, fill_register = _accessors(REGISTER_BYTES)


@intrinsic(lambda like, x, at: like(like, x, types.intp))
def load_like(builder: ir.IRBuilder, like: ir.Value, x: vectors.Array, at: ir.Value) -> ir.Value:
    """The vector at an offset in x that is as wide as `like`."""
    return builder.load(x.address(at, like.type), align=1)


@intrinsic(lambda array, offset: array.dtype(array, types.intp))
def peek(builder: ir.IRBuilder, array: vectors.Array, offset: ir.Value) -> ir.Value:
    """One element, without the test for a negative index that `array[offset]` pays for."""
    return builder.load(array.address(offset, array.element))


def _storing(array: types.Array, offset: types.Type, value: types.Type) -> object:
    kind = value if isinstance(value, vectors.VectorType) else array.dtype
    return types.void(array, types.intp, kind)


@intrinsic(_storing)
def store(builder: ir.IRBuilder, array: vectors.Array, offset: ir.Value, value: ir.Value) -> None:
    """Write a vector, or a scalar of the array's type, at `offset`."""
    builder.store(value, array.address(offset, value.type), align=1)


@intrinsic(lambda array, rows, cols: array.copy(ndim=2)(array, types.intp, types.intp))
def as_table(_: ir.IRBuilder, array: vectors.Array, rows: ir.Value, cols: ir.Value) -> ir.Value:
    """The first elements of a flat array, as a matrix of this shape."""
    return array.as_table(rows, cols)


@intrinsic(lambda array, offset: types.void(array, types.intp))
def prefetch(builder: ir.IRBuilder, array: vectors.Array, offset: ir.Value) -> None:
    """Ask for the cache line at `offset`, which need not lie within the array."""
    address, i32 = array.address(offset, ir.IntType(8), checked=False), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [address, i32(0), i32(2), i32(1)])


@intrinsic(_storing)
def accumulate(builder: ir.IRBuilder, sums: vectors.Array, at: ir.Value, vector: ir.Value) -> None:
    """Add a vector of either precision to the float64 `sums` at an offset."""
    kind = ir.VectorType(ir.DoubleType(), vector.type.count)
    term = vector if vector.type == kind else builder.fpext(vector, kind)
    address = sums.address(at, kind)
    builder.store(builder.fadd(builder.load(address, align=1), term), address, align=1)


@intrinsic(lambda counter: types.int64(counter))
def claim(builder: ir.IRBuilder, counter: vectors.Array) -> ir.Value:
    """Atomically take the next number from `counter[0]`, which threads share."""
    word = counter.element
    return builder.atomic_rmw("add", counter.address(word(0), word), word(1), "monotonic")


@lanewise
def fma(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, fused where the CPU can."""
    return llvm(builder, "fmuladd", a, b, c)


@lanewise
def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """|x| in each lane."""
    return llvm(builder, "fabs", x)


@lanewise
def sqrt(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The square root of each lane."""
    return llvm(builder, "sqrt", x)


@lanewise
def where(builder: ir.IRBuilder, flags: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """`a` in the flagged lanes and `b` in the others."""
    return builder.select(flags, a, b)


@lanewise
def at_least(builder: ir.IRBuilder, x: ir.Value, floor: ir.Value) -> ir.Value:
    """The larger of the two in each lane. A NaN in `x` stays."""
    return builder.select(builder.fcmp_ordered(">", floor, x), floor, x)


@lanewise
def at_most(builder: ir.IRBuilder, x: ir.Value, ceiling: ir.Value) -> ir.Value:
    """The smaller of the two in each lane. A NaN in `x` stays."""
    return builder.select(builder.fcmp_ordered("<", ceiling, x), ceiling, x)


def _across_lanes(builder: ir.IRBuilder, combine: Callable[..., ir.Value], x: ir.Value) -> ir.Value:
    """Combine the two halves of a vector until one lane is left."""
    while (half := x.type.count // 2) > 0:
        low, high = pick(builder, range(half), x), pick(builder, range(half, 2 * half), x)
        x = combine(builder, low, high)
    return builder.extract_element(x, ir.IntType(32)(0))


@intrinsic(lambda x: x.dtype(x))
def largest(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The largest lane, as a scalar."""
    return _across_lanes(builder, at_least, x)


@intrinsic(lambda x: x.dtype(x))
def lane_sum(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The sum of the lanes, as a scalar."""
    return _across_lanes(builder, ir.IRBuilder.fadd, x)


@intrinsic(lambda flags: types.uint64(flags))
def bitmask(builder: ir.IRBuilder, flags: ir.Value) -> ir.Value:
    """Up to 64 flags as the bits of an integer, lane 0 lowest."""
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), ir.IntType(64))


@intrinsic(lambda bits: types.int64(types.uint64))
def lowest_bit(builder: ir.IRBuilder, bits: ir.Value) -> ir.Value:
    """The position of the lowest bit that is set."""
    return builder.cttz(bits, ir.IntType(1)(1))
