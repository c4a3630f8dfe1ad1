"""Histograms read codes by row, but partitioning reads them by column, and so gets a copy."""

import numpy as np

from ..native.compiler import kernel
from ..native.threads import for_each, row_blocks

_MOST_BYTES = 2**27
_WORTHWHILE = 0.05  # the share of rows that a tree must route by a feature


class Columns:
    """A huge table has room for only half its columns. Those that trees use first get it."""

    def __init__(self, codes: np.ndarray, n_threads: int) -> None:
        self.codes, self.n_threads = codes, n_threads
        n_rows, n_features = codes.shape
        self.is_complete = codes.nbytes <= _MOST_BYTES
        self.room = n_features if self.is_complete else n_features // 2
        self.copies = np.empty((self.room, n_rows), np.uint8)
        self.slots = np.full(n_features, -1)
        if self.is_complete:
            self._copy(np.arange(n_features))

    def note(self, nodes: np.ndarray) -> None:
        """Copy the columns that this tree used most, while there is room."""
        if self.room:
            splits = nodes[nodes["left"] > 0]
            use = np.bincount(splits["feature"], splits["weight"], len(self.slots))
            wanted = np.flatnonzero((use > _WORTHWHILE * nodes["weight"][0]) & (self.slots < 0))
            self._copy(wanted[np.argsort(-use[wanted])][: self.room])

    def _copy(self, features: np.ndarray) -> None:
        if len(features):
            first = len(self.copies) - self.room
            target = self.copies[first:]
            for_each(
                lambda rows: _transpose(self.codes[rows], features, rows.start, target),
                row_blocks(*self.codes.shape),
                self.n_threads,
            )
            self.slots[features] = first + np.arange(len(features))
            self.room -= len(features)


@kernel
def _transpose(codes: np.ndarray, features: np.ndarray, first_row: int, out: np.ndarray) -> None:
    for start in range(0, len(codes), 256):
        block = codes[start : start + 256]
        for slot in range(len(features)):
            feature, column = np.uint64(features[slot]), out[slot, first_row + start :]
            for row in range(len(block)):
                column[row] = block[row, feature]
