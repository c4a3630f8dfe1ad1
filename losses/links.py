"""Inverse links: from the raw prediction that a loss sees to the one that `predict` returns."""

from collections.abc import Callable

import numpy as np
from scipy import special

Link = str | tuple[str, ...]

_PER_OUTPUT: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda raw: raw,
    "log": np.exp,
    "logit": special.expit,
}
_INVERSES = _PER_OUTPUT | {
    "softmax": lambda raw: special.softmax(raw, axis=1),
    "sort": lambda raw: np.sort(raw, axis=1) if raw.ndim == 2 else raw,
}


def check_link(link: Link) -> None:
    names, known = ([link], _INVERSES) if isinstance(link, str) else (link, _PER_OUTPUT)
    if not all(name in known for name in names):
        raise ValueError(
            f"Unknown link {link!r}. Use one of {', '.join(_INVERSES)}, "
            f"or one of {', '.join(_PER_OUTPUT)} per output."
        )


def inverse_link(link: Link, raw: np.ndarray) -> np.ndarray:
    if isinstance(link, str):
        return _INVERSES[link](raw)
    columns = raw.reshape(len(raw), len(link)).T
    linked = [_INVERSES[name](column) for name, column in zip(link, columns, strict=True)]
    return np.stack(linked, axis=1).reshape(raw.shape)
