"""Grow one tree, a wave of nodes at a time, without returning to Python."""

import numpy as np

from ..native.compiler import kernel, subroutine
from ..native.intrinsics import atomic_add, atomic_load, yield_core
from ..native.threads import JOB, POSTED, post, wait_for_tasks
from .cuts import TIE, leaf_value, row_count
from .splits import choose_split, draw_features, share_feature
from .tasks import COUNT, DEAL, LABEL, PARTITION, SCORE, plan_counts, take_task
from .workspace import Job, Workspace

# Where `grow` picks up, and what it returns.
FROM_ROWS, FROM_ROOT_HISTOGRAM, FROM_HISTOGRAMS, DONE = range(4)


@kernel
def grow(work: Workspace, job: Job, stage: int, thread: int, summary: np.ndarray) -> int:
    """Grow until the tree is done, or until new histograms must be added across a cluster.

    Thread 0 leads; the others take tasks until the job is over. When done, `summary` holds each
    node's value, sum of residuals and weight.
    """
    settings, progress = work.settings[0], work.progress[0]
    if thread:
        while atomic_load(work.board, JOB) == job.number:
            if not take_task(work, job, thread):
                yield_core()
        return DONE

    n_chunks = len(work.chunk_starts) - 1 if settings.has_rows else 0
    if stage != FROM_HISTOGRAMS:
        _plant(work)
    phase = DEAL if stage == FROM_ROWS else SCORE
    while True:
        is_by_node = phase in (COUNT, SCORE)
        progress.phase, progress.first_ticket = phase, work.board[POSTED]
        post(work.board, plan_counts(work, phase == SCORE) if is_by_node else n_chunks)
        while take_task(work, job, thread):
            pass
        wait_for_tasks(work.board)

        if phase == LABEL:
            _summarise(work, summary)
            atomic_add(work.board, JOB, 1)
            return DONE
        if phase == COUNT and settings.is_shared:
            return FROM_HISTOGRAMS
        if is_by_node:
            _open_scored_nodes(work, job)
            phase = PARTITION if _split_wave(work) else LABEL
        else:
            phase = COUNT


@subroutine
def _plant(work: Workspace) -> None:
    progress, root = work.progress[0], work.stats[0]
    progress.n_nodes, progress.n_open, progress.n_counted = 1, 0, 1
    progress.n_free = len(work.free_slots) - 1
    for place in range(progress.n_free):
        work.free_slots[place] = progress.n_free - place
    work.counted[0] = work.nodes[0].left = work.nodes[0].depth = 0
    root.slot, root.sibling, root.lower, root.upper = 0, -1, -np.inf, np.inf
    root.parent, root.seat, root.is_small = -1, 0, len(work.rows) <= work.settings[0].small_rows
    root.is_open = root.holds_rows = True
    root.sum_hessians = len(work.rows)  # enough to plan tasks until the root is counted
    draw_features(work, np.int64(0))


@subroutine
def _release(work: Workspace, index: int) -> None:
    progress = work.progress[0]
    work.free_slots[progress.n_free] = work.stats[index].slot
    progress.n_free += 1


@subroutine
def _open_scored_nodes(work: Workspace, job: Job) -> None:
    progress, root = work.progress[0], work.stats[0]
    if progress.n_nodes == 1 and not root.is_small:
        last = work.layout.first_bin[1] - 1
        root.sum_gradients = work.histograms[0, 0, last]
        root.sum_hessians = work.histograms[0, 1, last]
    scored, n_scored = work.open_nodes[progress.n_open :], 0
    for counted in work.counted[: progress.n_counted]:
        for index in (counted, np.int64(work.stats[counted].sibling)):
            if index >= 0 and work.stats[index].is_open:
                scored[n_scored] = index
                n_scored += 1
            elif index >= 0:
                _release(work, index)
    if work.settings[0].feature_per_level:
        share_feature(work, scored[:n_scored])
    for index in scored[:n_scored]:
        if choose_split(work, job, index):
            work.open_nodes[progress.n_open] = index
            progress.n_open += 1
        else:
            _release(work, index)


