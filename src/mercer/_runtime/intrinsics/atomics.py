"""What compiled code needs to work with other threads."""

from __future__ import annotations

from mercer._runtime.compiler import intrinsic, ir, types, vectors


@intrinsic(lambda address, a, b: types.int64(types.int64, types.int64, types.int64))
def call(builder: ir.IRBuilder, address: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """Run a C function that takes two integers or fewer, and may return one."""
    kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
    return builder.call(builder.inttoptr(address, kind.as_pointer()), [a, b])


@intrinsic(lambda board, at, new: types.int64(board, types.intp, types.int64))
def exchange(builder: ir.IRBuilder, board: vectors.Array, at: ir.Value, new: ir.Value) -> ir.Value:
    """Atomically put a `new` value in an array that threads share, and return what was there."""
    return builder.atomic_rmw("xchg", board.address(at, new.type), new, "seq_cst")


@intrinsic(lambda board, at, value: types.int64(board, types.intp, types.int64))
def add(builder: ir.IRBuilder, board: vectors.Array, at: ir.Value, value: ir.Value) -> ir.Value:
    """Atomically add `value` in an array that threads share, and return what was there."""
    return builder.atomic_rmw("add", board.address(at, value.type), value, "seq_cst")
