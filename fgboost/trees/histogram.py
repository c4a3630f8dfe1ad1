"""Sum the rows of a node into bins: where most of a fit's time goes."""

import numpy as np

from ..native.compiler import subroutine
from ..native.intrinsics import add_lanes, prefetch
from .workspace import GROUP, TALLY, Workspace

u64 = np.uint64  # unsigned indices spare Numba its check for negative ones
_AHEAD = 16


@subroutine
def tally_rows(
    work: Workspace,
    rows: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    group: int,
    tallies: np.ndarray,
) -> None:
    """Add `rows` to `tallies`, laid out as (feature in group, code, pull and mass)."""
    settings, codes, repeats = work.settings[0], work.codes, work.repeats
    pull_scale, weight_scale = settings.pull_scale, settings.weight_scale
    count_bits = settings.count_bits
    first, stride = u64(group * GROUP), u64(codes.shape[1])
    width = min(u64(GROUP), stride - first)
    in_fours = width & ~u64(3)
    n_rows = len(rows)
    mass = (1 << count_bits) + 1

    for position in range(-min(_AHEAD, n_rows), n_rows):
        later = u64(rows[u64(min(position + min(_AHEAD, n_rows), n_rows - 1))])
        prefetch(codes, later * stride + first)
        prefetch(codes, later * stride + first + width - u64(1))
        prefetch(residual, later)
        if len(weight):
            prefetch(weight, later)
        if position < 0:
            continue

        row = u64(rows[u64(position)])
        pull = np.int64(residual[row] * pull_scale)
        if len(weight):
            mass = max(1, np.int64(weight[row] * weight_scale + 0.5)) << count_bits
            mass += repeats[row] if len(repeats) else 1
        for four in range(u64(0), in_fours, u64(4)):
            for lane in range(4):
                feature = four + u64(lane)
                code = u64(codes[row, first + feature])
                add_lanes(tallies, feature * u64(TALLY) + code * u64(2), (pull, mass))
        for lane in range(3):
            feature = in_fours + u64(lane)
            if feature < width:
                code = u64(codes[row, first + feature])
                add_lanes(tallies, feature * u64(TALLY) + code * u64(2), (pull, mass))


@subroutine
def group_features(work: Workspace, group: int) -> range:
    return range(group * GROUP, min((group + 1) * GROUP, len(work.n_codes)))


@subroutine
def flush_feature(
    work: Workspace, tallies: np.ndarray, feature: int, histogram: np.ndarray, add: bool
) -> None:
    """Move a feature's tallies to `histogram` as running sums, and leave zeros behind."""
    start, stop = work.first_bin[feature], work.first_bin[feature + 1]
    pulls, masses = histogram[0, start:stop], histogram[1, start:stop]
    own = tallies[feature % GROUP * TALLY :][: 2 * (stop - start)]
    pull = mass = 0
    for code in range(len(pulls)):
        pull += own[2 * code]
        mass += own[2 * code + 1]
        pulls[code] = pulls[code] + pull if add else pull
        masses[code] = masses[code] + mass if add else mass
    for index in range(len(own)):
        own[index] = 0


@subroutine
def subtract_feature(work: Workspace, feature: int, whole: np.ndarray, part: np.ndarray) -> None:
    start, stop = work.first_bin[feature], work.first_bin[feature + 1]
    for lane in range(2):
        rest, taken = whole[lane, start:stop], part[lane, start:stop]
        for code in range(len(rest)):
            rest[code] -= taken[code]
