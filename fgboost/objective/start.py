"""The best constant prediction, found from the loss alone."""

import inspect
import math
from functools import partial
from itertools import product

import numpy as np

from .hessians import FEW_OUTPUTS
from .objective import NonFiniteLoss, Objective
from .program import float64
from .search import integrated, is_level, minimise, sums_of

_ROUND_NUMBERS = (0.0, 1.0, 0.5, -1.0)
_QUANTILES = (0.25, 0.75, 0.1, 0.9)
_SAMPLE_ROWS = 20_000
_FAR = 6.0
_MOST_RESTARTED = 12  # outputs


class Landmarks:
    """Typical values of the target: where a prediction on the target's scale might start."""

    def __init__(self, objective: Objective, column: int) -> None:
        rows, cluster = objective.rows, objective.cluster
        y = rows.y
        if rows.offset is not None and rows.offset.shape == y.shape:
            y = y - rows.offset
        y = y if y.ndim == 1 else y[:, column]
        y = cluster.sample(y, _SAMPLE_ROWS)
        weight = (
            np.ones(len(y)) if rows.weight is None else cluster.sample(rows.weight, _SAMPLE_ROWS)
        )
        is_known = np.isfinite(y)
        y, weight = (y[is_known], weight[is_known]) if is_known.any() else (np.zeros(1), np.ones(1))
        # No dot products: BLAS threads would keep spinning while the first trees grow.
        order = np.argsort(y)
        y, weight = y[order], weight[order] / weight.sum()
        share = np.cumsum(weight)
        below, above, *others = y[np.searchsorted(share, [0.5 - 1e-12, 0.5 + 1e-12, *_QUANTILES])]
        median = below / 2 + above / 2
        self.lowest, self.highest = y[0], y[-1]
        self.values = list(dict.fromkeys([median, np.sum(y * weight), *others, y[0], y[-1]]))
        distance = np.abs(y - median)
        self.spread = float(np.sum(distance * weight))
        # The median of the distances that are not zero survives a third of the rows being spoilt.
        typical = self.spread and np.quantile(
            distance, 0.5, weights=weight * (distance > 0), method="inverted_cdf"
        )
        self.spread_without_outliers = float(np.sum(np.minimum(distance, 50 * typical) * weight))


def find_landmarks(objective: Objective) -> list[Landmarks]:
    """For each output, from its own column of the target if it has one."""
    n_outputs = objective.shape[0]
    if objective.rows.y.shape[1:] == (n_outputs,):
        return [Landmarks(objective, output) for output in range(n_outputs)]
    return [Landmarks(objective, 0)] * n_outputs


def find_start(objective: Objective, landmarks: list[Landmarks]) -> np.ndarray:
    """One raw value per output: the loss's `init`, or the best constant that boosting can leave."""
    if objective.loss.init is not None:
        return _given_start(objective)
    if len(landmarks) == 1:
        start = np.zeros(1)
        _minimise_output(objective, start, 0, landmarks[0], survey=True)
        return start

    start = _finite_start(objective, landmarks)
    if objective.is_separable:
        medians, spreads = np.array([(marks.values[0], marks.spread) for marks in landmarks]).T
        if _loss(objective, medians) < _loss(objective, start):
            return _shift_together(objective, medians, np.where(spreads > 0, spreads, 1))
        return _shift_together(objective, start, np.ones(len(start)))
    start, is_bowl = _descend(objective, start, landmarks, 2)
    if is_bowl and len(start) > FEW_OUTPUTS and not objective.rows.data:
        return start
    if len(start) <= _MOST_RESTARTED and (objective.rows.data or not is_bowl):
        start = _restart(objective, start, landmarks, is_bowl)
    return _retreat(objective, start)


def _given_start(objective: Objective) -> np.ndarray:
    init, n_outputs = objective.loss.init, objective.shape[0]
    if callable(init):
        rows, wanted = objective.rows, inspect.signature(init).parameters
        arrays = {"y": rows.y, "sample_weight": rows.weight, "groups": rows.groups} | rows.data
        takes_all = any(p.kind is p.VAR_KEYWORD for p in wanted.values())
        names = [k for k in arrays if k == "y" or k in wanted or (takes_all and k in rows.data)]
        whole = {k: objective.cluster.whole(v) for k in names if (v := arrays[k]) is not None}
        with float64():
            init = init(whole.pop("y"), **whole)
    start = np.array(init, np.float64).reshape(-1)
    if len(start) not in (1, n_outputs) or not np.isfinite(_loss(objective, start)):
        raise ValueError(
            f"The loss {objective.loss.name} has init={start.tolist()}, but needs {n_outputs} raw "
            "value(s), at which it is finite."
        )
    return np.resize(start, n_outputs)


