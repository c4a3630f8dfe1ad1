"""Find a node's best split from its histogram.

A split's score is twice the drop in the penalised squared error that its two leaves achieve.
"""

from typing import Any

import numpy as np

from ..native.arrays import uniform
from ..native.compiler import subroutine
from .workspace import Workspace

_TIE = 1 - 1e-10  # scores this close are equal, so that rounding never picks the winner
_CATEGORY_PRIOR_ROWS = 10.0  # pulls a rare category toward the middle of the order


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
def _score_cuts(
    settings: Any,
    bud: Any,
    pulls: np.ndarray,
    masses: np.ndarray,
    skip_missing: bool,
    trend: int,
    scores: np.ndarray,
) -> float:
    """Score a cut after every bin, as 0 where it is not allowed, and return the best score."""
    skipped_pull, skipped_mass = pulls[0] * skip_missing, masses[0] * skip_missing
    pull, mass, l2, bits = pulls[-1], masses[-1], settings.l2, settings.count_bits
    count_mask, fewest = (1 << bits) - 1, settings.min_rows
    most = (mass & count_mask) - fewest
    best_bits = 0  # positive floats order like their bits, and only an integer maximum vectorises
    for code in range(len(pulls)):
        left_pull, left_mass = pulls[code] - skipped_pull, masses[code] - skipped_mass
        a, b = float(left_pull), float(pull - left_pull)
        a_weight, b_weight = (left_mass >> bits) + l2, ((mass - left_mass) >> bits) + l2
        score = (a * a * b_weight + b * b * a_weight) / (a_weight * b_weight)
        count = left_mass & count_mask
        score = score if (count >= fewest) & (count <= most) else 0.0
        scores[code] = score
        best_bits = max(best_bits, np.float64(score).view(np.int64))
    if not settings.is_monotone:
        return np.int64(best_bits).view(np.float64)

    best = 0.0
    for code in range(len(pulls)):
        if scores[code] > 0:
            left_pull, left_mass = pulls[code] - skipped_pull, masses[code] - skipped_mass
            left = leaf_value(settings, bud, left_pull, left_mass)
            right = leaf_value(settings, bud, pull - left_pull, mass - left_mass)
            score = leaf_score(settings, left, left_pull, left_mass)
            score += leaf_score(settings, right, pull - left_pull, mass - left_mass)
            scores[code] = score if trend * (right - left) >= 0 else 0.0
            best = max(best, scores[code])
    return best


@subroutine
def _keep_random_cuts(scores: np.ndarray, n_draws: int, seed: int, stream: int) -> float:
    """Let only a few of the allowed cuts compete, and return the best of their scores."""
    first, last = 0, len(scores) - 1
    while first < last and scores[first] == 0:
        first += 1
    while first < last and scores[last] == 0:
        last -= 1
    winner = first + int(uniform(seed, stream) * (last - first + 1))
    for draw in range(1, n_draws):
        code = first + int(uniform(seed, stream + draw) * (last - first + 1))
        winner = code if scores[code] * _TIE > scores[winner] else winner
    best = scores[winner]
    for code in range(len(scores)):
        scores[code] = 0.0
    scores[winner] = best
    return best


@subroutine
def _rank_categories(
    settings: Any, pulls: np.ndarray, masses: np.ndarray, ranked: np.ndarray, keys: np.ndarray
) -> int:
    """Order the categories present by their mean residual, where the best subset is a prefix.

    Fills `ranked` with running pulls, running masses and codes, and returns their number.
    """
    bits, order = settings.count_bits, ranked[2]
    mean = pulls[-1] / ((masses[-1] >> bits) + settings.l2)
    n_present = 0
    for code in range(len(pulls)):
        mass = masses[code] - (masses[code - 1] if code else 0)
        if mass:
            pull = pulls[code] - (pulls[code - 1] if code else 0)
            prior = _CATEGORY_PRIOR_ROWS * settings.row_weight
            keys[code] = (pull - mean * (mass >> bits)) / ((mass >> bits) + prior)
            place = n_present
            while place and keys[order[place - 1]] > keys[code]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = code
            n_present += 1
    pull = mass = 0
    for place in range(n_present):
        code = order[place]
        pull += pulls[code] - (pulls[code - 1] if code else 0)
        mass += masses[code] - (masses[code - 1] if code else 0)
        ranked[0, place], ranked[1, place] = pull, mass
    return n_present


