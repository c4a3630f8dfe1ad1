"""What do Newton's direction and a searched step each contribute?"""

from itertools import product

import lab
import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1

import fgboost as fg

RULES = {
    "constant": dict(color=lab.BLACK),
    "line_search": dict(color=lab.SKY, marker="o", markevery=(5, 20)),
    "leaf": dict(color=lab.COLOUR["tree boosting"], marker="^", markevery=(15, 20)),
}
DIRECTIONS = {"gradient": "--", "newton": "-"}


def run(options: lab.Options) -> lab.Outcome:
    rng = np.random.default_rng(0)
    X, signal = make_friedman1(500 if options.quick else 3000, random_state=0)
    signal = (signal - signal.mean()) / signal.std()
    targets = {
        "logistic": 2 * signal + rng.logistic(size=len(X)) > 0,
        "poisson": rng.poisson(np.exp(3 + signal)),
        "absolute": 100 * signal + rng.laplace(0, 20, len(X)),
    }
    rounds = 20 if options.quick else 100

    figure, axes = lab.panels(1, 3, sharey=True)
    rows = {}
    for ax, (loss, y) in zip(axes, targets.items(), strict=True):
        curves = {}
        for rule, direction in product(RULES, DIRECTIONS):
            if (loss, direction) == ("absolute", "newton"):
                continue  # there is no curvature to divide by
            model = fg.BoostingRegressor(loss, fg.Tree(max_depth=3), rounds, 0.1, direction, rule)
            try:
                curves[direction, rule] = model.fit(X, y).train_loss_
            except fg.NonFiniteLoss:
                curves[direction, rule] = np.full(rounds + 1, np.inf)
        start, best = min(c[0] for c in curves.values()), min(c[-1] for c in curves.values())
        progress = {key: (start - curve) / (start - best) for key, curve in curves.items()}
        rows[loss] = {key: own[-1] if own[-1] > 0 else -np.inf for key, own in progress.items()}
        for (direction, rule), own in progress.items():
            label = f"{direction}, {rule}"
            if own[-1] > 0:
                ax.plot(own, DIRECTIONS[direction], **RULES[rule], label=label)
            else:
                ax.text(0.95, 0.1, f"{label}: diverged", ha="right", transform=ax.transAxes)
        ax.set(xlabel="round", title=f"{loss} loss", ylim=(0, 1.03))
    axes[0].set_ylabel("drop in training loss ÷ the largest")
    lab.legend_below(figure)
    return pd.DataFrame(rows).sort_index().rename_axis(["direction", "step"]), figure


if __name__ == "__main__":
    lab.main(run)
