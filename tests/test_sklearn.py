import copy
import io
import pickle
from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import (
    check_estimators_overwrite_params,
    check_estimators_pickle,
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

import fgboost as fg
from fgboost.core import progress

pytestmark = pytest.mark.usefixtures("short_trials")


def expected_failures(estimator):
    if getattr(estimator, "n_estimators", None) != "auto":
        return {}
    reason = "the random validation split parts a repeated row, but not a weighted one"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks(
    [
        fg.BoostingRegressor(),
        fg.BoostingClassifier(),
        fg.DescentRegressor(),
        fg.DescentClassifier(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    if "sparse" in check.func.__name__ and "n_estimators" in estimator.get_params():
        estimator = clone(estimator).set_params(n_estimators=5)  # they fit ten formats each
    check(estimator)


@pytest.mark.parametrize("check", [check_estimators_pickle, check_estimators_overwrite_params])
def test_a_blend_is_an_estimator(check):
    check("blend", fg.BlendClassifier(members=[fg.BoostingClassifier(n_estimators=5)]))


@pytest.mark.parametrize("kind", [fg.BoostingRegressor, fg.BoostingClassifier])
def test_the_expected_failure_passes_with_fixed_rounds(kind):
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind(n_estimators=20))


def test_a_pipeline_passes_weights_and_offsets_on(table, rng):
    (X, y), weight, offset = table, rng.uniform(1, 2, 300), rng.normal(size=300)
    pipeline = make_pipeline(StandardScaler(), fg.BoostingRegressor("mse", "linear", 1, 1.0))
    pipeline.fit(X, y, boostingregressor__sample_weight=weight, boostingregressor__offset=offset)
    expected = LinearRegression().fit(X, y - offset, weight).predict(X) + offset
    assert_allclose(pipeline.predict(X, offset=offset), expected)


def test_a_parallel_search_takes_a_lambda_and_nested_learner_settings(table):
    X, y = table[0], np.exp(table[1] / 2)
    loss = lambda pred, y: jnp.exp(pred) - y * pred  # noqa: E731
    model = fg.BoostingRegressor(fg.Loss(loss, link="log"), fg.Tree(), 20)
    grid, folds = {"learner__max_depth": [1, 4]}, KFold(2)
    search = GridSearchCV(model, grid, scoring=fg.make_scorer(loss), cv=folds, n_jobs=2).fit(X, y)

    def by_hand(depth, train, test):
        fitted = fg.BoostingRegressor("poisson", fg.Tree(depth), 20).fit(X[train], y[train])
        return -np.mean(fitted.predict(X[test]) - y[test] * np.log(fitted.predict(X[test])))

    expected = [np.mean([by_hand(depth, *fold) for fold in folds.split(X)]) for depth in (1, 4)]
    assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-6)
    assert model.learner.max_depth == "auto"


def test_nested_settings_reach_a_named_or_foreign_learner():
    assert fg.BoostingRegressor().set_params(learner__max_depth=2).learner.max_depth == 2
    model = fg.BoostingRegressor(learner=Ridge())
    assert clone(model).set_params(learner__alpha=3.0).get_params()["learner__alpha"] == 3.0
    assert model.learner.alpha == 1.0


@pytest.mark.parametrize(
    "model",
    [
        fg.BoostingRegressor(lambda pred, y: (pred - y) ** 2, n_estimators=5),
        fg.BoostingRegressor("mse", "stump", 5, optax.linear_schedule(0.5, 0.1, 5)),
        fg.BoostingRegressor("mse", "spline", 5, optimizer=optax.sgd(1.0, momentum=0.5)),
        fg.BoostingRegressor("mse", DecisionTreeRegressor(max_depth=2), 5),
        fg.DescentRegressor(
            model=(lambda key, X: jnp.zeros(4), lambda params, X: X @ params),
            optimizer=optax.adam(0.1),
            n_steps=5,
        ),
    ],
    ids=["lambda", "schedule", "optimiser", "foreign learner", "own model"],
)
def test_pickle_keeps_predictions_and_functions(table, model):
    X, y = table
    expected = clone(model).fit(X, y).predict(X)
    restored = pickle.loads(pickle.dumps(clone(model).fit(X, y)))
    assert_array_equal(restored.predict(X), expected)
    assert_array_equal(restored.fit(X, y).predict(X), expected)
    for twin in (copy.copy(model), copy.deepcopy(model)):
        assert twin.loss is model.loss and vars(twin).keys() == vars(model).keys()


@pytest.mark.parametrize("learner", ["tree", "stump", "linear", "spline"])
@pytest.mark.parametrize("loss", ["mse", "gaussian"])
def test_each_stage_is_the_shorter_fit(table, loss, learner):
    X, y = table
    stages = list(fg.BoostingRegressor(loss, learner, 6).fit(X, y).staged_predict(X))
    assert len(stages) == 6
    for count in (1, 4, 6):
        shorter = fg.BoostingRegressor(loss, learner, count).fit(X, y)
        assert_allclose(stages[count - 1], shorter.predict(X), atol=1e-12)


def test_staged_probabilities_give_the_training_loss(table):
    X, y = table[0], np.array(["a", "b", "c"])[np.digitize(table[1], [-1, 1])]
    model = fg.BoostingClassifier(n_estimators=5).fit(X, y)
    losses = [metrics.log_loss(y, proba) for proba in model.staged_predict_proba(X)]
    assert_allclose(losses, model.train_loss_[1:])
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"subsample": 0.5, "learner": fg.Tree(3, max_features=0.5)},
        {"loss": "absolute"},
        {"loss": "absolute", "subsample": 0.5, "learner": "stump"},
        {"loss": "gaussian", "learner": fg.Tree(2)},
        {"learner": "stump"},
        {"learner": "componentwise"},
        {"learner": "spline", "learning_rate": optax.linear_schedule(0.3, 0.01, 200)},
        {"learner": fg.Tree(2), "optimizer": optax.sgd(1.0, momentum=0.5)},
    ],
    ids=lambda settings: "-".join(settings) or "default",
)
def test_a_warm_start_of_100_and_100_rounds_equals_200(table, settings):
    X, y = table
    whole = fg.BoostingRegressor(n_estimators=200, **settings).fit(X, y)
    halves = fg.BoostingRegressor(n_estimators=100, warm_start=True, **settings).fit(X, y)
    halves = pickle.loads(pickle.dumps(halves)).set_params(n_estimators=200).fit(X, y)
    assert_allclose(halves.train_loss_, whole.train_loss_, rtol=1e-9)
    assert_allclose(halves.predict(X), whole.predict(X), atol=1e-9)


