"""The tree and stump learners."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral

import joblib
import numpy as np

from ..core.checks import check_choice, check_number, check_whole
from ..tables import Encoding, Inputs
from ..tables.derived import FAMILIES, Derived
from ..tables.matrices import take_columns
from ..trees.binned import Binned
from ..trees.bins import Bins
from ..trees.columns import Columns
from ..trees.edges import MAX_BINS, learn_edges
from ..trees.grower import Grower
from ..trees.workspace import MAX_LEAVES, MAX_ROWS, SETTINGS, Rules, allocate
from .base import Abilities, Context, Fitter, LeastSquares, PreparedLearner
from .deriving import Deriver, many_levelled
from .features import Features, columns_of, positions
from .tree_fitters import LateFitter, StumpFitter, TreeFitter
from .vector_leaves import VectorFitter

Monotone = Sequence[int] | Mapping[Hashable, int] | None
_FEWEST_CELLS_FOR_THREADS = 30_000
_AUTO_LEAF = 10
_PILOT_BINS = 63


class _TreeLearner(PreparedLearner):
    monotone: Monotone

    @property
    def abilities(self) -> Abilities:
        given = self.monotone
        trends = list(given.values()) if isinstance(given, Mapping) else given
        return Abilities(
            ("ordinal",), True, True, is_constrained=trends is not None and bool(np.any(trends))
        )


class Tree(_TreeLearner):
    """A regression tree on binned features, with missing values and categories.

    Args:
        max_depth: `"auto"` is 6, or no limit if `max_leaves` is given. None is no limit.
        max_leaves: If given, the best split is always made first.
        min_samples_leaf: The fewest rows in a leaf, whatever their weights. `"auto"` is 10,
            or less on tables of under 400 rows, and counts a row of weight 2 as two.
        l2: Shrinks each leaf as if it held this many more rows with a residual of zero.
        max_features: Features drawn for each split: a number, or a fraction.
        max_bins: Bins per feature. A feature with no more values than this is split exactly.
        monotone: +1, −1 or 0 per feature, as a list or as a dictionary by name or position.
        max_thresholds: If given, each feature offers only this many random thresholds per split.
        feature_per_level: Nodes at one depth, up to 64 at a time, split on the same feature, each
            at its own threshold. Pooling their evidence keeps noise out of small nodes.
        features: The columns that it may use, by name or position. None is all.
        interactions: Lists of features that may share a branch. A feature in no list shares with
            no other, so `[]` gives an additive model. None sets no limit.
        derive: Further columns to split on, which the first residuals choose. Any of `"levels"`
            (means and counts of levels and of their pairs), `"calendar"` (parts of dates) and
            `"arithmetic"` (sums, differences and ratios).
        vector_leaves: All outputs share one tree in each round, with a value for each in every
            leaf. That is far quicker where outputs are many. It rules out `monotone`.
    """

    def __init__(
        self,
        max_depth: int | str | None = "auto",
        max_leaves: int | None = None,
        min_samples_leaf: int | str = "auto",
        l2: float = 1.0,
        max_features: float = 1.0,
        max_bins: int = MAX_BINS,
        monotone: Monotone = None,
        max_thresholds: int | None = None,
        feature_per_level: bool = False,
        features: Features | None = None,
        interactions: Collection[Features] | None = None,
        derive: Collection[str] = (),
        vector_leaves: bool = False,
    ) -> None:
        self.max_depth = max_depth
        self.max_leaves = max_leaves
        self.min_samples_leaf = min_samples_leaf
        self.l2 = l2
        self.max_features = max_features
        self.max_bins = max_bins
        self.monotone = monotone
        self.max_thresholds = max_thresholds
        self.feature_per_level = feature_per_level
        self.features = features
        self.interactions = interactions
        self.derive = derive
        self.vector_leaves = vector_leaves

    @property
    def abilities(self) -> Abilities:
        families = self._families()
        return replace(
            super().abilities, works_from_sums=not families, reads_rare_levels="levels" in families
        )

    def prepare(self, inputs: Inputs, context: Context) -> Fitter:
        encoding, max_bins = inputs.encoding, check_whole("max_bins", self.max_bins, 2, MAX_BINS)
        used = columns_of(self.features, encoding, "ordinal")
        source, groups = encoding.ordinal_source, self._groups(encoding)
        rules = Rules(encoding.categorical, self._trends(encoding), groups, source)
        bins = inputs.whole.once(max_bins, partial(_learn_bins, max_bins, context))
        table = Binned(bins, bins.codes(inputs, context.n_threads), used, rules)
        if not (families := self._families()):
            return self._fitter(inputs, context, table)

        def with_derived(problems: Sequence[LeastSquares]) -> Fitter:
            # Trees that differ in nothing but their shape share what they derive.
            given = self.features, self.monotone, self.interactions, max_bins, families
            key = joblib.hash((given, [(p.residual, p.weight) for p in problems]))
            wider = inputs.once(key, lambda _: self._widened(table, inputs, context, problems))
            return self._fitter(inputs, context, wider)

        return LateFitter(with_derived)

    def _widened(
        self, table: Binned, inputs: Inputs, context: Context, problems: Sequence[LeastSquares]
    ) -> Binned:
        """The table with derived columns, which obey the constraints on those that they read."""
        encoding, rules, families = inputs.encoding, table.rules, self._families()
        is_free = np.zeros(encoding.n_features, bool)
        is_free[rules.source[table.used]] = rules.monotone[table.used] == 0
        groups = rules.groups[:, rules.source.searchsorted(np.arange(encoding.n_features))]

        def may_pair(a: int, b: int) -> bool:
            may_meet = a == b or self.interactions is None or (groups[:, a] & groups[:, b]).any()
            return bool(is_free[a] and is_free[b] and may_meet)

        if "levels" in families:
            is_replaced = np.isin(rules.source[table.used], many_levelled(encoding))
            table = table._replace(used=table.used[~is_replaced])

        def pilot(rows: np.ndarray, columns: list[np.ndarray]) -> Fitter:
            small = Tree(5, min_samples_leaf=5, l2=10.0, max_thresholds=3)
            sample = table.sample(rows).with_columns(columns, _PILOT_BINS, context.n_threads)
            return small._fitter(inputs.take(rows), context, sample)

        deriver = Deriver(inputs, context.groups, problems, table.used, may_pair, pilot)
        formulas, columns = deriver.choose(families)
        if not formulas:
            return table
        wider = table.with_columns(columns, self.max_bins, context.n_threads)
        wider = wider.named(Derived(encoding, tuple(formulas)), groups)
        inputs.once(wider.bins, lambda _: wider.codes)  # the training rows stay blind to themselves
        return wider

    def _fitter(self, inputs: Inputs, context: Context, table: Binned) -> TreeFitter:
        bins, used, cluster = table.bins, table.used, context.cluster
        rules = Rules(*(rule.take(used, axis=-1) for rule in table.rules))
        n_cells = len(inputs) * len(used)
        min_rows, repeats, n_counted = self._leaf_size(inputs, context)
        settings = self._limits(n_counted, min_rows, len(used))
        settings["limits_branches"] = self.interactions is not None
        settings["is_shared"] = cluster.is_shared
        settings["n_threads"] = context.n_threads if n_cells >= _FEWEST_CELLS_FOR_THREADS else 1
        l2 = check_number("l2", self.l2, zero=True)

        def lay_out(_: Inputs) -> Columns:
            codes = take_columns(table.codes, used)
            return Columns(codes, bins.n_codes[used], bins.zero_codes[used], context.n_threads)

        columns = inputs.once((bins, used.tobytes()), lay_out)
        grower = Grower(allocate(columns, repeats, rules, settings), columns, l2, cluster)
        settings["feature_per_level"] = bool(self.feature_per_level)
        needs_noise = bool(l2 and rules.categorical.any())
        is_stump = settings["max_leaves"][0] == 2 and not needs_noise
        is_stump &= len(inputs) > settings["small_rows"][0]
        kind = VectorFitter if self.vector_leaves else StumpFitter if is_stump else TreeFitter
        return kind(bins, used, grower, inputs.weight, needs_noise)

    def _families(self) -> tuple[str, ...]:
        given = [self.derive] if isinstance(self.derive, str) else self.derive
        if not isinstance(given, Collection):
            raise ValueError(f"derive must be a list with any of {list(FAMILIES)}, not {given!r}.")
        return tuple(sorted(check_choice("Each entry of derive", x, FAMILIES) for x in given))

    def _leaf_size(self, inputs: Inputs, context: Context) -> tuple[int, np.ndarray, int]:
        """The fewest rows in a leaf, how many each row counts as, and their total."""
        n_rows, total, repeats = len(inputs), context.cluster.sum, np.empty(0, np.uint8)
        if self.min_samples_leaf != "auto":
            return check_whole("min_samples_leaf", self.min_samples_leaf, 1), repeats, total(n_rows)
        n_counted = n_repeated = total(n_rows)
        if inputs.weight is not None:
            whole = np.maximum(1, inputs.weight.round())
            repeats = np.minimum(whole, _AUTO_LEAF).astype(np.uint8)  # more would change nothing
            n_counted, n_repeated = total(int(repeats.sum())), total(whole.sum())
        return int(np.clip(n_repeated // 40, 1, _AUTO_LEAF)), repeats, n_counted

    def _limits(self, n_rows: int, min_rows: int, n_features: int) -> np.ndarray:
        if n_rows > MAX_ROWS:
            raise ValueError(f"Trees take at most {MAX_ROWS:,} rows, not {n_rows:,}. Sample them.")
        depth = self.max_depth
        if depth == "auto":
            depth = 6 if self.max_leaves is None else None
        depth = MAX_LEAVES if depth is None else check_whole("max_depth", depth, 1)
        possible = max(2, min(2 ** min(depth, 40), n_rows // min_rows))
        leaves = possible
        if self.max_leaves is not None:
            leaves = min(possible, check_whole("max_leaves", self.max_leaves, 2, MAX_LEAVES))
        if leaves > MAX_LEAVES:
            raise ValueError(
                f"A tree may have {MAX_LEAVES:,} leaves, but these limits allow {leaves:,}. "
                "Set max_leaves, lower max_depth or raise min_samples_leaf."
            )
        if isinstance(self.max_features, Integral):
            drawn = check_whole("max_features", self.max_features, 1)
        else:
            drawn = round(check_number("max_features", self.max_features, high=1) * n_features)

        settings = np.zeros(1, SETTINGS)
        settings["max_depth"], settings["max_leaves"] = min(depth, leaves), leaves
        settings["min_rows"], settings["max_features"] = min_rows, max(1, drawn)
        settings["best_first"], settings["count_bits"] = leaves < possible, int(n_rows).bit_length()
        if self.max_thresholds is not None:
            settings["max_thresholds"] = check_whole("max_thresholds", self.max_thresholds, 1, 255)
        return settings

    def _trends(self, encoding: Encoding) -> np.ndarray:
        given = self.monotone
        trends = [0] * encoding.n_features
        if isinstance(given, Mapping):
            places = positions("monotone", list(given), encoding)
            for place, trend in zip(places, given.values(), strict=True):
                trends[place] = trend
        elif given is not None:
            trends = list(given) if np.ndim(given) == 1 else []
        if len(trends) != encoding.n_features or not set(trends) <= {-1, 0, 1}:
            raise ValueError(
                f"monotone needs −1, 0 or +1 for each of the {encoding.n_features} features, "
                f"not {given!r}."
            )
        monotone = np.array(trends, np.int64)[encoding.ordinal_source]
        if self.vector_leaves and monotone.any():
            raise ValueError("monotone needs a tree for each output. Use vector_leaves=False.")
        if monotone[encoding.categorical].any():
            raise ValueError(
                "monotone constrains a categorical column, whose values have no order. "
                "Make it an ordered categorical or a number."
            )
        return monotone

    def _groups(self, encoding: Encoding) -> np.ndarray:
        """For each list of `interactions`, which ordinal columns are in it."""
        given, source = self.interactions, encoding.ordinal_source
        if given is not None and (isinstance(given, str) or not isinstance(given, Collection)):
            raise ValueError(f"interactions must be lists of features in a list, not {given!r}.")
        groups = [
            np.isin(source, positions("Each entry of interactions", group, encoding))
            for group in (() if given is None else given)
        ]
        return np.array(groups, bool).reshape(-1, len(source))


class Stump(_TreeLearner):
    """One split, unregularised: `Tree(max_depth=1, min_samples_leaf=1, l2=0)`."""

    def __init__(
        self, max_bins: int = MAX_BINS, monotone: Monotone = None, features: Features | None = None
    ) -> None:
        self.max_bins = max_bins
        self.monotone = monotone
        self.features = features

    def prepare(self, inputs: Inputs, context: Context) -> Fitter:
        tree = Tree(1, min_samples_leaf=1, l2=0.0, max_bins=self.max_bins, monotone=self.monotone)
        return tree.set_params(features=self.features).prepare(inputs, context)


def _learn_bins(max_bins: int, context: Context, inputs: Inputs) -> Bins:
    table = inputs["ordinal"], inputs.weight, inputs.encoding.categorical
    return Bins.of(learn_edges(*table, max_bins, context.cluster, context.n_threads))
