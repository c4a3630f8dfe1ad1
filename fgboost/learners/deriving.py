"""Choose the columns that a tree derives, from the first residuals that it is given.

A pilot, which is a short run of small trees, shows which columns matter. Formulas in those are
proposed, and a second pilot shows which of the formulas trees have a use for.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from ..tables import Encoding, Inputs
from ..tables.derived import (
    CALENDAR,
    FAMILIES,
    Formula,
    Kind,
    Operands,
    family_of,
    n_levels,
    operands_of,
)
from ..trees.forest import TreeModel
from .base import Fitter, LeastSquares
from .level_means import Blinds, level_means, shrinkage

MANY_LEVELS = 32  # beyond this, a column's means take the place of its codes
_MOST_PAIRED = 8  # columns
_MOST_KEPT = {"levels": 40, "calendar": 12, "arithmetic": 12}
_MOST_TARGETS = 4  # outputs whose means a column gets
_PILOT_TREES, _PILOT_RATE, _PILOT_ROWS = 24, 0.3, 10_000


class Proposal(NamedTuple):
    formula: Formula
    blind: np.ndarray | None = None  # what training rows get in place of its value
    is_needed: bool = False


def many_levelled(encoding: Encoding) -> list[int]:
    return [j for j, coder in enumerate(encoding.coders) if n_levels(coder) > MANY_LEVELS]


@dataclass(eq=False)
class Deriver:
    """Attributes:
    groups: Rows that must not learn from each other.
    plain: The ordinal columns that trees read as they are.
    may_pair: Whether a formula may read both these columns; for one column twice, at all.
    pilot: Makes a fitter for some rows, with these columns after the plain ones.
    """

    inputs: Inputs
    groups: np.ndarray | None
    problems: Sequence[LeastSquares]
    plain: np.ndarray
    may_pair: Callable[[int, int], bool]
    pilot: Callable[[np.ndarray, list[np.ndarray]], Fitter]

    def choose(self, families: Collection[str]) -> tuple[list[Formula], list[np.ndarray]]:
        """The formulas worth having, and their values on the training rows."""
        makers = {"levels": self._levels, "calendar": self._dates, "arithmetic": self._arithmetic}
        proposals = [p for family in FAMILIES if family in families for p in makers[family]()]
        if not proposals:
            return [], []
        n_rows = len(self.inputs)
        rows = np.arange(n_rows)
        if n_rows > _PILOT_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(n_rows, _PILOT_ROWS, replace=False))
        sample = Operands(self.inputs.take(rows))
        columns = [
            sample.evaluate(p.formula) if p.blind is None else p.blind[rows] for p in proposals
        ]
        gains = self._run_pilot(rows, columns)[0][len(self.plain) :]

        kept, room = [], dict(_MOST_KEPT)
        for place in np.argsort(-gains, kind="stable"):
            proposal, family = proposals[place], family_of(proposals[place].formula.kind)
            if proposal.is_needed or (gains[place] > 0 and room[family] > 0):
                room[family] -= 1
                kept.append(proposal)
        values = [self._operands.evaluate(p.formula) if p.blind is None else p.blind for p in kept]
        return [proposal.formula for proposal in kept], values

    def _arithmetic(self) -> Iterator[Proposal]:
        spread = {j: _spread(self._operands[j]) for j in self._ranked("arithmetic")[:_MOST_PAIRED]}
        for a, b in combinations([j for j in spread if 0 < spread[j] < np.inf], 2):
            if self.may_pair(a, b):
                scale = spread[a] / spread[b]
                # Columns of a like spread may share a unit, and then the plain difference counts.
                factors = {scale, -scale, -1.0} if 1 / 4 < scale < 4 else {scale, -scale}
                for factor in sorted(factors):
                    yield Proposal(Formula(Kind.SUM, a, b, factor))
                yield Proposal(Formula(Kind.RATIO, a, b))

    def _dates(self) -> Iterator[Proposal]:
        for j in self._ranked("calendar"):
            yield from (Proposal(Formula(part, j, j)) for part in CALENDAR)

    def _levels(self) -> Iterator[Proposal]:
        ranked, many = self._ranked("levels"), many_levelled(self.inputs.encoding)
        wide = [j for j in ranked if j in many]
        for j in wide:
            # What the other columns leave unexplained shows a level's own effect more sharply.
            yield from self._lookups(j, j, self._targets, is_needed=True)
            if len(self.plain) > len(ranked) - len(wide):
                yield from self._lookups(j, j, self._first_pilot[1], with_count=False)
        paired = list(dict.fromkeys(wide + ranked))[:_MOST_PAIRED]
        for a, b in combinations(paired, 2):
            if self.may_pair(a, b):
                yield from self._lookups(a, b, self._targets)

    def _lookups(
        self,
        first: int,
        second: int,
        targets: list[tuple[np.ndarray, np.ndarray]],
        is_needed: bool = False,
        with_count: bool = True,
    ) -> Iterator[Proposal]:
        keys, level, counts = np.unique(
            self._operands.keys(first, second), return_inverse=True, return_counts=True
        )
        lookup = Formula(Kind.LOOKUP, first, second, 0.0, keys)
        if with_count:  # of the other rows, since a new row does not count itself either
            yield Proposal(lookup._replace(values=1.0 * counts), counts[level] - 1.0)
        penalties = [shrinkage(level, *target) for target in targets]
        for k in np.argsort(penalties, kind="stable")[: None if is_needed else _MOST_TARGETS]:
            residual, weight = targets[k]
            means, blind = level_means(level, residual, weight, penalties[k], self._blinds)
            yield Proposal(lookup._replace(values=means), blind, is_needed)

    def _ranked(self, family: str) -> list[int]:
        """The columns that this family may read, those that trees gain most from first."""
        encoding = self.inputs.encoding
        columns = [j for j in operands_of(family, encoding) if self.may_pair(j, j)]
        if len(columns) < 2 or not len(self.plain):
            return columns
        source = encoding.ordinal_source[self.plain]
        gains = np.bincount(source, self._first_pilot[0], encoding.n_features)
        return sorted(columns, key=lambda j: -gains[j])

    def _run_pilot(
        self, rows: np.ndarray, columns: list[np.ndarray]
    ) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Boost least squares. Returns each column's gain, and the targets that remain."""
        fitter, gains = self.pilot(rows, columns), np.zeros(len(self.plain) + len(columns))
        remaining = [(residual[rows], weight[rows]) for residual, weight in self._targets]
        for seed in range(max(2, int(_PILOT_TREES / len(remaining) ** 0.5))):
            for residual, weight in remaining:
                fit = fitter.fit(LeastSquares(residual, weight, 1.0, None, seed))
                residual -= _PILOT_RATE * weight * fit.values
                nodes = cast(TreeModel, fit.model).nodes
                gains += np.bincount(nodes["feature"], nodes["gain"], len(gains))
        return gains, remaining

    @cached_property
    def _first_pilot(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        return self._run_pilot(np.arange(len(self.inputs)), [])

    @cached_property
    def _targets(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each output's residuals and weights, in units of a typical row."""
        ones = np.ones(len(self.inputs))
        return [
            (p.residual / p.row_weight, ones if p.weight is None else p.weight / p.row_weight)
            for p in self.problems
        ]

    @cached_property
    def _operands(self) -> Operands:
        return Operands(self.inputs)

    @cached_property
    def _blinds(self) -> Blinds:
        return Blinds.of(len(self.inputs), self.groups, self.inputs.times())


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        return float(finite.std()) if len(finite) else 0.0
