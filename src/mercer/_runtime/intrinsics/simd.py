"""A vector type for compiled code, with arithmetic that maps one to one onto LLVM instructions.

A vector is one register, panel or strip wide, and LLVM splits it over the host's registers. Scalars
in an expression are broadcast. Offsets count elements from the start of a C-ordered array, and
are checked only in a build for debugging.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from numpy.lib.mixins import NDArrayOperatorsMixin

from mercer._runtime.compiler import Step, cgutils, intrinsic, ir, types, vectors
from mercer._runtime.target import PANEL_BYTES, REGISTER_BYTES, STRIP_BYTES

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder as Builder
    from llvmlite.ir import Value
    from numba.core.base import BaseContext as Target
    from numba.core.types import Type
    from numba.core.typing import Context, Signature

#: An intrinsic's types, and the generator of its code.
Intrinsic = tuple[object, Callable] | None


class Vector(NDArrayOperatorsMixin):
    """How annotations name a value of `VectorType`, which has the operators of an array."""


def _bits(vector: Value) -> int:
    return 32 if isinstance(vector.type.element, ir.FloatType) else 64


def llvm(builder: Builder, name: str, *values: Value) -> Value:
    """Call one of LLVM's own functions of vectors."""
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    name = f"llvm.{name}.v{kind.count}f{_bits(values[0])}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def address_of(context: Target, builder: Builder, kind: Type, values: tuple, to: ir.Type) -> Value:
    """A pointer to the elements that an intrinsic's first two arguments name, as a value `to`."""
    array, offset = context.make_array(kind)(context, builder, values[0]), values[1]
    if context.enable_boundscheck:
        last = builder.add(offset, offset.type(getattr(to, "count", 1) - 1))
        for index in offset, last:
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), to.as_pointer())


def _accessors(size: int) -> tuple[Step, Step, Step]:
    """`lanes(array)`, `load(array, offset)` and `fill(array, value)` for `size`-byte vectors."""

    def vector_of(array: types.Array) -> vectors.VectorType:
        return vectors.VectorType(array.dtype, 8 * size // array.dtype.bitwidth)

    def lanes(_: Context, array: Type) -> Intrinsic:
        count = vector_of(array).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)

    def load(_: Context, array: Type, offset: Type) -> Intrinsic:
        def generate(
            context: Target, builder: Builder, signature: Signature, values: tuple
        ) -> Value:
            kind = context.get_value_type(signature.return_type)
            return builder.load(address_of(context, builder, array, values, kind), align=1)

        return vector_of(array)(array, types.intp), generate

    def fill(_: Context, array: Type, value: Type) -> Intrinsic:
        def generate(
            context: Target, builder: Builder, signature: Signature, values: tuple
        ) -> Value:
            return vectors.widen(context, builder, values[1], value, signature.return_type)

        return vector_of(array)(array, value), generate

    return intrinsic(lanes), intrinsic(load), intrinsic(fill)


