"""What a loss's outputs are to y and to each other, found by probing it."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..native.arrays import aligned_copy
from .hessians import FEW_OUTPUTS
from .objective import Objective

MOST_APART = 16  # outputs that get a pass over the loss each; beyond that, they share passes
_FAR = 15  # lengths: much further, and rounding in y − pred would show


def estimates_mean(objective: Objective, pred: np.ndarray) -> np.ndarray:
    """For each output, whether its pseudo-residual is linear in y, as under squared error.

    Such an output is not biased by how well the training rows fit.
    """
    rows = objective.rows

    def residual(y: np.ndarray) -> np.ndarray:
        return _with_y(objective, y).per_row(pred)[1]

    y, partner = rows.y, np.roll(rows.y, len(rows) // 2, axis=0)
    is_binary = all(objective.cluster.gather(np.isin(y, (0, 1)).all()))
    if (
        is_binary or objective.loss.link == "softmax"
    ):  # any function of a class is linear in its indicator
        return np.ones(len(pred), bool)
    try:
        first, second, middle = residual(y), residual(partner), residual((y + partner) / 2)
    except ValueError:  # there is nothing between two values of y
        return np.zeros(len(pred), bool)
    bends = zip(first + second - 2 * middle, first, strict=True)
    return np.array([objective.size(bend) <= 1e-9 * objective.size(r) for bend, r in bends])


def location_axis(objective: Objective, pred: np.ndarray, length: np.ndarray) -> np.ndarray | None:
    """The outputs that move with y, as quantiles do: L(pred + c·axis, y + c) = L(pred, y)."""
    y, cluster = objective.rows.y, objective.cluster
    if y.ndim > 1 or not all(cluster.gather(np.isfinite(y).all())) or objective.is_total:
        return None
    losses, residual = objective.per_row(pred)
    spread = objective.mean(objective.weight * np.abs(y - objective.mean(objective.weight * y)))
    try:
        nudged, moved = (_with_y(objective, y + share * spread) for share in (1e-6, 0.37))
    except ValueError:  # y holds class numbers
        return None
    with np.errstate(all="ignore"):
        slope_in_y = (nudged.per_row(pred)[0] - losses) / (1e-6 * spread)
        scaled = np.vstack([residual, slope_in_y]) * np.append(length, spread)[:, None]
        if not np.isfinite(gram := cluster.sum(scaled @ scaled.T)).all():
            return None
        axis = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-10)[0] * length / spread
        # Outputs whose slopes are alike, as those of close quantiles, leave that solution open.
        for guess in np.round(axis).clip(0, 1), np.ones(len(pred)):
            after = moved.per_row(aligned_copy(pred + 0.37 * spread * guess[:, None]))[0]
            if guess.any() and objective.size(after - losses) < 1e-7 * objective.size(losses):
                return guess
    return None


def is_separable(objective: Objective, centre: np.ndarray, spread: np.ndarray) -> bool:
    """Whether many outputs each have a loss of their own, so that one pass can serve them all.

    Any two outputs differ in some bit of their numbers, so each bit moves one half of them.
    """
    numbers = np.arange(len(centre))
    if len(numbers) <= FEW_OUTPUTS:
        return False
    noise = np.resize(np.sin(np.arange(1, 1010)), objective.shape)
    for pred, length in (centre[:, None] + spread[:, None] * noise, spread), (noise, 1.0):
        before = objective.per_row(pred)[1]
        for bit in range((len(numbers) - 1).bit_length()):
            is_moved = (numbers >> bit) % 2 == 1
            after = objective.per_row(pred + (0.7 * length * is_moved)[:, None])[1]
            if objective.size((after - before)[~is_moved].ravel()):
                return False
    return True


def dependence(objective: Objective, pred: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Entry (j, k) is whether the pseudo-residuals of output j change with output k."""
    if objective.is_separable or len(pred) > MOST_APART:
        return np.eye(len(pred), dtype=bool) | (not objective.is_separable)
    before, columns = objective.per_row(pred)[1], []
    for k, unit in enumerate(np.eye(len(pred))):
        after = objective.per_row(aligned_copy(pred + 0.3 * length[k] * unit[:, None]))[1]
        pairs = zip(before, after, strict=True)
        columns.append([objective.size(b - a) > 1e-9 * objective.size(a) for a, b in pairs])
    return np.array(columns).T | np.eye(len(pred), dtype=bool)


def lacks_floor(objective: Objective, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """For each output, whether some row's loss still falls, and no slower, far from the start.

    A spread has no floor only where another output has met y, so that is tried too.
    """
    y, found = objective.rows.y, np.zeros(len(start), bool)
    if len(start) > FEW_OUTPUTS or objective.loss.link in ("softmax", "sort"):
        return found
    origins = [(-1, objective.constant(start))]
    if y.ndim == 1 and len(start) > 1:
        with np.errstate(all="ignore"):
            for j, met in product(range(len(start)), (y, np.log(np.abs(y) + 1e-300))):
                origins.append((j, origin := objective.constant(start)))
                origin[j] = met if (offset := objective.rows.offset) is None else met - offset[:, j]
    for j, origin in origins:
        near = objective.per_row(origin)[1]
        for k, sign in product(np.setdiff1d(np.flatnonzero(~found), j), (-1, 1)):
            far, falls = aligned_copy(origin), sign * near[k] > 0
            for distance in [_FAR] if len(start) > 1 else [_FAR, 1e100]:
                far[k] = origin[k] + sign * distance * length[k]
                losses, away = objective.per_row(far)
                is_overflow = np.isnan(losses) & (distance > _FAR)  # as in 0 × exp(1e100)
                falls &= is_overflow | (sign * away[k] > 0.999 * sign * near[k])
            found[k] |= objective.mean(objective.weight * falls) > (0.45 if len(start) > 1 else 0)
    return found


def _with_y(objective: Objective, y: np.ndarray) -> Objective:
    loss, rows = replace(objective.loss, domain=None), replace(objective.rows, y=y)
    other = Objective(loss, rows, objective.cluster, None, objective.row_by_row, objective.program)
    return other.with_params(objective.params)
