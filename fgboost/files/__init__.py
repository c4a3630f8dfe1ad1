"""Saving and loading models, without pickle."""

from .estimators import load, save

__all__ = ["load", "save"]
