"""Figures of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ..core.rows import TableLike, by_row
from ..core.style import GREY, PALETTE, new_axes, plain
from ..estimators.base import Estimator
from ..estimators.boosting import Boosting, BoostingClassifier
from ..learners.linear import LinearModel
from ..model.additive import feature_roles
from ..model.ensemble import Ensemble
from ..tables import Inputs, View
from ..tables.categories import Categories
from ..tables.column import DURATION
from ..tables.matrices import as_dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS, _MOST_BARS, _MOST_PANELS, _MOST_NAMED_PATHS = 2_000, 20, 12, 7


def plot_loss(model: Estimator, ax: "Axes | None" = None) -> "Axes":
    """The mean loss by round or step, on the training rows and on `eval_set` if there was one."""
    check_is_fitted(model)
    ax = ax or new_axes()
    ax.plot(model.train_loss_, color=PALETTE[0], label="training")
    if (held_out := getattr(model, "validation_loss_", None)) is not None:
        rounds = np.arange(len(model.train_loss_))[-len(held_out) :]  # after a warm start, fewer
        ax.plot(rounds, held_out, color=PALETTE[3], linestyle="--", label="validation")
    unit = "round" if isinstance(model, Boosting) else "step"
    ax.set(xlabel=unit, ylabel=plain(f"mean loss ({model.loss_.name})"))
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return ax


def plot_rounds(
    model: Boosting,
    X: TableLike,
    y: ArrayLike | None = None,
    feature: Hashable = 0,
    rounds: Sequence[int] | None = None,
    output: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """The fit along one feature after each of several rounds, with the others at typical values.

    For a classifier it is the probability of the class `output`, or of the second of two.
    """
    from matplotlib import colormaps

    position, last, whole = feature_position(model, feature), model.n_estimators_, model.ensemble_
    if rounds is None:
        rounds = sorted({min(last, round(count)) for count in np.geomspace(1, max(1, last), 5)})
    if not all(0 <= count <= last for count in rounds):
        raise ValueError(f"rounds must lie between 0 and {last}, the rounds fitted, not {rounds}.")
    sweep, label = _Sweep(model, X, Inputs(model.encoding_, X), position), None
    finish: Callable = partial(model.task_.decode, model.link_)
    if isinstance(model, BoostingClassifier):
        finish, output = model.task_.probabilities, 1 if len(model.classes_) == 2 else output
        label = plain(f"probability of {model.classes_[output]}")
        y = None if y is None else np.ravel(y) == model.classes_[output]

    ax = ax or new_axes()
    if y is not None:
        target = np.asarray(y, float).reshape(len(sweep.values), -1)
        sweep.scatter(ax, target[:, min(output, target.shape[1] - 1)])
    for count, shade in zip(rounds, np.linspace(0, 0.85, len(rounds))[::-1], strict=True):
        raw = Ensemble(whole.start, whole.axes, whole.rounds[:count]).predict(sweep.table)
        curve = np.column_stack([finish(by_row(raw))])[:, output]
        sweep.draw(ax, curve, color=colormaps["viridis"](shade), label=f"round {count}")
    ax.set_ylabel(label or "prediction")
    ax.legend()  # framed, or its dots would pass for data
    return ax


def plot_shapes(
    model: Boosting,
    X: TableLike,
    features: Sequence[Hashable] | None = None,
    output: int = 0,
    axes: Any = None,
) -> np.ndarray:
    """Each feature's term of an additive model, centred on the rows of X.

    By default the 12 most important features that interact with no other.
    A dashed line is the term for a missing value.
    """
    check_is_fitted(model)
    is_used, interacts = feature_roles(model.ensemble_, model.encoding_, output)
    has_shape = is_used & ~interacts
    asked = [] if features is None else [feature_position(model, name) for name in features]
    if interacts[asked].any() or (features is None and interacts.any() and not has_shape.any()):
        raise ValueError(
            "Only a feature that interacts with no other has a shape, as in an additive model of "
            "stumps, splines, linear learners or Tree(interactions=[]). For others, use "
            "sklearn.inspection.PartialDependenceDisplay."
        )
    positions = (
        asked
        or [
            position
            for position in _by_importance(model.feature_importances_)
            if has_shape[position] or not is_used.any()
        ][:_MOST_PANELS]
    )
    axes = _panels(len(positions)) if axes is None else np.ravel(axes)[: len(positions)]
    if len(axes) < len(positions):
        raise ValueError(f"There are {len(positions)} features to draw, but {len(axes)} axes.")

    inputs = Inputs(model.encoding_, X)
    for ax, position in zip(axes, positions, strict=True):
        sweep = _Sweep(model, X, inputs, position)
        missing = np.flatnonzero(pd.isna(sweep.values))[:1]
        tables = sweep.table, sweep.varied(thinned(np.arange(len(inputs)))), sweep.varied(missing)
        curve, usual, if_missing = (model.ensemble_.predict(part)[:, output] for part in tables)
        sweep.draw(ax, curve - usual.mean(), color=PALETTE[0])
        for level in if_missing - usual.mean():
            ax.axhline(level, color=PALETTE[3], linestyle="--", linewidth=1, label="missing")
            ax.legend(frameon=False, fontsize="small")
        if ax.yaxis.get_tick_params().get("labelleft", True):
            ax.set_ylabel("effect")
    return axes


def plot_coefficients(model: Boosting, output: int = 0, ax: "Axes | None" = None) -> "Axes":
    """A linear ensemble's slopes by round, per standard deviation of each feature."""
    used = np.flatnonzero(np.nan_to_num(np.atleast_2d(model.coef_)[output]))
    ensemble = model.ensemble_
    path = np.zeros((model.n_estimators_ + 1, len(used)))
    for number, round_ in enumerate(ensemble.rounds, 1):
        for term in round_.terms:
            if isinstance(fitted := term.model, LinearModel):
                slopes = (fitted.coef * fitted.spreads)[used]
                path[number] += term.scale * ensemble.axes[term.axis, output] * slopes
    path, ax = path.cumsum(axis=0), ax or new_axes()
    for rank, column in enumerate(_by_importance(np.abs(path[-1]))):
        if rank < _MOST_NAMED_PATHS:
            name = model.encoding_.dense_names[used[column]]
            ax.plot(path[:, column], color=PALETTE[rank], label=plain(name))
        else:
            ax.plot(path[:, column], color=GREY, linewidth=0.6, zorder=1)
    ax.set(xlabel="round", ylabel="slope × standard deviation")
    ax.locator_params(axis="x", integer=True)
    if len(used):
        ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_importances(model: Boosting, ax: "Axes | None" = None) -> "Axes":
    """The 20 largest of `feature_importances_`."""
    importances, names, ax = model.feature_importances_, feature_names(model), ax or new_axes()
    order = _by_importance(importances)[:_MOST_BARS][::-1]
    labels = [plain(names[position]) for position in order]
    ax.barh(range(len(order)), importances[order], color=PALETTE[0], tick_label=labels)
    ax.set_xlabel("share of the drop in training loss")
    return ax


