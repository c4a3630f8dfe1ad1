"""Tables that are not dense numbers with one output, and default settings on extreme shapes."""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import catboost
import jax.numpy as jnp
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from harness import THREADS, arguments, in_new_process, peak_megabytes, publish, race, synthetic
from harness import timed as timed_once
from jax.scipy.special import betaln, gammaln
from scipy import sparse
from sklearn.metrics import log_loss, mean_pinball_loss, ndcg_score, root_mean_squared_error

import fgboost as fg

N_TEST = 20_000
GROUP_SIZE = 50


class Contest(NamedTuple):
    """Each side fits, and returns a function that gives its test loss."""

    ours: Callable[[], Callable[[], float]]
    theirs: Callable[[], Callable[[], float]]
    peer: str = "LightGBM"
    is_slow: bool = False  # and so timed once, with JAX's compilation


def our_model(kind: str, loss: Any, rounds: int) -> Any:
    return getattr(fg, f"Boosting{kind}")(loss, fg.Tree(6), rounds, n_jobs=THREADS, verbose=False)


def their_model(kind: str, rounds: int, **settings: Any) -> Any:
    same = {"n_estimators": rounds, "max_depth": 6, "num_leaves": 64, "n_jobs": THREADS}
    return getattr(lightgbm, f"LGBM{kind}")(verbose=-1, **same, **settings)


def default_catboost() -> catboost.CatBoostRegressor:
    return catboost.CatBoostRegressor(thread_count=THREADS, verbose=0, allow_writing_files=False)


def side(model: Any, X: Any, y: np.ndarray, error: Callable | None = None) -> Callable:
    """The last rows are the test set."""
    (X, X_test), (y, y_test) = ((a[:-N_TEST], a[-N_TEST:]) for a in (X, y))

    def test_loss() -> float:
        if hasattr(model, "predict_proba"):
            return log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        return (error or root_mean_squared_error)(y_test, model.predict(X_test))

    return lambda: (model.fit(X, y), test_loss)[1]


def squared(X: Any, signal: np.ndarray) -> Contest:
    y = signal + np.random.default_rng(1).normal(size=len(signal))
    ours = our_model("Regressor", lambda pred, y: (pred - y) ** 2, 100)
    return Contest(side(ours, X, y), side(their_model("Regressor", 100), X, y))


def flags() -> Contest:
    rng = np.random.default_rng(0)
    X = (rng.random((100_000 + N_TEST, 500), np.float32) < 0.02).astype(np.float32)
    return squared(X, X[:, :100] @ rng.normal(size=100) + 3 * X[:, 0] * X[:, 1])


def stored_entries(are_ones: bool) -> Contest:
    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000 + N_TEST, 20_000), density=0.002, format="csr", rng=rng)
    X.data = np.ones_like(X.data) if are_ones else X.data
    return squared(sparse.csr_matrix(X), X[:, :500] @ rng.normal(0, 2, 500))._replace(is_slow=True)


def categories() -> Contest:
    rng, sizes = np.random.default_rng(0), (5, 10, 30, 100, 300, 1_000, 2_000, 5_000)
    codes = {f"c{size}": rng.integers(size, size=300_000 + N_TEST) for size in sizes}
    signal = sum(rng.normal(0, 0.5, c.max() + 1)[c] for c in codes.values())
    return squared(pd.DataFrame(codes).astype("category"), signal)


