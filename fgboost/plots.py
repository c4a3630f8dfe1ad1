"""Figures of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd

from .estimators import Boosting
from .learners.linear import LinearModel
from .learners.spline import SplineModel
from .losses.links import inverse_link
from .model import Ensemble
from .style import GREY, PALETTE, plain
from .trees.forest import TreeModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS, _MOST_BARS = 2_000, 20


def new_axes(*grid: int, **options: Any) -> Any:
    import matplotlib.pyplot as plt  # slow to import, and most programs never draw

    return plt.subplots(*grid, layout="constrained", **options)[1]


def plot_loss(model: Any, ax: "Axes | None" = None) -> "Axes":
    """The mean loss by round or step, on the training rows and on `eval_set` if there was one."""
    model._check_fitted()
    ax = ax or new_axes()
    ax.plot(model.train_loss_, color=PALETTE[0], label="training")
    if (held_out := getattr(model, "validation_loss_", None)) is not None:
        rounds = np.arange(len(model.train_loss_))[-len(held_out) :]
        ax.plot(rounds, held_out, color=PALETTE[3], linestyle="--", label="validation")
    unit = "round" if isinstance(model, Boosting) else "step"
    ax.set(xlabel=unit, ylabel=plain(f"mean loss ({model.loss_.name})"))
    ax.legend(frameon=False)
    return ax


def plot_rounds(
    model: Boosting,
    X: Any,
    y: Any = None,
    feature: Any = 0,
    rounds: Sequence[int] | None = None,
    output: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """The fit along one feature after each of several rounds, with the others at typical values."""
    from matplotlib import colormaps

    position, last = _position(model, feature), model.n_estimators_
    if rounds is None:
        rounds = (
            np.unique(np.geomspace(1, max(1, last), 5).round().astype(int)).clip(0, last).tolist()
        )
    if not all(0 <= count <= last for count in rounds):
        raise ValueError(f"rounds must lie between 0 and {last}, the rounds fitted, not {rounds}.")
    values, table = _sweep(model, X, position)
    ax, whole = ax or new_axes(), model.ensemble_
    if y is not None and not hasattr(model, "classes_"):
        column, target = _column(model, X, position), np.asarray(y).reshape(len(y), -1)
        shown = np.flatnonzero(column.isin(values) | pd.api.types.is_numeric_dtype(values))
        shown = shown[:: len(shown) // _MOST_POINTS + 1]
        ax.scatter(
            _ticks(column.iloc[shown]),
            target[shown, min(output, target.shape[1] - 1)],
            s=8,
            color=GREY,
            alpha=0.4,
            linewidths=0,
        )
    for count, shade in zip(rounds, np.linspace(0.85, 0, len(rounds)), strict=True):
        raw = Ensemble(whole.start, whole.axes, whole.rounds[:count]).predict(table)
        curve = inverse_link(model.link_, raw)[:, output]
        _draw(ax, values, curve, color=colormaps["viridis"](shade), label=f"round {count}")
    ax.set(xlabel=plain(_names(model)[position]), ylabel="prediction")
    ax.legend(frameon=False)
    return ax


def plot_shapes(
    model: Boosting,
    X: Any,
    features: Sequence[Any] | None = None,
    output: int = 0,
    axes: Any = None,
) -> np.ndarray:
    """Each feature's term of an additive model, centred; by default the 12 most important."""
    importances = model.feature_importances_
    for term in model.ensemble_.terms:
        is_stump = isinstance(term.model, TreeModel) and len(term.model.nodes) <= 3
        if not (is_stump or isinstance(term.model, LinearModel | SplineModel)):
            raise ValueError(
                "Only stumps, splines and linear learners give an additive model. For others, use "
                "sklearn.inspection.PartialDependenceDisplay."
            )
    positions = np.argsort(-importances, kind="stable")[:12].tolist()
    positions = positions if features is None else [_position(model, name) for name in features]
    if axes is None:
        n_columns = min(len(positions), 4 if len(positions) > 9 or len(positions) == 4 else 3)
        n_rows = -(-len(positions) // n_columns)
        axes = new_axes(n_rows, n_columns, sharey=True, figsize=(3 * n_columns, 2.6 * n_rows))
        for spare in np.ravel(axes)[len(positions) :]:
            spare.remove()
    axes = np.ravel(axes)[: len(positions)]
    for ax, position in zip(axes, positions, strict=True):
        values, table = _sweep(model, X, position)
        curve = model.ensemble_.predict(table)[:, output]
        _draw(ax, values, curve - curve.mean(), color=PALETTE[0])
        ax.set(
            xlabel=plain(_names(model)[position]),
            ylabel="effect" * ax.get_subplotspec().is_first_col(),
        )
    return axes


def plot_coefficients(model: Boosting, output: int = 0, ax: "Axes | None" = None) -> "Axes":
    """A linear ensemble's slopes by round, per standard deviation of each feature."""
    final = np.atleast_2d(model.coef_)[output]
    ensemble, used = model.ensemble_, np.flatnonzero(final)
    path = np.zeros((model.n_estimators_ + 1, len(used)))
    for number, round_ in enumerate(ensemble.rounds, 1):
        for fitted, scale, axis in round_.terms:
            path[number] += (
                scale * ensemble.axes[axis, output] * (fitted.coef * fitted.spreads)[used]
            )
    path, ax = path.cumsum(axis=0), ax or new_axes()
    for rank, column in enumerate(np.argsort(-np.abs(path[-1]))):
        label = plain(model.encoding_.dense_names[used[column]])
        named = {"color": PALETTE[rank], "label": label} if rank < 7 else {}
        ax.plot(path[:, column], **named or {"color": GREY, "linewidth": 0.6, "zorder": 1})
    ax.set(xlabel="round", ylabel="slope × standard deviation")
    if len(used):
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_importances(model: Boosting, ax: "Axes | None" = None) -> "Axes":
    """The 20 largest of `feature_importances_`."""
    importances, names, ax = model.feature_importances_, _names(model), ax or new_axes()
    order = np.argsort(importances)[-_MOST_BARS:]
    labels = [plain(names[position]) for position in order]
    ax.barh(range(len(order)), importances[order], color=PALETTE[0], tick_label=labels)
    ax.set(xlabel="share of the drop in training loss", ylabel="feature")
    return ax


def _names(model: Boosting) -> list[Any]:
    names = [f"x{position}" for position in range(model.n_features_in_)]
    return model.encoding_.names or names


def _position(model: Boosting, feature: Any) -> int:
    names = _names(model)
    if feature not in names and feature not in range(len(names)):
        raise ValueError(f"{feature!r} is not a feature. Give a column's name or position.")
    return names.index(feature) if feature in names else feature


def _column(model: Boosting, X: Any, position: int) -> pd.Series:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return pd.Series(np.asarray(X)[:, position]).infer_objects()
    column = frame.get_column((model.encoding_.names or frame.columns)[position])
    return pd.Series(column.to_list(), dtype=object if column.dtype == nw.Boolean else None)


def _sweep(model: Boosting, X: Any, position: int) -> tuple[pd.Series, np.ndarray]:
    """Values of one feature, and encoded rows that differ in that feature alone."""
    encoded, column = model._encoded(X), _column(model, X, position).dropna()
    if column.dtype.kind in "fiumM":
        values = column.drop_duplicates().sort_values()
        values = values.iloc[
            np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).astype(int))[: len(values)]
        ]
    else:
        values = column[column.isin(column.value_counts().index[:_MOST_BARS])].drop_duplicates()
    typical = pd.DataFrame(encoded).quantile(0.5, interpolation="lower").to_numpy()
    table, own = np.tile(typical, (len(values), 1)), model._source == position
    table[:, own] = encoded[values.index][:, own]
    return values, table


def _ticks(values: pd.Series) -> Any:
    return values if values.dtype.kind in "fiumM" else [plain(value) for value in values]


def _draw(ax: "Axes", values: pd.Series, curve: np.ndarray, **style: Any) -> None:
    if values.dtype.kind in "fiumM":
        ax.plot(values, curve, **style)
    else:
        ax.plot(_ticks(values), curve, "o", **style)
    if values.dtype.kind not in "fiu":
        ax.tick_params(axis="x", labelrotation=60)
