"""Find out what kind of loss this is, by probing it near its start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.cluster import Cluster
from ..core.rows import Rows, numbers
from ..losses import Loss, LossLike, as_loss
from ..native.arrays import aligned_copy
from ..tables import Inputs
from ..tables.matrices import hash_rows
from .coupling import bind, couples_rows, is_local, refuse_coupled, undo_reduction
from .faults import check_constant_start, check_minimum, check_slope, is_surrogate, scattered
from .indices import identify_indices
from .objective import Objective
from .params import MOST_SCANNED, Descent, descend, to_scale, with_first_params
from .start import best_shift, decorrelate, find_landmarks, find_start, start_by_slopes
from .structure import MOST_APART, is_separable, lacks_floor

_MOST_NEWTON_EXCESS = 3.0
_MOST_CORRELATION = 4.0  # as a condition number


class Facts(NamedTuple):
    is_quadratic: bool
    is_coupled: bool
    ignores_shift: bool
    is_surrogate: bool


@dataclass(frozen=True, eq=False)
class Geometry:
    """What was derived from a loss. Arrays have one entry per output of the objective.

    Attributes:
        start: The best constant prediction.
        length: A move in the prediction over which the slope changes markedly.
        curvature: The mean size of the second derivative at the start.
        stiffness: That curvature where it suits Newton, else the slope's change over `length`.
        suits_newton: Whether each row's curvature is a usable weight for its gradient.
        is_quadratic: The curvature is the same at every prediction.
        is_coupled: A row's loss depends on other rows' predictions.
        ignores_shift: Adding one constant to every prediction changes nothing.
        is_narrow: The slope dies away within the spread of the targets, so that the few rows
            that already fit hold most of it.
        is_surrogate: The slope is not that of the value, which therefore decides nothing.
        lacks_floor: Some row's loss falls without end as this output moves.
        needs_damping: Newton's step suits only if it is kept short.
    """

    start: np.ndarray
    length: np.ndarray
    curvature: np.ndarray
    stiffness: np.ndarray
    suits_newton: np.ndarray
    lacks_floor: np.ndarray
    needs_damping: np.ndarray
    is_narrow: bool
    is_quadratic: bool
    is_coupled: bool
    ignores_shift: bool
    is_surrogate: bool

    @property
    def facts(self) -> Facts:
        return Facts(self.is_quadratic, self.is_coupled, self.ignores_shift, self.is_surrogate)


def analyse(
    loss: Loss,
    rows: Rows,
    cluster: Cluster | None = None,
    may_rotate: bool = False,
    inputs: Inputs | None = None,
    scales_params: bool = True,
) -> tuple[Objective, Geometry]:
    """Bind a loss to rows. With `may_rotate`, correlated outputs get a basis that parts them.

    `inputs` tell which rows are copies of each other, so that probes treat them as one.
    """
    loss = with_first_params(loss, rows, cluster or Cluster())
    objective = identify_indices(Objective(loss, rows, cluster))
    rows = objective.rows
    landmarks = find_landmarks(objective)
    spreads = [(marks.spread_without_outliers or marks.spread, marks.spread) for marks in landmarks]
    centres = np.array([marks.values[0] for marks in landmarks])
    objective.is_separable = is_separable(objective, centres, np.array(spreads)[:, 0])
    start = find_start(objective, landmarks)
    length, secant = _lengths(objective, start, spreads)
    if objective.is_total:
        objective = undo_reduction(objective, scattered(objective, start, length))
        if objective.row_by_row:
            start = find_start(objective, landmarks)
            length, secant = _lengths(objective, start, spreads)
    if len(objective.params) and scales_params:
        objective, start = _start_with_params(objective, start, length)
        length, secant = _lengths(objective, start, spreads)

    is_coupled, ignores_shift = _probe(objective, start, length)
    if is_coupled and inputs is not None:
        bits = pd.util.hash_array(inputs.hashes + hash_rows(rows.y)) >> 63
        objective.signs = aligned_copy(1.0 - 2.0 * bits)
        length, secant = _lengths(objective, start, spreads)
    if surrogate := is_surrogate(objective, start, length):
        start = start if loss.init is not None else start_by_slopes(objective, start, length)
        length, secant = _lengths(objective, start, spreads)
    elif is_coupled:
        check_constant_start(objective, start, length)
    elif len(start) == 1:
        check_minimum(objective, start, length)
    if objective.cluster.is_shared:
        refuse_coupled(
            loss, is_coupled or not is_local(objective, scattered(objective, start, length))
        )
    is_quadratic = objective.is_quadratic and not is_coupled
    no_floor = np.zeros(len(start), bool)
    if not (is_quadratic or is_coupled or surrogate):
        no_floor = lacks_floor(objective, start, length)
    facts = Facts(is_quadratic, is_coupled, ignores_shift, surrogate)
    geometry = _geometry(objective, start, length, secant, no_floor, facts)
    return rotated(objective, geometry) if may_rotate else (objective, geometry)


def rotated(objective: Objective, geometry: Geometry) -> tuple[Objective, Geometry]:
    """In a basis that parts correlated outputs, if they are."""
    if len(geometry.start) == 1 or (basis := _basis(objective, geometry.start)) is None:
        return objective, geometry
    turned = Objective(
        objective.loss, objective.rows, objective.cluster, basis, objective.row_by_row
    )
    turned.signs = objective.signs
    turned, start = turned.with_params(objective.params), np.linalg.solve(basis, geometry.start)
    lengths = _lengths(turned, start, [(guess,) for guess in geometry.length])
    no_floor = np.full(len(start), geometry.lacks_floor.any())
    return turned, _geometry(
        turned, start, *lengths, no_floor, geometry.facts._replace(ignores_shift=False)
    )


def reanalyse(objective: Objective, old: Geometry) -> Geometry:
    """After the loss's own parameters have moved."""
    start = (
        old.start
        if objective.loss.init is not None
        else best_shift(objective, old.start, old.length)
    )
    lengths = _lengths(objective, start, [(guess,) for guess in old.length], is_rough=False)
    return _geometry(objective, start, *lengths, old.lacks_floor, old.facts)


