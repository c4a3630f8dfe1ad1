import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import fgboost as fg
from fgboost import plots

ROW = np.arange(300)
PRICE, CITY = r"price $ in \$ or $^", "_city"
X = pd.DataFrame(
    {
        PRICE: np.where(ROW % 11 == 0, np.nan, ROW % 7),
        CITY: np.array(["_Oslo", "$5 to $9", "Bern", "Bern", "Bern"])[ROW % 5],
        "size": pd.Categorical.from_codes(ROW % 3, ["S", "M", "L"], ordered=True),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROW % 4, "D"),
    }
)
TERMS = {
    PRICE: X[PRICE].fillna(-4).to_numpy(),
    CITY: np.array([3.0, -2, 0, 0, 0])[ROW % 5],
    "size": 0.5 * (ROW % 3),
    "day": 0.2 * (ROW % 4),
}
Y = sum(TERMS.values())


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fit(learner, rounds=20, table=X, y=Y):
    return fg.BoostingRegressor("mse", learner, rounds, 0.5).fit(table, y)


def shown(ax):
    """The texts as they are drawn. A formula would be split into its glyphs."""
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(drawing := io.StringIO(), format="svg")
    texts = re.findall(r">([^<>]+)</text>", drawing.getvalue())
    return {text.lstrip("\N{ZERO WIDTH SPACE}") for text in texts}


def test_loss_curves_end_at_the_last_round():
    model = fg.BoostingRegressor(n_estimators=3, warm_start=True).fit(X, Y)
    model.set_params(n_estimators=5).fit(X, Y, eval_set=(X, Y + 1))
    training, validation = plots.plot_loss(model).lines
    stages = np.array(list(model.staged_predict(X)))
    assert_allclose(training.get_ydata()[1:], ((stages - Y) ** 2).mean(axis=1) / 2)
    assert_array_equal(validation.get_xdata(), [3, 4, 5])
    assert_allclose(validation.get_ydata(), ((stages[2:] - Y - 1) ** 2).mean(axis=1) / 2)
    ax = plots.plot_loss(fg.DescentRegressor(n_steps=4).fit(X, Y))
    assert ax.get_xlabel() == "step" and len(ax.lines[0].get_xdata()) == 5


@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_rounds_are_staged_predictions_with_the_other_features_typical(learner):
    model = fit(learner)
    ax = plots.plot_rounds(model, X, Y, PRICE, rounds=[0, 2, 20])
    day = X["day"].quantile(0.5, "lower")
    rows = pd.DataFrame({PRICE: np.arange(7), CITY: "Bern", "size": "M", "day": day})
    stages = [np.full(7, Y.mean()), *model.staged_predict(rows)]
    for line, count in zip(ax.lines, [0, 2, 20], strict=True):
        assert_allclose(line.get_xydata(), np.column_stack([range(7), stages[count]]))
        assert line.get_drawstyle() == ("steps-mid" if learner == "tree" else "default")
    assert_allclose(ax.collections[0].get_offsets(), np.column_stack([X[PRICE], Y])[ROW % 11 > 0])


@pytest.mark.parametrize("cuts, output, column", [([3], 0, 1), ([2, 5], 2, 2)])
def test_rounds_of_a_classifier_are_probabilities(cuts, output, column):
    x, labels = ROW[:, None] % 7, np.array(["a", "b", "c"])[np.digitize(Y, cuts)]
    model = fg.BoostingClassifier(n_estimators=5).fit(x, labels)
    ax = plots.plot_rounds(model, x, labels, output=output)
    assert_allclose(ax.lines[-1].get_ydata(), model.predict_proba(x[:7])[:, column])
    assert ax.get_ylabel() == f"probability of {'abc'[column]}"
    assert_array_equal(ax.collections[0].get_offsets()[:, 1], labels == "abc"[column])


def test_rounds_undo_the_link_and_thin_out_long_columns():
    x = np.linspace(0, 1, 5000)[:, None]
    model = fg.BoostingRegressor("poisson", "linear", 3).fit(x[::17], np.exp(x[::17, 0]))
    grid, curve = plots.plot_rounds(model, x).lines[-1].get_data()
    assert (len(grid), grid[0], grid[-1]) == (2000, 0, 1)
    assert_allclose(curve, model.predict(grid[:, None]))


@pytest.mark.parametrize("learner", ["stump", "linear", "componentwise", "spline"])
def test_shapes_are_the_true_terms_centred(learner):
    axes = plots.plot_shapes(fit(learner, 300), X)
    price, city, size, day = (ax.lines[0] for ax in axes)
    levels = [label.get_text() for label in axes[2].get_xticklabels()]
    assert levels == ["S", "M", "L"] and list(day.get_xdata()) == list(X["day"][:4])
    for line, name, values in [
        (price, PRICE, np.arange(7)),
        (axes[0].lines[1], PRICE, [-4, -4]),
        (city, CITY, [0, -2, 3]),
        (size, "size", [0, 0.5, 1]),
        (day, "day", [0, 0.2, 0.4, 0.6]),
    ]:
        assert_allclose(line.get_ydata(), values - TERMS[name].mean(), atol=0.02)


