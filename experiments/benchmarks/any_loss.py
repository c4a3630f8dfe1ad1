"""Test loss of a bare function, beside XGBoost's and LightGBM's built-in and custom losses."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import lightgbm
import numpy as np
import xgboost
from folder import real_table
from harness import THREADS, arguments, as_codes, geometric_mean, publish, splits

import fgboost as fg

ROUNDS, DEPTH, RATE = 200, 6, 0.1
REAL = ("concrete", "power", "california", "diamonds", "abalone", "protein")
COUNTS = ("bike_hour", "abalone", "datacar")


class Case(NamedTuple):
    """Losses are deviances, zero at a perfect fit, so that their ratios mean something."""

    fn: Callable
    tables: tuple[str, ...]
    xgboost: dict | None = None
    lightgbm: dict | None = None
    is_linked: bool = False
    is_scaled: bool = False  # y is standardised, which is what δ = 1 is meant for


def pinball(pred, y):
    return jnp.maximum(0.9 * (y - pred), 0.1 * (pred - y))


def huber(pred, y):
    return jnp.where(jnp.abs(y - pred) <= 1, (y - pred) ** 2 / 2, jnp.abs(y - pred) - 0.5)


def poisson(pred, y):
    return jnp.exp(pred) - y * pred - y + jax.scipy.special.xlogy(y, y)


def tweedie(pred, y):
    return 2 * jnp.exp(pred / 2) + 2 * y * jnp.exp(-pred / 2) - 4 * jnp.sqrt(y)


def objective(name: str, **options: Any) -> dict:
    return {"objective": name, **options}


CASES = {
    "squared": Case(
        lambda p, y: (p - y) ** 2 / 2, REAL, objective("reg:squarederror"), objective("l2")
    ),
    "absolute": Case(
        lambda p, y: jnp.abs(p - y), REAL, objective("reg:absoluteerror"), objective("l1")
    ),
    "pinball 0.9": Case(
        pinball,
        REAL,
        objective("reg:quantileerror", quantile_alpha=0.9),
        objective("quantile", alpha=0.9),
    ),
    "Huber": Case(huber, REAL, None, objective("huber", alpha=1.0), is_scaled=True),
    "pseudo-Huber": Case(
        lambda p, y: jnp.sqrt(1 + (p - y) ** 2) - 1,
        REAL,
        objective("reg:pseudohubererror"),
        is_scaled=True,
    ),
    "percentage": Case(
        lambda p, y: jnp.abs(p - y) / jnp.maximum(1, y), REAL, None, objective("mape")
    ),
    "Cauchy": Case(lambda p, y: jnp.log1p((p - y) ** 2), REAL),
    "Poisson": Case(poisson, COUNTS, objective("count:poisson"), objective("poisson"), True),
    "Tweedie": Case(
        tweedie, (*COUNTS, "diamonds"), objective("reg:tweedie"), objective("tweedie"), True
    ),
    "gamma": Case(
        lambda p, y: y * jnp.exp(-p) + p - jnp.log(y) - 1,
        REAL[:5],
        objective("reg:gamma"),
        objective("gamma"),
        True,
    ),
    "logistic": Case(
        lambda p, y: jnp.logaddexp(0, p) - y * p,
        ("adult", "spambase"),
        objective("binary:logistic"),
        objective("binary"),
        True,
    ),
}


def run_xgboost(X: Any, y: Any, X_test: Any, options: dict, derivatives: Any = None) -> np.ndarray:
    settings = {"max_depth": DEPTH, "eta": RATE, "nthread": THREADS, **options}
    settings |= {"base_score": 0.0} if derivatives else {}
    custom = derivatives and (lambda pred, _: derivatives(pred))
    model = xgboost.train(settings, xgboost.QuantileDMatrix(X, y), ROUNDS, obj=custom)
    return model.inplace_predict(X_test, predict_type="margin")


def run_lightgbm(X: Any, y: Any, X_test: Any, options: dict, derivatives: Any = None) -> np.ndarray:
    settings = {"max_depth": DEPTH, "num_leaves": 2**DEPTH, "learning_rate": RATE, "verbose": -1}
    settings |= {"objective": lambda pred, _: derivatives(pred)} if derivatives else options
    model = lightgbm.train(settings | {"num_threads": THREADS}, lightgbm.Dataset(X, y), ROUNDS)
    return model.predict(X_test, raw_score=True)


def fed_autodiff(
    run: Callable, case: Case, X: Any, y: Any, X_test: Any, standardise: bool
) -> np.ndarray:
    """A peer with the loss's derivatives, and the right start value as a gift."""
    scale = y.std() if standardise else 1.0
    start = fg.BoostingRegressor(case.fn, n_estimators=0).fit(X, y / scale).init_
    gradient = jax.grad(lambda pred: case.fn(start + pred, y / scale).sum())
    both = jax.jit(lambda pred: jax.jvp(gradient, (pred,), (jnp.ones_like(pred),)))

    def derivatives(pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope, curvature = map(np.array, both(pred.astype(np.float64)))
        return slope, np.ones(len(y)) if standardise else curvature

    return scale * (start + run(X, y, X_test, {}, derivatives))


def mean_losses(case: Case, X: np.ndarray, y: np.ndarray, with_autodiff: bool) -> dict[str, float]:
    """Mean test losses over splits: more of them for a smaller table."""
    peers = {"XGBoost": (run_xgboost, case.xgboost), "LightGBM": (run_lightgbm, case.lightgbm)}
    losses: dict[str, list[float]] = {}
    for train, test in splits(len(y), int(np.clip(20_000 // len(y), 1, 5))):
        data = X[train], y[train], X[test]
        model = fg.BoostingRegressor(case.fn, fg.Tree(DEPTH), ROUNDS, RATE, n_jobs=THREADS)
        predictions = {"fgboost": model.fit(*data[:2]).predict(data[2])}
        for name, (run, options) in peers.items():
            if options:
                predictions[f"{name} built-in"] = run(*data, options)
            if with_autodiff:
                predictions[f"{name} autodiff"] = fed_autodiff(run, case, *data, False)
            if with_autodiff and not case.is_linked:  # nobody standardises counts or labels
                predictions[f"{name} standardised"] = fed_autodiff(run, case, *data, True)
        for name, pred in predictions.items():
            loss = float(case.fn(pred.astype(np.float64), y[test]).mean())
            losses.setdefault(name, []).append(np.inf if np.isnan(loss) else loss)
    return {name: float(np.mean(values)) for name, values in losses.items()}


def main(args: argparse.Namespace) -> None:
    rows, everything = [], []
    for name, case in CASES.items():
        if not re.search(args.only, name):
            continue
        results, behind = [], {}
        for table in case.tables:
            frame, y = real_table(args.data, table)
            y = (y == y[0] if y.dtype == object else y).astype(float)
            y = (y - y.mean()) / y.std() if case.is_scaled else y
            results.append(own := mean_losses(case, as_codes(frame), y, "autodiff" in args.parts))
            if built_in := [loss for label, loss in own.items() if label.endswith("built-in")]:
                behind[table] = own["fgboost"] / min(built_in)
        print(name, {table: round(ratio, 3) for table, ratio in behind.items()}, flush=True)
        row: dict[str, Any] = {"loss": name, "tables": len(results)}
        if behind:
            worst = max(behind, key=behind.__getitem__)
            row["fgboost / better built-in"] = f"{geometric_mean([*behind.values()]):.3f}"
            row["worst table"] = f"{behind[worst]:.3f} ({worst})"
            everything += behind.values()
        for label in results[0]:
            if label.endswith(("autodiff", "standardised")):
                ratio = geometric_mean([own[label] / own["fgboost"] for own in results])
                row[f"{label} / fgboost"] = ratio
        rows.append(row)
    summary = f"**{geometric_mean(everything):.3f}**", f"{max(everything):.3f}"
    rows.append({"loss": "all", "fgboost / better built-in": summary[0], "worst table": summary[1]})
    publish("any_loss", rows, args)


if __name__ == "__main__":
    with jax.enable_x64(True):
        main(arguments(__doc__, ["built_in", "autodiff"]))
