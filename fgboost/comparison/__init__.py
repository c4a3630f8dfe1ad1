"""Boosting and descent side by side, on the same loss, splits and start."""

from .protocol import compare, default_methods
from .result import Comparison

__all__ = ["Comparison", "compare", "default_methods"]
