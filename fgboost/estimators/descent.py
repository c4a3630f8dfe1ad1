"""The descent estimators: the same losses as boosting, minimised over a model's parameters."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Self

import jax
import numpy as np
import optax
from numpy.typing import ArrayLike

from ..boosting.driver import Dataset
from ..core.checks import (
    Seed,
    check_number,
    check_optimizer,
    check_whole,
    is_word,
    seed_from,
)
from ..core.cluster import Cluster
from ..core.progress import progress_bar
from ..core.rows import Arguments, Data, TableLike, by_row
from ..descent.batches import Batching, batching_for
from ..descent.driver import Driver, HeldOut, Mark, check_finite
from ..descent.modules import Apply
from ..descent.networks import FittedNetwork, Network, Parameters, features_of, initialise
from ..descent.recipes import DEFAULT_STEPS, LINEAR, OWN, Recipe, Units, mlp_recipe, natural_units
from ..descent.space import ParameterSpace, Position
from ..descent.step_info import StepInfo
from ..files.container import Arrays, Header, checked
from ..files.networks import network_from_arrays
from ..learners.linear import LinearModel
from ..losses import LossLike
from ..model.flat import FlatModel, Piece
from ..objective import Geometry, Objective, analyse
from ..objective.indices import linked_units
from ..objective.tracing import flatten_params
from ..tables import Encoding, Inputs, View
from ..tuning.folds import EvalSet, Splitter, as_arguments, check_eval_rows
from .base import Classifier, Estimator, Regressor, classifier_init
from .scoring import as_metric
from .tasks import Classification

Callback = Callable[[StepInfo, StepInfo], object]
_CHEAP_PASS = 100_000  # rows × parameters
_FEWEST_TO_SPLIT = 50  # rows
_N_FOLDS = 10  # of which the MLP holds out one


class Descent(Estimator):
    """Gradient descent on any loss, from the same start as boosting.

    Features are standardised, and outputs are measured in the loss's own natural length, so the
    defaults suit targets of any scale. `optax.sgd` on a linear model remains the textbook method.

    Args:
        loss: A name from `list_losses()`, a JAX function of `(pred, y)`, or a `Loss`.
        model: `"linear"`; `"mlp"`, a network with embeddings of numbers and levels; a flax or
            equinox module; or a pair of functions `init(key, X)` and `apply(params, X)`. The
            prediction moves from the start as the model's output changes.
        optimizer: Any optax optimiser. The default is Adam at a rate that decays to zero.
        n_steps: The number of updates. `"auto"` is 1,000, or for the MLP more on long tables, and
            ends at the best step on `eval_set`. Without one, the MLP holds out rows itself.
        batch_size: Rows per step. None is all rows, but a batch for the MLP's default optimiser.
        random_state: Seeds the first parameters and the batches.
        learning_rate: Multiplies every update that the optimiser proposes.
        verbose: Show a progress bar. `"auto"` shows one on long interactive fits.
        warm_start: Go on from the last fit, up to `n_steps` in all.
        eval_metric: A scikit-learn scorer's name or a loss, to judge held-out rows by.
        params_optimizer: An optax optimiser for the loss's own parameters. By default, BFGS.

    Attributes:
        init_: The raw start value.
        train_loss_: The mean training loss at the start and after each step. Where a pass over
            all rows would dwarf a mini-batch step, all but the first and last are batch estimates.
        validation_loss_: The same on the held-out rows, if there are any. It is measured at
            intervals, and each entry holds the latest value.
        n_steps_: The steps that led to the model.
        loss_params_: The loss's own parameters, as learnt.
        params_: The features' `centre` and `gain`, the outputs' `scale`, and each layer's
            `weights_0`, `bias_0`, …, with the MLP's embeddings; for your own model, its `first`
            and `last` parameters.
    """

    _apply: Apply | None = None  # of the user's own model
    _memory: Position | None = None  # where a warm start goes on
    params_: Parameters
    init_: np.ndarray
    n_steps_: int
    validation_loss_: np.ndarray | None

    def __init__(
        self,
        loss: LossLike = "mse",
        model: str | tuple[Callable, Apply] | Callable = "linear",
        optimizer: optax.GradientTransformation | None = None,
        n_steps: int | str = "auto",
        batch_size: int | None = None,
        random_state: Seed = 0,
        learning_rate: float = 1.0,
        verbose: bool | str = "auto",
        warm_start: bool = False,
        eval_metric: LossLike | None = None,
        params_optimizer: optax.GradientTransformation | None = None,
    ) -> None:
        self.loss = loss
        self.model = model
        self.optimizer = optimizer
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.verbose = verbose
        self.warm_start = warm_start
        self.eval_metric = eval_metric
        self.params_optimizer = params_optimizer

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        data: Data | None = None,
        groups: ArrayLike | None = None,
        eval_set: EvalSet | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit the model. The arguments are those of `BoostingRegressor.fit`.

        A `callback(state, info)` is called after each of the first 40 steps, then whenever their
        number has grown by 5%, and at the end. In between, the loop stays in compiled code.
        If it returns True, the fit ends there.
        """
        tables = [Arguments(X, y, sample_weight, offset, data, groups), *as_arguments(eval_set)]
        with self._draft() as draft:
            draft._fit(tables, callback)
        return self

    @property
    def encoded_coef_(self) -> np.ndarray:
        """The slopes of the linear model, for the columns `encoding_.dense_names`."""
        self._check_fitted()
        params = self.params_
        if "weights_0" not in params or "weights_1" in params:
            raise AttributeError("coef_ and intercept_ exist for model='linear' only.")
        return by_row(params["gain"][:, None] * params["weights_0"] * params["scale"]).T

    @property
    def intercept_(self) -> float | np.ndarray:
        """The intercept of the linear model, the start value included."""
        at_centre = self.encoded_coef_ @ self.params_["centre"]
        level = by_row((self.params_["scale"] * self.params_["bias_0"])[None])[0]
        return self.init_ + level - at_centre

    @property
    def feature_importances_(self) -> np.ndarray:
        """For the linear model, each input column's share of the squared standardised slopes."""
        self.encoded_coef_  # noqa: B018
        squares = ((self.params_["weights_0"] * self.params_["scale"]) ** 2).sum(axis=1)
        return np.bincount(self.encoding_.dense_source, squares) / (squares.sum() or 1)

    def _fit(self, tables: list[Arguments], callback: Callback | None) -> None:
        """A second table is the `eval_set`."""
        is_auto, is_warm = is_word(self.n_steps, "auto"), self._is_warm()
        seed, cluster = seed_from(self.random_state), Cluster()
        X, rows = self._checked(tables[0], cluster, learns_task=not is_warm)
        loss = self.task_.loss_for(self.loss, rows, cluster)
        objective, geometry = analyse(loss, rows, scales_params=not self.params_optimizer)
        if is_warm and len(objective.params):
            objective = objective.with_params(flatten_params(self.loss_params_)[0])
        units = self._prepare(X, objective, geometry, is_warm, seed)

        metric = None
        if self.eval_metric is not None:
            metric = as_metric(self.eval_metric, self.task_, objective.loss, self.encoding_)
        may_stop = is_auto and (self.eval_metric is not None or not geometry.is_surrogate)
        training, other = Dataset(Inputs(self.encoding_, X), objective.rows), None
        for table in tables[1:]:
            other_X, other_rows = self._checked(table, cluster)
            check_eval_rows(rows, other_rows, cluster)
            other = Dataset(Inputs(self.encoding_, other_X), other_rows)
        if may_stop and self._is_mlp and other is None:
            training, other, objective = self._split(training, objective, geometry, seed)

        held_out = other and HeldOut(self._features(other.inputs), objective.on(other.rows), metric)
        space = self._space(objective, geometry, self._features(training.inputs), units, seed)
        step, memory = (self.n_steps_, self._memory) if is_warm else (0, None)
        first = Mark(step, space.begin(step, memory), objective)
        driver = Driver(space, first, held_out, check_optimizer(self.params_optimizer))
        self._descend(driver, may_stop and held_out is not None, callback)

    @property
    def _is_mlp(self) -> bool:
        return is_word(self.model, "mlp")

    def _is_warm(self) -> bool:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return False
        if is_word(self.n_steps, "auto") or int(self.n_steps) < self.n_steps_:
            raise ValueError(
                f"warm_start adds steps to the {self.n_steps_} already taken, so n_steps must be "
                f"a number of at least that, not {self.n_steps!r}."
            )
        return True

    def _prepare(
        self, X: TableLike, objective: Objective, geometry: Geometry, is_warm: bool, seed: int
    ) -> Units:
        """The encoding, the start and the first parameters. A warm start keeps all three."""
        rows, n_outputs = objective.rows, objective.loss.n_outputs
        is_textbook = check_optimizer(self.optimizer) is not None and not self._is_mlp
        units = natural_units(geometry, is_textbook)
        if is_warm:
            fitted = self._apply is None, "weights_1" in self.params_, self.n_outputs_
            if fitted != (isinstance(self.model, str), self._is_mlp, n_outputs):
                raise ValueError("warm_start needs the model and the outputs of the last fit.")
        else:
            self.encoding_ = Encoding.learn(X, rows.weight, dense=True)
            inputs = Inputs(self.encoding_, X, rows.weight)
            first, self._apply = initialise(self.model, inputs, n_outputs, seed)
            self.init_, self.params_ = by_row(units.start[None])[0], first | {"scale": units.scale}
        self._adopt(objective.loss, self.encoding_, rows.names)
        return units._replace(start=np.atleast_1d(self.init_), scale=self.params_["scale"])

    def _split(
        self, whole: Dataset, objective: Objective, geometry: Geometry, seed: int
    ) -> tuple[Dataset, Dataset | None, Objective]:
        """Hold out rows, if they can be spared. Also returns the loss on those that remain."""
        if len(whole.rows) >= _FEWEST_TO_SPLIT:
            units = linked_units(objective) if geometry.is_coupled else None
            has_classes = isinstance(self.task_, Classification)
            splitter = Splitter.of(whole, has_classes, Cluster(), seed, units)
            # The network never learns from the held-out rows, so they must not be all the latest.
            for pair in replace(splitter, times=None, n_folds=_N_FOLDS).folds().pairs[:1]:
                training, held_out = map(whole.take, pair)
                with suppress(ValueError):  # the loss closes over arrays of all rows
                    return training, held_out, objective.on(training.rows)
        return whole, None, objective

    def _features(self, inputs: Inputs) -> np.ndarray:
        features = features_of(self.params_, inputs)
        # Single precision is twice as fast, but a user's optimiser may search along lines.
        return features.astype(np.float32) if self._is_mlp and self.optimizer is None else features

    def _space(
        self,
        objective: Objective,
        geometry: Geometry,
        features: np.ndarray,
        units: Units,
        seed: int,
    ) -> ParameterSpace:
        network, recipe = Network.of(self.params_, self._apply), OWN
        if self.optimizer is not None:
            recipe = Recipe(self.optimizer, is_default=False)
        elif isinstance(self.model, str):
            recipe = mlp_recipe(network.params, len(features)) if self._is_mlp else LINEAR
        is_cheap = len(features) * optax.tree.size(network.params) <= _CHEAP_PASS
        batching = self._batching(objective, geometry, recipe, is_cheap)
        n_steps = recipe.n_steps if batching else DEFAULT_STEPS
        if not is_word(self.n_steps, "auto"):
            n_steps = check_whole('n_steps, unless "auto",', self.n_steps, 0)
        rate = recipe.rate * check_number("learning_rate", self.learning_rate)
        recipe = recipe._replace(n_steps=n_steps, rate=rate)
        return ParameterSpace(objective, features, network, units, recipe, batching, seed)

    def _batching(
        self, objective: Objective, geometry: Geometry, recipe: Recipe, is_cheap: bool
    ) -> Batching | None:
        n_rows, is_representative = len(objective.rows), not (is_cheap or geometry.is_coupled)
        if self.batch_size is not None:
            size = check_whole("batch_size", self.batch_size, 1)
            return batching_for(objective, size, is_representative) if size < n_rows else None
        if recipe.batch_size and recipe.batch_size < n_rows and not geometry.is_coupled:
            with suppress(ValueError):  # the loss closes over arrays of all rows
                return batching_for(objective, recipe.batch_size, is_representative)
        return None

    def _descend(self, driver: Driver, stops_early: bool, callback: Callback | None) -> None:
        def predict(params: optax.Params, X: TableLike) -> np.ndarray:
            return by_row(self._raw(X, params))

        def info(mark: Mark) -> StepInfo:
            return StepInfo(driver.space, mark, predict)

        start, limit = info(driver.first), driver.space.recipe.n_steps
        with progress_bar(self.verbose, "Descent", limit - start.round) as bar:
            for n_steps, is_checkpoint in driver.strides(stops_early, bool(callback)):
                bar.update(n_steps)
                verdict = callback and is_checkpoint and callback(now := info(driver.now), now)
                if verdict is True or verdict is np.True_:
                    break

        end = info(mark := driver.end(stops_early))
        check_finite(np.array([end.loss]), end.round)
        losses = np.array([*driver.train_losses[: end.round - start.round], end.loss])
        losses[0], earlier = start.loss, self.train_loss_[:-1] if start.round else losses[:0]
        self.train_loss_, self.n_steps_ = np.concatenate([earlier, losses]), end.round
        watched = np.array(driver.held_out_losses[: len(losses)])
        self.validation_loss_ = watched if driver.held_out else None
        params = jax.tree.map(lambda leaf: np.array(leaf, float), end.params)
        self.params_ = self.params_ | (params if self._apply is None else {"last": params})
        learnt = mark.objective.unflatten(mark.objective.params)
        self._adopt(replace(self.loss_, params=learnt), self.encoding_, self.per_row_names_)
        self._memory = jax.device_get(mark.position) if self.warm_start else None

    def _raw(self, X: TableLike, params: optax.Params | None = None) -> np.ndarray:
        network = Network.of(self.params_, self._apply)
        features = features_of(self.params_, Inputs(self.encoding_, X))
        moved = network.evaluate(network.params if params is None else params, features)
        return self.init_ + self.params_["scale"] * (moved - network.origin(features))

    def _flat(self) -> FlatModel:
        params, start, encoding = self.params_, np.atleast_1d(self.init_), self.encoding_
        axes = np.diag(params["scale"])
        if self._apply is not None or "weights_1" in params:
            view: View = "magnitudes" if "levels" in params else "dense"
            return FlatModel(
                start, [Piece(FittedNetwork(params, self._apply), encoding, view, axes)]
            )
        means, gain = params["centre"], params["gain"]
        spreads, columns = np.divide(1, gain, out=0 * gain, where=gain > 0), np.arange(len(gain))
        lines = [
            LinearModel(means, spreads, columns, slopes, bias - means @ slopes)
            for slopes, bias in zip(params["weights_0"].T * gain, params["bias_0"], strict=True)
        ]
        return FlatModel(
            start, [Piece(x, encoding, "dense", axes[[k]]) for k, x in enumerate(lines)]
        )

    def _to_file(self) -> tuple[Header, Arrays]:
        if self._apply is not None:
            raise TypeError(
                "Your own module or (init, apply) model cannot go into a model file, which holds "
                "no code. Use pickle or joblib.dump for it."
            )
        header, arrays = super()._to_file()
        if self.validation_loss_ is not None:
            arrays["validation_loss"] = self.validation_loss_
        params = {f"params.{name}": np.asarray(value) for name, value in self.params_.items()}
        return header, arrays | params | {"start": np.atleast_1d(self.init_)}

    def _from_file(self, header: Header, arrays: Arrays) -> None:
        super()._from_file(header, arrays)
        self.params_ = network_from_arrays(arrays, self.n_outputs_, self.encoding_)
        self.init_ = by_row(checked(arrays, "start", "f", self.n_outputs_)[None])[0]
        self.n_steps_, self.validation_loss_ = len(self.train_loss_) - 1, None
        if "validation_loss" in arrays:
            self.validation_loss_ = checked(arrays, "validation_loss", "f", None)


class DescentRegressor(Regressor, Descent):
    __doc__ = Descent.__doc__


class DescentClassifier(Classifier, Descent):
    """Gradient descent for class labels of any kind. See `DescentRegressor` for the settings.

    The default loss is `"logistic"` for two classes and `"softmax"` for more.
    """

    __init__ = classifier_init(Descent.__init__)
