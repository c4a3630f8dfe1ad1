"""Step rules: how far to go along what the learners fitted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ..objective import float64
from ..objective.structure import MOST_APART
from .line import Line, Move
from .searches import Found, search_leaves, search_lines, softened
from .space import Point

S = TypeVar("S")
Guesses = Sequence[float] | None  # per output, the last ratio of the best step to the fit


@runtime_checkable
class StepRule(Protocol[S]):
    """Chooses the step. Its state is any value, and is passed on, never changed."""

    def init(self, point: Point) -> S:
        """The state before the first round."""
        return None  # type: ignore[return-value]

    def size(self, line: Line, state: S) -> tuple[Move, S]:
        """The step, as `line.move(t)`, and the next state."""
        raise NotImplementedError


@dataclass(frozen=True)
class FromFunction(StepRule[None]):
    function: Callable[[Callable[[ArrayLike], float], Point], ArrayLike]

    def size(self, line: Line, state: None) -> tuple[Move, None]:
        with float64():
            t = np.asarray(returned := self.function(line.loss_along, line.point), np.float64)
        if t.shape not in ((), (len(line.fits),)) or not np.isfinite(t).all():
            raise ValueError(
                f"step must return a finite number, or one for each output, not {returned!r}."
            )
        return line.move(t), None


class Constant(StepRule[None]):
    """The textbook: the fit times the rate, come what may."""

    def size(self, line: Line, state: None) -> tuple[Move, None]:
        return line.move(), None


class LineSearch(StepRule[Guesses]):
    """The multiple of the whole fit that minimises the loss (Friedman 2001)."""

    def size(self, line: Line, state: Guesses) -> tuple[Move, Guesses]:
        found = search_lines(line, _guesses(line, state))
        return _backtrack(line, found, tries=12) or (line.stay(), state)


@dataclass(frozen=True)
class LeafSearch(StepRule[Guesses]):
    """The value that minimises the loss in each leaf (Friedman's TreeBoost)."""

    regularised: bool = False

    def size(self, line: Line, state: Guesses) -> tuple[Move, Guesses]:
        found = search_leaves(line, _guesses(line, state), self.regularised)
        # A constraint can spoil the searched values, where the learner's own would still do.
        return _backtrack(line, found, tries=4) or LineSearch().size(line, state)


class GuardedNewton(StepRule[Guesses]):
    """Newton's step if the loss then drops, and otherwise a search in each leaf.

    Many outputs are too dear to search, so their step is softened, and shortened if need be.
    """

    def size(self, line: Line, state: Guesses) -> tuple[Move, Guesses]:
        if all(line.target.is_newton) and _is_rounding(line):
            return line.stay(), state
        geometry = line.point.space.geometry
        are_many = len(line.fits) > MOST_APART and all(line.target.is_newton)
        if are_many and not geometry.is_quadratic:
            line = line._replace(fits=list(map(softened, line.fits, geometry.length.tolist())))
        accepted = self._newton(line, state) if any(line.target.is_newton) else None
        if accepted and not _misjudges(line, accepted[0]):
            return accepted
        if not accepted and are_many:
            found = {k: Found(fit, 0.5, 1.0) for k, fit in enumerate(line.fits)}
            return _backtrack(line, found, tries=6) or (line.stay(), state)
        searched = LeafSearch(regularised=True).size(line, state)
        return (
            accepted if accepted and line.drop(accepted[0]) > line.drop(searched[0]) else searched
        )

    def _newton(self, line: Line, state: Guesses) -> tuple[Move, Guesses] | None:
        is_newton, loss = line.target.is_newton, line.point.derivatives.loss
        last = _guesses(line, state)
        found = {k: Found(line.fits[k], 1.0, guess) for k, guess in last.items()}
        found |= search_leaves(line, {k: last[k] for k in last if not is_newton[k]}, True)
        fits, multiples, guesses = zip(*found.values(), strict=True)
        move = line._replace(fits=fits).move(1.0 if all(is_newton) else multiples)
        promised = sum(fit.drop(line.rate) for k, fit in enumerate(fits) if is_newton[k])
        promised = max(promised / line.point.space.objective.total_weight, 0.0)
        drop = line.drop(move)
        if -promised * line.is_sampled <= drop < math.inf:
            return move, guesses
        if all(is_newton) and abs(drop) <= 1e-14 * abs(loss) >= promised:  # the rest is rounding
            return move if drop >= 0 else line.stay(), guesses
        return None


def _is_rounding(line: Line) -> bool:
    """Whether the loss is so near zero that the predictions' last digits are all that is left."""
    geometry = line.point.space.geometry
    digit = 1e-16 * abs(geometry.start[0]) + 1e-14 * geometry.length[0]
    floor = geometry.stiffness[0] * digit**2
    promised = sum(fit.first_order for fit in line.fits) / line.point.space.objective.total_weight
    return abs(line.point.derivatives.loss) < floor and abs(promised) < floor


def _misjudges(line: Line, move: Move) -> bool:
    """Whether a coupled loss's slopes changed far more or less than its curvature implied."""
    if line.is_sampled or not (line.point.space.geometry.is_coupled and all(line.target.is_newton)):
        return False
    here, objective = line.point.derivatives, line.point.space.objective
    with np.errstate(all="ignore"):
        actual = objective.mean(
            ((here.residual - move.end.residual) * (move.end.pred - here.pred)).ravel()
        )
    implied = line.rate**2 * sum(fit.second_order for fit in move.fits) / objective.total_weight
    return not implied / 8 <= actual <= implied * 8


def _guesses(line: Line, state: Guesses) -> dict[int, float]:
    stiffness = line.point.space.geometry.stiffness
    return dict(enumerate(state or np.where(line.target.is_newton, 1, 1 / stiffness).tolist()))


def _backtrack(line: Line, found: dict[int, Found], tries: int) -> tuple[Move, Guesses] | None:
    """Shorten the step until the loss does not rise.

    Outputs were searched apart, and a loss need not be convex, so shrinking alone is not safe.
    """
    fits, multiples, guesses = zip(*map(found.__getitem__, sorted(found)), strict=True)
    loss = line.point.derivatives.loss
    for attempt in range(tries):
        rate = line.rate * 0.5 ** (attempt * (attempt + 1) // 2)
        move = line._replace(fits=fits, rate=rate).move(multiples)
        if 0 <= (drop := line.drop(move)) < math.inf:
            return move, guesses
        if abs(drop) <= 1e-14 * abs(loss):
            break
    return None


BY_NAME: dict[str, StepRule] = {
    "auto": GuardedNewton(),
    "constant": Constant(),
    "line_search": LineSearch(),
    "leaf": LeafSearch(),
}
