"""The memory that a tree grows in. It is set aside once per fit and shared by all threads.

Sums are 64-bit fixed-point integers. They are exact, so a histogram can be had by subtraction
and a tree does not depend on how its rows are shared among threads or machines. Each bin has
two: the gradients, and the hessians with the row count in their low bits. A "gradient" here points
downhill, as a pseudo-residual does, and a "hessian" is a row's least-squares weight.
"""

from typing import NamedTuple

import numpy as np

from ..native.arrays import aligned_empty
from ..native.threads import new_board
from .columns import GROUP, Columns, Layout

MAX_LEAVES = 2**15
MAX_ROWS = 2**30
_MOST_LISTED, _MOST_RANKS = 2_048, 16  # rows of a small node, and of its smallest leaf

# What a finished tree keeps. A leaf has left = 0; the right child is left + 1.
NODE = np.dtype(
    [
        ("left", "i4"),
        ("feature", "i4"),
        ("threshold", "i4"),  # the last code on the left, or -1 for a set of categories
        ("depth", "i4"),
        ("goes_right", "u8", (4,)),  # one bit per code
        ("gain", "f8"),
        ("weight", "f8"),  # the sum of hessians
        ("cover", "f8"),  # the sum of sample weights
    ],
    align=True,
)

# What a node needs only while the tree grows.
NODE_STATS = np.dtype(
    [
        *[(name, "i8") for name in ("sum_gradients", "sum_hessians")],
        *[(name, "i8") for name in ("left_gradient", "left_hessian")],  # of its best split
        *[(name, "f8") for name in ("lower", "upper")],  # monotone bounds on its value
        ("slot", "i4"),  # where its histogram is
        ("seat", "i4"),  # where its scores are
        ("parent", "i4"),  # -1 for the root
        ("sibling", "i4"),  # the node whose histogram follows from this one's, or -1
        ("is_open", "?"),  # the limits allow a split
        ("is_small", "?"),  # it has no histogram, and is scored from its rows
        ("holds_rows", "?"),  # its rows have not been handed to children
    ],
    align=True,
)

SETTINGS = np.dtype(
    [
        *[(name, "i8") for name in ("max_depth", "max_leaves", "min_rows", "max_features")],
        *[(name, "i8") for name in ("max_thresholds", "count_bits", "n_threads", "seed")],
        ("small_rows", "i8"),  # up to which a node's children are small
        *[(name, "f8") for name in ("l2", "row_weight", "gradient_scale", "hessian_scale")],
        ("noise", "f8"),  # the mean score of a split at random; 0 if it is not needed
        *[(name, "?") for name in ("best_first", "feature_per_level", "is_shared", "has_rows")],
        ("limits_branches", "?"),  # only features of one group may share a branch
        ("is_coarse", "?"),  # a row's hessian may round to zero
        ("knows_root", "?"),  # `root_hessians` holds for this tree too
    ],
    align=True,
)

_COUNTERS = "n_nodes", "n_open", "n_free", "n_wave", "n_counted", "phase", "first_ticket"
PROGRESS = np.dtype([(name, "i8") for name in _COUNTERS])


class Rules(NamedTuple):
    """How each feature may be split."""

    categorical: np.ndarray
    monotone: np.ndarray
    groups: np.ndarray  # (group, feature): those that may share a branch
    source: np.ndarray  # the user's column; features from the same one may always share


class Job(NamedTuple):
    """One tree's inputs and output. An empty `weight` or `sample` means all rows alike."""

    number: int
    residual: np.ndarray
    weight: np.ndarray
    sample: np.ndarray
    leaf: np.ndarray


class Workspace(NamedTuple):
    # The data
    layout: Layout
    repeats: np.ndarray  # how many rows each one counts as; empty for 1
    categorical: np.ndarray
    monotone: np.ndarray
    groups: np.ndarray
    source: np.ndarray
    settings: np.ndarray
    # The tree
    progress: np.ndarray
    nodes: np.ndarray
    stats: np.ndarray
    open_nodes: np.ndarray  # leaves that have found a split
    wave: np.ndarray  # the nodes being split now
    counted: np.ndarray  # their smaller children
    # Rows come in chunks. Each chunk has two segments: sampled rows, and the others.
    chunk_starts: np.ndarray
    rows: np.ndarray
    spans: np.ndarray  # (node, segment, 2): the node's part of `rows`
    column: np.ndarray  # a sparse feature's codes, spelled out
    # Histograms, as running sums over the bins of each feature
    histograms: np.ndarray  # (slot, 2, bins)
    root_hessians: np.ndarray
    scores: np.ndarray  # (seat, feature): the best split's score
    level_gains: np.ndarray
    free_slots: np.ndarray
    # Threads
    board: np.ndarray
    tasks: np.ndarray
    merges: np.ndarray  # (counted node, group, 3): lock, parts added, parts in all
    tallies: np.ndarray  # per thread from here on
    spill: np.ndarray
    cut_scores: np.ndarray
    ranked: np.ndarray
    one_feature: np.ndarray  # a small node's histogram
    listed: np.ndarray  # its rows, gradients and hessians
    block: np.ndarray  # its codes for a group of features, and room to rank them
    lane_sums: np.ndarray


