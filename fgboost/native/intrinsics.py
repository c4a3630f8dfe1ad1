"""The few machine instructions that Numba has no word for. Indices count flat elements."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT32 = ir.IntType(32)

yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(array.data, [args[1]])


@intrinsic
def add_lanes(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Add a tuple of values to as many neighbouring elements, in one instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(context.get_value_type(array.dtype), len(values))
        address = builder.bitcast(_address(context, builder, signature, args), kind.as_pointer())
        lanes = kind(ir.Undefined)
        for lane in range(len(values)):
            lanes = builder.insert_element(
                lanes, builder.extract_value(args[2], lane), _INT32(lane)
            )
        add = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        builder.store(add(builder.load(address, align=8), lanes), address, align=8)

    return types.void(array, types.uint64, types.UniTuple(array.dtype, len(values))), emit


@intrinsic
def count_below(_: Any, array: Any, index: Any, value: Any) -> Any:
    """How many of 16 neighbouring float64 elements are below `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sixteen = ir.VectorType(ir.DoubleType(), 16)
        address = builder.bitcast(_address(context, builder, signature, args), sixteen.as_pointer())
        first = builder.insert_element(sixteen(ir.Undefined), args[2], _INT32(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(_INT32, 16)([0] * 16))
        is_below = builder.fcmp_ordered("<", builder.load(address, align=8), copies)
        count = builder.ctpop(builder.bitcast(is_below, ir.IntType(16)))
        return builder.zext(count, ir.IntType(64))

    return types.int64(array, types.int64, types.float64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading an element into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.uint64), emit


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    """Read an int64 that other threads write."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, args), "seq_cst", 8)

    return types.int64(array, types.int64), emit


@intrinsic
def atomic_add(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add to an int64 that other threads use, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.atomic_rmw("add", address, args[2], "seq_cst")

    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def atomic_replace(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Write an int64 only if it still holds `expected`, and say whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(address, args[2], args[3], "seq_cst"), 1)

    return types.boolean(array, types.int64, types.int64, types.int64), emit
