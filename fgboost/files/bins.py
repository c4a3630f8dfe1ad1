"""The bins of trees as flat arrays, with the formulas of the columns that they derive."""

import numpy as np

from ..tables import Encoding
from ..tables.derived import Derived, Formula, Kind, family_of, operands_of
from ..trees.bins import Bins
from .container import Arrays, checked, indices, require, spans


def bins_to_arrays(all_bins: list[Bins]) -> Arrays:
    arrays = {
        "bins.size": np.array([bins.n_features for bins in all_bins]),
        "edges.size": np.concatenate([np.diff(bins.starts) for bins in all_bins]),
        "edges.values": np.concatenate([bins.edges for bins in all_bins]),
    }
    formulas = [f for bins in all_bins if bins.derived for f in bins.derived.formulas]
    if not formulas:
        return arrays
    return arrays | {
        "derived.kind": np.array([formula.kind for formula in formulas], int),
        "derived.first": np.array([formula.first for formula in formulas]),
        "derived.second": np.array([formula.second for formula in formulas]),
        "derived.factor": np.array([formula.factor for formula in formulas], float),
        "derived.size": np.array([len(formula.keys) for formula in formulas]),
        "derived.keys": np.concatenate([formula.keys for formula in formulas]),
        "derived.values": np.concatenate([formula.values for formula in formulas]),
    }


def bins_from_arrays(arrays: Arrays, encoding: Encoding) -> list[Bins]:
    n_plain = len(encoding.ordinal_source)
    arrays = arrays | (_unpadded(arrays, n_plain) if "edges" in arrays else {})
    counts, values = (
        indices(arrays, "edges.size", None, 255),
        checked(arrays, "edges.values", "f", None),
    )
    edges = [values[span] for span in spans(arrays, "edges.size", None, len(values), smallest=0)]
    owner = np.repeat(np.arange(len(counts)), counts)
    require((values[1:] >= values[:-1]) | (np.diff(owner) > 0), "the order of the bin edges")
    formulas = _formulas(arrays, encoding) if "derived.kind" in arrays else ()
    owned = spans(arrays, "bins.size", None, len(edges), smallest=n_plain)
    require(len(edges) == n_plain * len(owned) + len(formulas), "the number of formulas")
    all_bins = []
    for span in owned:
        count = len(edges[span]) - n_plain
        own, formulas = formulas[:count], formulas[count:]
        all_bins.append(Bins.of(edges[span], Derived(encoding, own) if own else None))
    return all_bins


def _unpadded(arrays: Arrays, n_plain: int) -> Arrays:
    """Version 1 filled each feature's edges up to 256 with infinity."""
    padded = checked(arrays, "edges", "f", None, n_plain, 256)
    require(padded[..., 1:] >= padded[..., :-1], "the order of the bin edges")
    return {
        "bins.size": np.full(len(padded), n_plain),
        "edges.size": (padded < np.inf).sum(axis=2).ravel(),
        "edges.values": padded[padded < np.inf],
    }


def _formulas(arrays: Arrays, encoding: Encoding) -> tuple[Formula, ...]:
    kinds = indices(arrays, "derived.kind", None, len(Kind))
    first, second = (
        indices(arrays, f"derived.{name}", len(kinds), encoding.n_features).tolist()
        for name in ("first", "second")
    )
    factors = checked(arrays, "derived.factor", "f", len(kinds)).tolist()
    keys = checked(arrays, "derived.keys", "i", None)
    values = checked(arrays, "derived.values", "f", len(keys))
    owned = spans(arrays, "derived.size", len(kinds), len(keys), smallest=0)
    formulas = tuple(
        Formula(Kind(kind), a, b, factor, keys[span], values[span])
        for kind, a, b, factor, span in zip(kinds, first, second, factors, owned, strict=True)
    )
    for kind, a, b, _, own_keys, _ in formulas:
        require(np.isin([a, b], operands_of(family_of(kind), encoding)), "a formula's column")
        require((len(own_keys) > 0) == (kind == Kind.LOOKUP), "the size of a formula")
        require(own_keys[1:] > own_keys[:-1], "the order of derived.keys")
    return formulas
