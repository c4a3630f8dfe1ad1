"""An ensemble as flat arrays. Kernels trust their indices, so reading checks every one."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..learners.linear import LinearModel
from ..learners.spline import SplineModel
from ..model import Ensemble, Round, Term
from ..trees.bins import Bins
from ..trees.forest import TreeModel
from ..trees.workspace import NODE
from .container import Arrays, checked, require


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
        "round.shift": np.array([round_.shift for round_ in ensemble.rounds], float),
        "term.kind": np.array([list(_KINDS).index(type(term.model)) for term in terms], int),
        "term.axis": np.array([term.axis for term in terms], int),
        "term.scale": np.array([term.scale for term in terms], float),
    }
    for kind, (pack, _) in _KINDS.items():
        if models := [term.model for term in terms if type(term.model) is kind]:
            arrays |= pack(models)
    return arrays


def ensemble_from_arrays(arrays: Arrays, n_outputs: int, n_columns: int) -> Ensemble:
    axes, kinds = (
        checked(arrays, "axes", "f", None, n_outputs),
        checked(arrays, "term.kind", "i", None),
    )
    axis = _indices(arrays, "term.axis", len(kinds), len(axes))
    _indices(arrays, "term.kind", len(kinds), len(_KINDS))
    models = {}
    for number, (_, unpack) in enumerate(_KINDS.values()):
        if count := np.count_nonzero(kinds == number):
            models[number] = iter(unpack(arrays, count, n_columns))
    scales = checked(arrays, "term.scale", "f", len(kinds))
    terms = [
        Term(next(models[kind]), scale, own)
        for kind, scale, own in zip(kinds.tolist(), scales.tolist(), axis.tolist(), strict=True)
    ]
    shifts = checked(arrays, "round.shift", "f", None).tolist()
    spans = _spans(arrays, "round.size", len(shifts), len(terms), smallest=1)
    rounds = tuple(
        Round(tuple(terms[span]), shift) for span, shift in zip(spans, shifts, strict=True)
    )
    return Ensemble(checked(arrays, "start", "f", n_outputs), axes, rounds)


def _indices(arrays: Arrays, name: str, length: int | None, limit: int) -> np.ndarray:
    indices = checked(arrays, name, "i", length)
    require((indices >= 0) & (indices < limit), f"an index in {name}")
    return indices


def _spans(arrays: Arrays, name: str, count: int, total: int, smallest: int) -> list[slice]:
    sizes = _indices(arrays, name, count, total + 1)
    require(sizes.sum() == total and (sizes >= smallest).all(), f"the array {name}")
    return [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]


def _pack_trees(trees: list[TreeModel]) -> Arrays:
    bins = list(dict.fromkeys(tree.bins for tree in trees))
    nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees]).view(NODE)
    return {
        "edges": np.array([own.edges for own in bins]),
        "tree.edges": np.array([bins.index(tree.bins) for tree in trees]),
        "tree.size": np.array([len(tree.nodes) for tree in trees]),
        "node.value": np.concatenate([tree.values for tree in trees]),
        **{f"node.{name}": nodes[name] for name in NODE.names or ()},
    }


def _unpack_trees(arrays: Arrays, count: int, n_columns: int) -> list[TreeModel]:
    edges = checked(arrays, "edges", "f", None, n_columns, 256)
    require(edges[..., 1:] >= edges[..., :-1], "the order of the bin edges")
    require(edges[..., 254:] == np.inf, "the number of bin edges")
    bins = [Bins(own) for own in edges]
    values = checked(arrays, "node.value", "f", None)
    spans = _spans(arrays, "tree.size", count, len(values), smallest=1)

    nodes = np.zeros(len(values), NODE)
    for name in NODE.names or ():
        nodes[name] = checked(arrays, f"node.{name}", nodes[name].dtype.kind, *nodes[name].shape)
    _indices(arrays, "node.feature", len(nodes), n_columns)
    require(np.abs(arrays["node.threshold"] - 127) <= 128, "a threshold")
    left, sizes = arrays["node.left"], arrays["tree.size"]
    place = np.arange(len(nodes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    has_children = (left > place) & (left < np.repeat(sizes, sizes) - 1) & (left % 2 == 1)
    require((left == 0) | has_children, "a child index")  # so every walk ends, inside its tree
    n_splits = np.add.reduceat(has_children, np.cumsum(sizes) - sizes, dtype=int)
    require(2 * n_splits + 1 == sizes, "the shape of a tree")
    which = _indices(arrays, "tree.edges", count, len(bins))
    return [
        TreeModel(bins[own], nodes[span], values[span])
        for own, span in zip(which, spans, strict=True)
    ]


def _pack_linear(models: list[LinearModel]) -> Arrays:
    return {
        "linear.spreads": models[0].spreads,
        "linear.size": np.array([len(model.features) for model in models]),
        "linear.features": np.concatenate([model.features for model in models]),
        "linear.slopes": np.concatenate([model.slopes for model in models]),
        "linear.intercept": np.array([model.intercept for model in models]),
    }


def _unpack_linear(arrays: Arrays, count: int, n_columns: int) -> list[LinearModel]:
    spreads = checked(arrays, "linear.spreads", "f", n_columns)
    features = _indices(arrays, "linear.features", None, n_columns)
    slopes = checked(arrays, "linear.slopes", "f", len(features))
    spans = _spans(arrays, "linear.size", count, len(features), smallest=0)
    intercepts = checked(arrays, "linear.intercept", "f", count).tolist()
    return [
        LinearModel(spreads, features[span], slopes[span], intercept)
        for span, intercept in zip(spans, intercepts, strict=True)
    ]


def _pack_splines(models: list[SplineModel]) -> Arrays:
    return {
        "spline.feature": np.array([model.feature for model in models]),
        "spline.range": np.array([(model.low, model.high) for model in models]),
        "spline.size": np.array([len(model.coef) for model in models]),
        "spline.coef": np.concatenate([model.coef for model in models]),
    }


def _unpack_splines(arrays: Arrays, count: int, n_columns: int) -> list[SplineModel]:
    features = _indices(arrays, "spline.feature", count, n_columns).tolist()
    ranges = checked(arrays, "spline.range", "f", count, 2).tolist()
    coef = checked(arrays, "spline.coef", "f", None)
    spans = _spans(arrays, "spline.size", count, len(coef), smallest=4)
    return [
        SplineModel(feature, low, high, coef[span])
        for feature, (low, high), span in zip(features, ranges, spans, strict=True)
    ]


# A kind's position here is its number in the file.
_KINDS: dict[type, tuple[Any, Any]] = {
    TreeModel: (_pack_trees, _unpack_trees),
    LinearModel: (_pack_linear, _unpack_linear),
    SplineModel: (_pack_splines, _unpack_splines),
}
