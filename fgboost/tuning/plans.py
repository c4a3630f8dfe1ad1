"""What `n_estimators="auto"` means: choose the settings and the rounds on held-out rows.

Short trials at a high rate show which kinds of tree suit the table, and how long a path in
function space pays for each (rate × rounds). The final fit walks those paths on all rows, in finer
steps, and averages where they end.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..core.checks import is_word
from ..learners import Average, LearnerLike, Tree
from ..native.arrays import aligned_copy
from .averaging import averaged, choose_members, row_losses
from .trials import Plan, Rate, Trial

_TRIAL_RATE = 0.3
_RACE_ROUNDS = 40
_FINALISTS = 2
_TRIAL_ROUNDS = 100
_OTHER_TRIAL_ROUNDS = 800  # a stump or a spline does far less in a round than a deep tree
_UNFINISHED, _OVERTIME = 0.1, 3  # late gain, as a share of all; and how much longer to run then
_FINAL_ROUNDS = 700
_FINER = 2.5, 10  # final rounds per trial round, at least and at most
_LONGER = 1.4  # finer steps and more rows both overfit later
_STEEP = 0.05  # of the drop in held-out loss, lost again by going on too long
_CAREFUL_RATE, _LEAST_FOR_CARE = 0.05, 0.25  # and the budget that can pay for it
_MOST_ROUNDS = 5_000
_FAINT = 8.0  # standard errors


Begin = Callable[[Plan], Trial]


def choose_plan(
    given: Plan, begin: Begin, kinds: list[Tree], stops_itself: bool
) -> tuple[Plan, Trial | None]:
    """Fill in the rounds, and what else `given` leaves open. Also returns the trial that decided.

    Args:
        begin: Starts a plan on the folds.
        kinds: The trees to choose among, if any.
        stops_itself: The final fit will watch held-out rows, so its rounds are only a limit.
    """

    def trial(learner: LearnerLike, rate: Rate = _TRIAL_RATE) -> Trial:
        return begin(given._replace(learner=learner, learning_rate=rate).completed(learner))

    entrants = _race(kinds, trial)
    if not is_word(given.learning_rate, "auto"):
        learner = _best(entrants).plan.learner if entrants else given.learner
        if stops_itself:
            return given._replace(learner=learner, n_rounds=_MOST_ROUNDS).completed(), None
        only = trial(learner, given.learning_rate).run(_MOST_ROUNDS)
        return only.best_plan(), only

    if entrants:
        trials = [_run_out(entrant, _stamina(entrant) * _TRIAL_ROUNDS) for entrant in entrants]
    else:
        trials = [(only := trial(given.learner)).run(only.budget * _OTHER_TRIAL_ROUNDS)]
    if (
        _best(trials).budget > _LEAST_FOR_CARE
        and trials[0].effort == 1
        and _overfits_steeply(_best(trials))
    ):
        # Near a cliff the end of the path must be measured.
        trials = [
            trial(member.plan.learner, _CAREFUL_RATE).run(_FINAL_ROUNDS)
            if member.driver.best.round * _TRIAL_RATE < _FINAL_ROUNDS * _CAREFUL_RATE
            else member
            for member, _ in choose_members(trials)
        ]
    members = choose_members(trials)
    return _final_plan(members), averaged(members)


def is_faint(trial: Trial | None) -> bool:
    """Whether what the trial gained is so near to chance that its choices need more rows."""
    if trial is None or (validation := trial.driver.validation) is None:
        return False
    driver, models = trial.driver, [state.setup.earlier for state in trial.driver.states]
    starts = [m.predict(rows.inputs).T for m, rows in zip(models, validation.datasets, strict=True)]
    first = aligned_copy(np.hstack(starts) + validation.base)
    with np.errstate(invalid="ignore", over="ignore"):
        gain = row_losses(trial, first) - row_losses(trial, driver.best.raw)
        net, squares = driver.cluster.sum(np.array([gain.sum(), (gain**2).sum()]))
    return bool(net <= _FAINT * squares**0.5)


def _race(kinds: list[Tree], trial: Callable[[LearnerLike], Trial]) -> list[Trial]:
    """The kinds that are worth a longer trial: the best few, and any that add to an average."""
    entrants: list[Trial] = []
    for kind in kinds:
        # Deriving needs all rows in one place, and is too dear for what is mostly noise.
        if kind.derive and (entrants[0].driver.cluster.is_shared or entrants[0].effort < 1):
            continue
        entrant = trial(kind)
        entrants.append(entrant.run(_stamina(entrant) * _RACE_ROUNDS))
    entrants.sort(key=lambda entrant: entrant.driver.best.loss)
    useful = [member for member, _ in choose_members(entrants)] if entrants else []
    return [e for place, e in enumerate(entrants) if place < _FINALISTS or e in useful]


def _run_out(trial: Trial, limit: float) -> Trial:
    """Under a stiff loss, the one kind that does not overfit may be too slow for the limit."""
    driver = trial.run(limit).driver
    halfway = min(driver.held_out_losses[:-4], default=math.inf)  # looks are a fifth apart
    late_gain, gain = halfway - driver.best.loss, driver.first_loss - driver.best.loss
    is_unfinished = trial.budget == 1 and late_gain > _UNFINISHED * gain
    return trial.run(_OVERTIME * limit) if is_unfinished else trial


def _stamina(trial: Trial) -> float:
    """A shallow tree does less in a round, and costs less, so it gets more of them."""
    return trial.budget * (10 / getattr(trial.plan.learner, "max_depth", 10)) ** 0.75


def _best(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.driver.best.loss)


def _overfits_steeply(trial: Trial) -> bool:
    first, best = trial.driver.first_loss, trial.driver.best.loss
    return not trial.driver.held_out_losses[-1] - best <= _STEEP * (first - best)


def _final_plan(members: Sequence[tuple[Trial, int]]) -> Plan:
    votes = [count for _, count in members]
    plans = [_in_finer_steps(trial, count / sum(votes)) for trial, count in members]
    if len(plans) == 1:
        return plans[0]
    rates, turns = np.array([plan.rate for plan in plans]), [plan.n_rounds for plan in plans]
    rate = float(np.average(rates, weights=turns))
    multiples = (rates / rate).round(3).tolist()
    average = Average(
        *(plan.learner for plan in plans), weights=votes, turns=turns, rates=multiples
    )
    return plans[0]._replace(learner=average, learning_rate=rate, n_rounds=sum(turns))


def _in_finer_steps(trial: Trial, share: float) -> Plan:
    """The noise of coarse steps averages out between members, so each needs fewer rounds."""
    if trial.plan.rate == _CAREFUL_RATE:
        return trial.best_plan()
    best = max(1, trial.driver.best.round)
    fewest, most = _FINER[0] * best, max(_FINER[0], trial.effort**0.5 * _FINER[1]) * best
    alone = np.clip(trial.budget * _FINAL_ROUNDS, fewest, most)
    # Rows that the trial left out allow a longer path, and make each round dear.
    path = _LONGER * trial.thinning**0.25 * best
    rounds = math.ceil(max(share**0.5 * alone / trial.thinning**0.5, path))
    return trial.plan._replace(learning_rate=_TRIAL_RATE * path / rounds, n_rounds=rounds)
