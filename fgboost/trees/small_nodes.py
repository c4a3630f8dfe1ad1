"""Score random thresholds straight from the rows of a small node, a group of features at a time.

Such a node has fewer rows than its histogram would have bins. The sums are exact, so the scores
are those of `best_random_cut`.
"""

import numpy as np

from ..native import lanes
from ..native.compiler import subroutine
from .columns import GROUP
from .cuts import cut_score, drawn_cut, row_count
from .histogram import fixed_point, units_of
from .workspace import Workspace

u8, u64 = np.uint8, np.uint64


@subroutine
def list_rows(
    work: Workspace, index: int, residual: np.ndarray, weight: np.ndarray, thread: int
) -> tuple:
    """The node's sampled rows, with their gradients and hessians. Also notes their sums."""
    listed, stats, units = work.listed[thread], work.stats[index], units_of(work)
    rows, gradients, hessians, count, g, h = listed[0], listed[1], listed[2], 0, 0, 0
    for segment in range(0, work.spans.shape[1], 2):
        for row in work.rows[work.spans[index, segment, 0] : work.spans[index, segment, 1]]:
            gradient, hessian = fixed_point(units, residual, weight, u64(row))
            rows[count], gradients[count], hessians[count] = row, gradient, hessian
            count, g, h = count + 1, g + gradient, h + hessian
    if index == 0:
        stats.sum_gradients, stats.sum_hessians = g, h
    return rows[:count], gradients[:count], hessians[:count]


@subroutine
def sums_from_rows(work: Workspace, listed: tuple, feature: int, thread: int) -> tuple:
    """The running sums of one feature, as a histogram would hold them."""
    (rows, row_gradients, row_hessians), codes = listed, work.layout.codes
    n_bins = work.layout.first_bin[feature + 1] - work.layout.first_bin[feature]
    gradients, hessians = work.one_feature[thread][0][:n_bins], work.one_feature[thread][1][:n_bins]
    for code in range(n_bins):
        gradients[code] = hessians[code] = 0
    for place in range(len(rows)):
        code = codes[u64(rows[place]), u64(feature)]
        gradients[code] += row_gradients[place]
        hessians[code] += row_hessians[place]
    gradient = hessian = 0
    for code in range(n_bins):
        gradients[code] = gradient = gradient + gradients[code]
        hessians[code] = hessian = hessian + hessians[code]
    return gradients, hessians


@subroutine
def score_numbers(work: Workspace, index: int, listed: tuple, group: int, thread: int) -> None:
    """Write the scores of the group's features that are drawn and not categorical."""
    settings, stats, first = work.settings[0], work.stats[index], group * GROUP
    scores, n_rows = work.scores[stats.seat][first : first + GROUP], len(listed[0])
    block, limits = work.block[thread], work.block[thread][-1]
    sums = work.lane_sums[thread]
    firsts, stops, left_g, left_h = sums[0], sums[1], sums[2], sums[3]
    trends, is_categorical = work.monotone[first:], work.categorical[first:]
    g, h, seed = stats.sum_gradients, stats.sum_hessians, settings.seed
    stream = index * len(work.monotone) + first
    _copy_codes(work.layout.codes, listed[0], first, block)

    # Subtracting one wraps the missing code round to 255, which sends it right.
    has_missing = False
    for side in range(2):
        lows, highs = _extremes(settings, block, listed[2], u8(side))
        for lane in range(len(scores)):
            has_missing |= block[n_rows, lane] == 0 and not is_categorical[lane]
            n_bins = work.layout.first_bin[first + lane + 1] - work.layout.first_bin[first + lane]
            firsts[lane] = min(np.int64(lows[lane]) + side, n_bins)
            stops[lane] = min(np.int64(highs[lane]) + side, n_bins)
        for draw in range(-(has_missing and side == 0), settings.max_thresholds):
            for lane in range(len(scores)):
                limits[lane] = (
                    drawn_cut(seed, stream + lane, draw, firsts[lane], stops[lane]) - side
                )
            _sum_left(block, listed, u8(side), limits, left_g, left_h)
            for lane in range(len(scores)):
                is_cut = (firsts[lane] < stops[lane]) & ((draw >= 0) | (firsts[lane] == 0))
                score = cut_score(settings, stats, g, h, left_g[lane], left_h[lane], trends[lane])
                is_cut &= (scores[lane] >= 0) & (not is_categorical[lane])
                scores[lane] = max(scores[lane], score if is_cut else -1.0)
        if not has_missing:
            break


@subroutine
def _copy_codes(codes: np.ndarray, rows: np.ndarray, first: int, block: np.ndarray) -> None:
    for place in range(len(rows)):
        start = rows[place] * codes.shape[1] + first
        if start + GROUP <= codes.size:
            lanes.store(block, place * GROUP, lanes.load(codes, start))
        else:
            for lane in range(codes.shape[1] - first):
                block[place, lane] = codes[rows[place], first + lane]


@subroutine
def _extremes(
    settings: np.record, block: np.ndarray, hessians: np.ndarray, shift: np.uint8
) -> tuple:
    """The code at which each end has a leaf's fewest rows. The lowest is left after the rows."""
    rank, n_rows = settings.min_rows, len(hessians)
    lows, highs = block[n_rows:], block[n_rows + rank :]
    lowest, highest = lanes.fill(u8(255)), lanes.fill(u8(0))
    for place in range(rank):
        lanes.store(lows, place * GROUP, lowest)
        lanes.store(highs, place * GROUP, highest)
    for row in range(n_rows):
        codes = lanes.subtract(lanes.load(block, row * GROUP), lanes.fill(shift))
        if rank == 1:
            lowest, highest = lanes.lower(lowest, codes), lanes.higher(highest, codes)
            continue
        for _ in range(row_count(settings, hessians[row])):
            low = high = codes
            for place in range(0, rank * GROUP, GROUP):  # one step of an insertion sort
                kept = lanes.load(lows, place)
                lanes.store(lows, place, lanes.lower(kept, low))
                low, kept = lanes.higher(kept, low), lanes.load(highs, place)
                lanes.store(highs, place, lanes.higher(kept, high))
                high = lanes.lower(kept, high)
    if rank == 1:
        lanes.store(lows, 0, lowest)
        lanes.store(highs, 0, highest)
    return lows[rank - 1], highs[rank - 1]


@subroutine
def _sum_left(
    block: np.ndarray,
    listed: tuple,
    shift: np.uint8,
    limits: np.ndarray,
    left_g: np.ndarray,
    left_h: np.ndarray,
) -> None:
    (_, gradients, hessians), limit = listed, lanes.load(limits, 0)
    g = h = lanes.fill(np.int64(0))
    for row in range(len(gradients)):
        codes = lanes.subtract(lanes.load(block, row * GROUP), lanes.fill(shift))
        g = lanes.add_up_to(g, codes, limit, gradients[row])
        h = lanes.add_up_to(h, codes, limit, hessians[row])
    lanes.store(left_g, 0, g)
    lanes.store(left_h, 0, h)
