"""What every loss, learner and step rule must do: one table each."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import fgboost as fg

RNG = np.random.default_rng(1)
X = RNG.normal(size=(300, 4))
SIGNAL = X[:, 0] + np.sin(2 * X[:, 1])
REAL = SIGNAL + 0.5 * RNG.standard_t(5, size=300)
COUNT, POSITIVE, BINARY = RNG.poisson(np.exp(SIGNAL)), np.exp(REAL), REAL > 0
CLASSES = np.digitize(REAL, [-0.5, 1])
SURVIVAL = np.column_stack([np.ceil(10 * POSITIVE), RNG.random(300) < 0.7])


def naive_cox(f, y):
    return np.array(
        [
            event * (np.log(np.exp(f[y[:, 0] >= t]).sum()) - own)
            for own, (t, event) in zip(f, y, strict=True)
        ]
    )


def naive_lognormal(f, y):
    time = stats.lognorm(np.exp(f[:, 1]), scale=np.exp(f[:, 0]))
    return -np.where(y[:, 1], time.logpdf(y[:, 0]), time.logsf(y[:, 0]))


def naive_focal(f, y):
    p = special.expit(np.where(y, f, -f))
    return -((1 - p) ** 2) * np.log(p)


def naive_weibull(f, y):
    time = stats.weibull_min(np.exp(f[:, 1]), scale=np.exp(f[:, 0]))
    with np.errstate(divide="ignore"):
        within = np.log(time.sf(y[:, 0]) - time.sf(y[:, 1]))
    return -np.where(y[:, 0] == y[:, 1], time.logpdf(y[:, 0]), within)


def naive_crps(f, y):
    z = (y - f[:, 0]) / np.exp(f[:, 1])
    distance = stats.foldnorm(np.abs(z)).mean()
    return np.exp(f[:, 1]) * (distance - stats.halfnorm(scale=2**0.5).mean() / 2)


def naive_mixture(f, y):
    parts = [stats.norm.pdf(y, f[:, k], np.exp(f[:, k + 1])) for k in (0, 2)]
    return -np.log(special.expit(f[:, 4]) * parts[0] + special.expit(-f[:, 4]) * parts[1])


def naive_inflated(f, y):
    extra = special.expit(f[:, 1])
    return -np.log(extra * (y == 0) + (1 - extra) * stats.poisson.pmf(y, np.exp(f[:, 0])))


INTERVAL = np.column_stack([np.floor(POSITIVE), np.floor(POSITIVE) + 1])
INTERVAL[::3], INTERVAL[1::7, 1] = POSITIVE[::3, None], np.inf
# Families whose start may lie at infinity, or that have several: (target, formula)
FAMILIES = {
    "beta": (
        special.expit(REAL),
        lambda f, y: -stats.beta.logpdf(y, *np.exp(f[:, 1]) * special.expit([f[:, 0], -f[:, 0]])),
    ),
    "dispersed_gamma": (
        POSITIVE,
        lambda f, y: (
            -stats.gamma.logpdf(y, np.exp(-2 * f[:, 1]), scale=np.exp(f[:, 0] + 2 * f[:, 1]))
        ),
    ),
    "dispersed_negative_binomial": (
        COUNT,
        lambda f, y: -stats.nbinom.logpmf(y, np.exp(-f[:, 1]), special.expit(-f.sum(axis=1))),
    ),
    "gaussian_crps": (REAL, naive_crps),
    "gaussian_mixture": (REAL, naive_mixture),
    "lognormal": (
        POSITIVE,
        lambda f, y: -stats.lognorm.logpdf(y, np.exp(f[:, 1]), scale=np.exp(f[:, 0])),
    ),
    "weibull_interval": (INTERVAL, naive_weibull),
    "weibull_survival": (
        np.c_[POSITIVE, SURVIVAL[:, 1]],
        lambda f, y: naive_weibull(f, np.c_[y[:, 0], np.where(y[:, 1], y[:, 0], np.inf)]),
    ),
    "zero_inflated_poisson": (COUNT, naive_inflated),
}

# name: (target, an independent formula, correct up to a constant per row)
LOSSES = {
    "absolute": (REAL, lambda f, y: abs(y - f)),
    "cauchy": (REAL, lambda f, y: -stats.cauchy.logpdf(y - f)),
    "cox": (SURVIVAL, naive_cox),
    "expectile": (REAL, lambda f, y: (y - f) ** 2 / 2),
    "focal": (BINARY, naive_focal),
    "gamma": (POSITIVE, lambda f, y: -stats.expon.logpdf(y, scale=np.exp(f))),
    "gaussian": (REAL, lambda f, y: -stats.norm.logpdf(y, f[:, 0], np.exp(f[:, 1]))),
    "huber": (REAL, lambda f, y: special.huber(1, y - f)),
    "log_cosh": (REAL, lambda f, y: np.log(np.cosh(y - f))),
    "logistic": (BINARY, lambda f, y: -stats.bernoulli.logpmf(y, special.expit(f))),
    "lognormal_survival": (SURVIVAL, naive_lognormal),
    "mse": (REAL, lambda f, y: (y - f) ** 2 / 2),
    "negative_binomial": (COUNT, lambda f, y: -stats.nbinom.logpmf(y, 1, special.expit(-f))),
    "pairwise": (CLASSES, lambda f, y: ((y[:, None] > y) * np.logaddexp(0, f - f[:, None])).sum(1)),
    "poisson": (COUNT, lambda f, y: -stats.poisson.logpmf(y, np.exp(f))),
    "pseudo_huber": (REAL, lambda f, y: special.pseudo_huber(1, y - f)),
    "quantile": (REAL, lambda f, y: abs(y - f) / 2),
    "softmax": (CLASSES, lambda f, y: -special.log_softmax(f, axis=1)[np.arange(len(y)), y]),
    "student_t": (REAL, lambda f, y: -stats.t.logpdf(y, 4, f[:, 0], np.exp(f[:, 1]))),
    "tweedie": (COUNT, lambda f, y: 2 * np.exp(f / 2) + 2 * y * np.exp(-f / 2)),
}


class Nearest:
    """A learner written from the manual: the weighted mean of the rows nearest in one feature."""

    def fit(self, X, y, sample_weight):
        self.edges = np.quantile(X[:, 0], [0.25, 0.5, 0.75])
        cell = np.digitize(X[:, 0], self.edges)
        self.means = np.bincount(cell, sample_weight * y) / np.bincount(cell, sample_weight)
        return self

    def predict(self, X):
        return self.means[np.digitize(X[:, 0], self.edges)]


LEARNERS = {
    **{name: name for name in ("stump", "tree", "linear", "componentwise", "spline")},
    "ridge": fg.Linear(l2=10),
    "lasso": fg.Linear(l1=1),
    "scikit-learn": DecisionTreeRegressor(max_depth=2),
}


def estimator(loss, *args, **kwargs):
    kind = fg.BoostingClassifier if loss == "softmax" else fg.BoostingRegressor
    return kind(loss, *args, **kwargs)


def test_the_table_covers_the_catalogue():
    assert {*LOSSES, *FAMILIES, "ordinal"} == set(fg.list_losses()) & set(fg.losses.__all__)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_is_its_density_with_all_constants_and_descends(name, rng):
    (y, formula), loss = FAMILIES[name], fg.get_loss(name)
    pred = rng.normal(size=(300, loss.n_outputs)) / 3 + 0.5 * (np.arange(loss.n_outputs) == 0)
    with jax.enable_x64(True):
        assert_allclose(loss(pred[:24], 1.0 * y[:24]), formula(pred[:24], y[:24]), rtol=1e-7)
    model = fg.BoostingRegressor(name, fg.Tree(2), 10, 0.3).fit(X, y)
    assert model.train_loss_[-1] == pytest.approx(formula(model.predict_raw(X), y).mean())
    assert model.train_loss_[-1] < model.train_loss_[0] - 0.1


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_follows_its_formula_and_finite_differences(name, rng):
    y, formula = LOSSES[name][0][:24], LOSSES[name][1]
    n_outputs = 3 if name == "softmax" else fg.get_loss(name).n_outputs
    a, b = rng.normal(size=(2, 24, n_outputs)).squeeze()
    with jax.enable_x64(True):
        change = fg.get_loss(name)(a, 1.0 * y) - fg.get_loss(name)(b, 1.0 * y)
    gap = np.asarray(change) - (formula(a, y) - formula(b, y))
    assert_allclose(gap.sum() if name == "pairwise" else gap, 0, atol=1e-9)  # either row has a pair
    slope = optimize.approx_fprime(a.ravel(), lambda f: formula(f.reshape(a.shape), y).sum(), 1e-7)
    assert_allclose(fg.pseudo_residuals(name, a, y).ravel(), -slope, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "params", "formula"),
    [
        ("cauchy", {"scale": 3.0}, lambda f, y: -stats.cauchy.logpdf(y, f, 3)),
        ("expectile", {"q": 0.8}, lambda f, y: np.where(y > f, 0.8, 0.2) * (y - f) ** 2),
        ("focal", {"gamma": 0.0}, LOSSES["logistic"][1]),
        ("huber", {"delta": 0.3}, lambda f, y: special.huber(0.3, y - f)),
        (
            "negative_binomial",
            {"dispersion": 0.25},
            lambda f, y: -stats.nbinom.logpmf(y, 4, 4 / (4 + np.exp(f))),
        ),
        ("pseudo_huber", {"delta": 0.3}, lambda f, y: special.pseudo_huber(0.3, y - f)),
        ("quantile", {"q": 0.8}, lambda f, y: np.where(y > f, 0.8, 0.2) * abs(y - f)),
        ("student_t", {"df": 9.0}, lambda f, y: -stats.t.logpdf(y, 9, f[:, 0], np.exp(f[:, 1]))),
        ("tweedie", {"power": 1.2}, lambda f, y: np.exp(0.8 * f) / 0.8 + 5 * y * np.exp(-0.2 * f)),
    ],
)
def test_a_parameter_means_what_it_says(name, params, formula, rng):
    y, loss = 1.0 * LOSSES[name][0][:24], fg.get_loss(name, **params)
    a, b = rng.normal(size=(2, 24, loss.n_outputs)).squeeze()
    with jax.enable_x64(True):
        assert_allclose(loss(a, y) - loss(b, y), formula(a, y) - formula(b, y), atol=1e-10)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_starts_at_its_best_constant_and_descends_with_every_learner(name):
    y, formula = LOSSES[name]
    for learner in LEARNERS.values():
        model = estimator(name, learner, 8, 0.5).fit(X, y)
        assert (np.diff(model.train_loss_) <= 0).all()
        start = np.broadcast_to(model.init_, model.predict_raw(X).shape)
        drop = formula(start, y).mean() - formula(model.predict_raw(X), y).mean()
        assert drop > 0.02
        if name != "pairwise":  # which samples its pairs in a group this large
            assert model.train_loss_[0] - model.train_loss_[-1] == pytest.approx(drop)

    def at(constant):
        return formula(start * 0 + constant.squeeze(), y).mean()

    best = optimize.minimize(at, np.ravel(model.init_) + 0.3, method="Nelder-Mead")
    assert at(np.asarray(model.init_)) <= best.fun + 1e-12


@pytest.mark.parametrize("name", ["mse", "absolute", "poisson", "gaussian", "cox"])
@pytest.mark.parametrize("learner", ["stump", "tree", "linear", "componentwise", "spline"])
def test_integer_weights_equal_repeated_rows(name, learner):
    y, weight = LOSSES[name][0], np.random.default_rng(2).integers(4, size=300)
    repeated = np.repeat(np.arange(300), weight)
    model = estimator(name, fg.Tree(3) if learner == "tree" else learner, 8)
    expected = model.fit(X[repeated], y[repeated]).predict(X)
    assert_allclose(model.fit(X, y, weight).predict(X), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("learner", [*LEARNERS.values(), Nearest(), KNeighborsRegressor()])
@pytest.mark.parametrize("loss", ["mse", "poisson"])
def test_a_learner_adds_exactly_what_it_predicts(learner, loss):
    booster, table = fg.Booster(loss, learner, 0.3), X.copy()
    first = booster.init(table, COUNT)
    second, info = booster.step(first)
    assert_allclose(second.pred, first.pred + info.step * info.learner.predict(X))
    assert_allclose(second.predict(X), second.pred)
    assert info.pseudo_residuals @ info.learner.predict(X) > 0 and 0 < info.cosine <= 1
    assert info.step_size == pytest.approx(np.sqrt(np.mean((second.pred - first.pred) ** 2)))
    assert_allclose(booster.step(first)[0].pred, second.pred)  # the old state is still whole
    assert np.array_equal(table, X)


@pytest.mark.parametrize("learner", LEARNERS.values())
@pytest.mark.parametrize(
    "table", [np.full((300, 2), 0.1), X[:1], X[:2]], ids=["constant", "one", "two"]
)
def test_a_learner_copes_with_nothing_to_learn(learner, table):
    y = np.full(len(table), 3.0) if len(table) == 2 else REAL[: len(table)]
    assert_allclose(estimator("mse", learner, 3).fit(table, y).predict(table), y.mean())


@pytest.mark.parametrize("n_features", [4, 400])
@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (30, 0), (0, 20), (10, 20)])
def test_the_linear_learner_matches_scikit_learn(rng, n_features, l2, l1):
    table, weight = rng.normal(size=(300, n_features)) + 50, rng.uniform(1, 2, 300)
    table = np.column_stack([table, np.full(300, 0.1), 2 * table[:, 0]])
    y, oracle = table[:, 0] + REAL, Ridge(l2) if l2 else LinearRegression()
    if l1:
        oracle = ElasticNet(
            (l1 + l2) / weight.sum(), l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=10**5
        )
    model = estimator("mse", fg.Linear(l2, l1), 1, 1).fit(table, y, weight)
    assert_allclose(model.predict(table), oracle.fit(table, y, weight).predict(table), atol=1e-5)
    assert model.coef_[-2] == pytest.approx(0, abs=1e-12)


def test_splines_recover_smooth_terms_and_skip_noise():
    model = estimator("mse", "spline", 300, 0.3).fit(X, SIGNAL)
    assert np.abs(model.predict(X) - SIGNAL).mean() < 0.05
    assert model.feature_importances_[2:].sum() < 0.02


@pytest.mark.parametrize("step", ["auto", "line_search", "leaf"])
@pytest.mark.parametrize("direction", ["auto", "gradient", "newton"])
@pytest.mark.parametrize("name", ["mse", "cauchy", "gamma", "focal", "student_t"])
def test_a_guarded_step_rule_never_climbs(step, direction, name):
    model = estimator(name, "tree", 12, 1, direction, step).fit(X, LOSSES[name][0])
    assert (np.diff(model.train_loss_) <= 0).all()
    assert model.train_loss_[-1] < model.train_loss_[0] - 0.1


@pytest.mark.parametrize("name", ["mse", "absolute", "huber", "poisson", "gamma"])
@pytest.mark.parametrize("step", ["line_search", "leaf"])
def test_a_search_finds_the_minimum(name, step):
    y, formula = LOSSES[name]
    booster = fg.Booster(name, fg.Tree(2, min_samples_leaf=30), 1, "gradient", step)
    before = booster.init(X, y)
    after, info = booster.step(before)
    fitted = info.learner.predict(X)
    for rows in [fitted == value for value in set(fitted)] if step == "leaf" else [slice(None)]:
        best = optimize.minimize_scalar(
            lambda t, rows=rows: formula(before.pred + t * fitted, y)[rows].sum(), tol=1e-12
        )
        assert formula(after.pred, y)[rows].sum() == pytest.approx(best.fun, rel=1e-10)


def test_newton_needs_curvature():
    with pytest.raises(ValueError, match="direction='auto'"):
        estimator("absolute", "tree", 1, direction="newton").fit(X, REAL)


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(1.0, momentum=0.9), optax.sgd(1.0, momentum=0.8, nesterov=True), optax.adam(1.0)],
)
def test_with_an_exact_learner_boosting_is_the_optimiser_on_the_predictions(optimizer):
    schedule, exact = optax.linear_schedule(0.3, 0.05, 15), KNeighborsRegressor(1)
    model = estimator("log_cosh", exact, 15, schedule, step="constant", optimizer=optimizer).fit(
        X, REAL
    )
    with jax.enable_x64(True):
        pred = np.full(300, model.init_)
        state = optimizer.init(pred)
        for count in range(15):
            update, state = optimizer.update(np.tanh(pred - REAL), state)
            pred = pred + float(schedule(count)) * np.asarray(update)
    assert_allclose(model.predict(X), pred, atol=1e-9)


def test_a_bare_transformation_still_points_downhill():
    bare, whole = (
        estimator("mse", "tree", 5, step="constant", optimizer=optimizer).fit(X, REAL).predict(X)
        for optimizer in (optax.trace(0.9), optax.sgd(1.0, momentum=0.9))
    )
    assert_allclose(bare, whole)
