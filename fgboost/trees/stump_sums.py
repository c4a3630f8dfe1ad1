"""Stumps without a pass over the rows, for losses whose curvature never changes.

Taking a stump from the residuals changes the root's histogram by a multiple of the histogram of
the weights on either side of its split. That one is counted once per split, starting from the
nearest split of the same feature that has been counted before. These are the "covariance updates"
of Friedman, Hastie and Tibshirani (2010), with bins for features.
"""

import numpy as np

from ..native.arrays import frozen
from ..native.compiler import kernel
from ..native.threads import for_each
from .forest import TreeModel, right_codes
from .grower import Grower
from .histogram import flush_feature, group_features, tally_rows
from .partition import column_of
from .workspace import Workspace

_MEMORY = 2**27  # bytes of remembered histograms
_ROWS_PER_THREAD = 8_000


class StumpSums:
    """Histograms are in the grower's fixed-point units. `gradients` is the root's at the outset."""

    def __init__(self, grower: Grower, residual: np.ndarray, weight: np.ndarray | None) -> None:
        self.grower, self.work = grower, grower.work
        self._residual = frozen(residual)
        self._weight = grower.hessians(weight)
        self._settings = self.work.settings.copy()
        self._unit_ratio = self._settings["gradient_scale"][0] / self._settings["hessian_scale"][0]
        self._root = self._count(0, np.ones(256, bool))
        self.gradients = self._root[0].astype(np.float64)
        self._weights = self._in_gradient_units(self._root[1])
        self._trivial_sides = (
            (np.zeros(256, bool), np.zeros_like(self._weights)),
            (np.ones(256, bool), self._weights),
        )
        self._sides: dict[int, dict[bytes, tuple[np.ndarray, np.ndarray]]] = {}
        self._room = _MEMORY // self._weights.nbytes

    def grow(self, gradients: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        self._restore_scales()
        self._root[0] = gradients
        return self.grower.from_histogram(self._root, seed)

    def predict_rows(self, stump: TreeModel) -> np.ndarray:
        if stump.feature is None:
            return np.full(len(self.work.rows), stump.values[0])
        return stump.values[1 + right_codes(stump.nodes[:1])[0]][self.grower.columns[stump.feature]]

    def histogram_of(self, stump: TreeModel) -> np.ndarray:
        """The histogram of weight × the stump's prediction."""
        if stump.feature is None:
            return stump.values[0] * self._weights
        _, left, right = stump.values
        return left * self._weights + (right - left) * self._right_weights(stump)

    def _right_weights(self, stump: TreeModel) -> np.ndarray:
        feature, key = int(stump.nodes["feature"][0]), stump.nodes["goes_right"][0].tobytes()
        known = self._sides.setdefault(feature, {})
        if key in known:
            return known[key][1]

        side = right_codes(stump.nodes[:1])[0]
        running = self._weights[slice(*self.work.layout.first_bin[feature : feature + 2])]
        per_code = np.zeros(256)
        per_code[: len(running)] = running
        per_code[1 : len(running)] -= running[:-1]
        starts = [*self._trivial_sides, *known.values()]
        distances = (np.array([other for other, _ in starts]) != side) @ per_code
        other, weights = starts[np.argmin(distances)]
        for sign, codes in ((1, side & ~other), (-1, other & ~side)):
            if codes @ per_code:
                weights = weights + sign * self._in_gradient_units(self._count(feature, codes)[1])

        if sum(map(len, self._sides.values())) >= self._room:
            fullest = max(self._sides.values(), key=len)
            fullest.pop(next(iter(fullest), b""), None)
        known[key] = side, weights
        return weights

    def _in_gradient_units(self, hessians: np.ndarray) -> np.ndarray:
        return (hessians >> self.grower.count_bits) * self._unit_ratio

    def _restore_scales(self) -> None:
        self.work.settings.view(np.uint8)[:] = self._settings.view(np.uint8)

    def _count(self, feature: int, codes: np.ndarray) -> np.ndarray:
        """The histogram of the rows whose code for `feature` is among `codes`."""
        work, n_rows = self.work, len(self.work.rows)
        self._restore_scales()
        n_parts = max(1, min(self.grower.n_threads, n_rows // _ROWS_PER_THREAD))
        parts = np.empty((n_parts, *work.histograms.shape[1:]), np.int64)

        def count(part: int) -> None:
            span = n_rows * part // n_parts, n_rows * (part + 1) // n_parts
            _count_rows(
                work, self._residual, self._weight, feature, codes, *span, part, parts[part]
            )

        for_each(count, range(n_parts), n_parts)
        return self.grower.cluster.sum(parts.sum(axis=0))


@kernel
def _count_rows(
    work: Workspace,
    residual: np.ndarray,
    weight: np.ndarray,
    feature: int,
    codes: np.ndarray,
    start: int,
    stop: int,
    thread: int,
    histogram: np.ndarray,
) -> None:
    column = column_of(work, feature, start, stop)
    rows, tallies = work.rows[start:stop], work.tallies[thread]
    n_chosen = np.uint64(0)
    for row in range(np.uint64(start), np.uint64(stop)):
        rows[n_chosen] = row
        n_chosen += np.uint64(codes[column[row]])
    for group in range(work.merges.shape[1]):
        totals = tally_rows(work, rows[:n_chosen], residual, weight, group, tallies)
        for member in group_features(work, group):
            flush_feature(work, tallies, totals, member, histogram, np.bool_(False))
