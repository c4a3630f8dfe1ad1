"""The views of a table, computed from `encode(X)` in operations that JAX and ONNX both have."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ..model.flat import FlatModel
from ..tables import Encoding
from ..tables.categories import CODES_PER_COLUMN, Categories
from ..tables.column import NUMBER
from ..tables.derived import LEVEL_BITS, Array, Formula, Kind, calendar, ratio
from ..tables.quantities import TICKS_PER_DAY, Quantity
from ..trees.bins import Bins


def shared_encoding(model: FlatModel, encoding: Encoding) -> Encoding:
    """With every label that any piece knows, since a blend's members saw different rows."""
    others = {id(piece.encoding): piece.encoding for piece in model.pieces}.values()
    coders = list(encoding.coders)
    for j, coder in enumerate(coders):
        if isinstance(coder, Categories):
            every = [coder, *(other.coders[j] for other in others)]
            labels = list(dict.fromkeys(label for each in every for label in labels_of(each)))
            coders[j] = replace(coder, rare=tuple(labels[len(coder.levels) :]))
    return replace(encoding, coders=coders)


def labels_of(coder: Categories | Quantity) -> tuple[str, ...]:
    return coder.levels + coder.rare if isinstance(coder, Categories) else ()


def take(table: np.ndarray, index: Array) -> Array:
    return index.__array_namespace__().asarray(table)[index]


class Views:
    """`X` is in the `shared` encoding, and the views are those of `encoding`."""

    def __init__(self, X: Array, shared: Encoding, encoding: Encoding) -> None:
        self.X, self.shared, self.encoding, self.xp = X, shared, encoding, X.__array_namespace__()

    def magnitudes(self, columns: Sequence[int]) -> Array:
        """As `Encoding.magnitudes`."""
        special = {}
        for place, j in enumerate(columns):
            coder = self.encoding.coders[j]
            if isinstance(coder, Categories):
                special[place] = self._within(j, 0, len(coder.levels))
            elif self.shared.coders[j] != Quantity():
                special[place] = self._magnitude(j)
        return self._columns(columns, special)

    def dense(self, features: Sequence[int]) -> Array:
        """These columns of `Encoding.dense`."""
        xp, outputs = self.xp, [self.encoding.dense_layout[feature] for feature in features]
        columns, place = np.unique([output.source for output in outputs], return_inverse=True)
        values = self.magnitudes(columns.tolist())[:, place]
        levels, fills = np.array([(output.level, output.fill) for output in outputs], float).T
        is_missing = xp.isnan(values)
        flags = xp.where(
            np.isnan(levels),
            is_missing.astype(values.dtype),
            (values == levels).astype(values.dtype),
        )
        return xp.where(np.isnan(fills), flags, xp.where(is_missing, np.nan_to_num(fills), values))

    def features(self, bins: Bins, features: np.ndarray) -> Array:
        """These columns of `Encoding.ordinal`, followed by those that `bins` derive."""
        source, special = self.encoding.ordinal_source, {}
        columns = bins.sources(self.encoding)[0, features].tolist()
        for place, (feature, j) in enumerate(zip(features, columns, strict=True)):
            if bins.derived and feature >= len(source):
                special[place] = self._derive(bins.derived.formulas[feature - len(source)])
            elif isinstance(coder := self.encoding.coders[j], Categories):
                size = len(coder.levels) if coder.ordered else CODES_PER_COLUMN
                first = size * (feature - int(source.searchsorted(j)))
                special[place] = self._within(j, first, min(first + size, len(coder.levels)))
        return self._columns(columns, special)

    def _columns(self, columns: Sequence[int], special: dict[int, Array]) -> Array:
        """These columns of X, with others in some places."""
        plain = self.X[:, np.array(columns, int)]
        if not special:
            return plain
        order = np.arange(len(columns))
        order[list(special)] = len(columns) + np.arange(len(special))
        return self.xp.hstack([plain, *(column[:, None] for column in special.values())])[:, order]

    def _by_label(self, j: int, values: dict[str, int], otherwise: float) -> Array:
        labels, column = labels_of(self.shared.coders[j]), self.X[:, j]
        is_known = (column >= 0) & (column < len(labels))
        table = np.array([*(values.get(label, otherwise) for label in labels), otherwise], float)
        return take(table, self.xp.where(is_known, column, len(labels)).astype(np.int32))

    def _within(self, j: int, first: int, stop: int) -> Array:
        levels = cast(Categories, self.encoding.coders[j]).levels[first:stop]
        return self._by_label(j, {label: place for place, label in enumerate(levels)}, np.nan)

    def _magnitude(self, j: int) -> Array:
        xp, coder, values = self.xp, cast(Quantity, self.shared.coders[j]), self.X[:, j]
        if coder.knots:
            knots = np.array(coder.knots, float)
            place = xp.clip(xp.floor(xp.nan_to_num(values)), 0, len(knots) - 1)
            index, beyond = place.astype(np.int32), values - place
            gaps = xp.where(values < 0, 1, take(np.append(np.diff(knots), 1), index))
            values = take(knots, index) + beyond * gaps
        if coder.kind == NUMBER:
            return values
        # XLA multiplies by a constant divisor's reciprocal, which can miss midnight by a hair.
        return values / xp.where(xp.isnan(values), 1, float(TICKS_PER_DAY[coder.unit]))

    def _derive(self, formula: Formula) -> Array:
        if formula.kind == Kind.LOOKUP:
            return self._look_up(formula)
        if formula.kind not in (Kind.SUM, Kind.RATIO):
            return calendar(formula.kind, self._magnitude(formula.first))
        first, second = (
            self._within(j, 0, len(labels))
            if (labels := labels_of(self.encoding.coders[j]))
            else self.X[:, j]
            for j in (formula.first, formula.second)
        )
        if formula.kind == Kind.RATIO:
            return ratio(first, second)
        # XLA would fuse the product into the sum, and round a value on a threshold differently.
        return first + self.xp.where(self.xp.isnan(first), first, formula.factor * second)

    def _look_up(self, formula: Formula) -> Array:
        """A binary search among the keys that begin with the first level."""

        def level(j: int) -> Array:
            coder = cast(Categories, self.encoding.coders[j])
            after = 1 + CODES_PER_COLUMN * (coder.n_ordinal - 1)
            numbers = {label: number for number, label in enumerate(coder.levels, 1)}
            numbers |= {label: number for number, label in enumerate(coder.rare, after)}
            return self._by_label(j, numbers, 0).astype(np.int32)

        xp, first, second = self.xp, level(formula.first), level(formula.second)
        firsts, seconds = (a.astype(np.int32) for a in np.divmod(formula.keys, 1 << LEVEL_BITS))
        starts = firsts.searchsorted(np.arange(firsts[-1] + 3)).astype(np.int32)
        first = xp.clip(first, 0, len(starts) - 2)
        place, stop = take(starts, first), take(starts, first + 1)
        seconds, values = np.append(seconds, np.int32(-1)), np.append(formula.values, 0)
        for bit in reversed(range(int(np.diff(starts).max() - 1).bit_length())):
            later = xp.clip(place + (1 << bit), 0, len(firsts))
            place = xp.where((later < stop) & (take(seconds, later) <= second), later, place)
        return xp.where((place < stop) & (take(seconds, place) == second), take(values, place), 0)
