"""Function space without the rows, for quadratic losses.

Boosting a quadratic loss solves one fixed least-squares problem bit by bit. Some learners can
follow that from sums alone, so a round's cost no longer depends on the number of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .learners.base import Fit, Shortcut
from .model import Chain, Ensemble, Round, Term, unchain
from .native.arrays import aligned_copy
from .objective import Geometry, Objective, Point
from .space import Space

_REFRESH_BELOW = 1e-6  # of the last evaluated loss; beyond it, subtraction has eaten the digits


@dataclass(eq=False)
class SummedPoint:
    """Stands in for a `Point`. Predictions on the rows are computed only if someone asks."""

    space: "SummedSpace"
    loss: float
    sums: Any
    last_evaluated_loss: float
    base: np.ndarray
    since_base: Chain

    @cached_property
    def pred(self) -> np.ndarray:
        added = Ensemble(np.zeros(1), np.eye(1), unchain(self.since_base)).predict(self.space.X)
        return aligned_copy(self.base + added.T)

    @cached_property
    def residual(self) -> np.ndarray:
        return self.space.objective.at(self.pred).residual


class SummedSpace(Space):
    def __init__(
        self, objective: Objective, geometry: Geometry, fitter: Any, X: np.ndarray
    ) -> None:
        super().__init__(objective, geometry, fitter, np.ones(1, bool))
        self.shortcut: Shortcut = fitter
        self.X = X

    def at(self, pred: np.ndarray) -> SummedPoint:
        point: Point = super().at(pred)
        sums = None
        if np.isfinite(point.loss):
            sums = self.shortcut.summarise(self.problem(point, 0, point.residual[0], None, 0))
        return SummedPoint(self, point.loss, sums, point.loss, pred, None)

    def fit(self, point: Any, direction: Any, sample: np.ndarray | None, seed: int) -> list[Fit]:
        return [self.shortcut.solve(point.sums, seed)]

    def move(self, point: Any, fits: Sequence[Fit], scales: Sequence[float]) -> SummedPoint:
        (fit,), (scale,) = fits, scales
        base, chain = (
            (point.pred, None) if "pred" in vars(point) else (point.base, point.since_base)
        )
        chain = chain, Round((Term(fit.model, scale, 0),))
        loss = point.loss - fit.drop(scale) / self.objective.total_weight
        moved = SummedPoint(self, loss, None, point.last_evaluated_loss, base, chain)
        if abs(loss) < _REFRESH_BELOW * abs(point.last_evaluated_loss) or scale > 2:
            return self.at(moved.pred)
        moved.sums = self.shortcut.subtract(point.sums, fit, scale)
        return moved
