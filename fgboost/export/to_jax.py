"""A fitted model as a pure JAX function."""

from collections.abc import Callable
from copy import deepcopy
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ..model.flat import FlatModel
from ..tables import Encoding
from ..tables.derived import Array
from ..trees.forest import Forest
from .pieces import Trees, raw_prediction


def as_function(
    model: FlatModel, encoding: Encoding, needs_offset: bool
) -> Callable[..., jax.Array]:
    n_features = encoding.n_features

    def add_trees(forest: Forest, X: Array) -> Array:
        return cast(Array, _add_trees(Trees.of(forest), jax.lax.stop_gradient(jnp.asarray(X))))

    @jax.jit
    def by_row(X: jax.Array) -> jax.Array:
        # JAX remembers the precision that it gave an array, so each trace needs its own.
        fresh = deepcopy(model, {id(piece.encoding): piece.encoding for piece in model.pieces})
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return cast(jax.Array, raw_prediction(fresh, encoding, cast(Array, X), add_trees))

    def predict_raw(X: ArrayLike, offset: ArrayLike | None = None) -> jax.Array:
        """Raw predictions for an array whose last axis holds the columns of `model.encode`."""
        X = jnp.asarray(encoding.numbers(X) if hasattr(X, "columns") else X, float)
        if X.shape[-1:] != (n_features,):
            raise ValueError(
                f"X has shape {X.shape}, but its last axis must hold the {n_features} columns "
                "that the model was fitted on. Make it with model.encode(X)."
            )
        if needs_offset and offset is None:
            raise ValueError("This model was fitted with an offset. Pass offset=, or offset=0.")
        raw = by_row(X.reshape(-1, n_features)).reshape(*X.shape[:-1], len(model.constant))
        if offset is not None:
            shift = jnp.asarray(offset)
            shift = shift[..., None] if shift.ndim < raw.ndim else shift
            raw = raw + jnp.broadcast_to(shift, raw.shape)
        return raw[..., 0] if len(model.constant) == 1 else raw

    by_row.eval_shape(jnp.zeros((1, n_features)))  # refuses now what it cannot export
    return predict_raw


def _add_trees(trees: Trees, X: jax.Array) -> jax.Array:
    # Rounded down, a threshold parts values of lower precision just where it did.
    with np.errstate(over="ignore"):
        rounded = trees.threshold.astype(X.dtype)
    lower = np.nextafter(rounded, rounded.dtype.type(-np.inf))
    trees = trees._replace(threshold=np.where(rounded > trees.threshold, lower, rounded))
    n_batches, depth = len(trees.roots) // trees.batch, int(trees.depths.max())
    arrays = Trees(*map(jnp.asarray, trees))  # type: ignore[arg-type]

    def add(total: jax.Array, roots: jax.Array) -> tuple[jax.Array, None]:
        return total + arrays.walk(cast(Array, X), cast(Array, roots), depth), None

    whole, rest = np.split(trees.roots, [n_batches * trees.batch])
    total = add(jnp.zeros((), X.dtype), jnp.asarray(rest))[0]
    return jax.lax.scan(add, total, jnp.reshape(whole, (n_batches, trees.batch)))[0]
