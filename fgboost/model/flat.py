"""Any fitted model as a constant plus a few pieces, each of plain arrays.

Explanations and exports read this form alone, whichever estimator it came from.
"""

from typing import NamedTuple

import numpy as np

from ..tables import Encoding, View
from .ensemble import Ensemble, Sum


class Piece(NamedTuple):
    """Adds `model(view of the table) @ axes` to the raw prediction."""

    model: object
    encoding: Encoding
    view: View
    axes: np.ndarray  # (the model's outputs, raw outputs)

    def refusal(self, purpose: str) -> TypeError:
        kind = type(self.model.models[0] if isinstance(self.model, Sum) else self.model)
        return TypeError(
            f"A {kind.__name__} is part of this model, and has no {purpose}. Fit one without "
            "it, such as boosted trees, splines or linear learners."
        )


class FlatModel(NamedTuple):
    constant: np.ndarray
    pieces: list[Piece]

    @classmethod
    def of(cls, ensemble: Ensemble, encoding: Encoding) -> "FlatModel":
        parts, axes = ensemble.parts, ensemble.axes
        return cls(
            ensemble.constant, [Piece(p.model, encoding, p.view, axes[p.along]) for p in parts]
        )

    def plus(self, other: "FlatModel", scale: float) -> "FlatModel":
        scaled = [piece._replace(axes=scale * piece.axes) for piece in other.pieces]
        return FlatModel(self.constant + scale * other.constant, self.pieces + scaled)
