"""Default settings on both sides: fgboost against CatBoost, on every real table."""

import argparse
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import catboost
import numpy as np
import pandas as pd
from harness import (
    THREADS,
    arguments,
    catalogue,
    geometric_mean,
    publish,
    real_table,
    splits,
    timed,
)
from sklearn.metrics import log_loss, root_mean_squared_error

import fgboost as fg


def tables(args: argparse.Namespace) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, bool]]:
    for name, entry in catalogue(args.data).items():
        if entry["task"] != "survival" and re.search(args.only, name):
            yield name, *real_table(args.data, name), entry["task"] in ("binary", "multiclass")


def n_splits(n_rows: int) -> int:
    return 10 if n_rows < 500 else 5 if n_rows < 2_000 else 3 if n_rows < 5_000 else 1


def fit_fgboost(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Any:
    kind = fg.BoostingClassifier if has_classes else fg.BoostingRegressor
    return kind(n_jobs=THREADS, verbose=False).fit(X, y)


def fit_catboost(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Any:
    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    text = list(X.select_dtypes(exclude="number"))
    return kind(cat_features=text, thread_count=THREADS, verbose=0, allow_writing_files=False).fit(
        X, y
    )


def without_missing_text(X: pd.DataFrame) -> pd.DataFrame:
    return X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "missing"))  # CatBoost insists


def error(model: Any, X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> float:
    if has_classes:
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return root_mean_squared_error(y, model.predict(X))


def main(args: argparse.Namespace) -> None:
    fit_fgboost(np.eye(50), np.arange(50.0), False)  # loads the kernels; JAX's compiling is timed
    rows, totals = [], np.zeros(2)
    for name, X, y, has_classes in tables(args):
        errors, seconds, count = np.zeros(2), np.zeros(2), n_splits(len(y))
        for train, test in splits(len(y), count, seed=args.seed):
            for side, (fit, own) in enumerate(
                [(fit_fgboost, X), (fit_catboost, without_missing_text(X))]
            ):
                elapsed, model = timed(partial(fit, own.iloc[train], y[train], has_classes))
                errors[side] += error(model, own.iloc[test], y[test], has_classes) / count
                seconds[side] += elapsed / count
        totals += seconds
        rows.append(
            {"table": name, "rows": f"{len(y):,}", "test error / CatBoost's": errors[0] / errors[1]}
        )
        rows[-1] |= {"fgboost, s": seconds[0], "CatBoost, s": seconds[1]}
        print(rows[-1], flush=True)
    mean = geometric_mean([row["test error / CatBoost's"] for row in rows])
    rows.append(dict(zip(rows[0], ["all", "", f"**{mean:.3f}**", *totals], strict=True)))
    publish("defaults", rows, args)


if __name__ == "__main__":
    main(arguments(__doc__, []))
