"""Time, test error and peak memory, beside XGBoost, LightGBM, CatBoost and scikit-learn."""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from folder import real_table
from harness import (
    THREADS,
    arguments,
    as_codes,
    in_new_process,
    peak_megabytes,
    publish,
    race,
    splits,
    synthetic,
    timed,
    versions,
)
from peers import LIBRARIES, make
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits


class Work(NamedTuple):
    table: tuple[int, int] | str
    loss: str = "squared"
    rounds: int = 100
    depth: int = 6

    def __str__(self) -> str:
        table = self.table if isinstance(self.table, str) else "{:,} × {}".format(*self.table)
        return f"{table}, {self.loss}, {self.rounds:,} {'stumps' if self.depth == 1 else 'trees'}"

    def data(self, folder: Any) -> tuple[np.ndarray, ...]:
        if isinstance(self.table, str):
            frame, y = real_table(folder, self.table)
            X, (train, test) = as_codes(frame), next(splits(len(y), 1))
            return X[train], y[train], X[test], y[test]
        (X, y), (X_test, y_test) = synthetic(*self.table), synthetic(50_000, self.table[1], seed=1)
        return (
            (X, y > 0.8, X_test, y_test > 0.8)
            if self.loss == "logistic"
            else (X, y, X_test, y_test)
        )

    def error(self, model: Any, X: np.ndarray, y: np.ndarray) -> float:
        if self.loss == "logistic":
            return log_loss(y, model.predict_proba(X))
        size = np.abs(model.predict(X) - y)
        return float(size.mean() if self.loss == "absolute" else np.sqrt(np.mean(size**2)))


WORKS = [
    Work((1_000_000, 28)),
    Work((200_000, 28)),
    Work((50_000, 500)),
    Work((200_000, 28), "logistic"),
    Work((200_000, 28), "absolute"),
    Work((20_000, 20), rounds=200),
    *(Work(name, rounds=200) for name in ("protein", "diamonds", "california")),
    Work((1_000, 10)),
    Work((200_000, 28), rounds=1_000, depth=1),
]


def measure_fit(library: str, work: Work, folder: Any) -> tuple[float, float]:
    """Seconds, and peak megabytes above those in use with the data and the library loaded."""
    X, y, *_ = work.data(folder)
    make(library, work.loss, 2, work.depth).fit(X[:500], y[:500])
    return peak_megabytes(partial(make(library, *work[1:]).fit, X, y))


def fit(args: argparse.Namespace) -> None:
    times, errors = [], []
    for work in chosen_works(args):
        X, y, X_test, y_test = work.data(args.data)
        runners = {name: partial(make(name, *work[1:]).fit, X, y) for name in LIBRARIES}
        seconds, models = race(runners, args.repeats)
        lead = min(seconds[name] for name in LIBRARIES[1:]) / seconds["fgboost"]
        error = {name: work.error(model, X_test, y_test) for name, model in models.items()}
        times.append({"seconds to fit": work, **seconds, "lead": f"**{lead:.1f}×**"})
        ratios = {name: f"{value / error['XGBoost']:.3f}" for name, value in error.items()}
        errors.append({"test error / XGBoost's": work, **ratios})
    publish("fit", times, args)
    publish("error", errors, args)


def memory(args: argparse.Namespace) -> None:
    rows = []
    for work in chosen_works(args):
        peaks = {
            name: round(in_new_process(measure_fit, name, work, args.data)[1]) for name in LIBRARIES
        }
        rows.append({"peak MB above the input": work, **peaks})
    publish("memory", rows, args)


def chosen_works(args: argparse.Namespace) -> list[Work]:
    possible = [work for work in WORKS if args.data or not isinstance(work.table, str)]
    return [work for work in possible if re.search(args.only, str(work))]


def predict(args: argparse.Namespace) -> None:
    X, y = synthetic(200_000, 28)
    models = {name: make(name, "squared", 100, 6).fit(X, y) for name in LIBRARIES}
    calls = {name: model.predict for name, model in models.items()}
    # The peers' quickest ways in, past their scikit-learn wrappers
    calls["XGBoost"] = models["XGBoost"].get_booster().inplace_predict
    calls["LightGBM"] = partial(models["LightGBM"].booster_.predict, num_threads=THREADS)
    rows = []
    for label, table, count, unit in (
        ("200,000 rows, ms", X, 1, 1e3),
        ("one row, µs", X[:1], 500, 1e6),
    ):
        runners = {name: partial(_repeat, call, table, count) for name, call in calls.items()}
        each = {
            name: t / count * unit for name, t in race(runners, 2 * args.repeats + 1)[0].items()
        }
        rows.append({"predict with 100 trees": label, **each})
    publish("predict", rows, args)


def _repeat(call: Callable, table: np.ndarray, count: int) -> None:
    for _ in range(count):
        call(table)


def scale(args: argparse.Namespace) -> None:
    rows = []
    for n_rows in (1_000_000, 10_000_000):
        row: dict[str, Any] = {"100 trees, 28 features": f"{n_rows:,} rows"}
        for name in ("fgboost", "LightGBM"):
            row[f"{name}, s"], row[f"{name}, MB"] = in_new_process(
                measure_fit, name, Work((n_rows, 28)), None
            )
        rows.append(row)
    publish("scale", rows, args)


def first_fits(cache: str) -> list[float]:
    os.environ["NUMBA_CACHE_DIR"] = cache
    X, y = synthetic(1_000, 10)
    return [timed(partial(make("fgboost", "squared", 100, 6).fit, X, y))[0] for _ in range(2)]


def start_up(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache:
        (cold, _), (warm, again) = (in_new_process(first_fits, cache) for _ in range(2))
    row = {"first ever": cold, "first in a process": warm, "second": again}
    publish("start_up", [{"seconds to fit": "1,000 × 10, 100 trees", **row}], args)


def frames(args: argparse.Namespace) -> None:
    X, y = synthetic(1_000_000, 28)
    X[:, -4:] = np.random.default_rng(0).integers((3, 10, 40, 200), size=(len(X), 4))
    frame = pd.DataFrame(X)
    for column in range(24, 28):
        frame[column] = "level " + frame[column].astype(int).astype(str)
    model = make("fgboost", "squared", 100, 6)
    runners = {
        "array": partial(model.fit, X, y),
        "pandas, 4 text columns": partial(model.fit, frame, y),
    }
    publish("frames", [{"seconds to fit": Work(X.shape), **race(runners, args.repeats)[0]}], args)


def componentwise(args: argparse.Namespace) -> None:
    import fgboost as fg

    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000, 10_000))
    y = X[:, :20].sum(axis=1) + rng.normal(size=1_000)

    def recursion() -> None:
        centred, residual = X - X.mean(axis=0), y - y.mean()
        squares = (centred**2).sum(axis=0)
        for _ in range(1_000):
            cross = residual @ centred
            best = np.argmax(cross**2 / squares)
            residual -= 0.1 * cross[best] / squares[best] * centred[:, best]

    model = fg.BoostingRegressor(lambda pred, y: (pred - y) ** 2, "componentwise", 1_000)
    seconds, _ = race(
        {"fgboost": partial(model.fit, X, y), "NumPy recursion": recursion}, args.repeats
    )
    publish("componentwise", [{"seconds to fit": "1,000 × 10,000, 1,000 rounds", **seconds}], args)


if __name__ == "__main__":
    PARTS = {f.__name__: f for f in (fit, memory, predict, scale, start_up, frames, componentwise)}
    ARGS = arguments(__doc__, list(PARTS))
    print(versions())
    with threadpool_limits(THREADS):
        for part in ARGS.parts:
            PARTS[part](ARGS)
