"""Send blocks of rows through trees, without a branch.

The top of a tree is swept: each node looks at every row. That is more work than following each
row's path, but a vector instruction handles 32 or 64 rows. The levels below are walked.
"""

import numpy as np

from ..native.compiler import kernel, subroutine
from .bins import encode_column
from .partition import goes_right

u8, u64 = np.uint8, np.uint64
BLOCK = 256
_MOST_SWEPT = 63  # nodes; a wider level is quicker to walk

# A node, cut down to what routing needs. A leaf's `left` is the leaf itself.
FORK = np.dtype(
    [("goes_right", "u8", (4,)), ("feature", "u4"), ("left", "u2"), ("threshold", "i2")], align=True
)
OUTLINE = np.dtype(
    [(name, "i8") for name in ("root", "start", "stop", "depth", "swept_depth", "n_swept")]
)


@kernel
def lay_out(
    nodes: np.ndarray, slots: np.ndarray, outlines: np.ndarray, forks: np.ndarray, order: np.ndarray
) -> None:
    """Copy each tree to `forks` level by level, and note in `order` where each node came from."""
    for tree in outlines:
        order[tree.start], n_placed, level_end = tree.root, 1, 1
        for place in range(tree.stop - tree.start):
            if place == level_end:
                tree.depth, level_end = tree.depth + 1, n_placed
                if n_placed <= _MOST_SWEPT:
                    tree.swept_depth, tree.n_swept = tree.depth, place
            node, fork = nodes[order[tree.start + place]], forks[tree.start + place]
            fork.feature, fork.threshold, fork.left = slots[node.feature], node.threshold, place
            for word in range(4):
                fork.goes_right[word] = node.goes_right[word] if node.left else u64(0)
            if node.left:
                fork.left = n_placed
                for side in range(2):
                    order[tree.start + n_placed + side] = tree.root + node.left + side
                n_placed += 2


@kernel
def add_forest(
    X: np.ndarray,
    row_step: int,
    column_step: int,
    search: np.ndarray,
    features: np.ndarray,
    tables: np.ndarray,
    forks: np.ndarray,
    values: np.ndarray,
    outlines: np.ndarray,
    codes: np.ndarray,
    at: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, len(out), len(codes) * BLOCK):
        blocks = range(first, min(first + len(codes) * BLOCK, len(out)), BLOCK)
        for block, start in enumerate(blocks):
            totals = out[start : start + BLOCK]
            for slot, feature in enumerate(features):
                column, binned = X[start * row_step + feature * column_step :], codes[block, slot]
                encode_column(column, row_step, search[slot], binned[: len(totals)])
                if len(tables):
                    for row in range(len(totals)):
                        totals[row, 0] += tables[slot, binned[row]]
        for tree in outlines:
            span = slice(tree.start, tree.stop)
            for block, start in enumerate(blocks):
                totals = out[start : start + BLOCK]
                _add_tree(tree, forks[span], values[span], codes[block], at[: len(totals)], totals)


@subroutine
def _add_tree(
    tree: np.record,
    forks: np.ndarray,
    values: np.ndarray,
    codes: np.ndarray,
    at: np.ndarray,
    totals: np.ndarray,
) -> None:
    place, levels_left = codes[-1], tree.depth
    if len(totals) < 32:
        for row in range(len(at)):
            at[row] = 0
    else:
        for row in range(BLOCK):
            place[row] = 0
        for index in range(tree.n_swept):
            if forks[index].left != index:
                _sweep(forks[index], u8(index), codes[forks[index].feature], place)
        levels_left -= tree.swept_depth
        for row in range(len(at)):
            at[row] = place[row]
    for _ in range(levels_left):  # all rows go down together, so that no step waits for the last
        for row in range(u64(len(at))):
            fork = forks[at[row]]
            at[row] = u64(fork.left) + goes_right(fork, codes[fork.feature, row])
    if values.shape[1] == 1:
        for row in range(len(at)):
            totals[row, 0] += values[at[row], 0]
        return
    for row in range(len(at)):
        total, value = totals[row], values[at[row]]
        for output in range(len(total)):
            total[output] += value[output]


@subroutine
def _sweep(node: np.record, index: int, column: np.ndarray, place: np.ndarray) -> None:
    left = u8(node.left)
    if node.threshold < 0:
        for row in range(BLOCK):
            child = u8(left + goes_right(node, column[row]))
            place[row] = child if place[row] == index else place[row]
        return
    # Subtracting one wraps the missing code round to 255, which sends it right.
    shift = u8(node.goes_right[0] & u64(1))
    limit = u8(node.threshold + 1 - shift)
    for row in range(BLOCK):
        child = u8(left + u8(u8(column[row] - shift) >= limit))
        place[row] = child if place[row] == index else place[row]
