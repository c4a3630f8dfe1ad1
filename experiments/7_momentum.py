"""Do momentum and Adam help in function space?"""

import lab
import optax
import pandas as pd
from sklearn.datasets import make_friedman1

import fgboost as fg

OPTIMISERS = {
    "plain": (None, lab.COLOUR["tree boosting"], "-"),
    "momentum": (optax.sgd(1.0, momentum=0.9), lab.SKY, "--"),
    "Nesterov": (optax.sgd(1.0, momentum=0.9, nesterov=True), lab.BLACK, ":"),
    "Adam": (optax.adam(1.0), lab.BLACK, "-."),
}


def run(options: lab.Options) -> lab.Outcome:
    X, y = make_friedman1(1000 if options.quick else 3000, noise=1.0, random_state=0)
    methods = {
        label: fg.BoostingRegressor(learner=fg.Tree(max_depth=3), step="constant", optimizer=own)
        for label, (own, _, _) in OPTIMISERS.items()
    }
    search = dict(rate_factors=(0.03, 0.1, 0.3, 1, 3, 10, 30), n_seeds=5)
    budgets = (30, 400)
    if options.quick:
        search, budgets = dict(rate_factors=(0.3, 1, 3, 10), n_seeds=1), (30,)

    figure, axes = lab.panels(1, len(budgets), sharey=True, squeeze=False)
    tables = {}
    for ax, rounds in zip(axes.flat, budgets, strict=True):
        result = fg.compare(X, y, loss="mse", methods=methods, n_steps=rounds, **search)
        tables[rounds] = result.summary[["test_loss", "gap", "gap_ci", "learning_rate", "step"]]
        curves = result.history.pivot_table("test_loss", "step", "method")
        for label, (_, colour, style) in OPTIMISERS.items():
            ax.plot(curves[label], style, color=colour, label=label)
        ax.set(xlabel="round", title=f"rates tuned for {rounds} rounds", yscale="log")
    axes[0, 0].set_ylabel("test loss (mse)")
    axes[0, 0].set_yticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    lab.legend_below(figure)
    return pd.concat(tables, names=["rounds"]), figure


if __name__ == "__main__":
    lab.main(run)
