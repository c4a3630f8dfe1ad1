"""Under "auto", whatever is fitted on top of a prediction sees an out-of-fold one."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_predict
from statsmodels.duration.hazard_regression import PHReg

import fgboost as fg
from fgboost.core.rows import Rows
from fgboost.objective import Objective
from fgboost.objective.gamma import log_gamma

R = fg.BoostingRegressor


def simulate(n_rows, seed):
    """X, y, and the true mean and spread."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 4))
    mean, spread = 10 * np.sin(3 * X[:, 0] * X[:, 1]) + 5 * X[:, 2], 0.2 + X[:, 3]
    return X, rng.normal(mean, spread), mean, spread


X, Y, _, _ = simulate(1000, 0)
NEW, NEW_Y, MEAN, SPREAD = simulate(5000, 1)


@pytest.fixture(scope="module")
def gaussian():
    states = []
    model = R("gaussian").fit(X, Y, callback=lambda state, info: states.append((state, info)))
    return model, states


def test_a_spread_costs_the_mean_nothing_and_is_of_the_true_size(gaussian):
    mean, spread = gaussian[0].predict(NEW).T
    assert np.std(mean - MEAN) < 1.05 * np.std(R().fit(X, Y).predict(NEW) - MEAN)
    assert np.std((NEW_Y - mean) / spread) == pytest.approx(1, abs=0.1)
    assert np.corrcoef(spread, SPREAD)[0, 1] > 0.7


def test_a_model_in_stages_reports_its_own_losses_and_rounds(gaussian, tmp_path):
    model, seen = gaussian
    stages = list(model.staged_predict(X))
    losses = [-stats.norm.logpdf(Y, *pred.T).mean() for pred in stages]
    assert [stage["outputs"] for stage in model.stages_[:2]] == [[0], [1]]
    assert len(seen) == model.n_estimators_ == sum(stage["n_rounds"] for stage in model.stages_)
    assert_allclose(model.train_loss_[1:], losses)
    assert_allclose(seen[-1][0].predict(NEW), model.predict_raw(NEW))
    assert_allclose(seen[9][0].pred[:, 0], stages[9][:, 0])
    assert 0 < seen[9][1].cosine < 1
    mean, log_spread = model.oof_raw_.T
    assert model.cv_loss_ == pytest.approx(-stats.norm.logpdf(Y, mean, np.exp(log_spread)).mean())
    model.save(tmp_path / "model")
    loaded = fg.load(tmp_path / "model")
    assert (loaded.predict(NEW) == model.predict(NEW)).all() and loaded.cv_loss_ == model.cv_loss_


@pytest.mark.parametrize(
    ("loss", "levels"),
    [
        (fg.get_loss("quantile", q=[0.1, 0.8]), [0.1, 0.8]),
        (lambda pred, y: jnp.maximum(y - pred, 9 * (pred - y)), 0.1),
    ],
)
def test_quantiles_cover_and_stay_monotone(loss, levels):
    model = R(loss, fg.Tree(5, min_samples_leaf=2, monotone={2: 1})).fit(X, Y)
    below = NEW_Y[:, None] <= model.predict(NEW).reshape(5000, -1)
    assert_allclose(below.mean(axis=0), levels, atol=0.03)
    assert (model.predict(NEW + [0, 0, 0.1, 0]) >= model.predict(NEW) - 1e-12).all()  # noqa: RUF005


def test_each_target_stops_on_its_own(rng):
    model = R().fit(X, np.c_[100 * rng.normal(size=1000), Y])
    noise, signal = model.predict(NEW).T
    assert noise.std() < 15
    assert np.std(signal - MEAN) < 1.1 * np.std(R().fit(X, Y).predict(NEW) - MEAN)


def test_poisson_totals_balance(rng):
    counts = rng.poisson(np.exp(Y / 5))
    model = R("poisson", "linear", cv=KFold(2)).fit(X, counts)
    assert model.predict(X).sum() == pytest.approx(counts.sum(), rel=2e-3)


@pytest.mark.parametrize("cv", [KFold(3), GroupKFold(4)])
def test_out_of_fold_predictions_are_those_of_separate_fits(cv, rng):
    weight, offset, groups = rng.integers(3, size=1000), rng.normal(size=1000), np.arange(1000) % 9
    model = R("mse", "linear", "auto", 1.0, cv=cv).fit(X, Y, weight, offset=offset, groups=groups)
    folds, params = (
        list(cv.split(X, Y, groups if isinstance(cv, GroupKFold) else None)),
        {"sample_weight": weight},
    )
    expected = offset + cross_val_predict(
        LinearRegression(), X, Y - offset, cv=folds, params=params
    )
    assert_allclose(model.oof_raw_, np.where(weight > 0, expected, np.nan))
    assert model.cv_loss_ == pytest.approx(np.average((expected - Y) ** 2 / 2, weights=weight))
    assert_allclose(model.coef_, LinearRegression().fit(X, Y - offset, weight).coef_)