def test_a_warm_start_refuses_what_it_cannot_continue(table):
    X, y = table
    model = fg.BoostingClassifier(n_estimators=3, warm_start=True).fit(X, y > 0)
    with pytest.raises(ValueError, match="at least"):
        copy.copy(model).set_params(n_estimators=2).fit(X, y > 0)
    with pytest.raises(ValueError, match="unknown class"):
        model.fit(X, np.digitize(y, [0, 1]))


@pytest.mark.parametrize(
    "model",
    [
        fg.BoostingClassifier(n_estimators=3),
        fg.BoostingClassifier(n_estimators=3, warm_start=True),
        fg.DescentClassifier(n_steps=3),
    ],
)
def test_an_interrupted_fit_leaves_the_model_as_it_was(table, model):
    def interrupt(state, info):
        raise KeyboardInterrupt

    (X, y), model = table, clone(model)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y > 0, callback=interrupt)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y > 0).predict_proba(X), model.train_loss_.copy(), model.classes_.copy()
    other = X[:, :2], np.where(y > 1, "high", "low")
    if getattr(model, "warm_start", False):
        other, model.n_estimators = (-X, y > 0), 6
    with pytest.raises(KeyboardInterrupt):
        model.fit(*other, callback=interrupt)
    after = model.predict_proba(X), model.train_loss_, model.classes_
    for old, new in zip(before, after, strict=True):
        assert_array_equal(new, old)


def test_partial_dependence_finds_the_terms(table):
    X = pd.DataFrame({"x": table[0][:, 0], "city": np.where(table[0][:, 1] > 0, "Oslo", "Bern")})
    y = 2 * X["x"] + 3 * (X["city"] == "Oslo")
    model = fg.BoostingRegressor("mse", "linear", 1, 1.0).fit(X, y)
    along = partial_dependence(model, X, ["x"], grid_resolution=5)
    assert_allclose(np.diff(along["average"][0]) / np.diff(along["grid_values"][0]), 2)
    across = partial_dependence(model, X, ["city"], categorical_features=["city"])
    assert_allclose(np.diff(across["average"][0]), 3)
    classifier = fg.BoostingClassifier(n_estimators=20).fit(X, X["x"] > 0)
    chances = partial_dependence(classifier, X, ["x"], grid_resolution=2)["average"][0]
    assert chances[0] < 0.2 and chances[1] > 0.8


