"""The rounds of an `Average`: its members are boosted apart, and take turns."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import optax

from ..learners import Average, Fitter
from ..model.ensemble import Round, Term
from ..objective import Derivatives, Objective
from .line import Move
from .round_info import RoundInfo
from .space import Point, Space
from .state import State

if TYPE_CHECKING:
    from .booster import Booster


@dataclass(eq=False)
class _Deferred:
    """`Derivatives` that wait until someone asks: no learner is fitted to an average's."""

    objective: Objective
    pred: np.ndarray
    curvature = None

    @cached_property
    def _evaluated(self) -> Derivatives:
        return self.objective.at(self.pred)

    @property
    def loss(self) -> float:
        return self._evaluated.loss

    @property
    def residual(self) -> np.ndarray:
        return self._evaluated.residual


class _DeferredSpace(Space):
    def at(self, pred: np.ndarray) -> Derivatives:
        return _Deferred(self.objective, pred)


class Members:
    """A state stands for the average, and its `members` for the fits that make it up."""

    def __init__(self, booster: "Booster", average: Average) -> None:
        self.weights, self.turns, rates = average.shares
        self.boosters = [copy.copy(booster) for _ in rates]
        for k, (member, learner) in enumerate(zip(self.boosters, average.parts, strict=True)):
            member.learner, member.seed = learner, booster.seed + (k << 16)
            member.learning_rate = _scaled(booster.learning_rate, float(rates[k]))

    @staticmethod
    def joined(members: list[State]) -> State:
        """The average of fits that are all at the same point."""
        first = members[0].point
        space = _DeferredSpace(
            first.space.objective, first.space.geometry, Fitter(), with_curvature=False
        )
        point = Point(space, space.at(first.derivatives.pred), first.round)
        # The loss's own parameters are learnt once, for the average.
        apart = tuple(replace(member, descent=None) for member in members)
        return replace(members[0], point=point, members=apart)

    def step(self, state: State) -> tuple[State, RoundInfo]:
        """One round of the member that is furthest behind."""
        members, point, space = list(state.members), state.point, state.point.space
        done = np.array([member.round for member in members]) - len(state.setup.earlier.rounds)
        k = int(np.argmin((done + 0.5) / self.turns))
        if members[k].point.space.objective.params is not space.objective.params:
            members[k] = members[k].with_params(space.objective.params)
        members[k], own = self.boosters[k].step(members[k])

        fits, scales = own.move.fits, [self.weights[k] * scale for scale in own.move.scales]
        end = space.move(point.derivatives, fits, scales)
        terms = tuple(Term.of(fit, scales[axis], axis) for axis, fit in enumerate(fits))
        chain = state.chain, Round(terms, space.recentre(point.derivatives, end))
        after = Point(space, end, point.round + 1)
        info = RoundInfo(own.line._replace(point=point), Move(fits, scales, end))
        return replace(state, point=after, chain=chain, members=tuple(members)), info


def _scaled(rate: float | optax.Schedule, factor: float) -> float | optax.Schedule:
    return (lambda count: factor * rate(count)) if callable(rate) else factor * rate
