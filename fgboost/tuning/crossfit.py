"""Cross-fitting: boost one output at a time, against out-of-fold predictions of the others.

A boosted model's training residuals are far smaller than its errors on new rows, so a spread or
a tail that is fitted to them comes out too narrow. Out-of-fold residuals are of the true size
(as in stacking, Wolpert 1992, and Chernozhukov et al. 2018). The held-out loss decides between
such stages and one joint fit.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..boosting.booster import Booster
from ..boosting.driver import Driver, Validation
from ..boosting.replay import Replay
from ..core.checks import is_word
from ..core.rows import Rows
from ..learners import as_learner
from ..losses import as_loss
from ..model.ensemble import Ensemble, unchain
from ..objective import analyse
from ..objective.analysis import analyse_part, reanalyse
from ..objective.faults import scattered
from ..objective.structure import MOST_APART, dependence, location_axis
from .folds import Folds, Splitter
from .kinds import kinds_for
from .out_of_fold import OutOfFold, free_outputs, is_biased
from .plans import choose_plan, is_faint
from .trials import Plan, Problem, Trial

# Held-out rows that are enough to choose a plan, to set a constant, and to fit another stage on
_TO_CHOOSE, _TO_CALIBRATE, _TO_FIT = 500, 4_000, 30_000
_TO_TRY = 100_000  # training rows that are enough to choose a plan
_LATER_EFFORT = 0.3  # what is left for a stage after those that it depends on is mostly noise
_ROUGH_ROUNDS, _MOST_STRIDE = 150, 3.0
_ROUGH_RATE = 0.2  # coarser steps would overstate the errors, and so widen every interval
_CLEARLY = 1.0  # standard errors


class Stage(NamedTuple):
    """A plan for a problem, whose fit moves the model's outputs along `axes`."""

    problem: Problem
    plan: Plan
    axes: np.ndarray | None = None  # None if it is the whole model
    shift: np.ndarray | float = 0.0  # the calibration that holds once it is done

    @property
    def outputs(self) -> list[int]:
        axes = self.problem.objective.axes if self.axes is None else self.axes
        return np.flatnonzero(axes.any(axis=0)).tolist()

    def summary(self) -> dict[str, object]:
        learner, rate, _, n_rounds = self.plan
        return {
            "outputs": self.outputs,
            "learner": learner,
            "learning_rate": rate,
            "n_rounds": n_rounds,
        }


class Recipe(NamedTuple):
    """How to fit the model on all rows, and how it did on rows that it had not seen."""

    stages: list[Stage]
    out_of_fold: OutOfFold | None = None


