"""What passes between the loop and a learner. A learner sees least squares, never the loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from ..core.cluster import Cluster
from ..native.arrays import add_by_leaf, orders_of
from ..tables import Inputs, View

Sums = TypeVar("Sums")


class Model(Protocol):
    def predict(self, X: np.ndarray) -> np.ndarray: ...


class LeafModel(Model, Protocol):
    @property
    def values(self) -> np.ndarray: ...

    def with_values(self, values: np.ndarray) -> Self: ...


class Learner(Protocol):
    """All that a learner of your own needs. Any scikit-learn regressor is one.

    It is copied for every round. `X` is a finite float64 array.
    """

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> Model:
        """Fit `y` by weighted least squares, and return something with `predict(X)`."""
        ...


@dataclass(eq=False, slots=True)
class LeastSquares:
    """Find f that minimises Σ ½·weight·f² − residual·f, that is, fit residual / weight.

    Attributes:
        weight: None if every row has `row_weight`.
        row_weight: The weight of one typical row, the unit of a learner's penalties.
        sample: Which rows to fit on, or None for all.
    """

    residual: np.ndarray
    weight: np.ndarray | None
    row_weight: float
    sample: np.ndarray | None = None
    seed: int = 0

    def sampled(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Residuals and weights in units of `row_weight`, and zero outside the sample."""
        residual = self.residual / self.row_weight
        weight = None if self.weight is None else self.weight / self.row_weight
        if self.sample is None:
            return residual, weight
        return residual * self.sample, self.sample * (1.0 if weight is None else weight)


@dataclass(eq=False)
class Fit:
    """A fitted learner f.

    Attributes:
        first_order: Σ residual·f, the rate at which the loss drops along f.
        second_order: Σ weight·f², the rate at which that slows.
        predict_rows: Computes f on all training rows.
        view: The encoding of X that `model.predict` takes.
    """

    model: Model
    first_order: float
    second_order: float
    predict_rows: Callable[[], np.ndarray]
    view: View = "dense"

    @cached_property
    def values(self) -> np.ndarray:
        return self.predict_rows()

    def drop(self, scale: float) -> float:
        """How much the least-squares objective falls if `scale` times the fit is taken."""
        return scale * (float(self.first_order) - scale * float(self.second_order) / 2)

    def add_to(self, start: np.ndarray, scale: float, out: np.ndarray) -> None:
        np.multiply(self.values, scale, out=out)
        out += start


class LeafFit(Fit):
    """A fit that is constant on groups of rows, so a step rule can set each group's value.

    Attributes:
        leaf: Each row's index into `model.values`.
        residuals, weights: Their sums in each group.
        penalty: The weight that the learner adds to each group, to shrink its value.
        constrain: Makes a model with new values obey the learner's constraints.
    """

    model: LeafModel

    def __init__(
        self,
        model: LeafModel,
        residuals: np.ndarray,
        weights: np.ndarray,
        leaf: np.ndarray,
        penalty: float,
        constrain: Callable,
        view: View = "ordinal",
    ) -> None:
        values = model.values
        first_order, second_order = orders_of(values, residuals, weights)
        super().__init__(model, first_order, second_order, lambda: values[leaf], view)
        self.residuals, self.weights, self.leaf = residuals, weights, leaf
        self.penalty, self.constrain = penalty, constrain

    def add_to(self, start: np.ndarray, scale: float, out: np.ndarray) -> None:
        add_by_leaf(start, self.leaf, self.model.values * scale, out)

    def with_values(self, values: np.ndarray) -> "LeafFit":
        model = self.constrain(self.model.with_values(values))
        groups = self.residuals, self.weights, self.leaf
        return LeafFit(model, *groups, self.penalty, self.constrain, self.view)


class Fitter:
    """Solves the least-squares problems of one fit, on a table that it has prepared."""

    def fit(self, problem: LeastSquares) -> Fit:
        raise NotImplementedError

    def fit_each(self, problems: Sequence[LeastSquares]) -> list[Fit]:
        """One problem per output."""
        return [self.fit(problem) for problem in problems]


class Shortcut(Generic[Sums]):
    """A fitter that can also follow one fixed problem through many rounds, from sums alone."""

    def summarise(self, problem: LeastSquares) -> Sums:
        """The sums over rows that decide a fit."""
        raise NotImplementedError

    def solve(self, sums: Sums, seed: int) -> Fit:
        raise NotImplementedError

    def subtract(self, sums: Sums, fit: Fit, scale: float) -> Sums:
        """The sums that remain once `scale` times the fit is taken from the target."""
        raise NotImplementedError


@dataclass(frozen=True)
class Context:
    """Where a fit runs, and which of its rows belong together."""

    cluster: Cluster = field(default_factory=Cluster)
    n_threads: int = 1
    groups: np.ndarray | None = None


class PreparedLearner(BaseEstimator):
    """A learner that does the work on X once, and then fits many targets."""

    @property
    def abilities(self) -> "Abilities":
        return Abilities()

    def prepare(self, inputs: Inputs, context: Context) -> Fitter:
        raise NotImplementedError

    def for_outputs(self, outputs: Sequence[int]) -> "PreparedLearner":
        """The learner for a fit of only these outputs of the loss, in this order."""
        return self

    def check_outputs(self, n_outputs: int) -> None:
        """Refuse a loss with another number of outputs than this learner was written for."""
        if (written_for := self.abilities.n_outputs) not in (None, n_outputs):
            raise ValueError(
                f"{self!r} has learners for {written_for} output(s), but {n_outputs} are to be "
                "fitted. Give PerOutput one learner for each output of the loss."
            )


@dataclass(frozen=True)
class Abilities:
    """What the loop may ask of a learner."""

    views: tuple[View, ...] = ("dense",)  # the encodings that it reads
    takes_weights: bool = True  # without them, there is no Newton's direction
    works_from_sums: bool = False  # so it can train on a cluster
    is_constrained: bool = False  # a constraint on outputs would not survive mixing them
    reads_rare_levels: bool = False  # so the encoding must keep them
    n_outputs: int | None = None  # if it tells outputs apart, which mixing would undo too
