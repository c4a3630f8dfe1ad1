"""The loss registry and the built-in losses, each a plain JAX function of `(pred, y)`."""

from .classification import focal, logistic, softmax
from .counts import gamma, negative_binomial, poisson, tweedie
from .distributions import gaussian, student_t
from .loss import Domain, Loss
from .ranking import pairwise
from .registry import LossLike, as_loss, get_loss, list_losses, register_loss
from .regression import absolute, cauchy, expectile, huber, log_cosh, mse, pseudo_huber, quantile
from .survival import cox, lognormal_survival

__all__ = [
    "Domain",
    "Loss",
    "LossLike",
    "absolute",
    "as_loss",
    "cauchy",
    "cox",
    "expectile",
    "focal",
    "gamma",
    "gaussian",
    "get_loss",
    "huber",
    "list_losses",
    "log_cosh",
    "logistic",
    "lognormal_survival",
    "mse",
    "negative_binomial",
    "pairwise",
    "poisson",
    "pseudo_huber",
    "quantile",
    "register_loss",
    "softmax",
    "student_t",
    "tweedie",
]
