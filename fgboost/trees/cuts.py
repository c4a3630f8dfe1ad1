"""Score the cuts through a run of bins, given as running sums.

A cut's score is twice the drop in the penalised squared error that its two leaves achieve, or 0
where it is not allowed. With `skip_first`, the first bin goes right instead of left. As in
Chen and Guestrin (2016), "XGBoost", g and h are sums of gradients and of hessians.
"""

import numpy as np
from numpy import record

from ..native.arrays import uniform
from ..native.compiler import subroutine

TIE = 1 - 1e-10  # scores this close are equal, so that rounding never picks the winner


@subroutine
def leaf_value(settings: record, stats: record, g: int, h: int) -> float:
    value = g / ((h >> settings.count_bits) + settings.l2)
    return min(max(value, stats.lower), stats.upper)


@subroutine
def leaf_score(settings: record, value: float, g: int, h: int) -> float:
    return value * (2.0 * g - ((h >> settings.count_bits) + settings.l2) * value)


@subroutine
def row_count(settings: record, h: int) -> int:
    return h & ((1 << settings.count_bits) - 1)


@subroutine
def first_tie(scores: np.ndarray, best: float) -> int:
    position = 0
    while scores[position] < best * TIE:
        position += 1
    return position


@subroutine
def _free_score(g: int, h: int, left_g: int, left_h: int, l2: float, bits: int) -> float:
    a, b = float(left_g), float(g - left_g)
    a_weight, b_weight = (left_h >> bits) + l2, ((h - left_h) >> bits) + l2
    return (a * a * b_weight + b * b * a_weight) / (a_weight * b_weight)


@subroutine
def _bounded_score(
    settings: record, stats: record, g: int, h: int, left_g: int, left_h: int, trend: int
) -> float:
    right_g, right_h = g - left_g, h - left_h
    left = leaf_value(settings, stats, left_g, left_h)
    right = leaf_value(settings, stats, right_g, right_h)
    score = leaf_score(settings, left, left_g, left_h)
    score += leaf_score(settings, right, right_g, right_h)
    return score if trend * (right - left) >= 0 else 0.0


@subroutine
def score_all_cuts(
    settings: record, stats: record, sums: tuple, skip_first: bool, trend: int, out: np.ndarray
) -> float:
    """Write the score of a cut after every bin, and return the best."""
    gradients, hessians = sums
    skipped_g, skipped_h = gradients[0] * skip_first, hessians[0] * skip_first
    g, h, l2, bits = gradients[-1], hessians[-1], settings.l2, settings.count_bits
    count_mask, fewest = (1 << bits) - 1, settings.min_rows
    most = (h & count_mask) - fewest
    # Positive floats order like their bits, and only an integer maximum vectorises.
    best_bits = np.int64(0)
    for code in range(len(gradients)):
        left_g, left_h = gradients[code] - skipped_g, hessians[code] - skipped_h
        score = _free_score(g, h, left_g, left_h, l2, bits)
        count = left_h & count_mask
        score = score if (count >= fewest) & (count <= most) else 0.0
        out[code] = score
        best_bits = max(best_bits, np.float64(score).view(np.int64))
    if not (trend or stats.lower > -np.inf or stats.upper < np.inf):
        return np.int64(best_bits).view(np.float64)

    best = 0.0
    for code in range(len(gradients)):
        if out[code] > 0:
            left_g, left_h = gradients[code] - skipped_g, hessians[code] - skipped_h
            out[code] = _bounded_score(settings, stats, g, h, left_g, left_h, trend)
            best = max(best, out[code])
    return best


@subroutine
def _bins_below(settings: record, hessians: np.ndarray, count: int) -> int:
    """How many of the running row counts are below `count`."""
    below, mask = 0, (1 << settings.count_bits) - 1
    for code in range(len(hessians)):
        below += hessians[code] & mask < count
    return below


@subroutine
def cut_score(
    settings: record, stats: record, g: int, h: int, left_g: int, left_h: int, trend: int
) -> float:
    if trend or stats.lower > -np.inf or stats.upper < np.inf:
        return _bounded_score(settings, stats, g, h, left_g, left_h, trend)
    return _free_score(g, h, left_g, left_h, settings.l2, settings.count_bits)


@subroutine
def drawn_cut(seed: int, stream: int, draw: int, first: int, stop: int) -> int:
    """One of the cuts from `first` to `stop`. Draw −1 is the first itself."""
    return first + int(uniform(seed, (stream << 8) + draw) * (stop - first)) * (draw >= 0)


@subroutine
def best_random_cut(
    settings: record, stats: record, sums: tuple, skip_first: bool, trend: int, stream: int
) -> tuple[float, int]:
    """The best of a few random cuts (Geurts et al. 2006), and of parting missing from present."""
    gradients, hessians = sums
    skipped_g, skipped_h = gradients[0] * skip_first, hessians[0] * skip_first
    n_rows, n_skipped = row_count(settings, hessians[-1]), row_count(settings, skipped_h)
    first = _bins_below(settings, hessians, n_skipped + settings.min_rows)
    stop = _bins_below(settings, hessians, n_skipped + n_rows - settings.min_rows + 1)
    best, best_cut = 0.0, 0
    for draw in range(-(first == 0), settings.max_thresholds * (first < stop)):
        cut = drawn_cut(settings.seed, stream, draw, first, stop)
        left_g, left_h = gradients[cut] - skipped_g, hessians[cut] - skipped_h
        score = cut_score(settings, stats, gradients[-1], hessians[-1], left_g, left_h, trend)
        if score * TIE > best and cut < stop:
            best, best_cut = score, cut
    return best, best_cut
