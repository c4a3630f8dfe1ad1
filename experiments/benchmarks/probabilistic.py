"""Distributions and quantiles with default settings: likelihood, coverage and recovery."""

import argparse
import re
import time
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
import pandas as pd
from folder import catalogue, real_table
from harness import arguments, as_codes, publish, splits
from scipy import stats
from scipy.special import expit
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error

import fgboost as fg

# NGBoost's test negative log-likelihoods, as quoted by Matsubara (2024)
PUBLISHED = {
    "concrete": 3.04,
    "energy": 0.60,
    "kin8nm": -0.49,
    "power": 2.79,
    "protein": 2.81,
    "wine_red": 0.91,
    "yacht": 0.20,
}
LEVELS = [0.05, 0.5, 0.95]
MOST_ROWS = 20_000


def published_splits(n_rows: int, count: int) -> Iterator[list[np.ndarray]]:
    rng = np.random.RandomState(1)
    for _ in range(count):
        yield np.split(rng.choice(range(n_rows), n_rows, replace=False), [round(0.9 * n_rows)])


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def likelihood(args: argparse.Namespace) -> None:
    rows = []
    for name in filter(partial(re.search, args.only), PUBLISHED):
        frame, y = real_table(args.data, name)
        X, results = as_codes(frame), []
        count = min(args.repeats * (4 if len(y) < 2_000 else 1), 5 if name == "protein" else 20)
        for train, test in published_splits(len(y), count):
            models = [
                fg.BoostingRegressor(loss).fit(X[train], y[train]) for loss in ("gaussian", "mse")
            ]
            (mean, deviation), plain = models[0].predict(X[test]).T, models[1].predict(X[test])
            errors = [root_mean_squared_error(y[test], pred) for pred in (mean, plain)]
            results.append([-stats.norm.logpdf(y[test], mean, deviation).mean(), *errors])
        loss, ours, plain = np.mean(results, axis=0)
        rows.append([name, count, loss, PUBLISHED[name], ours / plain])
        print(rows[-1], flush=True)
    rows.append(["mean", "", *np.mean([row[2:] for row in rows], axis=0)])
    columns = "table", "splits", "test NLL", "NGBoost's, published", "RMSE / that of `mse`"
    rows = [[*row[:2], f"{row[2]:.2f}", f"{row[3]:.2f}", f"{row[4]:.3f}"] for row in rows]
    publish("likelihood", [dict(zip(columns, row, strict=True)) for row in rows], args)


def speed(args: argparse.Namespace) -> None:
    import ngboost

    rows = []
    for name in filter(partial(re.search, args.only), PUBLISHED):
        frame, y = real_table(args.data, name)
        X, (train, _) = as_codes(frame), next(published_splits(len(y), 1))
        models = {
            "fgboost": fg.BoostingRegressor("gaussian", n_jobs=1),
            "NGBoost": ngboost.NGBRegressor(verbose=False),
        }
        rows.append({"CPU seconds to fit": name})
        rows[-1] |= {k: cpu_seconds(partial(m.fit, X[train], y[train])) for k, m in models.items()}
    rows.append({"CPU seconds to fit": "all"} | {k: sum(row[k] for row in rows) for k in models})
    publish("likelihood_speed", rows, args)


