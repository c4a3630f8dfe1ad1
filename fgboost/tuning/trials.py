"""Fit a plan on folds, or on all rows. Whatever folds can share is prepared once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import optax

from ..boosting.booster import Booster
from ..boosting.driver import Dataset, Driver, Metric, Validation
from ..core.checks import is_word
from ..learners import LearnerLike
from ..model.ensemble import Ensemble
from ..objective import Geometry, Objective
from ..objective.analysis import rotated
from ..objective.start import refit_start
from ..tables import Inputs
from .folds import Folds

Rate: TypeAlias = float | str | optax.Schedule


class Plan(NamedTuple):
    learner: LearnerLike
    learning_rate: Rate
    subsample: float | str
    n_rounds: int = 0

    @property
    def rate(self) -> float | optax.Schedule:
        return cast(float, self.learning_rate)  # once completed

    @property
    def share(self) -> float:
        return cast(float, self.subsample)

    def completed(
        self, learner: LearnerLike = "tree", rate: Rate = 0.1, share: float = 1
    ) -> "Plan":
        """This plan, with the given values wherever the user left a setting open."""
        return Plan(
            learner if is_word(self.learner, "tree") else self.learner,
            rate if is_word(self.learning_rate, "auto") else self.learning_rate,
            float(share) if is_word(self.subsample, "auto") else self.subsample,
            self.n_rounds,
        )


@dataclass(eq=False)
class Problem:
    """Something to boost: all outputs of a loss, or a part of them.

    Attributes:
        metric: What judges held-out rows, if not the loss.
        eval_set: Held-out rows that take the place of folds.
        effort: The share of the usual rounds that it deserves.
    """

    inputs: Inputs
    objective: Objective
    geometry: Geometry
    metric: Metric | None = None
    eval_set: Dataset | None = None
    effort: float = 1.0
    _parts: dict[int, tuple[np.ndarray, "Problem"]] = field(default_factory=dict, init=False)

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.inputs, self.objective.rows)

    @cached_property
    def rotated(self) -> "Problem":
        objective, geometry = rotated(self.objective, self.geometry)
        return (
            self
            if objective is self.objective
            else replace(self, objective=objective, geometry=geometry)
        )

    def take(self, index: np.ndarray) -> "Problem":
        """On these rows alone, down to the start."""
        if id(index) not in self._parts:
            objective, geometry = self.objective.take(index), self.geometry
            if objective.loss.init is None and not (geometry.is_surrogate):
                geometry = replace(
                    geometry, start=refit_start(objective, geometry.start, geometry.length)
                )
            self._parts[id(index)] = index, Problem(self.inputs.take(index), objective, geometry)
        return self._parts[id(index)][1]

    def forget(self) -> None:
        """Let go of the folds, which hold copies of the table."""
        self._parts.clear()
        self.objective.forget()

    def begin(
        self,
        booster: Booster,
        folds: Folds | None,
        learns_params: bool,
        earlier: Ensemble | None = None,
    ) -> Driver:
        """A fit on each fold; or without folds, one on all rows that follows `eval_set`."""
        turned = self.rotated if booster.may_rotate and self.objective.whole is None else self
        whole, base = self.objective.whole or self.objective, self.objective.base
        parts, validation = [turned], None
        if folds is not None:
            parts = [turned.take(training) for training, _ in folds.pairs]
            datasets = [self.dataset.take(held_out) for _, held_out in folds.pairs]
            offset = 0.0 if base is None else base[:, folds.held_out]
            validation = Validation(
                datasets, whole.take(folds.held_out), self.metric, offset, learns_params
            )
        elif self.eval_set is not None:
            validation = Validation([self.eval_set], whole.on(self.eval_set.rows), self.metric)
        on_own_rows = learns_params and folds is None
        states = [
            booster.start(p.inputs, p.objective, p.geometry, earlier, on_own_rows) for p in parts
        ]
        return Driver(booster, states, validation)


class Trial(NamedTuple):
    """One plan, fitted on every fold in step and judged by the held-out loss."""

    plan: Plan
    driver: Driver
    tick: Callable[[], object]
    effort: float = 1.0
    thinning: float = 1.0  # the training rows of its folds, over those that it uses

    def run(self, limit: float) -> "Trial":
        for _ in self.driver.rounds(limit, stops_early=True, in_strides=True):
            self.tick()
        return self

    @property
    def budget(self) -> float:
        """A round fits one learner per output, so many outputs get fewer rounds."""
        n_outputs = self.driver.states[0].point.space.objective.shape[0]
        per_tree = 32 if getattr(self.plan.learner, "vector_leaves", False) else 4
        return self.effort * float(np.clip((per_tree / n_outputs) ** 0.5, 0.15, 1))

    def best_plan(self) -> Plan:
        return self.plan._replace(n_rounds=self.driver.best.round)
