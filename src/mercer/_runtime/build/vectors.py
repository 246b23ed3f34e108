"""What intrinsics work on: Numba's type for a SIMD vector, with its operators, and arrays."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder as Builder
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Target
from numba.core.typeconv import Conversion
from numba.core.typing import Signature
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable
from numba.np.arrayobj import populate_array


class VectorType(types.Type):
    """`lanes` floats side by side, or as many flags from a comparison."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    def can_convert_from(self, _: object, other: types.Type) -> Conversion | None:
        return Conversion.unsafe if isinstance(other, types.Number) else None


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


@lower_cast(types.Number, VectorType)
def _broadcast(
    context: Target, builder: Builder, kind: types.Type, vector: VectorType, value: Value
) -> Value:
    scalar = context.cast(builder, value, kind, vector.dtype)
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    lane_zero = ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None)
    return builder.shuffle_vector(first, blank, lane_zero)


def lanewise(*kinds: types.Type, flags: bool = False) -> Signature | None:
    """The signature of a function of vectors or scalars, which returns floats or `flags`."""
    floats = (kind for kind in kinds if isinstance(kind, VectorType) and kind.dtype != types.bool_)
    if (vector := next(floats, None)) is None:
        return None
    result = VectorType(types.boolean, vector.lanes) if flags else vector
    return result(*(kind if isinstance(kind, VectorType) else vector for kind in kinds))


def _define(symbol: Callable, emit: Callable[..., Value], *, flags: bool = False) -> None:
    type_callable(symbol)(lambda _: lambda a, b: lanewise(a, b, flags=flags))
    lower_builtin(symbol, VectorType, VectorType)(lambda _, builder, __, both: emit(builder, *both))


_define(operator.add, Builder.fadd)
_define(operator.sub, Builder.fsub)
_define(operator.mul, Builder.fmul)
_define(operator.truediv, Builder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), flags=True)
_define(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), flags=True)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), flags=True)


class Array:
    """An array as an intrinsic is given it. `kind` is Numba's type, and `element` is LLVM's."""

    def __init__(self, context: Target, builder: Builder, kind: types.Array, value: Value) -> None:
        self._context, self._builder = context, builder
        self._fields = context.make_array(kind)(context, builder, value)
        self.kind, self.element = kind, context.get_value_type(kind.dtype)

    def address(self, offset: Value, to: ir.Type, *, checked: bool = True) -> Value:
        """A pointer to the elements at `offset`, as one value of the type `to`."""
        builder, array = self._builder, self._fields
        if checked and self._context.enable_boundscheck:
            last = builder.add(offset, offset.type(getattr(to, "count", 1) - 1))
            for index in offset, last:
                cgutils.do_boundscheck(self._context, builder, index, array.nitems)
        return builder.bitcast(builder.gep(array.data, [offset]), to.as_pointer())

    def as_table(self, rows: Value, columns: Value) -> Value:
        """Its first elements, as a matrix of this shape."""
        table = self._context.make_array(self.kind.copy(ndim=2))(self._context, self._builder)
        size = self._fields.itemsize
        strides = [self._builder.mul(columns, size), size]
        populate_array(table, self._fields.data, [rows, columns], strides, size, None)
        return table._getvalue()
