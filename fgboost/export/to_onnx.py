"""A fitted model as an ONNX graph, from the user's columns to what `predict` returns."""

from typing import cast

import numpy as np
import onnx
from onnx.numpy_helper import from_array

from ..losses.links import Link
from ..model.flat import FlatModel
from ..tables import Encoding
from ..tables.column import CODE, DURATION, NUMBER, TEXT
from ..tables.derived import Array
from ..tables.quantities import EXACT, Quantity
from ..trees.forest import Forest
from .graph import ML, Graph, Symbol
from .pieces import Trees, raw_prediction
from .views import labels_of


def as_graph(
    model: FlatModel,
    encoding: Encoding,
    link: Link,
    classes: np.ndarray | None,
    thresholds: np.ndarray | None,
    needs_offset: bool,
) -> onnx.ModelProto:
    if any(getattr(piece.model, "own_apply", None) for piece in model.pieces):
        raise TypeError("Your own module or (init, apply) model has no ONNX form. Use to_jax.")
    is_matrix = encoding.names is None and all(coder == Quantity() for coder in encoding.coders)
    names = ["X"] if is_matrix else [str(x) for x in encoding.names or ()]
    names = names or [f"x{j}" for j in range(encoding.n_features)]
    if len({*names, "", *["offset"] * needs_offset}) < len(names) + 1 + needs_offset:
        raise ValueError(
            "ONNX inputs are named after the columns, so these must differ as text, from each "
            "other, from '' and from any 'offset'. Rename them and fit again."
        )
    graph = Graph(names)
    if is_matrix:
        X = graph.input("X", np.zeros((1, encoding.n_features)), "NaN for a missing value")
    else:
        X = graph.hstack([_column(graph, name, encoding, j) for j, name in enumerate(names)])
    raw = cast(Symbol, raw_prediction(model, encoding, cast(Array, X), _add_trees))  # type: ignore[arg-type]
    if needs_offset:
        raw = raw + graph.input("offset", raw.example, "added to the raw prediction")
    if classes is None:
        pred = _inverse_link(graph, link, raw)
        return graph.finished({"prediction": pred if pred.shape[1] > 1 else pred[:, 0]})
    return graph.finished(_classify(graph, raw, classes, thresholds))


def _column(graph: Graph, name: str, encoding: Encoding, j: int) -> Symbol:
    """An input, and from it a column of `Encoding.numbers`."""
    coder, number = encoding.coders[j], np.zeros((1, 1))
    labels = np.array(labels_of(coder), object)
    too_large = coder.kind == CODE and (np.abs(labels.astype(float)) >= EXACT).any()
    if too_large or (isinstance(coder, Quantity) and coder.knots):
        raise ValueError(
            f"Column {name!r} has more digits than the float64 of an ONNX input holds. Round "
            "times to microseconds, or make large whole numbers smaller or text, and fit again."
        )
    if isinstance(coder, Quantity):
        unit = f"in {coder.unit}" + " since 1970" * (coder.kind != DURATION)
        return graph.input(name, number, f"{coder.kind if coder.kind == NUMBER else unit}, or NaN")
    if coder.kind == TEXT:
        given = graph.input(name, number.astype(object), "text; an unknown label counts as missing")
    else:
        given, labels = graph.input(name, number, "numbers, or NaN"), labels.astype(float)
    if not len(labels):
        labels = np.array([""], object) if coder.kind == TEXT else np.zeros(1)
    table = {"keys_tensor": labels, "values_tensor": np.arange(len(labels)), "default_tensor": [-1]}
    tensors = {key: from_array(np.asarray(array)) for key, array in table.items()}
    return graph.add("LabelEncoder", number.astype(int), given, domain=ML, **tensors).astype(float)


