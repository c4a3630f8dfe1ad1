"""Default settings on all sides, on the tables that took no part in choosing fgboost's."""

import argparse
import re
import time
from collections.abc import Callable, Iterator

import catboost
import numpy as np
import pandas as pd
from folder import catalogue, real_table
from harness import arguments, geometric_mean, publish, splits
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

import fgboost as fg

Predict = Callable[[pd.DataFrame], np.ndarray]  # numbers, or the probabilities of sorted classes
Method = Callable[[pd.DataFrame, np.ndarray, bool], Predict]


def fit_fgboost(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Predict:
    if has_classes:
        return fg.BoostingClassifier(n_jobs=1, verbose=False).fit(X, y).predict_proba
    return fg.BoostingRegressor(n_jobs=1, verbose=False).fit(X, y).predict


def fit_blend(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Predict:
    if has_classes:
        return fg.BlendClassifier(n_jobs=1, verbose=False).fit(X, y).predict_proba
    return fg.BlendRegressor(n_jobs=1, verbose=False).fit(X, y).predict


def fit_catboost(
    X: pd.DataFrame,
    y: np.ndarray,
    has_classes: bool,
    eval_set: tuple[pd.DataFrame, np.ndarray] | None = None,
    **settings: float,
) -> Predict:
    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    model = kind(verbose=0, allow_writing_files=False, **{"thread_count": 1} | settings)
    model.fit(X, y, cat_features=text_columns(X), eval_set=eval_set)
    return model.predict_proba if has_classes else model.predict


def fit_bagged_catboost(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Predict:
    """The average of eight models, each stopped early on the fold that it did not see."""
    folds = (StratifiedKFold if has_classes else KFold)(8, shuffle=True, random_state=0)
    settings = {"iterations": 10_000, "learning_rate": 0.05, "early_stopping_rounds": 100}
    members = [
        fit_catboost(X.iloc[a], y[a], has_classes, (X.iloc[b], y[b]), **settings)
        for a, b in folds.split(X, y)
    ]
    return lambda X: np.mean([predict(X) for predict in members], axis=0)


def fit_chimeraboost(X: pd.DataFrame, y: np.ndarray, has_classes: bool) -> Predict:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    kind = ChimeraBoostClassifier if has_classes else ChimeraBoostRegressor
    text = [X.columns.get_loc(name) for name in text_columns(X)]
    model = kind(thread_count=1, random_state=0).fit(X, y, cat_features=text or None)
    return model.predict_proba if has_classes else model.predict


PARTS: dict[str, tuple[str, Method]] = {
    "catboost": ("CatBoost", fit_catboost),
    "chimeraboost": ("ChimeraBoost", fit_chimeraboost),
    "bagged": ("CatBoost × 8", fit_bagged_catboost),
    "blend": ("blend", fit_blend),
}


def text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def without_missing_text(X: pd.DataFrame) -> pd.DataFrame:
    return X.fillna(dict.fromkeys(text_columns(X), "missing"))  # CatBoost insists


def error(pred: np.ndarray, y: np.ndarray, trained_on: np.ndarray) -> float:
    if pred.ndim == 2:
        return log_loss(y, pred, labels=np.unique(trained_on))
    return root_mean_squared_error(y, pred)


def tables(args: argparse.Namespace) -> Iterator[tuple[str, pd.DataFrame, np.ndarray, bool]]:
    """Those marked for reports, or any that `--only` names."""
    for name, entry in catalogue(args.data).items():
        is_wanted = re.search(args.only, name) if args.only else entry["use"] == "report"
        if is_wanted and entry["task"] != "survival":
            yield name, *real_table(args.data, name), entry["task"] in ("binary", "multiclass")


def n_splits(n_rows: int) -> int:
    return 10 if n_rows < 500 else 5 if n_rows < 2_000 else 3 if n_rows < 5_000 else 1


def measure(
    fit: Method, X: pd.DataFrame, y: np.ndarray, has_classes: bool, seed: int
) -> np.ndarray:
    """The mean test error, and the mean CPU seconds of a fit."""
    X = X if fit in (fit_fgboost, fit_blend) else without_missing_text(X)
    found = []
    for train, test in splits(len(y), n_splits(len(y)), seed):
        start = time.process_time()
        predict = fit(X.iloc[train], y[train], has_classes)
        seconds = time.process_time() - start
        found.append((error(predict(X.iloc[test]), y[test], y[train]), seconds))
    return np.mean(found, axis=0)


def warm_up(fit: Method) -> None:
    """Loads or compiles Numba's kernels. JAX compiles for each table, and that is timed."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    X["d"] = rng.choice(list("uvw"), len(X))
    y = (X.a * X.b + rng.normal(size=len(X))).to_numpy()
    for target, has_classes in (y, False), (y > 0, True), (np.digitize(y, [-1, 1]), True):
        fit(X, target, has_classes)


def summary(label: str, ours: np.ndarray, theirs: np.ndarray) -> dict[str, object]:
    errors, times = (ours / theirs).T
    return {
        "ratio": label,
        "error, geometric mean": geometric_mean(errors),
        "median": float(np.median(errors)),
        "worst table": f"{errors.max():.3f}",
        "time, total": ours[:, 1].sum() / theirs[:, 1].sum(),
        "time, median": float(np.median(times)),
    }


def main(args: argparse.Namespace) -> None:
    methods = {"fgboost": fit_fgboost} | dict(PARTS[part] for part in args.parts)
    pairs = [("fgboost", peer) for peer in methods if peer not in ("fgboost", "blend")]
    pairs += [("blend", "CatBoost")] * ({"blend", "CatBoost"} <= set(methods))
    for fit in {fit_fgboost, fit_chimeraboost} & set(methods.values()):
        warm_up(fit)
    rows, results = [], []
    for name, X, y, has_classes in tables(args):
        found = {key: measure(fit, X, y, has_classes, args.seed) for key, fit in methods.items()}
        row: dict[str, object] = {"table": name, "rows": f"{len(y):,}"}
        row |= {f"{a} / {b}": f"{found[a][0] / found[b][0]:.3f}" for a, b in pairs}
        rows.append(row | {f"{key}, s": seconds for key, (_, seconds) in found.items()})
        results.append(list(found.values()))
        print(rows[-1], flush=True)
    of = dict(zip(methods, np.swapaxes(results, 0, 1), strict=True))
    totals = [summary(f"{a} / {b}", of[a], of[b]) for a, b in pairs]
    publish("defaults_summary", totals, args)
    publish("defaults", rows, args)


if __name__ == "__main__":
    main(arguments(__doc__, list(PARTS)))
