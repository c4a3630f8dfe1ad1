"""Figures of SHAP values: over many rows, and for one."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..core.style import GREY, PALETTE, new_axes, plain
from ..estimators.base import Estimator
from ..tables import TableLike, n_rows, take_rows
from ..tables.categories import Categories
from ..tables.table import Table
from .models import feature_names, thinned

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COLUMNS = 12


def plot_contributions(
    model: Estimator, X: TableLike, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """A dot for each row and each of the 12 columns that matter most, coloured by its value."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable

    X, names = take_rows(X, thinned(np.arange(n_rows(X)))), feature_names(model)
    found = _contributions(model, X, output)[:, :-1]
    shown = np.argsort(-np.abs(found).mean(axis=0), kind="stable")[:_MOST_COLUMNS]
    ax, shades = ax or new_axes(), colormaps["viridis"].with_extremes(bad=GREY)
    rng = np.random.default_rng(0)
    for place, j in enumerate(shown):
        coder = model.encoding_.coders[j]
        rank = pd.Series(model.encoding_.values(X, j)).rank(pct=True).to_numpy()
        if isinstance(coder, Categories) and not coder.ordered:
            rank = rank * np.nan
        counts, edges = np.histogram(found[:, j], 40)  # a crowd of dots spreads further
        width = np.sqrt(counts / counts.max())[np.digitize(found[:, j], edges[1:-1])]
        heights = place + 0.4 * width * rng.uniform(-1, 1, len(found))
        ax.scatter(found[:, j], heights, s=7, color=shades(rank), linewidths=0)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(shown)), [plain(names[j]) for j in shown])
    ax.set(xlabel=f"contribution to the {_name(model, output)}", ylim=(len(shown) - 0.4, -0.6))
    label = "the column's value (grey: a label, or missing)"
    bar = ax.figure.colorbar(ScalarMappable(cmap=shades), ax=ax, aspect=40, label=label)
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax


def plot_explanation(
    model: Estimator, X: TableLike, row: int = 0, output: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """The way from the base value to one row's raw prediction, column by column."""
    if row not in range(-n_rows(X), n_rows(X)):
        raise ValueError(f"row must be a position below {n_rows(X):,}, not {row!r}.")
    X, names = take_rows(X, np.array([row])), feature_names(model)
    (found,) = _contributions(model, X, output)
    order = np.argsort(-np.abs(found[:-1]), kind="stable")
    shown, others = np.split(order, [_MOST_COLUMNS])
    table = Table(X, model.encoding_.names)
    labels = [plain(f"{names[j]} = {_cell(table, j)}") for j in shown]
    steps = found[shown]
    if len(others):
        labels.append(f"{len(others):,} more")
        steps = np.append(steps, found[others].sum())

    ax, base = ax or new_axes(), found[-1]
    ax.use_sticky_edges = False
    colours = [PALETTE[3] if step > 0 else PALETTE[0] for step in steps]
    bars = ax.barh(range(len(steps)), steps, left=base + np.cumsum(steps) - steps, color=colours)
    ax.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=3)
    ax.axvline(base, color=GREY, linestyle=":", label=f"base value {base:.4g}", zorder=0)
    ax.axvline(found.sum(), color=GREY, label=f"this row {found.sum():.4g}", zorder=0)
    ax.set_yticks(range(len(steps)), labels)
    ax.set(xlabel=_name(model, output), ylim=(len(steps) - 0.4, -0.6), xmargin=0.18)
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax


def _contributions(model: Estimator, X: TableLike, output: int) -> np.ndarray:
    found = np.atleast_3d(model.predict_contributions(X, offset=0))
    if output not in range(found.shape[2]):
        raise ValueError(f"output must be from 0 to {found.shape[2] - 1}, not {output!r}.")
    return found[:, :, output]


def _name(model: Estimator, output: int) -> str:
    classes = getattr(model, "classes_", ())
    has_own_score = len(classes) > 2 and model.link_ == "softmax"
    return plain(f"raw score of {classes[output]}") if has_own_score else "raw prediction"


def _cell(table: Table, j: int) -> str:
    column = table.column(j)
    if column.is_empty():
        return "missing"
    value = column.levels[column.values[0]] if len(column.levels) else column.values[0]
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{value:.6g}" if isinstance(value, np.floating) else str(value)
