"""One tree for all outputs, as in SketchBoost (Iosipoi and Vakhrushev 2022).

It is grown on one random mixture of the outputs. Then each output gets its own leaf values.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ..native.arrays import add_scaled, frozen, total_by_leaf
from .base import Fit, LeafFit, LeastSquares
from .tree_fitters import TreeFitter


class VectorFitter(TreeFitter):
    def fit_each(self, problems: Sequence[LeastSquares]) -> list[Fit]:
        if len(problems) == 1:
            return [self.fit(problems[0])]
        shape = cast(LeafFit, self.fit(_sketch(problems)))
        n_nodes, sample = len(shape.weights), problems[0].sample
        # Rows outside the sample go to a spare node.
        leaf = shape.leaf if sample is None else np.where(sample, shape.leaf, np.uint16(n_nodes))
        sums = np.zeros((2, len(problems), n_nodes + 1))
        for problem, gradients, hessians in zip(problems, *sums, strict=True):
            total_by_leaf(leaf, frozen(problem.residual), gradients)
            total_by_leaf(leaf, frozen(_weights(problem)), hessians)
        gradients, hessians = self.grower.cluster.sum(sums)[:, :, :n_nodes]
        penalties = self.grower.l2 * np.array([problem.row_weight for problem in problems])
        values = gradients / np.where(hessians > 0, hessians + penalties[:, None], np.inf)
        return [
            LeafFit(shape.model.with_values(own), g, h, shape.leaf, penalty, self._constrain)
            for own, g, h, penalty in zip(values, gradients, hessians, penalties, strict=True)
        ]


def _weights(problem: LeastSquares) -> np.ndarray:
    weight = problem.weight
    return np.full(len(problem.residual), problem.row_weight) if weight is None else weight


def _sketch(problems: Sequence[LeastSquares]) -> LeastSquares:
    """With random signs, a split's gain is on average the sum of its gains for all outputs."""
    first = problems[0]
    signs = np.random.default_rng(first.seed).choice([-1.0, 1.0], len(problems))
    residual, weight = np.zeros((2, len(first.residual)))
    for problem, sign in zip(problems, signs, strict=True):
        add_scaled(frozen(problem.residual), sign / problem.row_weight**0.5, residual)
        add_scaled(frozen(_weights(problem)), 1 / problem.row_weight / len(problems), weight)
    return LeastSquares(residual, weight, 1.0, first.sample, first.seed)