def _add_trees(forest: Forest, X: Symbol) -> Symbol:
    """`TreeEnsemble` takes the trees that it can. It has one value per leaf, and ONNX Runtime
    may copy a subtree for each category of a set, so the others are walked."""
    trees, graph = Trees.of(forest), X.graph
    has_sets = np.maximum.reduceat(trees.set_start, trees.roots) > 0
    is_plain = ~has_sets & (forest.sizes > 1) & (trees.values.shape[1] == 1)
    parts = [_tree_ensemble(trees, is_plain, forest.sizes, X)] if is_plain.any() else []
    others = np.flatnonzero(~is_plain)[np.argsort(trees.depths[~is_plain], kind="stable")]
    for start in range(0, len(others), trees.batch):
        chosen = others[start : start + trees.batch]
        depth = int(trees.depths[chosen].max())
        parts.append(cast(Symbol, trees.walk(cast(Array, X), trees.roots[chosen], depth)))
    return sum(parts, graph.asarray(np.zeros(1)))


def _tree_ensemble(trees: Trees, is_chosen: np.ndarray, sizes: np.ndarray, X: Symbol) -> Symbol:
    is_leaf, is_kept = trees.left == np.arange(len(trees.left)), np.repeat(is_chosen, sizes)
    splits, leaves = np.flatnonzero(is_kept & ~is_leaf), np.flatnonzero(is_kept & is_leaf)
    number = np.empty(len(is_leaf), int)
    number[splits], number[leaves] = np.arange(len(splits)), np.arange(len(leaves))
    left, threshold = trees.left[splits], trees.threshold[splits]
    lists = {
        "tree_roots": number[trees.roots[is_chosen]],
        "nodes_featureids": trees.feature[splits],
        "nodes_truenodeids": number[left],
        "nodes_trueleafs": is_leaf[left],
        "nodes_falsenodeids": number[left + 1],
        "nodes_falseleafs": is_leaf[left + 1],
        "nodes_missing_value_tracks_true": ~trees.missing_right[splits],
        "leaf_targetids": np.zeros(len(leaves)),
    }
    return X.graph.add(
        "TreeEnsemble",
        np.zeros((1, 1)),
        X,
        domain=ML,
        n_targets=1,
        nodes_modes=from_array(np.isnan(threshold).astype(np.uint8)),  # ≤, or < to send all right
        nodes_splits=from_array(np.where(np.isnan(threshold), -np.inf, threshold)),
        leaf_weights=from_array(trees.values[leaves, 0]),
        **{name: entries.astype(int).tolist() for name, entries in lists.items()},
    )


def _inverse_link(graph: Graph, link: Link, raw: Symbol) -> Symbol:
    if not isinstance(link, str):
        return graph.hstack(
            [_inverse_link(graph, x, raw[:, k : k + 1]) for k, x in enumerate(link)]
        )
    if link == "log":
        return graph.exp(raw)
    if link == "logit":
        return 1 / (1 + graph.exp(0 - raw))
    if link == "softmax":
        return graph.add("Softmax", raw.example, raw, axis=1)
    if link == "sort":
        return graph.add("TopK", raw.example, raw, np.array(raw.shape[1:]), axis=1, largest=0)
    return raw


def _classify(
    graph: Graph, raw: Symbol, classes: np.ndarray, thresholds: np.ndarray | None
) -> dict[str, Symbol]:
    if classes.dtype.kind not in "biuf" and not all(isinstance(label, str) for label in classes):
        raise ValueError(f"ONNX has no labels such as {classes[0]!r}. Make them numbers or text.")
    if thresholds is not None:
        below = _inverse_link(graph, "logit", np.r_[-np.inf, thresholds, np.inf] - raw)
        scores = probabilities = below[:, 1:] - below[:, :-1]
    else:
        scores = raw if raw.shape[1] > 1 else raw * np.array([0.0, 1.0])
        probabilities = _inverse_link(graph, "softmax", scores)
    best = graph.add("ArgMax", np.zeros(1, int), scores, axis=1, keepdims=0)
    labels = graph.asarray(classes if classes.dtype.kind in "biuf" else classes.astype(object))
    return {"label": labels[best], "probabilities": probabilities}
