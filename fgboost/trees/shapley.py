"""Exact Shapley values of trees (Lundberg et al. 2020), in one pass down and up each.

A leaf of value v gives player i the amount v (oᵢ − zᵢ) ∫ Π (zⱼ(1 − t) + oⱼt) dt, over t from 0 to 1
and the other players j on its path. Here o is whether the row meets all of a player's tests, and z
the share of the training weight that does. The integrand is a polynomial, so a few points of
Gauss's quadrature are exact, and leaves share their factors as in Linear TreeSHAP (Yu et al. 2022).
"""

from typing import NamedTuple

import numpy as np

from ..native.compiler import kernel, subroutine
from ..native.threads import for_each
from .forest import Forest
from .partition import goes_right

_BLOCK = 128  # rows
_MISSED_EARLIER, _MISSED, _MET = range(3)  # what a row did at its player's tests so far


class _Path(NamedTuple):
    """For each depth: about the edge that leads to the node there."""

    node: np.ndarray
    player: np.ndarray
    shares: np.ndarray  # z before and after it
    side: np.ndarray  # (depth, row): where the node sends each row
    state: np.ndarray  # (depth, row)
    products: np.ndarray  # (depth, point, row)
    sums: np.ndarray  # (depth, point, row): of value × product over the leaves below


def shapley_values(
    forest: Forest, codes: np.ndarray, players: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """The values, of shape (outputs, players, rows), and each output's mean.

    `codes` and `players` have an entry for each of `forest.features`.
    """
    nodes, roots, n_players = forest.nodes, forest.roots, players.max(initial=0) + 1
    depth, slots = _deepest(nodes, roots, np.zeros(len(nodes), np.int64)) + 1, forest.slots
    points, weights = np.polynomial.legendre.leggauss(-(-min(depth - 1, n_players) // 2) or 1)
    rule, values = np.array([(points + 1) / 2, weights / 2]), np.ascontiguousarray(forest.values.T)
    found = np.empty((len(values), n_players, len(codes)))

    def explain(task: tuple[int, int]) -> None:
        output, rows = task[0], slice(task[1], task[1] + _BLOCK)
        block = np.ascontiguousarray(codes[rows].T)
        node, player = np.zeros((2, depth), np.int64)
        side, state = np.empty((2, depth, block.shape[1]), np.uint8)
        products, sums = np.ones((2, depth, len(points), block.shape[1]))
        path = _Path(node, player, np.ones((depth, 2)), side, state, products, sums)
        out = np.zeros((n_players, block.shape[1]))
        _add_trees(nodes, values[output], roots, slots, players, block, rule, path, out)
        found[output, :, rows] = out

    tasks = [(k, start) for k in range(len(values)) for start in range(0, len(codes), _BLOCK)]
    for_each(explain, tasks, n_threads)
    totals = np.repeat(nodes["cover"][roots], forest.sizes)
    shares = np.divide(nodes["cover"], totals, out=np.zeros(len(nodes)), where=totals > 0)
    return found, values @ np.where(nodes["left"] == 0, shares, 0)


@kernel
def _deepest(nodes: np.ndarray, roots: np.ndarray, depths: np.ndarray) -> int:
    """Counted here, since a file's own depths are not checked."""
    tree = deepest = 0
    for index in range(len(nodes)):
        tree += tree + 1 < len(roots) and roots[tree + 1] == index
        if nodes[index].left:
            child = roots[tree] + nodes[index].left
            depths[child] = depths[child + 1] = depths[index] + 1
        deepest = max(deepest, depths[index])
    return deepest


@kernel
def _add_trees(
    nodes: np.ndarray,
    values: np.ndarray,
    roots: np.ndarray,
    slots: np.ndarray,
    players: np.ndarray,
    codes: np.ndarray,
    rule: np.ndarray,
    path: _Path,
    out: np.ndarray,
) -> None:
    for root in roots:
        tree, depth, path.node[0] = nodes[root:], 0, 0
        while tree[path.node[depth]].left or depth:
            node = tree[path.node[depth]]
            if node.left:
                column, side = codes[slots[node.feature]], path.side[depth]
                for row in range(len(side)):
                    side[row] = goes_right(node, column[row])
                depth += 1
                path.node[depth], path.player[depth] = node.left, players[slots[node.feature]]
            else:
                while depth and path.node[depth] % 2 == 0:  # a right child is the last
                    _ascend(path, depth, rule, out[path.player[depth]])
                    depth -= 1
                if not depth:
                    break
                _ascend(path, depth, rule, out[path.player[depth]])
                path.node[depth] += 1
            _descend(tree, values[root:], path, depth, rule[0])


@subroutine
def _by_state(state: int, missed_earlier: float, missed: float, met: float) -> float:
    return met if state == _MET else missed if state == _MISSED else missed_earlier


@subroutine
def _descend(
    tree: np.ndarray, values: np.ndarray, path: _Path, depth: int, points: np.ndarray
) -> None:
    """Replace the factor of this edge's player in the products."""
    index, above = path.node[depth], tree[path.node[depth - 1]].cover
    share = tree[index].cover / above if above > 0 else 0.0
    earlier = depth - 1
    while earlier and path.player[earlier] != path.player[depth]:
        earlier -= 1
    before = path.shares[earlier, 1]
    path.shares[depth, 0], path.shares[depth, 1] = before, before * share
    state, last, side = path.state[depth], path.state[earlier], path.side[depth - 1]
    own_side, is_first = np.uint8(1 - index % 2), earlier == 0
    for row in range(len(state)):
        state[row] = (is_first | (last[row] == _MET)) * (1 + (side[row] == own_side))

    value = 0.0 if tree[index].left else values[index]
    for point, t in enumerate(points):
        missed = before * share * (1 - t) / (before * (1 - t) + t)
        met = missed + t / (before * (1 - t) + t)
        parent, product = path.products[depth - 1, point], path.products[depth, point]
        sums = path.sums[depth, point]
        for row in range(len(state)):
            product[row] = found = parent[row] * _by_state(state[row], share, missed, met)
            sums[row] = value * found


@subroutine
def _ascend(path: _Path, depth: int, rule: np.ndarray, out: np.ndarray) -> None:
    """Credit the player with what this edge changed in (o − z) / (z(1 − t) + ot)."""
    before, after, state = path.shares[depth, 0], path.shares[depth, 1], path.state[depth]
    for point in range(rule.shape[1]):
        t, weight = rule[0, point], rule[1, point]
        old = (1 - before) / (before * (1 - t) + t)
        missed = weight * (-1 / (1 - t) - old)
        met = weight * ((1 - after) / (after * (1 - t) + t) - old)
        sums, parent = path.sums[depth, point], path.sums[depth - 1, point]
        for row in range(len(out)):
            below = sums[row]
            out[row] += below * _by_state(state[row], 0.0, missed, met)
            parent[row] += below
