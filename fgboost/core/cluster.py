"""Where rows live. All sums over rows pass through a `Cluster`, so one loop serves both cases."""

from typing import TypeVar

import numpy as np

from ..native.arrays import draw_rows

T = TypeVar("T")


class Cluster:
    """The workers that share a fit. This base class is the usual case: one process, all rows."""

    is_shared, rank = False, 0

    def gather(self, part: T) -> list[T]:
        """Every worker's `part`, in the same order on each of them."""
        return [part]

    def sum(self, part: T) -> T:
        """A number or an array, added over the workers."""
        return part

    def spans(self, n_rows: int) -> list[tuple[int, int]]:
        """The runs of the whole table that this worker holds, as (first row, length)."""
        return [(0, n_rows)]

    def row_numbers(self, n_rows: int) -> np.ndarray | None:
        """The places of this worker's rows in the whole table, if they are not 0, 1, 2, …."""
        if not self.is_shared:
            return None
        return np.concatenate(
            [first + np.arange(size) for first, size in [(0, 0), *self.spans(n_rows)]]
        )

    def own_rows(self, n_rows: int) -> slice:
        """Where this worker's rows lie among those that are gathered from all."""
        first = sum(self.gather(n_rows)[: self.rank])
        return slice(first, first + n_rows)

    def keeping(self, is_kept: np.ndarray) -> None:
        """Take note that only these of its rows remain."""

    def draw(self, n_rows: int, fraction: float, seed: int) -> np.ndarray:
        """A random mask over this worker's rows that does not depend on how rows are shared."""
        chosen = np.empty(n_rows, np.bool_)
        start = 0
        for first, length in self.spans(n_rows):
            draw_rows(seed, first, fraction, chosen[start : start + length])
            start += length
        return chosen

    def whole(self, array: np.ndarray) -> np.ndarray:
        """The rows of all workers."""
        return np.concatenate(self.gather(array)) if self.is_shared else array

    def sample(self, array: np.ndarray, size: int) -> np.ndarray:
        """About `size` rows from all workers, or every row. Equal lengths give the same rows."""
        total = self.sum(n_rows := array.shape[0])
        if total > size:
            array = array[np.flatnonzero(self.draw(n_rows, size / total, 0))]
        return self.whole(array)


def is_dask(collection: object) -> bool:
    return hasattr(type(collection), "__dask_graph__")
