"""Is descent a fair opponent? The MLP against CatBoost, and L-BFGS against least squares."""

import argparse
import re
from functools import partial

import numpy as np
import optax
import pandas as pd
from defaults import Predict, error, fit_catboost, n_splits, tables, without_missing_text
from folder import catalogue, real_table
from harness import (
    THREADS,
    arguments,
    geometric_mean,
    publish,
    splits,
    timed,
)
from sklearn.linear_model import LinearRegression

import fgboost as fg

RATIO = "test error / CatBoost's"


def fit_mlp(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Predict:
    if has_classes:
        return fg.DescentClassifier(model="mlp", verbose=False).fit(X, y).predict_proba
    return fg.DescentRegressor(model="mlp", verbose=False).fit(X, y).predict


def mlp(args: argparse.Namespace) -> None:
    """Defaults on both sides. The first split's seconds include JAX's compilation."""
    rows, times = [], []
    for name, X, y, has_classes in tables(args):
        if catalogue(args.data)[name]["use"] != "report":
            continue
        errors, seconds = np.zeros((2, 2, count := n_splits(len(y))))
        catboost = partial(fit_catboost, thread_count=THREADS)
        sides = (fit_mlp, X), (catboost, without_missing_text(X))
        for split, (train, test) in enumerate(splits(len(y), count, args.seed)):
            for side, (fit, own) in enumerate(sides):
                work = partial(fit, own.iloc[train], y[train], has_classes)
                seconds[side, split], predict = timed(work)
                errors[side, split] = error(predict(own.iloc[test]), y[test], y[train])
        ours, theirs = errors.mean(axis=1)
        rows.append({"table": name, "rows": f"{len(y):,}", "MLP": ours, "CatBoost": theirs})
        rows[-1][RATIO] = ours / theirs
        times.append({"table": name, "MLP, s": seconds[0, 0], "CatBoost, s": seconds[1, 0]})

    ratios = [row[RATIO] for row in rows]
    summaries = {"geometric mean": geometric_mean, "median": np.median, "worst": max}
    rows += [{"table": f"**{label}**", RATIO: of(ratios)} for label, of in summaries.items()]
    publish("descent mlp", [row | {RATIO: f"{row[RATIO]:.3f}"} for row in rows], args)
    totals = {side: sum(row[side] for row in times) for side in ("MLP, s", "CatBoost, s")}
    publish("descent times", [*times, {"table": "all", **totals}], args)


def lbfgs(args: argparse.Namespace) -> None:
    rows = []
    for name in filter(partial(re.search, args.only), ("concrete", "kin8nm")):
        X, y = real_table(args.data, name)
        least = np.mean((LinearRegression().fit(X, y).predict(X) - y) ** 2) / 2
        model = fg.DescentRegressor(optimizer=optax.lbfgs(), n_steps=100).fit(X, y)
        excess = model.train_loss_ / least - 1
        rows.append(
            {
                "table": name,
                "steps to 1e-6": next(iter(np.flatnonzero(excess < 1e-6)), "over 100"),
                "relative difference after 100 steps": f"{abs(excess[-1]):.0e}",
            }
        )
    publish("descent lbfgs", rows, args)


if __name__ == "__main__":
    parts = {"mlp": mlp, "lbfgs": lbfgs}
    args = arguments(__doc__, list(parts))
    if args.data is None:
        raise SystemExit("Pass --data FOLDER. docs/performance.md names its tables.")
    for part in args.parts:
        parts[part](args)
