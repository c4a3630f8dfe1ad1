"""Score the cuts through a run of bins, given as running sums.

A cut's score is twice the drop in the penalised squared error that its two leaves achieve, or 0
where it is not allowed. With `skip_missing`, the first bin goes right instead of left.
"""

from typing import Any

import numpy as np

from ..native.arrays import uniform
from ..native.compiler import subroutine

TIE = 1 - 1e-10  # scores this close are equal, so that rounding never picks the winner


@subroutine
def leaf_value(settings: Any, bud: Any, pull: int, mass: int) -> float:
    value = pull / ((mass >> settings.count_bits) + settings.l2)
    return min(max(value, bud.lower), bud.upper)


@subroutine
def leaf_score(settings: Any, value: float, pull: int, mass: int) -> float:
    return value * (2.0 * pull - ((mass >> settings.count_bits) + settings.l2) * value)


@subroutine
def row_count(settings: Any, mass: int) -> int:
    return mass & ((1 << settings.count_bits) - 1)


@subroutine
def first_tie(scores: np.ndarray, best: float) -> int:
    position = 0
    while scores[position] < best * TIE:
        position += 1
    return position


@subroutine
def _free_score(
    pull: int, mass: int, left_pull: int, left_mass: int, l2: float, bits: int
) -> float:
    a, b = float(left_pull), float(pull - left_pull)
    a_weight, b_weight = (left_mass >> bits) + l2, ((mass - left_mass) >> bits) + l2
    return (a * a * b_weight + b * b * a_weight) / (a_weight * b_weight)


@subroutine
def _bounded_score(settings: Any, bud: Any, left_pull: int, left_mass: int, trend: int) -> float:
    right_pull, right_mass = bud.pull - left_pull, bud.mass - left_mass
    left = leaf_value(settings, bud, left_pull, left_mass)
    right = leaf_value(settings, bud, right_pull, right_mass)
    score = leaf_score(settings, left, left_pull, left_mass)
    score += leaf_score(settings, right, right_pull, right_mass)
    return score if trend * (right - left) >= 0 else 0.0


@subroutine
def score_all_cuts(
    settings: Any, bud: Any, sums: tuple, skip_missing: bool, trend: int, scores: np.ndarray
) -> float:
    """Write the score of a cut after every bin, and return the best."""
    pulls, masses = sums
    skipped_pull, skipped_mass = pulls[0] * skip_missing, masses[0] * skip_missing
    pull, mass, l2, bits = pulls[-1], masses[-1], settings.l2, settings.count_bits
    count_mask, fewest = (1 << bits) - 1, settings.min_rows
    most = (mass & count_mask) - fewest
    # Positive floats order like their bits, and only an integer maximum vectorises.
    best_bits = np.int64(0)
    for code in range(len(pulls)):
        left_pull, left_mass = pulls[code] - skipped_pull, masses[code] - skipped_mass
        score = _free_score(pull, mass, left_pull, left_mass, l2, bits)
        count = left_mass & count_mask
        score = score if (count >= fewest) & (count <= most) else 0.0
        scores[code] = score
        best_bits = max(best_bits, np.float64(score).view(np.int64))
    if not (trend or bud.lower > -np.inf or bud.upper < np.inf):
        return np.int64(best_bits).view(np.float64)

    best = 0.0
    for code in range(len(pulls)):
        if scores[code] > 0:
            left_pull, left_mass = pulls[code] - skipped_pull, masses[code] - skipped_mass
            scores[code] = _bounded_score(settings, bud, left_pull, left_mass, trend)
            best = max(best, scores[code])
    return best


@subroutine
def _bins_below(settings: Any, masses: np.ndarray, count: int) -> int:
    """How many of the running row counts are below `count`."""
    below, mask = 0, (1 << settings.count_bits) - 1
    for code in range(len(masses)):
        below += masses[code] & mask < count
    return below


@subroutine
def best_random_cut(
    settings: Any, bud: Any, sums: tuple, skip_missing: bool, trend: int, stream: int
) -> tuple[float, int]:
    """The best of a few allowed cuts. Parting missing values from the rest always competes."""
    pulls, masses = sums
    skipped_pull, skipped_mass = pulls[0] * skip_missing, masses[0] * skip_missing
    n_rows, n_skipped = row_count(settings, masses[-1]), row_count(settings, skipped_mass)
    first = _bins_below(settings, masses, n_skipped + settings.min_rows)
    stop = _bins_below(settings, masses, n_skipped + n_rows - settings.min_rows + 1)
    is_bounded = trend or bud.lower > -np.inf or bud.upper < np.inf
    best, best_cut = 0.0, 0
    for draw in range(-(first == 0), settings.max_thresholds * (first < stop)):
        cut = first + int(uniform(settings.seed, stream + draw) * (stop - first)) * (draw >= 0)
        left_pull, left_mass = pulls[cut] - skipped_pull, masses[cut] - skipped_mass
        if is_bounded:
            score = _bounded_score(settings, bud, left_pull, left_mass, trend)
        else:
            l2, bits = settings.l2, settings.count_bits
            score = _free_score(pulls[-1], masses[-1], left_pull, left_mass, l2, bits)
        if score * TIE > best and cut < stop:
            best, best_cut = score, cut
    return best, best_cut
