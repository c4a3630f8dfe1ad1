"""Whatever is valid JAX is a valid loss, under any of JAX's settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import stop_gradient
from numpy.testing import assert_allclose
from scipy import stats

import fgboost as fg

R = fg.BoostingRegressor


def linex(pred, y):
    return jnp.exp(pred - y) - (pred - y)


def with_vjp(pred, y):
    exp = jax.custom_vjp(jnp.exp)
    exp.defvjp(lambda r: (exp(r),) * 2, lambda out, bar: (bar * out,))
    return exp(pred - y) - (pred - y)


def closing_over_y(pred, y):
    loss = jax.custom_jvp(lambda pred: linex(pred, y))
    loss.defjvp(lambda at, by: (loss(*at), jnp.expm1(at[0] - y) * by[0]))
    return loss(pred)


@pytest.mark.parametrize("loss", [with_vjp, closing_over_y])
def test_custom_rules_give_the_same_model(table, loss):
    X, y = table[0], table[1] / 4
    for shift in (0, 1):  # a rule must not keep the first fit's y
        ours, plain = (R(fn, fg.Tree(2), 10).fit(X, y + shift) for fn in (loss, linex))
        assert_allclose(ours.predict(X), plain.predict(X))


def test_rules_that_differ_only_in_the_second_derivative_are_told_apart():
    def squared(curvature):
        slope = jax.custom_jvp(lambda r: r)
        slope.defjvp(lambda at, by: (at[0], curvature * by[0]))
        half_square = jax.custom_jvp(lambda r: r**2 / 2)
        half_square.defjvp(lambda at, by: (at[0] ** 2 / 2, slope(at[0]) * by[0]))
        return lambda pred, y: half_square(pred - y)

    for curvature in (1.0, 4.0):
        model = R(squared(curvature), "stump", 1, 1.0, "newton", "constant").fit(
            [[0], [1]], [-1, 1]
        )
        assert_allclose(model.predict([[1]]), 1 / curvature)


def test_a_surrogate_follows_its_slope(table, short_trials):
    def surrogate(pred, y):
        return stop_gradient(pred - y) * pred

    X, y = table[0], table[1] + 50
    ours, plain = (R(loss, "stump", 20, 0.5, step="leaf").fit(X, y) for loss in (surrogate, "mse"))
    assert_allclose(ours.predict(X), plain.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="eval_metric"):
        R(surrogate).fit(X, y)
    assert R(surrogate, eval_metric="r2").fit(X, y).score(X, y) > 0.8


def test_a_reweighted_likelihood_finds_both_parameters(table, rng):
    def beta_likelihood(pred, y):
        mean, log_scale = pred.T
        loss = log_scale + ((y - mean) / jnp.exp(log_scale)) ** 2 / 2
        return stop_gradient(jnp.exp(log_scale)) * loss

    X = table[0]
    y = rng.normal(10 + 3 * X[:, 0], 5 * np.exp(X[:, 1] / 2))
    model = R(fg.Loss(beta_likelihood, n_outputs=2), "linear", 60, 0.3).fit(X, y)
    assert_allclose(model.init_, [y.mean(), np.log(y.std())], atol=1e-6)
    assert_allclose([model.coef_[0, 0] / 3, model.coef_[1, 1] * 2], 1, atol=0.2)


@pytest.mark.parametrize(
    "flag",
    [
        lambda: jax.numpy_rank_promotion("raise"),
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.debug_nans(True),
        lambda: jax.debug_infs(True),
        lambda: jax.transfer_guard("disallow"),
        lambda: jax.checking_leaks(),
        lambda: jax.disable_jit(),
    ],
)
def test_jaxs_flags_change_nothing(table, flag):
    X, y = table[0], np.abs(table[1])
    for model in (
        R(lambda p, y: jnp.abs(p - y * jnp.log(p)), n_estimators=2),
        fg.DescentRegressor("huber", n_steps=2),
    ):
        expected = model.fit(X, y).predict(X)
        with flag():
            assert_allclose(model.fit(X, y).predict(X), expected)


def test_a_loss_may_give_gaps_in_y_a_meaning(table):
    def masked(pred, y):
        return jnp.where(jnp.isnan(y), 0, pred - jnp.nan_to_num(y)) ** 2

    X, is_known = table[0], np.arange(300) % 3 > 0
    y = np.where(is_known, table[1], np.nan)
    ours = R(masked, "linear", 1, 1.0).fit(X, y)
    assert_allclose(ours.coef_, R("mse", "linear", 1, 1.0).fit(X[is_known], y[is_known]).coef_)
    for loss in (
        "mse",
        "huber",
        "poisson",
        lambda p, y: jnp.where(abs(p - y) < 1, (p - y) ** 2, 1),
    ):
        with pytest.raises(ValueError, match=r"y is missing \(NaN\) or infinite in row 0"):
            R(loss).fit(X, np.abs(y))


def test_a_score_and_a_probability_may_be_called_z_and_p(table):
    X, y = table[0], table[1] > 0
    ours = R(lambda z, p: jnp.logaddexp(0, z) - p * z, n_estimators=3).fit(X, y)
    assert_allclose(ours.predict(X), R("logistic", n_estimators=3).fit(X, y).predict_raw(X))


def test_several_expectiles(table):
    X, y = table
    model = R(fg.get_loss("expectile", q=[0.1, 0.7]), n_estimators=5).fit(X, y)
    assert_allclose(model.init_, [stats.expectile(y, q) for q in (0.1, 0.7)])
    assert model.predict(X).shape == (300, 2)
