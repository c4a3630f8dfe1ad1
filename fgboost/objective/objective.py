"""A loss bound to its rows: the one thing that both boosting and descent minimise."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Protocol

import jax
import numpy as np

from ..core.cluster import Cluster
from ..core.rows import Rows, refuse_non_finite, refuse_rows
from ..losses import Loss
from ..native.arrays import absolute_sum, aligned_copy, aligned_empty, frozen, is_identity, total
from ..native.forks import refuse_forked_jax
from ..native.threads import for_each
from .hessians import FEW_OUTPUTS, splits
from .program import Program, float64
from .tracing import flatten_params, trace

# Subsets of rows are padded to a few sizes, since each size costs a compilation.
_PADDED_UP_TO, _PADDING = 20_000, 2_048
_MOST_CELLS = 2**20  # in one call


class NonFiniteLoss(FloatingPointError, ValueError):
    """The loss became infinite or NaN, and no safeguard could step around it."""


class Derivatives(Protocol):
    """Predictions, of shape (outputs, rows), with the mean loss and its derivatives there.

    `residual` is minus the gradient. It and `curvature` include the sample weights.
    """

    @property
    def pred(self) -> np.ndarray: ...
    @property
    def loss(self) -> float: ...
    @property
    def residual(self) -> np.ndarray: ...
    @property
    def curvature(self) -> np.ndarray | None: ...


class _Evaluated(NamedTuple):
    pred: np.ndarray
    loss: float
    residual: np.ndarray
    curvature: np.ndarray | None


class Objective:
    """Evaluates a loss in float64, whatever the user's JAX settings are.

    `take` gives the same on some rows, and `part` as a function of some outputs. Both run the
    compiled program that this one runs, by filling in what they leave out.

    Args:
        basis: The loss sees `basis @ pred`, which lets a caller work in decorrelated outputs.
        row_by_row: Apply the function to each row alone, to undo a final `.mean()` or `.sum()`.
        like: The loss's program on other rows, to be used if it computes the same.
    """

    def __init__(
        self,
        loss: Loss,
        rows: Rows,
        cluster: Cluster | None = None,
        basis: np.ndarray | None = None,
        row_by_row: bool = False,
        like: Program | None = None,
    ) -> None:
        refuse_forked_jax()
        self.rows, self.cluster = rows, cluster or Cluster()
        self.basis, self.row_by_row = basis, row_by_row
        self._derived: dict[object, tuple[object, Objective]] = {}
        self._probed: dict[str, bool] = {}
        self._runs: list[tuple[slice, Objective]] = []
        self.is_separable = False  # a sum of many terms in one output each, as `analyse` finds
        gaps = ~np.isfinite(rows.y)
        if loss.domain is not None:
            problem = f"y is outside the domain of the loss {loss.name}"
            remedy = f"It needs {loss.domain.description}."
            is_outside = ~np.asarray(loss.domain.contains(rows.y))
            refuse_non_finite("y", (gaps.T & is_outside.T).T, rows.y, rows.numbers)
            refuse_rows(is_outside, rows.y, problem, remedy, rows.numbers)
        with float64():
            traced = trace(loss, rows, basis, row_by_row, like)
            self.loss, self.program, arrays, self.is_total, self.segments, self._place = traced
            self._arrays = jax.device_put(arrays)
            self.inputs = self.program.prepare(self._arrays)
            self._zero, self._nan = jax.device_put([np.float64(0), np.float64(np.nan)])
        self.shape = self._compiled_shape = (self.loss.n_outputs, len(rows))
        self.params, self.unflatten = flatten_params(loss.params)
        self.whole: Objective | None = None  # of which this is a `part`
        self.base: np.ndarray | None = None
        self._outputs: slice | list[int] = slice(None)
        self.axes = np.eye(self.shape[0]) if basis is None else basis.T
        self.weight = 1.0 if rows.weight is None else rows.weight
        check_offset(rows.offset, self.loss.n_outputs)
        if self.program.degree == 0:
            raise ValueError(
                f"The loss {loss.name} ignores pred, its first argument, so there is nothing to "
                "minimise. Compute it from both, as in (pred - y) ** 2."
            )
        if gaps.any():
            self._refuse_unhandled(gaps.reshape(len(rows), -1).any(axis=1))

    def _refuse_unhandled(self, has_gap: np.ndarray) -> None:
        """A gap in y is the loss's to handle: its value and its slope must be finite there."""
        for level in (0.5, 3.0, 1e3):
            losses, residual = self.per_row(self.constant(np.full(self.shape[0], level)), True)
            has_gap = has_gap & ~np.isfinite(losses + residual.sum(axis=0))
        refuse_non_finite("y", has_gap, self.rows.y, self.rows.numbers)

    def on(self, rows: Rows) -> "Objective":
        """The same loss on other rows, taking raw predictions."""
        if rows not in self._derived:
            alike = replace(rows, pointers=self.rows.pointers).with_ids(self.rows.ids)
            other = Objective(self.loss, alike, self.cluster, None, self.row_by_row)
            self._derived[rows] = rows, other
        return self._derived[rows][1].with_params(self.params)

    def take(self, index: np.ndarray) -> "Objective":
        """On these rows. The result is kept for the next call with the same array."""
        if self.whole is not None and self.base is not None:
            part = self.whole.take(index).part(self.base[:, index], self._outputs)
            return part.with_params(self.params)
        if id(index) not in self._derived:
            n_rows, size = len(index), self._compiled_shape[1]
            if size > _PADDED_UP_TO:
                size = min(size, -(-n_rows // _PADDING) * _PADDING)
            other = self._padded(index, max(size, n_rows) if self._pads_safely else n_rows)
            other._probed, other.is_separable = self._probed, self.is_separable
            if "signs" in vars(self):
                other.signs = aligned_copy(self.signs[index])
            self._derived[id(index)] = index, other
        return self._derived[id(index)][1].with_params(self.params)

    def forget(self) -> None:
        self._derived.clear()

    def part(self, base: np.ndarray, outputs: slice | list[int] = slice(None)) -> "Objective":
        """As a function of what is added to some outputs of the predictions `base`."""
        other = copy.copy(self)
        other.whole, other.base, other._outputs, other.axes = (
            self,
            base,
            outputs,
            self.axes[outputs],
        )
        other.shape = len(other.axes), len(self.rows)
        return other

    def with_params(self, params: np.ndarray) -> "Objective":
        """With other values for the loss's own parameters. Nothing is compiled."""
        if self._place is None or params is self.params:
            return self
        other = copy.copy(self)
        other.params, other._arrays = params, [*self._arrays]
        with float64():
            other._arrays[self._place] = jax.device_put(params)
            other.inputs = self.program.prepare(other._arrays)
        return other

    def _padded(self, index: np.ndarray, size: int) -> "Objective":
        filled = np.pad(index, (0, size - len(index)), mode="edge") if len(index) else index
        other = Objective(
            self.loss,
            self.rows.take(filled),
            self.cluster,
            self.basis,
            self.row_by_row,
            self.program,
        )
        if len(filled) > len(index):
            other.rows, other.shape = self.rows.take(index), (self.shape[0], len(index))
            other.weight = 1.0 if other.rows.weight is None else other.rows.weight
        return other

    @cached_property
    def _pads_safely(self) -> bool:
        """Whether a row's loss is the same among other rows, and in another place."""
        if self.whole is not None:
            return self.whole._pads_safely
        if self.is_total or self.rows.ids or self.rows.pointers or self.shape[1] < 4:
            return False
        index = np.arange(self.shape[1] // 2, self.shape[1])[::-1]
        return self._agrees_with(self._padded(index, self._compiled_shape[1]), index)

    def _agrees_with(self, other: "Objective", index: np.ndarray) -> bool:
        pred, other = aligned_empty(self.shape), other.with_params(self.params)
        pred[:] = np.resize(np.random.default_rng(0).uniform(0.1, 0.9, 10_007), self.shape)
        among, apart = self.per_row(pred)[0][index], other.per_row(pred[:, index])[0]
        return bool(np.isfinite(among).any() and np.allclose(among, apart, 1e-12, 0, True))

    def _filled(self, array: np.ndarray, base: np.ndarray | None = None) -> np.ndarray:
        """In the shape that the program takes: added to `base`, and with its last row repeated."""
        if base is None and array.shape == self._compiled_shape and array.flags.c_contiguous:
            return array
        filled, n_rows = aligned_empty(self._compiled_shape), self.shape[1]
        if base is None and len(array) == len(filled):
            filled[:, :n_rows] = array
        else:
            filled[:, :n_rows] = 0.0 if base is None else base
            filled[self._outputs, :n_rows] += array
        filled[:, n_rows:] = filled[:, n_rows - 1 : n_rows]
        return filled

    def _trimmed(self, array: jax.Array | np.ndarray) -> np.ndarray:
        result = np.asarray(array)
        if self.shape == self._compiled_shape:
            return result
        return (
            frozen(result[self._outputs, : self.shape[1]])
            if result.ndim == 2
            else result[: self.shape[1]]
        )

    @property
    def is_quadratic(self) -> bool:
        """Whether the curvature is fixed. The loss's own parameters would move it."""
        return self.program.degree == 2 and not len(self.params)

    @cached_property
    def total_weight(self) -> float:
        return self.cluster.sum(self.rows.total_weight)

    @cached_property
    def row_weight(self) -> float:
        """The weight that penalties count as one row. Tiny weights must not inflate them."""
        mean = self.total_weight / self.cluster.sum(len(self.rows))
        return min(1.0, mean) if self.rows.weights_are_counts else mean

    @cached_property
    def signs(self) -> np.ndarray:
        """±1 at random for each row, to probe a loss that couples them."""
        return aligned_copy(np.where(self.cluster.draw(len(self.rows), 0.5, 1), 1.0, -1.0))

    def constant(self, values: np.ndarray) -> np.ndarray:
        pred = aligned_empty(self.shape)
        pred[:] = values[:, None]
        return pred

    def per_row(self, pred: np.ndarray, strict: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Weighted losses and pseudo-residuals. Unless `strict`, an undefined slope counts as 0."""
        undefined = self._nan if strict else self._zero
        losses, residual = self._run(attrgetter("first_order"), pred, undefined)
        return losses, residual

    def at(self, pred: np.ndarray, curvature: bool = False, coupled: bool = False) -> Derivatives:
        if not curvature:
            losses, residual = self.per_row(pred)
            return _Evaluated(pred, self.mean(losses), residual, None)
        which = "split_second_order" if not coupled and self._splits(pred) else "second_order"
        signs = self.signs if coupled else None
        losses, residual, diagonal = self._run(attrgetter(which), pred, self._zero, signs)
        return _Evaluated(pred, self.mean(losses), residual, diagonal)

    def _run(
        self, of: Callable[[Program], Callable], pred: np.ndarray, *arguments: object
    ) -> list[np.ndarray]:
        if not (blocks := self._blocks()):
            with float64():
                found = of(self.program)(self._filled(pred, self.base), self.inputs, *arguments)
                return list(map(self._trimmed, found))
        outputs = pred if self.base is None else self._filled(pred, self.base)

        def run(rows: slice, block: Objective) -> list[np.ndarray]:
            return block.with_params(self.params)._run(of, outputs[:, rows], *arguments)

        def store(rows: slice, parts: list[np.ndarray]) -> None:
            for result, part in zip(results, parts, strict=True):
                result[..., rows] = part

        first = run(*blocks[0])
        results = [aligned_empty((*part.shape[:-1], self.shape[1])) for part in first]
        store(blocks[0][0], first)
        for_each(lambda each: store(each[0], run(*each)), blocks[1:], 2)  # one copies, one computes
        return [frozen(self._trimmed(result)) for result in results]

    def _blocks(self) -> list[tuple[slice, "Objective"]]:
        """Runs of rows, if they stand alone. XLA gets large temporaries anew for each call, and
        the page faults then take longer than the loss."""
        if math.prod(self._compiled_shape) <= _MOST_CELLS or self.is_quadratic:
            return []  # a quadratic loss is seldom called, and blocks copy the rows
        if not self._runs and self._probed.get("in_blocks", jax.default_backend() == "cpu"):
            index, size = np.arange(self.shape[1]), -(-_MOST_CELLS // 4 // self._compiled_shape[0])
            spans = [slice(first, min(first + size, len(index))) for first in index[::size]]
            runs: list[tuple[slice, Objective]] = []
            with suppress(ValueError):  # the loss closes over arrays of all rows
                if not (self.is_total or self.rows.ids or self.rows.pointers or size == 1):
                    runs = [(rows, self._padded(index[rows], size)) for rows in spans]
            if "in_blocks" not in self._probed:
                self._probed["in_blocks"] = False  # while the whole is evaluated
                whole = self.whole or self
                self._probed["in_blocks"] = bool(runs) and whole._agrees_with(
                    runs[-1][1], index[spans[-1]]
                )
            self._runs.extend(runs if self._probed["in_blocks"] else ())
        return self._runs

    def row_losses(self, pred: np.ndarray) -> np.ndarray:
        """Scaled so that their weighted mean is the loss as users know it."""
        return self.per_row(pred)[0] * self.reported(1)

    def mean(self, weighted: np.ndarray) -> float:
        return float(self.cluster.sum(total(weighted))) / self.total_weight

    def reported(self, mean: float) -> float:
        """A mean loss as users know it: a function that returns one number is taken at its word."""
        return float(mean) * (self.total_weight if self.is_total else 1)

    def size(self, weighted: np.ndarray) -> float:
        """The sum of absolute values over all rows."""
        return float(self.cluster.sum(absolute_sum(weighted)))

    def sizes(self, weighted: np.ndarray) -> np.ndarray:
        """`size` for each output."""
        return self.cluster.sum(np.array([absolute_sum(frozen(row)) for row in weighted]))

    def across_kinks(
        self, point: Derivatives, width: np.ndarray, preferred: np.ndarray
    ) -> np.ndarray:
        """The pseudo-residuals, but as near to `preferred` as a kink within `width` allows."""
        with float64():
            widths = np.zeros(self._compiled_shape[0])
            widths[self._outputs] = width
            pred, residual = self._filled(point.pred, self.base), self._filled(point.residual)
            arguments = pred, self.inputs, residual, widths, self._filled(preferred)
            return self._trimmed(self.program.across_kinks(*arguments))

    def shift_hessian(self, pred: np.ndarray) -> np.ndarray:
        filled, is_split, hessian = self._filled(pred, self.base), self._splits(pred), np.zeros(())
        blocks = self._blocks()
        for rows, block in blocks or [(slice(None), self)]:
            own = block._filled(filled[:, rows]) if blocks else filled
            with float64():
                inputs = block.with_params(self.params).inputs
                hessian = hessian + np.asarray(
                    block.program.shift_hessian(own, inputs, block.shape[1], is_split)
                )
        return self.cluster.sum(hessian[self._outputs][:, self._outputs])

    def _splits(self, pred: np.ndarray) -> bool:
        """Whether three products give a row's Hessian. The first call decides for all folds."""
        if "splits" not in self._probed:
            whole = self.whole or self
            self._probed["splits"] = whole.shape[0] > FEW_OUTPUTS and splits(
                lambda near: whole.per_row(near)[1],
                self._filled(pred, self.base)[:, : self.shape[1]],
            )
        return self._probed["splits"]

    def params_gradient(self, pred: np.ndarray, params: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean loss at these values of the loss's own parameters, and its gradient in them."""
        assert self._place is not None
        arrays = [*self._arrays[: self._place], params, *self._arrays[self._place + 1 :]]
        with float64():
            sums = self.program.params_gradient(
                self._filled(pred, self.base), arrays, self.shape[1], self._place
            )
        means = self.cluster.sum(np.asarray(sums)) / self.total_weight
        return float(means[0]), means[1:]

    def raw(self, pred: np.ndarray) -> np.ndarray:
        """All outputs, in the loss's own coordinates."""
        return (pred if is_identity(self.axes) else self.axes.T @ pred) + (
            0.0 if self.base is None else self.base
        )

    def blame(self, pred: np.ndarray) -> str:
        """Describe the first row whose loss is not finite."""
        losses, _ = self.per_row(pred)
        row = int(np.argmax(np.where(np.isfinite(losses), np.abs(losses), np.inf)))
        raw = self.raw(pred)[:, row].squeeze()
        return f"{self.rows.describe(row)} has loss {losses[row]} at the raw prediction {raw}"


def check_offset(offset: np.ndarray | None, n_outputs: int) -> None:
    if offset is not None and offset.shape[1:] != ((n_outputs,) if n_outputs > 1 else ()):
        raise ValueError(
            f"offset has shape {offset.shape}, but the loss has {n_outputs} output(s) per row. "
            "Give one raw value for each."
        )
