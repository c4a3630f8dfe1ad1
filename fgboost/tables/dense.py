"""Finite matrices for learners that do arithmetic on features."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from .categories import Categories
from .survey import Coder, Gather


class Imputation(NamedTuple):
    """For each input column, its mean and whether training had missing values in it."""

    means: list[float]
    had_missing: list[bool]


class Output(NamedTuple):
    """One dense column: a test for one `level`, a test for missing, or a number with a `fill`."""

    source: int
    suffix: str = ""
    level: int | None = None
    fill: float | None = None


def learn_imputation(
    magnitudes: np.ndarray, weight: np.ndarray | None, gather: Gather, labels: list[Hashable]
) -> Imputation:
    weight = np.ones(len(magnitudes)) if weight is None else weight
    sums, totals = np.zeros((2, magnitudes.shape[1]), np.longdouble)
    had_missing, had_infinity = np.zeros((2, magnitudes.shape[1]), bool)
    step = max(1, 2**18 // magnitudes.shape[1])  # small blocks keep the temporaries in cache
    for start in range(0, len(magnitudes), step):
        block, block_weight = magnitudes[start : start + step], weight[start : start + step, None]
        finite = np.isfinite(block)
        if not finite.all():
            had_missing |= np.isnan(block).any(axis=0)
            had_infinity |= np.isinf(block).any(axis=0)
            block, block_weight = np.where(finite, block, 0.0), finite * block_weight
        # Extra precision, so that the way the rows are divided does not show in the mean.
        sums += (block * block_weight).sum(axis=0, dtype=np.longdouble)
        totals += block_weight.sum(axis=0, dtype=np.longdouble)
    parts = gather((sums, totals, had_missing, had_infinity))
    sums, totals, n_missing, n_infinite = np.sum(parts, axis=0)
    refuse_infinity(n_infinite > 0, labels)
    means = sums / np.where(totals > 0, totals, 1)
    return Imputation(means.astype(np.float64).tolist(), (n_missing > 0).tolist())


def refuse_infinity(is_infinite: np.ndarray, labels: list[Hashable]) -> None:
    if is_infinite.any():
        raise ValueError(
            f"Column {labels[is_infinite.argmax()]!r} of X contains infinity, which only trees "
            "can use. Clip it, or replace it with NaN to have it treated as missing."
        )


def layout(coders: list[Coder], imputation: Imputation) -> list[Output]:
    outputs = []
    for j, (coder, mean, had_missing) in enumerate(zip(coders, *imputation, strict=True)):
        if isinstance(coder, Categories) and not coder.ordered:
            levels = coder.levels[: coder.n_one_hot]
            one_hot = [Output(j, f"={level}", level=i) for i, level in enumerate(levels)]
            outputs += one_hot or [Output(j, fill=0.0)]  # never a matrix without columns
        else:
            outputs.append(Output(j, fill=mean))
            if had_missing:
                outputs.append(Output(j, " is missing"))
    return outputs


def expand(magnitudes: np.ndarray, outputs: list[Output]) -> np.ndarray:
    dense = np.empty((len(magnitudes), len(outputs)), order="F")
    for k, output in enumerate(outputs):
        values = magnitudes[:, output.source]
        if output.level is not None:
            dense[:, k] = values == output.level
        elif output.fill is not None:
            dense[:, k] = np.where(np.isnan(values), output.fill, values)
        else:
            dense[:, k] = np.isnan(values)
    return dense
