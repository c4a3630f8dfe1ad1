"""Gradient boosting as gradient descent in function space, for any loss written in JAX."""

from . import losses, plots
from .booster import Booster
from .comparison import Comparison, compare
from .descent import DescentClassifier, DescentRegressor
from .estimators import BoostingClassifier, BoostingRegressor
from .files import load
from .learners import Componentwise, Learner, Linear, Spline, Stump, Tree
from .loss_report import check_loss
from .losses import Domain, Loss, get_loss, list_losses, register_loss
from .objective import NonFiniteLoss, pseudo_residuals
from .scoring import make_scorer

__all__ = [
    "Booster",
    "BoostingClassifier",
    "BoostingRegressor",
    "Comparison",
    "Componentwise",
    "DescentClassifier",
    "DescentRegressor",
    "Domain",
    "Learner",
    "Linear",
    "Loss",
    "NonFiniteLoss",
    "Spline",
    "Stump",
    "Tree",
    "check_loss",
    "compare",
    "get_loss",
    "list_losses",
    "load",
    "losses",
    "make_scorer",
    "plots",
    "pseudo_residuals",
    "register_loss",
]
