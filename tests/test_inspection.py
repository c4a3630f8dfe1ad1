import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import brentq
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from statsmodels.discrete.discrete_model import MNLogit

import fgboost as fg


@pytest.mark.parametrize(
    "learner, depth",
    [
        ("stump", 1),
        (fg.Tree(2, min_samples_leaf=1, l2=0), 2),
        (DecisionTreeRegressor(max_depth=2), 2),
    ],
)
def test_tree_importances_match_scikit_learn(table, learner, depth):
    X, y = table[0].round(1), table[1]  # few enough values for exact splits
    model = fg.BoostingRegressor("mse", learner, 10).fit(X, y)
    oracle = GradientBoostingRegressor(n_estimators=10, max_depth=depth, random_state=0).fit(X, y)
    assert_allclose(model.feature_importances_, oracle.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("learner", ["linear", "componentwise", "spline", "stump", "tree"])
def test_importances_are_shares_of_explained_variance_by_input_column(learner):
    row = np.arange(300)  # a full factorial design, so the columns' shares are independent
    X = pd.DataFrame(
        {"big": 1e6 * (row % 2), "idle": row % 5, "city": np.array(["a", "b", "c"])[row % 3]}
    )
    effects = 3.0 * (row % 2), 0 * row, np.array([0, 1, 4])[row % 3]
    model = fg.BoostingRegressor("mse", learner, 100, 0.3).fit(X, sum(effects))
    variances = np.var(effects, axis=1)
    tolerance = 0.12 if learner == "linear" else 0.01  # the dummies of one column are correlated
    assert_allclose(model.feature_importances_, variances / variances.sum(), atol=tolerance)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_a_model_that_learnt_nothing_has_no_importances(table):
    for model in (
        fg.BoostingRegressor(n_estimators=0).fit(*table),
        fg.BoostingRegressor(n_estimators=3).fit(0 * table[0], table[1]),
    ):
        assert model.feature_importances_.tolist() == [0, 0, 0, 0]


def test_coefficients_match_the_direct_fits(table):
    X, y = table[0] * [1, 10, 100, 1] + 5, table[1]
    for target in (y, np.column_stack([y, y**2])):
        model = fg.BoostingRegressor("mse", "linear", 1, 1.0).fit(X, target)
        oracle = LinearRegression().fit(X, target)
        assert_allclose(model.coef_, oracle.coef_)
        assert_allclose(model.intercept_, oracle.intercept_)
    X, labels = table[0], np.digitize(y, [-1, 1])
    model = fg.BoostingClassifier("auto", "linear", 100, 1.0).fit(X, labels)
    oracle = MNLogit(labels, np.column_stack([X, np.ones(300)])).fit(disp=False)
    assert_allclose(model.coef_[1:] - model.coef_[0], oracle.params[:-1].T, atol=1e-4)
    assert_allclose(X @ model.coef_.T + model.intercept_, model.predict_raw(X), atol=1e-10)


@pytest.mark.parametrize(
    "learner, present",
    [
        ("tree", {"feature_importances_"}),
        ("stump", {"feature_importances_", "feature_tables_"}),
        ("componentwise", {"feature_importances_", "coef_", "intercept_"}),
        ("spline", {"feature_importances_"}),
        (KNeighborsRegressor(), set()),
    ],
)
def test_an_attribute_exists_only_where_it_has_a_meaning(table, learner, present):
    names = ("feature_importances_", "feature_tables_", "coef_", "intercept_")
    model = fg.BoostingRegressor("mse", learner, 2)
    assert not any(hasattr(model, name) for name in names)
    model.fit(*table)
    assert {name for name in names if hasattr(model, name)} == present


def test_a_table_lists_the_cuts_that_are_used():
    x, y = np.arange(1, 9)[:, None], [20, 25, 35, 45, 60, 80, 85, 90]
    (table,) = fg.BoostingRegressor("mse", "stump", 5, 0.5).fit(x, y).feature_tables_.values()
    assert [interval.right for interval in table.index[:-1]] == [2.5, 3.5, 4.5, 5.5, 6.5, np.inf]
    assert_allclose(55 + table[0][:-1], [25.53, 35.65, 41.09, 64.84, 79.34, 84.00], atol=0.005)


@pytest.mark.parametrize("loss", ["mse", "gaussian", "softmax"])
def test_looking_rows_up_in_the_tables_gives_the_prediction(rng, loss):
    parts = rng.integers(5, size=(7, 300))
    X = pd.DataFrame(
        {
            "x": np.where(parts[0] == 4, np.nan, parts[0]),
            "city": np.array(["Oslo", "Bern", "Lima", "Pune", None])[parts[1]],
            "size": pd.Categorical.from_codes(parts[2], list("EDCBA"), ordered=True),
            "day": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(parts[3], "D"),
            "instant": pd.to_datetime(1_700_000_000 * 10**9 + 7 * parts[4]),
            "wait": pd.to_timedelta(parts[5], "h"),
            "gap": np.where(parts[6] > 2, np.nan, 1.0),
            "idle": 1.0,
        }
    )
    y = parts.sum(axis=0) + rng.normal(size=300)
    if loss == "softmax":
        model = fg.BoostingClassifier(loss, "stump", 40, 0.5).fit(X, np.digitize(y, [12, 16]))
    else:
        model = fg.BoostingRegressor(loss, "stump", 40, 0.5).fit(X, y)
    tables = model.feature_tables_
    assert list(tables) == list(X.columns[:-1])
    total = model.init_
    for name, table in tables.items():
        known, rows = X[name].notna().to_numpy(), np.full(300, -1)
        rows[known] = table.index[:-1].get_indexer(X[name][known])
        assert (rows[known] >= 0).all() and pd.isna(table.index[-1])
        total = total + table.to_numpy()[rows]
    assert_allclose(total.squeeze(), model.predict_raw(X), atol=1e-10)


def test_a_table_holds_its_own_stumps_and_levels_beyond_one_byte():
    shop = np.arange(1200) % 300
    X = pd.DataFrame({"x": np.arange(1200) // 600, "shop": [f"shop {n}" for n in shop]})
    y = 10.0 * X["x"] + (shop % 2 - 0.5)
    tables = fg.BoostingRegressor("mse", "stump", 100, 1.0).fit(X, y).feature_tables_
    assert_allclose(tables["x"][0][:2], [-5, 5], atol=1e-6)
    assert_allclose(tables["shop"][0][X["shop"]], shop % 2 - 0.5, atol=1e-6)


@pytest.mark.parametrize("decimals", [1, 9], ids=["few values", "many values"])
def test_a_spline_round_is_a_p_spline_with_the_stated_degrees_of_freedom(table, rng, decimals):
    x, y, weight = table[0][:, 0].round(decimals), table[1], rng.uniform(1, 2, 300)
    knots = x.min() + np.arange(-3, 13) * np.ptp(x) / 9
    B = BSpline.design_matrix(x, knots, 3, extrapolate=True).toarray()
    D = np.diff(np.eye(12), 2, axis=0)

    def hat(penalty):
        return B @ np.linalg.solve(B.T * weight @ B + penalty * D.T @ D, B.T * weight)

    smoother = hat(brentq(lambda penalty: np.trace(hat(penalty)) - 5, 1e-3, 1e6))
    model = fg.BoostingRegressor("mse", fg.Spline(8, 5), 1, 1.0, step="constant")
    assert_allclose(model.fit(x[:, None], y, weight).predict(x[:, None]), smoother @ y, atol=1e-7)