@subroutine
def score_feature(work: Workspace, index: int, feature: int, thread: int) -> tuple:
    """The best score on one feature, and the running sums that it was found in.

    The thread's `cut_scores` then hold every cut's score: with missing values on the left,
    followed, if the node has any, by the scores with them on the right.
    """
    settings, bud, scores = work.settings[0], work.buds[index], work.cut_scores[thread]
    start, stop = work.first_bin[feature], work.first_bin[feature + 1]
    pulls = work.histograms[bud.slot][0][start:stop]
    masses = work.histograms[bud.slot][1][start:stop]
    n_sides = 2 if masses[0] else 1
    if work.categorical[feature]:
        ranked = work.ranked[thread]
        n_present = _rank_categories(settings, pulls, masses, ranked, scores)
        pulls, masses = ranked[0][:n_present], ranked[1][:n_present]
        n_sides = min(1, n_present)
    best = 0.0
    for side in range(n_sides):
        own = scores[side * len(pulls) :][: len(pulls)]
        score = _score_cuts(settings, bud, pulls, masses, side == 1, work.monotone[feature], own)
        if settings.max_thresholds and score > 0:
            stream = (index * len(work.n_codes) + feature) << 8
            score = _keep_random_cuts(own, settings.max_thresholds, settings.seed, stream)
        best = max(best, score)
    return best, pulls, masses


@subroutine
def draw_features(work: Workspace, index: int) -> None:
    """Mark the features that this node may not use, with a negative score."""
    settings, scores = work.settings[0], work.scores[work.buds[index].slot]
    wanted = settings.max_features
    for feature in range(len(scores)):
        left = len(scores) - feature
        stream = ~(index * len(scores) + feature)
        is_drawn = wanted >= left or uniform(settings.seed, stream) * left < wanted
        scores[feature] = 0.0 if is_drawn else -1.0
        wanted -= is_drawn


@subroutine
def _first_tie(scores: np.ndarray, best: float) -> int:
    position = 0
    while scores[position] < best * _TIE:
        position += 1
    return position


@subroutine
def choose_split(work: Workspace, index: int) -> bool:
    """Write the best split of the scored features to the node, if any is worth making."""
    settings, bud, node = work.settings[0], work.buds[index], work.nodes[index]
    best = 0.0
    for score in work.scores[bud.slot]:
        best = max(best, score)
    value = leaf_value(settings, bud, bud.pull, bud.mass)
    unsplit = leaf_score(settings, value, bud.pull, bud.mass)
    if best <= 0 or best * _TIE <= unsplit:
        return False

    feature = _first_tie(work.scores[bud.slot], best)
    best, pulls, masses = score_feature(work, index, feature, np.int64(0))
    side, cut = divmod(_first_tie(work.cut_scores[0], best), len(pulls))
    bud.left_pull, bud.left_mass = pulls[cut] - side * pulls[0], masses[cut] - side * masses[0]
    node.feature, node.gain = feature, best - unsplit

    # Values that the node never saw follow the majority of the weight.
    right_is_larger = 2 * (bud.left_mass >> settings.count_bits) < bud.mass >> settings.count_bits
    bits, everything = node.goes_right, ~np.uint64(0)
    if work.categorical[feature]:
        node.threshold = -1
        order = work.ranked[0][2][: len(pulls)]
        unseen_go_right = right_is_larger
        for place in range(len(order)):
            if order[place] == 0:
                unseen_go_right = place > cut
        for word in range(4):
            bits[word] = everything if unseen_go_right else np.uint64(0)
        for place in range(len(order)):
            if (place > cut) != unseen_go_right:
                bits[order[place] >> 6] ^= np.uint64(1) << np.uint64(order[place] & 63)
    else:
        node.threshold = cut
        for word in range(4):
            on_left = max(cut + 1 - 64 * word, 0)
            bits[word] = everything << np.uint64(on_left) if on_left < 64 else np.uint64(0)
        bits[0] |= np.uint64(side == 1 if masses[0] else right_is_larger)
    return True
