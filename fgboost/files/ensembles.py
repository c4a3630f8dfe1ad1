"""An ensemble as flat arrays. Kernels trust their indices, so reading checks every one."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..learners.linear import LinearModel
from ..learners.spline import SplineModel
from ..model.ensemble import Ensemble, Round, Term
from ..tables import Encoding, View
from ..trees.forest import TreeModel
from ..trees.workspace import MAX_LEAVES, NODE
from .bins import bins_from_arrays, bins_to_arrays
from .container import Arrays, checked, indices, require, spans

T = TypeVar("T")
_NODE_FIELDS = ("left", "feature", "threshold", "depth", "gain", "weight", "cover")


def ensemble_to_arrays(ensemble: Ensemble) -> Arrays:
    terms = ensemble.terms
    for term in terms:
        if type(term.model) not in _KINDS:
            raise TypeError(
                f"The learner {type(term.model).__name__} cannot go into a model file, which holds "
                "no code. Use pickle or joblib.dump for this model."
            )
    arrays = {
        "start": ensemble.start,
        "axes": ensemble.axes,
        "round.size": np.array([len(round_.terms) for round_ in ensemble.rounds], int),
        "round.shift": np.reshape(
            [r.shift + 0 * ensemble.start for r in ensemble.rounds], (-1, len(ensemble.start))
        ),
        "term.kind": np.array([list(_KINDS).index(type(term.model)) for term in terms], int),
        "term.axis": np.array([term.axis for term in terms], int),
        "term.scale": np.array([term.scale for term in terms], float),
        "term.gain": np.nan_to_num(np.array([term.gain for term in terms], float)),
    }
    for kind, (_, pack, _) in _KINDS.items():
        if models := [term.model for term in terms if type(term.model) is kind]:
            arrays |= pack(models)
    return arrays


def ensemble_from_arrays(arrays: Arrays, n_outputs: int, encoding: Encoding) -> Ensemble:
    axes = checked(arrays, "axes", "f", None, n_outputs)
    kinds = indices(arrays, "term.kind", None, len(_KINDS))
    axis = indices(arrays, "term.axis", len(kinds), len(axes))
    models, views = {}, [view for view, *_ in _KINDS.values()]
    for number, (_, _, unpack) in enumerate(_KINDS.values()):
        if count := np.count_nonzero(kinds == number):
            models[number] = iter(unpack(arrays, count, encoding))
    scales = checked(arrays, "term.scale", "f", len(kinds))
    gains = checked({"term.gain": np.zeros(len(kinds))} | arrays, "term.gain", "f", len(kinds))
    columns = (column.tolist() for column in (kinds, scales, axis, gains))
    terms = [
        Term(next(models[kind]), scale, along, views[kind], gain)
        for kind, scale, along, gain in zip(*columns, strict=True)
    ]
    widths = [n_outputs] * (arrays["round.shift"].ndim == 2)  # version 1 had one for all outputs
    shifts = list(checked(arrays, "round.shift", "f", None, *widths))
    owned = spans(arrays, "round.size", len(shifts), len(terms), smallest=1)
    rounds = tuple(
        Round(tuple(terms[span]), shift) for span, shift in zip(owned, shifts, strict=True)
    )
    return Ensemble(checked(arrays, "start", "f", n_outputs), axes, rounds)


def _shared(owned: list[T]) -> tuple[list[T], np.ndarray]:
    """The distinct objects, and each entry's place in them."""
    distinct = {id(entry): entry for entry in owned}
    place = {key: number for number, key in enumerate(distinct)}
    return list(distinct.values()), np.array([place[id(entry)] for entry in owned])


def _pack_trees(trees: list[TreeModel]) -> Arrays:
    bins, which = _shared([tree.bins for tree in trees])
    shapes, shape_of = _shared([tree.nodes for tree in trees])
    nodes = np.concatenate([shape.view(np.uint8) for shape in shapes]).view(NODE)
    return {
        **bins_to_arrays(bins),
        "tree.edges": which,
        "tree.shape": shape_of,
        "tree.size": np.array(list(map(len, shapes))),
        "node.value": np.concatenate([tree.values for tree in trees]),
        **{f"node.{name}": nodes[name] for name in _NODE_FIELDS},
        "node.missing_right": (nodes["goes_right"][:, 0] & 1).astype(np.int8),
        "node.categories": nodes["goes_right"][nodes["threshold"] < 0],
    }


