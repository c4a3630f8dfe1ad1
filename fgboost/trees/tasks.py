"""Cut each phase of growth into tasks that any thread may take."""

from functools import partial

import numpy as np

from ..native.compiler import subroutine
from ..native.intrinsics import atomic_add, atomic_replace, yield_core
from ..native.threads import FINISHED, claim
from . import histogram
from .cuts import row_count
from .partition import deal_rows, label_rows, partition_rows
from .small_nodes import list_rows, score_numbers, sums_from_rows
from .splits import score_feature
from .workspace import Job, Workspace

DEAL, COUNT, SCORE, PARTITION, LABEL = range(5)
_GROUPS_PER_TASK = 8  # of a small node
_FEWEST_ROWS_PER_PART = 2_000  # below this, merging parts costs more than sharing saves


@subroutine
def plan_counts(work: Workspace, whole: bool) -> int:
    """List tasks as (counted node, group, first chunk, last chunk), and return their number.

    A small node's are (−1 − node, unused, first group, last group).
    """
    settings, counted = work.settings[0], work.counted[: work.progress[0].n_counted]
    n_chunks, n_groups = len(work.chunk_starts) - 1, work.merges.shape[1]
    total = 0
    for index in counted:
        total += row_count(settings, work.stats[index].sum_hessians)
    part_rows = max(_FEWEST_ROWS_PER_PART, total * n_groups // (4 * settings.n_threads) + 1)
    n_tasks = 0
    for place in range(len(counted)):
        if work.stats[counted[place]].is_small:
            for index in (counted[place], np.int64(work.stats[counted[place]].sibling)):
                if index >= 0 and work.stats[index].is_open:
                    for group in range(0, n_groups, _GROUPS_PER_TASK):
                        task, n_tasks = work.tasks[n_tasks], n_tasks + 1
                        task[0], task[2] = -1 - index, group
                        task[3] = min(group + _GROUPS_PER_TASK, n_groups)
            continue
        n_parts = 1
        if settings.n_threads > 1 and not whole:
            n_parts += row_count(settings, work.stats[counted[place]].sum_hessians) // part_rows
            n_parts = max(1, min(n_parts, n_chunks))
        for group in range(n_groups):
            work.merges[place, group, 1], work.merges[place, group, 2] = 0, n_parts
            for part in range(n_parts):
                task = work.tasks[n_tasks]
                task[0], task[1] = place, group
                task[2], task[3] = n_chunks * part // n_parts, n_chunks * (part + 1) // n_parts
                n_tasks += 1
    return n_tasks


@subroutine
def _score_pair(work: Workspace, index: int, feature: int, thread: int) -> None:
    """Score a feature for a counted node, and for its sibling by subtraction."""
    stats = work.stats[index]
    if stats.sibling >= 0:
        whole = work.histograms[work.stats[stats.sibling].slot]
        histogram.subtract_feature(work, feature, whole, work.histograms[stats.slot])
    for member in (index, np.int64(stats.sibling)):
        if member >= 0 and work.stats[member].is_open:
            own = work.stats[member]
            scores = work.scores[own.seat]
            sums = histogram.feature_sums(work, work.histograms[own.slot], feature)
            if scores[feature] >= 0 and not _is_all_but_constant(work, feature, sums[1]):
                found = score_feature(work, member, feature, sums, thread, np.bool_(False))
                scores[feature] = found[0]


@subroutine
def _is_all_but_constant(work: Workspace, feature: int, hessians: np.ndarray) -> bool:
    """Whether a sparse feature has too few entries in this node to fill a leaf."""
    settings, code = work.settings[0], work.layout.commonest[feature]
    if code < 0:
        return False
    others = hessians[-1] - hessians[code] + (hessians[code - 1] if code else 0)
    return row_count(settings, others) < settings.min_rows


@subroutine
def _score_small(work: Workspace, job: Job, task: np.ndarray, thread: int) -> None:
    index = -1 - task[0]
    listed = list_rows(work, index, job.residual, job.weight, thread)
    scores = work.scores[work.stats[index].seat]
    for group in range(task[2], task[3]):
        score_numbers(work, index, listed, group, thread)
        for feature in histogram.group_features(work, group):
            if work.categorical[feature] and scores[feature] >= 0:
                sums = sums_from_rows(work, listed, feature, thread)
                found = score_feature(work, index, feature, sums, thread, np.bool_(False))
                scores[feature] = found[0]


@subroutine
def _count_part(work: Workspace, job: Job, task: np.ndarray, thread: int) -> None:
    """Count some chunks of a node. Whoever adds the last part scores it while it is in cache."""
    index, group, tallies = work.counted[task[0]], task[1], work.tallies[thread]
    g = h = 0
    for chunk in range(task[2], task[3]):
        if index == 0 and work.settings[0].knows_root and histogram.is_dense(work, group):
            histogram.tally_gradients(work, chunk, job.residual, group, tallies)
        else:
            rows = work.rows[work.spans[index, 2 * chunk, 0] : work.spans[index, 2 * chunk, 1]]
            added = histogram.tally_rows(work, rows, job.residual, job.weight, group, tallies)
            g, h = g + added[0], h + added[1]

    merge, sums = work.merges[task[0], group], work.histograms[work.stats[index].slot]
    while not atomic_replace(merge, 0, 0, 1):
        yield_core()
    is_last = merge[1] + 1 == merge[2]
    for feature in histogram.group_features(work, group):
        histogram.flush_feature(work, tallies, (g, h), feature, sums, merge[1] > 0)
        if is_last and index == 0:
            histogram.keep_root_hessians(work, feature, sums[1])
        if is_last and not work.settings[0].is_shared:
            _score_pair(work, index, feature, thread)
    merge[1] += 1
    atomic_add(merge, 0, -1)


@partial(subroutine, forceinline=False)
def take_task(work: Workspace, job: Job, thread: int) -> bool:
    """Do one of the posted tasks, if any is left."""
    ticket = claim(work.board, job.number)
    if ticket < 0:
        return False
    progress = work.progress[0]
    task = ticket - progress.first_ticket
    if progress.phase == DEAL:
        deal_rows(work, task, job.sample, thread)
    elif progress.phase == COUNT and work.tasks[task, 0] < 0:
        _score_small(work, job, work.tasks[task], thread)
    elif progress.phase == COUNT:
        _count_part(work, job, work.tasks[task], thread)
    elif progress.phase == SCORE:
        for feature in histogram.group_features(work, work.tasks[task, 1]):
            _score_pair(work, work.counted[work.tasks[task, 0]], feature, thread)
    elif progress.phase == PARTITION:
        for index in work.wave[: progress.n_wave]:
            partition_rows(work, task, index, thread)
    else:
        label_rows(work, task, job.leaf)
    atomic_add(work.board, FINISHED, 1)
    return True
