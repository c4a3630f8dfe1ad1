"""Fitted trees, and prediction with many of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..native.compiler import kernel, subroutine
from ..native.threads import for_each, row_blocks
from .bins import Bins, encode_column, flatten
from .partition import goes_right

u8, u64 = np.uint8, np.uint64
_BLOCK = 256


@dataclass(frozen=True, eq=False)
class TreeModel:
    """One tree over binned features. `values[i]` is the prediction of leaf `nodes[i]`."""

    bins: Bins
    nodes: np.ndarray
    values: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = np.asarray(X, np.result_type(np.asarray(X).dtype, np.float32))
        return Forest.of([self], [1.0]).predict(X)

    @classmethod
    def summed(cls, trees: Sequence["TreeModel"], scales: Sequence[float]) -> list["Forest"]:
        groups: dict[Bins, list[tuple[TreeModel, float]]] = {}
        for tree, scale in zip(trees, scales, strict=True):
            groups.setdefault(tree.bins, []).append((tree, scale))
        return [Forest.of(*zip(*group, strict=True)) for group in groups.values()]

    def with_values(self, values: np.ndarray) -> "TreeModel":
        return replace(self, values=values)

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
        return float(self.bins.edges[self.feature, code - 1])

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


@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of trees that share their bins. Stumps collapse into one table per feature."""

    bins: Bins
    features: np.ndarray  # those in use
    tables: np.ndarray  # (feature, code), or empty without stumps
    nodes: np.ndarray
    values: np.ndarray
    starts: np.ndarray  # where each tree begins in `nodes`

    @classmethod
    def of(cls, trees: Sequence[TreeModel], scales: Sequence[float]) -> "Forest":
        sizes = np.array([len(tree.nodes) for tree in trees])
        nodes = np.concatenate([tree.nodes.view(np.uint8) for tree in trees])
        nodes = nodes.view(trees[0].nodes.dtype)
        values = np.concatenate([tree.values for tree in trees]) * np.repeat(scales, sizes)
        features = np.unique(nodes["feature"][nodes["left"] > 0]).astype(np.int64)

        roots = (np.cumsum(sizes) - sizes)[sizes == 3]
        tables = np.zeros(trees[0].bins.edges.shape if len(roots) else (0, 256))
        if len(roots):
            steps = values[roots[:, None] + 1 + right_codes(nodes[roots])]
            np.add.at(tables, nodes["feature"][roots], steps)
            others = np.repeat(sizes != 3, sizes)
            nodes, values, sizes = nodes[others], values[others], sizes[sizes != 3]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        return cls(trees[0].bins, features, tables, nodes, values, starts)

    def predict(self, X: np.ndarray, n_threads: int = 1) -> np.ndarray:
        search = self.bins.search
        if X.ndim != 2 or X.shape[1] != len(search):
            raise ValueError(f"The trees need X of shape (rows, {len(search)}), not {X.shape}.")
        out = np.zeros(len(X))

        def predict_rows(rows: slice) -> None:
            n_blocks = min(-(-len(out[rows]) // _BLOCK), most_blocks)
            codes = np.empty((n_blocks or 1, len(search) + 1, _BLOCK), np.uint8)
            model = search, self.features, self.tables, self.nodes, self.values, self.starts
            _predict(*flatten(X[rows]), *model, codes, np.empty(_BLOCK, np.uint32), out[rows])

        # A large tree is fetched from memory once for several blocks of rows.
        most_blocks = 16 if len(self.nodes) > _BLOCK * len(self.starts) else 1
        if len(X) <= _BLOCK:
            predict_rows(slice(None))
        else:
            cost = (2 * len(self.features) + len(self.starts)) // min(most_blocks, 4)
            for_each(predict_rows, row_blocks(len(X), cost), n_threads)
        return out


@kernel
def _predict(
    X: np.ndarray,
    row_step: int,
    column_step: int,
    search: np.ndarray,
    features: np.ndarray,
    tables: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    codes: np.ndarray,
    at: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, len(out), len(codes) * _BLOCK):
        blocks = range(first, min(first + len(codes) * _BLOCK, len(out)), _BLOCK)
        for block, start in enumerate(blocks):
            totals = out[start : start + _BLOCK]
            for feature in features:
                column, own = X[start * row_step + feature * column_step :], codes[block, feature]
                encode_column(column, row_step, search[feature], own[: len(totals)])
                if len(tables):
                    for row in range(len(totals)):
                        totals[row] += tables[feature, own[row]]
        for tree in range(len(starts) - 1):
            span = slice(starts[tree], starts[tree + 1])
            for block, start in enumerate(blocks):
                _add_tree(nodes[span], values[span], codes[block], at, out[start : start + _BLOCK])


@subroutine
def _add_tree(
    nodes: np.ndarray, values: np.ndarray, codes: np.ndarray, at: np.ndarray, totals: np.ndarray
) -> None:
    """Sweep a block of rows through the top of a tree, and walk them the rest of the way."""
    place = codes[-1]
    if len(totals) < 32:
        for row in range(len(totals)):
            at[row] = 0
    else:
        # Children come after their parent, so one sweep over the nodes routes every row. That
        # visits more nodes than a walk, but a vector instruction handles 32 or 64 rows.
        for row in range(_BLOCK):
            place[row] = 0
        for index in range(min(len(nodes), 256)):
            node = nodes[index]
            if 0 < node.left < 255:
                _sweep(node, u8(index), codes[node.feature], place)
        if len(nodes) <= 256:
            for row in range(len(totals)):
                totals[row] += values[place[row]]
            return
        for row in range(len(totals)):
            at[row] = place[row]
    _walk(nodes, codes, at[: len(totals)])
    for row in range(len(totals)):
        totals[row] += values[at[row]]


@subroutine
def _walk(nodes: np.ndarray, codes: np.ndarray, at: np.ndarray) -> None:
    """Take all rows down a level at a time, so that no step waits for the last or branches."""
    moved = u64(1)
    while moved:
        moved = u64(0)
        for row in range(len(at)):
            node = nodes[at[row]]
            left = u64(node.left)
            side = goes_right(node, codes[u64(node.feature), row])
            at[row] = left + side if left else u64(at[row])
            moved |= left


@subroutine
def _sweep(node: Any, index: int, column: np.ndarray, place: np.ndarray) -> None:
    left = u8(node.left)
    if node.threshold < 0:
        for row in range(_BLOCK):
            child = u8(left + goes_right(node, column[row]))
            place[row] = child if place[row] == index else place[row]
        return
    # Subtracting one wraps the missing code round to 255, which sends it right.
    shift = u8(node.goes_right[0] & u64(1))
    limit = u8(node.threshold + 1 - shift)
    for row in range(_BLOCK):
        child = u8(left + u8(u8(column[row] - shift) >= limit))
        place[row] = child if place[row] == index else place[row]
