"""An estimator's settings as JSON. Functions are never stored: a placeholder takes their place."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..learners import BY_NAME
from ..losses import Loss, get_loss, list_losses
from .container import require


class NotSaved:
    """Stands for a function or an optimiser that a model file could not hold."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self.__name__} was not saved with this model, since a model file holds no code. "
            "Predictions do not need it. To fit or score, pass it again with set_params."
        )

    init = update = __call__

    def __repr__(self) -> str:
        return f"NotSaved({self.__name__!r})"


def to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return to_json(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (list, tuple):
        return [to_json(entry) for entry in value]
    if isinstance(value, dict):
        return {"pairs": [to_json(pair) for pair in value.items()]}
    if type(value) in BY_NAME.values():
        return {"learner": type(value).__name__.lower(), "with": to_json(value.get_params())}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None
    return _built_in_loss(value) or {"not_saved": _name(value)}


def from_json(value: Any) -> Any:
    match value:
        case list():
            return [from_json(entry) for entry in value]
        case {"pairs": pairs}:
            return dict(from_json(pairs))
        case {"learner": name, "with": params}:
            return BY_NAME[name](**from_json(params))
        case {"loss": name, "with": params} if name in list_losses():
            return get_loss(name, **from_json(params))
        case {"not_saved": name} | {"loss": name}:
            return NotSaved(str(name))
    require(not isinstance(value, dict), "a setting")
    return value


def _name(value: Any) -> str:
    return (
        Loss(value).name
        if callable(value) and not isinstance(value, Loss)
        else getattr(value, "name", type(value).__name__)
    )


def _built_in_loss(value: Any) -> dict[str, Any] | None:
    """A loss that the registry can make again, from its name and plain parameters."""
    fn = value.fn if isinstance(value, Loss) else value
    fn, params = (fn.func, fn.keywords) if isinstance(fn, partial) and not fn.args else (fn, {})
    name = _name(value)
    if name not in list_losses() or get_loss(name).fn is not fn:
        return None
    if isinstance(value, Loss) and value.link != get_loss(name).link:
        return None
    return {"loss": name, "with": to_json(params)}
