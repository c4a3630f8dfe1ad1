"""Keep track of which rows are in which node. Each function handles one chunk of rows."""

from functools import partial

import numpy as np

from ..native.compiler import subroutine
from .workspace import Workspace

u64 = np.uint64


@subroutine
def goes_right(node: np.record, code: int) -> int:
    return (node.goes_right[u64(code) >> u64(6)] >> (u64(code) & u64(63))) & u64(1)


@partial(subroutine, inline="always")
def column_of(work: Workspace, feature: int, start: int, stop: int) -> np.ndarray:
    """A feature's codes, of which those from `start` to `stop` may be read."""
    layout = work.layout
    if layout.commonest[feature] >= 0:
        _spell_out(work, feature, start, stop)
        return work.column
    slot = layout.slots[feature]
    return layout.copies[slot] if slot >= 0 else layout.codes[:, layout.place[feature]]


@subroutine
def _spell_out(work: Workspace, feature: int, start: int, stop: int) -> None:
    layout, column = work.layout, work.column
    commonest, rows = np.uint8(layout.commonest[feature]), layout.entry_rows
    for row in range(u64(start), u64(stop)):
        column[row] = commonest
    entry = layout.entry_starts[feature]
    end = high = layout.entry_starts[feature + 1]
    while entry < high:
        middle = (entry + high) // 2
        entry, high = (middle + 1, high) if rows[middle] < start else (entry, middle)
    while entry < end and rows[entry] < stop:
        column[rows[entry]] = commonest ^ layout.entry_codes[entry]
        entry += 1


@subroutine
def deal_rows(work: Workspace, chunk: int, sample: np.ndarray, thread: int) -> None:
    """Put the chunk's rows in the root: the sampled ones first."""
    start, stop = work.chunk_starts[chunk], work.chunk_starts[chunk + 1]
    rows, spill = work.rows[start:stop], work.spill[thread]
    n_kept = u64(len(rows))
    for position in range(len(rows)):
        rows[position] = start + position
    if len(sample):
        n_kept = n_spilt = u64(0)
        for row in range(start, stop):
            is_kept = u64(sample[u64(row)])
            rows[n_kept] = spill[n_spilt] = row
            n_kept += is_kept
            n_spilt += u64(1) - is_kept
        _append(rows[n_kept:], spill)
    spans = work.spans[0]
    spans[2 * chunk, 0], spans[2 * chunk + 1, 1] = start, stop
    spans[2 * chunk, 1] = spans[2 * chunk + 1, 0] = start + np.int64(n_kept)


@subroutine
def _append(rest: np.ndarray, spill: np.ndarray) -> None:
    for position in range(len(rest)):
        rest[position] = spill[position]


@subroutine
def partition_rows(work: Workspace, chunk: int, index: int, thread: int) -> None:
    """Hand a node's rows to its children, in order and without a branch."""
    node, spill = work.nodes[index], work.spill[thread]
    column = column_of(work, node.feature, work.chunk_starts[chunk], work.chunk_starts[chunk + 1])
    for segment in range(2 * chunk, 2 * chunk + 2):
        start, stop = work.spans[index, segment, 0], work.spans[index, segment, 1]
        rows = work.rows[start:stop]
        n_right = u64(0)
        for position in range(u64(len(rows))):
            row = rows[position]
            side = goes_right(node, column[row])
            rows[position - n_right] = spill[n_right] = row
            n_right += side
        n_left = len(rows) - np.int64(n_right)
        _append(rows[n_left:], spill)
        left, right = work.spans[node.left, segment], work.spans[node.left + 1, segment]
        left[0], right[1] = start, stop
        left[1] = right[0] = start + n_left


@subroutine
def label_rows(work: Workspace, chunk: int, leaf: np.ndarray) -> None:
    """Write each row's leaf. Nodes whose children are both leaves were never partitioned."""
    for index in range(work.progress[0].n_nodes):
        if work.stats[index].holds_rows:
            node = work.nodes[index]
            left = u64(node.left)
            start = work.chunk_starts[chunk]
            column = column_of(
                work, node.feature, start, work.chunk_starts[chunk + 1] if left else start
            )
            for segment in range(2 * chunk, 2 * chunk + 2):
                rows = work.rows[work.spans[index, segment, 0] : work.spans[index, segment, 1]]
                for position in range(len(rows)):
                    row = rows[position]
                    leaf[row] = left + goes_right(node, column[row]) if left else u64(index)
