"""Boosting on Dask collections. Every worker runs the ordinary loop on its own rows.

This package is imported only when a Dask collection is seen, so Dask stays optional.
"""

from .driver import fit_on_cluster
from .lazy import predict_lazily

__all__ = ["fit_on_cluster", "predict_lazily"]
