"""What is done alike to a dense matrix and to a sparse one."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array
_MOST_SPELLED_OUT = 2**27  # cells


def as_csr(X: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    """With each cell stored at most once, and without changing the caller's arrays."""
    matrix = sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def as_dense(matrix: Matrix) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return matrix
    n_rows, n_columns = matrix.shape
    if n_rows * n_columns > max(_MOST_SPELLED_OUT, 4 * matrix.nnz):
        raise ValueError(
            f"Only trees read a sparse X as it is, and its {n_rows:,} × {n_columns:,} cells would "
            f"take {8e-9 * n_rows * n_columns:.1f} GB. Use trees or stumps, or pass X.toarray()."
        )
    return matrix.toarray()


def take_matrix_rows(matrix: Matrix, index: np.ndarray) -> Matrix:
    return matrix.take(index, axis=0) if isinstance(matrix, np.ndarray) else matrix[index]


def take_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    """Of ascending columns. Without a copy where they are all of them."""
    if len(columns) == matrix.shape[1]:
        return matrix
    return matrix.take(columns, axis=1) if isinstance(matrix, np.ndarray) else matrix[:, columns]


def side_by_side(left: Matrix, right: Matrix) -> Matrix:
    if isinstance(left, np.ndarray):
        return np.hstack([left, right])
    return sparse.hstack([left, sparse.csr_array(right)], format="csr")


def hash_rows(array: Matrix) -> np.ndarray:
    """Equal for equal rows. A zero adds nothing, so sparse rows hash as dense ones do."""
    if array.ndim == 1:
        return pd.util.hash_array(array)
    factors = pd.util.hash_array(np.arange(1, array.shape[1] + 1)) | np.uint64(1)
    if not isinstance(array, np.ndarray):
        hashes = pd.util.hash_array(array.data)
        return sparse.csr_array((hashes, array.indices, array.indptr), array.shape) @ factors
    blocks = np.array_split(array, min(len(array), array.size >> 16) + 1)
    return np.concatenate(
        [pd.util.hash_array(b.ravel()).reshape(b.shape) @ factors for b in blocks]
    )
