"""The few machine instructions that Numba has no word for. Indices count flat elements."""

import sys
from collections.abc import Callable

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Array, Type, UniTuple
from numba.core.typing import Context, Signature

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
# Numba's type hints count the typing context as an argument of the call, which it is not.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic
Overload = tuple[Signature, Callable]  # the types of a call, and what emits its code

yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def at_element(emit: Callable[..., ir.Value | None]) -> Callable:
    """Generate a call `f(array, index, *rest)` by `emit(builder, address of element, *rest)`."""

    def lower(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: tuple) -> ir.Value:
        data = context.make_array(sig.args[0])(context, builder, args[0]).data
        return emit(builder, builder.gep(data, [args[1]]), *args[2:])

    return lower


def repeated(builder: ir.IRBuilder, value: ir.Value, count: int) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, count)([0] * count))


def _add_vector(builder: ir.IRBuilder, address: ir.Value, values: ir.Value) -> None:
    kind = ir.VectorType(values.type.element, values.type.count)
    address, lanes = builder.bitcast(address, kind.as_pointer()), kind(ir.Undefined)
    for lane in range(kind.count):
        lanes = builder.insert_element(lanes, builder.extract_value(values, lane), _INT32(lane))
    add = builder.add if isinstance(kind.element, ir.IntType) else builder.fadd
    builder.store(add(builder.load(address, align=8), lanes), address, align=8)


@intrinsic
def add_lanes(_: Context, array: Array, index: Type, values: UniTuple) -> Overload:
    """Add a tuple of values to as many neighbouring elements, in one instruction."""
    return types.void(array, types.uint64, UniTuple(array.dtype, len(values))), at_element(
        _add_vector
    )


def row_adder(most: int, spacing: int) -> Callable:
    """Makes `add_row(codes, start, width, table, values)`, for widths from 1 to `most`.

    For each j below `width`, it adds the values at `table[j * spacing + 2 * codes[start + j]]`.
    The loop is written out in full and entered by one jump, which LLVM will not do by itself.
    """

    @intrinsic
    def add_row(
        _: Context, codes: Array, start: Type, width: Type, table: Array, values: UniTuple
    ) -> Overload:
        def emit(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: tuple) -> None:
            row = builder.gep(context.make_array(codes)(context, builder, args[0]).data, [args[1]])
            cells = context.make_array(table)(context, builder, args[3]).data
            blocks = [builder.append_basic_block() for _ in range(most + 1)]
            entry = builder.switch(args[2], blocks[0])
            for j in range(most):
                entry.add_case(_INT64(j + 1), blocks[j + 1])
                builder.position_at_end(blocks[j + 1])
                code = builder.zext(builder.load(builder.gep(row, [_INT64(j)])), _INT64)
                index = builder.add(builder.add(code, code), _INT64(j * spacing))
                _add_vector(builder, builder.gep(cells, [index]), args[4])
                builder.branch(blocks[j])
            builder.position_at_end(blocks[0])

        lanes = UniTuple(table.dtype, len(values))
        return types.void(codes, types.uint64, types.uint64, table, lanes), emit

    return add_row


@intrinsic
def count_below(_: Context, array: Array, index: Type, value: Type) -> Overload:
    """How many of 16 neighbouring float64 elements are below `value`."""

    def emit(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
        sixteen = ir.VectorType(ir.DoubleType(), 16)
        elements = builder.load(builder.bitcast(address, sixteen.as_pointer()), align=8)
        is_below = builder.fcmp_ordered("<", elements, repeated(builder, value, 16))
        return builder.zext(builder.ctpop(builder.bitcast(is_below, ir.IntType(16))), _INT64)

    return types.int64(array, types.int64, types.float64), at_element(emit)


@intrinsic
def prefetch(_: Context, array: Array, index: Type) -> Overload:
    """Start loading an element into the cache. Every index is safe."""

    def emit(builder: ir.IRBuilder, address: ir.Value) -> None:
        address = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.uint64), at_element(emit)


@intrinsic
def atomic_load(_: Context, array: Array, index: Type) -> Overload:
    """Read an int64 that other threads write."""
    emit = at_element(lambda builder, address: builder.load_atomic(address, "seq_cst", 8))
    return types.int64(array, types.int64), emit


@intrinsic
def atomic_add(_: Context, array: Array, index: Type, value: Type) -> Overload:
    """Add to an int64 that other threads use, and return what it held."""
    emit = at_element(lambda builder, *operands: builder.atomic_rmw("add", *operands, "seq_cst"))
    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def atomic_replace(_: Context, array: Array, index: Type, expected: Type, value: Type) -> Overload:
    """Write an int64 only if it still holds `expected`, and say whether it did."""

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        return builder.extract_value(builder.cmpxchg(*operands, "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), at_element(emit)
