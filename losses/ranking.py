"""A loss for the order of rows within groups."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .loss import require
from .registry import register_loss


@register_loss
def pairwise(
    pred: Array,
    y: Array,
    *,
    groups: Array | None = None,
    partners: int = 32,
    gains: bool = False,
    sample_weight: Array | None = None,
) -> Array:
    """Ranking: Σ log(1 + exp(pred_j − pred_i)) over the pairs in a group with y_j < y_i.

    In a group of more than `partners` + 1 rows, each row meets only that many others, chosen
    at random once, so the cost stays linear in the rows. With `gains`, a pair counts by the
    difference in 2^y, which favours the top of the list as NDCG does.
    """
    require(partners >= 1, f"pairwise needs partners ≥ 1, not {partners}.")
    groups = jnp.zeros(len(y)) if groups is None else groups
    order = jnp.lexsort((np.random.default_rng(0).permutation(len(y)), groups))
    first = jnp.searchsorted(groups[order], groups, side="left")
    size = jnp.searchsorted(groups[order], groups, side="right") - first
    # A group's rows stand in a ring, and each answers for its pairs with the next few.
    steps = jnp.arange(1, (partners + 1) // 2 + 1)[:, None]
    others = order[first + (jnp.argsort(order) - first + steps) % size].astype(jnp.int32)
    shares = (1 + jnp.sign(size - 2 * steps)) / 2  # opposite rows have a half each
    if sample_weight is not None:  # a pair counts with both its weights; fit applies the first
        shares = shares * jnp.asarray(sample_weight)[others]
    pred, y = jnp.asarray(pred), jnp.asarray(y)
    leads = shares * (2.0**y - 2.0 ** y[others] if gains else jnp.sign(y - y[others]))

    @jax.checkpoint  # one step at a time stays in the cache
    def add_step(total: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        other, lead = step
        rival = pred.at[other].get(mode="promise_in_bounds", wrap_negative_indices=False)
        gap = jnp.where(lead > 0, rival - pred, pred - rival)
        return total + jnp.abs(lead) * jnp.where(
            gap > 40, gap, jnp.log1p(jnp.exp(gap.clip(max=41)))
        ), None

    return jax.lax.scan(add_step, jnp.zeros_like(pred, leads.dtype), (others, leads))[0]