def test_a_fold_knows_nothing_of_later_rows():
    model = R(learner=fg.Tree(1), cv=TimeSeriesSplit(3)).fit(np.zeros((1000, 1)), np.arange(1000))
    assert np.isnan(model.oof_raw_[:250]).all()
    assert_allclose(model.oof_raw_[250::250], [124.5, 249.5, 374.5])
    with pytest.raises(ValueError, match="both sides"):
        R(cv=[(np.arange(900), np.arange(800, 1000))]).fit(X, Y)


@pytest.mark.parametrize("form", ["column", "latest first", "index", "shuffled"])
def test_rows_in_time_order_hold_out_the_latest(form, rng):
    day = np.arange(1000) // 4
    day = {"latest first": day[::-1], "shuffled": rng.permutation(day)}.get(form, day)
    frame = pd.DataFrame({"x": X[:, 0], "when": pd.to_datetime(day, unit="D")})
    frame = frame.set_index("when") if form == "index" else frame
    model = R(learner=fg.Tree(2)).fit(frame, X[:, 0] + (day >= 240))
    is_held_out = ~np.isnan(model.oof_raw_)
    assert (day[is_held_out].min() > day[~is_held_out].max()) == (form != "shuffled")
    if form != "index":  # and the final model has still seen them
        assert np.mean(model.predict(frame[day >= 240]) - X[day >= 240, 0]) > 0.5


def test_padding_and_parts_change_no_value(rng):
    y, weight, pred = rng.normal(size=50), rng.uniform(1, 2, 50), rng.normal(size=(2, 50))
    index, loss = rng.permutation(50)[:20], fg.get_loss("gaussian")
    whole = Objective(loss, Rows(y, weight))
    part = whole.part(pred, [1]).take(index)
    alone = Objective(loss, Rows(y[index], weight[index])).at(pred[:, index] + [[0], [0.3]], True)
    found = part.at(np.full((1, 20), 0.3), True)
    assert part.program is whole.program and found.loss == pytest.approx(alone.loss)
    assert_allclose([found.residual, found.curvature], [alone.residual[1:], alone.curvature[1:]])
    centred = Objective(fg.Loss(lambda p, y: (p - y + y.mean()) ** 2), Rows(y)).take(index)
    assert centred.at(np.zeros((1, 20))).loss == pytest.approx(y[index].var())


def curve(rng, unit):
    t = rng.uniform(0, 4, 1000) * unit
    return 6 * np.exp(-0.8 * t / unit) + 0.1 * rng.normal(size=1000), {"t": t}


@pytest.mark.parametrize("unit", [1e-3, 3600, 1e7])
def test_the_start_of_a_decay_is_found_in_any_unit(rng, unit):
    loss = fg.Loss(lambda p, y, t: (p[:, 0] * jnp.exp(-jnp.exp(p[:, 1]) * t) - y) ** 2, n_outputs=2)
    y, data = curve(rng, unit)
    assert_allclose(
        R(loss, n_estimators=0).fit(X, y, data=data).init_, [6, np.log(0.8 / unit)], atol=0.05
    )


def test_a_start_may_be_given(rng):
    (y, data), loss = curve(rng, 1), lambda p, y, t: (p * t - y) ** 2
    for init, expected in [(3.5, 3.5), (lambda y, t: np.median(y * t), np.median(y * data["t"]))]:
        assert R(fg.Loss(loss, init=init), "stump", 1).fit(X, y, data=data).init_ == expected
    with pytest.raises(ValueError, match="needs 1 raw"):
        R(fg.Loss(loss, init=[1, 2]), "stump", 1).fit(X, y, data=data)


def test_a_policy_starts_where_it_can_still_change_its_mind():
    loss = fg.Loss(lambda pred, y: -(jax.nn.softmax(pred) * y).sum(axis=1), n_outputs=2)
    model = R(loss, fg.Tree(2), 40).fit(X, np.c_[X[:, 0], np.full(1000, 0.8)])
    assert np.mean(model.predict(NEW).argmax(axis=1) == (NEW[:, 0] < 0.8)) > 0.97


@pytest.mark.parametrize("unit", [300, 1e5, 1e9])
def test_a_policy_is_learnt_whatever_the_unit_of_its_rewards(unit, rng):
    def worth(X):
        return np.c_[X[:, 3], 1.05 - X[:, 3], np.sin(5 * X[:, 1]), 0.8 * X[:, 0]]

    loss = fg.Loss(lambda pred, y: -(jax.nn.softmax(pred) * y).sum(axis=1), n_outputs=4)
    model = R(loss, fg.Tree(3), 60).fit(X, unit * (worth(X) + rng.normal(0, 0.2, (1000, 4))))
    chosen = worth(NEW)[np.arange(len(NEW)), model.predict(NEW).argmax(axis=1)]
    assert np.mean(worth(NEW).max(axis=1) - chosen) < 0.1  # the best constant loses about 0.3


def test_a_mixture_starts_with_its_parts_apart(rng):
    y = np.where(rng.uniform(size=1000) < 0.3, rng.normal(9, 2, 1000), rng.normal(1, 1, 1000))
    start = R("gaussian_mixture", n_estimators=0).fit(X, y).init_
    assert_allclose(np.sort(start[[0, 2]]), [1, 9], atol=0.4)