class _Sweep:
    """One feature of X, varied while the others stay at typical values.

    Attributes:
        values: The feature in each row of X.
        grid: Its distinct values, or some of them, in order.
        table: An encoded row for each of those.
    """

    def __init__(self, model: Boosting, X: TableLike, inputs: Inputs, position: int) -> None:
        views = {term.view for term in model.ensemble_.terms} or {"ordinal"}
        self.inputs, self.position, self.is_stepwise = inputs, position, views == {"ordinal"}
        self.name, self.coder = feature_names(model)[position], model.encoding_.coders[position]
        self.typical = {view: _typical(inputs, view) for view in (*views, "ordinal")}
        self.values = model.encoding_.values(X, position)
        known = np.flatnonzero(np.isfinite(self.values))
        rows = known[np.unique(self.values[known], return_index=True)[1]]
        is_labelled = isinstance(self.coder, Categories)  # the commonest levels come first
        rows = rows[:_MOST_BARS] if is_labelled else thinned(rows)
        self.grid, self.table = self.values[rows], self.varied(rows)

    def varied(self, rows: np.ndarray) -> Inputs:
        """The typical row, with the feature as it is in each of these rows."""
        encoding, views = self.inputs.encoding, {}
        for view, typical in self.typical.items():
            is_varied = encoding.source(view) == self.position
            views[view] = np.where(is_varied, as_dense(self.inputs[view][rows]), typical)
        return Inputs.encoded(encoding, views)

    def scatter(self, ax: "Axes", target: np.ndarray) -> None:
        rows = np.flatnonzero(np.isfinite(self.values))
        if isinstance(self.coder, Categories):
            rows = np.flatnonzero(np.isin(self.values, self.grid))
        rows = thinned(rows)
        ax.scatter(self.values[rows], target[rows], s=8, color=GREY, alpha=0.4, linewidths=0)

    def draw(self, ax: "Axes", curve: np.ndarray, **style: Any) -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        if isinstance(self.coder, Categories):
            ax.plot(self.grid, curve, "o", **style)
            labels = [plain(self.coder.levels[int(place)]) for place in self.grid]
            ax.set_xticks(self.grid, labels, rotation=45, ha="right", rotation_mode="anchor")
        else:  # trees cut midway between values
            style["drawstyle"] = "steps-mid" if self.is_stepwise else "default"
            ax.plot(self.grid, curve, **style)
        if self.grid.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        ax.set_xlabel(plain(self.name) + " (days)" * (self.coder.kind == DURATION))


def _typical(inputs: Inputs, view: View) -> np.ndarray:
    """An encoded row with each number at its median and each category at its commonest level."""
    sample = as_dense(inputs[view][thinned(np.arange(len(inputs)))])
    row = np.array(pd.DataFrame(sample).quantile(0.5, interpolation="lower"))
    for position, coder in enumerate(inputs.encoding.coders):
        if isinstance(coder, Categories) and coder.n_one_hot:
            first, *others = np.flatnonzero(inputs.encoding.source(view) == position)
            row[first], row[others] = (0, np.nan) if view == "ordinal" else (1, 0)
    return row


def thinned(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced entries, the first and last included."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_POINTS)).round().astype(int)]


def _panels(count: int) -> np.ndarray:
    import matplotlib.pyplot as plt

    n_columns = min(count, 4 if count > 9 or count == 4 else 3)
    n_rows = -(-count // n_columns)
    figure = plt.figure(figsize=(3 * n_columns, 2.6 * n_rows), layout="constrained")
    axes = np.ravel(figure.subplots(n_rows, n_columns, sharey=True, squeeze=False))
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _by_importance(importances: np.ndarray) -> list[int]:
    return np.argsort(-importances, kind="stable").tolist()


def feature_names(model: Estimator) -> list[Hashable]:
    names: list[Hashable] = [f"x{position}" for position in range(model.n_features_in_)]
    return model.encoding_.names or names


def feature_position(model: Estimator, feature: Hashable) -> int:
    names = feature_names(model)
    if feature not in names and feature not in range(len(names)):
        raise ValueError(f"{feature!r} is not a feature. Give a column's name or position.")
    return names.index(feature) if feature in names else cast(int, feature)
