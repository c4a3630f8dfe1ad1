"""The best subset of categories is a cut through them in sorted order (Fisher 1958)."""

import numpy as np

from ..native.compiler import subroutine

u64 = np.uint64
_CATEGORY_PRIOR_ROWS = 10.0  # draws a rare category toward the middle of the order
_N_LOG_N = np.arange(257) * np.log2(np.maximum(np.arange(257), 1))


@subroutine
def rank_categories(settings: np.record, sums: tuple, ranked: np.ndarray, keys: np.ndarray) -> int:
    """Order the categories present by their mean residual, where the best subset is a prefix.

    Fills `ranked` with running gradients, running hessians and codes, and returns their number.
    """
    (gradients, hessians), bits, order = sums, settings.count_bits, ranked[2]
    mean = gradients[-1] / ((hessians[-1] >> bits) + settings.l2)
    present, n_present, prior = ranked[0], 0, _CATEGORY_PRIOR_ROWS * settings.row_weight

    def key(gradient: int, hessian: int) -> float:
        return (gradient - mean * (hessian >> bits)) / ((hessian >> bits) + prior)

    keys[0] = key(gradients[0], hessians[0])
    for code in range(u64(1), u64(len(gradients))):  # a loop of its own, so that it vectorises
        last = code - u64(1)
        keys[code] = key(gradients[code] - gradients[last], hessians[code] - hessians[last])
    size, running = 0.0, 0
    for code in range(len(gradients)):
        present[u64(n_present)], size = code, size + abs(keys[code])
        n_present, running = n_present + (hessians[code] != running), hessians[code]
    _sort(present[:n_present], keys, size / max(1, n_present), ranked[1], order)
    gradient = hessian = 0
    for place in range(n_present):
        at = u64(order[place])
        gradient += gradients[at] - (gradients[at - u64(1)] if at else 0)
        hessian += hessians[at] - (hessians[at - u64(1)] if at else 0)
        ranked[0, place], ranked[1, place] = gradient, hessian
    return n_present


@subroutine
def _sort(
    codes: np.ndarray, keys: np.ndarray, typical: float, starts: np.ndarray, order: np.ndarray
) -> None:
    """A stable sort in linear time: into buckets, and then by insertion."""
    n_buckets = min(len(starts), 3 * len(codes))
    for bucket in range(n_buckets):
        starts[bucket] = 0
    for place in range(len(codes)):  # each code's bucket is kept above its eight bits
        key = keys[u64(codes[place])]
        share = 0.5 + 0.5 * key / (abs(key) + typical + 1e-300)
        bucket = min(max(int(share * n_buckets), 0), n_buckets - 1)
        codes[place] += bucket << 8
        starts[u64(bucket)] += 1
    total = 0
    for bucket in range(n_buckets):
        starts[bucket], total = total, total + starts[bucket]
    for code in codes:
        order[u64(starts[u64(code >> 8)])] = code & 255
        starts[u64(code >> 8)] += 1
    for end in range(1, len(codes)):
        code, place = order[end], end
        while place and keys[u64(order[u64(place - 1)])] > keys[u64(code)]:
            order[u64(place)] = order[u64(place - 1)]
            place -= 1
        order[u64(place)] = code


@subroutine
def discount_subsets(scores: np.ndarray, noise: float) -> float:
    """Take off what sorting this many categories would gain if they meant nothing.

    That is 2/π of `noise` per category for an even split, and falls off like the entropy.
    """
    best_bits, count = np.int64(0), len(scores)  # only an integer maximum vectorises
    unit = 2 / np.pi * (count - 2) / count * noise
    for cut in range(count - 1):
        entropy = _N_LOG_N[count] - _N_LOG_N[u64(cut + 1)] - _N_LOG_N[u64(count - cut - 1)]
        scores[cut] = max(0.0, scores[cut] - unit * entropy)
        best_bits = max(best_bits, np.float64(scores[cut]).view(np.int64))
    return np.int64(best_bits).view(np.float64)
