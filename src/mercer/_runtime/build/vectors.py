"""Numba's type for a SIMD vector, and its operators."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import types
from numba.core.base import BaseContext as Target
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array as populate_array


class VectorType(types.Type):
    """`lanes` floats side by side, or as many flags from a comparison."""

    def __init__(self, dtype: Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def widen(context: Target, builder: Builder, value: Value, kind: Type, vector: VectorType) -> Value:
    """Broadcast a scalar to `vector`. A vector passes through."""
    if isinstance(kind, VectorType):
        return value
    scalar = context.cast(builder, value, kind, vector.dtype)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    return builder.shuffle_vector(first, blank, lane_zero)


def among(*kinds: Type) -> Any:
    """The first of these types that is a vector of floats, or None."""
    return next((k for k in kinds if isinstance(k, VectorType) and k.dtype != types.boolean), None)


def lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Turn `emit(builder, *vectors)` into a Numba code generator that also takes scalars."""

    def generate(context: Target, builder: Builder, signature: Signature, values: tuple) -> Value:
        vector = among(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(widen(context, builder, *pair, vector) for pair in pairs))

    return generate


def _define(symbol: Any, emit: Callable[..., Any], *, flags: bool = False) -> None:
    def result(a: Any, b: Any) -> Any:
        vector = among(a, b)
        return VectorType(types.boolean, vector.lanes) if vector and flags else vector

    type_callable(symbol)(lambda _: result)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(symbol, *kinds)(lanewise(emit))


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), flags=True)
_define(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), flags=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), flags=True)
