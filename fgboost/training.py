"""Run the loop: for so many rounds, until the loss converges, or while held-out rows improve."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .booster import Booster
from .model import Ensemble, Round
from .native.arrays import aligned_copy
from .objective import Rows
from .round_info import RoundInfo
from .state import State

Callback = Callable[[State, RoundInfo], Any]


def progress_bar(verbose: Any, label: str, total: int | None) -> tqdm:
    """With `"auto"`, a bar appears only on a terminal or in a notebook, after two seconds."""
    is_auto = verbose == "auto"
    disable = None if is_auto else not verbose
    return tqdm(
        desc=label, total=total, unit="round", leave=False, disable=disable, delay=2 * is_auto
    )


class HeldOut:
    """Follows a fit on rows that it does not see."""

    def __init__(self, state: State, X: np.ndarray, rows: Rows, n_threads: int) -> None:
        self.objective = state.run.space.objective.on(rows)
        self.X, self.n_threads, self.axes = X, n_threads, state.run.axes
        self.raw = aligned_copy(state.ensemble.predict(X, n_threads).T)
        self._pending: list[Round] = []

    def note(self, state: State) -> None:
        assert state.chain is not None
        self._pending.append(state.chain[1])

    def loss(self) -> float:
        """The mean loss now. Rounds are applied in batches, which is much cheaper than singly."""
        if self._pending:
            added = Ensemble(np.zeros(len(self.raw)), self.axes, tuple(self._pending))
            self.raw += added.predict(self.X, self.n_threads).T
            self._pending.clear()
        loss = self.objective.at(self.raw).loss
        return loss if np.isfinite(loss) else np.inf


def has_converged(losses: list[float], tol: float, patience: int) -> bool:
    """Whether recent rounds changed the loss by at most `tol` of its whole drop so far."""
    recent = losses[-patience - 1 :]
    return len(losses) > patience and max(recent) - min(recent) <= tol * (losses[0] - losses[-1])


def run_rounds(
    booster: Booster,
    state: State,
    losses: list[float],
    n_rounds: int,
    tol: float | None,
    callback: Callback | None = None,
) -> Iterator[State]:
    """Step until `n_rounds` are done in all, adding each round's loss to `losses`."""
    # A single quiet round proves little if rounds are random or can be held up by a kink.
    is_steady = all(state.run.space.newton) and booster.subsample == 1 and not booster.optimizer
    while state.round < n_rounds:
        state, info = booster.step(state)
        losses.append(state.loss)
        if callback is not None:
            callback(state, info)
        del info  # it holds the last round's arrays
        yield state
        if tol is not None and has_converged(losses, tol, 1 if is_steady else 10):
            return
