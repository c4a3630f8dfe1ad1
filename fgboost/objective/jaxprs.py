"""Read facts off a traced loss. Unlike a numerical probe, they hold at every prediction."""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "concatenate", "stack"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "split", "unstack"),
}
SMOOTH = _LINEAR | {  # nothing made of these has a kink
    *("mul", "div", "integer_pow", "square", "exp", "expm1", "log", "log1p", "logistic", "tanh"),
    *("sin", "cos", "erf", "lgamma", "dot_general", "convert_element_type", "pad", "jit"),
}
_SLOW = {"sort", "scan", "while", "cumsum", "lgamma"}


def fingerprint(value: object) -> Hashable:
    """Equal for programs that compute the same thing, whichever Python objects they came from."""
    if isinstance(value, ClosedJaxpr | Jaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        numbers: dict[Var, int] = {}

        def name(atom: Var | Literal) -> Hashable:
            if isinstance(atom, Literal):
                return fingerprint(np.asarray(atom.val))
            return numbers.setdefault(atom, len(numbers))

        inputs = [(name(v), v.aval.shape, v.aval.dtype) for v in (*jaxpr.constvars, *jaxpr.invars)]
        steps = [
            (eqn.primitive.name, *map(name, (*eqn.invars, *eqn.outvars)), fingerprint(eqn.params))
            for eqn in jaxpr.eqns
        ]
        constants = [fingerprint(np.asarray(const)) for const in getattr(value, "consts", ())]
        return (*inputs, *steps, *map(name, jaxpr.outvars), *constants)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        # Derivative rules are new objects in every trace; a traced gradient shows their effect.
        return tuple(fingerprint(v) for v in value.values() if not hasattr(v, "call_wrapped"))
    if isinstance(value, tuple | list):
        return tuple(map(fingerprint, value))
    return value if isinstance(value, Hashable) else repr(value)


def degrees(jaxpr: Jaxpr, of_inputs: Sequence[float]) -> list[float]:
    """Each output's degree as a polynomial, given the inputs'; infinite if it may not be one."""
    known = dict(zip(jaxpr.invars, of_inputs, strict=True))

    def degree(atom: Var | Literal) -> float:
        return 0 if isinstance(atom, Literal) else known.get(atom, 0)

    for eqn in jaxpr.eqns:
        given = [degree(atom) for atom in eqn.invars]
        if any(given) and eqn.primitive.name == "jit":
            results = degrees(eqn.params["jaxpr"].jaxpr, given)
        else:
            results = [_degree_of(eqn, given) if any(given) else 0] * len(eqn.outvars)
        known.update(zip(eqn.outvars, results, strict=True))
    return [degree(atom) for atom in jaxpr.outvars]


def _degree_of(eqn: JaxprEqn, given: list[float]) -> float:
    name = eqn.primitive.name
    if name in _LINEAR or (name == "select_n" and not given[0]):
        return max(given)
    if name in ("mul", "dot_general") or (name == "div" and not given[1]):
        return sum(given)
    if name == "convert_element_type" and eqn.params["new_dtype"] == np.float64:
        return given[0]
    power = {"square": 2, "integer_pow": eqn.params.get("y")}.get(name)
    if name == "pow" and isinstance(eqn.invars[1], Literal):
        power = float(eqn.invars[1].val)
    return given[0] * power if power and power in (1, 2) else math.inf


def _nested(eqns: list) -> Iterator[JaxprEqn]:
    for eqn in eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from _nested(inner.eqns)


def primitives(eqns: list) -> set[str]:
    return {eqn.primitive.name for eqn in _nested(eqns)}


def work(jaxpr: Jaxpr) -> int:
    """Roughly how many numbers one evaluation computes."""
    return sum(getattr(v.aval, "size", 0) for eqn in _nested(jaxpr.eqns) for v in eqn.outvars)


def hoist(jaxpr: Jaxpr) -> tuple[Jaxpr | None, Jaxpr]:
    """Split off slow work that does not depend on the first input, such as sorting by y.

    Returns `(prepare, rest)`, where `rest(first, *prepare(*others))` equals the whole.
    """
    first, *others = jaxpr.invars
    varying, fixed, moving = {first}, [], []
    for eqn in jaxpr.eqns:
        if eqn.effects or any(v in varying for v in eqn.invars if not isinstance(v, Literal)):
            varying.update(eqn.outvars)
            moving.append(eqn)
        else:
            fixed.append(eqn)
    if _SLOW.isdisjoint(primitives(fixed)):
        return None, jaxpr
    used = [atom for eqn in moving for atom in eqn.invars]
    carried = [*dict.fromkeys(v for v in used if not isinstance(v, Literal) and v not in varying)]
    prepare = jaxpr.replace(invars=others, outvars=carried, eqns=fixed, effects=frozenset())
    return prepare, jaxpr.replace(invars=[first, *carried], eqns=moving)


def segment_inputs(jaxpr: Jaxpr) -> set[int]:
    """The places of the integer inputs that say where values are scattered, as in a segment sum."""
    sources: dict[Var | Literal, set[int]] = {var: {i} for i, var in enumerate(jaxpr.invars)}
    found: set[int] = set()
    for eqn in jaxpr.eqns:
        given = [set() if isinstance(v, Literal) else sources.get(v, set()) for v in eqn.invars]
        sources.update(dict.fromkeys(eqn.outvars, set().union(*given)))
        if eqn.primitive.name.startswith("scatter"):
            found |= given[1]
        elif any(name.startswith("scatter") for name in primitives([eqn])):
            found |= set().union(*given)
    return found


def mixes_entries(jaxpr: Jaxpr) -> bool:
    mixing = "reduce", "arg", "cum", "dot", "sort", "top_k", "gather", "scatter", "random"
    return any(name.startswith(mixing) for name in primitives(jaxpr.eqns))
