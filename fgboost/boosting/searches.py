"""Minimise the true loss along the outputs' fits: each as a whole, or leaf by leaf."""

from collections.abc import Callable, Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ..learners.base import Fit, LeafFit
from ..native.arrays import add_by_leaf, aligned_copy, aligned_empty, frozen, sum_by_leaf
from ..objective.search import integrated, minimise, sums_of
from ..objective.structure import MOST_APART
from .line import Line

_EXACT_UP_TO = 2_000  # rows' worth of weight
_TOLERANCE = 0.02
_JOINT_STEPS = 6
_STANDARD_ERRORS = 4.0
_KNEE = 2.0  # lengths, up to which a step is not softened
_WILD = 10.0  # times the step that the last rounds suggest


class Found(NamedTuple):
    """A fit, the multiple of it to take before shrinkage, and a first guess for the next round."""

    fit: Fit
    multiple: float
    guess: float


Guesses = dict[int, float]  # for each output that is to be searched
SumsAt = Callable[[np.ndarray], np.ndarray]


def search_lines(line: Line, guesses: Guesses) -> dict[int, Found]:
    found = {}
    for outputs in _passes(line, guesses):
        multiples = _minimise(
            line, outputs, _line_sums(line, outputs), [guesses[k] for k in outputs]
        )
        for k, multiple in zip(outputs, multiples.tolist(), strict=True):
            found[k] = Found(line.fits[k], multiple, _next_guess(guesses[k], abs(multiple)))
    return found


def search_leaves(line: Line, guesses: Guesses, regularised: bool) -> dict[int, Found]:
    fits = {k: fit for k in guesses if isinstance(fit := line.fits[k], LeafFit)}
    found = search_lines(line, {k: guess for k, guess in guesses.items() if k not in fits})
    geometry = line.point.space.geometry
    for outputs in _passes(line, fits):
        own = [fits[k] for k in outputs]
        sums_at, ends = _leaf_sums(line, outputs, own)
        if is_joint := geometry.is_coupled and not geometry.is_surrogate:
            (fit,), guess = own, guesses[outputs[0]]
            stiffness = (fit.weights + fit.penalty) / guess
            values = _minimise_jointly(sums_at, stiffness, regularised * fit.penalty / guess)
        else:
            usual = np.concatenate([np.abs(fits[k].model.values) * guesses[k] for k in outputs])
            values = _minimise(line, outputs, sums_at, usual)
            if regularised and (np.abs(values) > _WILD * usual).any():
                n_rows = [fits[k].weights / line.target.row_weights[k] for k in outputs]
                values = _tamed(values, usual, sums_at, np.concatenate(n_rows))
        for k, fit, leaves in zip(outputs, own, np.split(values, ends[1:-1]), strict=True):
            guess = _next_guess(guesses[k], _ratio(fit, leaves))
            if regularised and not is_joint:  # as much as the learner's penalty shrank its own
                leaves *= fit.weights / (fit.weights + fit.penalty + 1e-300)
            found[k] = Found(fit.with_values(leaves), 1.0, guess)
    return found


def _passes(line: Line, outputs: Collection[int]) -> list[list[int]]:
    """Outputs share their passes over the loss if they do not affect each other, or are many."""
    space = line.point.space
    is_shared = space.objective.is_separable or len(outputs) > MOST_APART
    if is_shared and outputs and not space.geometry.is_coupled:
        return [list(outputs)]
    return [[k] for k in outputs]


def softened(fit: Fit, length: float) -> Fit:
    """Where a loss rises exponentially, a long Newton step v overshoots a minimum near log v."""
    knee = _KNEE * length
    if not isinstance(fit, LeafFit) or (size := np.abs(fit.model.values)).max() <= knee:
        return fit
    excess = np.maximum(size / knee, 1)
    return fit.with_values(fit.model.values * (1 + np.log(excess)) / excess)


