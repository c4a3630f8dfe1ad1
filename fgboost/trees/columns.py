"""The codes of a table, laid out for counting by row and for partitioning by column.

A feature is sparse if most rows have its commonest code. Only its other entries are stored and
counted, and the commonest bin gets what remains of a node's sums.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..native import lanes
from ..native.compiler import kernel
from ..native.threads import for_each, row_blocks
from ..tables import Matrix
from ..tables.matrices import take_columns

GROUP = lanes.WIDTH  # dense features counted in one pass over a node's rows
# Numbers per feature in such a pass. Without the padding, features that are mostly zero would all
# compete for the same set of the L1 cache.
TALLY = 2 * 256 + 16
STRIDE = 4  # sparse entries counted at a time; those past a row's end go to spare tallies
_MOST_BYTES = 2**24
_WORTHWHILE = 0.05  # the share of rows that a tree must route by a feature
_ENTRY_COST, _ROW_COST = 4, 12  # of sparse counting, in dense cells
_SAMPLE_ROWS = 1_000
_BINS_PER_GROUP = 2**14  # of sparse features, before a further thread gets its own


class Layout(NamedTuple):
    """Features are counted in groups: first the dense ones, then any sparse ones."""

    first_bin: np.ndarray  # where each feature starts in a histogram
    members: np.ndarray  # the features, group by group
    group_starts: np.ndarray
    first_tally: np.ndarray  # where each feature starts in its group's tallies
    commonest: np.ndarray  # a sparse feature's usual code; −1 for a dense one
    # Dense features
    codes: np.ndarray  # (rows, dense features)
    place: np.ndarray  # a feature's column in `codes`
    copies: np.ndarray  # of some or all of those columns
    slots: np.ndarray  # which copy is a feature's, or −1
    # Sparse features: by group and row, and by feature
    row_starts: np.ndarray
    cells: np.ndarray  # each entry's place in the tallies
    entry_starts: np.ndarray
    entry_rows: np.ndarray
    entry_codes: np.ndarray


class Columns:
    """A huge table has room for only half its copies. Features that trees use first get it."""

    def __init__(
        self, codes: Matrix, n_codes: np.ndarray, zero_codes: np.ndarray, n_threads: int
    ) -> None:
        self.n_threads, (self.n_rows, n_features) = n_threads, codes.shape
        dense, entries, commonest = _separate(codes, zero_codes)
        first_bin = np.append(0, np.cumsum(-(-n_codes // 8) * 8))
        members, n_dense = np.argsort(commonest >= 0, kind="stable"), dense.shape[1]
        place = np.argsort(members)

        running = np.append(0, np.cumsum(np.diff(first_bin)[members[n_dense:]]))
        count = min(n_threads, -(-running[-1] // _BINS_PER_GROUP))
        cuts = np.unique(running.searchsorted(np.linspace(0, running[-1], count + 1)))
        within = running[:-1] - np.repeat(running[cuts[:-1]], np.diff(cuts))
        first_tally = np.append(np.arange(n_dense) % GROUP * TALLY, 2 * within)[place]
        self.n_tallies = max(GROUP * TALLY, 2 * np.diff(running[cuts]).max(initial=0)) + 2 * STRIDE

        row_starts, cells = np.empty((len(cuts) - 1, self.n_rows + 1), np.int64), list[np.ndarray]()
        for group, features in enumerate(np.split(members[n_dense:], cuts[1:-1])[: len(cuts) - 1]):
            part = entries[:, features]
            row_starts[group] = part.indptr + np.int64(sum(map(len, cells)))
            own_codes = part.data ^ commonest[features].astype(np.uint8)[part.indices]
            cells.append(first_tally[features].astype(np.uint32)[part.indices])
            cells[-1] += 2 * own_codes.astype(np.uint16)
        by_feature = entries.tocsc()

        self.is_complete = dense.nbytes <= _MOST_BYTES
        self.room = n_dense if self.is_complete else n_dense // 2
        self.layout = Layout(
            first_bin=first_bin,
            members=members,
            group_starts=np.append(np.arange(0, n_dense, GROUP), n_dense + cuts),
            first_tally=first_tally,
            commonest=commonest,
            codes=dense,
            place=place,
            copies=np.empty((self.room, self.n_rows), np.uint8),
            slots=np.full(n_features, -1),
            row_starts=row_starts,
            cells=np.concatenate([*cells, np.zeros(STRIDE, np.uint32)]),
            entry_starts=by_feature.indptr.astype(np.int64),
            entry_rows=by_feature.indices.astype(np.uint32),
            entry_codes=by_feature.data,
        )
        if self.is_complete:
            self._copy(members[:n_dense])

    def __getitem__(self, feature: int) -> np.ndarray:
        """One feature's codes."""
        layout = self.layout
        if layout.commonest[feature] < 0:
            return layout.codes[:, layout.place[feature]]
        column = np.full(self.n_rows, layout.commonest[feature], np.uint8)
        stored = slice(*layout.entry_starts[feature : feature + 2])
        column[layout.entry_rows[stored]] ^= layout.entry_codes[stored]
        return column

    def note(self, nodes: np.ndarray) -> None:
        """Copy the columns that this tree used most, while there is room."""
        if self.room:
            splits, layout = nodes[nodes["left"] > 0], self.layout
            use = np.bincount(splits["feature"], splits["weight"], len(layout.slots))
            is_new = (layout.slots < 0) & (layout.commonest < 0)
            wanted = np.flatnonzero(is_new & (use > _WORTHWHILE * nodes["weight"][0]))
            self._copy(wanted[np.argsort(-use[wanted])][: self.room])

    def _copy(self, features: np.ndarray) -> None:
        if len(features):
            layout = self.layout
            first, places = len(layout.copies) - self.room, layout.place[features]
            target = layout.copies[first:]
            for_each(
                lambda rows: _transpose(layout.codes[rows], places, rows.start, target),
                row_blocks(*layout.codes.shape),
                self.n_threads,
            )
            layout.slots[features] = first + np.arange(len(features))
            self.room -= len(features)


