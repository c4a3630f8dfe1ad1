"""The fitted function: a constant plus scaled learners."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np

from ..learners.base import Fit, Model
from ..native.arrays import is_identity
from ..tables import Inputs, View
from ..trees.forest import Forest, TreeModel


class Term(NamedTuple):
    """`scale` times a fitted learner of one view of the table, along one axis of the outputs.

    Attributes:
        gain: The drop in training loss that is owed to it, to first order; 0 if unknown.
    """

    model: Model
    scale: float
    axis: int
    view: View
    gain: float = 0.0

    @classmethod
    def of(cls, fit: Fit, scale: float, axis: int) -> "Term":
        return cls(fit.model, scale, axis, fit.view, abs(float(scale) * float(fit.first_order)))


class Part(NamedTuple):
    """A sum of terms of one kind. Its model has one output `along` each of these axes."""

    model: Model
    view: View
    along: np.ndarray


class Round(NamedTuple):
    terms: tuple[Term, ...]
    shift: float | np.ndarray = 0.0  # added to the outputs


# Rounds as (earlier, latest): a new state shares all of them with the last one, at no cost.
Chain = tuple["Chain", Round] | None


def unchain(chain: Chain, since: Chain = None) -> tuple[Round, ...]:
    rounds = []
    while chain is not None and chain is not since:
        chain, latest = chain
        rounds.append(latest)
    return tuple(reversed(rounds))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Raw predictions, with shape (rows, outputs).

    `axes` has one row per direction in which learners move the outputs. It is the identity
    unless the loss ties its outputs together.
    """

    start: np.ndarray
    axes: np.ndarray
    rounds: tuple[Round, ...]

    def __getstate__(self) -> dict[str, object]:
        return {"start": self.start, "axes": self.axes, "rounds": self.rounds}

    @property
    def terms(self) -> list[Term]:
        return [term for round_ in self.rounds for term in round_.terms]

    @cached_property
    def constant(self) -> np.ndarray:
        return self.start + sum(round_.shift for round_ in self.rounds)

    @cached_property
    def parts(self) -> list[Part]:
        """The same sum in as few parts as the learners allow."""
        forests: dict[tuple, list[tuple[TreeModel, np.ndarray]]] = {}
        others: dict[tuple[int, View, type], list[Term]] = {}
        for round_ in self.rounds:
            for _, run in groupby(round_.terms, lambda t: id(getattr(t.model, "nodes", t))):
                terms = list(run)
                if isinstance(tree := terms[0].model, TreeModel):  # they may share their nodes
                    values = [cast(TreeModel, term.model).values for term in terms]
                    scaled = np.array(values).T * [term.scale for term in terms]
                    key = tree.bins, *(term.axis for term in terms)
                    forests.setdefault(key, []).append((tree, scaled))
                else:
                    for term in terms:
                        others.setdefault((term.axis, term.view, type(tree)), []).append(term)
        return [
            Part(Forest.of(*zip(*trees, strict=True)), "ordinal", np.array(along))
            for (_, *along), trees in forests.items()
        ] + [
            Part(model, view, np.array([axis]))
            for (axis, view, kind), terms in others.items()
            for model in getattr(kind, "summed", Sum.summed)(
                [term.model for term in terms], [term.scale for term in terms]
            )
        ]

    def extended(self, axes: np.ndarray, rounds: tuple[Round, ...]) -> "Ensemble":
        """This model followed by more rounds, whose terms refer to `axes`."""
        if np.array_equal(axes, self.axes):
            return Ensemble(self.start, self.axes, self.rounds + rounds)
        renumbered = tuple(
            Round(tuple(term._replace(axis=term.axis + len(self.axes)) for term in terms), shift)
            for terms, shift in rounds
        )
        return Ensemble(self.start, np.vstack([self.axes, axes]), self.rounds + renumbered)

    def shifted(self, shift: np.ndarray) -> "Ensemble":
        """This model plus a constant, which its last round takes on."""
        if not self.rounds:
            return Ensemble(self.start + shift, self.axes, ())
        *earlier, last = self.rounds
        return Ensemble(self.start, self.axes, (*earlier, last._replace(shift=last.shift + shift)))

    def predict(self, inputs: Inputs, n_threads: int = 1, keep_bins: bool = False) -> np.ndarray:
        """With `keep_bins`, the rows stay binned for the next call."""
        parts = self.parts
        if len(parts) == 1 and len(parts[0].along) == len(self.axes) and self._is_plain:
            raw = _apply(parts[0], inputs, n_threads, keep_bins)  # without temporaries
        else:
            view = parts[0].view if parts else "ordinal"  # X is checked anyway
            along = np.zeros((len(self.axes), len(inputs) if keep_bins else inputs[view].shape[0]))
            for part in parts:
                along[part.along] += _apply(part, inputs, n_threads, keep_bins=True).T
            raw = along.T if self._is_plain else along.T @ self.axes
        raw += self.constant
        return raw

    @cached_property
    def _is_plain(self) -> bool:
        return is_identity(self.axes)

    def staged(self, inputs: Inputs) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        raw = np.tile(self.start, (len(inputs), 1))
        for round_ in self.rounds:
            raw = raw + Ensemble(0 * self.start, self.axes, (round_,)).predict(inputs, 1, True)
            yield raw


def _apply(part: Part, inputs: Inputs, n_threads: int, keep_bins: bool) -> np.ndarray:
    if isinstance(forest := part.model, Forest):
        X = forest.bins.codes(inputs, n_threads) if keep_bins else inputs[part.view]
        return forest.predict(X, n_threads)
    return part.model.predict(inputs[part.view])[:, None]


class Sum(NamedTuple):
    """For learners that know no shorter form."""

    models: Sequence[Model]
    scales: Sequence[float]

    @classmethod
    def summed(cls, models: Sequence[Model], scales: Sequence[float]) -> list["Sum"]:
        return [cls(models, scales)]

    def predict(self, X: np.ndarray) -> np.ndarray:
        total = np.zeros(len(X))
        if len(X):  # scikit-learn's regressors refuse an empty table
            for model, scale in zip(self.models, self.scales, strict=True):
                total += scale * np.asarray(model.predict(X), np.float64).reshape(-1)
        return total
