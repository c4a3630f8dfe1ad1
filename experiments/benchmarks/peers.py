"""Each library with the same rounds, depth, rate, bins and threads, and otherwise its defaults.

fgboost always gets a bare function; the others use their built-in losses.
"""

from typing import Any

import jax.numpy as jnp
from harness import THREADS

LIBRARIES = ("fgboost", "XGBoost", "LightGBM", "CatBoost", "scikit-learn")

BARE = {
    "squared": lambda pred, y: (pred - y) ** 2,
    "logistic": lambda pred, y: jnp.logaddexp(0, pred) - y * pred,
    "absolute": lambda pred, y: jnp.abs(pred - y),
}
_BUILT_IN = {
    "squared": (None, "reg:squarederror", "l2", "RMSE", "squared_error"),
    "logistic": (None, "binary:logistic", "binary", "Logloss", "log_loss"),
    "absolute": (None, "reg:absoluteerror", "l1", "MAE", "absolute_error"),
}


def make(library: str, loss: str, rounds: int, depth: int, rate: float = 0.1) -> Any:
    """Libraries are imported one at a time, so that memory is measured without the others."""
    kind = "Classifier" if loss == "logistic" else "Regressor"
    built_in = _BUILT_IN[loss][LIBRARIES.index(library)]
    shared = {"n_estimators": rounds, "learning_rate": rate}
    if library == "fgboost":
        import fgboost as fg

        step = "leaf" if loss == "absolute" else "auto"
        return getattr(fg, f"Boosting{kind}")(
            BARE[loss], fg.Tree(depth), step=step, n_jobs=THREADS, verbose=False, **shared
        )
    shared["max_depth"] = depth
    if library == "XGBoost":
        import xgboost

        return getattr(xgboost, f"XGB{kind}")(
            objective=built_in, max_bin=255, n_jobs=THREADS, **shared
        )
    if library == "LightGBM":
        import lightgbm

        return getattr(lightgbm, f"LGBM{kind}")(
            objective=built_in, num_leaves=2**depth, n_jobs=THREADS, verbose=-1, **shared
        )
    if library == "CatBoost":
        import catboost

        return getattr(catboost, f"CatBoost{kind}")(
            loss_function=built_in,
            thread_count=THREADS,
            verbose=0,
            allow_writing_files=False,
            **shared,
        )
    from sklearn import ensemble

    return getattr(ensemble, f"HistGradientBoosting{kind}")(
        built_in,
        learning_rate=rate,
        max_iter=rounds,
        max_depth=depth,
        max_leaf_nodes=None,
        early_stopping=False,
    )
