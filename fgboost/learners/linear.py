"""Linear learners: all features at once, or the best single one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
from sklearn.linear_model import ElasticNet

from ..core.checks import check_number
from ..tables import Inputs
from ..tables.matrices import take_columns
from .base import Abilities, Context, Fit, Fitter, LeastSquares, PreparedLearner, Shortcut
from .features import Features, columns_of


@dataclass(frozen=True, eq=False)
class LinearModel:
    """`X[:, features] @ slopes + intercept`, with each column's mean and deviation in training."""

    means: np.ndarray
    spreads: np.ndarray
    features: np.ndarray
    slopes: np.ndarray
    intercept: float

    @property
    def coef(self) -> np.ndarray:
        return np.bincount(self.features, self.slopes, len(self.spreads)).astype(np.float64)

    def predict(self, X: np.ndarray) -> np.ndarray:
        X = np.asarray(X)
        used = X if len(self.features) == len(self.spreads) else X[:, self.features]
        return used @ self.slopes + self.intercept

    @classmethod
    def summed(
        cls, models: Sequence["LinearModel"], scales: Sequence[float]
    ) -> list["LinearModel"]:
        coef, intercept = np.zeros(len(models[0].spreads)), 0.0
        for model, scale in zip(models, scales, strict=True):
            coef[model.features] += scale * model.slopes
            intercept += scale * model.intercept
        is_sparse = np.count_nonzero(coef) < len(coef) / 16
        features = np.flatnonzero(coef) if is_sparse else np.arange(len(coef))
        return [replace(models[0], features=features, slopes=coef[features], intercept=intercept)]


System = TypeVar("System")


class Moments(NamedTuple, Generic[System]):
    """A least-squares problem on centred columns, reduced to sums."""

    system: System  # what depends on the weights alone
    total: float  # Σ residual
    cross: np.ndarray  # Σ residual × column
    row_weight: float


class CentredFitter(Fitter, Shortcut[Moments[System]]):
    """Keeps the columns centred, and whatever is derived from weights for as long as they last."""

    def __init__(self, inputs: Inputs, context: Context, features: Features | None) -> None:
        self.add_up = context.cluster.sum
        self.columns = columns_of(features, inputs.encoding, "dense")
        X = take_columns(inputs["dense"], self.columns)
        weight = np.ones(len(X)) if inputs.weight is None else inputs.weight
        # Starting from a real row makes a constant column exactly zero.
        origin = np.concatenate(context.cluster.gather(X[:1]))[0]
        self.centred = X - origin
        shift = self.add_up(weight @ self.centred) / self.add_up(weight.sum())
        self.centred -= shift
        self.means = origin + shift
        squares = self.add_up(np.einsum("i,ij,ij->j", weight, self.centred, self.centred))
        self.all_means, self.spreads = np.zeros((2, len(inputs.encoding.dense_source)))
        self.all_means[self.columns] = self.means
        self.spreads[self.columns] = np.sqrt(squares / self.add_up(weight.sum()))
        self._last: tuple[np.ndarray | None, System] | None = None

    def fit(self, problem: LeastSquares) -> Fit:
        return self.solve(self.summarise(problem), problem.seed)

    def summarise(self, problem: LeastSquares) -> Moments:
        residual, weight = problem.sampled()
        if self._last is None or self._last[0] is not problem.weight or problem.sample is not None:
            self._last = problem.weight, self.factorise(weight)
        sums = self.add_up(np.append(residual @ self.centred, residual.sum()))
        return Moments(self._last[1], sums[-1], sums[:-1], problem.row_weight)

    def factorise(self, weight: np.ndarray | None) -> System:
        raise NotImplementedError

    def as_fit(
        self,
        features: np.ndarray,
        slopes: np.ndarray,
        level: float,
        first_order: float,
        second_order: float,
    ) -> Fit:
        """The fit `centred[:, features] @ slopes + level`."""
        intercept = level - self.means[features] @ slopes
        model = LinearModel(
            self.all_means, self.spreads, self.columns[features], slopes, float(intercept)
        )

        def predict_rows() -> np.ndarray:
            return take_columns(self.centred, features) @ slopes + level

        return Fit(model, float(first_order), float(second_order), predict_rows)


