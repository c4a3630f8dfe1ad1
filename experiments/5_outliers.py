"""Does robustness to outliers come from the loss, or from the space that it is minimised in?"""

from itertools import product

import lab
import numpy as np
import pandas as pd

import fgboost as fg

LOSSES, SLOPES = ("mse", "absolute", "huber"), np.array([2.0, -1.0, 0.5])
TREE = fg.Tree(max_depth=3, min_samples_leaf=30)
METHODS = {
    "linear boosting": fg.BoostingRegressor(learner="linear", n_estimators=100),
    "linear descent": fg.DescentRegressor(),
    "tree boosting": fg.BoostingRegressor(learner=TREE, n_estimators=100),
    "MLP descent": fg.DescentRegressor(model="mlp", n_steps=200),
}


def run(options: lab.Options) -> lab.Outcome:
    shares = (0.0, 0.2) if options.quick else (0.0, 0.02, 0.05, 0.1, 0.2, 0.3)
    labels = list(METHODS)[: 2 if options.quick else None]
    rows = []
    for seed, share in product(range(1 if options.quick else 5), shares):
        rng = np.random.default_rng(seed)
        X, unseen = rng.normal(size=(2, 1000, 3))
        y = X @ SLOPES + rng.normal(size=1000)
        y += (rng.uniform(size=1000) < share) * rng.exponential(30, 1000)
        for label, loss in product(labels, LOSSES):
            error = METHODS[label].set_params(loss=loss).fit(X, y).predict(unseen) - unseen @ SLOPES
            rows.append((loss, label, share, np.sqrt(np.mean(error**2))))
    table = pd.DataFrame(rows, columns=["loss", "method", "share_of_outliers", "rmse"])
    table = table.pivot_table("rmse", ["loss", "method"], "share_of_outliers", sort=False)

    figure, axes = lab.panels(1, 3, sharey=True)
    for (ax, loss), label in product(zip(axes, LOSSES, strict=True), labels):
        marks = "x--" if "descent" in label else "o-"
        ax.plot(table.loc[loss, label], marks, color=lab.COLOUR[label], mfc="none", label=label)
        ax.set(xlabel="share of outliers", title=f"{loss} loss", yscale="log")
    axes[0].set_ylabel("RMSE to the clean function")
    lab.legend_below(figure)
    return table, figure


if __name__ == "__main__":
    lab.main(run)