def interval_row(
    name: str, X: pd.DataFrame, y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list:
    loss = fg.get_loss("quantile", q=LEVELS)
    pred = fg.BoostingRegressor(loss).fit(X.iloc[train], y[train]).predict(X.iloc[test])
    pinball = np.mean(
        [mean_pinball_loss(y[test], p, alpha=q) for p, q in zip(pred.T, LEVELS, strict=True)]
    )
    return [np.mean((pred[:, 0] <= y[test]) & (y[test] <= pred[:, 2])), pinball]


def coverage(args: argparse.Namespace) -> None:
    rows = []
    for name, entry in catalogue(args.data).items():
        if "regression" in entry["task"] and entry["rows"] > 1_000 and re.search(args.only, name):
            X, y = real_table(args.data, name)
            parts = splits(len(y), args.repeats if len(y) < 2_000 else 1, args.seed)
            results = [interval_row(name, X, y, train[:MOST_ROWS], test) for train, test in parts]
            rows.append([name, entry["use"], *np.mean(results, axis=0)])
            print(rows[-1], flush=True)
    if re.search(args.only, "bike_hour"):
        X, y = real_table(args.data, "bike_hour")
        days = pd.read_csv(args.data / "bike_hour.csv.gz")["dteday"]
        X["date"] = pd.to_datetime(days, format="%m/%d/%y")
        parts = np.split(np.arange(len(y)), [round(0.85 * len(y))])
        rows.append(["bike_hour, the last 15%", "tune", *interval_row("bike_hour", X, y, *parts)])
    columns = "table", "use", "90% interval covers", "pinball loss"
    publish("coverage", [dict(zip(columns, row, strict=True)) for row in rows], args)


def simulate(name: str, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the true raw outputs: the first follows three features, and the second another."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 6))
    a, b = 1.5 * np.sin(4 * X[:, 0]) + 2 * X[:, 1] * X[:, 2], 1.5 * X[:, 3] - 0.75
    raw = {
        "lognormal": (a, b - 0.7),
        "dispersed_gamma": (a, b - 1),
        "beta": (a - 1, 2.5 + 2 * b),
        "dispersed_negative_binomial": (a + 1.5, 2 * b - 1.5),
        "zero_inflated_poisson": (a + 1, 3 * b - 0.7),
        "gaussian_crps": (a, b - 0.7),
        "weibull_interval": (a, 0.8 + b),
        "gaussian_mixture": (a + 2, 0 * a - 1, -a - 2, 0 * a - 0.5, 3 * b),
    }[name]
    first, second = np.exp(raw[:2])
    if name == "lognormal":
        y = rng.lognormal(a, second)
    elif name == "dispersed_gamma":
        y = rng.gamma(second**-2, first * second**2)
    elif name == "beta":
        y = rng.beta(expit(raw[0]) * second, expit(-raw[0]) * second).clip(1e-9, 1 - 1e-9)
    elif name == "dispersed_negative_binomial":
        y = rng.negative_binomial(1 / second, 1 / (1 + second * first))
    elif name == "zero_inflated_poisson":
        y = rng.poisson(first) * (rng.uniform(size=n_rows) > expit(raw[1]))
    elif name == "gaussian_crps":
        y = rng.normal(a, second)
    elif name == "weibull_interval":
        lower = np.floor(4 * first * rng.weibull(second)) / 4
        y = np.c_[np.minimum(lower, 12), np.where(lower >= 12, np.inf, lower + 0.25)]
    else:
        is_first = rng.uniform(size=n_rows) < expit(raw[4])
        y = np.where(is_first, rng.normal(raw[0], second), rng.normal(raw[2], np.exp(raw[3])))
    return X, y.astype(float), np.column_stack(raw)


FAMILIES = (
    *("lognormal", "dispersed_gamma", "beta", "dispersed_negative_binomial"),
    *("zero_inflated_poisson", "gaussian_crps", "weibull_interval", "gaussian_mixture"),
)


def recovery(args: argparse.Namespace) -> None:
    """Each family as a bare function, with no link or domain to tell what it is."""
    rows = []
    for name in filter(partial(re.search, args.only), FAMILIES):
        family, closed = fg.get_loss(name), []
        bare = fg.Loss(
            partial(lambda fn, pred, y: fn(pred, y), family.fn), n_outputs=family.n_outputs
        )
        for seed in range(args.repeats):
            model = fg.BoostingRegressor(bare).fit(*simulate(name, 3_000, seed)[:2])
            X, y, truth = simulate(name, 20_000, 99)
            with jax.enable_x64(True):
                constant, ours, best = (
                    float(family(raw + 0 * truth, y).mean())
                    for raw in (model.init_, model.predict(X), truth)
                )
            closed.append((constant - ours) / (constant - best))
        rows.append(
            {"share of the gap closed": name, "mean": np.mean(closed), "worst seed": min(closed)}
        )
        print(
            rows[-1], [stage["outputs"] for stage in model.stages_], time.process_time(), flush=True
        )
    publish("recovery", rows, args)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (likelihood, speed, coverage, recovery)}
    ARGS = arguments(__doc__, list(PARTS))
    for part in ARGS.parts:
        PARTS[part](ARGS)
