"""Decide how to encode each column, from summaries that workers exchange.

Every decision is taken from gathered summaries alone, so all workers agree, errors included.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from .categories import Categories, choose_levels, count_levels, propose_levels, tally
from .column import CODE, EMPTY, NUMBER, TEXT, Column
from .grammar import are_dates, are_measurements, read_dates, sample_labels, worst_value
from .quantities import Quantity, choose_knots, exceeds_float, needs_nanoseconds, propose_knots
from .table import Table

T = TypeVar("T")
Coder = Quantity | Categories
_plain = cache(Quantity)  # one for all the columns of a wide table


class Gather(Protocol):
    def __call__(self, part: T, /) -> list[T]: ...


class Profile(NamedTuple):
    """What a first look at a column shows."""

    kind: str
    large: bool = False
    nanoseconds: bool = False
    declared: bool = False
    order: tuple[str, ...] = ()

    @property
    def unit(self) -> str:
        return "ns" if self.nanoseconds else "us"


@dataclass(frozen=True)
class Overview:
    """What a first look at one worker's rows shows."""

    names: list[Hashable] | None
    profiles: list[Profile]
    n_rows: int
    total_weight: float
    whole_weights: bool


def survey(table: Table, weight: np.ndarray | None, gather: Gather) -> list[Coder]:
    """One coder for each column, in three exchanges: kinds, proposals, and counts of levels."""
    overviews: list[Overview] = gather(_overview(table, weight))
    profiles = _agree(table, overviews)
    # Whole weights stand for repeated rows. Other weights say nothing about how often a level
    # was seen, so each row then counts once.
    repeated = all(part.whole_weights for part in overviews)
    n_rows = sum(part.total_weight if repeated else part.n_rows for part in overviews)

    labelled = [j for j, p in enumerate(profiles) if p.kind in (TEXT, CODE) and not p.order]
    large = [j for j, p in enumerate(profiles) if p.large or p.nanoseconds]
    columns = {j: _local_column(table, j) for j in labelled}
    columns |= {j: _local_column(table, j).as_dates() for j in large}
    counts = {j: count_levels(columns[j], weight if repeated else None) for j in labelled}
    local_knots = {j: propose_knots(columns[j], profiles[j].unit) for j in large}
    local_levels = {j: _propose(columns[j], counts[j], profiles[j]) for j in labelled}
    all_knots, proposals = zip(*gather((local_knots, local_levels)), strict=True)

    tallies = {}
    for j in labelled:
        sample = sorted({label for part in proposals for label in part[j].sample})
        _refuse_measurements(table.label(j), sample, n_rows)
        proposed = {level for part in proposals for level in part[j].levels}
        tallies[j] = tally(columns[j], counts[j], proposed)
    all_tallies = gather(tallies)

    def coder(j: int, profile: Profile) -> Coder:
        if profile.kind == EMPTY or profile.order:
            return Categories(profile.kind, profile.order, ordered=bool(profile.order))
        if j in tallies:
            total = sum((part[j] for part in all_tallies), Counter[str]())
            return choose_levels(profile.kind, total, n_rows)
        if j in columns:
            return Quantity(
                profile.kind, profile.unit, choose_knots([part[j] for part in all_knots])
            )
        return _plain(profile.kind)

    return [coder(j, profile) for j, profile in enumerate(profiles)]


class Proposal(NamedTuple):
    levels: list[str]
    sample: list[str]


def _overview(table: Table, weight: np.ndarray | None) -> Overview:
    is_array = table.matrix is not None and table.names is None and table.n_rows > 0
    if is_array and table.matrix is not None and not exceeds_float(table.matrix):
        profiles = [Profile(NUMBER)] * table.n_columns  # floats are not even looked at
    else:
        profiles = [_profile(table.column(j)) for j in range(table.n_columns)]
    total = table.n_rows if weight is None else float(weight.sum())
    whole = weight is None or bool((weight == np.floor(weight)).all())
    return Overview(table.names, profiles, table.n_rows, total, whole)


def _profile(column: Column) -> Profile:
    if column.is_empty():
        return Profile(EMPTY)
    column = column if column.declared else column.as_dates()
    if column.kind in (TEXT, CODE):
        order = tuple(column.levels) if column.ordered else ()
        return Profile(column.kind, declared=column.declared, order=order)
    return Profile(column.kind, exceeds_float(column.present()), needs_nanoseconds(column))


def _agree(table: Table, overviews: list[Overview]) -> list[Profile]:
    if len({(len(part.profiles), tuple(part.names or ())) for part in overviews}) > 1:
        raise ValueError("The parts of X differ in their columns. Give them all the same ones.")
    if not any(part.n_rows for part in overviews):
        raise ValueError(
            f"X has 0 sample(s) (shape=(0, {table.n_columns})) while a minimum of 1 is required. "
            "Pass at least one row whose weight is not zero."
        )
    merged = []
    for j, views in enumerate(zip(*(part.profiles for part in overviews), strict=True)):
        seen = {view for view in views if view.kind != EMPTY} or {Profile(EMPTY)}
        if len(seen) > 1:
            kinds, large, nanoseconds, declared, orders = map(set, zip(*seen, strict=True))
            if len(kinds) > 1 or len(orders) > 1:
                raise ValueError(
                    f"Column {table.label(j)!r} differs in type between the parts of X "
                    f"({', '.join(sorted(kinds))}). Give it the same dtype in all of them."
                )
            seen = {Profile(kinds.pop(), any(large), any(nanoseconds), any(declared), orders.pop())}
        merged.append(seen.pop())
    return merged


def _local_column(table: Table, j: int) -> Column:
    """A worker that holds no values cannot know the column's type, and contributes nothing."""
    column = table.column(j)
    return Column(EMPTY, np.empty(0, np.int64)) if column.is_empty() else column


def _propose(column: Column, counts: np.ndarray, profile: Profile) -> Proposal:
    sample = [] if profile.declared else sample_labels(column.levels)
    return Proposal(propose_levels(column, counts), sample)


def _refuse_measurements(name: Hashable, sample: list[str], n_rows: float) -> None:
    if are_measurements(sample, n_rows):
        raise ValueError(
            f"Column {name!r} looks like numbers but holds text, such as {worst_value(sample)!r}. "
            "Convert it to numbers (read_csv has decimal=, thousands= and na_values=), "
            "or give it a categorical dtype if these are labels."
        )
    if are_dates(sample):
        odd = sample[read_dates(sample).isna().argmax()]
        raise ValueError(
            f"Column {name!r} looks like dates, but {odd!r} is not one in the form 2024-12-31. "
            "Convert it with pd.to_datetime, or give it a categorical dtype if these are labels."
        )
