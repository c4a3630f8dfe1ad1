"""Results that are known in closed form, or from another implementation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.ensemble import GradientBoostingRegressor
from statsmodels.duration.hazard_regression import PHReg

import fgboost as fg

UNPENALISED_LOGISTIC = linear_model.LogisticRegression(C=1e15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", ["auto", "constant", "line_search", "leaf"])
def test_five_stumps_by_hand(step):
    X, y = np.arange(1.0, 9)[:, None], np.array([20, 25, 35, 45, 60, 80, 85, 90])
    booster = fg.Booster("mse", fg.Stump(), learning_rate=0.5, step=step)
    state = booster.init(X, y)
    assert_allclose(state.pred, 55)
    for last_on_left, left, right, error in [
        (4, -23.75, 23.75, 887.50),
        (5, -10.88, 18.12, 438.75),
        (2, -15.19, 5.06, 217.88),
        (3, -6.80, 4.08, 149.56),
        (6, -2.33, 6.99, 74.77),
    ]:
        before = state.pred
        state, info = booster.step(state)
        fitted = info.learner.predict(X)
        assert_allclose(info.pseudo_residuals, y - before)
        assert info.learner.threshold == last_on_left + 0.5
        assert_allclose(info.learner.leaf_values, [left, right], atol=0.0051)
        assert ((info.pseudo_residuals - fitted) ** 2).sum() == pytest.approx(error, abs=0.0051)
        assert_allclose(state.pred, before + info.step * fitted)
        assert info.loss == pytest.approx(np.mean((y - state.pred) ** 2) / 2)
    expected = [25.53, 25.53, 35.65, 41.09, 64.84, 79.34, 84.00, 84.00]
    assert_allclose(state.predict(X), expected, atol=0.0051)


@pytest.mark.parametrize(
    ("rate", "step"),
    [
        (0.1, "auto"),
        (1, "auto"),
        (0.1, "leaf"),
        (1.5, "constant"),
        (2, "constant"),
        (2.1, "constant"),
    ],
)
@pytest.mark.parametrize("rounds", [1, 2, 7])
def test_linear_boosting_scales_the_least_squares_slopes(table, rate, step, rounds):
    X, y = table
    model = fg.BoostingRegressor("mse", "linear", rounds, rate, step=step).fit(X, y)
    slopes = linear_model.LinearRegression().fit(X, y).coef_
    assert_allclose(model.coef_, (1 - (1 - rate) ** rounds) * slopes, atol=1e-9)
    assert_allclose(model.predict(X), X @ model.coef_ + model.intercept_)
    assert model.train_loss_[-1] == pytest.approx(np.mean((y - model.predict(X)) ** 2) / 2)


def test_after_a_full_step_the_correction_is_zero_but_the_residuals_are_not(table):
    booster = fg.Booster("mse", "linear", learning_rate=1)
    _, info = booster.step(booster.step(booster.init(*table))[0])
    assert_allclose(info.learner.coef, 0, atol=1e-12)
    assert info.pseudo_residuals.std() > 0.5


def test_gradient_boosting_is_preconditioned_descent(table):
    X, y = table
    model = fg.BoostingRegressor("log_cosh", "linear", 20, 0.5, "gradient", "constant").fit(X, y)
    design = np.column_stack([X, np.ones(len(X))])
    theta = np.append(np.zeros(4), model.init_)
    for _ in range(20):
        theta += 0.5 * np.linalg.solve(design.T @ design, design.T @ np.tanh(y - design @ theta))
    assert_allclose([*model.coef_, model.intercept_], theta, atol=1e-9)


@pytest.mark.parametrize("step", ["auto", "line_search"])
def test_componentwise_matches_the_plain_recursion(rng, step):
    X = rng.normal(size=(300, 60)) * rng.uniform(0.1, 10, 60) + 5
    y = X[:, :5].sum(axis=1) + rng.normal(size=300)
    centred, coef, residual = X - X.mean(axis=0), np.zeros(60), y - y.mean()
    for _ in range(200):
        slopes = residual @ centred / (centred**2).sum(axis=0)
        best = np.argmin(((residual[:, None] - centred * slopes) ** 2).sum(axis=0))
        coef[best] += 0.1 * slopes[best]
        residual -= 0.1 * slopes[best] * centred[:, best]
    model = fg.BoostingRegressor("mse", "componentwise", 200, step=step).fit(X, y)
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert model.intercept_ == pytest.approx(y.mean() - X.mean(axis=0) @ coef)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("loss", ["logistic", "poisson", "gamma", "cox"])
def test_long_linear_boosting_reaches_maximum_likelihood(table, rng, loss):
    X, _ = table
    mean, exact = np.exp(X @ [0.5, -0.3, 0.2, 0] + 0.4), {"tol": 1e-12, "solver": "newton-cholesky"}
    if loss == "cox":
        y = np.column_stack([np.ceil(rng.exponential(10 / mean)), rng.random(300) < 0.7])
        expected = PHReg(y[:, 0], X, y[:, 1], ties="breslow").fit().params
    else:
        y, oracle = {
            "logistic": (rng.random(300) < mean / (1 + mean), UNPENALISED_LOGISTIC),
            "poisson": (rng.poisson(mean), linear_model.PoissonRegressor(alpha=0)),
            "gamma": (rng.gamma(2, mean / 2), linear_model.GammaRegressor(alpha=0)),
        }[loss]
        expected = oracle.set_params(**exact).fit(X, y).coef_.ravel()
    model = fg.BoostingRegressor(loss, "linear", 100, 0.5).fit(X, y)
    assert_allclose(model.coef_, expected, atol=1e-6)


def test_stumps_match_scikit_learn_on_few_values(rng):
    X = rng.integers(200, size=(300, 4)).astype(float)
    y = np.sin(X[:, 0] / 30) + X[:, 1] / 100 + rng.normal(size=300)
    expected = GradientBoostingRegressor(max_depth=1, n_estimators=200).fit(X, y).predict(X)
    assert_allclose(
        fg.BoostingRegressor("mse", "stump", 200).fit(X, y).predict(X), expected, atol=1e-9
    )


def test_tol_stops_at_convergence_but_not_on_an_oscillation(table):
    def rounds(rate):
        model = fg.BoostingRegressor("mse", "linear", 500, rate, step="constant", tol=1e-9)
        return model.fit(*table).n_estimators_

    assert rounds(1) == 2
    assert 10 < rounds(0.5) < 20
    assert rounds(2) == 500
