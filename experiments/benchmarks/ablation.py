"""Whether each heuristic pays: the test loss with it switched off, over that with it on.

Each is tried on the losses that it is meant for. Likelihoods are compared as exp(mean loss).
"""

import argparse
import contextlib
import inspect
import re
import textwrap
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import jax.numpy as jnp
import numpy as np
from folder import real_table
from harness import arguments, as_codes, geometric_mean, publish, splits
from jax.nn import logsumexp, one_hot
from jax.scipy.special import xlogy
from sklearn.datasets import make_friedman1

import fgboost as fg
from fgboost.boosting import searches, steps
from fgboost.objective import analysis
from fgboost.tuning import averaging, kinds, plans

NEVER = 1e300
LIKELIHOODS = "gaussian", "student_t", "lognormal_survival", "cox"
SET_UPS = {
    "": ("tree", 0.2),
    "bold": ("tree", 1.0),
    "stump": ("stump", 0.2),
    "linear": ("linear", 0.2),
}
LOSSES = {
    "pinball": fg.get_loss("quantile", q=0.9),
    "elastic": lambda pred, y: jnp.abs(pred - y) + 1e-4 * (pred - y) ** 2,
    "hinge": lambda pred, y: jnp.maximum(0, 1 - (2 * y - 1) * pred),
    "poisson": lambda pred, y: jnp.exp(pred) - y * pred - y + xlogy(y, y),
    "gamma": lambda pred, y: y * jnp.exp(-pred) + pred - 1 - jnp.log(y),
    "softmax": fg.Loss(
        lambda pred, y: logsumexp(pred, axis=1) - (pred * one_hot(y, 40)).sum(axis=1), n_outputs=40
    ),
    "line": fg.Loss(
        lambda pred, y: (pred[:, 0] + pred[:, 1] * y[:, 1] - y[:, 0]) ** 2, n_outputs=2
    ),
}


