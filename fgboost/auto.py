"""What `n_estimators="auto"` means: choose the settings and rounds on held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .booster import Booster
from .cluster import Cluster
from .learners import Tree
from .objective import Rows
from .tables import Encoding
from .training import HeldOut, progress_bar, run_rounds
from .validation import Fold

MAX_ROUNDS = 5_000


class Plan(NamedTuple):
    learner: Any
    learning_rate: Any
    subsample: float
    n_rounds: int = 0

    def completed(self, learner: Any, rate: Any, subsample: float, n_rounds: int) -> "Plan":
        """This plan, with the given values wherever the user left a setting open."""
        defaults = "tree", "auto", "auto"
        settings = (
            fallback if isinstance(own, str) and own == default else own
            for own, default, fallback in zip(
                self[:3], defaults, (learner, rate, subsample), strict=True
            )
        )
        return Plan(*settings, n_rounds)


def choose_plan(
    given: Plan,
    make_booster: Callable[[Plan], Booster],
    folds: Sequence[Fold],
    encoding: Encoding,
    cluster: Cluster,
    verbose: Any,
) -> Plan:
    plan = Plan(
        given.learner,
        0.05 if given.learning_rate == "auto" else given.learning_rate,
        1.0 if given.subsample == "auto" else given.subsample,
    )
    booster = make_booster(plan)
    if not folds:
        return plan._replace(n_rounds=100)
    fold = folds[0]
    state = booster.start(*fold.training(), encoding, cluster)
    held = HeldOut(state, *fold.held_out(), booster.n_threads)
    best = held.loss(), 0
    for state in run_rounds(booster, state, [], MAX_ROUNDS, None):
        held.note(state)
        if state.round % 10 == 0:
            best = min(best, (held.loss(), state.round))
            if state.round > best[1] + 50:
                break
    return plan._replace(n_rounds=max(1, best[1]))
