"""Where to cut each feature into bins: at every value, or else into parts of equal weight."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..core.cluster import Cluster
from ..native.arrays import flatten, frozen
from ..native.compiler import kernel, subroutine
from ..native.threads import for_each
from ..tables import Matrix

MAX_BINS = 255
_SAMPLE_ROWS = 100_000
_TOGETHER = 8  # features, which then share the cache lines of a row
# Every node reads every bin. So in a wide table, the rare values of a feature share their bins.
_WIDE, _RARE, _ROWS_PER_BIN, _FEWEST_BINS = 1_000, 0.1, 16, 7
_NO_WEIGHTS = np.empty(0)


def learn_edges(
    X: Matrix,
    weight: np.ndarray | None,
    categorical: np.ndarray,
    max_bins: int,
    cluster: Cluster,
    n_threads: int,
) -> list[np.ndarray]:
    sample = _by_column(cluster.sample(X, _SAMPLE_ROWS))
    weight = None if weight is None else cluster.sample(weight, _SAMPLE_ROWS)
    n_rows, n_features = sample.shape
    total = float(n_rows if weight is None else weight.sum())
    bin_weight = _ROWS_PER_BIN * min(1.0, total / n_rows) if n_features > _WIDE else 0.0
    edges, is_exact = [np.empty(0)] * n_features, np.zeros(n_features, bool)

    def cut(features: range) -> None:
        for feature, (values, rows) in zip(features, _columns(sample, features), strict=True):
            if not categorical[feature]:
                own = None if weight is None else weight[rows]
                zeros = total - (len(values) if own is None else own.sum())
                edges[feature], is_exact[feature] = _edges(
                    values, own, zeros * (len(values) < n_rows), max_bins, bin_weight
                )

    blocks = [range(n_features)[j : j + _TOGETHER] for j in range(0, n_features, _TOGETHER)]
    for_each(cut, blocks, n_threads if n_rows > 2_000 and not sparse.issparse(X) else 1)

    # A sample can miss a rare value, so features with few values are read in full.
    unsure = np.flatnonzero(categorical | (is_exact & (n_rows < cluster.sum(X.shape[0]))))
    X = _by_column(X) if len(unsure) else X
    seen = [
        np.unique(values if len(values) == X.shape[0] else np.append(values, 0))[: MAX_BINS + 1]
        for j in range(0, len(unsure), _TOGETHER)
        for values, _ in _columns(X, unsure[j : j + _TOGETHER])
    ]
    for feature, *parts in zip(unsure, *cluster.gather(seen), strict=True):
        values = np.concatenate(parts)
        if categorical[feature]:
            edges[feature] = np.arange(np.fmax.reduce(values, initial=0)) + 0.5
        elif (found := _edges(values, None, 0.0, max_bins, 0.0))[1]:
            edges[feature] = found[0]
    return edges


def _by_column(X: Matrix) -> Matrix:
    if sparse.issparse(X):
        return sparse.csc_array(X)
    return X if X.flags.forc else np.ascontiguousarray(X)


def _columns(
    X: Matrix, features: range | np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | slice]]:
    """The stored values of each of these features, and their rows."""
    if isinstance(X, sparse.csc_array):
        for feature in features:
            stored = slice(*X.indptr[feature : feature + 2])
            yield X.data[stored], X.indices[stored]
        return
    block = np.empty((len(features), len(X)), X.dtype)
    _gather(*flatten(X), np.array(features), block)
    yield from ((column, slice(None)) for column in block)


@kernel
def _gather(
    X: np.ndarray, row_step: int, column_step: int, features: np.ndarray, out: np.ndarray
) -> None:
    for start in range(0, out.shape[1], 128):
        for slot in range(len(features)):
            source, column = X[features[slot] * column_step :], out[slot]
            for row in range(start, min(start + 128, len(column))):
                column[np.uint64(row)] = source[np.uint64(row * row_step)]


def _edges(
    values: np.ndarray, weight: np.ndarray | None, zeros: float, max_bins: int, bin_weight: float
) -> tuple[np.ndarray, bool]:
    """The edges, and whether each value has a bin. `zeros` is the weight of those not stored."""
    if weight is None:
        values, weight = np.sort(values), _NO_WEIGHTS
    else:
        order = np.argsort(values)
        values, weight = values[order], weight[order]
    distinct, weights = np.empty((2, len(values) + 1))
    count, edges = _tally(frozen(values), weight, zeros, distinct, weights), np.empty(max_bins)
    n_edges, is_exact = _cut(distinct[:count], weights[:count], max_bins, bin_weight, edges)
    return edges[:n_edges].copy(), is_exact


@kernel
def _tally(
    values: np.ndarray, weight: np.ndarray, zeros: float, distinct: np.ndarray, weights: np.ndarray
) -> int:
    """List the distinct ones among ascending values, with their weights."""
    count, last, running = 0, np.nan, 0.0
    for row in range(len(values) + 1):
        value = values[row] if row < len(values) else np.nan
        if zeros > 0 and not value < 0:
            distinct[count] = last = 0.0
            weights[count] = running = zeros
            count, zeros = count + 1, 0.0
        if value != value:
            break
        if value != last:
            distinct[count] = last = value
            count, running = count + 1, 0.0
        running += weight[row] if len(weight) else 1.0
        weights[np.uint64(count - 1)] = running
    return count


@kernel
def _cut(
    values: np.ndarray, weights: np.ndarray, n_bins: int, bin_weight: float, edges: np.ndarray
) -> tuple[int, bool]:
    total = heaviest = 0.0
    for weight in weights:
        total, heaviest = total + weight, max(heaviest, weight)
    if bin_weight and total - heaviest < _RARE * total:
        n_bins = min(n_bins, max(_FEWEST_BINS, int((total - heaviest) / bin_weight)))
    is_exact = len(values) <= n_bins

    # A value that outweighs a whole bin gets one bin, and the others share the rest.
    share = heavy = total / n_bins
    if heaviest > heavy and not is_exact:
        light, n_heavy = 0.0, 0
        for weight in weights:
            light, n_heavy = light + weight * (weight <= heavy), n_heavy + (weight > heavy)
        share = light / (n_bins - n_heavy)
    n_edges, mark, running, step = 0, 1, 0.0, share * (1 - 1e-12)
    for place in range(len(values) - 1):
        running += share if weights[place] > heavy else weights[place]
        if is_exact or (running >= mark * step and mark < n_bins):
            edges[n_edges] = _between(values[place], values[place + 1])
            n_edges += 1
            while mark < n_bins and running >= mark * step:
                mark += 1
    return n_edges, is_exact


@subroutine
def _between(low: float, high: float) -> float:
    """An edge with low <= edge < high: the midpoint, unless rounding or infinity spoils it."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low