@pytest.mark.parametrize(
    "column, expected",
    [
        (pd.Series(np.where(ROW % 4 == 3, None, ROW % 4), dtype="Int64"), [0, 1, 2]),
        (pd.Series(ROW % 2 == 0), [0, 1]),
        (pd.Series(pd.to_timedelta(ROW % 3 * 12, "h")), [0, 0.5, 1]),
        (pd.Series(np.array([-np.inf, 1, 2])[ROW % 3]), [1, 2]),
        (pd.Series([f"user{row}" for row in ROW]), []),
        (pd.Series(ROW % 30 + 100, dtype="category"), range(20)),
        (pl.Series(np.datetime64("2024-01-01") + ROW % 2), np.datetime64("2024-01-01") + ROW[:2]),
    ],
    ids=["nullable", "boolean", "duration", "infinite", "identifier", "many levels", "polars date"],
)
def test_any_kind_of_column_can_be_drawn(column, expected):
    table = column.to_frame("column")
    model = fit("stump", 5, table)
    for ax in (plots.plot_rounds(model, table, Y), *plots.plot_shapes(model, table)):
        assert_array_equal(ax.lines[0].get_xdata(), expected)
        ax.figure.canvas.draw()


def test_coefficient_paths_follow_the_closed_form(rng):
    table = rng.normal(size=(300, 9)) * np.arange(1, 10)
    ax = plots.plot_coefficients(fit("linear", 6, table, table.sum(axis=1)))
    expected = np.outer(np.sort(table.std(axis=0))[::-1], 1 - 0.5 ** np.arange(7))
    assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-10)
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == [f"x{column}" for column in np.argsort(-table.std(axis=0))[:7]]


def test_importances_are_sorted_with_the_largest_on_top(rng):
    table = rng.normal(size=(300, 25))
    model = fit("linear", 3, table, table @ 1.5 ** np.arange(25))
    ax = plots.plot_importances(model)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"x{n}" for n in range(5, 25)]
    assert_allclose([bar.get_width() for bar in ax.patches], model.feature_importances_[5:])


def test_names_and_levels_are_drawn_as_written():
    model = fit("linear")
    assert {PRICE, CITY} <= shown(plots.plot_importances(model))
    assert {PRICE, "_city=_Oslo", "_city=$5 to $9"} <= shown(plots.plot_coefficients(model))
    assert {PRICE, CITY, "_Oslo", "$5 to $9"} <= shown(plots.plot_shapes(model, X)[0])
    assert {CITY, "_Oslo", "$5 to $9"} <= shown(plots.plot_rounds(model, X, Y, CITY))


@pytest.mark.parametrize("rounds", [0, 3])
def test_given_axes_are_drawn_on_and_returned(rounds):
    model, figure = fit("componentwise", rounds), plt.figure()
    axes = [figure.add_axes((0.2 * place, 0, 0.2, 1)) for place in range(5)]
    assert plots.plot_loss(model, ax=axes[0]) is axes[0]
    assert plots.plot_rounds(model, X, ax=axes[1]) is axes[1]
    assert plots.plot_coefficients(model, ax=axes[2]) is axes[2]
    assert plots.plot_importances(model, ax=axes[3]) is axes[3]
    assert list(plots.plot_shapes(model, X, ["size"], axes=axes[4])) == [axes[4]]
    assert plt.get_fignums() == [figure.number]


def test_a_plot_that_cannot_be_made_says_why():
    trees = fit("tree", 3)
    for draw, kind, message in [
        (lambda: plots.plot_shapes(trees, X), ValueError, "additive"),
        (lambda: plots.plot_coefficients(trees), AttributeError, "Linear and Componentwise"),
        (lambda: plots.plot_rounds(trees, X, feature="town"), ValueError, "'town' is not"),
        (lambda: plots.plot_rounds(trees, X, rounds=[4]), ValueError, "between 0 and 3"),
        (lambda: plots.plot_shapes(fit("stump"), X, axes=[]), ValueError, "4 features"),
        (lambda: plots.plot_loss(fg.BoostingRegressor()), NotFittedError, "not fitted"),
        (lambda: plots.plot_coefficients(fg.BoostingRegressor()), NotFittedError, "not fitted"),
    ]:
        with pytest.raises(kind, match=message):
            draw()
    assert not plt.get_fignums()


def test_contributions_are_drawn_in_order_and_add_up_to_the_row():
    model = fit("stump", 60)
    found, ax = model.predict_contributions(X), plots.plot_contributions(model, X)
    assert {PRICE, CITY} <= shown(ax)
    assert_allclose(ax.collections[0].get_offsets()[:, 0], found[:, 0])

    ax = plots.plot_explanation(
        model, pl.from_pandas(X.drop(columns="size")).with_columns(size=pl.lit("S")), row=66
    )
    assert {f"{PRICE} = missing", "_city = $5 to $9", "day = 2024-01-03"} <= shown(ax)
    first, *_, last = ax.patches
    assert first.get_x() == pytest.approx(Y.mean())
    assert last.get_x() + last.get_width() == pytest.approx(model.predict(X)[66])


def test_a_sparse_table_draws_as_its_dense_copy_does(table):
    X, y = table[0].clip(0), table[1]
    model = fg.BoostingRegressor(learner="stump", n_estimators=12).fit(sparse.csr_array(X), y)
    found, expected = (
        fg.plots.plot_shapes(model, rows)[0].lines[0].get_xydata()
        for rows in (sparse.csr_array(X), X)
    )
    assert np.ptp(expected[:, 1]) > 0 and np.allclose(found, expected)