def _separate(
    codes: Matrix, zero_codes: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """The dense features; the others' codes XOR their commonest; and that code, or else −1."""
    n_rows, n_features = codes.shape
    if isinstance(codes, sparse.csr_array):
        counts = np.bincount(codes.indices, minlength=n_features)
        is_sparse = _ENTRY_COST * counts < n_rows
        dense = codes[:, np.flatnonzero(~is_sparse)].toarray() ^ zero_codes[~is_sparse]
        entries = codes.copy()
        entries.data *= is_sparse[entries.indices]
        entries.eliminate_zeros()
        return dense, entries, np.where(is_sparse, zero_codes.astype(np.int64), -1)

    commonest, saving = np.zeros(n_features, np.uint8), np.zeros(n_features)
    if n_rows > _SAMPLE_ROWS and n_features > _ROW_COST:
        sample = np.sort(codes[:: n_rows // _SAMPLE_ROWS].T.copy(), kind="stable")
        commonest = sample[:, sample.shape[1] // 2].copy()  # a code in most rows is the median
        saving = np.maximum(0, 1 - _ENTRY_COST * (sample != commonest[:, None]).mean(axis=1))
    if saving.sum() <= _ROW_COST:
        return codes, sparse.csr_array(codes.shape, dtype=np.uint8), np.full(n_features, -1)
    is_sparse = saving > 0
    found = np.concatenate(
        [
            np.flatnonzero((codes[rows] != commonest) & is_sparse) + rows.start * n_features
            for rows in row_blocks(n_rows, 4 * n_features)
        ]
    )
    features, starts = found % n_features, found.searchsorted(np.arange(n_rows + 1) * n_features)
    entries = sparse.csr_array(
        (codes.take(found) ^ commonest[features], features, starts), codes.shape
    )
    dense = take_columns(codes, np.flatnonzero(~is_sparse))
    return dense, entries, np.where(is_sparse, commonest.astype(np.int64), -1)


@kernel
def _transpose(codes: np.ndarray, features: np.ndarray, first_row: int, out: np.ndarray) -> None:
    for start in range(0, len(codes), 256):
        block = codes[start : start + 256]
        for slot in range(len(features)):
            feature, column = np.uint64(features[slot]), out[slot, first_row + start :]
            for row in range(len(block)):
                column[row] = block[row, feature]