def allocate(
    columns: Columns, repeats: np.ndarray, rules: Rules, settings: np.ndarray
) -> Workspace:
    """Most of this memory is never touched, and so never paid for, unless a tree needs it."""
    layout, n_rows, n_features = columns.layout, columns.n_rows, len(rules.source)
    max_leaves, max_depth, n_threads = (
        int(settings[name][0]) for name in ("max_leaves", "max_depth", "n_threads")
    )
    first_bin, n_groups = layout.first_bin, len(layout.group_starts) - 1
    settings["small_rows"] = small_rows = _small_rows(layout, rules, settings[0])

    # Splitting a bounded wave of the newest nodes bounds the histograms alive at once.
    wave = 1 if settings["best_first"][0] else int(np.clip(2**19 // first_bin[-1], 2, 32))
    n_bins = int(first_bin[-1]) if n_rows > small_rows else 0
    wave = int(np.clip(2**16 // n_features, 2, 32)) if wave > 1 and not n_bins else wave
    n_slots = max_leaves if settings["best_first"][0] else min(max_leaves, wave * (max_depth + 1))

    chunk = 32_768 if n_threads == 1 else int(np.clip(n_rows // (4 * n_threads) + 1, 512, 32_768))
    chunk_starts = np.append(np.arange(0, n_rows, chunk), n_rows)
    n_chunks = len(chunk_starts) - 1

    tallies = aligned_empty((n_threads, columns.n_tallies), np.int64)
    tallies.fill(0)
    return Workspace(
        layout=layout,
        repeats=repeats,
        **rules._asdict(),
        settings=settings,
        progress=np.zeros(1, PROGRESS),
        nodes=np.zeros(2 * max_leaves, NODE),
        stats=np.empty(2 * max_leaves, NODE_STATS),
        open_nodes=np.empty(max_leaves, np.int64),
        wave=np.empty(wave, np.int64),
        counted=np.empty(wave, np.int64),
        chunk_starts=chunk_starts,
        rows=np.empty(n_rows, np.uint32),
        spans=np.empty((2 * max_leaves, 2 * n_chunks, 2), np.uint32),
        column=np.empty(n_rows, np.uint8),
        histograms=aligned_empty((n_slots, 2, n_bins), np.int64),
        root_hessians=np.empty(n_bins, np.int64),
        scores=np.empty((2 * wave, n_features)),
        level_gains=np.empty(n_features),
        free_slots=np.empty(n_slots, np.int64),
        board=new_board(),
        tasks=np.empty(((2 * wave + 4 * n_threads) * n_groups, 4), np.int64),
        merges=np.zeros((wave, n_groups, 3), np.int64),
        tallies=tallies,
        spill=np.empty((n_threads, chunk), np.uint32),
        cut_scores=aligned_empty((n_threads, 256)),
        ranked=aligned_empty((n_threads, 3, 256), np.int64),
        one_feature=aligned_empty((n_threads, 2, 256), np.int64),
        listed=aligned_empty((n_threads, 3, small_rows + 8), np.int64),
        block=aligned_empty((n_threads, small_rows + 2 * _MOST_RANKS + 4, GROUP), np.uint8),
        lane_sums=aligned_empty((n_threads, 4, GROUP), np.int64),
    )


def _small_rows(layout: Layout, rules: Rules, settings: np.record) -> int:
    """Up to how many rows it is quicker to try a few thresholds on them than to sweep all bins."""
    suits = settings["max_thresholds"] and settings["min_rows"] <= _MOST_RANKS
    if not suits or settings["is_shared"] or len(layout.row_starts):
        return -1  # not even a worker without rows
    n_bins = np.diff(layout.first_bin)[~rules.categorical].sum()
    per_row = (2 + settings["max_thresholds"]) * (len(layout.group_starts) - 1)
    return int(min(_MOST_LISTED, n_bins // (per_row + 3 * rules.categorical.sum())))
