"""Hand least-squares problems to the tree grower."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import cast

import numpy as np

from ..native.arrays import absolute_sum, frozen, square_sum, total_by_leaf
from ..native.threads import for_each
from ..trees.bins import Bins
from ..trees.forest import TreeModel, from_leaves, right_codes
from ..trees.grower import Grower
from ..trees.monotone import enforce_monotone
from ..trees.stump_sums import StumpSums
from .base import Fit, Fitter, LeafFit, LeastSquares, Shortcut

_LITTLE = 0.01  # of the residuals


class TreeFitter(Fitter):
    """The grower sees only the `used` columns, and numbers them from zero."""

    def __init__(
        self,
        bins: Bins,
        used: np.ndarray,
        grower: Grower,
        sample_weight: np.ndarray | None,
        needs_noise: bool,
    ) -> None:
        self.bins, self.used, self.grower, self.needs_noise = bins, used, grower, needs_noise
        self.n_rows, self.per_unit_weight = grower.cluster.sum(grower.columns.n_rows), None
        self.sample_weight = weight = sample_weight
        # Whole weights stand for repeated rows. Any others add no evidence against noise.
        if (
            needs_noise
            and weight is not None
            and all(grower.cluster.gather(not (weight % 1).any()))
        ):
            unit = min(1.0, grower.cluster.sum(weight.sum()) / self.n_rows)
            self.per_unit_weight = np.sqrt(unit / weight)

    def fit(self, problem: LeastSquares) -> Fit:
        little = _LITTLE * self._set_scales(problem)
        fit = self._grow(problem, problem.sample)
        if problem.sample is None and _explained(fit) < little and self._stopped_short(fit):
            second = self._off_balance(problem)
            return second if _explained(second) > _explained(fit) + little else fit
        return fit

    def _stopped_short(self, fit: LeafFit) -> bool:
        """Whether it was the lack of any gain that ended the tree, and no limit or constraint."""
        nodes, settings = cast(TreeModel, fit.model).nodes, self.grower.settings
        has_room = nodes["depth"].max() < settings["max_depth"] > 1
        has_room &= len(nodes) < 2 * settings["max_leaves"] - 1
        return bool(has_room) and not self.grower.work.monotone.any()

    def _grow(self, problem: LeastSquares, sample: np.ndarray | None) -> LeafFit:
        nodes, (values, gradients, hessians), leaf = self.grower.from_rows(
            problem.residual, problem.weight, sample, problem.seed
        )
        if sample is not None or self.sample_weight is not None:  # else the grower has counted
            covers = np.zeros(len(nodes))
            total_by_leaf(leaf, frozen(self._row_weights), covers)
            nodes["cover"] = from_leaves(nodes, self.grower.cluster.sum(covers))
        penalty = self.grower.l2 * problem.row_weight
        model = self._for_table(TreeModel(self.bins, nodes, values.copy()))
        return LeafFit(model, gradients, hessians, leaf, penalty, self._constrain)

    @cached_property
    def _row_weights(self) -> np.ndarray:
        weight = self.sample_weight
        return np.ones(self.grower.columns.n_rows) if weight is None else weight

    def _off_balance(self, problem: LeastSquares) -> LeafFit:
        """In an exactly balanced XOR no first split gains anything, but on half the rows one does.

        So the shape comes from a random half, and the values from all rows.
        """
        cluster, n_rows = self.grower.cluster, len(problem.residual)
        half = self._grow(problem, cluster.draw(n_rows, 0.5, ~problem.seed))
        weight = np.full(n_rows, problem.row_weight) if problem.weight is None else problem.weight
        gradients, hessians = (
            cluster.sum(np.bincount(half.leaf, x, len(half.weights)))
            for x in (problem.residual, weight)
        )
        model = cast(TreeModel, half.model)
        nodes = model.nodes.copy()
        nodes["weight"] = from_leaves(nodes, hessians)
        values = gradients / np.where(hessians > 0, hessians + half.penalty, np.inf)
        model = replace(model, nodes=nodes, values=values)
        return LeafFit(model, gradients, hessians, half.leaf, half.penalty, self._constrain)

    def fit_each(self, problems: Sequence[LeastSquares]) -> list[Fit]:
        """Given enough problems, each thread grows whole trees, and so never waits for another."""
        grower, n_threads = self.grower, self.grower.n_threads
        is_independent = grower.columns.is_complete and not grower.cluster.is_shared
        if not (is_independent and 1 < n_threads <= len(problems)):
            return [self.fit(problem) for problem in problems]
        fits: dict[int, Fit] = {}
        idle = list(self._serial_twins)

        def fit(index: int) -> None:
            twin = idle.pop()
            fits[index] = twin.fit(problems[index])
            idle.append(twin)

        for_each(fit, even := range(len(problems) // n_threads * n_threads), n_threads)
        return [fits[index] for index in even] + [self.fit(rest) for rest in problems[len(even) :]]

    @cached_property
    def _serial_twins(self) -> list["TreeFitter"]:
        twins = [copy.copy(self) for _ in range(self.grower.n_threads)]
        for twin in twins:
            twin.grower = self.grower.serial_twin()
        return twins

    def _set_scales(self, problem: LeastSquares) -> float:
        """Returns Σ|residual|."""
        total = self.grower.cluster.sum
        weight = None if problem.weight is None else total(absolute_sum(frozen(problem.weight)))
        size = total(absolute_sum(frozen(problem.residual)))
        self.grower.set_scales(size, weight, problem.row_weight)
        if self.needs_noise:
            settings, residual = self.grower.settings, problem.residual
            residual = residual if self.per_unit_weight is None else residual * self.per_unit_weight
            squares = total(square_sum(frozen(residual), settings["gradient_scale"]))
            sum_hessians = self.n_rows if weight is None else weight * settings["hessian_scale"]
            settings["noise"] = squares / (sum_hessians or 1)
        return size

    def _constrain(self, model: TreeModel) -> TreeModel:
        trends = self.grower.work.monotone
        if not trends.any():
            return model
        return model.with_values(enforce_monotone(self._for_grower(model), trends).values)

    def _for_table(self, tree: TreeModel) -> TreeModel:
        return self._renumbered(tree, self.used.take)

    def _for_grower(self, tree: TreeModel) -> TreeModel:
        return self._renumbered(tree, self.used.searchsorted)

    def _renumbered(self, tree: TreeModel, number: Callable[[np.ndarray], np.ndarray]) -> TreeModel:
        if len(self.used) == self.bins.n_features:
            return tree
        nodes = tree.nodes.copy()
        nodes["feature"] = number(nodes["feature"]) * (nodes["left"] > 0)
        return replace(tree, nodes=nodes)


def _explained(fit: LeafFit) -> float:
    """How much of Σ|residual| does not cancel within the leaves."""
    return absolute_sum(frozen(fit.residuals * (cast(TreeModel, fit.model).nodes["left"] == 0)))


class LateFitter(Fitter):
    """A fitter that can only be made once the first problems are known."""

    def __init__(self, make: Callable[[Sequence[LeastSquares]], Fitter]) -> None:
        self._make = make
        self._fitter: Fitter | None = None

    def fit(self, problem: LeastSquares) -> Fit:
        return self.fit_each([problem])[0]

    def fit_each(self, problems: Sequence[LeastSquares]) -> list[Fit]:
        self._fitter = self._fitter or self._make(problems)
        return self._fitter.fit_each(problems)


class StumpFitter(TreeFitter, Shortcut[tuple[StumpSums, np.ndarray]]):
    """A tree fitter that is also a `Shortcut`: its sums are the root's histogram."""

    def summarise(self, problem: LeastSquares) -> tuple[StumpSums, np.ndarray]:
        self._set_scales(problem)
        sums = StumpSums(self.grower, problem.residual, problem.weight)
        return sums, sums.gradients

    def solve(self, state: tuple[StumpSums, np.ndarray], seed: int) -> Fit:
        sums, histogram = state
        nodes, (values, gradients, hessians) = sums.grow(histogram, seed)
        if self.sample_weight is not None:
            covers = self._covers_by_code(int(nodes["feature"][0]))
            right = covers @ right_codes(nodes[:1])[0]
            nodes["cover"] = (covers.sum(), covers.sum() - right, right)[: len(nodes)]
        stump = TreeModel(self.bins, nodes, values)
        first_order, second_order = float(values @ gradients), float(values * values @ hessians)
        predict_rows = partial(sums.predict_rows, stump)
        return Fit(self._for_table(stump), first_order, second_order, predict_rows, "ordinal")

    @cached_property
    def _covers_by_code(self) -> Callable[[int], np.ndarray]:
        total, columns, weight = self.grower.cluster.sum, self.grower.columns, self.sample_weight
        return cache(lambda feature: total(np.bincount(columns[feature], weight, 256)))

    def subtract(self, state: tuple[StumpSums, np.ndarray], fit: Fit, scale: float) -> tuple:
        sums, histogram = state
        stump = self._for_grower(cast(TreeModel, fit.model))
        return sums, histogram - scale * sums.histogram_of(stump)
