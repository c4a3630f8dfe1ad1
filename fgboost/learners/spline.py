"""Component-wise penalised splines: a smooth additive model that selects its features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from ..core.checks import check_number, check_whole
from ..tables import Inputs
from .base import Context, Fit, Fitter, LeastSquares, PreparedLearner
from .features import Features, columns_of

_DEGREE = 3


@dataclass(frozen=True, eq=False)
class SplineModel:
    """A cubic spline of one feature, on equally spaced knots, and constant beyond its range."""

    feature: int
    low: float
    high: float
    coef: np.ndarray
    mean: float  # over the training rows

    def predict(self, X: np.ndarray) -> np.ndarray:
        place = _place(np.asarray(X)[:, self.feature], self.low, self.high, len(self.coef))
        return BSpline(_knots(len(self.coef)), self.coef, _DEGREE)(place)

    @classmethod
    def summed(
        cls, models: Sequence["SplineModel"], scales: Sequence[float]
    ) -> list["SplineModel"]:
        totals: dict[tuple, SplineModel] = {}
        for model, scale in zip(models, scales, strict=True):
            key = model.feature, model.low, model.high, len(model.coef)
            coef, mean = (totals[key].coef, totals[key].mean) if key in totals else (0.0, 0.0)
            totals[key] = replace(
                model, coef=coef + scale * model.coef, mean=mean + scale * model.mean
            )
        return list(totals.values())


def _knots(n_basis: int) -> np.ndarray:
    return np.arange(-_DEGREE, n_basis + 1.0)


def _place(x: np.ndarray, low: float, high: float, n_basis: int) -> np.ndarray:
    return np.clip((x - low) / ((high - low) or 1), 0, 1) * (n_basis - _DEGREE)


class Spline(PreparedLearner):
    """Each round fits a penalised cubic spline to the one feature that gains most.

    These are the P-splines of Eilers and Marx (1996), boosted as by Schmid and Hothorn (2008).

    Args:
        n_knots: Interior knots, equally spaced.
        df: Degrees of freedom per round, above 2. Equal for all features, so none is favoured.
        features: The columns that it may use, by name or position. None is all.
    """

    def __init__(
        self, n_knots: int = 20, df: float = 4.0, features: Features | None = None
    ) -> None:
        self.n_knots = n_knots
        self.df = df
        self.features = features

    def prepare(self, inputs: Inputs, context: Context) -> "SplineFitter":
        n_basis = check_whole("n_knots", self.n_knots, 1, 200) + _DEGREE + 1
        if not 2 < check_number("df", self.df) <= n_basis:
            raise ValueError(f"df must be above 2 and at most n_knots + 4, not {self.df}.")
        columns = columns_of(self.features, inputs.encoding, "dense")
        return SplineFitter(inputs["dense"], columns, inputs.weight, n_basis, self.df)


class _Basis:
    """The B-splines of one feature. One with few values, such as a dummy, takes a byte per row."""

    def __init__(self, column: np.ndarray, n_basis: int) -> None:
        self.range = float(column.min()), float(column.max())
        self.index: np.ndarray | None = None
        if len(values := np.unique(column)) <= 256:
            column, self.index = values, np.searchsorted(values, column).astype(np.uint8)
        place = _place(column, *self.range, n_basis)
        self.design = BSpline.design_matrix(place, _knots(n_basis), _DEGREE)
        if self.index is not None:
            self.design = self.design.toarray()
        self.transposed = self.design.T

    def cross(self, residual: np.ndarray) -> np.ndarray:
        return self.transposed @ self._pooled(residual)

    def gram(self, weight: np.ndarray) -> np.ndarray:
        gram = self.transposed * self._pooled(weight) @ self.design
        return gram.toarray() if self.index is None else gram

    def times(self, coef: np.ndarray) -> np.ndarray:
        return self.design @ coef if self.index is None else (self.design @ coef)[self.index]

    def _pooled(self, per_row: np.ndarray) -> np.ndarray:
        return per_row if self.index is None else np.bincount(self.index, per_row)


class SplineFitter(Fitter):
    def __init__(
        self, X: np.ndarray, columns: np.ndarray, weight: np.ndarray | None, n_basis: int, df: float
    ) -> None:
        self.columns, self.n_rows = columns, len(X)
        self.bases = [_Basis(X[:, column], n_basis) for column in columns]
        second_differences = np.diff(np.eye(n_basis), 2, axis=0)
        self.roughness = second_differences.T @ second_differences
        self.smoothing = self._smoothing_for(df, grams := self._grams(weight))
        self.basis_means = grams.sum(axis=1)  # since B-splines add up to one
        self._last: tuple[np.ndarray | None, np.ndarray, np.ndarray] | None = None

    def _grams(self, weight: np.ndarray | None) -> np.ndarray:
        """Per feature, the Gram matrix for weights scaled to sum to one."""
        weight = np.ones(self.n_rows) if weight is None else weight
        share = weight / (weight.sum() or 1)
        return np.array([basis.gram(share) for basis in self.bases])

    def _smoothing_for(self, df: float, grams: np.ndarray) -> np.ndarray:
        """The penalty at which each feature's hat matrix has trace `df`, by bisection."""
        shares = np.linalg.eigvals(_inverse(grams + self.roughness) @ grams).real.clip(0, 1)
        low, high = np.full((len(grams), 1), -14.0), np.full((len(grams), 1), 10.0)
        for _ in range(40):
            middle = (low + high) / 2
            trace = (shares / (shares + np.exp(middle) * (1 - shares))).sum(axis=1, keepdims=True)
            low, high = np.where(trace > df, middle, low), np.where(trace > df, high, middle)
        return np.exp(high)[:, :, None]

    def fit(self, problem: LeastSquares) -> Fit:
        residual, weight = problem.sampled()
        if self._last is None or self._last[0] is not problem.weight or problem.sample is not None:
            grams = self._grams(weight)
            self._last = problem.weight, grams, _inverse(grams + self.smoothing * self.roughness)
        _, grams, inverses = self._last
        total = len(residual) if weight is None else weight.sum() or 1
        cross = np.array([basis.cross(residual) for basis in self.bases]) / total
        coefs = np.einsum("jab,jb->ja", inverses, cross)
        first_orders = (coefs * cross).sum(axis=1)
        second_orders = np.einsum("ja,jab,jb->j", coefs, grams, coefs)
        gains = 2 * first_orders - second_orders
        best = int(np.argmax(gains >= gains.max() - 1e-8 * abs(gains.max())))
        basis, coef, unit = self.bases[best], coefs[best].copy(), total * problem.row_weight
        model = SplineModel(
            int(self.columns[best]), *basis.range, coef, self.basis_means[best] @ coef
        )
        return Fit(
            model, unit * first_orders[best], unit * second_orders[best], lambda: basis.times(coef)
        )


def _inverse(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(matrices, rcond=1e-13, hermitian=True)