def _descend(
    objective: Objective, start: np.ndarray, landmarks: list[Landmarks], n_surveys: int
) -> tuple[np.ndarray, bool]:
    """To a local minimum: by Newton's method where it works, else by one output at a time."""
    for sweep in range(50 if n_surveys else 5):
        start, has_converged = _newton(objective, start)
        if has_converged:
            hessian = objective.shift_hessian(objective.constant(start))
            # A shift of all outputs that the loss ignores, as softmax does, is no way out.
            n_flat = int(np.abs(hessian.sum(axis=0)).sum() < 1e-9 * hessian.trace())
            is_finite = bool(np.isfinite(hessian).all())
            return start, is_finite and bool(decorrelate(hessian)[1][n_flat] > 1e-6)
        before = _loss(objective, start)
        for output, marks in enumerate(landmarks):
            _minimise_output(objective, start, output, marks, survey=sweep < n_surveys)
            start = _before_plateau(objective, start * (np.arange(len(start)) != output), start)
        if _loss(objective, start) >= before - (1e-14 if sweep < 3 else 1e-6) * abs(before):
            break
    return start, False


def _restart(
    objective: Objective, start: np.ndarray, landmarks: list[Landmarks], is_bowl: bool
) -> np.ndarray:
    """Leave a plateau or a saddle, by trying values on the scales of y and the per-row data."""
    cluster, rng = objective.cluster, np.random.default_rng(0)
    columns = [objective.rows.y, *objective.rows.data.values()]
    sizes = [np.abs(cluster.sample(column, 1000), dtype=float).ravel() for column in columns]
    scales = [np.median(size[size > 0]) for size in sizes if (size > 0).any()]
    values = [0.0, 1.0, *landmarks[0].values[:6], np.log(landmarks[0].spread or 1)]
    values += [f(scale) for scale in scales for f in (np.log, np.reciprocal, lambda s: -np.log(s))]
    rivals = rng.choice(values, (60, len(start)))
    rivals = np.where(rng.random(rivals.shape) < np.linspace(0, 0.8, 60)[:, None], start, rivals)
    losses = np.nan_to_num([_loss(objective, rival) for rival in rivals], nan=np.inf)
    best = _loss(objective, start)
    # A saddle, as of a mixture's equal parts, is lower than any guess and yet no minimum.
    is_curved = not is_bowl and np.diag(objective.shift_hessian(objective.constant(start))).any()
    order = [k for k in np.argsort(losses) if (rivals[k] != start).any()]
    for k in order[:3]:
        if losses[k] < (np.inf if is_curved else best):
            rival = _descend(objective, rivals[k].copy(), landmarks, 0)[0]
            if (loss := _loss(objective, rival)) < best - 1e-6 * abs(best):
                start, best = rival, loss
    return start


def _retreat(objective: Objective, start: np.ndarray) -> np.ndarray:
    """Draw outputs back from infinity, where no row's slope is left to boost.

    They stop where the slopes are 1/e of what they are at zero, as the search in a leaf does.
    """

    def residual(scale: np.ndarray | float) -> np.ndarray:
        return objective.per_row(objective.constant(start * scale))[1]

    best = _loss(objective, start)
    tolerance = 1e-9 * objective.mean(np.abs(objective.per_row(objective.constant(start))[0]))
    doubled = np.array([_loss(objective, start * (1 + unit)) for unit in np.eye(len(start))])
    is_far = (doubled <= best + tolerance) | (_before_plateau(objective, 0 * start, start) != start)
    if not (is_far := is_far & (start != 0)).any():
        return start
    # Where a common shift is ignored, it is the differences that are far, so all must shrink.
    ignores_shift = abs(_loss(objective, start + np.abs(start).max()) - best) <= tolerance
    at_zero = residual(0.0 if ignores_shift else 1.0 - is_far)
    # An output that every row pushes the same way, as an absent class's, belongs far out.
    is_far &= [
        objective.size(np.minimum(r * s, 0)) > 0 for r, s in zip(at_zero, start, strict=True)
    ]
    is_far |= ignores_shift and is_far.any()
    for share in 0.5 ** np.arange(0, 64, 0.5):
        slopes = residual(scale := np.where(is_far, share, 1.0))
        if all(
            math.e * objective.size(slopes[k]) >= objective.size(at_zero[k])
            for k in np.flatnonzero(is_far)
        ):
            break
    return start * scale