class Linear(PreparedLearner):
    """Least squares on all features, with an unpenalised intercept.

    Each round minimises ½Σ w(r − f)² + ½·l2·‖β‖² + l1·‖β‖₁. Collinear columns share their
    coefficient, and constant ones get none.

    Args:
        features: The columns that it may use, by name or position. None is all.
    """

    abilities = Abilities(works_from_sums=True)

    def __init__(self, l2: float = 0.0, l1: float = 0.0, features: Features | None = None) -> None:
        self.l2 = l2
        self.l1 = l1
        self.features = features

    def prepare(self, inputs: Inputs, context: Context) -> "LinearFitter":
        l2, l1 = check_number("l2", self.l2, zero=True), check_number("l1", self.l1, zero=True)
        return LinearFitter(inputs, context, self.features, l2, l1)


class _System(NamedTuple):
    """The weighted Gram matrix plus ridge, as (scale·vectors) diag(values) (scale·vectors)ᵀ."""

    weight: float
    centre: np.ndarray  # the weighted mean of the centred columns
    scale: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    gram_times: Callable[[np.ndarray], np.ndarray]


class LinearFitter(CentredFitter[_System]):
    def __init__(
        self, inputs: Inputs, context: Context, features: Features | None, l2: float, l1: float
    ) -> None:
        super().__init__(inputs, context, features)
        self.l2, self.l1 = l2, l1
        self.is_wide = len(self.means) > len(inputs) and not context.cluster.is_shared

    def factorise(self, weight: np.ndarray | None) -> _System:
        design, centre = self.centred, np.zeros(len(self.means))
        total = float(self.add_up(len(design) if weight is None else weight.sum())) or 1.0
        if weight is not None:
            centre = self.add_up(weight @ design) / total
            design = design - centre
            design *= np.sqrt(weight)[:, None]
        ridge = 0.0 if self.l1 else self.l2  # the lasso solver adds its own

        if self.is_wide:  # never form a features × features matrix
            scale = np.ones(len(centre)) if ridge else np.linalg.norm(design, axis=0)
            scale[scale == 0] = 1.0
            vectors, singular, _ = np.linalg.svd((design / scale).T, full_matrices=False)
            values = singular**2 + ridge
            times = lambda slopes: design @ slopes @ design  # noqa: E731
        else:
            gram = self.add_up(design.T @ design)
            scale = np.sqrt(np.diag(gram) + ridge)
            scale[scale == 0] = 1.0
            values, vectors = np.linalg.eigh(
                (gram + ridge * np.eye(len(gram))) / scale / scale[:, None]
            )
            vectors[np.diag(gram) == 0] = 0.0
            times = gram.dot
        kept = values > 1e-13 * values.max()
        return _System(total, centre, scale, values[kept], vectors[:, kept], times)

    def solve(self, sums: Moments, seed: int) -> Fit:
        system: _System = sums.system
        cross = sums.cross - sums.total * system.centre
        rotated = (cross / system.scale) @ system.vectors
        if self.l1 and len(rotated):
            slopes = self._lasso(system, rotated)
        else:
            slopes = system.vectors @ (rotated / system.values) / system.scale
        mean = sums.total / system.weight
        first_order = sums.row_weight * (mean * sums.total + slopes @ cross)
        second_order = sums.row_weight * (mean * sums.total + slopes @ system.gram_times(slopes))
        level = mean - system.centre @ slopes
        return self.as_fit(np.arange(len(slopes)), slopes, level, first_order, second_order)

    def _lasso(self, system: _System, rotated: np.ndarray) -> np.ndarray:
        """Solve on the Gram matrix's square root, which stands in for all the rows."""
        root = np.sqrt(system.values)
        design = (system.vectors * system.scale[:, None] * root).T
        penalty = self.l1 + self.l2
        solver = ElasticNet(
            penalty / len(design),
            l1_ratio=self.l1 / penalty,
            fit_intercept=False,
            tol=1e-8,
            max_iter=100_000,
        )
        return solver.fit(design, rotated / root).coef_

    def subtract(self, sums: Moments, fit: Fit, scale: float) -> Moments:
        system, slopes = sums.system, cast(LinearModel, fit.model).slopes
        taken = system.gram_times(slopes) + sums.total * system.centre
        return sums._replace(total=sums.total * (1 - scale), cross=sums.cross - scale * taken)
