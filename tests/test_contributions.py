"""SHAP values, against the definition."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fgboost as fg
from fgboost.trees.forest import right_codes

R = fg.BoostingRegressor


def brute_force(model, X, weight, rows):
    """A column that is left out sends a row both ways, in proportion to the training weight."""
    encoding, n_columns = model.encoding_, X.shape[1]
    subsets = [s for k in range(n_columns + 1) for s in combinations(range(n_columns), k)]
    worth = {subset: np.full(len(rows), model.init_) for subset in subsets}
    for term in model.ensemble_.terms:
        tree = term.model
        codes, sides = tree.bins.encode(encoding.ordinal(X)), right_codes(tree.nodes)

        def expected(node, reaches, known, tree=tree, codes=codes, sides=sides):
            left, feature = tree.nodes["left"][node], tree.nodes["feature"][node]
            if not left:
                return tree.values[node]
            right = sides[node, codes[:, feature]]
            share = weight[reaches & right].sum() / weight[reaches].sum()
            share = right[rows] if encoding.ordinal_source[feature] in known else share
            below = (
                expected(left, reaches & ~right, known),
                expected(left + 1, reaches & right, known),
            )
            return (1 - share) * below[0] + share * below[1]

        for subset in subsets:
            worth[subset] += term.scale * expected(0, np.ones(len(X), bool), subset)
    values = np.zeros((n_columns, len(rows)))
    for subset in subsets:
        for j in set(range(n_columns)) - set(subset):
            gain = worth[tuple(sorted((*subset, j)))] - worth[subset]
            values[j] += gain / n_columns / math.comb(n_columns - 1, len(subset))
    return np.vstack([values, worth[()]]).T


@pytest.fixture
def frame(rng):
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=list("abc"))
    level = rng.integers(300, size=1500)  # more than one ordinal column holds
    y = rng.poisson(np.exp(np.sin(2 * X.a) + X.b * X.c / 3 + level % 2))
    return X.assign(b=X.b.mask(X.c > 1), d=pd.Categorical(level)), y


@pytest.mark.parametrize(
    ("loss", "learner", "is_weighted", "subsample"),
    [
        ("mse", fg.Tree(6, l2=0), False, 1),
        ("poisson", fg.Tree(4), True, 1),
        ("absolute", fg.Tree(max_leaves=12), False, 0.6),
        ("mse", fg.Stump(), True, 1),
    ],
)
def test_they_are_the_shapley_values(frame, rng, loss, learner, is_weighted, subsample):
    X, y = frame
    weight, rows = rng.uniform(0.2, 30, len(y)) if is_weighted else np.ones(len(y)), np.arange(140)
    model = R(loss, learner, 3, 0.5, subsample=subsample).fit(X, y, weight if is_weighted else None)
    found = model.predict_contributions(X[:140])
    np.testing.assert_allclose(found, brute_force(model, X, weight, rows), 0, 1e-11)


@pytest.mark.parametrize(
    "model",
    [
        R("gaussian", fg.PerOutput("spline", "linear"), 8),
        R(learner="stump", n_estimators=20),
        fg.DescentRegressor("poisson", n_steps=5),
    ],
)
def test_an_additive_models_are_its_centred_terms(model, frame, rng, tmp_path):
    (X, y), weight = frame, rng.uniform(0.5, 2, 1500)
    model.fit(X, y, weight).save(tmp_path / "model")
    found, raw = fg.load(tmp_path / "model").predict_contributions(X), model.predict_raw(X)
    for j, name in enumerate(X):
        term = raw - model.predict_raw(X.assign(**{name: X[name].iloc[[0] * 1500].array}))
        np.testing.assert_allclose(found[:, j], term - np.average(term, 0, weight), 0, 1e-9)
    np.testing.assert_allclose(found.sum(axis=1), raw, 0, 1e-9)


@pytest.mark.parametrize(
    "model",
    [
        R(
            learner=fg.Tree(None, min_samples_leaf=1, derive=["levels", "arithmetic"]),
            n_estimators=4,
        ),
        fg.BoostingClassifier(
            learner=fg.Average(fg.Tree(vector_leaves=True), "tree"), n_estimators=6
        ),
        fg.BlendRegressor(members=[R(n_estimators=3), R(learner="linear", n_estimators=3)]),
        R(learner=fg.Tree(min_samples_leaf=1000), n_estimators=2),
    ],
)
def test_they_add_up_to_the_raw_prediction(model, frame):
    X, y = frame
    found = model.fit(X, y.clip(0, 4)).predict_contributions(X[:200])
    assert found.shape[:2] == (200, 5)
    np.testing.assert_allclose(found.sum(axis=1), model.predict_raw(X[:200]), 0, 1e-9)


def test_a_derived_column_is_shared_equally(rng):
    X = rng.uniform(1, 2, (500, 3))
    model = R("mse", fg.Tree(1, derive=["arithmetic"]), 1, 1).fit(X, X[:, 0] - X[:, 2] > 0)
    half = (model.predict(X) - model.predict(X).mean()) / 2
    np.testing.assert_allclose(model.predict_contributions(X)[:, :3].T, [half, 0 * half, half])


def test_sparse_rows_and_an_offset(rng):
    X = sparse.random_array((400, 30), density=0.1, format="csr", rng=rng)
    model = R(n_estimators=5).fit(X, X[:, :3].sum(axis=1), offset=(offset := rng.normal(size=400)))
    found = model.predict_contributions(X, offset=offset)
    assert np.array_equal(found, model.predict_contributions(X.toarray(), offset=offset))
    np.testing.assert_allclose(found.sum(axis=1), model.predict_raw(X, offset=offset))