def _unpack_trees(arrays: Arrays, count: int, encoding: Encoding) -> list[TreeModel]:
    bins = bins_from_arrays(arrays, encoding)
    # In version 1, each tree had its own nodes, and they had no cover.
    arrays = {"tree.shape": np.arange(count), "node.cover": arrays["node.weight"]} | arrays
    n_nodes = len(checked(arrays, "node.left", "i", None))
    owned = spans(arrays, "tree.size", None, n_nodes, smallest=1)
    nodes = _unpack_nodes(arrays, n_nodes, max((entry.n_features for entry in bins), default=0))

    left, sizes = arrays["node.left"], arrays["tree.size"]
    roots = np.cumsum(sizes) - sizes
    place = np.arange(len(nodes)) - np.repeat(roots, sizes)
    has_children = (left > place) & (left < np.repeat(sizes, sizes) - 1) & (left % 2 == 1)
    require((left == 0) | has_children, "a child index")  # so every walk ends, inside its tree
    require(2 * np.add.reduceat(has_children, roots, dtype=int) + 1 == sizes, "the shape of a tree")
    n_parents = np.bincount((left + np.repeat(roots, sizes))[has_children])
    require(n_parents <= 1, "a child with two parents")
    require(sizes < 2 * MAX_LEAVES, "the size of a tree")
    which = indices(arrays, "tree.edges", count, len(bins))
    shape_of, shapes = indices(arrays, "tree.shape", count, len(owned)), [nodes[s] for s in owned]
    widths = np.array([entry.n_features for entry in bins])
    highest = np.maximum.reduceat(nodes["feature"], roots)
    require(highest[shape_of] < widths[which], "an index in node.feature")
    ends = np.cumsum(sizes[shape_of])
    values = np.split(checked(arrays, "node.value", "f", ends[-1]), ends[:-1])
    return [
        TreeModel(bins[entry], shapes[shape], own)
        for entry, shape, own in zip(which, shape_of, values, strict=True)
    ]


def _unpack_nodes(arrays: Arrays, count: int, n_columns: int) -> np.ndarray:
    nodes = np.zeros(count, NODE)
    for name in _NODE_FIELDS:
        nodes[name] = checked(arrays, f"node.{name}", nodes[name].dtype.kind, count)
    indices(arrays, "node.feature", count, n_columns)
    threshold, sides = arrays["node.threshold"], nodes["goes_right"]
    require((threshold >= -1) & (threshold <= 255), "a threshold")
    codes_above = np.packbits(np.arange(256) > np.arange(256)[:, None], axis=1, bitorder="little")
    sides[:] = codes_above.view("<u8")[np.where(nodes["left"] > 0, threshold, 255)]
    sides[:, 0] |= indices(arrays, "node.missing_right", count, 2).astype(np.uint64)
    sides[threshold < 0] = checked(arrays, "node.categories", "u", int(np.sum(threshold < 0)), 4)
    return nodes


def _pack_linear(models: list[LinearModel]) -> Arrays:
    spreads, which = _shared([model.spreads for model in models])
    return {
        "spreads": np.array(spreads),
        "means": np.array(
            [models[first].means for first in np.unique(which, return_index=True)[1]]
        ),
        "linear.spreads": which,
        "linear.size": np.array([len(model.features) for model in models]),
        "linear.features": np.concatenate([model.features for model in models]),
        "linear.slopes": np.concatenate([model.slopes for model in models]),
        "linear.intercept": np.array([model.intercept for model in models]),
    }


def _unpack_linear(arrays: Arrays, count: int, encoding: Encoding) -> list[LinearModel]:
    n_columns = len(encoding.dense_source)
    spreads = list(checked(arrays, "spreads", "f", None, n_columns))
    arrays = {"means": np.zeros((len(spreads), n_columns))} | arrays
    means = list(checked(arrays, "means", "f", len(spreads), n_columns))
    which = indices(arrays, "linear.spreads", count, len(spreads))
    features = indices(arrays, "linear.features", None, n_columns)
    slopes = checked(arrays, "linear.slopes", "f", len(features))
    owned = spans(arrays, "linear.size", count, len(features), smallest=0)
    owner = np.repeat(np.arange(count), arrays["linear.size"])
    require((np.diff(features) > 0) | (np.diff(owner) > 0), "the order of linear.features")
    intercepts = checked(arrays, "linear.intercept", "f", count).tolist()
    return [
        LinearModel(means[entry], spreads[entry], features[span], slopes[span], intercept)
        for entry, span, intercept in zip(which, owned, intercepts, strict=True)
    ]


def _pack_splines(models: list[SplineModel]) -> Arrays:
    return {
        "spline.feature": np.array([model.feature for model in models]),
        "spline.range": np.array([(model.low, model.high) for model in models]),
        "spline.mean": np.array([model.mean for model in models]),
        "spline.size": np.array([len(model.coef) for model in models]),
        "spline.coef": np.concatenate([model.coef for model in models]),
    }


def _unpack_splines(arrays: Arrays, count: int, encoding: Encoding) -> list[SplineModel]:
    features = indices(arrays, "spline.feature", count, len(encoding.dense_source)).tolist()
    ranges = checked(arrays, "spline.range", "f", count, 2).tolist()
    require([-np.inf < low <= high < np.inf for low, high in ranges], "the range of a spline")
    coef = checked(arrays, "spline.coef", "f", None)
    owned = spans(arrays, "spline.size", count, len(coef), smallest=4)
    means = checked({"spline.mean": np.zeros(count)} | arrays, "spline.mean", "f", count).tolist()
    return [
        SplineModel(feature, low, high, coef[span], mean)
        for feature, (low, high), span, mean in zip(features, ranges, owned, means, strict=True)
    ]


# A kind's position here is its number in the file.
_KINDS: dict[type, tuple[View, Callable, Callable]] = {
    TreeModel: ("ordinal", _pack_trees, _unpack_trees),
    LinearModel: ("dense", _pack_linear, _unpack_linear),
    SplineModel: ("dense", _pack_splines, _unpack_splines),
}
