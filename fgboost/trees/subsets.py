"""The best subset of categories is a cut through them in sorted order (Fisher 1958)."""

import numpy as np

from ..native.compiler import subroutine

_CATEGORY_PRIOR_ROWS = 10.0  # draws a rare category toward the middle of the order
_N_LOG_N = np.arange(257) * np.log2(np.maximum(np.arange(257), 1))


@subroutine
def rank_categories(settings: np.record, sums: tuple, ranked: np.ndarray, keys: np.ndarray) -> int:
    """Order the categories present by their mean residual, where the best subset is a prefix.

    Fills `ranked` with running gradients, running hessians and codes, and returns their number.
    """
    (gradients, hessians), bits, order = sums, settings.count_bits, ranked[2]
    mean = gradients[-1] / ((hessians[-1] >> bits) + settings.l2)
    present, n_present, size = ranked[0], 0, 0.0
    for code in range(len(gradients)):
        hessian = hessians[code] - (hessians[code - 1] if code else 0)
        gradient = gradients[code] - (gradients[code - 1] if code else 0)
        prior = _CATEGORY_PRIOR_ROWS * settings.row_weight
        keys[code] = (gradient - mean * (hessian >> bits)) / ((hessian >> bits) + prior)
        present[n_present] = code
        n_present, size = n_present + (hessian != 0), size + abs(keys[code])
    _sort(present[:n_present], keys, size / max(1, n_present), ranked[1], order)
    gradient = hessian = 0
    for place in range(n_present):
        code = order[place]
        gradient += gradients[code] - (gradients[code - 1] if code else 0)
        hessian += hessians[code] - (hessians[code - 1] if code else 0)
        ranked[0, place], ranked[1, place] = gradient, hessian
    return n_present


@subroutine
def _sort(
    codes: np.ndarray, keys: np.ndarray, typical: float, starts: np.ndarray, order: np.ndarray
) -> None:
    """A stable sort in linear time: into buckets, and then by insertion."""
    n_buckets = len(codes)

    def bucket_of(code: int) -> int:
        share = 0.5 + 0.5 * keys[code] / (abs(keys[code]) + typical + 1e-300)
        return min(max(int(share * n_buckets), 0), n_buckets - 1)

    for bucket in range(n_buckets):
        starts[bucket] = 0
    for code in codes:
        starts[bucket_of(code)] += 1
    total = 0
    for bucket in range(n_buckets):
        starts[bucket], total = total, total + starts[bucket]
    for code in codes:
        bucket = bucket_of(code)
        order[starts[bucket]] = code
        starts[bucket] += 1
    for end in range(1, len(codes)):
        code, place = order[end], end
        while place and keys[order[place - 1]] > keys[code]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = code


@subroutine
def discount_subsets(scores: np.ndarray, noise: float) -> float:
    """Take off what sorting this many categories would gain if they meant nothing.

    That is 2/π of `noise` per category for an even split, and falls off like the entropy.
    """
    best, count = 0.0, len(scores)
    unit = 2 / np.pi * (count - 2) / count * noise
    for cut in range(count - 1):
        entropy = _N_LOG_N[count] - _N_LOG_N[cut + 1] - _N_LOG_N[count - cut - 1]
        scores[cut] = max(0.0, scores[cut] - unit * entropy)
        best = max(best, scores[cut])
    return best
