"""Mistakes in a loss or target that would otherwise train quietly, and their near misses."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fgboost as fg


@pytest.mark.parametrize("loss", [lambda p, y: p - y, lambda p, y: -((p - y) ** 2)])
def test_a_loss_without_a_minimum_is_refused(table, loss):
    with pytest.raises(ValueError, match="has no minimum"):
        fg.BoostingRegressor(loss, n_estimators=5).fit(*table)


@pytest.mark.parametrize(
    "loss",
    [
        "mse",
        lambda p, y: -y * jnp.log(p) - (1 - y) * jnp.log(1 - p),
        lambda p, y: jnp.log1p(jnp.exp(-y * p)),
    ],
)
def test_a_classifier_refuses_a_loss_of_probabilities_or_signs(table, loss):
    with pytest.raises(ValueError, match="log-odds"):
        fg.BoostingClassifier(loss, n_estimators=5).fit(table[0], table[1] > 0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p, y: (jax.nn.sigmoid(p) - y) ** 2,
        lambda p, y: jnp.maximum(0, 1 - (2 * y - 1) * p),
    ],
)
def test_the_remedies_for_those_work(table, loss):
    X, y = table[0], table[1] > 0
    assert fg.BoostingClassifier(loss, n_estimators=50).fit(X, y).score(X, y) > 0.85


def test_a_correlation_needs_a_floor_under_its_spread(table):
    def correlation(pred, y, floor):
        pred = pred - pred.mean()
        return -jnp.mean(pred * (y - y.mean())) / jnp.sqrt(pred.var() + floor) / y.std()

    X, y = table
    with pytest.raises(ValueError, match=r"predictions are equal|any constant"):
        fg.BoostingRegressor(fg.get_loss(correlation, floor=0.0), n_estimators=30).fit(X, y)
    model = fg.BoostingRegressor(fg.get_loss(correlation, floor=1e-8), n_estimators=30).fit(X, y)
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.9


def test_a_loss_of_one_number_is_reported_as_it_is(table):
    def root(pred, y):
        return ((pred - y) ** 2).mean() ** 0.5

    X, y = table
    boosting = fg.BoostingRegressor(root, n_estimators=5).fit(X, y, eval_set=(X[:50], y[:50]))
    assert_allclose(boosting.validation_loss_[-1], root(boosting.predict(X[:50]), y[:50]))
    descent = fg.DescentRegressor(root, n_steps=200).fit(X, y)
    for model in (boosting, descent):
        expected = root(model.predict(X), y)
        assert_allclose(model.train_loss_[-2:], [expected] * 2, rtol=0.1)
        assert_allclose([model.train_loss_[-1], -fg.make_scorer(root)(model, X, y)], expected)


def test_descent_with_absolute_error_ignores_huge_outliers(table):
    X = table[0]
    y = np.where(np.arange(300) < 6, 1e9, X[:, 0] + 0.1 * table[1])
    assert np.abs(fg.DescentRegressor("absolute").fit(X, y).predict(X) - y)[6:].mean() < 0.15


@pytest.mark.parametrize("kind", [fg.BoostingRegressor, fg.BoostingClassifier])
def test_a_masked_target_is_refused(table, kind):
    y = np.ma.masked_array(np.arange(300) % 2, np.arange(300) == 7)
    with pytest.raises(ValueError, match="y is masked in row 7"):
        kind(n_estimators=1).fit(table[0], y)


def test_labels_may_be_intervals_but_not_of_mixed_types(table):
    X, model = table[0], fg.BoostingClassifier(n_estimators=20)
    halves = pd.cut(pd.Series(X[:, 0]), [-9, 0, 9])
    assert (model.fit(X, halves).predict(X) == np.asarray(halves)).mean() > 0.99
    with pytest.raises(ValueError, match="mixes types"):
        model.fit(X, np.array(["a", 1] * 150, object))
