"""A forest's nodes, rearranged for `routing`."""

from typing import NamedTuple

import numpy as np

from ..native.compiler import kernel, subroutine

MOST_SWEPT = 10  # levels
# What a level costs, in sweeps of one node: to walk it, and to ask a new question
_WALK, _THRESHOLD, _SUBSET = 600, 8, 100

# A node, cut down to what routing needs. A leaf's `left` is the leaf itself.
FORK = np.dtype(
    [("goes_right", "u8", (4,)), ("feature", "u4"), ("left", "u2"), ("threshold", "i2")], align=True
)
# A swept node. `left` and `right` number its children among those, or else name a spare mask.
SWEEP = np.dtype([("question", "u4"), ("left", "u2"), ("right", "u2")])
OUTLINE = np.dtype(
    [
        *[(n, "i8") for n in ("root", "start", "depth", "swept_depth", "first_sweep", "first_end")],
        ("level_ends", "i8", (MOST_SWEPT,)),  # among its sweeps
    ]
)


class Routes(NamedTuple):
    """Tree after tree, and each level by level."""

    stumps: np.ndarray  # (feature, code): the sum of all stumps, which are in nothing below
    outlines: np.ndarray
    forks: np.ndarray
    values: np.ndarray
    questions: np.ndarray  # the distinct forks that are swept
    sweeps: np.ndarray
    ends: np.ndarray  # the fork at which each path through a tree's swept levels ends


def plan_routes(
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    sizes: np.ndarray,
    slots: np.ndarray,
    stumps: np.ndarray,
) -> Routes:
    """For the trees with these roots and sizes. `slots` renumbers the features."""
    outlines, count = np.zeros(len(roots), OUTLINE), int(sizes.sum())
    outlines["root"], outlines["start"] = roots, np.cumsum(sizes) - sizes
    forks, order = np.empty(count, FORK), np.empty(count, np.int64)
    questions, sweeps = np.empty(count // 2, FORK), np.empty(count // 2, SWEEP)
    ends = np.empty((2 ** np.minimum(sizes // 2, MOST_SWEPT)).sum(), np.uint16)
    known = np.zeros((slots.max() + 1, 257, 2), np.uint32)
    routes = Routes(stumps, outlines, forks, values, questions, sweeps, ends)
    n_questions = _lay_out(nodes, slots, routes, order, known)
    return routes._replace(values=values.take(order, axis=0), questions=questions[:n_questions])


@kernel
def _lay_out(
    nodes: np.ndarray, slots: np.ndarray, routes: Routes, order: np.ndarray, known: np.ndarray
) -> int:
    """Also notes in `order` where each fork came from, and returns the number of questions."""
    n_questions = n_sweeps = n_ends = 0
    for tree in routes.outlines:
        forks, tree.first_sweep, tree.first_end = routes.forks[tree.start :], n_sweeps, n_ends
        n_swept = _copy_levels(tree, nodes[tree.root :], slots, forks, order[tree.start :], known)
        n_questions = _list_sweeps(tree, forks, n_swept, routes, known, n_questions)
        _list_ends(tree.swept_depth, forks, routes.ends[n_ends:])
        n_sweeps, n_ends = n_sweeps + n_swept, n_ends + (1 << tree.swept_depth)
    return n_questions


@subroutine
def _copy_levels(
    tree: np.record,
    nodes: np.ndarray,
    slots: np.ndarray,
    forks: np.ndarray,
    order: np.ndarray,
    known: np.ndarray,
) -> int:
    """Also decides how many levels to sweep, and returns the number of splits in those."""
    order[0], first, n_placed, n_swept = tree.root, 0, 1, 0
    while True:
        stop, cost = n_placed, 0
        for place in range(first, stop):
            node, fork = nodes[order[place] - tree.root], forks[place]
            fork.feature, fork.threshold, fork.left = slots[node.feature], node.threshold, place
            for word in range(4):
                fork.goes_right[word] = node.goes_right[word] if node.left else np.uint64(0)
            if node.left:
                fork.left = n_placed
                for side in range(2):
                    order[n_placed + side] = tree.root + node.left + side
                n_placed += 2
                is_new = not known[_key(fork)]
                cost += 1 + (_SUBSET if fork.threshold < 0 else _THRESHOLD * is_new)
        if n_placed == stop:
            return n_swept
        if tree.swept_depth == tree.depth < MOST_SWEPT and cost <= _WALK:
            tree.level_ends[tree.depth] = n_swept = n_placed // 2
            tree.swept_depth += 1
        tree.depth, first = tree.depth + 1, stop


@subroutine
def _key(fork: np.record) -> tuple[int, int, int]:
    """Where a threshold's question is noted, counting from 1. All subsets share a spare place."""
    return fork.feature, fork.threshold, int(fork.goes_right[0] & np.uint64(1) != 0)


@subroutine
def _list_sweeps(
    tree: np.record,
    forks: np.ndarray,
    n_swept: int,
    routes: Routes,
    known: np.ndarray,
    n_questions: int,
) -> int:
    def number(place: int) -> int:  # the nth split's children are forks 2n + 1 and 2n + 2
        split = forks[place].left // 2
        return split if forks[place].left != place and split < n_swept else 2**MOST_SWEPT - 1

    for place in range(2 * n_swept):
        if number(place) < n_swept:
            fork, sweep = forks[place], routes.sweeps[tree.first_sweep + number(place)]
            if fork.threshold < 0 or not known[_key(fork)]:
                routes.questions[n_questions] = fork
                known[_key(fork)] = n_questions = n_questions + 1
            sweep.question = known[_key(fork)] - 1
            sweep.left, sweep.right = number(fork.left), number(fork.left + 1)
    return n_questions


@subroutine
def _list_ends(depth: int, forks: np.ndarray, ends: np.ndarray) -> None:
    ends[0] = 0
    for level in range(depth):
        for path in range((1 << level) - 1, -1, -1):
            place = ends[path]
            left = forks[place].left
            ends[2 * path], ends[2 * path + 1] = left, left + (left != place)
