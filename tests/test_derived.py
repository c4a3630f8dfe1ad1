"""Columns that trees derive: what they are worth, what they may know, and whose they are."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fgboost as fg
from fgboost.files.ensembles import ensemble_from_arrays, ensemble_to_arrays
from fgboost.learners.level_means import Blinds, level_means, shrinkage
from fgboost.tables import Encoding
from fgboost.tables.derived import CALENDAR, FAMILIES, Derived, Formula

ALL = list(FAMILIES)
CONSTRAINTS = "monotone", "interactions", "features"


def fitted(X, y, rounds=40, **settings):
    return fg.BoostingRegressor("mse", fg.Tree(3, **settings), rounds, 0.3).fit(X, y)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def labels(numbers):
    return [f"level {number}" for number in numbers]


@pytest.fixture
def shop(rng):
    n = 1500
    brand, days = rng.integers(300, size=n), rng.integers(900, size=n)
    X = pd.DataFrame(rng.uniform(1, 3, (n, 3)), columns=["price", "size", "noise"]).assign(
        brand=labels(brand),
        town=labels(rng.integers(4, size=n)),
        day=pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D"),
    )
    y = 3 * X.price / X["size"] + rng.normal(size=300)[brand] + 2 * (X.day.dt.day_of_week > 4)
    X.loc[::50, ["size", "brand", "day"]] = None
    return X, y.to_numpy()


@pytest.mark.parametrize("family", ALL)
def test_each_family_finds_what_plain_trees_miss(shop, family):
    X, y = shop
    X = X.drop(columns="brand") if family != "levels" else X
    y = 3 * (X.price / X["size"]).fillna(1).to_numpy() if family == "arithmetic" else y
    plain, derived = (
        rmse(fitted(X[:1000], y[:1000], 15, derive=derive).predict(X[1000:]), y[1000:])
        for derive in ([], [family])
    )
    assert derived < (0.98 if family == "levels" else 0.9) * plain


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_calendar_parts_are_those_of_pandas(rng, unit):
    ticks = pd.to_timedelta(rng.integers(-(10**9), 10**9, 200) * 10**9 + 1000 + (unit == "ns"))
    X = pd.DataFrame({"when": (pd.Timestamp("1980-01-01") + ticks).as_unit(unit)})
    encoding, when = Encoding.learn(X), X.when.dt
    derived = Derived(encoding, tuple(Formula(part, 0, 0) for part in CALENDAR))
    seconds = 3600 * when.hour + 60 * when.minute + when.second
    expected = np.c_[seconds, when.day_of_week, when.day - 1, when.day_of_year - 1]
    assert_array_equal(derived.extend(encoding.ordinal(X))[:, 1:], expected)


@pytest.mark.parametrize("order", ["none", "groups", "time"])
def test_a_training_row_learns_nothing_from_itself_its_group_or_the_future(rng, order):
    level, residual, unit = rng.integers(10, size=400), rng.normal(size=400), np.arange(400) // 4
    blinds = Blinds.of(400, unit if order == "groups" else None, unit if order == "time" else None)
    hidden = {"none": np.arange(400) == 250, "groups": unit == 62, "time": unit >= 62}[order]
    means, before = level_means(level, residual, np.ones(400), 1e-9, blinds)
    _, after = level_means(level, residual + 100 * hidden, np.ones(400), 1e-9, blinds)
    assert before[250] == after[250] != 0 and (before != after).any()
    assert_allclose(means, pd.Series(residual).groupby(level).mean())


def test_shrinkage_is_the_ratio_of_the_two_variances(rng):
    level = rng.integers(2000, size=20_000)
    residual = rng.normal(size=2000)[level] + 2 * rng.normal(size=20_000)
    assert shrinkage(level, residual, np.ones(20_000)) == pytest.approx(4, rel=0.15)


def test_a_level_that_is_a_group_cannot_be_memorised(rng):
    person = rng.integers(200, size=2000)
    X = pd.DataFrame({"person": labels(person)})
    y = rng.normal(size=200)[person]
    model = fg.BoostingRegressor("mse", fg.Tree(3, derive=["levels"]), 10, 0.5)
    assert model.fit(X, y).train_loss_[-1] < 0.05
    assert model.fit(X, y, groups=person).train_loss_[-1] > 0.25


def test_thousands_of_levels_match_a_plain_mean_or_are_warned_of(rng):
    brand, effect = rng.permutation(np.repeat(np.arange(5000), 8)), rng.normal(size=5000)
    X, y = pd.DataFrame({"brand": labels(brand)}), effect[brand] + rng.normal(size=len(brand))
    found = fg.BoostingRegressor().fit(X, y).predict(pd.DataFrame({"brand": labels(range(5000))}))
    assert rmse(found, effect) < rmse(np.bincount(brand, y) / 8, effect)
    with pytest.warns(UserWarning, match="4,064 commonest levels of column 'brand'"):
        fg.BoostingRegressor(n_estimators=1).fit(X, y)


def test_importances_are_of_the_users_columns(shop):
    X, y = shop
    shares = pd.Series(fitted(X, y, derive=ALL).feature_importances_, X.columns)
    assert shares.sum() == pytest.approx(1)
    assert shares[["price", "size", "brand", "day"]].min() > 2 * shares[["noise", "town"]].max()


def test_constraints_hold_and_keep_the_automatic_kinds(rng):
    X = rng.uniform(1, 3, (500, 4))
    y = np.sin(4 * X[:, 0] / X[:, 1]) + X[:, 2] * X[:, 1] + X[:, 3]
    tree = fg.Tree(monotone={0: 1}, interactions=[[0, 1]], features=[0, 1, 2])
    auto = fg.BoostingRegressor(learner=tree).fit(X, y)
    kinds = getattr(auto.learner_, "parts", [auto.learner_])
    assert all(kind.min_samples_leaf != "auto" and kind.monotone == {0: 1} for kind in kinds)
    for model in auto, fitted(X, y, derive=ALL, **{k: vars(tree)[k] for k in CONSTRAINTS}):

        def change(columns, model=model):
            return model.predict(X + 0.4 * np.isin(range(4), columns)) - model.predict(X)

        assert change([0]).min() >= -1e-12 and not change([3]).any()
        assert_allclose(change([1, 2]), change([1]) + change([2]), atol=1e-9)


def test_it_saves_and_a_damaged_formula_is_refused(shop, tmp_path):
    X, y = shop
    learner = fg.Average(fg.Tree(3, derive=ALL), "stump", weights=[2, 1])
    model = fg.BoostingRegressor("gaussian", learner, 10).fit(X, y)
    model.save(tmp_path / "model.fgb")
    for twin in fg.load(tmp_path / "model.fgb"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.predict(X), model.predict(X))
        assert_allclose(twin.feature_importances_, model.feature_importances_)
        assert twin.learner_.weights == [2, 1]
    assert_allclose(model.predict(X[7:8]), model.predict(X)[7:8])
    arrays = ensemble_to_arrays(model.ensemble_)
    for name in "derived.first", "derived.kind", "derived.size", "bins.size":
        with pytest.raises(ValueError, match="not valid"):
            ensemble_from_arrays(arrays | {name: arrays[name] + 1}, 2, model.encoding_)


def test_an_unknown_family_is_refused(table):
    with pytest.raises(ValueError, match="derive"):
        fitted(*table, derive=["ratios"])
