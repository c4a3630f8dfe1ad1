"""Is descent a fair opponent? L-BFGS against least squares, and the MLP against scikit-learn's."""

import argparse
import re
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import optax
from harness import arguments, publish, real_table, splits, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.neural_network import MLPRegressor

import fgboost as fg

TABLES = ("concrete", "kin8nm")


def tables(args: argparse.Namespace) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in TABLES:
        if re.search(args.only, name):
            X, y = real_table(args.data, name)
            yield name, X.to_numpy(float), y


def mlp(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    models = {"fgboost": fg.DescentRegressor(model="mlp"), "scikit-learn": MLPRegressor()}
    for name, X, y in tables(args):
        errors, seconds = np.zeros((2, len(models), args.repeats))
        for split, (train, test) in enumerate(splits(len(y), args.repeats, args.seed)):
            Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
            centre, spread = y[train].mean(), y[train].std()
            for side, model in enumerate(models.values()):
                model.set_params(random_state=split, verbose=False)
                fit = partial(model.fit, Z[train], (y[train] - centre) / spread)
                seconds[side, split], _ = timed(fit)
                predicted = centre + spread * model.predict(Z[test])
                errors[side, split] = root_mean_squared_error(y[test], predicted)
        for label, error, times in zip(models, errors, seconds, strict=True):
            yield {
                "table": name,
                "MLP": label,
                "test RMSE": error.mean(),
                "median fit, s": np.median(times),
                "first fit, s": times[0],
            }


def lbfgs(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for name, X, y in tables(args):
        least = np.mean((LinearRegression().fit(X, y).predict(X) - y) ** 2) / 2
        model = fg.DescentRegressor(optimizer=optax.lbfgs(), n_steps=100).fit(X, y)
        excess = model.train_loss_ / least - 1
        yield {
            "table": name,
            "steps to 1e-6": next(iter(np.flatnonzero(excess < 1e-6)), "over 100"),
            "relative difference after 100 steps": f"{abs(excess[-1]):.0e}",
        }


if __name__ == "__main__":
    parts = {"mlp": mlp, "lbfgs": lbfgs}
    args = arguments(__doc__, list(parts))
    if args.data is None:
        raise SystemExit(f"Pass --data FOLDER, with the tables {' and '.join(TABLES)}.")
    for part in args.parts:
        publish(f"descent {part}", list(parts[part](args)), args)
