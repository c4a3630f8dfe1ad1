"""Negative log-likelihoods that predict a location μ and a scale σ. Below, z = (y − μ)/σ."""

import jax.numpy as jnp
from jax import Array
from jax.scipy import stats

from .loss import require
from .registry import register_loss


@register_loss(link=("identity", "log"), n_outputs=2)
def gaussian(pred: Array, y: Array) -> Array:
    """Mean and standard deviation of a normal distribution: ½z² + log σ + ½ log 2π."""
    mean, log_scale = pred.T
    return log_scale - stats.norm.logpdf((y - mean) * jnp.exp(-log_scale))


@register_loss(link=("identity", "log"), n_outputs=2)
def student_t(pred: Array, y: Array, *, df: float = 4.0) -> Array:
    """Location and scale with heavy tails: ½(ν + 1) log(1 + z²/ν) + log σ + a constant."""
    require(df > 0, f"student_t needs df > 0, not {df}.")
    location, log_scale = pred.T
    return log_scale - stats.t.logpdf((y - location) * jnp.exp(-log_scale), df)
