"""What is additive in an ensemble: its slopes, its features with a shape, and stumps' tables."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..learners.linear import LinearModel
from ..learners.spline import SplineModel
from ..tables import Encoding, Inputs
from ..tables.categories import Categories
from ..tables.quantities import Quantity
from ..trees.forest import TreeModel
from .ensemble import Ensemble, Round, Term


def linear_form(ensemble: Ensemble, encoding: Encoding) -> np.ndarray:
    """For each output, the slopes and then the intercept. NaN where another learner has a part."""
    is_linear = [isinstance(part.model, LinearModel) for part in ensemble.parts]
    if encoding.imputation is None or (is_linear and not any(is_linear)):
        raise AttributeError("coef_ and intercept_ exist for Linear and Componentwise only.")
    table = np.zeros((len(ensemble.start), len(encoding.dense_source) + 1))
    table[:, -1] = ensemble.constant
    for part in ensemble.parts:
        if isinstance(model := part.model, LinearModel):
            table += np.outer(ensemble.axes[part.along], np.append(model.coef, model.intercept))
    for term in () if all(is_linear) else ensemble.terms:
        if not isinstance(term.model, LinearModel):
            is_used = np.isin(encoding.dense_source, _features(term, encoding)[0])
            table[np.ix_(ensemble.axes[term.axis] != 0, np.append(is_used, True))] = np.nan
    return table[0] if len(table) == 1 else table


def feature_roles(
    ensemble: Ensemble, encoding: Encoding, output: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which input columns this output uses, and which of them interact with another."""
    is_used, interacts = np.zeros((2, encoding.n_features), bool)
    for term in ensemble.terms:
        if ensemble.axes[term.axis, output]:
            used, interacting = _features(term, encoding)
            is_used[used] = interacts[interacting] = True
    return is_used, interacts


def _features(term: Term, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """The input columns that a term uses, and those that it lets interact."""
    model, source = term.model, encoding.source(term.view)
    if isinstance(model, LinearModel):
        return source[model.features], source[:0]
    if isinstance(model, SplineModel):
        return source[[model.feature]], source[:0]
    if not isinstance(model, TreeModel):
        return source, source
    left, columns = model.nodes["left"], model.bins.sources(encoding)[:, model.nodes["feature"]]
    parents = np.flatnonzero(left)
    pairs = np.array([np.tile(parents, 2), np.append(left[parents], left[parents] + 1)])
    differ = (left[pairs[1]] > 0) & (columns[:, pairs[0]] != columns[:, pairs[1]]).any(axis=0)
    of_two = parents[columns[0, parents] != columns[1, parents]]
    return columns[:, parents].ravel(), columns[:, np.append(pairs[:, differ], of_two)].ravel()


def stump_tables(ensemble: Ensemble, encoding: Encoding) -> dict[Hashable, pd.DataFrame]:
    source, stumps = encoding.ordinal_source, dict[int | None, list[Term]]()
    cuts: dict[int | None, set[float | None]] = {}
    for term in ensemble.terms:
        stump = term.model
        if not isinstance(stump, TreeModel) or len(stump.nodes) > 3 or stump.bins.derived:
            raise AttributeError("feature_tables_ exists for stumps only, on plain columns.")
        column = None if stump.feature is None else int(source[stump.feature])
        stumps.setdefault(column, []).append(term)
        cuts.setdefault(column, set()).add(stump.threshold)
    # What belongs to no feature goes into the first table.
    level, unsplit, tables = ensemble.constant - ensemble.start, stumps.pop(None, []), {}
    for column in sorted(key for key in stumps if key is not None) or [0]:
        finite = sorted(cut for cut in cuts.get(column, ()) if cut is not None and cut < np.inf)
        index, values = _levels(encoding.coders[column], finite)
        grid = np.full((len(index), len(source)), np.nan)
        grid[:, source == column] = values
        part = Ensemble(level, ensemble.axes, (Round((*stumps.get(column, ()), *unsplit)),))
        effect = part.predict(Inputs.encoded(encoding, {"ordinal": grid}))
        tables[encoding.labels[column]] = pd.DataFrame(effect, index)
        level, unsplit = 0 * level, []
    return tables


def _levels(coder: Categories | Quantity, cuts: list[float]) -> tuple[pd.Index, np.ndarray]:
    """Labels for all that these cuts tell apart in a feature, and an encoded row for each."""
    if isinstance(coder, Categories):
        codes = coder.codes(np.append(range(len(coder.levels)), np.nan))
        return pd.Index([*coder.levels, np.nan]), codes.T
    intervals = pd.IntervalIndex.from_breaks(coder.breaks(np.array(cuts)))
    return intervals.insert(len(intervals), np.nan), np.array([*cuts, np.inf, np.nan])[:, None]
