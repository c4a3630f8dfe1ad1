"""A flat model's raw prediction, written once for the arrays of JAX and of an ONNX graph."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ..descent.networks import FittedNetwork
from ..learners.linear import LinearModel
from ..learners.spline import SplineModel
from ..model.flat import FlatModel, Piece
from ..native.arrays import is_identity
from ..tables import Encoding
from ..tables.derived import Array
from ..trees.forest import Forest, right_codes
from .views import Views, take

_CELLS = 128  # trees times outputs, walked at a time
# The four cubic B-splines on one interval, by falling powers of the place in it
_CUBICS = np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").astype(bool)


class Trees(NamedTuple):
    """A forest that tests values in place of codes. A leaf leads to itself."""

    roots: np.ndarray
    depths: np.ndarray  # of each tree
    left: np.ndarray
    feature: np.ndarray  # among the forest's `features`
    threshold: np.ndarray  # values up to it go left, and so none if it is NaN
    missing_right: np.ndarray
    set_start: np.ndarray  # a set of categories' first byte in `sets`; 0 for a threshold
    sets: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, forest: Forest) -> Self:
        nodes, bins, roots = forest.nodes, forest.bins, forest.roots
        is_split, code, feature = nodes["left"] > 0, nodes["threshold"], nodes["feature"]
        children = np.repeat(roots, forest.sizes) + nodes["left"]
        is_set = is_split & (code < 0)
        has_edge = is_split & (code > 0) & (code < bins.n_codes[feature] - 1)
        threshold = np.where(is_split & (code == 0), np.nan, np.inf)
        threshold[has_edge] = bins.edges[(bins.starts[feature] + code - 1)[has_edge]]
        # A level beyond those that were binned shares the last one's code.
        sides, last = right_codes(nodes[is_set]), bins.n_codes[feature[is_set], None] - 1
        sides = np.where(np.arange(256) > last, np.take_along_axis(sides, last, axis=1), sides)
        return cls(
            roots=roots.astype(np.int32),
            depths=np.maximum.reduceat(nodes["depth"], roots),
            left=np.where(is_split, children, np.arange(len(nodes))).astype(np.int32),
            feature=forest.slots[feature * is_split].astype(np.int32),
            threshold=threshold,
            missing_right=is_split & (nodes["goes_right"][:, 0] & 1 == 1),
            set_start=(32 * np.cumsum(is_set) * is_set).astype(np.int32),
            sets=np.append(np.zeros(32, np.uint8), np.packbits(sides, bitorder="little")),
            values=forest.values,
        )

    @property
    def batch(self) -> int:
        return max(1, _CELLS // self.values.shape[1])

    def walk(self, X: Array, roots: Array, depth: int) -> Array:
        """The sum of these trees, of shape (rows, outputs)."""
        xp = X.__array_namespace__()
        at = xp.zeros_like(X[:, :1]).astype(np.int32) + roots
        for _ in range(depth):
            value = xp.take_along_axis(X, take(self.feature, at), axis=1)
            is_missing, goes_right = xp.isnan(value), ~(value <= take(self.threshold, at))
            if len(self.sets) > 32:
                code = xp.where((value >= 0) & (value < 255), value + 1, 0).astype(np.int32)
                byte = take(self.sets, take(self.set_start, at) + code // 8).astype(np.int32)
                goes_right = goes_right | take(_BITS, 8 * (byte - code // 8) + code)
            goes_right = (is_missing & take(self.missing_right, at)) | (~is_missing & goes_right)
            at = take(self.left, at) + goes_right.astype(np.int32)
        return take(self.values, at).sum(axis=1)


AddTrees = Callable[[Forest, Array], Array]


def raw_prediction(model: FlatModel, encoding: Encoding, X: Array, add_trees: AddTrees) -> Array:
    """Of shape (rows, outputs). `X` is in `encoding`, which all pieces share."""
    raw = X.__array_namespace__().zeros_like(X[:, :1]) + model.constant
    for piece in model.pieces:
        values = _evaluate(piece, Views(X, encoding, piece.encoding), add_trees)
        raw = raw + (values if is_identity(piece.axes) else _product(values, piece.axes))
    return raw


def _product(values: Array, axes: np.ndarray) -> Array:
    return values * axes if len(axes) == 1 else values @ axes


def _evaluate(piece: Piece, views: Views, add_trees: AddTrees) -> Array:
    model, xp = piece.model, views.xp
    zeros = xp.zeros_like(views.X[:, :1])
    if isinstance(model, Forest):
        if not len(model.features):
            return zeros + model.values.sum(axis=0)
        return add_trees(model, views.features(model.bins, model.features))
    if isinstance(model, LinearModel):
        if not len(model.features):
            return zeros + model.intercept
        return views.dense(model.features.tolist()) @ model.slopes[:, None] + model.intercept
    if isinstance(model, SplineModel):
        cubics = np.lib.stride_tricks.sliding_window_view(model.coef, 4) @ _CUBICS.T
        share = (views.dense([model.feature]) - model.low) / (model.high - model.low or 1)
        place = xp.clip(share, 0, 1) * len(cubics)
        cell = xp.clip(xp.floor(place), 0, len(cubics) - 1)
        for coefficients in cubics.T:
            zeros = zeros * (place - cell) + take(coefficients.copy(), cell.astype(np.int32))
        return zeros
    if isinstance(model, FittedNetwork):
        if piece.view == "dense":
            return model(views.dense(range(len(piece.encoding.dense_source))))
        return model(views.magnitudes(range(piece.encoding.n_features)))
    raise piece.refusal("export")
