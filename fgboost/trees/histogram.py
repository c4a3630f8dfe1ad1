"""Sum the rows of a node into bins: where most of a fit's time goes."""

from typing import Any

import numpy as np

from ..native.compiler import subroutine
from ..native.intrinsics import prefetch, row_adder
from .workspace import GROUP, TALLY, Workspace

u64 = np.uint64  # unsigned indices spare Numba its check for negative ones
_AHEAD = 16
_add_row = row_adder(GROUP, TALLY)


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
    first, stride = u64(group * GROUP), u64(len(work.n_codes))
    width = min(u64(GROUP), stride - first)
    ahead, last = u64(min(_AHEAD, len(rows))), u64(len(rows) - 1)

    def fetch(row: Any) -> None:
        prefetch(codes, row * stride + first)
        prefetch(codes, row * stride + first + width - u64(1))
        prefetch(residual, row)

    for position in range(ahead):
        fetch(u64(rows[position]))
    if not len(weight):
        for position in range(u64(len(rows))):
            fetch(u64(rows[min(position + ahead, last)]))
            row = u64(rows[position])
            sums = np.int64(residual[row] * pull_scale), (1 << count_bits) + 1
            _add_row(codes, row * stride + first, width, tallies, sums)
        return
    for position in range(u64(len(rows))):
        later, row = u64(rows[min(position + ahead, last)]), u64(rows[position])
        fetch(later)
        prefetch(weight, later)
        mass = max(1, np.int64(weight[row] * weight_scale + 0.5)) << count_bits
        mass += repeats[row] if len(repeats) else 1
        sums = np.int64(residual[row] * pull_scale), mass
        _add_row(codes, row * stride + first, width, tallies, sums)


@subroutine
def tally_pulls(
    work: Workspace, chunk: int, residual: np.ndarray, group: int, tallies: np.ndarray
) -> None:
    """`tally_rows` for a whole chunk whose masses are not needed, in three quarters of the time."""
    first, stride = u64(group * GROUP), u64(len(work.n_codes))
    width, scale = min(u64(GROUP), stride - first), work.settings[0].pull_scale
    for row in range(u64(work.chunk_starts[chunk]), u64(work.chunk_starts[chunk + 1])):
        prefetch(work.codes, (row + u64(_AHEAD)) * stride + first)
        sums = (np.int64(residual[row] * scale),)
        _add_row(work.codes, row * stride + first, width, tallies, sums)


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
def keep_root_masses(work: Workspace, feature: int, masses: np.ndarray) -> None:
    """Without weights or sampling, every root has the same masses: store them, or restore them."""
    kept, knows_root = work.root_masses, work.settings[0].knows_root
    source, target = (kept, masses) if knows_root else (masses, kept)
    for place in range(u64(work.first_bin[feature]), u64(work.first_bin[feature + 1])):
        target[place] = source[place]


@subroutine
def subtract_feature(work: Workspace, feature: int, whole: np.ndarray, part: np.ndarray) -> None:
    start, stop = work.first_bin[feature], work.first_bin[feature + 1]
    for lane in range(2):
        rest, taken = whole[lane, start:stop], part[lane, start:stop]
        for code in range(len(rest)):
            rest[code] -= taken[code]
