"""Any supported X, checked and seen as a list of columns."""

from collections import Counter
from collections.abc import Hashable, Sequence

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from ..core.cluster import Cluster
from ..core.rows import Rows, TableLike
from .column import NUMBER, Column, read_column
from .matrices import Matrix, as_csr


class Table:
    """An array or a frame whose columns are read when first asked for.

    `matrix` is the whole table where it is one block of numbers, and otherwise None.
    Given `names`, a frame is narrowed to those columns, in that order.
    """

    def __init__(self, X: TableLike, names: Sequence[Hashable] | None = None) -> None:
        self._source = source = _as_frame_or_array(X)
        self._columns: dict[int, Column] = {}
        self._positions = list(range(source.shape[1]))
        self.names: list[Hashable] | None = None
        self.matrix: Matrix | None = None
        if isinstance(source, np.ndarray | sparse.csr_array):
            self.matrix = source if source.dtype.kind in "biuf" else None
        else:
            self.names = _unique_labels(source.columns)
            rearranged = names is not None and list(names) != self.names
            if names is not None and rearranged:
                self._positions = _find(names, self.names)
                self.names = list(names)
            elif isinstance(source, pd.DataFrame) and is_one_block(source):
                self.matrix = source.to_numpy()
        self.n_rows, self.n_columns = source.shape[0], len(self._positions)
        if self.n_columns == 0:
            raise ValueError(
                f"X has 0 feature(s) (shape=({self.n_rows}, 0)) while a minimum of 1 is required. "
                "Pass at least one column."
            )

    def label(self, j: int) -> Hashable:
        return j if self.names is None else self.names[j]

    def column(self, j: int) -> Column:
        if isinstance(self.matrix, sparse.csr_array):
            return Column(NUMBER, self.matrix[:, [j]].toarray()[:, 0])
        if self.matrix is not None:
            return Column(NUMBER, self.matrix[:, j])
        if j not in self._columns:
            self._columns[j] = read_column(self._series(self._positions[j]), self.label(j))
        return self._columns[j]

    def _series(self, position: int) -> pd.Series | nw.Series:
        source = self._source
        if isinstance(source, pd.DataFrame):
            return source.iloc[:, position]
        if isinstance(source, np.ndarray):
            dtype = None if source.dtype.kind in "mM" else object
            return pd.Series(source[:, position], dtype=dtype)
        return source[:, position]


def n_rows(X: TableLike) -> int:
    """The number of rows of any supported table."""
    return _as_frame_or_array(X).shape[0]


def take_rows(X: TableLike, indices: np.ndarray | slice) -> TableLike:
    """The rows at `indices` (positions, a mask or a slice). A frame keeps its library."""
    source = _as_frame_or_array(X)
    if isinstance(source, np.ndarray | sparse.csr_array):
        return source[indices]
    positions = np.arange(len(source))[indices]
    if isinstance(source, pd.DataFrame):
        return source.iloc[positions]
    return source[positions].to_native()


def plain_label(label: object) -> Hashable:
    """A column label in types that JSON can hold; a list stands for a tuple."""
    if isinstance(label, tuple | list):
        return tuple(map(plain_label, label))
    if isinstance(label, np.number | np.bool_ | np.str_):
        label = label.item()
    is_plain = isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label))
    return label if is_plain else str(label)


def _as_frame_or_array(X: TableLike) -> Matrix | pd.DataFrame | nw.DataFrame:
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, list) and X and isinstance(X[0], dict):
        return pd.DataFrame(X)
    if sparse.issparse(X):
        matrix = as_csr(X)
        return (
            matrix
            if matrix.ndim == 2 and matrix.dtype.kind != "c"
            else _as_array(matrix[:1].toarray())
        )
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Load it first, with X.collect() or X.compute().")
    return frame if isinstance(frame, nw.DataFrame) else _as_array(X)


def _as_array(X: TableLike) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind == "f" else None, X.data)  # type: ignore[arg-type]
    if isinstance(X, list | tuple) and len({len(r) for r in X if isinstance(r, list | tuple)}) > 1:
        raise ValueError("The rows of X differ in length. Fill the gaps with None or NaN.")
    array = np.asarray(X)
    if isinstance(X, list | tuple) and _was_coerced(array):
        array = np.array(X, dtype=object)
    if array.ndim != 2 or array.dtype.kind == "c":
        if array.ndim == 1 and array.dtype.kind != "c":
            raise ValueError(
                f"X must have rows and columns, but its shape is {array.shape}. Reshape your data: "
                "np.reshape(X, (-1, 1)) for one feature, or np.reshape(X, (1, -1)) for one row."
            )
        check_array(array, dtype=None, ensure_all_finite=False, input_name="X")
    return array.astype(np.float32) if array.dtype.kind == "V" else array  # JAX's bfloat16


def _was_coerced(array: np.ndarray) -> bool:
    """Whether NumPy may have turned a list's numbers into text, or rounded its integers."""
    kind = array.dtype.kind
    return kind in "US" or (kind == "f" and bool((np.abs(array.astype(float)) >= 2**53).any()))


def is_one_block(frame: pd.DataFrame) -> bool:
    dtypes = set(frame.dtypes)
    return len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)


def _unique_labels(columns: Sequence[Hashable]) -> list[Hashable]:
    labels = [label if type(label) is str else plain_label(label) for label in list(columns)]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"X has duplicate column names: {repeated}. Rename or drop them.")
    return labels


def _find(wanted: Sequence[Hashable], labels: list[Hashable]) -> list[int]:
    position = {label: j for j, label in enumerate(labels)}
    if absent := [name for name in wanted if name not in position]:
        more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
        raise ValueError(
            f"X is missing columns that the model was fitted on: {absent[:10]}{more}. "
            "Columns are matched by name, so add or rename them."
        )
    return [position[name] for name in wanted]


def drop_weightless(
    X: TableLike, rows: Rows, cluster: Cluster | None = None
) -> tuple[TableLike, Rows]:
    cluster = cluster or Cluster()
    if rows.weight is None:
        return X, rows
    if not cluster.sum(rows.total_weight) and cluster.sum(len(rows)):
        raise ValueError("sample_weight is zero in every row. Give some rows a positive weight.")
    cluster.keeping(is_kept := rows.weight > 0)
    if is_kept.all():
        return X, rows
    return take_rows(X, kept := np.flatnonzero(is_kept)), rows.take(kept)
