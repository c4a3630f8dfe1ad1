"""Figures of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from .calibration import plot_band, plot_calibration
from .contributions import plot_contributions, plot_explanation
from .models import plot_coefficients, plot_importances, plot_loss, plot_rounds, plot_shapes

__all__ = [
    "plot_band",
    "plot_calibration",
    "plot_coefficients",
    "plot_contributions",
    "plot_explanation",
    "plot_importances",
    "plot_loss",
    "plot_rounds",
    "plot_shapes",
]