def clusters(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = np.arange(n_rows + N_TEST) % n_classes
    centres = rng.normal(0, 0.35 * np.log10(n_classes) + 0.2, (n_classes, 20))
    return (centres[y] + rng.normal(size=(len(y), 20))).astype(np.float32), y


def classes(n_rows: int, n_classes: int, rounds: int) -> Contest:
    models = our_model("Classifier", "softmax", rounds), their_model("Classifier", rounds)
    return Contest(*(side(model, *clusters(n_rows, n_classes)) for model in models))


def many_classes() -> Contest:
    ours = fg.BoostingClassifier(n_jobs=THREADS, verbose=False)
    theirs = lightgbm.LGBMClassifier(n_jobs=THREADS, verbose=-1)
    return Contest(*(side(m, *clusters(5_000, 1_000)) for m in (ours, theirs)), is_slow=True)


def quantiles(n_rows: int, levels: Any, rounds: int) -> Contest:
    X, y = synthetic(n_rows + N_TEST, 28)

    def pinball(y: np.ndarray, pred: np.ndarray, levels: Any = levels) -> float:
        pairs = zip(pred.reshape(len(y), -1).T, levels, strict=True)
        return np.mean([mean_pinball_loss(y, column, alpha=q) for column, q in pairs])

    each = [
        side(
            their_model("Regressor", rounds, objective="quantile", alpha=q),
            *(X, y, partial(pinball, levels=[q])),
        )
        for q in levels
    ]

    def one_by_one() -> Callable[[], float]:
        test_losses = [fit() for fit in each]
        return lambda: np.mean([test_loss() for test_loss in test_losses])

    ours = our_model("Regressor", fg.get_loss("quantile", q=list(levels)), rounds)
    return Contest(side(ours, X, y, pinball), one_by_one, is_slow=len(levels) > 20)


def absolute() -> Contest:
    X, y = synthetic(300_000 + N_TEST, 28)
    ours = our_model("Regressor", lambda pred, y: jnp.abs(pred - y), 100)
    models = ours, their_model("Regressor", 100, objective="l1")
    return Contest(*(side(m, X, y, lambda y, pred: np.abs(y - pred).mean()) for m in models))


def ranking(gains: bool) -> Contest:
    (X, score), n_rows = synthetic(100_000 + N_TEST, 28), 100_000
    y = np.digitize(score, np.quantile(score, [0.5, 0.75, 0.9, 0.97]))

    def fitted(model: Any, **groups: Any) -> Callable[[], float]:
        model.fit(X[:n_rows], y[:n_rows], **groups)
        gains = (2 ** y[n_rows:] - 1).reshape(-1, GROUP_SIZE)
        return lambda: 1 - ndcg_score(gains, model.predict(X[n_rows:]).reshape(gains.shape), k=10)

    groups = np.arange(n_rows) // GROUP_SIZE
    return Contest(
        partial(
            fitted, our_model("Regressor", fg.get_loss("pairwise", gains=gains), 100), groups=groups
        ),
        partial(fitted, their_model("Ranker", 100), group=np.bincount(groups)),
    )


def defaults(n_rows: int, n_features: int) -> Contest:
    X, y = synthetic(n_rows + N_TEST, n_features)
    ours = fg.BoostingRegressor(n_jobs=THREADS, verbose=False)
    return Contest(side(ours, X, y), side(default_catboost(), X, y), "CatBoost", is_slow=True)


def prediction() -> Contest:
    (X, y), (X_new, y_new) = synthetic(50_000, 20), synthetic(400_000, 20, seed=1)

    def predicts(model: Any) -> Callable[[], float]:
        return partial(root_mean_squared_error, y_new, model.predict(X_new))

    models = fg.BoostingRegressor(n_jobs=THREADS, verbose=False), default_catboost()
    return Contest(*(partial(predicts, model.fit(X, y)) for model in models), "CatBoost")


def contributions() -> Contest:
    X, y = synthetic(20_000, 28)
    ours = our_model("Regressor", "mse", 100).fit(X, y)
    theirs = xgboost.XGBRegressor(max_depth=6, learning_rate=0.1, n_jobs=THREADS).fit(X, y)

    def explains(explain: Callable[[], np.ndarray]) -> Callable[[], float]:
        return partial(root_mean_squared_error, y, explain().sum(axis=1))

    explain = partial(theirs.get_booster().predict, xgboost.DMatrix(X), pred_contribs=True)
    sides = partial(ours.predict_contributions, X), explain
    return Contest(*(partial(explains, each) for each in sides), "XGBoost")


CONTESTS = {
    "100,000 × 500 flags, 2% set": flags,
    "sparse 100,000 × 20,000, 0.2% ones": partial(stored_entries, True),
    "sparse 100,000 × 20,000, 0.2% numbers": partial(stored_entries, False),
    "300,000 × 8 categorical, 5 to 5,000 levels": categories,
    "5 classes, 100,000 × 20": partial(classes, 100_000, 5, 100),
    "10 classes, 100,000 × 20, 50 rounds": partial(classes, 100_000, 10, 50),
    "100 classes, 10,000 × 20": partial(classes, 10_000, 100, 100),
    "one quantile, 300,000 × 28": partial(quantiles, 300_000, [0.9], 100),
    "absolute loss, 300,000 × 28": absolute,
    "19 quantiles, 20,000 × 28": partial(quantiles, 20_000, np.arange(1, 20) / 20, 100),
    "99 quantiles, 20,000 × 28": partial(quantiles, 20_000, np.arange(1, 100) / 100, 100),
    "ranking, 100,000 × 28, groups of 50": partial(ranking, False),
    "ranking as above, with `gains=True`": partial(ranking, True),
    "SHAP values of 20,000 × 28": contributions,
    "defaults, 1,000 classes, 5,000 × 20": many_classes,
    "defaults, 500 × 2,000": partial(defaults, 500, 2_000),
    "defaults, 500,000 × 20": partial(defaults, 500_000, 20),
    "defaults, predicting 400,000 × 20": prediction,
}


def shapes(args: argparse.Namespace) -> None:
    rows = []
    for work in filter(partial(re.search, args.only), CONTESTS):
        contest = CONTESTS[work]()
        sides = {"ours": contest.ours, "theirs": contest.theirs}
        if contest.is_slow:
            seconds, losses = zip(*map(timed_once, sides.values()), strict=True)
        else:
            seconds, losses = (list(found.values()) for found in race(sides, args.repeats))
        rows.append(
            {
                "work": work,
                "peer": contest.peer,
                "fgboost, s": seconds[0],
                "peer, s": seconds[1],
                "lead": f"**{seconds[1] / seconds[0]:.2g}×**",
                "test loss / peer's": f"{losses[0]() / losses[1]():.3f}",
            }
        )
        print(rows[-1], flush=True)
    publish("shapes", rows, args)


def student_t(pred: Any, y: Any) -> Any:
    df, z = 1 + jnp.exp(pred[:, 2]), (y - pred[:, 0]) * jnp.exp(-pred[:, 1])
    constant = gammaln(df / 2) - gammaln((df + 1) / 2) + jnp.log(df) / 2
    return pred[:, 1] + constant + (df + 1) / 2 * jnp.log1p(z**2 / df)


def beta_binomial(pred: Any, y: Any) -> Any:
    a, b = jnp.exp(pred.T)
    return betaln(a, b) - betaln(a + y, b + 20 - y)


def first_fit(name: str) -> float:
    rng = np.random.default_rng(0)
    X, y = synthetic({"Student's t": 3_000, "beta-binomial": 600}.get(name, 1_000), 10)
    loss: Any = lambda pred, y: (pred - y) ** 2  # noqa: E731
    if name == "Student's t":
        loss, y = fg.Loss(student_t, n_outputs=3), y + rng.standard_t(3, len(y))
    elif name == "beta-binomial":
        y = rng.binomial(20, rng.beta(np.exp(1 + X[:, 0] / 2), np.exp(1 + X[:, 1] / 2)))
        loss = fg.Loss(beta_binomial, n_outputs=2)
    return timed_once(partial(fg.BoostingRegressor(loss, verbose=False).fit, X, y))[0]


def two_fits(name: str) -> list[float]:
    return [first_fit(name) for _ in range(2)]


def new_loss(args: argparse.Namespace) -> None:
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    rows = []
    for name in filter(partial(re.search, args.only), ("squared", "Student's t", "beta-binomial")):
        with tempfile.TemporaryDirectory() as os.environ["JAX_COMPILATION_CACHE_DIR"]:
            first, (again, second) = in_new_process(first_fit, name), in_new_process(two_fits, name)
        times = {"new loss": first, "again, in a new process": again, "again, in the same": second}
        rows.append({"seconds for a default fit": name, **times})
    publish("new_loss", rows, args)


def wide_fit() -> tuple[float, float]:
    (X, y), model = synthetic(500, 10_000), fg.BoostingRegressor(verbose=False)
    model.fit(X[:, :10].astype(float), y)
    return peak_megabytes(partial(model.fit, X.astype(float), y))


def wide(args: argparse.Namespace) -> None:
    seconds, megabytes = in_new_process(wide_fit)
    row = {"default fit": "500 × 10,000", "seconds": seconds, "peak MB above the input": megabytes}
    publish("wide", [row], args)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (shapes, new_loss, wide)}
    ARGS = arguments(__doc__, list(PARTS))
    for part in ARGS.parts:
        PARTS[part](ARGS)
