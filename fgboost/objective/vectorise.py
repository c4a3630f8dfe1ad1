"""Rewrite a finished derivative so that XLA computes many rows per instruction on a CPU.

Two things stop it. A loss sees (rows, outputs), so neighbouring rows lie apart. And a float64
logarithm is a call to the C library, which also holds up all that is fused with it.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "square", "sqrt"),
    *("rsqrt", "pow", "integer_pow", "exp", "expm1", "log", "log1p", "logistic", "tanh", "erf"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "is_finite", "select_n", "copy"),
    *("convert_element_type", "stop_gradient"),
}
_REDUCTIONS = {"reduce_sum": jnp.add, "reduce_max": jnp.maximum, "reduce_min": jnp.minimum}
_FOLD = 8


class _Value(NamedTuple):
    array: Array
    is_transposed: bool = False

    def held(self, transposed: bool) -> Array:
        return jnp.transpose(self.array) if transposed != self.is_transposed else self.array


def vectorised(function: Callable, n_rows: int) -> Callable:
    """The same function of arrays, which can no longer be differentiated by custom rules."""

    def rewritten(*args: object) -> object:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        given = [_Value(array) for array in (*closed.consts, *jax.tree.leaves(args))]
        results = [value.held(False) for value in _evaluate(closed.jaxpr, given, n_rows)]
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _evaluate(jaxpr: Jaxpr, given: Sequence[_Value], n_rows: int) -> list[_Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Var | Literal) -> _Value:
        return _Value(atom.val) if isinstance(atom, Literal) else known[atom]

    for eqn in jaxpr.eqns:
        known.update(
            zip(eqn.outvars, _apply(eqn, list(map(read, eqn.invars)), n_rows), strict=True)
        )
    return list(map(read, jaxpr.outvars))


def _apply(eqn: JaxprEqn, given: list[_Value], n_rows: int) -> list[_Value]:
    name, params, first = eqn.primitive.name, eqn.params, given[0] if given else None
    if name in _CALLS:
        closed = params[_CALLS[name]]
        constants = map(_Value, getattr(closed, "consts", ()))
        return _evaluate(getattr(closed, "jaxpr", closed), [*constants, *given], n_rows)
    shape: tuple[int, ...] = getattr(eqn.outvars[0].aval, "shape", ()) if eqn.outvars else ()
    has_rows_first = len(shape) == 2 and shape[0] == n_rows
    if first and name == "transpose" and params["permutation"] == (1, 0):
        return [_Value(first.array, not first.is_transposed)]
    if first and name in _REDUCTIONS and jnp.ndim(first.array) == 2 and shape == (n_rows,):
        array = _folded(_REDUCTIONS[name], first.held(params["axes"] == (1,)))
        return [_Value(eqn.primitive.bind(array, **params | {"axes": (0,)}))]
    if name in _ELEMENTWISE:
        arrays = [value.held(has_rows_first) for value in given]
        if name in ("log", "log1p") and jnp.result_type(*arrays) == jnp.float64:
            return [_Value(log(arrays[0], plus_one=name == "log1p"), has_rows_first)]
        return [_Value(eqn.primitive.bind(*arrays, **params), has_rows_first)]
    if name == "scan":
        body = params["jaxpr"]
        function = vectorised(jaxpr_as_fun(body), n_rows)
        params = params | {"jaxpr": jax.make_jaxpr(function)(*body.in_avals)}
    arrays = [value.held(False) for value in given]
    results = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(params))
    return list(map(_Value, results if eqn.primitive.multiple_results else [results]))


def _folded(combine: Callable[[Array, Array], Array], array: Array) -> Array:
    """Fewer rows with the same reduction. XLA vectorises one over a few rows, but not over many."""
    while len(array) > 2 * _FOLD:
        size = len(array) // _FOLD
        parts = [array[k * size : (k + 1) * size] for k in range(_FOLD)]
        array = lax.optimization_barrier(
            jnp.vstack([reduce(combine, parts), array[_FOLD * size :]])
        )
    return array


def log(x: Array, plus_one: bool = False) -> Array:
    """log x = k log 2 + 2 artanh s, where x = 2ᵏ(1 + f) and s = f / (2 + f). To about 3e-16."""
    whole = 1 + x if plus_one else x
    bits = lax.bitcast_convert_type(whole, jnp.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # counted from √½
    f = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1
    f = lax.select(exponent == 0, x, f) if plus_one else f
    s = f / (2 + f)
    square, series = s * s, jnp.full_like(s, 2 / 21)
    for power in range(19, 1, -2):
        series = series * square + 2 / power
    value = exponent.astype(jnp.int32) * math.log(2) + (f - s * (f - series * square))
    special = jnp.where(whole == 0, -jnp.inf, jnp.where(whole > 0, jnp.inf, jnp.nan))
    return jnp.where((whole > 0) & (whole < jnp.inf), value, special)
