"""The Python side of tree growth: scales, threads and the cluster."""

import math

import numpy as np

from ..core.cluster import Cluster
from ..native.arrays import frozen, round_at_random
from ..native.threads import JOB, offer
from .columns import Columns
from .growth import DONE, FROM_ROOT_HISTOGRAM, FROM_ROWS, grow
from .workspace import Job, Rules, Workspace, allocate

_NO_NUMBERS = frozen(np.empty(0))
_NO_SAMPLE = np.empty(0, np.bool_)
_FINE_COUNT_BITS = 23  # up to here, the average row's hessian has at least 2**15 units


def fixed_point_scale(total: float, bits: int) -> float:
    """The power of two that brings `total` just below 2**bits."""
    return math.ldexp(1.0, min(bits - math.frexp(total)[1], 900))


class Grower:
    """Grows trees in one workspace, one after another."""

    def __init__(self, work: Workspace, columns: Columns, l2: float, cluster: Cluster) -> None:
        self.work, self.columns, self.l2, self.cluster = work, columns, l2, cluster
        self.settings = work.settings[0]
        self.n_threads = int(self.settings["n_threads"])
        self.count_bits = int(self.settings["count_bits"])
        self._summary = np.empty((3, len(work.nodes)))
        self._was_plain = False

    def serial_twin(self) -> "Grower":
        """A grower of the same trees on one thread, with memory of its own."""
        work, settings = self.work, self.work.settings.copy()
        settings["n_threads"] = 1
        rules = Rules(work.categorical, work.monotone, work.groups, work.source)
        twin = allocate(self.columns, work.repeats, rules, settings)
        return Grower(twin, self.columns, self.l2, self.cluster)

    def set_scales(self, size: float, total_weight: float | None, row_weight: float) -> None:
        """Choose the fixed-point units, from Σ|residual| and Σweight (None: all rows alike)."""
        scale = 1 / row_weight
        is_coarse = total_weight is not None and self.count_bits > _FINE_COUNT_BITS
        if total_weight is not None:
            scale = fixed_point_scale(total_weight, 62 - self.count_bits)
        self.settings["gradient_scale"] = fixed_point_scale(size, 62)
        self.settings["hessian_scale"] = scale
        self.settings["row_weight"] = row_weight * scale
        self.settings["is_coarse"] = is_coarse
        self.settings["l2"] = self.l2 * row_weight * scale + max(is_coarse, 1e-100)  # never x / 0

    def hessians(self, weight: np.ndarray | None) -> np.ndarray:
        """The weights as the kernels take them.

        A huge table leaves a row few units, and the nearest whole one would be biased. So they are
        rounded at random (Shi et al. 2022, "Quantized training of gradient boosting decision
        trees"), by draws that do not depend on how the rows are shared.
        """
        if weight is None or not self.settings["is_coarse"]:
            return _NO_NUMBERS if weight is None else frozen(weight)
        rounded, scale, start = np.empty(len(weight)), self.settings["hessian_scale"], 0
        for first, length in self.cluster.spans(len(weight)):
            rows = slice(start, start + length)
            round_at_random(frozen(weight[rows]), scale, first, rounded[rows])
            start += length
        return frozen(rounded)

    def from_rows(
        self, residual: np.ndarray, weight: np.ndarray | None, sample: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the nodes, their (value, residual, weight), and each row's leaf."""
        leaf = np.empty(len(residual), np.uint16)
        job = Job(
            int(self.work.board[JOB]),
            frozen(residual),
            self.hessians(weight),
            _NO_SAMPLE if sample is None else sample,
            leaf,
        )
        self.settings["has_rows"], self.settings["seed"] = True, seed
        is_plain = weight is None and sample is None
        self.settings["knows_root"], self._was_plain = is_plain and self._was_plain, False
        for thread in range(1, self.n_threads):
            offer(grow, self.work, job, FROM_ROWS, thread, self._summary)
        nodes, summary = self._lead(job, FROM_ROWS)
        self._was_plain = is_plain
        self.columns.note(nodes)
        return nodes, summary, leaf

    def from_histogram(self, histogram: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Grow a stump from the root's histogram alone."""
        self.work.histograms[0] = histogram
        self.settings["has_rows"], self.settings["seed"] = False, seed
        no_leaf = np.empty(0, np.uint16)
        job = Job(int(self.work.board[JOB]), _NO_NUMBERS, _NO_NUMBERS, _NO_SAMPLE, no_leaf)
        return self._lead(job, FROM_ROOT_HISTOGRAM)

    def _lead(self, job: Job, stage: int) -> tuple[np.ndarray, np.ndarray]:
        work = self.work
        try:
            while (stage := grow(work, job, stage, 0, self._summary)) != DONE:
                slots = work.stats["slot"][work.counted[: work.progress["n_counted"][0]]]
                work.histograms[slots] = self.cluster.sum(work.histograms[slots])
        finally:
            work.board[JOB] = job.number + 1  # after an error too, the helpers must leave
        n_nodes = work.progress["n_nodes"][0]
        # Copied as bytes: NumPy copies records field by field, which is slow.
        nodes = work.nodes.view(np.uint8)[: n_nodes * work.nodes.itemsize].copy()
        return nodes.view(work.nodes.dtype), self._summary[:, :n_nodes].copy()
