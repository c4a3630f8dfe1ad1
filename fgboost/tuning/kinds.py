"""The kinds of tree that `"auto"` chooses among, and when it may choose."""

import warnings

from sklearn.base import clone

from ..core.checks import is_word
from ..core.cluster import Cluster
from ..learners import LearnerLike, Tree, as_learner
from ..objective.hessians import FEW_OUTPUTS
from ..tables import Encoding, TableLike
from ..tables.categories import MAX_LEVELS, Categories
from ..tables.derived import FAMILIES

_ALL = tuple(FAMILIES)
TREES = (
    Tree(10, min_samples_leaf=1, l2=6.0, max_thresholds=2, feature_per_level=True),
    Tree(10, min_samples_leaf=3, l2=10.0, max_thresholds=1),
    Tree(4, min_samples_leaf=1, l2=1.0, max_thresholds=3, feature_per_level=True),
    Tree(4, min_samples_leaf=1, l2=1.0),  # a sharp step needs the exact threshold
    Tree(1, min_samples_leaf=10, l2=1000.0, max_thresholds=1),  # for targets that are mostly noise
    Tree(10, min_samples_leaf=1, l2=6.0, max_thresholds=2, feature_per_level=True, derive=_ALL),
    Tree(4, min_samples_leaf=3, l2=5.0, max_thresholds=2, derive=_ALL),
)
_MANY_OUTPUTS = 32  # beyond which a tree for each takes too long
_CONSTRAINTS = {"monotone", "interactions", "features"}


def kinds_for(learner: LearnerLike, n_outputs: int = 1, is_wide: bool = False) -> list[Tree]:
    """Empty unless the learner is `"tree"`, or a `Tree` with constraints and no other setting."""
    given = {}
    if type(learner) is Tree:
        usual = Tree().get_params()
        given = {k: v for k, v in learner.get_params().items() if repr(v) != repr(usual[k])}
    is_open = is_word(learner, "tree") or (bool(given) and set(given) <= _CONSTRAINTS)
    # With more columns than rows, a sweep of all thresholds costs many times the table's memory.
    trees = [tree for tree in TREES if tree.max_thresholds or not is_wide]
    if n_outputs > FEW_OUTPUTS and "monotone" not in given:
        trees = _vector_trees(n_outputs) + (trees if n_outputs <= _MANY_OUTPUTS else [])
    return [clone(tree).set_params(**given) for tree in trees] if is_open else []


def _vector_trees(n_outputs: int) -> list[Tree]:
    """The more outputs, the fewer rows speak for each in a leaf, and the more it is shrunk."""
    shared = Tree(min_samples_leaf=3, l2=n_outputs / 3, max_thresholds=2, vector_leaves=True)
    return [clone(shared).set_params(max_depth=depth) for depth in (4, 9)]


def with_levels_for(
    learner: LearnerLike, is_auto: bool, encoding: Encoding, X: TableLike, cluster: Cluster
) -> Encoding:
    """The encoding, with its rare levels if trees may use their means. Warns of a large loss."""
    can = as_learner(learner).abilities
    if not cluster.is_shared and (can.reads_rare_levels or (is_auto and kinds_for(learner))):
        return encoding.with_rare_levels(X)
    for label, coder in zip(encoding.labels, encoding.coders, strict=True):
        is_full = isinstance(coder, Categories) and len(coder.levels) == MAX_LEVELS
        if is_full and "ordinal" in can.views and cluster.rank == 0:
            warnings.warn(
                f"These trees tell apart the {MAX_LEVELS:,} commonest levels of column {label!r}, "
                "and treat any others as missing. Default settings and Tree(derive=['levels']) "
                "use them all, except on a cluster.",
                stacklevel=2,
            )
    return encoding
