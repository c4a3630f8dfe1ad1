"""From the user's names for columns to their positions, and to the columns of a view."""

from collections.abc import Collection, Hashable, Mapping
from difflib import get_close_matches

import numpy as np

from ..tables import Encoding, View

Features = Collection[Hashable]


def positions(setting: str, given: Features, encoding: Encoding) -> list[int]:
    """Where these columns stand in X. A number that is also a column's name means that column."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Collection):
        raise ValueError(f"{setting} must be a list of names or positions, not {given!r}.")
    known: dict[Hashable, int] = {place: place for place in range(encoding.n_features)}
    known |= {name: place for place, name in enumerate(encoding.names or ())}
    for name in given:
        if isinstance(name, bool | np.bool_):  # it would pass for position 0 or 1
            raise ValueError(f"{setting} takes names or positions. For a mask, use np.flatnonzero.")
        if not isinstance(name, Hashable) or name not in known:
            hint = _hint(name, encoding)
            raise ValueError(f"{setting} names {name!r}, which is not a column of X. {hint}")
    return [known[name] for name in given]


def columns_of(features: Features | None, encoding: Encoding, view: View) -> np.ndarray:
    """The columns of a view that stand for these features, ascending. None is all."""
    source = encoding.source(view)
    is_usable = encoding.splittable if view == "ordinal" else np.ones(len(source), bool)
    if features is None:
        return np.flatnonzero(is_usable)
    if not (chosen := positions("features", features, encoding)):
        raise ValueError("features is empty. List at least one column, or pass None for all.")
    return np.flatnonzero(np.isin(source, chosen) & is_usable)


def _hint(name: object, encoding: Encoding) -> str:
    if close := get_close_matches(str(name), map(str, encoding.names or ()), 1):
        return f"Did you mean {close[0]!r}?"
    places = f"a position from 0 to {encoding.n_features - 1}"
    return f"Give a name or {places}." if encoding.names else f"X has no names, so give {places}."