def analyse_part(part: Objective, whole: Geometry, outputs: list[int]) -> Geometry:
    """For some outputs, added to predictions that are already near their best constant."""
    start = np.zeros(len(outputs))
    lengths = _lengths(part, start, [(guess,) for guess in whole.length[outputs]], is_rough=False)
    facts = whole.facts._replace(ignores_shift=False)
    return _geometry(part, start, *lengths, whole.lacks_floor[outputs], facts)


def _geometry(
    objective: Objective,
    start: np.ndarray,
    length: np.ndarray,
    secant: np.ndarray,
    no_floor: np.ndarray,
    facts: Facts,
) -> Geometry:
    curvature, excess = _newton_quality(objective, start, facts.is_coupled)
    # Leaves of a coupled loss cannot be searched one by one, so Newton has less of a rival there.
    most_excess = (
        np.inf if facts.is_quadratic else _MOST_NEWTON_EXCESS * (10 if facts.is_coupled else 1)
    )
    is_narrow = len(start) == 1 and not (
        facts.is_quadratic or facts.is_coupled or facts.is_surrogate
    )
    is_narrow = is_narrow and _slope_fades(objective, start, length)
    # A leaf's minimum may be nowhere without a floor, and at infinity for a distribution's shape.
    is_wild = excess >= most_excess
    needs_damping = no_floor | (
        is_wild & (objective.loss.n_outputs > 1) & (curvature > 0.02 * secant)
    )
    is_curved = curvature > 1e-9 * secant  # less is rounding
    suits_newton = is_curved & (needs_damping | ~is_wild) & (not is_narrow)
    stiffness = np.where(suits_newton, curvature, secant)
    arrays = start, length, curvature, stiffness, suits_newton, no_floor, needs_damping
    return Geometry(*arrays, is_narrow, *facts)


def _start_with_params(
    objective: Objective, start: np.ndarray, length: np.ndarray
) -> tuple[Objective, np.ndarray]:
    """A constant model tells the size of a few parameters. It would leave a network's to rot."""
    for _ in range(10 * (len(objective.params) <= MOST_SCANNED)):
        before = objective.at(pred := objective.constant(start)).loss
        moved = descend(objective, pred, Descent(to_scale(objective, pred)))
        objective = objective.with_params(moved.params)
        if objective.loss.init is None:
            start = best_shift(objective, start, length)
        if not objective.at(objective.constant(start)).loss < before - 0.2 * min(abs(before), 1):
            break
    return objective, start


def pseudo_residuals(
    loss: LossLike, pred: ArrayLike, y: ArrayLike, **data: ArrayLike
) -> np.ndarray:
    """−∂L/∂pred for each row, in float64. At a kink, the valid slope nearest to zero.

    Keyword arguments are per-row arrays for the loss.
    """
    pred = numbers("pred", pred, len(np.asarray(pred)))
    loss = replace(as_loss(loss), link="identity", n_outputs=pred[0].size)
    objective = bind(loss, Rows.checked(len(pred), y, data=data))
    columns = aligned_copy(pred.reshape(len(pred), -1).T)
    point = objective.at(columns)
    residual = point.residual
    if not couples_rows(objective, columns, 1e-3 * (np.abs(columns).mean(axis=1) + 1e-3)):
        residual = objective.across_kinks(point, np.zeros(len(columns)), np.zeros_like(columns))
    return residual.T.reshape(pred.shape).copy()


