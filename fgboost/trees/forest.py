"""Fitted trees, and prediction with many of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from ..native.arrays import aligned_empty, flatten
from ..native.compiler import kernel
from ..native.threads import for_each, row_blocks
from ..tables import Matrix
from ..tables.matrices import as_dense
from .bins import Bins
from .routes import Routes, plan_routes
from .routing import BLOCK, FEW_ROWS, N_MASKS, WIDTH, add_forest
from .workspace import NODE

_NO_BITS = np.empty((0, WIDTH), np.uint16)


@dataclass(frozen=True, eq=False)
class TreeModel:
    """One tree over binned features. `values[i]` is the prediction of leaf `nodes[i]`."""

    bins: Bins
    nodes: np.ndarray
    values: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = np.asarray(X, np.result_type(np.asarray(X).dtype, np.float32))
        return Forest.of([self], [self.values[:, None]]).predict(X)[:, 0]

    def with_values(self, values: np.ndarray) -> "TreeModel":
        return TreeModel(self.bins, self.nodes, values)

    @cached_property
    def feature(self) -> int | None:
        """The feature that the root splits on, or None for a single leaf."""
        return int(self.nodes["feature"][0]) if len(self.nodes) > 1 else None

    @property
    def threshold(self) -> float | None:
        """At the root, values up to this go left. None where the root has no such number."""
        code = int(self.nodes["threshold"][0])
        if self.feature is None or code < 1:
            return None
        return float(np.append(self.bins[self.feature], np.inf).take(code - 1, mode="clip"))

    @property
    def leaf_values(self) -> np.ndarray:
        """The leaves' predictions. For a stump: left, then right."""
        return self.values[self.nodes["left"] == 0]

    def __repr__(self) -> str:
        if len(self.nodes) == 3 and self.threshold is not None:
            left, right = self.leaf_values
            return (
                f"TreeModel({left:.4g} if x[{self.feature}] <= {self.threshold:g} else {right:.4g})"
            )
        return f"TreeModel({len(self.leaf_values)} leaves, depth {self.nodes['depth'].max()})"


def right_codes(nodes: np.ndarray) -> np.ndarray:
    """For each node and each of the 256 codes, whether the code goes right."""
    words = np.ascontiguousarray(nodes["goes_right"], "<u8")
    return np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").view(bool)


def from_leaves(nodes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Given sums for the leaves of one tree, those for all its nodes."""
    sums = sums.copy()
    _add_upward(nodes, sums)
    return sums


@kernel
def _add_upward(nodes: np.ndarray, sums: np.ndarray) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        if nodes[index].left:
            sums[index] = sums[nodes[index].left] + sums[nodes[index].left + 1]


@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of trees that share their bins, as flat arrays.

    Attributes:
        nodes: Tree after tree, each with `sizes` of them.
        values: For each node, a row with what it adds to each of the forest's outputs.
    """

    bins: Bins
    nodes: np.ndarray
    values: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[TreeModel], values: Sequence[np.ndarray]) -> "Forest":
        nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees]).view(NODE)
        sizes = np.array([len(tree.nodes) for tree in trees])
        return cls(trees[0].bins, nodes, np.concatenate(values), sizes)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def roots(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def features(self) -> np.ndarray:
        """Those in use."""
        return np.flatnonzero(np.bincount(self.nodes["feature"], self.nodes["left"]))

    @cached_property
    def slots(self) -> np.ndarray:
        """Each feature's place among those in use."""
        slots = np.zeros(self.features.max(initial=0) + 1, np.int64)
        slots[self.features] = np.arange(len(self.features))
        return slots

    def predict(self, X: Matrix, n_threads: int = 1) -> np.ndarray:
        """`X` holds floats, or their codes as bytes."""
        bins, features, are_codes = self.bins, self.features, X.dtype == np.uint8
        width, is_sparse = bins.n_features if are_codes else bins.n_inputs, sparse.issparse(X)
        if X.ndim != 2 or X.shape[1] != width:
            raise ValueError(f"The trees need X of shape (rows, {width}), not {X.shape}.")
        if (bins.derived or is_sparse) and not are_codes:
            X = bins.encode(X, n_threads)
        if is_sparse:
            X, zeros, features = X[:, features], bins.zero_codes[features], np.arange(len(features))
        search = np.empty((len(features), 0)) if X.dtype == np.uint8 else self._search
        routes, out = self._routes, np.zeros((X.shape[0], self.values.shape[1]))

        def predict_rows(rows: slice) -> None:
            block = as_dense(X[rows]) ^ zeros if is_sparse else X[rows]
            codes, at = np.empty((len(features) + 1, BLOCK), np.uint8), np.empty(BLOCK, np.uint16)
            bits = _NO_BITS
            if len(block) > FEW_ROWS:
                bits = aligned_empty((N_MASKS + len(routes.questions), WIDTH), np.uint16)
            add_forest(*flatten(block), search, features, routes, codes, bits, at, out[rows])

        if len(out) <= BLOCK:
            predict_rows(slice(None))
        else:
            cost = 2 * len(features) + len(routes.outlines) // 4
            for_each(predict_rows, row_blocks(len(out), cost), n_threads)
        return out

    @cached_property
    def _search(self) -> np.ndarray:
        return self.bins.search(self.features)

    @cached_property
    def _routes(self) -> Routes:
        nodes, values, sizes, roots = self.nodes, self.values, self.sizes, self.roots
        slots, is_stump = self.slots, (sizes == 3) & (values.shape[1] == 1)
        tables = np.zeros((len(self.features) * is_stump.any(), 256))
        if len(stumps := roots[is_stump]):
            steps = values[stumps[:, None] + 1 + right_codes(nodes[stumps]), 0]
            np.add.at(tables, slots[nodes["feature"][stumps]], steps)
        return plan_routes(nodes, values, roots[~is_stump], sizes[~is_stump], slots, tables)
