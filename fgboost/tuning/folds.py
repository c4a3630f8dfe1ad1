"""Held-out rows: the user's own, or folds that respect groups, classes and the order of time."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from ..boosting.driver import Dataset
from ..core.cluster import Cluster
from ..core.rows import Arguments, Rows
from ..tables import n_rows
from ..tables.matrices import hash_rows

EvalSet = tuple | list | dict
_N_FOLDS = 5
_MOST_HELD_OUT = 200_000
_LATEST_SHARE, _LATEST_BLOCKS = 0.15, 3
_FEWEST_TIMES = 20


@dataclass(frozen=True, eq=False)
class Folds:
    """Pairs of (training, held-out) row numbers, with the most telling first.

    Attributes:
        is_given: The user chose them, so all are used.
        thinning: The training rows that they stand for, over those that they have.
    """

    pairs: list[tuple[np.ndarray, np.ndarray]]
    cluster: Cluster
    is_given: bool = False
    thinning: float = 1.0

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def held_out(self) -> np.ndarray:
        return np.concatenate([held_out for _, held_out in self.pairs])

    def enough(self, n_rows: int) -> "Folds":
        """As few folds as hold out this many rows."""
        sizes = self.cluster.sum(np.cumsum([len(held_out) for _, held_out in self.pairs]))
        return self._first(len(self) if self.is_given else int(np.searchsorted(sizes, n_rows)) + 1)

    def thinned(self, n_rows: int) -> "Folds":
        """With a random share of their training rows, if they have well over this many."""
        thinning = self.cluster.sum(len(self.pairs[0][0])) / n_rows
        if self.is_given or thinning < 1.5:
            return self
        rng = np.random.default_rng(0)
        pairs = [(a[rng.random(len(a)) * thinning < 1], b) for a, b in self.pairs]
        return Folds(pairs, self.cluster, False, thinning)

    def _first(self, count: int) -> "Folds":
        # The same object each time, so that what was prepared for its rows is found again.
        known = vars(self).setdefault("_shorter", {})
        shorter = Folds(self.pairs[:count], self.cluster, self.is_given)
        return self if count >= len(self) else known.setdefault(count, shorter)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Makes folds of a table, or of some of its rows.

    Attributes:
        groups: Rows with the same value stay together.
        classes: To keep in proportion.
        times: If the rows are in time order, the latest are held out.
        given: The pairs of a user's `cv`.
    """

    n_rows: int
    cluster: Cluster
    seed: int
    groups: np.ndarray | None = None
    classes: np.ndarray | None = None
    times: np.ndarray | None = None
    given: list[tuple[np.ndarray, np.ndarray]] | None = None
    n_folds: int = _N_FOLDS

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        stratify: bool,
        cluster: Cluster,
        seed: int,
        units: np.ndarray | None = None,
    ) -> "Splitter":
        """`units` stand in for `groups` where the user gave none."""
        inputs, rows = dataset
        groups = units if rows.groups is None else rows.groups
        times = None if groups is not None or cluster.is_shared else inputs.times()
        if times is not None and np.count_nonzero(np.diff(times)) < _FEWEST_TIMES:
            times = None
        groups = _copies(inputs.hashes, rows.y, cluster) if groups is None else groups
        return cls(
            len(rows), cluster, seed, groups, rows.y.astype(int) if stratify else None, times
        )

    def folds(self, index: np.ndarray | None = None) -> Folds:
        """Of the rows `index`, numbered among themselves. Empty if there are too few."""
        index = np.arange(self.n_rows) if index is None else index
        if self.given is not None:
            place = np.full(self.n_rows, -1)
            place[index] = np.arange(len(index))
            pairs = [(place[a][place[a] >= 0], place[b][place[b] >= 0]) for a, b in self.given]
            if folds := self._usable(pairs, is_given=True):
                return folds
        if self.times is not None:  # each block is predicted from all that came before it
            times = self.times[index]
            shares = 1 - _LATEST_SHARE * np.arange(1, _LATEST_BLOCKS + 1)
            cuts = [np.inf, *np.quantile(times, shares, method="higher")]
            masks = [(times < low, (low <= times) & (times < high)) for high, low in pairwise(cuts)]
            return self._usable((np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks)

        n_folds = min(max(self.n_folds, self.cluster.sum(len(index)) // _MOST_HELD_OUT), 1000)
        groups, classes = (None if a is None else a[index] for a in (self.groups, self.classes))
        if self.cluster.is_shared and groups is not None:  # the same fold on every worker
            number = pd.util.hash_array(hash_rows(groups) + np.uint64(self.seed)) % n_folds
        else:
            number = fold_numbers(len(index), classes, groups, n_folds, self.seed)
        is_large = self.cluster.sum(len(index)) > _MOST_HELD_OUT  # and so needs only one
        masks = [(number != fold, number == fold) for fold in range(1 if is_large else n_folds)]
        return self._usable((np.flatnonzero(a), np.flatnonzero(b)) for a, b in masks)

    def _usable(
        self, pairs: Iterable[tuple[np.ndarray, np.ndarray]], is_given: bool = False
    ) -> Folds:
        total = self.cluster.sum
        return Folds(
            [(a, b) for a, b in pairs if total(len(a)) > 1 and total(len(b))],
            self.cluster,
            is_given,
        )


def users_folds(
    cv: object, arguments: Arguments, rows: Rows, has_classes: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pairs of a scikit-learn splitter, which sees the user's table, numbered among `rows`."""
    splitter = check_cv(cv, arguments.y, classifier=has_classes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        pairs = list(splitter.split(arguments.X, arguments.y, arguments.groups))
    place = np.full(n_rows(arguments.X), -1)
    place[slice(None) if rows.numbers is None else rows.numbers] = np.arange(len(rows))
    pairs = [(place[a][place[a] >= 0], place[b][place[b] >= 0]) for a, b in pairs]
    if not any(len(a) > 1 and len(b) for a, b in pairs) or any(
        np.isin(b, a).any() for a, b in pairs
    ):
        raise ValueError(
            "cv must give at least one pair of training and held-out rows, and no pair that has a "
            "row on both sides."
        )
    return pairs


def fold_numbers(
    n_rows: int, classes: np.ndarray | None, groups: np.ndarray | None, n_folds: int, seed: int
) -> np.ndarray:
    """A fold for each row. The only member of a class gets -1: it is never held out."""
    rng = np.random.default_rng(seed)
    unit = (
        np.arange(n_rows) if groups is None else np.unique(groups, axis=0, return_inverse=True)[1]
    )
    stratum = np.zeros(unit.max(initial=-1) + 1, np.int64)
    if classes is not None:  # a group counts as the rarest class in it
        commonest_first = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        np.maximum.at(stratum, unit, commonest_first[classes])
    order = rng.permutation(len(stratum))
    order = order[np.argsort(stratum[order].astype(np.int16), kind="stable")]
    fold = np.empty(len(stratum), np.int16)
    fold[order] = np.arange(len(stratum)) % n_folds
    fold[np.bincount(stratum)[stratum] == 1] = -1
    return fold[unit]


def _copies(features: np.ndarray, y: np.ndarray, cluster: Cluster) -> np.ndarray | None:
    """A hash that a row shares with its copies, or None if there is no need.

    A held-out copy of a training row would reward memorising. But repeats that come from coarse
    features will recur in new data, and so should count: those are many, or differ in y.
    """
    rows = features + hash_rows(y)
    n_features, n_distinct = len(pd.unique(features)), len(pd.unique(rows))
    is_resampled = n_features >= max(100, len(y) / 20) and n_distinct <= 1.01 * n_features
    is_fine = all(cluster.gather(is_resampled or n_features >= len(y) / 2))
    return rows if is_fine and (cluster.is_shared or n_distinct < len(y)) else None


def as_arguments(eval_set: EvalSet | None) -> list[Arguments]:
    if eval_set is None:
        return []
    given = eval_set[0] if isinstance(eval_set, list) and len(eval_set) == 1 else eval_set
    if isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[1], tuple):
        return [Arguments(*given)]
    if isinstance(given, dict) and {"X", "y"} <= set(given) <= set(Arguments._fields):
        return [Arguments(**given)]
    raise ValueError(
        "eval_set must be one pair (X, y), or a dictionary with the keys X, y and any of "
        "sample_weight, offset, data and groups."
    )


def check_eval_rows(rows: Rows, held_out: Rows, cluster: Cluster) -> None:
    """A loss without its offset or exposure would quietly measure something else."""
    if not cluster.sum(len(held_out)):
        raise ValueError("eval_set has no rows. Pass some, or leave it out.")
    ours, theirs = (
        {"y": part.y, "offset": part.offset} | {f"data[{k!r}]": v for k, v in part.data.items()}
        for part in (rows, held_out)
    )
    for name in ours | theirs:
        wanted, found = ours.get(name), theirs.get(name)
        if (wanted is None) != (found is None):
            raise ValueError(
                f"eval_set {'lacks' if found is None else 'has'} {name}, unlike the training rows. "
                "Pass it as a dictionary: eval_set={'X': …, 'y': …, 'offset': …, 'data': {…}}."
            )
        if wanted is not None and found is not None and wanted.shape[1:] != found.shape[1:]:
            raise ValueError(
                f"eval_set's {name} has shape {found.shape}, but that of the training rows is "
                f"{wanted.shape}. Give both the same columns."
            )
