"""Arrays that write an ONNX graph as they are computed with. The first axis holds the rows."""

import operator
from collections.abc import Callable, Sequence
from functools import partialmethod

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"


class Symbol:
    """A value in the graph. `example` has one row, and stands for its type and shape."""

    __array_ufunc__ = None  # so that NumPy leaves `array * symbol` to this class

    def __init__(self, graph: "Graph", name: str, example: np.ndarray) -> None:
        self.graph, self.name, self.example = graph, name, np.zeros_like(example)
        self.shape, self.dtype = example.shape, example.dtype

    def __array_namespace__(self) -> "Graph":
        return self.graph

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: "Symbol | tuple") -> "Symbol":
        graph = self.graph
        if isinstance(key, Symbol):
            return graph.add("Gather", self.example[key.example], self, key)
        _, columns = key
        if columns is None:
            return graph.add("Unsqueeze", self.example[key], self, np.array([1]))
        return graph.add(
            "Gather", self.example[key], self, np.arange(self.shape[1])[columns], axis=1
        )

    def astype(self, dtype: DTypeLike) -> "Symbol":
        if dtype == self.dtype:
            return self
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add("Cast", self.example.astype(dtype), self, to=kind)

    def reshape(self, _: int, width: int) -> "Symbol":
        if not width:
            return self.graph.asarray(np.zeros((1, 0)))  # which `hstack` leaves out
        return self.graph.add(
            "Reshape", self.example.reshape(1, width), self, np.array([-1, width])
        )

    def sum(self, axis: int) -> "Symbol":
        return self.graph.add(
            "ReduceSum", self.example.sum(axis), self, np.array([axis]), keepdims=0
        )

    def _unary(self, name: str, dtype: DTypeLike | None = None) -> "Symbol":
        return self.graph.add(name, self.example.astype(dtype or self.dtype), self)

    def _binary(
        self, name: str, function: Callable, other: "Operand", swap: bool = False
    ) -> "Symbol":
        pair = self.graph.alike(self, other)[:: -1 if swap else 1]
        with np.errstate(all="ignore"):
            return self.graph.add(name, function(*(x.example for x in pair)), *pair)

    round, __abs__ = partialmethod(_unary, "Round"), partialmethod(_unary, "Abs")
    __invert__ = partialmethod(_unary, "Not")
    __add__ = __radd__ = partialmethod(_binary, "Add", operator.add)
    __mul__ = __rmul__ = partialmethod(_binary, "Mul", operator.mul)
    __sub__ = partialmethod(_binary, "Sub", operator.sub)
    __rsub__ = partialmethod(_binary, "Sub", operator.sub, swap=True)
    __truediv__ = partialmethod(_binary, "Div", operator.truediv)
    __rtruediv__ = partialmethod(_binary, "Div", operator.truediv, swap=True)
    __floordiv__ = partialmethod(_binary, "Div", operator.floordiv)  # of whole numbers from 0
    __matmul__ = partialmethod(_binary, "MatMul", operator.matmul)
    __and__ = partialmethod(_binary, "And", operator.and_)
    __or__ = partialmethod(_binary, "Or", operator.or_)
    __eq__ = partialmethod(_binary, "Equal", operator.eq)  # type: ignore[assignment]
    __lt__ = partialmethod(_binary, "Less", operator.lt)
    __le__ = partialmethod(_binary, "LessOrEqual", operator.le)
    __gt__ = partialmethod(_binary, "Greater", operator.gt)
    __ge__ = partialmethod(_binary, "GreaterOrEqual", operator.ge)


Operand = Symbol | ArrayLike


class Graph:
    """Also the namespace of its symbols, with the few NumPy functions that the exports call."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._known: dict[int, tuple[object, Symbol]] = {}  # so that a table is stored once
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in taken))

    def input(self, name: str, example: np.ndarray, meaning: str) -> Symbol:
        self.inputs.append(_declared(name, example, meaning))
        return Symbol(self, name, example)

    def add(
        self, name: str, example: np.ndarray, *operands: Operand, **attributes: object
    ) -> Symbol:
        inputs, output = [self.asarray(x).name for x in operands], self._new_name()
        spare = [f"{output}_places"] * (name == "TopK")
        self.nodes.append(helper.make_node(name, inputs, [output, *spare], **attributes))  # type: ignore[arg-type]
        return Symbol(self, output, example)

    def finished(self, outputs: dict[str, Symbol]) -> onnx.ModelProto:
        taken, declared = {given.name for given in self.inputs}, []
        for name, symbol in outputs.items():
            while name in taken:
                name += "_"
            self.nodes.append(helper.make_node("Identity", [symbol.name], [name]))
            declared.append(_declared(name, symbol.example, ""))
        graph = helper.make_graph(self.nodes, "fgboost", self.inputs, declared, self.constants)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(ML, 5)]
        return helper.make_model(
            graph, opset_imports=versions, ir_version=10, producer_name="fgboost"
        )

    def asarray(self, given: Operand) -> Symbol:
        if isinstance(given, Symbol):
            return given
        if id(given) not in self._known:
            array, name = np.asarray(given), self._new_name()
            self.constants.append(numpy_helper.from_array(array, name))
            self._known[id(given)] = given, Symbol(self, name, array)
        return self._known[id(given)][1]

    def alike(self, *operands: Operand) -> list[Symbol]:
        """In the type of the first symbol among them, or else as float64."""
        dtype = next((x.dtype for x in operands if isinstance(x, Symbol)), np.dtype(float))
        return [
            x.astype(dtype) if isinstance(x, Symbol) else self.asarray(np.asarray(x, dtype))
            for x in operands
        ]

    def where(self, condition: Operand, first: Operand, second: Operand) -> Symbol:
        operands = self.asarray(condition), *self.alike(first, second)
        return self.add("Where", np.where(*(x.example for x in operands)), *operands)  # type: ignore[call-overload]

    def clip(self, x: Symbol, low: ArrayLike, high: ArrayLike) -> Symbol:
        return self.where(x < low, low, self.where(x > high, high, x))

    def hstack(self, parts: Sequence[Symbol]) -> Symbol:
        parts = [part for part in parts if part.shape[1]]
        return self.add("Concat", np.hstack([part.example for part in parts]), *parts, axis=1)

    def take_along_axis(self, x: Symbol, index: Symbol, axis: int) -> Symbol:
        return self.add("GatherElements", index.example.astype(x.dtype), x, index, axis=axis)

    def zeros_like(self, x: Symbol) -> Symbol:
        return self.where(self.isnan(x), 0.0, 0.0)

    def nan_to_num(self, x: Symbol) -> Symbol:
        return self.where(self.isnan(x), 0, x)

    def isnan(self, x: Symbol) -> Symbol:
        return x._unary("IsNaN", bool)

    def floor(self, x: Symbol) -> Symbol:
        return x._unary("Floor")

    def round(self, x: Symbol) -> Symbol:
        return x.round()

    def exp(self, x: Symbol) -> Symbol:
        return x._unary("Exp")

    def hypot(self, first: float, second: Symbol) -> Symbol:
        return (first * first + second * second)._unary("Sqrt")

    def _new_name(self) -> str:
        return f"{self._prefix}{len(self.nodes) + len(self.constants)}"


def _declared(name: str, example: np.ndarray, meaning: str) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *example.shape[1:]], meaning)
