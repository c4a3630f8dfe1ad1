"""When do trees win, when does the network, and what does their blend gain?"""

from collections.abc import Iterator

import lab
import numpy as np
import pandas as pd
from benchmarks.folder import catalogue, real_table
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, root_mean_squared_error

import fgboost as fg
from fgboost.core.style import GREY

MOST_ROWS = 2_000


def tables(options: lab.Options) -> Iterator[tuple[str, object, np.ndarray, bool]]:
    if options.data is None or options.quick:
        X, smooth = make_friedman1(500 if options.quick else 2000, 5, noise=0.3, random_state=0)
        yield "smooth (generated)", X, smooth, False
        yield "steps (generated)", X, (np.floor(4 * X[:, :2]) % 2).sum(axis=1), False
        return
    for name, entry in catalogue(options.data).items():
        if entry["task"] != "survival":
            yield name, *real_table(options.data, name), entry["task"] in ("binary", "multiclass")


def run(options: lab.Options) -> lab.Outcome:
    rows = {}
    for name, X, y, has_classes in tables(options):
        test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
        X, train = pd.DataFrame(X), train[:MOST_ROWS]
        blend = (fg.BlendClassifier if has_classes else fg.BlendRegressor)().fit(
            X.iloc[train], y[train]
        )
        row, weights = {"rows": len(train), "trees' weight": blend.weights_[0]}, blend.weights_
        for label, shares in {"trees": [1, 0], "network": [0, 1], "blend": weights}.items():
            blend.weights_ = np.array(shares)
            if has_classes:
                row[label] = log_loss(
                    y[test], blend.predict_proba(X.iloc[test]), labels=blend.classes_
                )
            else:
                row[label] = root_mean_squared_error(y[test], blend.predict(X.iloc[test]))
        rows[name] = row
    table = pd.DataFrame(rows).T
    table = table.loc[(table["network"] / table["trees"]).sort_values().index]

    figure, ax = lab.panels(1, 1)
    figure.set_figheight(4.5)
    for label, colour in ("network", lab.COLOUR["MLP descent"]), ("blend", lab.BLACK):
        ax.plot(
            table.index,
            (table[label] / table["trees"]).clip(0.5, 1.5),
            "o",
            color=colour,
            label=label,
        )
    ax.axhline(1, color=GREY, linewidth=1, label="trees")
    ax.set_ylabel("test error over the trees',\ncut at 0.5 and 1.5")
    ax.tick_params(axis="x", rotation=90)
    ax.grid(axis="x", alpha=0.25)
    lab.legend_below(figure)
    return table, figure


if __name__ == "__main__":
    lab.main(run)
