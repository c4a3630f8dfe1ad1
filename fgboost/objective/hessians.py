"""Each row's K × K Hessian from three products in place of K, if it is diagonal plus rank one.

That holds wherever the outputs meet through one number, as softmax's do through its sum.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np

Array = TypeVar("Array", np.ndarray, jax.Array)
FEW_OUTPUTS = 3  # up to here, a pass over the loss for each output is no dearer


def split_hessian(times: Callable[[Array], Array], like: Array) -> tuple[Array, Array, Array]:
    """Arrays d, u and v of shape (outputs, rows), with Hessian = diag(d) + u vᵀ in each row.

    The outputs are dealt into three sets. The product with one set's indicator shows u on the two
    others, times the sum of v over that set; and the three sums follow from the sets' totals.
    """
    xp = like.__array_namespace__()
    sets = [(np.arange(len(like)) % 3 == place)[:, None] for place in range(3)]
    products = [times(xp.ones_like(like) * members) for members in sets]
    ab, bc, ca = (xp.where(sets[k], products[(k + 1) % 3], 0).sum(axis=0) for k in range(3))
    sign = xp.sign(ab) * xp.sign(bc) * xp.sign(ca)
    a = xp.sqrt(xp.abs(ab / bc * ca))
    sums = [xp.where(xp.isfinite(x), x, 0) for x in (a, sign * ab / a, sign * ca / a)]
    inverses = [xp.where(x != 0, 1 / x, 0) for x in sums]

    def each_set(value: Callable[[int], Array]) -> Array:
        return xp.where(sets[0], value(0), xp.where(sets[1], value(1), value(2)))

    u = each_set(lambda k: products[(k + 1) % 3] * inverses[(k + 1) % 3])
    return each_set(lambda k: products[k] - u * sums[k]), u, sign * u


def splits(residual_at: Callable[[np.ndarray], np.ndarray], pred: np.ndarray) -> bool:
    """Whether `split_hessian` foretells a fourth product near `pred`, by finite differences."""
    rng = np.random.default_rng(0)
    near = pred + 0.1 * (np.abs(pred) + 1) * np.resize(rng.normal(size=10_007), pred.shape)
    here, step = residual_at(near), 1e-7 * (np.abs(pred).mean() + 1)

    def times(tangent: np.ndarray) -> np.ndarray:
        return here - residual_at(near + step * tangent)

    with np.errstate(all="ignore"):
        (d, u, v), tangent = split_hessian(times, near), rng.normal(size=(len(pred), 1))
        actual = times(tangent)
        gap = np.abs(d * tangent + u * (v * tangent).sum(axis=0) - actual).sum(axis=0)
        is_close = gap <= 1e-3 * np.abs(actual).sum(axis=0)
    return bool(is_close.sum() >= 0.98 * len(is_close) and np.isfinite(here).all())  # but for kinks
