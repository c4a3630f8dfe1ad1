"""Check a loss function's parameters against what it will be given."""

import inspect
import re

import numpy as np

from ..core.rows import Rows
from ..losses import Loss

_PREDICTION = re.compile(r"pred|hat$|logit|score|output|^(p|f|fx|mu|eta|raw|margin|approx|est.*)$")
_TARGET = re.compile(r"true|truth|target|label|actual|^obs|^y_?(obs.*|train|real|s)?$|^t$")


def parameters(loss: Loss) -> list[str]:
    return list(inspect.signature(loss.fn).parameters)


def keyword_arguments(loss: Loss, rows: Rows) -> dict[str, np.ndarray]:
    """The per-row arrays that the loss gets by name."""
    signature = inspect.signature(loss.fn)
    extras = dict(rows.data)
    for name, column in (("sample_weight", rows.weight), ("groups", rows.groups)):
        if column is not None and name in signature.parameters:
            extras.setdefault(name, column)
    _check_order(loss, list(signature.parameters)[:2])
    learnt = {} if loss.params is None else {"params": None}
    try:
        signature.bind(None, None, **extras, **learnt)
    except TypeError as error:
        raise TypeError(
            f"The loss {loss.name}{signature} cannot be called as {loss.name}(pred, y"
            f"{''.join(f', {name}=…' for name in extras | learnt)}): {error}. Give constants with "
            "functools.partial, and per-row arrays with fit(..., data={'name': column}). An "
            "argument named params gets those that are learnt, from Loss(fn, params=...)."
        ) from None
    return extras


def _role(name: str) -> str | None:
    if _PREDICTION.search(name.lower()):
        return "pred"
    return "y" if _TARGET.search(name.lower()) else None


def _check_order(loss: Loss, names: list[str]) -> None:
    if len(names) < 2:
        return
    first, second = map(_role, names)
    is_vague = first is None and len(names[1]) <= 2  # as in (z, p), for a score and a probability
    if first != second and (first == "y" or (second == "pred" and not is_vague)):
        raise ValueError(
            f"The loss {loss.name} takes ({names[0]}, {names[1]}), but the prediction comes first "
            f"and the target second, as in (pred, y). Write it as ({names[1]}, {names[0]})."
        )
