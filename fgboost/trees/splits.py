"""Find a node's best split from its histogram."""

import numpy as np

from ..native.arrays import uniform
from ..native.compiler import subroutine
from .cuts import TIE, best_random_cut, first_tie, leaf_score, leaf_value, score_all_cuts
from .histogram import feature_sums
from .interactions import mark_allowed
from .small_nodes import list_rows, sums_from_rows
from .subsets import discount_subsets, rank_categories
from .workspace import Job, Workspace


@subroutine
def score_feature(
    work: Workspace, index: int, feature: int, sums: tuple, thread: int, locate: bool
) -> tuple:
    """One feature's best cut, as (score, last bin on the left, missing go right, running sums).

    Finding the bin costs a second scan, so it is only done if asked for with `locate`.
    """
    settings, stats, trend = work.settings[0], work.stats[index], work.monotone[feature]
    scores, n_sides = work.cut_scores[thread], 2 if sums[1][0] else 1
    if work.categorical[feature]:
        ranked = work.ranked[thread]
        n_present = rank_categories(settings, sums, ranked, scores)
        sums, n_sides = (ranked[0][:n_present], ranked[1][:n_present]), min(1, n_present)
    best, best_cut, best_side = 0.0, 0, 0
    for side in range(n_sides):
        if settings.max_thresholds and not work.categorical[feature]:
            stream = index * len(work.monotone) + feature
            score, cut = best_random_cut(settings, stats, sums, side == 1, trend, stream)
        else:
            score = score_all_cuts(settings, stats, sums, side == 1, trend, scores)
            if work.categorical[feature] and settings.noise and len(sums[0]) > 2:
                score = discount_subsets(scores[: len(sums[0])], settings.noise)
            cut = first_tie(scores, score) if locate else 0
        if score * TIE > best:
            best, best_cut, best_side = score, cut, side
    return best, best_cut, best_side, sums


@subroutine
def draw_features(work: Workspace, index: int) -> None:
    """Mark the features left out with a negative score, by Knuth's Algorithm S (TAOCP, 3.4.2)."""
    settings, scores = work.settings[0], work.scores[work.stats[index].seat]
    is_limited, wanted, left = (
        settings.limits_branches and index > 0,
        settings.max_features,
        len(scores),
    )
    if is_limited:
        left = mark_allowed(work, index, scores)
    elif wanted >= left:
        for feature in range(len(scores)):
            scores[feature] = 0.0
        return
    place = work.nodes[index].depth if settings.feature_per_level else index
    for feature in range(len(scores)):
        if is_limited and scores[feature] < 0:
            continue
        stream = ~(place * len(scores) + feature)
        is_drawn = wanted >= left or uniform(settings.seed, stream) * left < wanted
        scores[feature] = 0.0 if is_drawn else -1.0
        wanted, left = wanted - is_drawn, left - 1


@subroutine
def _unsplit_score(settings: np.record, stats: np.record) -> float:
    g, h = stats.sum_gradients, stats.sum_hessians
    return leaf_score(settings, leaf_value(settings, stats, g, h), g, h)


@subroutine
def _best(scores: np.ndarray) -> float:
    bits = np.int64(0)  # positive floats order like their bits, whose maximum vectorises
    for place in range(len(scores)):
        bits = max(bits, np.float64(scores[place]).view(np.int64))
    return np.int64(bits).view(np.float64)


@subroutine
def share_feature(work: Workspace, nodes: np.ndarray) -> None:
    """Leave these nodes the feature that gains most over all of them (after Kohavi and Li 1995)."""
    gains = work.level_gains
    for feature in range(len(gains)):
        gains[feature] = 0.0
    for index in nodes:
        scores = work.scores[work.stats[index].seat]
        unsplit = _unsplit_score(work.settings[0], work.stats[index])
        for feature in range(len(gains)):
            gains[feature] += max(0.0, scores[feature] - unsplit)
    chosen = first_tie(gains, _best(gains))
    for index in nodes:
        scores = work.scores[work.stats[index].seat]
        for feature in range(len(gains)):
            scores[feature] = scores[feature] if feature == chosen else 0.0


@subroutine
def choose_split(work: Workspace, job: Job, index: int) -> bool:
    """Write the best split of the scored features to the node, if any is worth making."""
    settings, stats, node = work.settings[0], work.stats[index], work.nodes[index]
    best, unsplit = _best(work.scores[stats.seat]), _unsplit_score(settings, stats)
    if best <= 0 or best * TIE <= unsplit:
        return False

    feature = first_tie(work.scores[stats.seat], best)
    leader = np.int64(0)
    if stats.is_small:
        listed = list_rows(work, index, job.residual, job.weight, leader)
        sums = sums_from_rows(work, listed, feature, leader)
    else:
        sums = feature_sums(work, work.histograms[stats.slot], feature)
    best, cut, side, (gradients, hessians) = score_feature(
        work, index, feature, sums, leader, np.bool_(True)
    )
    stats.left_gradient = gradients[cut] - side * gradients[0]
    stats.left_hessian = hessians[cut] - side * hessians[0]
    node.feature, node.gain = feature, best - unsplit

    # Values that the node never saw follow the majority of the weight.
    shift = settings.count_bits
    right_is_larger = 2 * (stats.left_hessian >> shift) < stats.sum_hessians >> shift
    bits, everything = node.goes_right, ~np.uint64(0)
    if work.categorical[feature]:
        node.threshold = -1
        order = work.ranked[0][2][: len(gradients)]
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
        bits[0] |= np.uint64(side == 1 if hessians[0] else right_is_larger)
    return True
