"""Passes over all rows that NumPy would make with temporary arrays."""

import math
from functools import partial

import numpy as np

from .compiler import kernel, subroutine
from .intrinsics import add_lanes

# glibc keeps freed blocks up to the largest size it has yet seen freed, at most 32 MB. Showing
# it one, never touched, spares every round the page faults of getting its arrays anew.
np.empty(2**25 - 2**16, np.uint8)

_summing_kernel = partial(kernel, fastmath={"reassoc"})  # in any order, so that it vectorises


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """An array that starts on a cache line, which also lets JAX use it without a copy."""
    spare = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, _bytes_to_line(spare))


@kernel
def _bytes_to_line(array: np.ndarray) -> np.int64:
    return -np.int64(array.ctypes.data) % 64


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape)
    copy[...] = array
    return copy


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. JAX's results are read-only, and Numba compiles each kind apart."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def is_identity(matrix: np.ndarray) -> bool:
    """Worth asking before a product with many rows."""
    return (
        np.count_nonzero(matrix) == len(matrix) == len(matrix.T) == (matrix.diagonal() == 1).sum()
    )


def flatten(X: np.ndarray) -> tuple[np.ndarray, int, int]:
    """`X` as (values, step per row, step per column), so that one kernel reads either order."""
    if X.flags.f_contiguous and not X.flags.c_contiguous:
        return frozen(X.T.reshape(-1)), 1, len(X)
    if X.strides[0] < X.strides[1]:
        return frozen(np.ascontiguousarray(X.T).reshape(-1)), 1, len(X)
    return frozen(np.ascontiguousarray(X).reshape(-1)), X.shape[1], 1


@_summing_kernel
def total(values: np.ndarray) -> float:
    """A sum that overflows quietly: a trial step may well land where the loss is infinite."""
    result = 0.0
    for row in range(len(values)):
        result += values[row]
    return result


@_summing_kernel
def absolute_sum(values: np.ndarray) -> float:
    result = 0.0
    for row in range(len(values)):
        result += abs(values[row])
    return result


@_summing_kernel
def square_sum(values: np.ndarray, scale: float) -> float:
    result = 0.0
    for row in range(len(values)):
        result += (values[row] * scale) ** 2
    return result


@kernel
def orders_of(
    values: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Σ residual·value and Σ weight·value². They overflow quietly: the loop reports divergence."""
    first = second = 0.0
    for leaf in range(len(values)):
        first += values[leaf] * residuals[leaf]
        second += values[leaf] * weights[leaf] * values[leaf]
    return first, second


@kernel
def add_scaled(values: np.ndarray, scale: float, out: np.ndarray) -> None:
    for row in range(len(values)):
        out[row] += scale * values[row]


@kernel
def add_by_leaf(start: np.ndarray, leaf: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(leaf)):
        out[row] = start[row] + values[leaf[row]]


@kernel
def total_by_leaf(leaf: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(leaf)):
        out[leaf[row]] += values[row]


@kernel
def sum_by_leaf(
    leaf: np.ndarray, losses: np.ndarray, residual: np.ndarray, out: np.ndarray
) -> None:
    """Add each row's loss and pseudo-residual, and their sizes, to its leaf's row of `out`."""
    for row in range(len(leaf)):
        loss, gradient = losses[row], residual[row]
        add_lanes(out, np.uint64(4 * leaf[row]), (loss, gradient, abs(loss), abs(gradient)))


@subroutine
def uniform(seed: int, counter: int) -> float:
    """A number in [0, 1) that depends on its arguments alone: SplitMix64 (Steele et al. 2014)."""
    bits = np.uint64(seed) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def draw_rows(seed: int, first: int, fraction: float, chosen: np.ndarray) -> None:
    """Choose each of the rows numbered from `first` with probability `fraction`."""
    for row in range(len(chosen)):
        chosen[row] = uniform(seed, first + row) < fraction


@kernel
def round_at_random(values: np.ndarray, scale: float, first: int, out: np.ndarray) -> None:
    """Round the rows numbered from `first` to multiples of 1 / `scale`, without bias."""
    unit = 1 / scale
    for row in range(len(values)):
        out[row] = np.floor(values[row] * scale + uniform(1, first + row)) * unit