def _lengths(
    objective: Objective,
    start: np.ndarray,
    guesses: Sequence[tuple[float, ...]],
    is_rough: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """For each output, a natural length and the secant curvature over it.

    Unless they are rough, the guesses are lengths that suited nearby.
    """
    residual = objective.per_row(objective.constant(start))[1]
    slopes, links = objective.sizes(residual), objective.loss.link

    def candidates(output: int) -> list[float]:
        link, guess = links if isinstance(links, str) else links[output], guesses[output][-1]
        scan = [(guess or 1) * 4.0 ** (sign * n) for n in range(1, 20) for sign in (-1, 1)]
        is_linked = is_rough and link not in ("identity", "sort")
        return [1.0, *scan] if is_linked or not guess else [*guesses[output], 1.0, *scan]

    def changes(moves: np.ndarray) -> np.ndarray:
        """How much each output's slopes change. Neighbouring rows move apart, since a coupled
        loss may ignore a common shift."""
        total, left = np.zeros((2, len(moves)))
        for sign in (1, -1):
            losses, after = objective.per_row(
                start[:, None] + sign * moves[:, None] * objective.signs
            )
            if not np.isfinite(objective.mean(losses)):
                return total + np.inf
            total += objective.sizes(after - residual) / 2
            left += objective.sizes(after)
        return np.where(left < 1e-3 * slopes, np.inf, total)  # onto a plateau is too far

    lengths, moved = np.ones(len(start)), np.zeros(len(start))
    n_sets = 1 if objective.is_separable else len(start) if len(start) <= MOST_APART else 4
    for first in range(n_sets):
        waiting = {k: candidates(k) for k in range(first, len(start), n_sets)}
        while waiting:
            moves = np.zeros(len(start))
            moves[list(waiting)] = [untried.pop(0) for untried in waiting.values()]
            found = changes(moves)
            for k in list(waiting):
                suits = 0.05 * slopes[k] < found[k] < 50 * slopes[k]
                if suits or (not moved[k] and 0 < found[k] < np.inf):  # else the first that tells
                    lengths[k], moved[k] = moves[k], found[k]
                if suits or not waiting[k]:
                    del waiting[k]
    if (
        is_rough
        and not (slopes.any() or moved.any())
        and objective.cluster.sum(len(objective.rows)) > 1
    ):
        check_slope(objective, objective.constant(start + 0.123))
        raise ValueError(
            f"The gradient of the loss {objective.loss.name} is zero at every prediction tried, as "
            "for a count of errors or a rounded value. Use a smooth stand-in, such as a sigmoid, "
            "and check that y is not the same in all rows that the loss compares."
        )
    return lengths, np.where(moved > 0, moved / objective.total_weight / lengths, 1.0)


def _probe(objective: Objective, start: np.ndarray, length: np.ndarray) -> tuple[bool, bool]:
    """Whether rows are coupled, and whether a common shift is ignored."""
    pred = scattered(objective, start, length)
    check_slope(objective, pred)
    is_coupled = any(objective.cluster.gather(couples_rows(objective, pred, length)))
    if not is_coupled and len(start) == 1:
        return False, False
    before = objective.per_row(pred)[0]
    after = objective.per_row(aligned_copy(pred + length.max()))[0]
    with np.errstate(invalid="ignore"):
        return is_coupled, objective.size(after - before) < 1e-10 * objective.size(before)


def _slope_fades(objective: Objective, start: np.ndarray, length: np.ndarray) -> bool:
    """Whether the slope is much weaker a few lengths away, on both sides. Never so if convex."""

    def slope(shift: float) -> float:
        point = objective.at(objective.constant(start + shift * length))
        return objective.size(point.residual[0]) if np.isfinite(point.loss) else np.inf

    near = slope(0)
    return all(slope(shift) < near / 2 for shift in (-4, 4))


def _basis(objective: Objective, start: np.ndarray) -> np.ndarray | None:
    """Directions that the loss does not mix, or None if the outputs themselves will do."""
    hessian = objective.shift_hessian(objective.constant(start))
    if not np.isfinite(hessian).all():
        return None
    scale, values, vectors = decorrelate(hessian)
    sizes = np.abs(values[values != 0])
    if not len(sizes) or sizes.max() < _MOST_CORRELATION * sizes.min():
        return None
    return vectors * scale.min() / scale[:, None]


def _newton_quality(
    objective: Objective, start: np.ndarray, is_coupled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean curvature, and how much more Newton's model promises than with that mean.

    A large excess means that steep rows have next to no curvature, as on a robust loss's flanks.
    """
    point = objective.at(objective.constant(start), curvature=True, coupled=is_coupled)
    assert point.curvature is not None
    weight, means, excesses = objective.weight, [], []
    for residual, curvature in zip(point.residual, point.curvature, strict=True):
        mean = objective.mean(curvature)
        square = (residual / (objective.size(residual) or 1)) ** 2 / weight
        relative = np.maximum(curvature / (weight * (mean or 1)), 1e-3)
        means.append(mean)
        excesses.append(objective.size(square / relative) / (objective.size(square) or 1))
    return np.array(means), np.array(excesses)
