"""Text and categories: which levels are worth keeping, and their codes."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .column import TEXT, Column

CODES_PER_COLUMN = 254  # a tree's bin is one byte, and it needs a bin for missing values
MAX_LEVELS = 16 * CODES_PER_COLUMN
MAX_RARE = 2**20
MIN_SHARE = 1 / 20_000  # of the rows; this also bounds what one worker can propose
TINY_TABLE = 20  # rows, up to which a level seen once is kept
ONE_HOT_CELLS = 2**25  # 256 MB for one input column


@dataclass(frozen=True)
class Categories:
    """How to encode a column of labels. Any label outside `levels` counts as missing.

    Levels run from the commonest to the rarest, or in the user's order if `ordered`.
    The first `n_one_hot` get a dense column each. `rare` levels have a last ordinal column to
    themselves, which no tree splits: only the means and counts of levels read it.
    """

    kind: str = TEXT
    levels: tuple[str, ...] = ()
    ordered: bool = False
    n_one_hot: int = 0
    rare: tuple[str, ...] = ()

    @property
    def n_ordinal(self) -> int:
        return self._n_blocks + bool(self.rare)

    @property
    def _n_blocks(self) -> int:
        return 1 if self.ordered else max(1, math.ceil(len(self.levels) / CODES_PER_COLUMN))

    def magnitude(self, column: Column) -> np.ndarray:
        """The position of each row's label in `levels`."""
        positions = self._lookup(column)
        return np.where(positions < len(self.levels), positions, np.nan)[column.values]

    def position(self, column: Column) -> np.ndarray:
        """The position of each row's label in `levels` followed by `rare`."""
        return self._lookup(column)[column.values]

    def ordinal(self, column: Column) -> np.ndarray:
        return self.codes(self._lookup(column)).take(column.values, axis=1)

    def codes(self, positions: np.ndarray) -> np.ndarray:
        """One row per output column. A level has a code in one of them and is NaN in the rest."""
        if self.n_ordinal == 1:
            return positions[None]
        block, code = np.divmod(positions, CODES_PER_COLUMN)
        is_rare = positions >= len(self.levels)
        block[is_rare], code[is_rare] = self._n_blocks, positions[is_rare] - len(self.levels)
        return np.where(block == np.arange(self.n_ordinal)[:, None], code, np.nan)

    def with_rare(self, column: Column) -> "Categories":
        """With the column's other labels too, unless it is an identifier."""
        counts = count_levels(column, None)
        if self.ordered or not self.levels or np.count_nonzero(counts) > 0.7 * counts.sum():
            return self
        known, seen = set(self.levels), zip(-counts, column.levels, strict=True)
        rare = [str(level) for count, level in sorted(seen) if count and level not in known]
        return replace(self, rare=tuple(rare[:MAX_RARE]))

    def _lookup(self, column: Column) -> np.ndarray:
        known = self._positions
        found = [known.get(level, np.nan) for level in column.levels]
        return np.array([*found, np.nan], np.float32)  # the last entry serves code -1

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: i for i, level in enumerate(self.levels + self.rare)}


def count_levels(column: Column, repeats: np.ndarray | None) -> np.ndarray:
    shifted = column.values.astype(np.intp, copy=False) + 1
    return np.bincount(shifted, repeats if len(shifted) else None, len(column.levels) + 1)[1:]


def propose_levels(column: Column, counts: np.ndarray) -> list[str]:
    """A level that is common overall is common on some worker, so none is overlooked."""
    return column.levels[counts > 0.99 * MIN_SHARE * counts.sum()].tolist()


def tally(column: Column, counts: np.ndarray, proposed: set[str]) -> Counter[str]:
    found: Counter[str] = Counter()
    if proposed:
        for i in np.flatnonzero([level in proposed for level in column.levels]):
            found[column.levels[i]] += int(counts[i])
    return found


def choose_levels(kind: str, counts: Counter[str], n_rows: float) -> Categories:
    """Keep the levels seen often enough to learn from. An identifier has none."""
    enough = 1 if n_rows <= TINY_TABLE else max(2, int(math.log10(n_rows)), MIN_SHARE * n_rows)
    common = [level for level, count in counts.items() if count >= enough]
    levels = sorted(common, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
    affordable = int(np.clip(ONE_HOT_CELLS // n_rows, 32, 512))
    return Categories(kind, tuple(levels), n_one_hot=min(len(levels), affordable))
