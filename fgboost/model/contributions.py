"""Each column's share in each raw prediction: its Shapley value."""

import numpy as np
from scipy import sparse

from ..learners.linear import LinearModel
from ..learners.spline import SplineModel
from ..tables import Inputs, TableLike, n_rows
from ..tables.matrices import take_columns
from ..trees.forest import Forest
from ..trees.shapley import shapley_values
from .flat import FlatModel, Piece


def contributions(model: FlatModel, X: TableLike, n_columns: int, n_threads: int) -> np.ndarray:
    """Of shape (rows, columns + 1, outputs), with the base value last."""
    found = np.zeros((len(model.constant), n_columns + 1, n_rows(X)))
    found[:, -1] = model.constant[:, None]
    tables = {id(piece.encoding): Inputs(piece.encoding, X) for piece in model.pieces}
    for piece in model.pieces:
        values, sources, means = _explain(piece, tables[id(piece.encoding)], n_threads)
        found[:, -1] += (means @ piece.axes)[:, None]
        # A player that stands for two columns gives half to each.
        columns, owner = np.unique(sources, return_inverse=True)
        places = owner.ravel(), np.tile(np.arange(sources.shape[1]), 2)
        shares = sparse.csr_array(
            (np.full(sources.size, 0.5), places), (len(columns), len(values[0]))
        )
        for own, output in zip(*np.nonzero(piece.axes), strict=True):
            found[output, columns] += shares @ values[own] * piece.axes[own, output]
    return found.T


def _explain(
    piece: Piece, inputs: Inputs, n_threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values (outputs, players, rows), the two columns behind each player, and the mean outputs."""
    model, encoding = piece.model, piece.encoding
    if isinstance(model, Forest):
        pairs = np.sort(model.bins.sources(encoding)[:, model.features], axis=0)
        sources, players = np.unique(pairs, axis=1, return_inverse=True)
        codes = take_columns(model.bins.codes(inputs, n_threads), model.features)
        if not isinstance(codes, np.ndarray):
            codes = codes.toarray() ^ model.bins.zero_codes[model.features]
        values, means = shapley_values(model, codes, players.ravel(), n_threads)
        return values[:, : sources.shape[1]], sources, means
    if isinstance(model, LinearModel):
        features, means = model.features, model.means[model.features]
        terms = ((inputs["dense"][:, features] - means) * model.slopes).T
        mean = means @ model.slopes + model.intercept
    elif isinstance(model, SplineModel):
        features, mean = np.array([model.feature]), model.mean
        terms = model.predict(inputs["dense"])[None] - mean
    else:
        raise piece.refusal("exact contributions")
    return terms[None], np.tile(encoding.dense_source[features], (2, 1)), np.array([mean])
