"""What compiled code needs to work with other threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from mercer._runtime.compiler import intrinsic, ir, types
from mercer._runtime.intrinsics.simd import Intrinsic, address_of

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder as Builder
    from llvmlite.ir import Value
    from numba.core.base import BaseContext as Target
    from numba.core.types import Type
    from numba.core.typing import Context, Signature


@intrinsic
def call(_: Context, address: Type, first: Type, second: Type) -> Intrinsic:
    """Run a C function that takes two integers or fewer, and may return one."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def exchange(_: Context, board: Type, offset: Type, value: Type) -> Intrinsic:
    """Atomically put `value` in an array that threads share, and return what was there."""
    return types.int64(board, types.intp, types.int64), _atomic("xchg")


@intrinsic
def add(_: Context, board: Type, offset: Type, value: Type) -> Intrinsic:
    """Atomically add `value` in an array that threads share, and return what was there."""
    return types.int64(board, types.intp, types.int64), _atomic("add")


def _atomic(operation: str) -> Callable[..., Value]:
    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        address = address_of(context, builder, signature.args[0], values, ir.IntType(64))
        return builder.atomic_rmw(operation, address, values[2], "seq_cst")

    return generate