@pytest.mark.parametrize(
    "loss, metric",
    [
        ("mse", lambda *args, **kwargs: metrics.mean_squared_error(*args, **kwargs) / 2),
        (lambda pred, y: jnp.abs(pred - y).mean(), metrics.mean_absolute_error),
        (fg.get_loss("quantile", q=0.9), partial(metrics.mean_pinball_loss, alpha=0.9)),
        (
            fg.Loss(lambda pred, y: y * (jnp.log(y) - pred - 1) + jnp.exp(pred), link="log"),
            lambda *args, **kwargs: metrics.mean_poisson_deviance(*args, **kwargs) / 2,
        ),
    ],
    ids=["mse", "reduced", "quantile", "log link"],
)
def test_a_scorer_judges_any_regressor_on_the_scale_of_its_loss(table, rng, loss, metric):
    X, y, weight = table[0], np.exp(table[1] / 2), rng.uniform(1, 2, 300)
    for model in (
        fg.BoostingRegressor("mse", "tree", 5),
        make_pipeline(StandardScaler(), fg.BoostingRegressor("poisson", "linear", 5)),
        ExtraTreesRegressor(3, max_depth=2, random_state=0),
    ):
        expected = metric(y, model.fit(X, y).predict(X), sample_weight=weight)
        assert fg.make_scorer(loss)(model, X, y, weight) == pytest.approx(-expected)


@pytest.mark.parametrize("loss, cuts", [("logistic", [0]), ("softmax", [0]), ("softmax", [-1, 1])])
def test_a_scorer_judges_any_classifier(table, loss, cuts):
    X, y = table[0], np.array(["z", "m", "a"])[np.digitize(table[1], cuts)]
    for model in (
        fg.BoostingClassifier(n_estimators=5),
        fg.BoostingClassifier("softmax", n_estimators=5),
        LogisticRegression(),
    ):
        expected = metrics.log_loss(y, model.fit(X, y).predict_proba(X))
        assert fg.make_scorer(loss)(model, X, y) == pytest.approx(-expected)
    with pytest.raises(ValueError, match="unknown class in row 0"):
        fg.make_scorer(loss)(model, X, ["new", *y[1:]])


def test_a_scorer_takes_several_outputs_and_per_row_arrays(table, rng):
    (X, y), shift = table, rng.normal(size=300)
    model = fg.BoostingRegressor("gaussian", n_estimators=5).fit(X, y)
    expected = stats.norm.logpdf(y, *model.predict(X).T).mean()
    assert fg.make_scorer("gaussian")(model, X, y) == pytest.approx(expected)

    def scaled(pred, y, scale):
        return scale * (pred - y) ** 2

    model = fg.BoostingRegressor(n_estimators=5).fit(X, y)
    score = fg.make_scorer(scaled)(model, X, y, offset=shift, data={"scale": shift**2})
    assert score == pytest.approx(-np.mean(shift**2 * (model.predict(X) + shift - y) ** 2))


def test_a_scorer_gets_the_weights_of_a_search_and_sees_through_it(table, rng):
    (X, y), weight = table, rng.uniform(0, 2, 300)
    scoring = {"ours": fg.make_scorer("absolute"), "theirs": "neg_mean_absolute_error"}
    search = GridSearchCV(Ridge(), {"alpha": [1, 99]}, scoring=scoring, refit="ours", cv=2)
    results = search.fit(X, y, sample_weight=weight).cv_results_
    assert_allclose(results["mean_test_ours"], results["mean_test_theirs"])
    nested = make_pipeline(StandardScaler(), search)
    assert_allclose(*(cross_val_score(nested, X, y, scoring=s, cv=2) for s in scoring.values()))


@pytest.mark.parametrize(
    "verbose, is_terminal, is_long, is_shown",
    [
        (True, False, False, True),
        (False, True, True, False),
        ("auto", True, True, True),
        ("auto", True, False, False),
        ("auto", False, True, False),
    ],
)
def test_the_progress_bar(table, monkeypatch, verbose, is_terminal, is_long, is_shown):
    screen, clock = io.StringIO(), [0.0]
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    monkeypatch.setattr(progress.tqdm, "monitor_interval", 0)

    def pass_time(state, info):
        clock[0] += is_long

    fg.BoostingRegressor(n_estimators=7, verbose=verbose).fit(*table, callback=pass_time)
    assert "/7" in screen.getvalue() if is_shown else not screen.getvalue()