def test_leaves_do_not_run_away_without_a_floor(rng):
    table, y = (
        np.r_[rng.normal(0.5, 0.8, (500, 2)), rng.normal(size=(500, 2))],
        np.repeat([1, 0], 500),
    )
    ratio = R(lambda pred, y: (1 - y) * jnp.exp(pred) - y * pred, n_estimators=200).fit(table, y)
    assert ratio.predict(table).max() < 6
    assert R("gaussian", n_estimators=200).fit(X, np.round(Y / 8)).predict(X)[:, 1].min() > 1e-4


def gap(pred, s):
    return (pred * s).sum() / s.sum() - (pred * (1 - s)).sum() / (1 - s).sum()


def test_a_stiff_penalty_is_met_on_new_rows_by_default():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(13_000, 6))
    s = 1.0 * (rng.uniform(size=13_000) < X[:, 0])
    y = 3 * X[:, 0] + np.sin(4 * X[:, 1]) + 0.3 * rng.normal(size=13_000)
    model = R(lambda p, y, s: jnp.mean((p - y) ** 2) + 1000 * gap(p, s) ** 2)
    pred = model.fit(X[:3000], y[:3000], data={"s": s[:3000]}).predict(X[3000:])
    # Ignoring the first column altogether, and learning the second exactly, gives 0.84.
    assert np.mean((pred - y[3000:]) ** 2) < 0.88 and abs(gap(pred, s[3000:])) < 0.06


def test_a_stiff_penalty_does_not_stop_progress(rng):
    s, y = 1.0 * (rng.uniform(size=1000) < X[:, 0]), X[:, 0] + np.sin(5 * X[:, 1])
    model = R(lambda p, y, s: jnp.mean((p - y) ** 2) + 1e4 * gap(p, s) ** 2, fg.Tree(3), 40)
    pred = model.fit(X, y, data={"s": s}).predict(X)
    assert np.mean((pred - y) ** 2) < 0.25 * y.var() and abs(gap(pred, s)) < 0.01


def test_survival_curves(rng, tmp_path):
    time, event = rng.weibull(2, 1000) * np.exp(X[:, 0]), rng.uniform(size=1000) < 0.8
    y, times = np.c_[time, event], [0, 0.7, 2.0]
    cox = R("cox", "linear", 40, 0.5).fit(X, y)
    oracle = PHReg(time, X, event).fit()
    hazard = (
        oracle.baseline_cumulative_hazard_function[0](times)
        * np.exp(X[:5] @ oracle.params)[:, None]
    )
    cox.save(tmp_path / "model")
    assert_allclose(
        fg.load(tmp_path / "model").predict_survival(X[:5], times), np.exp(-hazard), atol=0.01
    )
    for loss, target in ("weibull_survival", y), ("weibull_interval", np.c_[time, time + 0.1]):
        model = R(loss, "linear", 5).fit(X, target)
        scale, shape = model.predict(X[:5]).T[:, :, None]
        assert_allclose(
            model.predict_survival(X[:5], times), stats.weibull_min.sf(times, shape, 0, scale)
        )
    with pytest.raises(ValueError, match="time, event"):
        R(n_estimators=1).fit(X, Y).predict_survival(X, times)


def test_the_cheap_log_gamma_is_exact_to_its_second_derivative():
    x = np.geomspace(1e-12, 1e14, 60)
    with jax.enable_x64(True):
        assert_allclose(
            log_gamma(np.r_[x, -0.5, -20.7]), special.gammaln(np.r_[x, -0.5, -20.7]), 1e-12, 1e-13
        )
        assert_allclose(jax.vmap(jax.grad(jax.grad(log_gamma)))(x), special.polygamma(1, x), 1e-12)


def test_the_plots_show_the_predicted_distribution(gaussian):
    model, table, y = gaussian[0], NEW[:300], NEW_Y[:300]
    normal = stats.norm(*model.predict(table).T)
    levels, shares = fg.plots.plot_calibration(model, table, y).lines[1].get_data()
    assert_allclose(shares, np.mean(normal.cdf(y)[:, None] <= levels, axis=0), atol=0.02)
    inside = fg.plots.plot_band(model, table, y, 3, level=0.6).collections[1].get_offsets()
    assert len(inside) == pytest.approx(np.sum(abs(normal.cdf(y) - 0.5) <= 0.3), abs=5)
    tails = R(fg.get_loss("quantile", q=[0.2, 0.7]), n_estimators=3).fit(X, Y)
    levels, shares = fg.plots.plot_calibration(tails, table, y).lines[1].get_data()
    assert_allclose(
        [levels, shares], [[0.2, 0.7], np.mean(y[:, None] <= tails.predict(table), axis=0)]
    )
    with pytest.raises(ValueError, match="no distribution"):
        fg.plots.plot_band(R(n_estimators=1).fit(X, Y), table, y)


def test_a_sharp_step_is_not_mistaken_for_spread(rng):
    is_high = X[:, 1] > 0.85
    model = R("gaussian").fit(X, 12 * is_high + 0.8 * rng.normal(size=1000))
    assert_allclose(model.predict(X[is_high]).mean(axis=0), [12, 0.8], atol=0.35)
