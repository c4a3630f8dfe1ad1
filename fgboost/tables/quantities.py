"""Numbers, dates and durations as floats that keep distinct values apart."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from .column import DURATION, NUMBER, ZONED_DATE, Column

EXACT = 2**53  # float64 holds every integer below this
SAMPLED_KNOTS = 4096
TICKS_PER_DAY = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}


@dataclass(frozen=True)
class Quantity:
    """How to encode a column that has a magnitude.

    Times count `unit`s. Integers too large for float64 are measured from one knot, or, if they
    also span too much, ranked among many.
    """

    kind: str = NUMBER
    unit: str = "us"
    knots: tuple[int, ...] = ()

    def ordinal(self, column: Column) -> np.ndarray:
        values = _ticks(column.values, self.unit)
        floats = _rank(values, self.knots) if self.knots else as_floats(values)
        return _blank(floats, column)

    def magnitude(self, column: Column) -> np.ndarray:
        """The number itself; a time in days."""
        floats = _blank(_ticks(column.values, self.unit).astype(np.float64, copy=False), column)
        return floats if self.kind == NUMBER else floats / TICKS_PER_DAY[self.unit]

    def days(self, ordinal: np.ndarray) -> np.ndarray:
        """From `ordinal` values of a time back to its `magnitude`."""
        if self.knots:
            place = np.clip(ordinal, 0, len(self.knots) - 1)
            knots = np.array(self.knots, np.float64)
            ordinal = np.interp(place, np.arange(len(knots)), knots) + (ordinal - place)
        return ordinal / TICKS_PER_DAY[self.unit]

    def breaks(self, cuts: np.ndarray) -> pd.Index:
        """Cuts between `ordinal` values, in the column's own terms and with outermost bounds."""
        if self.knots:
            place = np.clip(cuts, 0, len(self.knots) - 1).astype(int)
            gaps = np.array([b - a for a, b in pairwise(self.knots)] + [1], np.float64)
            beyond = np.floor((cuts - place) * np.where(cuts < 0, 1, gaps[place]))
            cuts = np.array([self.knots[i] + int(b) for i, b in zip(place, beyond, strict=True)])
        if self.kind == NUMBER:
            return pd.Index([-np.inf, *cuts, np.inf], np.float64)
        dtype = f"{'m' if self.kind == DURATION else 'M'}8[{self.unit}]"
        ticks = [int(cut // 1) for cut in cuts]
        limit = 106_000 * TICKS_PER_DAY[self.unit]  # 290 years, which nanoseconds can still count
        bounds = pd.Index(np.array([min([-limit, *ticks]), *ticks, max([limit, *ticks])], dtype))
        return bounds.tz_localize("UTC") if self.kind == ZONED_DATE else bounds


def as_floats(values: np.ndarray) -> np.ndarray:
    """The narrowest float type that loses nothing."""
    narrow = np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if narrow else np.float64, copy=False)


def needs_nanoseconds(column: Column) -> bool:
    return column.values.dtype.name.endswith("[ns]") and bool(
        (column.present().view(np.int64) % 1000).any()
    )


def exceeds_float(values: np.ndarray) -> bool:
    """Whether any of these integers or times may lie where float64 skips integers."""
    values = _ticks(values, "us")
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(-int(values.min()), int(values.max())) >= EXACT


def propose_knots(column: Column, unit: str) -> list[int]:
    """This worker's candidates, which include all of its values that `choose_knots` will keep."""
    values = _ticks(column.present(), unit)
    if values.dtype.kind == "f":
        values = np.array([int(v) for v in np.unique(values[np.abs(values) < 2.0**63])], np.int64)
    return _landmarks(values if values.dtype == np.uint64 else values.astype(np.int64))


def choose_knots(proposals: list[list[int]]) -> tuple[int, ...]:
    knots = _landmarks(np.array([knot for part in proposals for knot in part], object))
    if not knots or max(-knots[0], knots[-1]) < EXACT:
        return ()
    return (knots[0],) if knots[-1] - knots[0] < EXACT else tuple(knots)


def _landmarks(values: np.ndarray) -> list[int]:
    """A bounded sample of distinct values that does not depend on how the rows are divided.

    It holds those with the smallest hashes (a bottom-k sketch, Cohen and Kaplan 2007), and the
    extremes of each stretch of 2**54 integers, so that both sides of every large gap are kept.
    """
    if len(values) == 0:
        return []
    values = np.sort(values)
    distinct = values[np.append(True, values[1:] != values[:-1])]
    bits = (distinct % 2**64 if distinct.dtype == object else distinct).astype(np.uint64)
    hashes = bits * np.uint64(0x9E3779B97F4A7C15)
    last = min(SAMPLED_KNOTS, len(hashes)) - 1
    stretch = distinct >> 54
    edge = stretch[1:] != stretch[:-1]
    sampled = hashes <= np.partition(hashes, last)[last]
    return distinct[sampled | np.append(True, edge) | np.append(edge, True)].tolist()


def _rank(values: np.ndarray, knots: tuple[int, ...]) -> np.ndarray:
    """Knot i maps to i, with straight lines between knots and slope 1 outside them."""
    limits = np.iinfo(values.dtype) if values.dtype in (np.int64, np.uint64) else None
    if limits is None or knots[0] < limits.min or knots[-1] > limits.max:
        values = values.astype(object)  # Python compares any two numbers exactly
    grid = np.array(knots, values.dtype)
    with np.errstate(invalid="ignore"):
        index = np.maximum(np.searchsorted(grid, np.where(values == values, values, 0), "right"), 1)
        start = grid[index - 1]
        below = values < start
    distance = np.where(below, start - values, values - start)
    if distance.dtype == np.int64:
        distance = distance.view(np.uint64)  # undoes any overflow in the subtraction
    gaps = np.array([b - a for a, b in pairwise(knots)] + [1], np.float64)
    return index - 1 + distance.astype(np.float64) / np.where(below, -1.0, gaps[index - 1])


def _ticks(values: np.ndarray, unit: str) -> np.ndarray:
    """Times as whole numbers of `unit`; anything else as it is."""
    if values.dtype.kind not in "mM":
        return values
    if unit == "ns" and values.dtype.name.endswith("[ns]"):
        return values.view(np.int64)
    ticks = values.astype(f"{values.dtype.kind}8[us]", copy=False).view(np.int64)
    limit = np.iinfo(np.int64).max // 1000
    return ticks if unit == "us" else np.clip(ticks, -limit, limit) * 1000


def _blank(floats: np.ndarray, column: Column) -> np.ndarray:
    if column.missing is None or not column.missing.any():
        return floats
    return np.where(column.missing, np.nan, floats)
