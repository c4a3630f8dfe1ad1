"""Columns that a tree cannot form by itself, as formulas in one or two of the user's columns."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from .categories import CODES_PER_COLUMN, Categories
from .column import DATE, ZONED_DATE
from .encoding import Encoding
from .inputs import Inputs
from .matrices import Matrix, as_dense, side_by_side
from .quantities import Quantity
from .survey import Coder

LEVEL_BITS = 31
_LEAP_RULES = (1, 4), (-1, 100), (1, 400)
Array: TypeAlias = np.ndarray  # or another with the same operations, as an export passes


class Kind(IntEnum):
    """The numbers are those in a model file."""

    SUM = 0  # first + factor × second
    RATIO = 1  # first / second
    LOOKUP = 2  # a value for each level or pair of levels, and 0 for any other
    TIME_OF_DAY = 3
    WEEKDAY = 4
    DAY_OF_MONTH = 5
    DAY_OF_YEAR = 6


CALENDAR = Kind.TIME_OF_DAY, Kind.WEEKDAY, Kind.DAY_OF_MONTH, Kind.DAY_OF_YEAR
FAMILIES = {"levels": (Kind.LOOKUP,), "calendar": CALENDAR, "arithmetic": (Kind.SUM, Kind.RATIO)}


def family_of(kind: Kind) -> str:
    return next(family for family, kinds in FAMILIES.items() if kind in kinds)


def operands_of(family: str, encoding: Encoding) -> list[int]:
    """The user's columns that a family of formulas can read."""

    def suits(coder: Coder) -> bool:
        if family == "levels":
            return n_levels(coder) > 1
        if family == "calendar":
            return coder.kind in (DATE, ZONED_DATE)
        return isinstance(coder, Quantity) or coder.ordered

    return [j for j, coder in enumerate(encoding.coders) if suits(coder)]


def n_levels(coder: Coder) -> int:
    """Of a column whose values have no order, and otherwise 0."""
    if isinstance(coder, Categories) and not coder.ordered:
        return len(coder.levels) + len(coder.rare)
    return 0


class Formula(NamedTuple):
    """`first` and `second` are the user's columns. A formula in one column names it twice."""

    kind: Kind
    first: int
    second: int
    factor: float = 0.0
    keys: np.ndarray = np.empty(0, np.int64)  # ascending
    values: np.ndarray = np.empty(0)


class Operands:
    """The user's columns, read back from the ordinal matrix as they are needed."""

    def __init__(self, inputs: Inputs) -> None:
        self.encoding, self.inputs = inputs.encoding, inputs
        self._read: dict[int, np.ndarray] = {}

    def __getitem__(self, j: int) -> np.ndarray:
        """Numbers as float64. A category's levels count from 1, and 0 is any other label."""
        if j not in self._read:
            coder, source = self.encoding.coders[j], self.encoding.ordinal_source
            columns = as_dense(
                self.inputs.peek("ordinal", slice(*source.searchsorted([j, j + 1])))
            ).T
            if isinstance(coder, Categories) and not coder.ordered:
                starts = 1 + CODES_PER_COLUMN * np.arange(len(columns))[:, None]
                self._read[j] = np.fmax.reduce(columns + starts, initial=0).astype(np.int64)
            else:
                self._read[j] = columns[0].astype(np.float64)
        return self._read[j]

    def keys(self, first: int, second: int) -> np.ndarray:
        """One whole number for each pair of levels."""
        return self[first] << LEVEL_BITS | self[second]

    def evaluate(self, formula: Formula) -> np.ndarray:
        kind, first, second, factor, keys, values = formula
        with np.errstate(all="ignore"):  # trees take infinity and NaN
            if kind == Kind.SUM:
                return self[first] + factor * self[second]
            if kind == Kind.RATIO:
                return ratio(self[first], self[second])
        if kind == Kind.LOOKUP:
            wanted = self.keys(first, second)
            place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            return np.where(keys[place] == wanted, values[place], 0.0)
        return calendar(kind, cast(Quantity, self.encoding.coders[first]).days(self[first]))


def ratio(first: Array, second: Array) -> Array:
    """Over a zero, it has the sign of `first`, even if rounding has made that zero negative."""
    return first / second.__array_namespace__().where(second == 0, 0.0, second)


def calendar(part: Kind, days: Array) -> Array:
    """Counted from 0, with Monday first. `days` are since 1970, which began on a Thursday.

    In plain arithmetic, which exports share: Hinnant's, with years that begin in March.
    """
    xp = days.__array_namespace__()

    def over(whole: Array, divisor: int) -> Array:
        return xp.floor((whole + 0.5) / divisor)

    whole = xp.floor(days)
    if part == Kind.TIME_OF_DAY:
        return xp.round((days - whole) * 86_400)  # seconds, so that rounding cannot tell days apart
    if part == Kind.WEEKDAY:
        return whole + 3 - 7 * over(whole + 3, 7)
    day = whole + 719_468 - 146_097 * over(whole + 719_468, 146_097)  # within 400 years
    year = over(day - over(day, 1_460) + over(day, 36_524) - over(day, 146_096), 365)
    day = day - (365 * year + over(year, 4) - over(year, 100))
    if part == Kind.DAY_OF_MONTH:
        return day - over(153 * over(5 * day + 2, 153) + 2, 5)
    leap_day = sum(sign * (over(year, n) - over(year - 1, n)) for sign, n in _LEAP_RULES)
    return xp.where(day >= 306, day - 306, day + 59 + leap_day)


@dataclass(frozen=True, eq=False)
class Derived:
    """Further columns, which follow those of the ordinal matrix."""

    encoding: Encoding
    formulas: tuple[Formula, ...]

    def extend(self, ordinal: Matrix) -> Matrix:
        operands = Operands(Inputs.encoded(self.encoding, {"ordinal": ordinal}))
        columns = list(map(operands.evaluate, self.formulas))
        if isinstance(ordinal, np.ndarray):
            return np.vstack([ordinal.T, *columns]).T
        return side_by_side(ordinal, np.array(columns).T)

    @cached_property
    def sources(self) -> np.ndarray:
        """The user's two columns behind each column of `extend`, with shape (2, columns)."""
        pairs = [(formula.first, formula.second) for formula in self.formulas]
        plain = np.tile(self.encoding.ordinal_source, (2, 1))
        return np.hstack([plain, np.array(pairs, int).reshape(-1, 2).T])
