"""SIMD on 16-bit integers that travel in the bits of floats, two or four to a lane.

So packed, they pass through the same loads, stores and broadcasts as any other features, and only
the arithmetic differs. Sums are 32-bit integers, one or two to a lane.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from mercer._runtime.compiler import intrinsic, ir, types, vectors
from mercer._runtime.intrinsics.simd import Intrinsic, address_of
from mercer._runtime.target import REGISTER_BYTES

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder as Builder
    from llvmlite.ir import Value
    from numba.core.base import BaseContext as Target
    from numba.core.types import Type
    from numba.core.typing import Context, Signature


def _pick(builder: Builder, first: Value, places: range, second: Value | None = None) -> Value:
    mask = ir.VectorType(ir.IntType(32), len(places))(list(places))
    return builder.shuffle_vector(first, second or first, mask)


def _integers(builder: Builder, value: Value) -> Value:
    each = 1 if isinstance(value.type.element, ir.FloatType) else 2
    return builder.bitcast(value, ir.VectorType(ir.IntType(32), each * value.type.count))


def _pair_sums(builder: Builder, value: Value) -> Value:
    return builder.add(*(_pick(builder, value, range(at, value.type.count, 2)) for at in (0, 1)))


@intrinsic
def add_products(_: Context, panel: Type, word: Type, total: Type) -> Intrinsic:
    """`total` plus the products of each lane's integers with those of `word`."""

    def emit(builder: Builder, panel: Value, word: Value, total: Value) -> Value:
        count = REGISTER_BYTES // 2  # The integers in a register.
        before = _integers(builder, total)
        kind = ir.VectorType(ir.IntType(16), 2 * before.type.count)
        factors = [builder.bitcast(x, kind) for x in (panel, word)]
        sums = []
        for at in range(0, kind.count, count):  # LLVM knows the idiom a register at a time.
            halves = (_pick(builder, x, range(at, at + count)) for x in factors)
            products = builder.mul(
                *(builder.sext(x, ir.VectorType(ir.IntType(32), count)) for x in halves)
            )
            old = _pick(builder, before, range(at // 2, (at + count) // 2))
            sums.append(builder.add(old, _pair_sums(builder, products)))
        while len(sums) > 1:
            both = range(2 * sums[0].type.count)
            sums = [_pick(builder, a, both, b) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        return builder.bitcast(sums[0], total.type)

    return total(panel, word, total), vectors.lanewise(emit)


@intrinsic
def as_floats(_: Context, total: Type) -> Intrinsic:
    """The value of each lane of a sum from `add_products`."""

    def emit(builder: Builder, total: Value) -> Value:
        sums = _integers(builder, total)
        whole = sums.type.count == total.type.count
        return builder.sitofp(sums if whole else _pair_sums(builder, sums), total.type)

    return total(total), vectors.lanewise(emit)


@intrinsic
def larger_sums(_: Context, first: Type, second: Type) -> Intrinsic:
    """The larger of two sums in each float32 lane."""

    def emit(builder: Builder, *totals: Value) -> Value:
        a, b = (_integers(builder, total) for total in totals)
        return builder.bitcast(builder.select(builder.icmp_signed(">", a, b), a, b), totals[0].type)

    return first(first, second), vectors.lanewise(emit)


@intrinsic
def reaches(_: Context, total: Type, floor: Type) -> Intrinsic:
    """Flags for the float32 lanes in which one sum is at least the other."""

    def emit(builder: Builder, *totals: Value) -> Value:
        return builder.icmp_signed(">=", *(_integers(builder, total) for total in totals))

    return vectors.VectorType(types.boolean, total.lanes)(total, floor), vectors.lanewise(emit)


@intrinsic
def store_integers(_: Context, array: Type, offset: Type, vector: Type) -> Intrinsic:
    """Write whole floats, which must fit, to an int16 array."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> None:
        kind = ir.VectorType(ir.IntType(16), vector.lanes)
        address = address_of(context, builder, array, values, kind)
        builder.store(builder.fptosi(values[2], kind), address, align=1)

    return types.void(array, types.intp, vector), generate
