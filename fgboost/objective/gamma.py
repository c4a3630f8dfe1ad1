"""A log-gamma function whose derivatives are cheap.

XLA expands the second derivative of its own into thousands of operations, which take seconds to
compile and most of a round to run. Stirling's series takes a few dozen.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn

from .vectorise import log

_SHIFT = 8  # brings x to where the series holds, by Γ(x + 1) = xΓ(x)
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6


def _stirling(x: Array) -> tuple[Array, Array, Array]:
    """log Γ and two derivatives, for x > 0, to 1e-13 (Abramowitz and Stegun, 6.1.40, 6.4.11)."""
    z = x + _SHIFT
    inverse, log_z, parts = 1 / z, log(z), [1 / (x + k) for k in range(_SHIFT)]

    def series(order: int) -> Array:
        total = jnp.zeros_like(x)
        for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
            factor = math.factorial(2 * k + order - 2) / math.factorial(2 * k)
            total = total * inverse**2 + number * factor
        return total * inverse ** (order + 1)

    shifted = math.prod((x + k) * inverse for k in range(_SHIFT))  # over z, or it would overflow
    return (
        (x - 0.5) * log_z - z + math.log(2 * math.pi) / 2 + series(0) - log(jnp.asarray(shifted)),
        log_z - inverse / 2 - series(1) - sum(parts),
        inverse + inverse**2 / 2 + series(2) + sum(part**2 for part in parts),
    )


def _reflected(x: Array, mirrored: tuple[Array, ...]) -> tuple[Array, ...]:
    angle, (value, slope, bend) = jnp.pi * (x - jnp.round(x)), mirrored
    ratio = jnp.pi / jnp.abs(jnp.sin(angle))
    negative = jnp.log(ratio) - value, slope - jnp.pi / jnp.tan(angle), ratio**2 - bend
    return tuple(jnp.where(x < 0, *pair) for pair in zip(negative, mirrored, strict=True))


@jax.jit
def log_gamma(x: Array) -> Array:
    """log|Γ(x)|, as its own Taylor polynomial: a fit needs no third derivative."""
    here = jax.lax.stop_gradient(x)
    mirrored = _stirling(jnp.where(here < 0, 1 - here, here).astype(jnp.float64))
    # A sine is slow. And a conditional is never fused, so XLA cannot copy the series to each use.
    found = jax.lax.cond((here < 0).any(), _reflected, lambda _, same: same, here, mirrored)
    value, slope, bend = (part.astype(x.dtype) for part in found)
    step, most = x - here, jnp.finfo(x.dtype).max
    return value + step * (slope.clip(-most, most) + step * bend.clip(max=most) / 2)


def with_cheap_gamma(jaxpr: Jaxpr) -> Jaxpr:
    def rewritten(eqn: JaxprEqn) -> JaxprEqn:
        if eqn.primitive.name == "lgamma":
            aval = eqn.invars[0].aval
            (call,) = jax.make_jaxpr(log_gamma)(jax.ShapeDtypeStruct(aval.shape, aval.dtype)).eqns  # type: ignore[attr-defined]
            return call.replace(invars=eqn.invars, outvars=eqn.outvars)
        if eqn.primitive.name == "jit":
            closed = eqn.params["jaxpr"]
            inner = closed.replace(jaxpr=with_cheap_gamma(closed.jaxpr))
            return eqn.replace(params=eqn.params | {"jaxpr": inner})
        return eqn

    return jaxpr.replace(eqns=list(map(rewritten, jaxpr.eqns)))
