"""The tree learner against a naive grower and scikit-learn, and at its edges."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import fgboost as fg
from fgboost.core.cluster import Cluster
from fgboost.trees.columns import Columns
from fgboost.trees.forest import right_codes
from fgboost.trees.grower import Grower
from fgboost.trees.workspace import MAX_ROWS, SETTINGS, Rules, allocate


def one_tree(X, y, weight=None, **settings):
    return fg.BoostingRegressor("mse", fg.Tree(**settings), 1, 1).fit(X, y, weight)


def naive_tree(X, target, weight, depth, fewest, l2):
    """Try every threshold, with missing values on each side."""

    def score(rows):
        return (weight[rows] @ target[rows]) ** 2 / (weight[rows].sum() + l2)

    lefts = [
        (column <= threshold) | (np.isnan(column) & missing_left)
        for column in X.T
        for missing_left in (True, False)
        for threshold in [-np.inf, *np.unique(column[~np.isnan(column)])]
    ]
    lefts = [left for left in lefts if fewest <= left.sum() <= len(X) - fewest] * bool(depth)
    left = max(lefts, key=lambda left: score(left) + score(~left), default=None)
    if left is None or score(left) + score(~left) <= score(slice(None)):
        return np.full(len(X), weight @ target / (weight.sum() + l2))
    fitted = np.empty(len(X))
    for side in (left, ~left):
        fitted[side] = naive_tree(X[side], target[side], weight[side], depth - 1, fewest, l2)
    return fitted


@pytest.mark.parametrize("seed", range(12))
def test_a_tree_matches_the_naive_grower(seed):
    rng = np.random.default_rng(seed)
    n_features, depth, fewest = rng.choice([1, 3, 7, 35]), rng.integers(1, 9), rng.integers(1, 8)
    X = rng.integers(12, size=(300, n_features)).astype(float)
    y = np.sin(X[:, 0]) * X[:, -1] + rng.normal(size=300)
    X[rng.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    weight, l2 = rng.uniform(1, 3, 300), seed % 3
    model = one_tree(X, y, weight, max_depth=depth, min_samples_leaf=fewest, l2=l2)
    expected = model.init_ + naive_tree(X, y - model.init_, weight, depth, fewest, l2)
    assert_allclose(model.predict(X), expected, atol=1e-9)


@pytest.mark.parametrize(("depth", "leaves"), [(4, None), (None, 13), (3, 6), (12, None)])
@pytest.mark.parametrize("classify", [False, True])
def test_boosted_trees_match_scikit_learn_on_binned_data(rng, depth, leaves, classify):
    X = rng.integers(100, size=(12_000, 5)).astype(float)
    y = np.sin(X[:, 0] / 9) + X[:, 1] * X[:, 2] / 3000 + rng.normal(size=len(X))
    shared = {"max_depth": depth, "min_samples_leaf": 20}
    ours, theirs = fg.BoostingRegressor, HistGradientBoostingRegressor
    if classify:
        ours, theirs, y = fg.BoostingClassifier, HistGradientBoostingClassifier, y > 1
    ours = ours(learner=fg.Tree(max_leaves=leaves, l2=0, **shared), n_estimators=4)
    theirs = theirs(max_iter=4, max_leaf_nodes=leaves, early_stopping=False, **shared)
    weight = rng.uniform(1, 2, len(X))  # without it, two classes give exact ties
    ours.fit(X, y, weight)
    theirs.fit(X, y, weight)
    expected = theirs.decision_function(X) if classify else theirs.predict(X)
    assert_allclose(ours.predict_raw(X), expected, atol=1e-5)


def test_a_categorical_split_is_the_best_subset(rng):
    level = np.repeat(np.arange(6), 50)
    y = rng.normal(size=6)[level] + rng.normal(size=300)
    X = pd.DataFrame({"level": np.array(list("abcdef"))[level]})
    subsets = [np.isin(level, left) for size in (1, 2, 3) for left in combinations(range(6), size)]
    best = min(y[left].var() * left.sum() + y[~left].var() * (~left).sum() for left in subsets)
    model = fg.BoostingRegressor("mse", "stump", 1, 1).fit(X, y)
    assert ((model.predict(X) - y) ** 2).sum() == pytest.approx(best)


def test_one_stump_learns_missingness_exactly(table):
    X = np.where(table[0] > 0.5, np.nan, table[0])
    y = np.isnan(X[:, 2])
    assert_allclose(fg.BoostingRegressor("mse", "stump", 1, 1).fit(X, y).predict(X), y, atol=1e-12)


@pytest.mark.parametrize("majority", [0, 1])
def test_an_unexpected_missing_value_follows_the_majority(majority):
    x = np.repeat([majority, 1.0 - majority], [200, 100])
    model = one_tree(x[:, None], x, max_depth=2, l2=0)
    for count in (1, 100):
        assert_allclose(model.predict(np.full((count, 1), np.nan)), majority, atol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nextafter(1.0, 2)],
        np.array([1.0, np.nextafter(np.float32(1), 2)], np.float32),
        [2**24, 2**24 + 1],
        [2**62, 2**62 + 1],
        [1e308, 1.7e308],
        [-np.inf, 0],
        [0, np.inf],
        [-np.inf, np.inf],
    ],
)
def test_neighbouring_values_are_never_merged(values, tmp_path):
    X, y = np.repeat(values, 150)[:, None], np.repeat([0.0, 1.0], 150)
    one_tree(X, y, l2=0).save(tmp_path / "model")
    assert_allclose(fg.load(tmp_path / "model").predict(X), y, atol=1e-12)


def test_a_rare_value_in_a_long_column_gets_its_own_bin():
    x = np.zeros(400_000)
    x[:200] = np.arange(200)
    assert_allclose(
        one_tree(x[:, None], x, max_depth=12, min_samples_leaf=1, l2=0).predict(x[:200, None]),
        x[:200],
        atol=1e-6,
    )


@pytest.mark.parametrize("loss", ["mse", "logistic", fg.get_loss("quantile", q=0.9)])
@pytest.mark.parametrize("step", ["auto", "leaf"])
def test_monotone_constraints_hold_after_the_leaf_refit(table, rng, loss, step):
    X, y = table[0], table[1] > 0 if loss == "logistic" else table[1]
    model = fg.BoostingRegressor(loss, fg.Tree(monotone=[1, -1, 0, 0]), 30, 0.5, step=step).fit(
        X, y
    )
    assert model.train_loss_[-1] < 0.7 * model.train_loss_[0]
    for feature, trend in ((0, 1), (1, -1)):
        grid = np.repeat(rng.normal(size=(40, 4)), 100, axis=0)
        grid[:, feature] = np.tile(np.linspace(-3, 3, 100), 40)
        assert (trend * np.diff(model.predict(grid).reshape(40, 100)) >= -1e-12).all()


@pytest.mark.parametrize("step", ["auto", "leaf"])
def test_monotone_stumps_match_scikit_learn(rng, step):
    X = rng.integers(50, size=(3000, 3)).astype(float)
    y = X[:, 0] / 20 + np.sin(X[:, 0] / 4) - X[:, 1] * X[:, 2] / 1000 + rng.normal(size=3000)
    shared = {"max_depth": 1, "min_samples_leaf": 1}
    ours = fg.BoostingRegressor("mse", fg.Stump(monotone=[1, -1, 0]), 10, 0.3, step=step)
    theirs = HistGradientBoostingRegressor(
        learning_rate=0.3, max_iter=10, monotonic_cst=[1, -1, 0], **shared
    )
    assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("depth", [1, 3, 11])
def test_prediction_agrees_with_training_in_every_layout(rng, depth):
    X = rng.normal(size=(5000, 4))
    X[rng.random(X.shape) < 0.1] = np.nan
    frame = pd.DataFrame(X).assign(kind=pd.Categorical(rng.integers(30, size=5000)))
    y = np.nansum(X, axis=1) + frame["kind"].astype(int) % 3 + rng.normal(size=5000)
    for table in (frame, X, np.asfortranarray(X), X[:, ::-1].astype(np.float32)):
        booster = fg.Booster("pseudo_huber", fg.Tree(depth), subsample=0.7)
        state = booster.init(table, y)
        for _ in range(5):
            state, _ = booster.step(state)
        assert_allclose(state.predict(table), state.pred)
        assert_allclose(state.predict(table[:7]), state.pred[:7])


def test_feature_sampling_draws_per_split(table):
    X, y = table[0], table[0][:, 0]
    model = fg.BoostingRegressor("mse", fg.Tree(2, max_features=1), 200, 0.001).fit(X, y)
    roots = np.bincount([term.model.feature for term in model.ensemble_.terms])
    assert_allclose(roots, 50, atol=20)


def test_feature_per_level_picks_the_feature_that_gains_most_over_the_level(rng):
    X = rng.integers(2, size=(2000, 3)).astype(float)
    y = 10 * X[:, 0] + np.where(X[:, 0], X[:, 1], 2 * X[:, 2])
    assert_allclose(one_tree(X, y, max_depth=2, l2=0).predict(X), y, atol=1e-9)
    expected = pd.Series(y).groupby([X[:, 0], X[:, 2]]).transform("mean")
    assert_allclose(
        one_tree(X, y, max_depth=2, l2=0, feature_per_level=True).predict(X), expected, atol=1e-9
    )


def test_row_sampling_fits_on_the_sampled_share(table):
    model = fg.BoostingRegressor("mse", "tree", 50, subsample=0.3).fit(*table)
    sizes = [term.model.nodes["weight"][0] for term in model.ensemble_.terms]
    assert np.mean(sizes) == pytest.approx(90, abs=4) and np.std(sizes) > 3


def test_the_model_depends_on_the_seed_but_not_on_threads(rng):
    X = rng.normal(size=(30_000, 40))
    y = X[:, 0] * X[:, 1] + rng.normal(size=len(X)) > 0

    def fit(n_jobs, seed=0):
        tree = fg.Tree(8, max_features=0.5, max_thresholds=3)
        model = fg.BoostingClassifier(
            "logistic", tree, 5, subsample=0.8, n_jobs=n_jobs, random_state=seed
        )
        return model.fit(X, y).predict_raw(X)

    alone = fit(1)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fit, [None, 2, -1, 2]):
            assert_array_equal(result, alone)
    assert not np.allclose(fit(2, seed=1), alone)


@pytest.mark.parametrize("memory", [2**27, 1])
def test_stumps_from_sums_equal_stumps_from_rows(rng, monkeypatch, memory):
    monkeypatch.setattr("fgboost.trees.stump_sums._MEMORY", memory)
    X = pd.DataFrame(rng.normal(size=(20_000, 35))).mask(rng.random((20_000, 35)) < 0.1)
    y, weight = (
        X[0].fillna(2) ** 2 + X[34].fillna(0) + rng.normal(size=len(X)),
        rng.uniform(1, 2, len(X)),
    )
    X["kind"] = pd.Categorical(np.round(y + 5 * rng.normal(size=len(X))) % 9)
    fast, slow = (
        fg.BoostingRegressor("mse", "stump", 80, step=step).fit(X, y, weight)
        for step in ("auto", "leaf")
    )
    assert_allclose(fast.predict(X), slow.predict(X), atol=1e-6)
    assert_allclose(fast.train_loss_, slow.train_loss_, rtol=1e-7)


class Copies(Cluster):
    """As if many workers held the same rows. They round alike, which adds to the noise."""

    is_shared = True

    def __init__(self, count):
        self.count = count

    def sum(self, part):
        return part * self.count


def grow_on_copies(group, gradient, hessian, n_rows):
    """Each row's value and leaf hessian, from one leaf per group in a table of `n_rows`."""
    settings, cluster = np.zeros(1, SETTINGS), Copies(n_rows // len(group))
    for name in ("min_rows", "max_features", "n_threads", "is_shared"):
        settings[name] = 1
    settings["max_depth"] = settings["max_leaves"] = 16
    settings["count_bits"] = n_rows.bit_length()
    codes, nothing = (group[:, None] + 1).astype(np.uint8), np.zeros(1, np.int64)
    columns = Columns(codes, np.array([16]), np.ones(1, np.uint8), 1)
    rules = Rules(np.zeros(1, bool), nothing, np.zeros((0, 1), bool), nothing)
    work = allocate(columns, np.empty(0, np.uint8), rules, settings)
    grower = Grower(work, columns, 0.0, cluster)
    grower.set_scales(cluster.sum(np.abs(gradient).sum()), cluster.sum(hessian.sum()), 1.0)
    _, (values, _, hessians), leaf = grower.from_rows(gradient, hessian, None, 0)
    return values[leaf], hessians[leaf] / cluster.count


@pytest.mark.parametrize("n_rows", [2**22, 2**24, 2**27, MAX_ROWS])
@pytest.mark.parametrize("spread", [0, 1])
def test_newton_steps_for_a_rare_class_are_unbiased_in_the_largest_tables(rng, n_rows, spread):
    group = rng.integers(5, size=2**21)
    p = np.array([1e-4, 3e-4, 1e-3, 1e-2, 3e-2])[group] * rng.lognormal(0, spread / 2, len(group))
    gradient, hessian = p * (group + 1), p * (1 - p)
    values, _ = grow_on_copies(group, gradient, hessian, n_rows)
    expected = np.bincount(group, gradient) / np.bincount(group, hessian)
    assert np.abs(values / expected[group] - 1).max() < 0.06  # four standard errors at most


def test_stumps_from_sums_round_as_stumps_from_rows_do(table, rng, monkeypatch):
    weight, fine = rng.uniform(1, 2, 300), fg.BoostingRegressor("mse", "stump", 20)
    expected = fine.fit(*table, weight).predict(table[0])
    monkeypatch.setattr("fgboost.trees.grower._FINE_COUNT_BITS", 0)
    for step in ("auto", "leaf"):
        coarse = fg.BoostingRegressor("mse", "stump", 20, step=step).fit(*table, weight)
        assert_allclose(coarse.predict(table[0]), expected, atol=1e-6)


def test_a_leaf_whose_hessians_all_round_to_zero_takes_a_cautious_step():
    group = (np.arange(1024) < 4).astype(int)
    gradient, hessian = np.where(group, 1.0, -0.01), np.where(group, 1e-12, 1.0)
    values, hessians = grow_on_copies(group, gradient, hessian, MAX_ROWS)
    assert 0 < values[0] < 1e12 and hessians[0] > 0


def test_copying_only_some_columns_changes_nothing(table, monkeypatch):
    usual = fg.BoostingRegressor(n_estimators=10).fit(*table).predict(table[0])
    monkeypatch.setattr("fgboost.trees.columns._MOST_BYTES", 0)
    assert (fg.BoostingRegressor(n_estimators=10).fit(*table).predict(table[0]) == usual).all()


def test_many_outputs_give_the_same_model_on_any_number_of_threads(rng):
    X = rng.normal(size=(8000, 4))
    y = (3 * X[:, 0] + X[:, 1]).astype(int) % 9
    one, two = (fg.BoostingClassifier(n_estimators=3, n_jobs=n).fit(X, y) for n in (1, 2))
    assert (one.predict_raw(X) == two.predict_raw(X)).all()


def test_stumps_collapse_to_one_table_per_feature(table):
    X = pd.DataFrame({"size": table[0][:, 0], "kind": np.where(table[0][:, 3] > 0, "p", "q")})
    model = fg.BoostingRegressor("mse", "stump", 60).fit(X, table[1])
    size, kind = model.feature_tables_["size"], model.feature_tables_["kind"]
    looked_up = size.loc[X["size"], 0].to_numpy() + kind.loc[X["kind"], 0].to_numpy()
    assert_allclose(model.init_ + looked_up, model.predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_depth": 0}, "max_depth"),
        ({"max_bins": 256}, "max_bins"),
        ({"max_leaves": 10**6}, "max_leaves"),
        ({"l2": -1}, "l2"),
        ({"max_features": 1.5}, "max_features"),
        ({"monotone": [1]}, "each of the 4 features"),
        ({"monotone": {"age": 1}}, "not a column"),
    ],
)
def test_bad_settings_are_named(table, settings, message):
    with pytest.raises(ValueError, match=message):
        one_tree(*table, **settings)


