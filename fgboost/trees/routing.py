"""Send blocks of rows through trees, without a branch.

The top of a tree is swept: a node holds one bit for each row of a block, and a vector instruction
hands them to its children. Each distinct question is asked once for all trees, as in QuickScorer
(Lucchese et al. 2015). Below the levels where that pays, each row's path is walked.
"""

import numpy as np

from ..native import lanes
from ..native.compiler import kernel, subroutine
from .bins import encode_column
from .partition import goes_right
from .routes import MOST_SWEPT, Routes

u8, u16, u64 = np.uint8, np.uint16, np.uint64
WIDTH = lanes.WIDTH
BLOCK = 16 * WIDTH  # row r is bit r // WIDTH of lane r % WIDTH
FEW_ROWS = 48  # are quicker to walk all the way
N_MASKS = 2**MOST_SWEPT + MOST_SWEPT


@kernel
def add_forest(
    X: np.ndarray,
    row_step: int,
    column_step: int,
    search: np.ndarray,
    features: np.ndarray,
    routes: Routes,
    codes: np.ndarray,
    bits: np.ndarray,
    at: np.ndarray,
    out: np.ndarray,
) -> None:
    """`codes` has a spare row. `bits` has `N_MASKS` rows, and then one for each question."""
    masks, answers = bits[:N_MASKS], bits[N_MASKS:]
    for start in range(0, len(out), BLOCK):
        totals = out[start : start + BLOCK]
        for slot, feature in enumerate(features):
            column, binned = X[start * row_step + feature * column_step :], codes[slot]
            encode_column(column, row_step, search[slot], binned[: len(totals)])
            if len(routes.stumps):
                for row in range(len(totals)):
                    totals[row, 0] += routes.stumps[slot, binned[row]]
        is_swept = len(totals) > FEW_ROWS
        for place in range(len(routes.questions) * is_swept):
            _ask(routes.questions[place], codes, answers[place])
        for tree in routes.outlines:
            rows, levels_left = at[: len(totals)], tree.depth
            if is_swept:
                _sweep(tree, routes.sweeps[tree.first_sweep :], answers, masks, at)
                levels_left -= tree.swept_depth
                ends, values = routes.ends[tree.first_end :], routes.values[tree.start :]
                if levels_left == 0 and out.shape[1] == 1:  # the usual case, in one pass
                    for row in range(u64(len(rows))):
                        totals[row, 0] += values[ends[rows[row]], 0]
                    continue
                for row in range(len(rows)):
                    rows[row] = ends[rows[row]]
            else:
                for row in range(len(rows)):
                    rows[row] = 0
            _walk(routes.forks[tree.start :], levels_left, codes, rows)
            _add_values(routes.values[tree.start :], rows, totals)


@subroutine
def _ask(fork: np.record, codes: np.ndarray, answer: np.ndarray) -> None:
    """Set the bits of the rows that go left."""
    # Subtracting one wraps the missing code round to 255, which sends it right.
    column, shift = codes[fork.feature], int(fork.goes_right[0] & u64(1) != 0)
    limit = fork.threshold - shift
    if limit < 0:
        sides = codes[-1]
        for row in range(BLOCK):
            sides[row] = goes_right(fork, column[row])
        column, shift, limit = sides, 0, 0
    left = lanes.fill(u16(0))
    for bit in range(16):
        shifted = lanes.subtract(lanes.load(column, bit * WIDTH), lanes.fill(u8(shift)))
        left = lanes.add_up_to(left, shifted, lanes.fill(u8(limit)), u16(1 << bit))
    lanes.store(answer, 0, left)


@subroutine
def _sweep(
    tree: np.record, sweeps: np.ndarray, answers: np.ndarray, masks: np.ndarray, paths: np.ndarray
) -> None:
    """Spell each row's path as a number: a digit per level, which is 1 for a turn to the right."""
    turns, first = masks[-MOST_SWEPT:], 0
    lanes.store(masks, 0, lanes.fill(u16(0xFFFF)))
    for level in range(tree.swept_depth):
        turned = lanes.fill(u16(0))
        for place in range(first, tree.level_ends[level]):
            sweep, here = sweeps[u64(place)], lanes.load(masks, place * WIDTH)
            left = lanes.both(here, lanes.load(answers, sweep.question * WIDTH))
            right = lanes.subtract(here, left)
            lanes.store(masks, sweep.left * WIDTH, left)
            lanes.store(masks, sweep.right * WIDTH, right)
            turned = lanes.add(turned, right)
        lanes.store(turns, level * WIDTH, turned)
        first = tree.level_ends[level]
    for bit in range(16):
        path = lanes.fill(u16(0))
        for level in range(tree.swept_depth):
            digit = lanes.shift_down(lanes.load(turns, level * WIDTH), lanes.fill(u16(bit)))
            path = lanes.add(lanes.add(path, path), lanes.both(digit, lanes.fill(u16(1))))
        lanes.store(paths, bit * WIDTH, path)


@subroutine
def _walk(forks: np.ndarray, n_levels: int, codes: np.ndarray, at: np.ndarray) -> None:
    for _ in range(n_levels):  # all rows go down together, so that no step waits for the last
        for row in range(u64(len(at))):
            fork = forks[at[row]]
            at[row] = u64(fork.left) + goes_right(fork, codes[fork.feature, row])


@subroutine
def _add_values(values: np.ndarray, at: np.ndarray, totals: np.ndarray) -> None:
    if values.shape[1] == 1:
        for row in range(len(at)):
            totals[row, 0] += values[at[row], 0]
        return
    for row in range(len(at)):
        total, value = totals[row], values[at[row]]
        for output in range(len(total)):
            total[output] += value[output]
