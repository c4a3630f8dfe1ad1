"""The one encoding that every learner, and descent, shares."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeGuard

import numpy as np

from ..core.rows import TableLike
from .categories import Categories
from .column import CODE, DATE, NUMBER, TEXT, ZONED_DATE, Column
from .dense import Imputation, Output, expand, layout, learn_imputation, refuse_infinity
from .matrices import Matrix, as_dense
from .quantities import Quantity, as_floats
from .state import read_state, write_state
from .survey import Coder, Gather, survey
from .table import Table, take_rows

View = Literal["ordinal", "dense", "magnitudes"]
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


@dataclass(frozen=True)
class Encoding:
    """Turns a table into a matrix: `ordinal` for trees, and `dense` for everything else.

    Either may return the caller's own array, so treat the result as read-only.
    """

    names: list[Hashable] | None
    coders: list[Coder]
    imputation: Imputation | None = None

    @classmethod
    def learn(
        cls,
        X: TableLike,
        weight: np.ndarray | None = None,
        *,
        dense: bool = False,
        gather: Gather = lambda part: [part],
    ) -> "Encoding":
        """Learn from the rows of `X`; with `dense=True`, also the means that `dense` needs.

        On a cluster each worker passes its own rows, and `gather` returns every worker's argument
        in a fixed order. It is called three times, or four with `dense=True`.
        """
        table = Table(X)
        if weight is not None:
            if len(weight) != table.n_rows:
                raise ValueError(f"X has {table.n_rows} rows but there are {len(weight)} weights.")
            passes_through = table.names is None and _is_float(table.matrix) and not dense
            if not (passes_through and weight.any()) and not weight.all():
                X, weight = take_rows(X, weight > 0), weight[weight > 0]
                table = Table(X)
        encoding = cls(table.names, survey(table, weight, gather))
        return encoding.with_dense(X, weight, gather) if dense else encoding

    def with_dense(self, X: TableLike, weight: np.ndarray | None, gather: Gather) -> "Encoding":
        """This encoding, with the means that `dense` needs."""
        if self.imputation is not None:
            return self
        magnitudes = self._magnitudes(self._match(X))
        return replace(self, imputation=learn_imputation(magnitudes, weight, gather, self.labels))

    def with_rare_levels(self, X: TableLike) -> "Encoding":
        """This encoding, with the levels that are too rare for a code but not for a mean."""
        table, coders = self._match(X), list(self.coders)
        for j, coder in enumerate(coders):
            if isinstance(coder, Categories) and (column := self._column(table, j)) is not None:
                coders[j] = coder.with_rare(column)
        return replace(self, coders=coders)

    def ordinal(self, X: TableLike) -> Matrix:
        """Floats in the order of the values, codes 0..253 for categories, and NaN for missing."""
        if _is_float(X) and X.ndim == 2 and X.shape[1] == self._plain_width:
            return X
        table = self._match(X)
        if table.matrix is not None and self._plain_width:
            return as_floats(table.matrix)
        blocks = []
        for j, coder in enumerate(self.coders):
            column = self._column(table, j)
            if column is None:
                blocks.append(np.full((_n_ordinal(coder), table.n_rows), np.nan, np.float32))
            else:
                blocks.append(coder.ordinal(column))
        return np.vstack(blocks).T

    def dense(self, X: TableLike) -> np.ndarray:
        """Finite float64: means and indicators for missing numbers, and one-hot categories."""
        magnitudes = self._magnitudes(self._match(X))
        unchanged = len(self.dense_layout) == self._plain_width
        if unchanged and np.isfinite(magnitudes).all():
            return magnitudes
        refuse_infinity(np.isinf(magnitudes).any(axis=0), self.labels)
        return expand(magnitudes, self.dense_layout)

    def magnitudes(self, X: TableLike) -> np.ndarray:
        """A float64 column for each input column: a number, a place in `levels`, or NaN."""
        magnitudes = self._magnitudes(self._match(X))
        refuse_infinity(np.isinf(magnitudes).any(axis=0), self.labels)
        return magnitudes

    def numbers(self, X: TableLike) -> np.ndarray:
        """A float64 column for each input column, from which every view can be computed."""
        table = self._match(X)
        if table.matrix is not None and self._plain_width:
            return self._magnitudes(table)
        numbers = np.full((table.n_rows, self.n_features), np.nan)
        for j, coder in enumerate(self.coders):
            if (column := self._column(table, j)) is not None:
                numbers[:, j] = (
                    coder.position(column)
                    if isinstance(coder, Categories)
                    else coder.ordinal(column)
                )
        return numbers

    def values(self, X: TableLike, j: int) -> np.ndarray:
        """Input column j for display: numbers, dates, durations in days, or places in `levels`."""
        table, coder = self._match(X), self.coders[j]
        column = self._column(table, j)
        if column is None:
            return np.full(table.n_rows, np.nan)
        return column.values if coder.kind in (DATE, ZONED_DATE) else coder.magnitude(column)

    @property
    def n_features(self) -> int:
        return len(self.coders)

    def source(self, view: View) -> np.ndarray:
        return self.ordinal_source if view == "ordinal" else self.dense_source

    @cached_property
    def ordinal_source(self) -> np.ndarray:
        """The input column behind each column of `ordinal`."""
        return np.repeat(np.arange(self.n_features), [_n_ordinal(c) for c in self.coders])

    @cached_property
    def categorical(self) -> np.ndarray:
        """Which columns of `ordinal` hold codes that have no order."""
        unordered = [isinstance(c, Categories) and c.n_one_hot > 0 for c in self.coders]
        return np.array(unordered)[self.ordinal_source] & self.splittable

    @cached_property
    def splittable(self) -> np.ndarray:
        """Which columns of `ordinal` a tree may split: all but those of rare levels."""
        has_rare = np.array([isinstance(c, Categories) and bool(c.rare) for c in self.coders])
        is_last = np.diff(self.ordinal_source, append=self.n_features) > 0
        return ~(has_rare[self.ordinal_source] & is_last)

    @cached_property
    def dense_source(self) -> np.ndarray:
        """The input column behind each column of `dense`."""
        return np.array([output.source for output in self.dense_layout])

    @cached_property
    def dense_names(self) -> list[str]:
        """Such as `age`, `age is missing` and `city=Oslo`. An array's columns are x0, x1, ..."""
        names = self.names or [f"x{j}" for j in range(self.n_features)]
        return [f"{names[output.source]}{output.suffix}" for output in self.dense_layout]

    def to_state(self) -> dict[str, object]:
        """The encoding as values that JSON can hold."""
        return write_state(self.names, self.coders, self.imputation)

    @classmethod
    def from_state(cls, state: dict) -> "Encoding":
        """The inverse of `to_state`. Anything malformed raises ValueError."""
        return cls(*read_state(state))

    @cached_property
    def _plain_width(self) -> int | None:
        """The number of features, if all are numbers that need no more than a cast."""
        plain = Quantity()
        return self.n_features if all(coder == plain for coder in self.coders) else None

    @property
    def labels(self) -> list[Hashable]:
        return self.names or list(range(self.n_features))

    @cached_property
    def dense_layout(self) -> list[Output]:
        if self.imputation is None:
            raise ValueError("This encoding serves trees only. Learn it with dense=True.")
        return layout(self.coders, self.imputation)

    def _match(self, X: TableLike) -> Table:
        table = Table(X, self.names)
        if table.n_columns != self.n_features:
            raise ValueError(
                f"X has {table.n_columns} features, but fgboost is expecting {self.n_features} "
                "features as input. Pass the columns that the model was fitted on."
            )
        return table

    def _column(self, table: Table, j: int) -> Column | None:
        """Column j, checked against its kind at fit; None if it carries nothing."""
        coder = self.coders[j]
        if isinstance(coder, Categories) and not coder.levels:
            return None
        column = table.column(j)
        if column.is_empty():
            return None
        if coder.kind in (DATE, ZONED_DATE):
            column = column.as_dates()
        if coder.kind == CODE and column.kind == NUMBER:
            return column.as_categories()
        if column.kind != coder.kind and {column.kind, coder.kind} != {TEXT, CODE}:
            raise ValueError(
                f"Column {table.label(j)!r} held {coder.kind} when the model was fitted, "
                f"but now holds {column.kind}. Convert it to the type it had."
            )
        return column

    def _magnitudes(self, table: Table) -> np.ndarray:
        """One float64 column for each input column: its number, or the position of its level."""
        if table.matrix is not None and self._plain_width:
            return as_dense(table.matrix).astype(np.float64, copy=False)
        magnitudes = np.empty((table.n_rows, self.n_features), order="F")
        for j, coder in enumerate(self.coders):
            column = self._column(table, j)
            magnitudes[:, j] = np.nan if column is None else coder.magnitude(column)
        return magnitudes


def _is_float(X: object) -> TypeGuard[np.ndarray]:
    return type(X) is np.ndarray and X.dtype in _FLOATS


def _n_ordinal(coder: Coder) -> int:
    return coder.n_ordinal if isinstance(coder, Categories) else 1
