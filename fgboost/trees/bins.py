"""Turn each feature into one byte per row. Code 0 is a missing value.

The codes of a sparse table are sparse too. Each is stored XOR its feature's code for zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..native.arrays import aligned_empty, flatten, frozen
from ..native.compiler import kernel, subroutine
from ..native.intrinsics import count_below
from ..native.threads import for_each, row_blocks
from ..tables import Encoding, Inputs, Matrix
from ..tables.derived import Derived


@dataclass(frozen=True, eq=False)
class Bins:
    """A value's code is the number of its feature's edges below it, plus one.

    Feature j owns `edges[starts[j]:starts[j + 1]]`, ascending. The features are the columns of the
    ordinal matrix, and then any that are `derived` from them.
    """

    edges: np.ndarray
    starts: np.ndarray
    derived: Derived | None = None

    @classmethod
    def of(cls, edges: Sequence[np.ndarray], derived: Derived | None = None) -> "Bins":
        starts = np.cumsum([0, *map(len, edges)])
        return cls(np.concatenate([np.empty(0), *edges]), starts, derived)

    def __getitem__(self, feature: int) -> np.ndarray:
        return self.edges[self.starts[feature] : self.starts[feature + 1]]

    def __getstate__(self) -> dict[str, object]:
        return {"edges": self.edges, "starts": self.starts, "derived": self.derived}

    def joined(self, other: "Bins") -> "Bins":
        starts = np.append(self.starts, other.starts[1:] + len(self.edges))
        return Bins(np.append(self.edges, other.edges), starts)

    @property
    def n_features(self) -> int:
        return len(self.starts) - 1

    @property
    def n_inputs(self) -> int:
        """The width of the ordinal matrix."""
        return self.n_features - (len(self.derived.formulas) if self.derived else 0)

    @property
    def n_codes(self) -> np.ndarray:
        """Codes per feature, the missing one included."""
        return np.diff(self.starts) + 2

    @cached_property
    def zero_codes(self) -> np.ndarray:
        n_negative = np.append(0, np.cumsum(self.edges < 0))[self.starts]
        return (np.diff(n_negative) + 1).astype(np.uint8)

    def sources(self, encoding: Encoding) -> np.ndarray:
        """The user's two columns behind each feature. A plain feature has the same one twice."""
        return self.derived.sources if self.derived else np.tile(encoding.ordinal_source, (2, 1))

    def search(self, features: np.ndarray) -> np.ndarray:
        """For `encode_column`: 256 edges of each of these features, then every sixteenth."""
        table = aligned_empty((len(features), 256 + 16))
        _pad(self.edges, self.starts, features, table)
        return table

    def codes(self, inputs: Inputs, n_threads: int) -> Matrix:
        if self.derived:  # each fold derives its own
            return inputs.once(self, lambda rows: self.encode(rows.peek("ordinal"), n_threads))
        return inputs.by_row(self, lambda rows: self.encode(rows["ordinal"], n_threads))

    def encode(self, X: Matrix, n_threads: int = 1) -> Matrix:
        if sparse.issparse(X):
            return self._encode_sparse(self.derived.extend(X) if self.derived else X)
        codes = aligned_empty((len(X), self.n_features), np.uint8)
        search = self.search(np.arange(self.n_features))

        def encode_rows(rows: slice) -> None:
            block = self.derived.extend(X[rows]) if self.derived else X[rows]
            _encode(*flatten(block), search, codes[rows])

        for_each(encode_rows, row_blocks(len(X), 4 * self.n_features), n_threads)
        return codes

    def _encode_sparse(self, X: sparse.csr_array) -> sparse.csr_array:
        codes = np.empty(X.nnz, np.uint8)
        _encode_stored(frozen(X.data), frozen(X.indices), self.edges, self.starts, codes)
        codes ^= self.zero_codes[X.indices]
        return sparse.csr_array((codes, X.indices, X.indptr), X.shape)


@kernel
def _pad(edges: np.ndarray, starts: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
    for slot in range(len(features)):
        own, padded = edges[starts[features[slot]] : starts[features[slot] + 1]], out[slot]
        for place in range(256):
            padded[place] = own[place] if place < len(own) else np.inf
        for group in range(16):
            padded[256 + group] = padded[16 * group + 15]


@subroutine
def encode_column(values: np.ndarray, step: int, search: np.ndarray, codes: np.ndarray) -> None:
    """Find each value's group of 16 edges, and then its place in the group."""
    if values.itemsize == 1:  # codes already
        for row in range(len(codes)):
            codes[row] = values[np.uint64(row * step)]
    elif search[1] == np.inf:  # a flag
        edge = search[0]
        for row in range(len(codes)):
            value = values[np.uint64(row * step)]
            codes[row] = (value == value) + (value > edge)
    else:
        for row in range(len(codes)):
            value = values[np.uint64(row * step)]
            group = 16 * count_below(search, 256, value)
            codes[row] = (group + count_below(search, group, value) + 1) * (value == value)


@kernel
def _encode(
    X: np.ndarray, row_step: int, column_step: int, search: np.ndarray, codes: np.ndarray
) -> None:
    for start in range(0, len(codes), 256):
        for feature in range(codes.shape[1]):
            column = X[start * row_step + feature * column_step :]
            encode_column(column, row_step, search[feature], codes[start : start + 256, feature])


@kernel
def _encode_stored(
    values: np.ndarray, features: np.ndarray, edges: np.ndarray, starts: np.ndarray, out: np.ndarray
) -> None:
    for entry in range(len(out)):
        value, first = values[entry], starts[features[entry]]
        low, count = first, starts[features[entry] + 1] - first
        while count > 0:
            half = count // 2
            is_below = edges[low + half] < value
            low, count = low + is_below * (half + 1), count - half - 1 if is_below else half
        out[entry] = (low - first + 1) * (value == value)
