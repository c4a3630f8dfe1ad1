"""Vectors that stay in registers, for loops that LLVM will not vectorise by itself.

They are LLVM's own, so they compile for any processor. Indices count flat elements.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import extending, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.types import Array, Integer, Type
from numba.core.typing import Context, Signature

from .intrinsics import Overload, at_element, intrinsic, repeated

WIDTH = 32


class Lanes(Type):
    """`WIDTH` whole numbers of one type."""

    def __init__(self, dtype: Type) -> None:
        self.dtype, self.vector = dtype, ir.VectorType(ir.IntType(vars(dtype)["bitwidth"]), WIDTH)
        super().__init__(f"Lanes({dtype})")


@extending.register_model(Lanes)
class _InRegisters(extending.models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _of_values(emit: Callable[..., ir.Value]) -> Callable:
    def lower(_: BaseContext, builder: ir.IRBuilder, sig: Signature, args: tuple) -> ir.Value:
        return emit(builder, *args)

    return lower


@intrinsic
def load(_: Context, array: Array, index: Type) -> Overload:
    lanes = Lanes(array.dtype)

    def emit(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.load(builder.bitcast(address, lanes.vector.as_pointer()), align=1)

    return lanes(array, types.int64), at_element(emit)


@intrinsic
def store(_: Context, array: Array, index: Type, lanes: Lanes) -> Overload:
    def emit(builder: ir.IRBuilder, address: ir.Value, values: ir.Value) -> None:
        builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)

    return types.void(array, types.int64, Lanes(array.dtype)), at_element(emit)


@intrinsic
def fill(_: Context, value: Integer) -> Overload:
    """The same value in every lane."""
    return Lanes(value)(value), _of_values(lambda builder, x: repeated(builder, x, WIDTH))


def _operator(instruction: str) -> Callable:
    @intrinsic
    def operate(_: Context, first: Lanes, second: Lanes) -> Overload:
        emit = _of_values(lambda builder, a, b: getattr(builder, instruction)(a, b))
        return first(first, first), emit

    return operate


add, subtract, both, shift_down = map(_operator, ("add", "sub", "and_", "lshr"))


def _chooser(comparison: str) -> Callable:
    @intrinsic
    def choose(_: Context, first: Lanes, second: Lanes) -> Overload:
        def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
            return builder.select(builder.icmp_unsigned(comparison, a, b), a, b)

        return first(first, first), _of_values(emit)

    return choose


lower, higher = _chooser("<"), _chooser(">")  # of unsigned numbers


@intrinsic
def add_up_to(_: Context, totals: Lanes, codes: Lanes, limits: Lanes, value: Type) -> Overload:
    """`totals + value` in the lanes whose code is at most their limit."""

    def emit(builder: ir.IRBuilder, totals: ir.Value, *operands: ir.Value) -> ir.Value:
        added = builder.add(totals, repeated(builder, operands[2], WIDTH))
        return builder.select(builder.icmp_unsigned("<=", *operands[:2]), added, totals)

    return totals(totals, codes, codes, totals.dtype), _of_values(emit)
