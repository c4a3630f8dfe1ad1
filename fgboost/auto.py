"""What `n_estimators="auto"` means: choose the settings and the rounds on held-out rows.

Short trials at a high rate show which kind of tree suits the table, and how long a path in
function space pays (rate × rounds). The final fit walks that path on all rows, in finer steps.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .booster import Booster
from .cluster import Cluster
from .learners import Tree
from .tables import Encoding
from .training import HeldOut, progress_bar
from .validation import Fold

# The first is the best single choice; another has to beat it clearly.
_TREES = (
    Tree(7, min_samples_leaf=1, l2=10.0, max_thresholds=2, feature_per_level=True),
    Tree(10, min_samples_leaf=3, l2=10.0, max_thresholds=2),
    Tree(4, min_samples_leaf=1, l2=3.0, max_thresholds=4, feature_per_level=True),
)
_CLEARLY = 0.01
_TRIAL_RATE = 0.3
_RACE_ROUNDS = 80
_TRIAL_ROUNDS = 300
_FINAL_ROUNDS = 800
_FINER = 8
_LONGER = 1.3
MAX_ROUNDS = 10_000


class Plan(NamedTuple):
    learner: Any
    learning_rate: Any
    subsample: Any
    n_rounds: int = 0

    def completed(self, learner: Any, rate: Any, subsample: float, n_rounds: int) -> "Plan":
        """This plan, with the given values wherever the user left a setting open."""
        return Plan(
            learner if _is(self.learner, "tree") else self.learner,
            rate if _is(self.learning_rate, "auto") else self.learning_rate,
            subsample if _is(self.subsample, "auto") else self.subsample,
            n_rounds,
        )


def _is(setting: Any, word: str) -> bool:
    return isinstance(setting, str) and setting == word


class Trial:
    """One plan, fitted on every fold in step and judged by the held-out loss."""

    def __init__(
        self,
        plan: Plan,
        booster: Booster,
        folds: Sequence[Fold],
        encoding: Encoding,
        cluster: Cluster,
    ) -> None:
        self.plan, self.booster = plan, booster
        self.states = [booster.start(*fold.training(), encoding, cluster) for fold in folds]
        self.held_out = [
            HeldOut(state, *fold.held_out(), booster.n_threads)
            for state, fold in zip(self.states, folds, strict=True)
        ]
        self.first_loss = self.best_loss = self._loss()
        self.round = self.best_round = 0

    def run(self, limit: int, spacing: float, tick: Callable[[int], Any]) -> "Trial":
        """Go on up to `limit` rounds, looking every `spacing` of the rounds done so far."""
        patience = 5 / (0.1 if callable(self.plan.learning_rate) else self.plan.learning_rate)
        while self.round < min(limit, 1.3 * self.best_round + min(patience, 200)):
            count = min(max(1, int(spacing * self.round)), limit - self.round)
            for fold, held_out in enumerate(self.held_out):
                for _ in range(count):
                    self.states[fold] = self.booster.step(self.states[fold])[0]
                    held_out.note(self.states[fold])
            self.round += count
            tick(count)
            loss = self._loss()
            if loss < self.best_loss - 1e-9 * (self.first_loss - loss):
                self.best_loss, self.best_round = loss, self.round
        return self

    def _loss(self) -> float:
        weights = [own.objective.total_weight for own in self.held_out]
        return float(np.average([own.loss() for own in self.held_out], weights=weights))


def choose_plan(
    given: Plan,
    make_booster: Callable[[Plan], Booster],
    folds: Sequence[Fold],
    encoding: Encoding,
    cluster: Cluster,
    verbose: Any,
) -> Plan:
    if not folds:
        return given.completed("tree", 0.1, 1.0, 100)

    def start(plan: Plan) -> Trial:
        return Trial(plan, make_booster(plan), folds, encoding, cluster)

    with progress_bar(verbose, "Choosing the rounds", None) as bar:
        best = None
        for tree in _TREES if _is(given.learner, "tree") else (None,):
            trial = start(given.completed(tree, _TRIAL_RATE, 1.0, 0)).run(
                _RACE_ROUNDS, 0.3, bar.update
            )
            if best is None or trial.best_loss < best.best_loss - _CLEARLY * abs(best.best_loss):
                best = trial
        best.run(_TRIAL_ROUNDS, 0.2, bar.update)
    path = _LONGER * _TRIAL_RATE * max(1, best.best_round)
    rounds = min(_FINER * max(1, best.best_round), _FINAL_ROUNDS)
    return best.plan._replace(learning_rate=path / rounds, n_rounds=rounds)
