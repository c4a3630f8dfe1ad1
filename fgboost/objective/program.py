"""Every derivative that training needs, compiled once per loss and shape."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache, partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr

from .gamma import with_cheap_gamma
from .hessians import split_hessian
from .jaxprs import SMOOTH, degrees, fingerprint, hoist, primitives, segment_inputs, work
from .vectorise import vectorised

_MOST_KEPT = 128
_MOST_CELLS = 2**24  # in a batch of Hessian products, each of rows × outputs
# Wider vectors, and no hand-over of short reductions to a library that is slow at them.
_WISHES: dict[str, int | str] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_LENIENT: list[tuple] = [
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.debug_nans, False),
    (jax.debug_infs, False),
    (jax.check_tracer_leaks, False),
    (jax.transfer_guard_host_to_device, None),
    (jax.transfer_guard_device_to_host, None),
]
_TINY = 2_000  # numbers computed, up to which optimising takes longer than it saves in a fit
_LARGE = 100_000  # from which rewriting for vector instructions does not


@contextmanager
def _with_settings(settings: list[tuple[Callable, object]]) -> Iterator[None]:
    with ExitStack() as stack:
        for setting, value in settings:
            stack.enter_context(setting(value))
        yield


def float64() -> AbstractContextManager:
    """JAX as fgboost needs it, whatever the user's settings are. Searches probe where a loss is
    NaN, and losses mix types and ranks as NumPy does."""
    changes = [(setting, value) for setting, value in _LENIENT if setting.value != value]
    return _with_settings([(jax.enable_x64, True), *changes]) if changes else jax.enable_x64(True)


@cache
def _compiler_options(is_tiny: bool) -> dict[str, int | str]:
    """XLA's options come and go between releases. These affect only speed."""
    options = _WISHES | ({"xla_backend_optimization_level": 0} if is_tiny else {})
    try:
        jax.jit(jnp.negative, compiler_options=options)(1.0)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


class Program:
    """A traced loss. `pred` has shape (outputs, rows); `inputs` are from `prepare`.

    Args:
        function: To be called in place of the trace, if that cannot be differentiated.
    """

    def __init__(self, jaxpr: Jaxpr, function: Callable[..., Array] | None = None) -> None:
        self.outline: Hashable = None  # the fingerprint of the trace
        self.degree = degrees(jaxpr, [1] + [0] * (len(jaxpr.invars) - 1))[0]
        self.primitives, self.segment_inputs = primitives(jaxpr.eqns), segment_inputs(jaxpr)
        self._prepare, self._rest = (None, jaxpr) if function else hoist(jaxpr)
        self._has_own_rules = any(
            n.startswith("custom_") or "callback" in n for n in self.primitives
        )
        self.is_smooth = self.primitives <= SMOOTH
        if "lgamma" in self.primitives:
            self._rest = with_cheap_gamma(self._rest)
        self._function = function or partial(_evaluate, self._rest)
        self.prepare = tuple if self._prepare is None else jax.jit(self._hoisted)
        jit = partial(jax.jit, compiler_options=_compiler_options(work(self._rest) <= _TINY))
        n_rows = getattr(jaxpr.invars[0].aval, "shape")[1]  # noqa: B009
        is_large = work(self._rest) >= _LARGE <= 50 * n_rows and jax.default_backend() == "cpu"

        def per_round(function: Callable) -> Callable:
            return jit(vectorised(function, n_rows) if is_large else function)

        self.first_order = per_round(self._first_order)
        self.second_order = per_round(partial(self._second_order, splits=False))
        self.split_second_order = per_round(partial(self._second_order, splits=True))
        self.across_kinks = per_round(self._across_kinks)
        self.shift_hessian = jit(self._shift_hessian, static_argnums=3)
        self.params_gradient = jit(self._params_gradient, static_argnums=3)

    def losses(self, pred: Array, inputs: Sequence[Array]) -> Array:
        """Each row's loss, times its weight."""
        return self._function(pred, *inputs)

    def _hoisted(self, arrays: list[Array]) -> list[Array]:
        assert self._prepare is not None
        return jax.core.eval_jaxpr(self._prepare, [], *arrays)

    def _residual(self, pred: Array, inputs: Sequence[Array]) -> tuple[Array, Array]:
        losses, pull_back = jax.vjp(lambda pred: self.losses(pred, inputs), pred)
        return pull_back(-jnp.ones_like(losses))[0], losses

    def _hessian(self, pred: Array, inputs: Sequence[Array]) -> Callable[[Array], Array]:
        """Multiplies by the residuals' Jacobian, in whichever mode custom rules allow."""
        residual = lambda pred: self._residual(pred, inputs)[0]  # noqa: E731
        if not self._has_own_rules:
            return jax.linearize(residual, pred)[1]
        for times in (
            lambda tangent: jax.vjp(residual, pred)[1](tangent)[0],  # the matrix is symmetric
            lambda tangent: jax.jvp(residual, (pred,), (tangent,))[1],
        )[:: 1 if "custom_vjp_call" in self.primitives else -1]:
            with suppress(TypeError, ValueError, NotImplementedError):
                jax.eval_shape(times, pred)
                return times
        return jnp.zeros_like  # a slope that comes from outside JAX: steps are then searched

    def _rules(self, pred: Array, inputs: Sequence[Array]) -> tuple[Array, Array]:
        """A trace of this shows what custom derivative rules do."""
        return self._residual(pred, inputs)[0], self._hessian(pred, inputs)(pred)

    def _first_order(
        self, pred: Array, inputs: Sequence[Array], undefined: Array
    ) -> tuple[Array, Array]:
        """Losses and pseudo-residuals. A cusp, as of √(r²) at 0, gets the value `undefined`."""
        residual, losses = self._residual(pred, inputs)
        return losses, _finite(residual, undefined)

    def _second_order(
        self,
        pred: Array,
        inputs: Sequence[Array],
        undefined: Array,
        signs: Array | None,
        splits: bool,
    ) -> tuple[Array, Array, Array]:
        """Also the size of the Hessian's diagonal.

        Independent rows give it exactly, in one product per output, or three if it `splits`.
        Between coupled rows, random `signs` make the other entries cancel on average (Bekas et al.
        2007).
        """
        n_outputs, n_rows = pred.shape
        signs = jnp.ones(n_rows) if signs is None else signs
        if n_outputs == 1 and not self._has_own_rules:  # one pass, even through a loop
            at = partial(self._residual, inputs=inputs)
            (residual, losses), (bend, _) = jax.jvp(at, (pred,), (signs[None],))
            return losses, _finite(residual, undefined), _finite(jnp.abs(bend), 0.0)
        change = self._hessian(pred, inputs)

        def along(output: int | Array) -> Array:
            tangent = (jnp.arange(n_outputs) == output)[:, None] * signs
            return change(tangent)[output] * signs

        if splits:
            diagonal, u, v = split_hessian(change, pred)
            diagonal += u * v
        else:
            diagonal = _each_output(along, *pred.shape)
        return *self._first_order(pred, inputs, undefined), _finite(jnp.abs(diagonal), 0.0)

    def _across_kinks(
        self, pred: Array, inputs: Sequence[Array], residual: Array, width: Array, preferred: Array
    ) -> Array:
        """At a kink, any slope between those on its two sides is valid: take the preferred one."""
        width = width[:, None] + 1e-15 * jnp.abs(pred) + 1e-90

        def side(at: Array) -> tuple[Array, Array]:
            return self._residual(at, inputs)[0], self._hessian(at, inputs)(width)

        (before, bend_before), (after, bend_after) = side(pred - width), side(pred + width)
        smooth_change = 4 * jnp.maximum(jnp.abs(bend_before), jnp.abs(bend_after))
        is_kink = before - after > smooth_change + 1e-9 * jnp.abs(before)
        return jnp.where(is_kink, jnp.clip(preferred, after, before), residual)

    def _shift_hessian(
        self, pred: Array, inputs: Sequence[Array], n_rows: int, splits: bool
    ) -> Array:
        """The K × K curvature of the first rows' total loss, for constants added to the outputs."""
        change, is_real = self._hessian(pred, inputs), jnp.arange(pred.shape[1]) < n_rows
        if splits:
            diagonal, u, v = (jnp.where(is_real, x, 0) for x in split_hessian(change, pred))
            return -jnp.diag(diagonal.sum(axis=1)) - u @ v.T
        return jax.lax.map(
            lambda e: -change(e[:, None] * is_real).sum(axis=1, where=is_real), jnp.eye(len(pred))
        )

    def _params_gradient(self, pred: Array, arrays: list, n_rows: int, place: int) -> Array:
        """The first rows' total loss, followed by its gradient in `arrays[place]`."""

        def total(params: Array) -> Array:
            inputs = self.prepare([*arrays[:place], params, *arrays[place + 1 :]])
            return self.losses(pred, inputs).sum(where=jnp.arange(pred.shape[1]) < n_rows)

        return jnp.append(*jax.value_and_grad(total)(arrays[place]))