@contextlib.contextmanager
def edited(function: Any, old: str, new: str) -> Iterator[None]:
    """Run with one expression of a function replaced."""
    source, original = textwrap.dedent(inspect.getsource(function)), function.__code__
    assert source.count(old) == 1, old
    exec(source.replace(old, new), function.__globals__, found := {})
    function.__code__ = found[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original


def setting(module: Any, name: str, value: Any) -> Callable:
    return partial(patch.object, module, name, value)


def edit(function: Any, old: str, new: str) -> Callable:
    return partial(edited, function, old, new)


class Switch(NamedTuple):
    label: str
    cases: str  # loss:table, or loss:table:set-up
    off: Callable


CURVED = (
    "huber:concrete log_cosh:concrete pseudo_huber:energy elastic:concrete student_t:energy "
    "gaussian:concrete huber:spoilt elastic:concrete:stump"
)
SMOOTH = (
    "poisson:counts gamma:skewed logistic:rare gaussian:concrete cox:gbsg2 "
    "poisson:counts:bold gamma:skewed:bold logistic:rare:bold gaussian:concrete:bold"
)
KINKED = "absolute:concrete absolute:wine_red absolute:zeros pinball:energy hinge:rare"
FAR = "absolute:spoilt huber:spoilt absolute:cluster pinball:skewed absolute:concrete"
NARROW = "cauchy:concrete cauchy:prices cauchy:spoilt"
PLAIN = "mse:concrete mse:energy mse:yacht mse:wine_red mse:mcycle mse:friedman logistic:rare"
CLIFFS = "gaussian:concrete gaussian:yacht gaussian:mcycle mse:mcycle logistic:rare"
compose = fg.Booster._compose

ROUND = [
    Switch("Newton's most excess", CURVED, setting(analysis, "_MOST_NEWTON_EXCESS", NEVER)),
    Switch(
        "its allowance for coupled rows",
        "cox:gbsg2 pairwise:wine_red pairwise:yacht",
        edit(analysis._geometry, "(10 if facts.is_coupled else 1)", "1"),
    ),
    Switch(
        "the test of Newton's step",
        SMOOTH,
        edit(steps.GuardedNewton._newton, "-promised * line.is_sampled <= ", ""),
    ),
    Switch("the limit on far leaves", FAR, setting(searches, "_WILD", NEVER)),
    Switch("its exception for agreeing rows", FAR, setting(searches, "_STANDARD_ERRORS", NEVER)),
    Switch(
        "the search's tolerance",
        "absolute:abalone pinball:abalone",
        setting(searches, "_TOLERANCE", 0.0),
    ),
    Switch("the softened step", "softmax:grades softmax:cells", setting(searches, "_KNEE", NEVER)),
    Switch("the cap on a narrow loss", NARROW, edit(compose, "geometry.is_narrow", "False")),
    Switch("adaptive ties", KINKED, edit(compose, "adapts=is_searched", "adapts=False")),
    Switch(
        "the rotation of outputs",
        "line:doses line:doses:stump line:doses:linear lognormal_survival:gbsg2",
        setting(analysis, "_MOST_CORRELATION", NEVER),
    ),
]
AUTO = [
    Switch("nothing, but another seed", PLAIN, edit(fg.Booster._draw, "self.seed", "12345")),
    Switch("all kinds of tree but one", PLAIN, setting(kinds, "TREES", kinds.TREES[:1])),
    Switch("averaging them", PLAIN, setting(averaging, "_VOTES", 1)),
    Switch("the longer final path", PLAIN, setting(plans, "_LONGER", 1.0)),
    Switch("measuring again near a cliff", CLIFFS, setting(plans, "_STEEP", NEVER)),
]


def generated(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Features, the target to train on, and the one to test on."""
    X, mean = make_friedman1(1500, 6, random_state=0)
    rng = np.random.default_rng(1)
    z, y = (mean - mean.mean()) / mean.std(), mean + rng.normal(size=1500)
    dose = rng.uniform(5, 10, 1500)
    targets = {
        "friedman": y,
        "spoilt": y,
        "prices": 1e3 * y,
        "cluster": y + 1e4 * (X[:, 5] > 0.85),
        "zeros": np.maximum(0, y - 15),
        "counts": rng.poisson(np.exp(2 * z - 1)),
        "skewed": rng.gamma(0.5, np.exp(2 * z)),
        "rare": rng.logistic(size=1500) < 3 * z - 4,
        "grades": mean.argsort().argsort() * 40 // 1500,
        "cells": ((X[:, None] - X[:40]) ** 2).sum(axis=2).argmin(axis=1),
        "doses": np.c_[y + 2 * X[:, 5] * (dose - 7.5), dose],
    }
    if name not in targets:
        return None
    is_spoilt = (name == "spoilt") & (rng.random(1500) < 0.2)
    return X, np.where(is_spoilt.T, 999_999, targets[name].T).T, targets[name]


def table(name: str, args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if (found := generated(name)) is not None:
        return found
    X, y = real_table(args.data, name)
    return as_codes(X), y, y


def measure(case: str, is_auto: bool, args: argparse.Namespace) -> tuple[float, float]:
    """The mean log test loss, and the CPU seconds of the fastest split."""
    name, source, set_up = f"{case}:".split(":")[:3]
    loss, (X, y, truth) = LOSSES.get(name, name), table(source, args)
    learner, rate = SET_UPS[set_up]
    losses, seconds = [], []
    for train, test in splits(len(y), args.repeats, args.seed):
        start = time.process_time()
        if is_auto:
            model = fg.BoostingRegressor(loss, n_jobs=1, verbose=False).fit(X[train], y[train])
            losses.append(-fg.make_scorer(loss)(model, X[test], truth[test]))
        else:
            model = fg.BoostingRegressor(loss, learner, 100, rate, n_jobs=1, verbose=False)
            model.fit(X[train], y[train], eval_set=(X[test], truth[test]))
            losses.append(np.nanmin(model.validation_loss_))
        seconds.append(time.process_time() - start)
    return float(np.mean(losses if name in LIKELIHOODS else np.log(losses))), min(seconds)


def main(args: argparse.Namespace) -> None:
    default = cache(partial(measure, args=args))
    for part, switches in {"round": ROUND, "auto": AUTO}.items():
        rows = []
        for label, cases, off in switches if part in args.parts else []:
            if not re.search(args.only, label):
                continue
            ratios, times = {}, []
            for case in cases.split():
                before = default(case, part == "auto")
                with off():
                    after = measure(case, part == "auto", args)
                ratios[case] = np.exp(after[0] - before[0])
                times.append(after[1] / before[1])
            print(label, {case: f"{ratio:.4g}" for case, ratio in ratios.items()}, flush=True)
            worst = max(ratios, key=ratios.__getitem__)
            rows.append(
                {
                    "switched off": label,
                    "cases": len(ratios),
                    "test loss, mean": f"{geometric_mean(list(ratios.values())):.3f}",
                    "worst": f"{ratios[worst]:#.4g}"
                    + f" ({worst.replace(':', ', ')})" * bool(ratios[worst] > 1.0005),
                    "CPU time": f"{geometric_mean(times):.2f}",
                }
            )
        if rows:
            publish(f"ablation_{part}", rows, args)


if __name__ == "__main__":
    main(arguments(__doc__, ["round", "auto"]))