def _tamed(
    values: np.ndarray, usual: np.ndarray, sums_at: SumsAt, n_rows: np.ndarray
) -> np.ndarray:
    """A leaf in which outliers happen to be the majority has its minimum absurdly far away.
    So go there only if, halfway, the rows still agree on it beyond chance."""
    _, net, _, gross = sums_at(values / 2).T
    agree = np.abs(net) * np.sqrt(n_rows) > _STANDARD_ERRORS * gross
    return np.where((np.abs(values) > _WILD * usual) & ~agree, np.copysign(usual, values), values)


def _line_sums(line: Line, outputs: list[int]) -> SumsAt:
    start = line.point.derivatives.pred
    trial = aligned_copy(start)

    def sums_at(multiples: np.ndarray) -> np.ndarray:
        for k, multiple in zip(outputs, multiples, strict=True):
            line.fits[k].add_to(start[k], multiple, trial[k])
        losses, residual = _per_row(line, trial)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = [sums_of(losses, residual[k] * line.fits[k].values) for k in outputs]
        return line.point.space.objective.cluster.sum(np.concatenate(sums))

    return sums_at


def _leaf_sums(line: Line, outputs: list[int], fits: list[LeafFit]) -> tuple[SumsAt, list[int]]:
    """The leaves of all these fits stand end to end. Also returns where each fit's begin."""
    start, ends = line.point.derivatives.pred, [0, *accumulate(len(fit.weights) for fit in fits)]
    trial = aligned_empty(start.shape) if len(outputs) == len(start) else aligned_copy(start)
    each = list(zip(outputs, fits, map(slice, ends, ends[1:]), strict=True))

    def sums_at(values: np.ndarray) -> np.ndarray:
        for k, fit, leaves in each if (has_moved := values.any()) else ():
            add_by_leaf(start[k], fit.leaf, values[leaves], trial[k])
        losses, residual = _per_row(line, trial if has_moved else start)
        sums = aligned_copy(np.zeros((len(values), 4)))
        for k, fit, leaves in each:
            sum_by_leaf(fit.leaf, losses, residual[k], sums[leaves])
        return line.point.space.objective.cluster.sum(sums)

    return sums_at, ends


def _per_row(line: Line, pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (losses, residual), cap = line.point.space.objective.per_row(pred), line.target.cap
    return losses, residual if cap is None else frozen(np.clip(residual, -cap, cap))


def _minimise(line: Line, outputs: list[int], sums_at: SumsAt, guess: ArrayLike) -> np.ndarray:
    """Precision is wasted on a step that is then shrunk, unless it comes cheap and lets a
    weighted row give the very model that its copies would."""
    objective = line.point.space.objective
    is_cheap = objective.total_weight <= _EXACT_UP_TO * objective.row_weight
    is_cheap = is_cheap and objective.rows.weights_are_counts and len(outputs) == 1
    if line.point.space.geometry.is_surrogate or len(outputs) > 1:  # values tell nothing
        sums_at = integrated(sums_at)
    return minimise(sums_at, np.asarray(guess), 0.0 if is_cheap or line.rate >= 1 else _TOLERANCE)


def _minimise_jointly(sums_at: SumsAt, stiffness: np.ndarray, ridge: float) -> np.ndarray:
    """Where leaves affect each other, a few steps of L-BFGS find the stiff directions."""
    unit = np.divide(1, np.sqrt(stiffness), out=np.zeros(len(stiffness)), where=stiffness > 0)
    first = sums_at(0 * unit)
    size = float(np.linalg.norm(first[:, 1] * unit)) or 1.0  # a step of length 1 is then Newton's

    def value_and_slope(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        values = scaled * unit * size
        sums = sums_at(values) if scaled.any() else first
        value = sums[:, 0].sum() - first[:, 0].sum() + ridge / 2 * values @ values
        return np.nan_to_num(value / size**2, nan=1e10, posinf=1e10), (
            ridge * values - sums[:, 1]
        ) * unit / size

    found = minimize(
        value_and_slope,
        0 * unit,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _JOINT_STEPS, "gtol": 1e-3},
    )
    return found.x * unit * size


def _ratio(fit: LeafFit, values: np.ndarray) -> float:
    return float(np.abs(values) @ fit.weights / (np.abs(fit.model.values) @ fit.weights or 1))


def _next_guess(last: float, found: float) -> float:
    return min(max(float(found), last / 4), last * 4) if found else last
