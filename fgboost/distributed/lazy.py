"""Prediction on Dask collections, one partition at a time and only when it is computed."""

import copy
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from .partitions import aligned, blocks, template


def predict_lazily(model: Any, finish: Callable, X: Any, offset: Any) -> Any:
    """An array for an array; for a data frame, a series or frame with its index."""
    X = aligned("X", X, X)
    meta = _predict(model, finish, template(X), None)
    model = copy.copy(model)  # a later fit must not change these predictions
    if hasattr(model, "n_jobs"):
        model.n_jobs = model.n_jobs or 1  # Dask supplies the threads
    shipped = dask.delayed(model, traverse=False)
    offsets = [None] * X.npartitions if offset is None else blocks(aligned("offset", offset, X))
    parts = [
        dask.delayed(_predict)(shipped, finish, part, own)
        for part, own in zip(blocks(X), offsets, strict=True)
    ]
    if isinstance(X, da.Array):
        shapes = [(length, *meta.shape[1:]) for length in X.chunks[0]]
        pieces = [da.from_delayed(*own, meta.dtype) for own in zip(parts, shapes, strict=True)]
        return da.concatenate(pieces, allow_unknown_chunksizes=True)
    import dask.dataframe as dd

    return dd.from_delayed(
        parts, meta, X.divisions if X.known_divisions else None, verify_meta=False
    )


def _predict(model: Any, finish: Callable, X: Any, offset: Any) -> Any:
    raw = model._raw(X) if len(X) else np.empty((0, model.n_outputs_))
    result = finish(model, model._with_offset(raw, offset))
    if not isinstance(X, pd.DataFrame):
        return result
    return (pd.Series if result.ndim == 1 else pd.DataFrame)(result, index=X.index)