def _finite(values: Array, otherwise: Array | float) -> Array:
    return jnp.where(jnp.isfinite(values), values, otherwise)


def _evaluate(jaxpr: Jaxpr, *args: Array) -> Array:
    return jax.core.eval_jaxpr(jaxpr, [], *args)[0]


def _each_output(function: Callable[[int | Array], Array], n_outputs: int, n_rows: int) -> Array:
    if n_outputs <= 3:
        return jnp.stack([function(output) for output in range(n_outputs)])
    batch = min(n_outputs, _MOST_CELLS // max(1, n_outputs * n_rows))
    return jax.lax.map(function, jnp.arange(n_outputs), batch_size=batch if batch > 1 else None)


_programs: OrderedDict[Hashable, Program] = OrderedDict()
_lock = threading.Lock()


def compiled(jaxpr: Jaxpr, function: Callable[..., Array], like: Program | None) -> Program:
    """The program for a trace, found by what it computes.

    A new lambda or a clone therefore compiles nothing, and a function whose global variable
    has changed is never served stale code. `like` is this loss's program on other rows of this
    fit, which saves tracing its custom rules again.
    """
    key = outline = fingerprint(jaxpr)
    if like is not None and like.outline == outline:
        return like
    if any(name.startswith("custom_") for name in primitives(jaxpr.eqns)):
        pred, *inputs = (jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in jaxpr.invars)  # type: ignore[attr-defined]
        rules = jax.make_jaxpr(Program(jaxpr, partial(_evaluate, jaxpr))._rules)
        try:
            key = key, fingerprint(rules(pred, inputs))
        except (jax.errors.UnexpectedTracerError, jax.errors.TracerArrayConversionError):
            # A rule closes over values of the first trace.
            return Program(jaxpr, function)
    with _lock:
        program = _programs[key] = _programs.pop(key) if key in _programs else Program(jaxpr)
        program.outline = outline
        if len(_programs) > _MOST_KEPT:
            _programs.popitem(last=False)
    return program
