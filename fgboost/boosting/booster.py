"""The boosting loop: derivatives, direction, learner, step, update."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import optax
from numpy.typing import ArrayLike

from ..core.checks import Seed, check_choice, check_number, check_optimizer, seed_from
from ..core.rows import Data, Rows
from ..learners import Average, LearnerLike, as_learner
from ..learners.base import Context
from ..losses import LossLike, as_loss
from ..model.ensemble import Ensemble, Round, Term
from ..native.arrays import aligned_copy
from ..native.threads import thread_count
from ..objective import Derivatives, Geometry, NonFiniteLoss, Objective, analyse, float64
from ..objective.indices import with_indices
from ..objective.params import Descent, descend, is_due
from ..tables import Encoding, Inputs, TableLike, drop_weightless, n_rows
from . import directions, steps
from .average import Members
from .directions import Capped, Damped, Direction, Gradient, Newton, Ties, Transformed
from .line import Line
from .quadratic import QuadraticSpace
from .round_info import RoundInfo
from .space import Point, Space
from .state import Setup, State
from .steps import StepRule

DirectionLike = str | Direction | Callable[[Point], ArrayLike]
StepLike = str | StepRule | Callable[[Callable[[ArrayLike], float], Point], ArrayLike]
_SEEDS_PER_ROUND = 2**20
MONOTONE_SCORES = (
    "monotone would constrain each class's score, but probabilities depend on their differences, "
    "so none would be monotone. Fit a two-class model for each threshold, or drop monotone."
)


class Booster:
    """The loop itself, for research code. The arguments are those of `BoostingRegressor`.

    Example:
        >>> booster = Booster("mse", "stump", learning_rate=0.5)
        >>> state = booster.init([[1], [2], [3], [4]], [10, 10, 30, 30])
        >>> state, info = booster.step(state)
        >>> info.pseudo_residuals, info.learner
        (array([-10., -10.,  10.,  10.]), TreeModel(-10 if x[0] <= 2.5 else 10))
        >>> state.pred
        array([15., 15., 25., 25.])
    """

    def __init__(
        self,
        loss: LossLike = "mse",
        learner: LearnerLike = "tree",
        learning_rate: float | optax.Schedule = 0.1,
        direction: DirectionLike = "auto",
        step: StepLike = "auto",
        optimizer: optax.GradientTransformation | None = None,
        subsample: float = 1.0,
        n_jobs: int | None = None,
        random_state: Seed = 0,
        params_optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        self.loss, self.learner = as_loss(loss), as_learner(learner)
        is_schedule = callable(rate := learning_rate)
        self.learning_rate = rate if is_schedule else check_number("learning_rate", rate)
        self.optimizer, self.params_optimizer = map(check_optimizer, (optimizer, params_optimizer))
        self.subsample = check_number("subsample", subsample, high=1)
        self.n_threads, self.seed = thread_count(n_jobs), seed_from(random_state)
        self.direction = _as_direction(direction)
        # Newton's test and a leaf search would each discard what such a direction adds.
        is_custom = optimizer is not None or isinstance(self.direction, Direction)
        self.step_rule = _as_step_rule("line_search" if is_custom and step == "auto" else step)
        self.members: Members | None = None
        if isinstance(self.learner, Average):
            self.members = Members(self, self.learner)

    def init(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Data | None = None,
        groups: ArrayLike | None = None,
    ) -> State:
        """Start at the best constant. Rows of weight zero are dropped."""
        rows = Rows.checked(n_rows(X), y, sample_weight, offset, data, groups)
        X, rows = drop_weightless(X, with_indices(self.loss, rows))
        encoding = Encoding.learn(X, rows.weight, dense="dense" in self.learner.abilities.views)
        if self.learner.abilities.reads_rare_levels:
            encoding = encoding.with_rare_levels(X)
        inputs = Inputs(encoding, X, rows.weight)
        return self.start(
            inputs,
            *analyse(self.loss, rows, None, self.may_rotate, inputs, not self.params_optimizer),
        )

    def step(self, state: State) -> tuple[State, RoundInfo]:
        """Do one round: F ← F + rate × t × h, where the learner h is fitted to the direction."""
        # Derivatives: the last round left them, unless the loss's own parameters are due to move.
        state = self._move_params(state)
        if self.members:
            return self.members.step(state)
        point, space, (direction, step_rule) = state.point, state.point.space, state.setup[:2]
        sample, seed = self._draw(point)
        # Direction: what to fit, and with which weights.
        target, direction_state = direction.propose(point, state.direction_state)
        # Learner: least squares, one per output.
        fits = space.fit(point.derivatives, target, sample, seed)
        # Step: how far to go along the fit.
        line = Line(point, target, fits, self.rate(point.round), sample is not None)
        move, step_state = step_rule.size(line, state.step_state)
        _check_finite(space, move.end, point.round + 1, "Lower learning_rate, or use step='auto'.")
        # Update: add the terms to the model.
        terms = [Term.of(fit, move.scales[k], k) for k, fit in enumerate(move.fits)]
        chain = state.chain, Round(tuple(terms), space.recentre(point.derivatives, move.end))

        info, after = RoundInfo(line, move), Point(space, move.end, point.round + 1)
        direction_state = direction.observe(info, direction_state)
        return State(state.setup, after, direction_state, step_state, chain, state.descent), info

    @property
    def may_rotate(self) -> bool:
        """Whether outputs may be mixed. A user's rule or constraint speaks of them one by one."""
        is_built_in = self.step_rule in steps.BY_NAME.values()
        can = self.learner.abilities
        return self._wants_curvature and is_built_in and not (can.is_constrained or can.n_outputs)

    @property
    def _wants_curvature(self) -> bool:
        return self.direction == "newton" or (self.direction == "auto" and self.optimizer is None)

    def start(
        self,
        inputs: Inputs,
        objective: Objective,
        geometry: Geometry,
        earlier: Ensemble | None = None,
        learns_params: bool = True,
    ) -> State:
        """`init` for an encoded table and an analysed loss, from a constant or an earlier model."""
        if self.members:
            given = inputs, objective, geometry, earlier, learns_params
            return Members.joined([member.start(*given) for member in self.members.boosters])
        if (
            self.learner.abilities.is_constrained
            and geometry.ignores_shift
            and objective.shape[0] > 1
        ):
            raise ValueError(MONOTONE_SCORES)
        is_newton = self._newton_outputs(objective, geometry)
        direction = self._compose(objective, geometry, is_newton)
        self.learner.check_outputs(objective.shape[0])
        context = Context(objective.cluster, self.n_threads, objective.rows.groups)
        fitter = self.learner.prepare(inputs, context)
        space = Space(objective, geometry, fitter, any(is_newton) and not geometry.is_quadratic)
        is_plain = self.step_rule in (steps.BY_NAME["auto"], steps.BY_NAME["constant"])
        is_plain &= self.subsample == 1 and geometry.is_quadratic and len(is_newton) == 1
        if is_plain and isinstance(direction, Newton):
            space = QuadraticSpace(objective, geometry, fitter, inputs, direction.fixed)

        if earlier is None:
            earlier = Ensemble(geometry.start @ objective.axes, objective.axes, ())
            pred = objective.constant(geometry.start)
        else:
            raw = earlier.predict(inputs, self.n_threads)
            pred = aligned_copy(np.linalg.solve(objective.axes.T, raw.T))
        point = Point(space, space.at(pred), len(earlier.rounds))
        _check_finite(space, point.derivatives, point.round, "Fit with warm_start=False.")
        setup = Setup(direction, self.step_rule, inputs, earlier)
        descent = Descent(objective.params) if learns_params and len(objective.params) else None
        return State(setup, point, direction.init(point), self.step_rule.init(point), None, descent)

    def _move_params(self, state: State, is_last: bool = False) -> State:
        if state.descent is None or not (
            is_last or (state.round and is_due(state.round, self.params_optimizer))
        ):
            return state
        objective, pred = state.point.space.objective, state.point.derivatives.pred
        descent = descend(objective, pred, state.descent, self.params_optimizer, is_last)
        return replace(state.with_params(descent.params), descent=descent)

    def finish(self, state: State) -> State:
        """Bring the loss's own parameters, if it has any, up to date with the last round."""
        return self._move_params(state, is_last=self.params_optimizer is None)

    def rate(self, round_: int) -> float:
        """The learning rate after this many rounds."""
        if not callable(self.learning_rate):
            return self.learning_rate
        with float64():
            return check_number(f"learning_rate({round_})", self.learning_rate(round_), zero=True)

    def _newton_outputs(self, objective: Objective, geometry: Geometry) -> np.ndarray:
        """Which outputs take Newton's direction."""
        if self.direction != "newton":
            return geometry.suits_newton & (
                self._wants_curvature and self.learner.abilities.takes_weights
            )
        if not (geometry.curvature > 0).all():
            raise ValueError(
                f"direction='newton' divides by the curvature, but the loss {objective.loss.name} "
                "has none at its start. Use direction='auto' or 'gradient'."
            )
        return geometry.curvature > 0

    def _compose(self, objective: Objective, geometry: Geometry, newton: np.ndarray) -> Direction:
        """The direction, in the wrappers that the loss and the settings call for."""
        if isinstance(direction := self.direction, str):
            direction = Newton(objective, geometry, newton) if newton.any() else Gradient()
            if not (
                newton.all()
                or geometry.is_coupled
                or objective.program.is_smooth
                or geometry.is_quadratic
            ):
                is_searched = not isinstance(self.step_rule, steps.Constant)
                direction = Ties(direction, adapts=is_searched and self.optimizer is None)
        if self.direction == "auto" and (newton & geometry.needs_damping).any():
            direction = Damped(direction)
        if self.optimizer is not None:
            return Transformed(direction, self.optimizer)
        is_auto = self.direction == "auto" and self.step_rule is steps.BY_NAME["auto"]
        return Capped(direction) if is_auto and geometry.is_narrow else direction

    def _draw(self, point: Point) -> tuple[np.ndarray | None, int]:
        """The rows that this round's learners see, and their seed."""
        seed, objective = self.seed + point.round * _SEEDS_PER_ROUND, point.space.objective
        if self.subsample == 1:
            return None, seed
        return objective.cluster.draw(objective.shape[1], self.subsample, ~seed), seed


def _as_direction(given: DirectionLike) -> Direction | str:
    if isinstance(given, Direction) or callable(given):
        _refuse_class("direction", given)
        return given if isinstance(given, Direction) else directions.FromFunction(given)
    return check_choice("direction, unless a function,", given, ("auto", "gradient", "newton"))


def _as_step_rule(given: StepLike) -> StepRule:
    if isinstance(given, StepRule) or callable(given):
        _refuse_class("step", given)
        return given if isinstance(given, StepRule) else steps.FromFunction(given)
    return steps.BY_NAME[check_choice("step, unless a function,", given, steps.BY_NAME)]


def _refuse_class(setting: str, given: object) -> None:
    if isinstance(given, type):
        raise TypeError(f"{setting} must be an instance: write {given.__name__}().")


def _check_finite(space: Space, here: Derivatives, n_rounds: int, remedy: str) -> None:
    if not math.isfinite(here.loss):
        row = space.objective.blame(here.pred)
        raise NonFiniteLoss(f"The loss is not finite after round {n_rounds}: {row}. {remedy}")
