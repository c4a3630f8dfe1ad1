"""Bare functions that break the gradient-and-Hessian interface of other libraries."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fgboost as fg


def squared(pred, y):
    return (y - pred) ** 2


def absolute(pred, y):
    return jnp.abs(y - pred)


def boost(loss, X, y, learner="tree", rounds=30, rate=0.1, **fit):
    model = fg.BoostingRegressor(loss, learner, rounds, rate).fit(X, y, **fit)
    assert np.isfinite(model.train_loss_).all()
    assert (np.diff(model.train_loss_) <= 0).all()
    return model


@pytest.mark.parametrize("loss", [squared, optax.l2_loss, partial(optax.huber_loss, delta=1e3)])
def test_a_hand_written_squared_error_equals_the_built_in(table, loss):
    X, y = table[0], 1000 + table[0][:, 0]
    model = boost(loss, X, y)
    assert model.init_ == pytest.approx(y.mean(), rel=1e-14)
    assert_allclose(model.predict(X), boost("mse", X, y).predict(X), rtol=1e-12)


@pytest.mark.parametrize("loss", [absolute, lambda pred, y: jnp.sqrt((pred - y) ** 2)])
def test_leaves_hold_medians(loss):
    X = np.repeat([[0], [1]], 3, axis=0)
    model = boost(loss, X, [1, 2, 9, 100, 200, 900], "stump", 1, 1)
    assert_allclose(model.predict([[0], [1]]), [2, 200], rtol=1e-12)


def test_percentage_error_reaches_both_levels():
    X, y = np.repeat([[0], [1]], 50, axis=0), np.repeat([10, 1000], 50)
    model = boost(lambda pred, y: jnp.abs(y - pred) / y, X, y, "stump", 200)
    assert_allclose(model.predict([[0], [1]]), [10, 1000], rtol=1e-5)


def test_the_start_is_found_where_curvature_vanishes():
    model = boost(lambda p, y: jnp.sqrt(1 + (y - p) ** 2) - 1, np.ones((3, 1)), [100, 300, 1000])
    assert model.predict([[1]]) == pytest.approx(300, abs=1e-4)


@pytest.mark.parametrize("loss", [absolute, lambda pred, y: jnp.abs(pred - y)])
def test_ties_at_a_kink_hide_no_split(rng, loss):
    y = np.repeat([0, 5], [100, 30])
    X = np.column_stack([rng.normal(size=(130, 2)), y > 0])
    assert_allclose(boost(loss, X, y, "stump", 200).predict(X), y, atol=1e-5)


def test_a_split_that_ties_block_is_not_proposed_for_ever():
    # The first column has the larger gain, but both of its sides have median 0.
    a, b = np.repeat([0, 1, 0], [500, 500, 20]), np.repeat([0, 1], [1000, 20])
    y = np.r_[np.zeros(500), np.arange(500) < 200, np.arange(20) < 14].astype(float)
    model = boost(absolute, np.column_stack([a, b]), y, "stump", 150)
    assert_allclose(model.predict([[0, 0], [1, 0], [0, 1]]), [0, 0, 1], atol=1e-3)


def test_a_non_convex_loss_finds_both_levels(table, rng):
    X = table[0][:, :1]
    y = (
        20 * (X[:, 0] > 0)
        + rng.normal(size=300)
        + 200 * rng.normal(size=300) * (np.arange(300) < 30)
    )
    model = boost(lambda pred, y: jnp.log1p((y - pred) ** 2), X, y, "stump", 200)
    assert_allclose(model.predict([[-1], [1]]), [0, 20], atol=0.7)


def test_gamma_stays_finite_for_500_trees(rng):
    X = rng.normal(size=(10_000, 2))
    y = rng.gamma(1, np.exp(X.sum(axis=1)))
    model = boost(lambda pred, y: y * jnp.exp(-pred) + pred, X, y, rounds=500)
    assert np.corrcoef(model.predict(X), X.sum(axis=1))[0, 1] > 0.9


def test_weights_reach_the_start():
    model = boost(squared, np.ones((2, 1)), [0, 10], sample_weight=[9, 1])
    assert model.predict([[1]]) == pytest.approx(1)


@pytest.mark.parametrize(
    "settings", [{"n_estimators": 50}, {"n_estimators": 50, "subsample": 0.5}, {}]
)
def test_exposure_stays_with_its_row(table, rng, settings):
    loss = fg.Loss(lambda pred, y, exposure: exposure * jnp.exp(pred) - y * pred, link="log")
    model = fg.BoostingRegressor(loss, **settings)
    model.fit([[0], [0]], [2, 20], data={"exposure": [1, 10]})
    assert model.predict([[0]]) == pytest.approx(2)
    X, exposure = table[0], rng.integers(1, 50, 300)
    assert_allclose(model.fit(X, 2 * exposure, data={"exposure": exposure}).predict(X), 2)


def test_an_offset_equals_an_exposure(table, rng):
    X, exposure = table[0], rng.uniform(0.1, 5, 300)
    y = rng.poisson(exposure * np.exp(X[:, 0]))
    by_offset = boost("poisson", X, y, offset=np.log(exposure)).predict(X, offset=np.log(exposure))
    by_data = boost("poisson", X, y, data={"exposure": exposure}).predict(X)
    assert_allclose(by_offset, exposure * by_data, rtol=1e-7)


def pairs(pred, y, groups):
    counts = (groups[:, None] == groups) & (y[:, None] > y)
    return jnp.sum(counts * jax.nn.softplus(pred - pred[:, None]))


def test_a_pairwise_loss_gets_the_gradient_of_the_whole(rng):
    X, groups = rng.normal(size=(1551, 3)), rng.integers(170, size=1551)
    y = np.round(X[:, 0] + rng.normal(size=1551))
    booster = fg.Booster(pairs, learning_rate=1)
    first, _ = booster.step(booster.init(X, y, groups=groups))
    second, info = booster.step(first)
    with jax.enable_x64(True):
        assert_allclose(info.pseudo_residuals, -jax.grad(pairs)(first.pred, y, groups), atol=1e-12)
        assert_allclose(fg.losses.pairwise(first.pred, y, groups=groups).sum(), first.loss)
    assert second.loss < first.loss
    assert abs(second.pred.mean()) < 1e-12


def test_nine_quantiles_never_cross(rng):
    x = rng.uniform(0, 10, (1000, 1))
    y = x[:, 0] * np.sin(x[:, 0]) + rng.lognormal(size=1000)
    levels = np.arange(1, 10) / 10
    model = boost(fg.get_loss("quantile", q=levels), x, y, fg.Tree(max_depth=3), 60)
    unseen = model.predict(np.linspace(-5, 15, 500)[:, None])
    assert unseen.shape == (500, 9)
    assert (np.diff(unseen, axis=1) >= 0).all()
    assert_allclose((y[:, None] <= model.predict(x)).mean(axis=0), levels, atol=0.04)


@pytest.mark.parametrize("factor", [1e-8, 1000, 1e8])
def test_mean_and_scale_follow_the_targets_unit(table, factor):
    def normal(pred, y):
        return 0.5 * ((y - pred[:, 0]) / jnp.exp(pred[:, 1])) ** 2 + pred[:, 1]

    X, y = table
    loss, tree = fg.Loss(normal, link=("identity", "log"), n_outputs=2), fg.Tree(max_depth=3)
    plain, scaled = boost(loss, X, y, tree), boost(loss, X, factor * y, tree)
    assert_allclose(scaled.predict(X) / factor, plain.predict(X), atol=1e-5)


def test_a_logistic_loss_whose_autodiff_is_wrong_at_zero(table):
    X, y = table[0], table[1] > np.median(table[1])
    ours = boost(lambda f, y: jnp.maximum(f, 0) - y * f + jnp.log1p(jnp.exp(-jnp.abs(f))), X, y)
    assert_allclose(expit(ours.predict(X)), boost("logistic", X, y).predict(X), atol=1e-8)


@pytest.mark.parametrize("reduce", [jnp.mean, jnp.sum])
@pytest.mark.parametrize("loss", [squared, absolute])
def test_a_reduced_loss_equals_its_per_row_form(table, rng, loss, reduce):
    (X, y), weight = table, rng.uniform(0.5, 2, 300)
    reduced = boost(lambda pred, y: reduce(loss(pred, y)), X, y, sample_weight=weight)
    assert_allclose(reduced.predict(X), boost(loss, X, y, sample_weight=weight).predict(X))


def test_a_loss_that_is_no_sum_trains_but_refuses_weights(table):
    def rmse(pred, y):
        return jnp.sqrt(jnp.mean((pred - y) ** 2))

    X, y = table
    assert rmse(boost(rmse, X, y).predict(X), y) < 0.4 * y.std()
    with pytest.raises(ValueError, match="no sum over rows"):
        boost(rmse, X, y, sample_weight=np.arange(300) + 1)


def test_a_loss_far_narrower_than_the_target_still_learns(rng):
    X = rng.normal(size=(4000, 3))
    y = 1e5 * np.exp(X[:, 0] + 0.5 * X[:, 1] + 0.1 * rng.normal(size=4000))

    def error(loss):
        model = fg.BoostingRegressor(loss, fg.Tree(4), 80, 0.2).fit(X[:3000], y[:3000])
        assert (np.diff(model.train_loss_) <= 0).all()
        return np.median(np.abs(model.predict(X[3000:]) - y[3000:]))

    assert error(lambda pred, y: jnp.log1p((pred - y) ** 2)) < 1.4 * error("absolute")


def test_a_narrow_loss_ends_where_its_own_slope_vanishes(rng):
    X = rng.normal(size=(500, 2))
    y = 10 * X[:, 0] + rng.exponential(size=500)
    miss = fg.BoostingRegressor("cauchy", "linear", 200, 1.0).fit(X, y).predict(X) - y
    assert_allclose(np.c_[X, np.ones(500)].T @ (miss / (1 + miss**2)), 0, atol=1e-3)


@pytest.mark.parametrize("name", ["mse", "absolute", "huber", "cauchy", "poisson"])
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_the_scale_of_a_loss_changes_nothing(table, name, factor):
    X, y, loss = table[0], np.abs(table[1]), fg.get_loss(name)
    scaled = boost(lambda pred, y: factor * loss(pred, y), X, y, fg.Tree(max_depth=3))
    assert_allclose(
        scaled.predict(X), boost(loss, X, y, fg.Tree(max_depth=3)).predict_raw(X), atol=1e-5
    )


@pytest.mark.parametrize("loss", ["mse", "absolute", "expectile", fg.get_loss("quantile", q=0.9)])
@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
@pytest.mark.parametrize("n_rows", [300, 5000])
def test_the_targets_unit_and_origin_carry_over(rng, loss, factor, shift, n_rows):
    X = rng.normal(size=(n_rows, 4))
    y = np.round(2**12 * (X[:, 0] ** 2 + X[:, 1] + rng.normal(size=n_rows))) / 2**10
    moved = boost(loss, X, factor * y + shift, fg.Tree(max_depth=3)).predict(X)
    plain = boost(loss, X, y, fg.Tree(max_depth=3)).predict(X)
    assert_allclose((moved - shift) / factor, plain, atol=1e-4 if shift else 1e-7)


@pytest.mark.parametrize(
    ("loss", "low", "high"),
    [
        (lambda pred, y: pred - y * jnp.log(pred), 0, np.inf),
        (lambda p, y: -jnp.log(jnp.where(y > 1, p, 1 - p)) + 0 * jnp.log(p - p**2), 0, 1),
        (lambda pred, y: (jnp.log(pred - 50) - y) ** 2, 50, np.inf),
    ],
)
def test_predictions_stay_inside_the_domain(table, loss, low, high):
    X, y = table[0], np.floor(np.abs(table[1]))
    model = boost(loss, X, y, rate=1)
    assert low < model.predict(X).min() and model.predict(X).max() < high
    assert model.train_loss_[-1] < model.train_loss_[0] - 0.1


@pytest.mark.parametrize("step", ["auto", "leaf", "line_search"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "tweedie", "gaussian"])
def test_a_minimum_at_infinity_gets_a_modest_step(table, loss, step):
    X = np.sign(table[0][:, :1])
    y = (X[:, 0] > 0) * (1 if loss == "logistic" else np.ceil(np.abs(table[1])))
    model = fg.BoostingRegressor(loss, "stump", 40, 1, step=step).fit(X, y)
    first, *_, last = model.staged_predict_raw(X)
    assert np.abs(first - model.init_).max() < 5
    assert np.isfinite(last).all() and (np.diff(model.train_loss_) <= 0).all()


def test_correlated_outputs_converge_as_fast_as_independent_ones(table):
    X, y = table[0], np.column_stack([table[1], table[0][:, 0] ** 2])

    def remaining(correlation):
        precision = np.linalg.inv([[1, correlation], [correlation, 1]])
        model = boost(lambda pred, y: ((pred - y) @ precision * (pred - y)).sum(axis=1), X, y)
        assert_allclose(model.init_, y.mean(axis=0))
        return ((model.predict(X) - y) ** 2).mean()

    assert remaining(0.999) < 1.5 * remaining(0.0)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda y_true, y_pred: (y_true - y_pred) ** 2, r"Write it as \(y_pred, y_true\)"),
        (lambda y, p: (y - p) ** 2, "prediction comes first"),
        (lambda pred, y: np.abs(pred - y), "NumPy.*jax.numpy"),
        (lambda pred, y: pred - y if (pred > y).all() else y - pred, "`if`.*jnp.where"),
        (lambda pred, y: max(pred - y, 0), "jnp.maximum"),
        (lambda pred, y: (pred - y)[y > 0], "mask"),
        (lambda pred, y: y**2, "ignores pred"),
        (lambda pred, y: jnp.round(pred) != y, "zero at every prediction"),
        (lambda pred, y: (pred - y, jnp.ones_like(y)), "Return the loss itself"),
        (lambda pred, y: (pred[:, None] - y) ** 2, "one value per row"),
        (lambda pred, y: (pred[:, 0] - y) ** 2, "n_outputs"),
        (lambda pred, y: (pred - jnp.log(y)) ** 2, r"not finite.*row \d+"),
        (
            lambda pred, y: jnp.where(y > 0, (jnp.sqrt(y) - pred) ** 2, pred**2),
            r"row \d+.*jnp.where",
        ),
        ("poisson", "outside the domain of the loss poisson in row"),
        ("hubert", "Did you mean 'huber'"),
    ],
)
def test_a_faulty_loss_is_refused_with_the_remedy(table, loss, message):
    with pytest.raises(ValueError, match=message):
        fg.Booster(loss).init(*table)


def test_divergence_names_the_round_and_a_row(table):
    model = fg.BoostingRegressor("poisson", "tree", 50, 5, "gradient", "constant")
    with pytest.raises(fg.NonFiniteLoss, match=r"round \d+: row \d+"):
        model.fit(table[0], np.exp(3 * table[1]))


def test_a_column_target_is_a_vector(table):
    X, y = table
    assert np.array_equal(boost(squared, X, y[:, None]).predict(X), boost(squared, X, y).predict(X))
