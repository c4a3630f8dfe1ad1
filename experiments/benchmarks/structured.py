"""Losses with several outputs or coupled rows: Gaussian, softmax and Cox, beside their peers."""

import argparse
import re
from functools import partial

import lightgbm
import ngboost
import numpy as np
import xgboost
from folder import real_table
from harness import THREADS, arguments, as_codes, publish, race, splits, synthetic
from probabilistic import published_splits
from scipy import stats
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

import fgboost as fg

SHARED = {"learning_rate": 0.1, "n_jobs": THREADS}


def normal_loss(y: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> float:
    return float(-stats.norm.logpdf(y, mean, deviation).mean())


def contest(work: str, seconds: dict, losses: dict) -> list[dict]:
    return [
        {
            "work": work,
            "library": name,
            "seconds": seconds[name],
            "time / fgboost's": seconds[name] / seconds["fgboost"],
            "test loss": f"{losses[name]:.4f}",
        }
        for name in seconds
    ]


def gaussian(args: argparse.Namespace) -> list[dict]:
    """With NGBoost's default rounds, rate and depth on both sides."""
    frame, y = real_table(args.data, "power")
    X, (train, test) = as_codes(frame), next(published_splits(len(y), 1))
    ours = fg.BoostingRegressor("gaussian", fg.Tree(3), 500, 0.01, n_jobs=THREADS)

    def fit_ngboost() -> ngboost.NGBRegressor:
        tree = DecisionTreeRegressor(max_depth=3)
        model = ngboost.NGBRegressor(Base=tree, n_estimators=500, learning_rate=0.01, verbose=False)
        return model.fit(X[train], y[train])

    runners = {"fgboost": partial(ours.fit, X[train], y[train]), "NGBoost": fit_ngboost}
    seconds, models = race(runners, args.repeats)
    theirs = models["NGBoost"].pred_dist(X[test]).params
    losses = {
        "fgboost": normal_loss(y[test], *ours.predict(X[test]).T),
        "NGBoost": normal_loss(y[test], theirs["loc"], theirs["scale"]),
    }
    return contest("Gaussian, power, 500 rounds, depth 3", seconds, losses)


def softmax(args: argparse.Namespace) -> list[dict]:
    frame, labels = real_table(args.data, "letter")
    X, y = as_codes(frame), np.unique(labels, return_inverse=True)[1]
    train, test = next(splits(len(y), 1, args.seed))
    same = {"n_estimators": 100, "max_depth": 6, **SHARED}
    peers = {
        "XGBoost": xgboost.XGBClassifier(**same),
        "LightGBM": lightgbm.LGBMClassifier(num_leaves=64, verbose=-1, **same),
    }
    validation, test = np.array_split(test, 2)
    ours = fg.BoostingClassifier("softmax", fg.Tree(6), 150, **SHARED).fit(X[train], y[train])
    error, judge = partial(log_loss, y[test]), partial(log_loss, y[validation])
    curve = [judge(stage) for stage in ours.staged_predict_proba(X[validation])]
    rows = []
    for name, peer in peers.items():
        goal = judge(peer.fit(X[train], y[train]).predict_proba(X[validation]))
        rounds = next((count for count, loss in enumerate(curve, 1) if loss <= goal), len(curve))
        models = {"fgboost": ours.set_params(n_estimators=rounds), name: peer}
        runners = {name: partial(own.fit, X[train], y[train]) for name, own in models.items()}
        seconds, _ = race(runners, args.repeats)
        losses = {name: error(own.predict_proba(X[test])) for name, own in models.items()}
        rows += contest(f"softmax, letter, {rounds} rounds against 100", seconds, losses)
    return rows


def cox(args: argparse.Namespace) -> list[dict]:
    def survival(seed: int) -> tuple[np.ndarray, np.ndarray]:
        (X, risk), rng = synthetic(100_000, 28, seed), np.random.default_rng(seed + 2)
        failure, censoring = rng.exponential(np.exp(-risk / 2)), rng.exponential(2, len(X))
        return X, np.column_stack([np.minimum(failure, censoring), failure <= censoring])

    (X, y), (X_test, y_test) = survival(0), survival(1)
    signed_times = y[:, 0] * (2 * y[:, 1] - 1)
    ours = fg.BoostingRegressor("cox", fg.Tree(6), 100, **SHARED)
    theirs = xgboost.XGBRegressor(objective="survival:cox", n_estimators=100, max_depth=6, **SHARED)
    runners = {"fgboost": partial(ours.fit, X, y), "XGBoost": partial(theirs.fit, X, signed_times)}
    seconds, models = race(runners, args.repeats)
    loss = fg.get_loss("cox")
    losses = {name: loss(np.log(m.predict(X_test)), y_test).mean() for name, m in models.items()}
    return contest("Cox, 100,000 × 28, 100 rounds, depth 6", seconds, losses)


def speed(args: argparse.Namespace) -> None:
    works = [work for work in (gaussian, softmax, cox) if re.search(args.only, work.__name__)]
    publish("structured", [row for work in works for row in work(args)], args)


if __name__ == "__main__":
    speed(arguments(__doc__, []))
