"""Gradient boosting as gradient descent in function space, for any loss written in JAX."""

from . import losses
from .booster import Booster
from .estimators import BoostingClassifier, BoostingRegressor
from .learners import Componentwise, Learner, Linear, Spline, Stump, Tree
from .losses import Domain, Loss, get_loss, list_losses, register_loss
from .objective import NonFiniteLoss, pseudo_residuals

__all__ = [
    "Booster",
    "BoostingClassifier",
    "BoostingRegressor",
    "Componentwise",
    "Domain",
    "Learner",
    "Linear",
    "Loss",
    "NonFiniteLoss",
    "Spline",
    "Stump",
    "Tree",
    "get_loss",
    "list_losses",
    "losses",
    "pseudo_residuals",
    "register_loss",
]
