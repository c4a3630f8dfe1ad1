"""Sum the rows of a node into bins: where most of a fit's time goes.

Histograms, and a sibling's by subtraction, are as in Ke et al. (2017), "LightGBM".
"""

from functools import partial

import numpy as np

from ..native.compiler import subroutine
from ..native.intrinsics import add_lanes, prefetch, row_adder
from .columns import GROUP, STRIDE, TALLY
from .workspace import Workspace

u64 = np.uint64  # unsigned indices spare Numba its check for negative ones
_AHEAD = 16
_add_row = row_adder(GROUP, TALLY)


@subroutine
def units_of(work: Workspace) -> tuple:
    """For `fixed_point`. A loop that stores integers would read `settings` anew in each turn."""
    settings = work.settings[0]
    least = np.int64(not settings.is_coarse)
    return settings.gradient_scale, settings.hessian_scale, settings.count_bits, least, work.repeats


@subroutine
def fixed_point(
    units: tuple, residual: np.ndarray, weight: np.ndarray, row: np.uint64
) -> tuple[np.int64, np.int64]:
    """What a row adds to its bins."""
    gradient_scale, hessian_scale, count_bits, least, repeats = units
    hessian = (1 << count_bits) + 1
    if len(weight):
        hessian = max(least, np.int64(weight[row] * hessian_scale + 0.5)) << count_bits
        hessian += repeats[row] if len(repeats) else 1
    return np.int64(residual[row] * gradient_scale), hessian


@subroutine
def is_dense(work: Workspace, group: int) -> bool:
    return work.layout.group_starts[group] < work.layout.codes.shape[1]


@subroutine
def tally_rows(
    work: Workspace,
    rows: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    group: int,
    tallies: np.ndarray,
) -> tuple[int, int]:
    """Add `rows` to `tallies`, laid out as (feature in group, code, gradient and hessian).

    For a sparse group, returns the rows' sums.
    """
    if is_dense(work, group):
        _tally_dense(work, rows, residual, weight, group, tallies)
        return 0, 0
    layout, units, gradient, hessian = work.layout, units_of(work), 0, 0
    cells, starts = layout.cells, layout.row_starts[group + 1 - len(layout.group_starts)]
    spare = len(tallies) - 2 * STRIDE
    for position in range(len(rows)):
        prefetch(cells, u64(starts[rows[min(position + 8, len(rows) - 1)]]))
        row = u64(rows[position])
        sums = fixed_point(units, residual, weight, row)
        gradient, hessian = gradient + sums[0], hessian + sums[1]
        stop = starts[row + u64(1)]
        for first in range(starts[row], stop, STRIDE):  # few rows mispredict this loop's end
            for step in range(STRIDE):
                cell = np.int64(cells[u64(first + step)])
                add_lanes(tallies, u64(cell if first + step < stop else spare + 2 * step), sums)
    return gradient, hessian


@subroutine
def _tally_dense(
    work: Workspace,
    rows: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    group: int,
    tallies: np.ndarray,
) -> None:
    codes, units = work.layout.codes, units_of(work)
    first, stride = u64(group * GROUP), u64(codes.shape[1])
    width = min(u64(GROUP), stride - first)
    ahead, last = u64(min(_AHEAD, len(rows))), u64(len(rows) - 1)

    def fetch(row: np.uint64) -> None:
        prefetch(codes, row * stride + first)
        prefetch(codes, row * stride + first + width - u64(1))
        prefetch(residual, row)

    for position in range(ahead):
        fetch(u64(rows[position]))
    if not len(weight):  # a loop of its own, in which the hessian is a constant
        for position in range(u64(len(rows))):
            fetch(u64(rows[min(position + ahead, last)]))
            row = u64(rows[position])
            sums = fixed_point(units, residual, weight, row)
            _add_row(codes, row * stride + first, width, tallies, sums)
        return
    for position in range(u64(len(rows))):
        later, row = u64(rows[min(position + ahead, last)]), u64(rows[position])
        fetch(later)
        prefetch(weight, later)
        sums = fixed_point(units, residual, weight, row)
        _add_row(codes, row * stride + first, width, tallies, sums)


@subroutine
def tally_gradients(
    work: Workspace, chunk: int, residual: np.ndarray, group: int, tallies: np.ndarray
) -> None:
    """`tally_rows` for a whole chunk without its hessians, in three quarters of the time."""
    codes = work.layout.codes
    first, stride = u64(group * GROUP), u64(codes.shape[1])
    width, scale = min(u64(GROUP), stride - first), work.settings[0].gradient_scale
    for row in range(u64(work.chunk_starts[chunk]), u64(work.chunk_starts[chunk + 1])):
        prefetch(codes, (row + u64(_AHEAD)) * stride + first)
        sums = (np.int64(residual[row] * scale),)
        _add_row(codes, row * stride + first, width, tallies, sums)


@partial(subroutine, inline="always")
def group_features(work: Workspace, group: int) -> np.ndarray:
    layout = work.layout
    return layout.members[layout.group_starts[group] : layout.group_starts[group + 1]]


@subroutine
def feature_sums(work: Workspace, histogram: np.ndarray, feature: int) -> tuple:
    """The running gradients and hessians of one feature."""
    start, stop = work.layout.first_bin[feature], work.layout.first_bin[feature + 1]
    return histogram[0][start:stop], histogram[1][start:stop]


@subroutine
def flush_feature(
    work: Workspace,
    tallies: np.ndarray,
    totals: tuple[int, int],
    feature: int,
    histogram: np.ndarray,
    add: bool,
) -> None:
    """Move a feature's tallies to `histogram` as running sums, and leave zeros behind."""
    gradients, hessians = feature_sums(work, histogram, feature)
    pairs = tallies[work.layout.first_tally[feature] :][: 2 * len(gradients)]
    commonest = work.layout.commonest[feature]
    if commonest >= 0:
        gradient, hessian = totals
        for code in range(len(gradients)):
            gradient, hessian = gradient - pairs[2 * code], hessian - pairs[2 * code + 1]
        pairs[2 * commonest], pairs[2 * commonest + 1] = gradient, hessian
    gradient = hessian = 0
    for code in range(len(gradients)):
        gradient += pairs[2 * code]
        hessian += pairs[2 * code + 1]
        gradients[code] = gradients[code] + gradient if add else gradient
        hessians[code] = hessians[code] + hessian if add else hessian
    for index in range(len(pairs)):
        pairs[index] = 0


@subroutine
def keep_root_hessians(work: Workspace, feature: int, hessians: np.ndarray) -> None:
    """Without weights or sampling, every root has the same hessians: store or restore them."""
    kept, knows_root = work.root_hessians, work.settings[0].knows_root
    source, target = (kept, hessians) if knows_root else (hessians, kept)
    for place in range(
        u64(work.layout.first_bin[feature]), u64(work.layout.first_bin[feature + 1])
    ):
        target[place] = source[place]


@subroutine
def subtract_feature(work: Workspace, feature: int, whole: np.ndarray, part: np.ndarray) -> None:
    start, stop = work.layout.first_bin[feature], work.layout.first_bin[feature + 1]
    for lane in range(2):
        rest, taken = whole[lane, start:stop], part[lane, start:stop]
        for code in range(len(rest)):
            rest[code] -= taken[code]