@subroutine
def _split_wave(work: Workspace) -> bool:
    """Split the next open nodes. Returns whether any has a child that may split in turn."""
    settings, progress, waiting = work.settings[0], work.progress[0], work.open_nodes
    progress.n_wave = progress.n_counted = 0
    while progress.n_open and progress.n_wave < len(work.wave):
        if progress.n_nodes + 1 >= 2 * settings.max_leaves:
            break
        progress.n_open -= 1
        chosen = progress.n_open
        if settings.best_first:
            for place in range(progress.n_open):
                if work.nodes[waiting[place]].gain * TIE > work.nodes[waiting[chosen]].gain:
                    chosen = place
        index = waiting[chosen]
        waiting[chosen] = waiting[progress.n_open]
        _branch(work, index)
    return progress.n_wave > 0


@subroutine
def _branch(work: Workspace, index: int) -> None:
    """Give a node its two children, and queue the smaller one to be counted."""
    settings, progress = work.settings[0], work.progress[0]
    node, stats = work.nodes[index], work.stats[index]
    node.left = first = progress.n_nodes
    progress.n_nodes += 2
    left, right = work.stats[first], work.stats[first + 1]
    left.sum_gradients, left.sum_hessians = stats.left_gradient, stats.left_hessian
    right.sum_gradients = stats.sum_gradients - left.sum_gradients
    right.sum_hessians = stats.sum_hessians - left.sum_hessians
    has_room = node.depth + 1 < settings.max_depth
    has_room &= progress.n_nodes + 1 < 2 * settings.max_leaves
    for child in range(first, first + 2):
        side = work.stats[child]
        work.nodes[child].left, work.nodes[child].depth = 0, node.depth + 1
        side.parent, side.lower, side.upper = index, stats.lower, stats.upper
        side.seat = 2 * progress.n_wave + child - first
        is_small = row_count(settings, stats.sum_hessians) <= settings.small_rows
        side.is_small = is_small or stats.is_small  # a count may include repeats
        side.is_open = has_room and row_count(settings, side.sum_hessians) >= 2 * settings.min_rows

    middle = leaf_value(settings, stats, left.sum_gradients, left.sum_hessians) / 2
    middle += leaf_value(settings, stats, right.sum_gradients, right.sum_hessians) / 2
    if work.monotone[node.feature] > 0:
        left.upper = right.lower = middle
    elif work.monotone[node.feature] < 0:
        left.lower = right.upper = middle

    left.holds_rows = right.holds_rows = left.is_open or right.is_open
    if not left.holds_rows:
        _release(work, index)
        return
    stats.holds_rows = False
    n_left = row_count(settings, left.sum_hessians)
    right_is_smaller = row_count(settings, right.sum_hessians) < n_left
    smaller, larger = first + right_is_smaller, first + 1 - right_is_smaller
    progress.n_free -= 1
    work.stats[smaller].slot, work.stats[larger].slot = work.free_slots[progress.n_free], stats.slot
    work.stats[smaller].sibling = larger
    draw_features(work, smaller)
    draw_features(work, larger)
    work.wave[progress.n_wave], work.counted[progress.n_wave] = index, smaller
    progress.n_wave = progress.n_counted = progress.n_wave + 1


@subroutine
def _summarise(work: Workspace, summary: np.ndarray) -> None:
    """Convert from fixed point. Only leaves have a value."""
    settings = work.settings[0]
    to_value = settings.hessian_scale / settings.gradient_scale
    for index in range(work.progress[0].n_nodes):
        node, stats = work.nodes[index], work.stats[index]
        g, h = stats.sum_gradients, stats.sum_hessians
        units = max(h >> settings.count_bits, np.int64(settings.is_coarse))  # others divide by it
        node.weight, node.cover = units / settings.hessian_scale, row_count(settings, h)
        if node.left:
            node.gain *= to_value / settings.gradient_scale / 2
            summary[0, index] = 0.0
        else:
            node.feature, node.threshold, node.gain = 0, 0, 0.0
            for word in range(4):
                node.goes_right[word] = 0
            summary[0, index] = leaf_value(settings, stats, g, h) * to_value
        summary[1, index], summary[2, index] = g / settings.gradient_scale, node.weight
