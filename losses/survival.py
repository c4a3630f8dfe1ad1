"""Losses for censored times. `y` has the columns (time, event), with event 0 where censored."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from .loss import Domain
from .registry import register_loss


def _is_time_and_event(y: np.ndarray) -> np.ndarray:
    if y.shape[1:] != (2,):
        return np.zeros(len(y), bool)
    return (y[:, 0] >= 0) & np.isin(y[:, 1], (0, 1))


def _is_positive_time_and_event(y: np.ndarray) -> np.ndarray:
    return _is_time_and_event(y) & (y.reshape(len(y), -1)[:, 0] > 0)


@register_loss(link="log", domain=Domain("columns (time ≥ 0, event 0 or 1)", _is_time_and_event))
def cox(pred: Array, y: Array, *, sample_weight: Array | float = 1.0) -> Array:
    """Hazard ratios, with Breslow's ties: event × (log Σ exp(pred) over those at risk − pred)."""
    time, event = y.T
    latest_first = jnp.argsort(-time)
    last_at_risk = jnp.searchsorted(-time[latest_first], -time, side="right") - 1
    pred = pred - jax.lax.stop_gradient(pred.max())  # keeps exp from overflowing
    at_risk = jnp.cumsum((sample_weight * jnp.exp(pred))[latest_first])[last_at_risk]
    return event * (jnp.log(at_risk) - pred)


@register_loss(
    link=("log", "log"),
    n_outputs=2,
    domain=Domain("columns (time > 0, event 0 or 1)", _is_positive_time_and_event),
)
def lognormal_survival(pred: Array, y: Array) -> Array:
    """Median time, and σ of log time: −log density at an event, −log survival if censored."""
    (log_median, log_scale), (time, event) = pred.T, y.T
    z = (jnp.log(time) - log_median) * jnp.exp(-log_scale)
    log_density = stats.norm.logpdf(z) - log_scale - jnp.log(time)
    return -jnp.where(event == 1, log_density, stats.norm.logcdf(-z))
