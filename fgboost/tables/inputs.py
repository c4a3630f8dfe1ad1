"""A table as learners read it. Whatever is derived from it is derived once, for all folds."""

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np
import pandas as pd

from ..core.rows import TableLike
from .column import DATE, ZONED_DATE
from .encoding import Encoding, View
from .matrices import Matrix, hash_rows, take_matrix_rows
from .table import n_rows

T = TypeVar("T")


class Inputs:
    """`inputs[view]` is the table, or the rows taken from it, in that encoding."""

    def __init__(self, encoding: Encoding, X: TableLike, weight: np.ndarray | None = None) -> None:
        self.encoding, self.weight, self._X = encoding, weight, X
        self._taken_from: tuple[Inputs, np.ndarray] | None = None
        self._known: dict[Hashable, object] = {}

    @classmethod
    def encoded(cls, encoding: Encoding, views: dict[View, np.ndarray]) -> "Inputs":
        inputs = cls(encoding, next(iter(views.values())))
        inputs._known.update(views.items())
        return inputs

    def __getitem__(self, view: View) -> Matrix:
        return self.by_row(view, lambda whole: getattr(whole.encoding, view)(whole._X))

    def peek(self, view: View, columns: slice = slice(None)) -> Matrix:
        """Some columns of a view. A fold keeps no copy of them."""
        if self._taken_from is None:
            return self[view] if columns == slice(None) else self[view][:, columns]
        return take_matrix_rows(self._taken_from[0].peek(view, columns), self._taken_from[1])

    def __len__(self) -> int:
        return n_rows(self._X) if self._taken_from is None else len(self._taken_from[1])

    @property
    def whole(self) -> "Inputs":
        return self if self._taken_from is None else self._taken_from[0].whole

    @property
    def hashes(self) -> np.ndarray:
        """Equal for rows whose features are."""
        return self.by_row("hashes", lambda whole: hash_rows(whole["ordinal"]))

    def times(self) -> np.ndarray | None:
        """Each row's time, if a date column or the index shows that the rows are in its order."""
        if self._taken_from is not None:
            times = self._taken_from[0].times()
            return None if times is None else times[self._taken_from[1]]
        dated = [
            j for j, coder in enumerate(self.encoding.coders) if coder.kind in (DATE, ZONED_DATE)
        ]
        columns = [self["ordinal"][:, self.encoding.ordinal_source.searchsorted(j)] for j in dated]
        if isinstance(index := getattr(self._X, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
            columns.insert(0, np.where(index.isna(), np.nan, index.asi8))
        steps = ((column, np.diff(column)) for column in columns)
        return next(
            (column for column, step in steps if (step >= 0).all() or (step <= 0).all()), None
        )

    def take(self, index: np.ndarray) -> "Inputs":
        part = Inputs(self.encoding, self._X, None if self.weight is None else self.weight[index])
        part._taken_from = self, index
        return part

    def once(self, key: Hashable, compute: Callable[["Inputs"], T]) -> T:
        """`compute(self)`, remembered under `key`."""
        if key not in self._known:
            self._known[key] = compute(self)
        return cast(T, self._known[key])

    def by_row(self, key: Hashable, compute: Callable[["Inputs"], Matrix]) -> Matrix:
        """These rows of an array that is computed once, for the whole table."""
        if self._taken_from is None:
            return self.once(key, compute)
        parent, index = self._taken_from
        return self.once(key, lambda _: take_matrix_rows(parent.by_row(key, compute), index))
