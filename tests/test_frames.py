"""Tables as people have them, through every estimator."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

import fgboost as fg

MODELS = {
    **{
        name: fg.BoostingRegressor("mse", name, 60, 0.5)
        for name in ("stump", "tree", "linear", "componentwise", "spline")
    },
    "foreign": fg.BoostingRegressor("mse", DecisionTreeRegressor(max_depth=3), 12, 0.5),
    "descent": fg.DescentRegressor(n_steps=300),
    "mlp": fg.DescentRegressor(model="mlp", n_steps=300),
}
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=300), "b": RNG.choice(["p", "q"], 300)})
Y = (X["a"] + 4 * (X["b"] == "q")).to_numpy()


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param])


def error(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


def test_columns_are_matched_by_name(model):  # B20
    expected = model.fit(X, Y).predict(X)
    assert error(expected, Y) < 0.2
    assert_array_equal(model.predict(X[["b", "a"]].assign(extra=1)), expected)
    assert_array_equal(model.predict(pl.DataFrame(X[["b", "a"]].to_dict("list"))), expected)
    assert model.predict(X[:0]).shape == (0,)
    with pytest.raises(ValueError, match=r"missing columns.*'a'"):
        model.predict(X.rename(columns={"a": "A"}))


def test_categories_are_matched_by_value(model):  # B21
    model.fit(X.astype({"b": "category"}), Y)
    new = pd.DataFrame({"a": 0.0, "b": pd.Categorical(["p", "r", "q", None], ["r", "q", "p"])})
    before = new.copy(deep=True)
    p, unseen, q, missing = model.predict(new)
    assert_allclose([p, q], [0, 4], atol=0.5)
    assert unseen == pytest.approx(missing, abs=1e-12)
    pd.testing.assert_frame_equal(new, before)


@pytest.mark.parametrize(
    "values, shown",
    [
        ([f"{1000 + 7 * i:,}" for i in range(300)], r"\d,\d{3}"),
        ([f"{i},5" for i in range(300)], r"\d,5"),
        ([*map(str, X["a"][1:].round(3)), "#DIV/0!"], "#DIV/0!"),
    ],
    ids=["thousands", "decimal comma", "spreadsheet error"],
)
def test_measurements_as_text_are_refused(model, values, shown):  # B23
    with pytest.raises(ValueError, match=f"'price'.*{shown}"):
        model.fit(X.assign(price=values), Y)


def test_ranges_stay_categories(model):  # B23
    ages = X.assign(b=X["b"].map({"p": "18-25", "q": "26-35"}))
    assert error(model.fit(ages, Y).predict(ages), Y) < 0.2


def test_an_identifier_changes_nothing(model):
    noisy = Y + np.sin(np.arange(300) ** 2)
    known, new = (X.assign(id=[f"{word}{i}" for i in range(300)]) for word in ("user", "guest"))
    expected = clone(model).fit(X, noisy).train_loss_[-1]
    assert_array_equal(model.fit(known, noisy).predict(known), model.predict(new))
    assert model.train_loss_[-1] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("learner", ["tree", "stump", "linear", "componentwise"])
def test_many_levels_help_where_they_matter_and_do_little_harm_elsewhere(rng, learner):
    x, noise, (shop, junk) = *rng.normal(size=(2, 4000)), rng.integers(300, size=(2, 4000))
    table = pd.DataFrame({"x": x, "shop": shop, "junk": junk})
    table = table.astype({"shop": "category", "junk": "category"})
    y = x + 2 * rng.normal(size=300)[shop] + noise

    def held_out(columns, y):
        model = fg.BoostingRegressor(learner=learner).fit(table[columns][:2000], y[:2000])
        return error(model.predict(table[columns][2000:]), y[2000:])

    assert held_out(["x", "shop"], y) < 1.5  # 2.2 without the shop
    assert held_out(["x", "junk"], x + noise) < 1.1  # 1.0 is the noise


@pytest.mark.parametrize("learner", ["tree", "linear", "spline"])
def test_many_levels_do_not_exhaust_memory(rng, learner):
    table = pd.DataFrame({"shop": pd.Categorical(rng.integers(1000, size=4000))})
    model, y = fg.BoostingRegressor("mse", learner, 2), rng.normal(size=4000)
    model.fit(y[:, None], y)  # compiles
    tracemalloc.start()
    model.fit(table, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * (4000 * 512 * 8)  # a few copies of the capped one-hot matrix


def test_every_kind_of_column_is_used_and_left_unchanged(model, rng):
    parts = rng.integers(2, size=(6, 300))
    gaps = np.arange(300) % 30 == 0
    table = pd.DataFrame(
        {
            "flag": parts[0].astype(bool),
            "count": pd.array(np.where(gaps, None, parts[1]), "Int64"),
            "day": pd.Timestamp("2024-01-01", tz="Europe/Oslo") + pd.to_timedelta(parts[2], "D"),
            "wait": pd.to_timedelta(parts[3], "h"),
            "size": pd.Categorical.from_codes(parts[4], ["S", "L"], ordered=True),
            "note": np.where(parts[5], "late", None),
        },
        index=rng.permutation(300),
    )
    parts[1, gaps] = 2
    y = pd.Series(parts.sum(axis=0), table.index, float)
    weight, before = np.where(np.arange(300) == 1, 0.0, 1.0), (table.copy(deep=True), y.copy())
    weight.setflags(write=False)
    assert error(model.fit(table, y, weight).predict(table), y) < 0.3  # 0.5 if one is ignored
    pd.testing.assert_frame_equal(table, before[0])
    pd.testing.assert_series_equal(y, before[1])


def test_arrays_of_any_type_and_order_give_the_same_model(model):
    whole = np.column_stack([np.round(4 * X["a"]), X["b"] == "q"])
    whole.setflags(write=False)
    expected = model.fit(whole, Y).predict(whole)
    for array in (
        whole.astype(np.int8),
        whole.astype(">f8"),
        np.asfortranarray(whole, np.float32),
        np.repeat(whole, 2, axis=0)[::2],
        jnp.asarray(whole, jnp.bfloat16),
    ):
        assert_allclose(model.fit(array, Y).predict(array), expected, atol=1e-6)


def with_row_7(value):
    return np.where(np.arange(300) == 7, value, 1.0)


@pytest.mark.parametrize(
    "kind", [fg.BoostingRegressor, fg.BoostingClassifier, fg.DescentRegressor, fg.DescentClassifier]
)
@pytest.mark.parametrize(
    "arguments, message",
    [
        ((X, with_row_7(np.nan)), "y is missing.*row 7"),
        ((X, with_row_7(np.inf)), "y is.*infinite in row 7"),
        ((X, Y > 2, with_row_7(-1)), "sample_weight is negative in row 7"),
        ((X, Y[1:] > 2), "y has 299 rows, but X has 300"),
        ((X, Y > 2, np.ones(3)), "sample_weight has 3 rows"),
        ((X[:0], Y[:0]), "X has 0 sample|y has no rows"),
    ],
)
def test_bad_input_is_named(kind, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kind().fit(*arguments)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("learner", ["tree", "linear"])
@pytest.mark.parametrize("suffix", ["", "T12:00:00+02:00"])
def test_dates_written_as_text_are_dates(library, learner, suffix):
    text = [f"{day.date()}{suffix}" for day in pd.date_range("2024-01-01", periods=300)]
    text[5], text[6], y = None, "", np.arange(300.0)
    written, typed = library.DataFrame({"day": text}), pd.DataFrame({"day": pd.to_datetime(text)})
    model = fg.BoostingRegressor(learner=learner, n_estimators=10)
    expected = clone(model).fit(typed, y).predict(typed)
    assert_array_equal(model.fit(written, y).predict(written), expected)
    assert_allclose(model.predict([{"day": text[200]}]), expected[200])


@pytest.mark.parametrize(("form", "last"), [("%d/%m/%Y", None), ("%Y-%m-%d", "soon")])
def test_other_text_that_looks_like_dates_is_refused(form, last):
    X = pd.DataFrame({"day": [*pd.date_range("2024-01-01", periods=299).strftime(form), last]})
    with pytest.raises(ValueError, match=f"'day' looks like dates, but '{last or '01/01/2024'}'"):
        fg.BoostingRegressor(n_estimators=1).fit(X, np.arange(300))
