"""A table that is ready for the grower, and how it gains columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..core.cluster import Cluster
from ..tables import Matrix
from ..tables.derived import Derived
from ..tables.matrices import side_by_side, take_columns, take_matrix_rows
from .bins import Bins
from .edges import learn_edges
from .workspace import Rules


class Binned(NamedTuple):
    """`bins`, `codes` and `rules` cover every column, and trees split the `used` ones."""

    bins: Bins
    codes: Matrix
    used: np.ndarray
    rules: Rules

    def sample(self, rows: np.ndarray) -> "Binned":
        """These rows of the used columns."""
        used, codes = self.used, take_columns(take_matrix_rows(self.codes, rows), self.used)
        rules = Rules(*(rule.take(used, axis=-1) for rule in self.rules))
        is_all = len(used) == self.bins.n_features
        bins = self.bins if is_all else Bins.of([self.bins[feature] for feature in used])
        return Binned(bins, codes, np.arange(len(used)), rules)

    def with_columns(self, columns: list[np.ndarray], max_bins: int, n_threads: int) -> "Binned":
        """With further numbers, which no rule constrains."""
        if not columns:
            return self
        X, count = np.array(columns).T, len(columns)
        added = Bins.of(learn_edges(X, None, np.zeros(count, bool), max_bins, Cluster(), n_threads))
        more = added.encode(sparse.csr_array(X) if sparse.issparse(self.codes) else X, n_threads)
        padded = (np.pad(rule, [(0, 0)] * (rule.ndim - 1) + [(0, count)]) for rule in self.rules)
        used = np.append(self.used, self.bins.n_features + np.arange(count))
        return Binned(self.bins.joined(added), side_by_side(self.codes, more), used, Rules(*padded))

    def named(self, derived: Derived, groups: np.ndarray) -> "Binned":
        """With the formulas of its last columns. `groups` is (group, user's column)."""
        first, second = derived.sources
        # A formula in two columns counts as a column of its own, in the groups that hold both.
        source = np.where(first == second, first, -1 - np.arange(len(first)))
        rules = self.rules._replace(groups=groups[:, first] & groups[:, second], source=source)
        return self._replace(bins=replace(self.bins, derived=derived), rules=rules)
