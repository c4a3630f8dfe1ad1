"""Directions, step rules, callbacks and metrics that a user supplies."""

import pickle

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import metrics
from sklearn.neighbors import KNeighborsRegressor

import fgboost as fg
from fgboost.trees.bins import Bins
from fgboost.tuning import kinds

R = fg.BoostingRegressor


def test_a_function_as_direction_and_step_follows_the_naive_recursion(table):
    X, y = table
    rules = dict(direction=lambda point: np.tanh(point.pseudo_residuals), step=lambda _, p: p.round)
    model, pred = R("mse", KNeighborsRegressor(1), 5, 0.3, **rules).fit(X, y), y.mean()
    for round_ in range(5):
        pred = pred + 0.3 * round_ * np.tanh(y - pred)
    assert_allclose(model.predict(X), pred, atol=1e-12)
    assert_allclose(pickle.loads(pickle.dumps(model)).fit(X, y).predict(X), pred, atol=1e-12)


def test_a_point_speaks_in_the_losses_own_terms(table, rng):
    (X, y), weight, offset = table, rng.uniform(1, 3, 300), rng.normal(size=(300, 2)) / 5
    points = []
    model = R("gaussian", n_estimators=3, step=lambda _, point: points.append(point) or 1.0)
    model.fit(X, y, weight, offset=offset)
    point = points[2]
    assert_allclose(point.pred, list(model.staged_predict_raw(X, offset=offset))[1])
    z, spread = (point.y - point.pred[:, 0]) / np.exp(point.pred[:, 1]), np.exp(point.pred[:, 1])
    assert_allclose(point.pseudo_residuals, np.c_[z / spread, z**2 - 1], atol=1e-12)
    assert_allclose(point.curvature, np.c_[spread**-2, 2 * z**2], atol=1e-12)


@pytest.mark.parametrize("loss", ["mse", "huber", "absolute"])
def test_loss_along_lets_a_user_search_the_line(table, rng, loss):
    def brent(loss_along, point):
        return optimize.minimize_scalar(loss_along, tol=1e-12).x

    weight = rng.uniform(1, 3, 300)
    ours, theirs = (R(loss, "linear", 1, 0.5, "gradient", step) for step in (brent, "line_search"))
    assert_allclose(*(m.fit(*table, weight).predict(table[0]) for m in (ours, theirs)), atol=1e-6)


def test_a_weighted_target_is_newtons_direction(table, rng):
    def newton(point):
        return point.target(point.pseudo_residuals / point.curvature, point.curvature)

    X, y, weight = table[0], np.exp(table[1] / 2), rng.uniform(1, 3, 300)
    ours, theirs = (R("poisson", "stump", 9, 0.3, way, "constant") for way in (newton, "newton"))
    assert_allclose(*(model.fit(X, y, weight).predict(X) for model in (ours, theirs)))


def test_rules_keep_state_and_old_states_stay_valid(table):
    class Heavy(fg.Direction):
        def init(self, point):
            return 0.0

        def propose(self, point, velocity):
            velocity = 0.7 * velocity + point.pseudo_residuals
            return point.target(velocity), velocity

    class Halving(fg.StepRule):
        def init(self, point):
            return 1.0

        def size(self, line, t):
            return line.move(t), t / 2

    booster = fg.Booster("log_cosh", "stump", 0.4, Heavy(), Halving())
    states = [booster.init(*table)]
    for _ in range(4):
        states.append(booster.step(states[-1])[0])
    schedule, momentum = lambda count: 0.4 / 2**count, optax.sgd(1.0, momentum=0.7)
    model = R("log_cosh", "stump", 4, schedule, step="constant", optimizer=momentum).fit(*table)
    assert_allclose(states[-1].pred, model.predict(table[0]))
    assert_allclose(booster.step(states[2])[0].pred, states[3].pred)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"direction": lambda point: point.pseudo_residuals[:5]}, "pred's shape"),
        ({"direction": lambda point: np.nan * point.y}, "300 are not finite"),
        ({"direction": lambda point: point.target(point.y, -(point.y**2))}, "negative"),
        ({"direction": fg.Direction}, "instance"),
        ({"step": lambda loss_along, point: None}, "finite number"),
        ({"eval_metric": "auc"}, "roc_auc"),
    ],
)
def test_a_faulty_rule_is_named(table, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        R(n_estimators=2, **settings).fit(*table)


def test_only_true_stops_a_fit_and_the_callback_sees_the_held_out_loss(table):
    (X, y), seen = table, []

    def callback(state, info):
        seen.append(info.validation_loss)
        return np.equal(state.round, 7) or "something truthy"

    model = R(n_estimators=50).fit(X[:200], y[:200], eval_set=(X[200:], y[200:]), callback=callback)
    errors = [np.mean((pred - y[200:]) ** 2) / 2 for pred in model.staged_predict(X[200:])]
    assert len(seen) == model.n_estimators_ == 7
    assert_allclose(seen, errors)


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("roc_auc", lambda y, p, w: -metrics.roc_auc_score(y, p, sample_weight=w)),
        ("accuracy", lambda y, p, w: -metrics.accuracy_score(y, p > 0.5, sample_weight=w)),
        (
            lambda pred, y: (1 / (1 + jnp.exp(-pred)) - y) ** 2,
            lambda y, p, w: metrics.brier_score_loss(y, p, sample_weight=w),
        ),
    ],
)
def test_eval_metric_chooses_the_round(table, rng, metric, oracle):
    X, y, weight = table[0], table[1] > 0.5, rng.uniform(1, 3, 100)
    labels = np.where(y, "yes", "no")
    parts = X[:200], labels[:200]
    held_out = {"X": X[200:], "y": labels[200:], "sample_weight": weight}
    settings = dict(learner=fg.Tree(3), learning_rate=0.4)
    model = fg.BoostingClassifier(eval_metric=metric, **settings).fit(*parts, eval_set=held_out)
    longer = fg.BoostingClassifier(n_estimators=model.n_estimators_ + 10, **settings).fit(*parts)
    curve = [oracle(y[200:], p[:, 1], weight) for p in longer.staged_predict_proba(X[200:])]
    assert_allclose(model.validation_loss_[1:], curve[:-10])
    assert model.validation_loss_[-1] == pytest.approx(min(curve))


def test_a_metric_sees_predictions_on_its_own_scale(table):
    X, y = table[0], np.exp(table[1] / 2)
    model = R("poisson", n_estimators=4, eval_metric="absolute").fit(X, y, eval_set=(X, y))
    assert model.validation_loss_[-1] == pytest.approx(np.abs(model.predict(X) - y).mean())


def test_a_default_fit_bins_its_table_once(table, monkeypatch):
    calls = []
    for name in ("of", "encode"):
        original = getattr(Bins, name)
        monkeypatch.setattr(Bins, name, lambda *a, f=original, n=name: calls.append(n) or f(*a))
    monkeypatch.setattr(kinds, "TREES", [tree for tree in kinds.TREES if not tree.derive])
    R().fit(*table)
    assert calls == ["of", "encode"]


def test_terms_of_one_model_read_different_views(table, tmp_path):
    X, y = np.where(table[0] > 2, np.nan, table[0]), table[1]
    model = R("mse", "stump", 5, 0.5, warm_start=True).fit(X, y)
    first = model.predict(X)
    model.set_params(learner="linear", n_estimators=6, learning_rate=1.0).fit(X, y)
    rest = R("mse", "linear", 1, 1.0).fit(X, y - first)
    model.save(tmp_path / "model")
    assert_allclose(fg.load(tmp_path / "model").predict(X), first + rest.predict(X))