@dataclass(frozen=True, eq=False)
class Tuner:
    """Args:
    given: The user's settings.
    booster: Makes the loop for a plan.
    may_split: Whether the outputs may be fitted apart.
    """

    problem: Problem
    given: Plan
    booster: Callable[[Plan], Booster]
    splitter: Splitter
    may_split: bool
    tick: Callable[[], object]

    def recipe(self) -> Recipe:
        problem, n_outputs = self.problem, self.problem.objective.shape[0]
        if (
            problem.eval_set
            and self.splitter.given is None
            and not (self.may_split and n_outputs > 1)
        ):
            return Recipe([Stage(problem, self._choose(problem, self.given, None)[0])])
        if not self._folds:
            return Recipe([Stage(problem, self.given.completed()._replace(n_rounds=100))])
        staged = self._staged() if self._has_stages else None
        if staged and n_outputs > 1 and self._axis is None and not self._is_tangled:
            return staged
        if staged and not self._has_params:
            # Stages around a centre are seldom beaten, so a tie is enough for them.
            margin = _CLEARLY if self._axis is None else 0.0
            if self._is_better(staged, self._rough_joint(), margin):
                return staged
        joint = self._joint(is_rival=staged is not None)
        if staged is None:
            return joint
        return joint if self._is_better(joint, staged) else staged

    @cached_property
    def free(self) -> np.ndarray:
        has_classes = self.splitter.classes is not None
        return free_outputs(self.problem.objective, self.problem.geometry, has_classes)

    @property
    def _constant(self) -> OutOfFold:
        objective = self.problem.objective
        return OutOfFold.of(objective.constant(self.problem.geometry.start), objective.params)

    @cached_property
    def _folds(self) -> Folds:
        return self.splitter.folds()

    @cached_property
    def _probe(self) -> np.ndarray:
        return scattered(
            self.problem.objective, self.problem.geometry.start, self.problem.geometry.length
        )

    @cached_property
    def _axis(self) -> np.ndarray | None:
        if not self.free.any():
            return None
        return location_axis(self.problem.objective, self._probe, self.problem.geometry.length)

    @cached_property
    def _depends(self) -> np.ndarray:
        return dependence(self.problem.objective, self._probe, self.problem.geometry.length)

    @property
    def _is_tangled(self) -> bool:
        return self._depends.sum() > len(self._depends)

    @property
    def _has_params(self) -> bool:
        return len(self.problem.objective.params) > 0

    @cached_property
    def _has_stages(self) -> bool:
        objective, geometry = self.problem.objective, self.problem.geometry
        if not self.may_split or geometry.ignores_shift or geometry.is_surrogate:
            return False
        if objective.shape[0] > 1:
            return (
                objective.shape[0] <= MOST_APART or self._axis is not None or not self._is_tangled
            )
        if not self.free.any():
            return False
        # Few rows speak for a tail, so it gains from a centre that all of them have fitted.
        residual = objective.per_row(self._probe)[1][0]
        is_lopsided = abs(objective.mean(objective.weight * np.sign(residual))) > 0.2
        return is_lopsided and self._axis is not None

    def _rough_joint(self) -> Recipe:
        """A cheap look at all outputs together, which mostly spares a thorough one."""
        folds = self._folds.enough(_TO_CHOOSE)
        trial = self._choose(replace(self.problem, effort=_LATER_EFFORT), self.given, folds)[1]
        assert trial is not None
        everything = np.ones(self.problem.objective.shape[0], bool)
        found = self._constant.updated(everything, folds.held_out, trial.driver.best.raw)
        return Recipe([], self._calibrated(found))

    def _joint(self, is_rival: bool) -> Recipe:
        """All outputs together. A quick trial's predictions do, unless something is set on them."""
        problem, everything = self.problem, np.ones(self.problem.objective.shape[0], bool)
        start = self._constant
        # Parameters are learnt from the held-out rows, and a coupled loss of a few rows is noise.
        needs_all = self._has_params or problem.geometry.is_coupled
        folds = self._folds.enough(_TO_CALIBRATE if needs_all else _TO_CHOOSE)
        plan, trial = self._choose(problem, self.given, folds)
        more = self._folds.enough(_TO_FIT)
        if trial and (len(more) >= 2 * len(folds) or trial.thinning > 1) and is_faint(trial):
            plan, trial = self._choose(problem, self.given, folds := more, may_thin=False)
        assert trial is not None and trial.driver.validation is not None
        best = trial.driver.best
        if self._has_params:
            problem = self._with_params(best.params)
        is_off = (
            self.free.any()
            and (self.free & is_biased(trial.driver.validation.objective, best.raw)).any()
        )
        if not (is_off or is_rival or folds.is_given):
            found = replace(start.updated(everything, folds.held_out, best.raw), params=best.params)
            return Recipe([Stage(problem, plan)], found)
        folds = self._folds.enough(_TO_CALIBRATE)
        plan, raw = self._predict(problem, plan, folds, trial)
        found = replace(start.updated(everything, folds.held_out, raw), params=best.params)
        found = self._calibrated(found)
        return Recipe([Stage(problem, plan, None, found.shift)], found)

    def _staged(self) -> Recipe | None:
        """The centre of y first, if it has one; then the other outputs; then the centre's own."""
        axis = self._axis
        recipe = Recipe([], self._constant)
        blocks = self._blocks()
        if axis is not None:
            rivals = [self._centre(recipe, axis)]
            if axis.sum() == 1 < len(axis) and self.free[axis > 0]:  # a robust loss may know better
                rivals.append(self._extend(recipe, np.flatnonzero(axis).tolist(), _TO_FIT))
            recipe = rivals[-1] if self._is_better(rivals[-1], rivals[0]) else rivals[0]
            blocks.sort(key=lambda outputs: axis[outputs].any())
        elif self._is_tangled:  # the output that explains most leads, and is seen again at the end
            blocks.sort(key=lambda outputs: self._first_look(recipe, outputs))
            blocks.append(blocks[0])
        for place, outputs in enumerate(blocks):
            later = [k for block in blocks[place + 1 :] for k in block]
            is_needed = self._depends[np.ix_(later, outputs)].any()
            recipe = self._extend(recipe, outputs, _TO_FIT if is_needed else _TO_CALIBRATE)
        return recipe

    def _blocks(self) -> list[list[int]]:
        n_outputs = self.problem.objective.shape[0]
        return [
            block.tolist() for block in np.array_split(range(n_outputs), min(n_outputs, MOST_APART))
        ]

    def _centre(self, recipe: Recipe, axis: np.ndarray) -> Recipe:
        """Least squares, along the outputs that move with y."""
        rows, inputs = self.problem.objective.rows, self.problem.inputs
        offset = (
            None if rows.offset is None else rows.offset.reshape(len(rows), -1) @ axis / axis.sum()
        )
        plain = Rows(rows.y, rows.weight, offset, numbers=rows.numbers, weights_are_counts=False)
        problem = Problem(inputs, *analyse(as_loss("mse"), plain, self.splitter.cluster))
        given = self._given_for(np.flatnonzero(axis)[:1].tolist())
        plan, trial = self._choose(problem, given, self._folds.enough(_TO_CHOOSE))
        plan, raw = self._predict_roughly(
            problem, plan, folds := self._folds.enough(_TO_FIT), trial
        )
        assert recipe.out_of_fold is not None
        mean, start = problem.geometry.start, self.problem.geometry.start
        raw = start[:, None] + axis[:, None] * (raw - mean)
        found = recipe.out_of_fold.updated(axis > 0, folds.held_out, raw)
        found = self._calibrated(found)
        return Recipe([Stage(problem, plan, axis[None], found.shift)], found)

    def _part(
        self, found: OutOfFold, outputs: list[int], leads: bool = True
    ) -> tuple[Problem, np.ndarray, Folds]:
        """The problem of these outputs, on the rows where all that they depend on is honest."""
        index = found.rows(self._depends[outputs].sum(axis=0) > 0)
        whole, folds = self.problem, self._folds
        if self.splitter.cluster.sum(len(index)) < self.splitter.cluster.sum(self.splitter.n_rows):
            whole, folds = whole.take(index), self.splitter.folds(index)
        objective = whole.objective.with_params(found.params).part(found.raw[:, index], outputs)
        geometry = analyse_part(objective, self.problem.geometry, outputs)
        effort = 1.0 if leads else _LATER_EFFORT
        return (
            Problem(whole.inputs, objective, geometry, self.problem.metric, None, effort),
            index,
            folds,
        )

    def _first_look(self, recipe: Recipe, outputs: list[int]) -> float:
        assert recipe.out_of_fold is not None
        problem, _, folds = self._part(recipe.out_of_fold, outputs)
        plan = self._given_for(outputs)._replace(learning_rate=0.3).completed()
        return self._trial(problem, plan, folds.enough(_TO_CHOOSE)).run(15).driver.best.loss

    def _extend(self, recipe: Recipe, outputs: list[int], n_wanted: int) -> Recipe:
        """Add a stage for these outputs, unless the held-out rows give it no round."""
        found = recipe.out_of_fold
        assert found is not None
        earlier = [k for stage in recipe.stages for k in stage.outputs]
        problem, index, folds = self._part(
            found, outputs, not self._depends[np.ix_(outputs, earlier)].any()
        )
        if not folds:
            return recipe
        plan, trial = self._choose(problem, self._given_for(outputs), folds.enough(_TO_CHOOSE))
        if trial and trial.driver.best.round:
            plan, raw = self._predict_roughly(problem, plan, folds := folds.enough(n_wanted), trial)
        if not (trial and trial.driver.best.round and plan.n_rounds):
            return recipe
        moved = problem.objective.axes.sum(axis=0) > 0
        found = self._calibrated(found.updated(moved, index[folds.held_out], raw))
        return Recipe(
            [*recipe.stages, Stage(problem, plan, problem.objective.axes, found.shift)], found
        )

    def _given_for(self, outputs: list[int]) -> Plan:
        learner = self.given.learner
        return (
            self.given
            if isinstance(learner, str)
            else self.given._replace(learner=as_learner(learner).for_outputs(outputs))
        )

    def _trial(
        self, problem: Problem, plan: Plan, folds: Folds | None, learns_params: bool = False
    ) -> Trial:
        driver = problem.begin(self.booster(plan), folds, learns_params)
        return Trial(plan, driver, self.tick, problem.effort, folds.thinning if folds else 1.0)

    def _choose(
        self, problem: Problem, given: Plan, folds: Folds | None, may_thin: bool = True
    ) -> tuple[Plan, Trial | None]:
        learns_params = self._has_params and problem is self.problem
        if folds and may_thin and is_word(given.learning_rate, "auto"):
            folds = folds if problem.geometry.is_coupled else folds.thinned(_TO_TRY)
        n_rows = self.splitter.cluster.sum(len(problem.inputs))
        is_wide = problem.inputs.encoding.n_features > n_rows
        return choose_plan(
            given,
            lambda plan: self._trial(problem, plan, folds, learns_params),
            kinds_for(given.learner, problem.objective.shape[0], is_wide),
            folds is None,
        )

    def _predict(
        self, problem: Problem, plan: Plan, folds: Folds, last: Trial | None
    ) -> tuple[Plan, np.ndarray]:
        """The plan itself on these folds. They may end it sooner than the first few did."""
        is_done = last and last.plan.rate is plan.rate and len(last.driver.states) == len(folds)
        trial = last if last and is_done else self._trial(problem, plan, folds).run(plan.n_rounds)
        return trial.best_plan(), trial.driver.best.raw

    def _predict_roughly(
        self, problem: Problem, plan: Plan, folds: Folds, last: Trial | None
    ) -> tuple[Plan, np.ndarray]:
        """The same path in fewer steps, since a later stage needs only the size of the errors."""
        stride = min(_MOST_STRIDE, plan.n_rounds / _ROUGH_ROUNDS)
        is_open = is_word(self.given.learning_rate, "auto")
        if not is_open or (stride := min(stride, _ROUGH_RATE / plan.rate)) <= 1:
            return self._predict(problem, plan, folds, last)
        rough = plan._replace(
            learning_rate=plan.rate * stride, n_rounds=round(plan.n_rounds / stride)
        )
        rough, raw = self._predict(problem, rough, folds, None)
        return plan._replace(n_rounds=round(rough.n_rounds * stride)), raw

    def _with_params(self, params: np.ndarray) -> Problem:
        objective, geometry = self.problem.objective.with_params(params), self.problem.geometry
        return replace(self.problem, objective=objective, geometry=reanalyse(objective, geometry))

    def _calibrated(self, found: OutOfFold) -> OutOfFold:
        return found.calibrated(
            self.problem.objective, self.problem.geometry, self.free, self._has_params
        )

    def _is_better(self, ours: Recipe, theirs: Recipe, margin: float = _CLEARLY) -> bool:
        """Whether the held-out rows prefer ours, by more than so many standard errors."""
        first, second = ours.out_of_fold, theirs.out_of_fold
        if first is None or second is None or ours is theirs:
            return False
        judged = self.problem.objective.take(index := np.intersect1d(first.rows(), second.rows()))
        metric = self.problem.metric or (lambda raw, objective: objective.row_losses(raw))
        losses = [
            metric(found.raw[:, index], judged.with_params(found.params))
            for found in (first, second)
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            lead = losses[1] - losses[0]
            net, squares = judged.cluster.sum(np.array([lead.sum(), (lead**2).sum()]))
        return bool(net == np.inf or net > margin * squares**0.5)


def assemble(
    stages: list[Stage], start: np.ndarray, booster: Callable[[Plan], Booster]
) -> Ensemble:
    """Fit each stage on its rows, and add them up."""
    model = Ensemble(start, np.eye(len(start)), ())
    for stage in stages:
        assert stage.axes is not None
        driver = stage.problem.begin(booster(stage.plan), None, learns_params=False)
        deque(driver.rounds(stage.plan.n_rounds, stops_early=False, in_strides=True), 0)
        model = model.extended(stage.axes, unchain(driver.states[0].chain))
        model = model.shifted(start + stage.shift - model.constant)
    return model


def replay(model: Ensemble, problem: Problem, booster: Booster, recipe: Recipe) -> Driver:
    """A driver whose rounds are those of a model that was fitted in stages."""
    assert recipe.out_of_fold is not None
    objective = problem.objective.with_params(recipe.out_of_fold.params)
    state = Replay.start(problem.inputs, objective, problem.geometry, model.start)
    validation = None
    if problem.eval_set is not None:
        validation = Validation(
            [problem.eval_set], objective.on(problem.eval_set.rows), problem.metric
        )
    return Driver(booster, [state], validation, Replay(model, booster.n_threads))