panel_lanes, load_panel, fill_panel = _accessors(PANEL_BYTES)
strip_lanes, load_strip, fill_strip = _accessors(STRIP_BYTES)
half_lanes, load_half, _ = _accessors(STRIP_BYTES // 2)
register_lanes, load_register, fill_register = _accessors(REGISTER_BYTES)


@intrinsic
def load_like(_: Context, model: Type, array: Type, offset: Type) -> Intrinsic:
    """A vector as wide as `model`."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        return builder.load(
            address_of(context, builder, array, values[1:], values[0].type), align=1
        )

    return model(model, array, types.intp), generate


@intrinsic
def peek(_: Context, array: Type, offset: Type) -> Intrinsic:
    """One element, without the test for a negative index that `array[offset]` pays for."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        kind = context.get_value_type(array.dtype)
        return builder.load(address_of(context, builder, array, values, kind))

    return array.dtype(array, types.intp), generate


@intrinsic
def store(_: Context, array: Type, offset: Type, value: Type) -> Intrinsic:
    """Write a vector, or a scalar of the array's type, at `offset`."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> None:
        address = address_of(context, builder, array, values, values[2].type)
        builder.store(values[2], address, align=1)

    kind = value if isinstance(value, vectors.VectorType) else array.dtype
    return types.void(array, types.intp, kind), generate


@intrinsic
def as_table(_: Context, array: Type, rows: Type, columns: Type) -> Intrinsic:
    """The first elements of a flat array, as a matrix of this shape."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        flat = context.make_array(array)(context, builder, values[0])
        table = context.make_array(signature.return_type)(context, builder)
        strides = [builder.mul(values[2], flat.itemsize), flat.itemsize]
        vectors.populate_array(table, flat.data, list(values[1:]), strides, flat.itemsize, None)
        return table._getvalue()

    return array.copy(ndim=2)(array, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Context, array: Type, offset: Type) -> Intrinsic:
    """Ask for the cache line at `offset`, which need not lie within the array."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> None:
        data, i32 = context.make_array(array)(context, builder, values[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [values[1]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, i32(0), i32(2), i32(1)])

    return types.void(array, types.intp), generate


@intrinsic
def accumulate(_: Context, sums: Type, offset: Type, vector: Type) -> Intrinsic:
    """Add a vector of either precision to the float64 `sums` at `offset`."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> None:
        kind = ir.VectorType(ir.DoubleType(), vector.lanes)
        term = values[2] if values[2].type == kind else builder.fpext(values[2], kind)
        address = address_of(context, builder, sums, values, kind)
        builder.store(builder.fadd(builder.load(address, align=1), term), address, align=1)

    return types.void(sums, types.intp, vector), generate


@intrinsic
def claim(_: Context, counter: Type) -> Intrinsic:
    """Atomically take the next number from `counter[0]`, which threads share."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        data = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", data, ir.IntType(64)(1), "monotonic")

    return types.int64(counter), generate


@intrinsic
def fma(_: Context, a: Type, b: Type, c: Type) -> Intrinsic:
    """a * b + c, fused where the CPU can."""
    emit = vectors.lanewise(lambda builder, *values: llvm(builder, "fmuladd", *values))
    return vectors.among(a, b, c)(a, b, c), emit


@intrinsic
def absolute(_: Context, x: Type) -> Intrinsic:
    """|x| in each lane."""
    return x(x), vectors.lanewise(lambda builder, value: llvm(builder, "fabs", value))


@intrinsic
def sqrt(_: Context, x: Type) -> Intrinsic:
    """The square root of each lane."""
    return x(x), vectors.lanewise(lambda builder, value: llvm(builder, "sqrt", value))


@intrinsic
def where(_: Context, flags: Type, a: Type, b: Type) -> Intrinsic:
    """`a` in the flagged lanes and `b` in the others."""
    return vectors.among(a, b)(flags, a, b), vectors.lanewise(ir.IRBuilder.select)


def clamp(builder: Builder, beyond: str, x: Value, limit: Value) -> Value:
    """`limit` where it is `beyond` x, which is ">" or "<", and x elsewhere."""
    return builder.select(builder.fcmp_ordered(beyond, limit, x), limit, x)


@intrinsic
def at_least(_: Context, x: Type, floor: Type) -> Intrinsic:
    """The larger of the two in each lane. A NaN in `x` stays."""
    return x(x, floor), vectors.lanewise(lambda builder, *values: clamp(builder, ">", *values))


@intrinsic
def at_most(_: Context, x: Type, ceiling: Type) -> Intrinsic:
    """The smaller of the two in each lane. A NaN in `x` stays."""
    return x(x, ceiling), vectors.lanewise(lambda builder, *values: clamp(builder, "<", *values))


def _across_lanes(combine: Callable[..., Value]) -> Callable[..., Value]:
    def emit(builder: Builder, value: Value) -> Value:
        while (half := value.type.count // 2) > 0:
            kind = ir.VectorType(ir.IntType(32), half)
            halves = (kind(list(range(first, first + half))) for first in (0, half))
            value = combine(builder, *(builder.shuffle_vector(value, value, h) for h in halves))
        return builder.extract_element(value, ir.IntType(32)(0))

    return vectors.lanewise(emit)


@intrinsic
def largest(_: Context, x: Type) -> Intrinsic:
    """The largest lane, as a scalar."""
    return x.dtype(x), _across_lanes(lambda builder, *halves: clamp(builder, ">", *halves))


@intrinsic
def lane_sum(_: Context, x: Type) -> Intrinsic:
    """The sum of the lanes, as a scalar."""
    return x.dtype(x), _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def bitmask(_: Context, flags: Type) -> Intrinsic:
    """Up to 64 flags as the bits of an integer, lane 0 lowest."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(flags.lanes)), ir.IntType(64))

    return types.uint64(flags), generate


@intrinsic
def lowest_bit(_: Context, bits: Type) -> Intrinsic:
    """The position of the lowest bit that is set."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.uint64), generate