def _before_plateau(objective: Objective, origin: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`end`, but with each output stopped where its slope has died on the way from `origin`.

    Far out on a plateau, as of a t's degrees of freedom, rounding makes minima of its own.
    """
    stopped = end.copy()
    for k in np.flatnonzero(np.abs(end - origin) > _FAR):
        values, first = end.copy(), None
        for value in origin[k] + (end[k] - origin[k]) * np.append(
            0, 0.5 ** np.arange(6, -0.1, -0.5)
        ):
            values[k] = value
            losses, residual = objective.per_row(objective.constant(values))
            spread = objective.size(losses - objective.weight * objective.mean(losses))
            first = first or objective.size(residual[k])
            if objective.size(residual[k]) < min(
                0.01 * first, 0.01 * spread / abs(values[k] - origin[k] + 1e-100)
            ):
                stopped[k] = values[k]
                break
    return stopped


def start_by_slopes(objective: Objective, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Where the slopes of a surrogate loss cancel, whatever its values say."""
    start = start.copy()
    for _, output in product(range(2 if len(start) == 1 else 10), range(len(start))):
        sums_at = integrated(lambda move, k=output: _sums(objective, start, k, start[k] + move[0]))  # type: ignore[misc]
        start[output] += minimise(sums_at, length[[output]] / 4)[0]
    return start


def refit_start(objective: Objective, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The start of some of the rows, given that of all. Several outputs could flee to infinity."""
    reach = np.inf if len(start) == 1 else length
    return np.clip(best_shift(objective, start, length), start - reach, start + reach)


def _shift_together(objective: Objective, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """For a separable loss. One pass gives the slopes of all outputs, though not their values."""

    def sums_at(origin: np.ndarray, move: np.ndarray) -> np.ndarray:
        losses, residual = objective.per_row(objective.constant(origin + move))
        return objective.cluster.sum(np.concatenate([sums_of(losses, r) for r in residual]))

    start, has_converged = _newton(objective, start)
    for guess in () if has_converged else (1 / 4, 1 / 100, 1 / 10_000):
        start = start + minimise(integrated(partial(sums_at, start)), guess * length, 1e-4)
    return start


def best_shift(objective: Objective, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The best constant near `start`."""
    if objective.is_separable and len(start) > 1:
        return _shift_together(objective, start, length)
    origin = start
    for _ in range(20):
        before = _loss(objective, start)
        start, has_converged = _newton(objective, start) if len(start) > 1 else (start, False)
        if has_converged:
            break
        start = start.copy()
        for k in range(len(start)):
            sums_at = partial(_sums, objective, start.copy(), k)
            start[k] += minimise(lambda move: sums_at(start[k] + move[0]), length[[k]] / 8)[0]  # noqa: B023
        if len(start) == 1 or not _loss(objective, start) < before - 1e-6 * abs(before):
            break
    return _before_plateau(objective, origin, start)


def _loss(objective: Objective, values: np.ndarray) -> float:
    return objective.at(objective.constant(values)).loss


def _sums(objective: Objective, values: np.ndarray, output: int, value: float) -> np.ndarray:
    moved = values.copy()
    moved[output] = value
    losses, residual = objective.per_row(objective.constant(moved))
    return objective.cluster.sum(sums_of(losses, residual[output]))


def _is_defined(sums: np.ndarray) -> bool:
    """The nudge makes log(0) and 0 / 0 finite, but their slopes give them away."""
    return bool(np.isfinite(sums[0]) and sums[3] < 1e90)


def _far_values(landmarks: Landmarks) -> list[float]:
    """For a loss that is undefined at every likely start."""
    beyond = [landmarks.highest + landmarks.spread, landmarks.lowest - landmarks.spread]
    near = [sign * value for value in (0.1, 0.25, 0.75, 1.5, *range(2, 32)) for sign in (1, -1)]
    return beyond + near + [sign * 10.0 ** (n / 2) for n in range(-24, 25) for sign in (1, -1)]


def _no_finite_start(objective: Objective, tried: np.ndarray) -> NonFiniteLoss:
    return NonFiniteLoss(
        f"The loss {objective.loss.name} is not finite for any constant prediction, so round 0 "
        f"has no start: {objective.blame(objective.constant(tried))}. Check y and the per-row "
        "data against the loss's domain, and add a small number to any divisor that can be 0."
    )


def _finite_start(objective: Objective, landmarks: list[Landmarks]) -> np.ndarray:
    ones, medians = np.ones(len(landmarks)), np.array([marks.values[0] for marks in landmarks])
    for values in [0 * ones, ones, ones / 2, medians, *np.outer(_far_values(landmarks[0]), ones)]:
        losses, residual = objective.per_row(objective.constant(values))
        if _is_defined(objective.cluster.sum(sums_of(losses, residual.ravel()))[0]):
            return values.copy()
    raise _no_finite_start(objective, ones)


def _minimise_output(
    objective: Objective, start: np.ndarray, output: int, landmarks: Landmarks, survey: bool
) -> None:
    """Move one entry of `start` to its minimum. A survey first picks the best basin."""
    sums_at = partial(_sums, objective, start, output)
    best = start[output]
    if survey:
        seen = {value: sums_at(value)[0] for value in landmarks.values}
        low, high = seen[landmarks.lowest], seen[landmarks.highest]
        if not (low[1] > 0 > high[1]) or is_level(low) or is_level(high):
            others = dict.fromkeys((best, *_ROUND_NUMBERS))  # pred is not on the target's scale
            seen = {value: sums_at(value)[0] for value in others} | seen
        elif len(start) > 1:
            seen[best] = sums_at(best)[0]
        if not any(map(_is_defined, seen.values())):
            seen = {value: sums_at(value)[0] for value in _far_values(landmarks)}
        finite = {value: sums for value, sums in seen.items() if _is_defined(sums)}
        if not finite:
            raise _no_finite_start(objective, np.full(len(start), landmarks.values[0]))
        lowest = min(sums[0] + 1e-13 * sums[2] for sums in finite.values())
        best = next(value for value, sums in finite.items() if sums[0] <= lowest)

    def sums_beyond(origin: float, distance: np.ndarray) -> np.ndarray:
        return sums_at(origin + distance[0])

    is_on_target_scale = best in landmarks.values and best not in _ROUND_NUMBERS
    guess = (landmarks.spread or abs(best)) if is_on_target_scale else 1.0
    for _ in range(2):  # a long first move leaves rounding behind
        (move,) = minimise(partial(sums_beyond, best), np.array([guess / 4]))
        best += move
        if abs(move) <= guess / 100:
            break
    start[output] = best


def decorrelate(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per-output scales, then the eigenvalues and eigenvectors of the matrix so scaled."""
    scale = np.sqrt(np.abs(np.diag(hessian)))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    values[np.abs(values) < 1e-12] = 0.0
    return scale, values, vectors


def _newton(objective: Objective, start: np.ndarray) -> tuple[np.ndarray, bool]:
    """Newton steps on all outputs at once, for as long as the loss behaves like a bowl."""
    point, inverse, last_drop = objective.at(objective.constant(start)), None, np.inf
    for _ in range(60):
        if inverse is None:
            hessian = objective.shift_hessian(point.pred)
            if not np.isfinite(hessian).all() or np.diag(hessian).min() <= 0:
                break
            scale, values, vectors = decorrelate(hessian)
            if values[0] < 0:
                break
            vectors = vectors[:, values > 0] / scale[:, None]
            inverse = vectors / values[values > 0] @ vectors.T
        sums = objective.cluster.sum(np.concatenate([sums_of(r[:0], r) for r in point.residual]))
        if all(map(is_level, sums)):
            return start, True
        step = inverse @ sums[:, 1]
        drop = step @ sums[:, 1] / objective.total_weight
        for length in (1, 1 / 2, 1 / 4, 1 / 16):
            trial = objective.at(objective.constant(start + length * step))
            if trial.loss <= point.loss - 0.1 * length * drop + 1e-14 * abs(point.loss):
                break
        else:
            break
        if drop >= last_drop and drop < 1e-14 * abs(point.loss):
            break
        if last_drop / 4 < drop < 1e-5 * abs(point.loss):  # creeping toward infinity
            break
        # The Hessian costs one pass per output, so it is kept while it serves.
        inverse = inverse if length == 1 and drop < last_drop / 20 else None
        start, point, last_drop = start + length * step, trial, drop
    return start, False