def test_kernels_work_without_a_writable_cache():
    script = """
import numba.core.caching, numpy
numba.core.caching.CacheImpl._locator_classes = []  # as if no folder could be written
from fgboost.native.arrays import total
assert total.stats.cache_path is None and total(numpy.ones(3)) == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("learner", ["stump", "tree", "linear"])
def test_rounds_of_a_quadratic_loss_do_not_evaluate_it(rng, monkeypatch, learner):
    X, y, booster = rng.normal(size=(500, 3)), rng.normal(size=500), fg.Booster("mse", learner)
    state = booster.init(X, y)
    start = state.loss
    monkeypatch.delattr("fgboost.objective.Objective.per_row")
    for _ in range(5):
        state, _ = booster.step(state)
    assert state.loss < start


@pytest.mark.parametrize("n_rows", [1, 48, 49, 513, 3000])
def test_predictions_match_a_naive_walk_down_the_tree(rng, n_rows):
    X = rng.normal(size=(6000, 4))
    X[:, 3] = rng.integers(40, size=6000)
    X[rng.random(X.shape) < 0.1] = np.nan
    y = np.nansum(np.sin(3 * X), axis=1) + rng.normal(size=6000)
    booster = fg.Booster("mse", fg.Tree(13, min_samples_leaf=1))
    tree = booster.step(booster.init(pd.DataFrame(X).astype({3: "category"}), y))[1].learner
    nodes, right = tree.nodes, right_codes(tree.nodes)
    assert nodes["depth"].max() == 13 and (nodes["threshold"][nodes["left"] > 0] < 0).any()

    def walk(row):
        at = 0
        while nodes["left"][at]:
            value, edges = row[nodes["feature"][at]], tree.bins[nodes["feature"][at]]
            at = nodes["left"][at] + right[at, 0 if np.isnan(value) else (edges < value).sum() + 1]
        return tree.values[at]

    assert_array_equal(tree.predict(X[:n_rows]), [walk(row) for row in X[:n_rows]])


def test_whole_weights_on_a_small_table_equal_repeated_rows(rng):
    X, weight = rng.normal(size=(120, 6)), rng.integers(5, 12, size=120)
    y = X[:, 0] + X[:, 1] * X[:, 2]
    weighted = one_tree(X, y, weight, max_depth=5, max_thresholds=2)
    repeated = one_tree(X.repeat(weight, axis=0), y.repeat(weight), max_depth=5, max_thresholds=2)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-9)
