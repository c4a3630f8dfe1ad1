"""The differentiable models that descent trains. Each starts as the zero function."""

from typing import NamedTuple, Self, cast

import jax
import numpy as np
import optax

from ..core.checks import check_choice
from ..objective import float64
from ..tables import Inputs
from . import layers, mlp
from .modules import Apply, Functional, functional

Parameters = dict[str, optax.Params]  # an estimator's `params_`
_FIXED = "centre", "gain", "scale", *mlp.COLUMNS
_BLOCK = 256  # rows, whose hidden layers then stay in the cache


class Network(NamedTuple):
    """`apply(params, features)`, less its value at the `first` parameters if those are given."""

    apply: Apply
    params: optax.Params
    first: optax.Params | None = None

    @classmethod
    def of(cls, params: Parameters, own_apply: Apply | None) -> Self:
        if own_apply is not None:
            return cls(own_apply, params["last"], params["first"])
        learnt = {name: array for name, array in params.items() if name not in _FIXED}
        return cls(mlp.apply if "levels" in params else layers.apply, learnt)

    def origin(self, features: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.first is None else self.evaluate(self.first, features)

    def evaluate(self, params: optax.Params, features: np.ndarray) -> np.ndarray:
        """Shape (rows, outputs). Built-in models run in NumPy, so a new shape compiles nothing."""
        if self.apply in (layers.apply, mlp.apply):
            blocks = np.array_split(features, len(features) // _BLOCK + 1)
            return np.concatenate([self.apply(params, block) for block in blocks])
        with float64():
            outputs = self.apply(*jax.device_put((params, features)))
        return np.asarray(outputs).reshape(len(features), -1)


class FittedNetwork(NamedTuple):
    """From its view of a table to its outputs, in the arrays of an export."""

    params: Parameters
    own_apply: Apply | None

    def __call__(self, view: np.ndarray) -> np.ndarray:
        network = Network.of(self.params, self.own_apply)
        features = (mlp if "levels" in self.params else layers).prepare(self.params, view)
        outputs = network.apply(network.params, features)
        if network.first is not None:
            outputs -= network.apply(network.first, features)
            outputs = outputs.reshape(len(view), np.size(self.params["scale"]))
        return cast(np.ndarray, outputs)


def initialise(
    model: object, inputs: Inputs, n_outputs: int, seed: int
) -> tuple[Parameters, Apply | None]:
    """The first parameters of whatever `model=` accepts, and the `apply` of a user's own model."""
    rng = np.random.default_rng(seed)
    if isinstance(model, str) and check_choice("model", model, ("linear", "mlp")) == "mlp":
        scaling = mlp.learn_scaling(inputs.encoding, inputs["magnitudes"], inputs.weight)
        return scaling | mlp.init(scaling, n_outputs, rng), None
    scaling = layers.learn_scaling(dense := inputs["dense"], inputs.weight)
    if isinstance(model, str):
        return scaling | layers.init((dense.shape[1], n_outputs), rng), None
    params, apply = _own(model, layers.prepare(scaling, dense), n_outputs, seed)
    return scaling | {"first": params, "last": params}, apply


def features_of(params: Parameters, inputs: Inputs) -> np.ndarray:
    if "levels" in params:
        return mlp.prepare(params, inputs["magnitudes"])
    return layers.prepare(params, inputs["dense"])


def _own(model: object, features: np.ndarray, n_outputs: int, seed: int) -> Functional:
    with float64():
        params, apply = functional(model, jax.random.key(seed), features)
        params = jax.tree.map(lambda leaf: np.asarray(leaf, float), params)
        try:
            shape = jax.eval_shape(apply, params, features).shape
        except (TypeError, ValueError) as error:
            error.add_note(f"Once X is encoded, the model gets {features.shape[1]} features.")
            raise
    if (wanted := (len(features), n_outputs)) not in (shape, (*shape, 1)):
        raise ValueError(
            f"The model's apply(params, X) returned shape {shape}, but the loss needs {wanted}: "
            "one row of outputs for each row of X."
        )
    return params, apply
