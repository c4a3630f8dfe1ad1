"""A loss's own parameters, and blends."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict
from statsmodels.miscmodels.ordinal_model import OrderedModel

import fgboost as fg

R, C = fg.BoostingRegressor, fg.BoostingClassifier
RNG = np.random.default_rng(0)
X = RNG.normal(size=(2000, 3))
LINE, CURVE = X @ [1, -0.5, 0], 2 * np.sin(2 * X[:, 0]) + X[:, 1]


def student(pred, y, params):
    return -stats.t.logpdf(y, jnp.exp(params["log_df"]), pred, params["scale"])


def test_ordinal_matches_statsmodels_and_survives_a_file(rng, tmp_path):
    y = np.array(list("abcd"))[np.digitize(LINE + rng.logistic(size=2000), [-1, 0.3, 2])]
    model = C("ordinal", "linear", 60, 0.7).fit(X, y)
    oracle = OrderedModel(np.unique(y, return_inverse=True)[1], X, distr="logit").fit(
        method="newton", disp=0
    )
    thresholds = oracle.model.transform_threshold_params(oracle.params)[1:-1]
    assert_allclose(model.coef_, oracle.params[:3], atol=1e-4)
    assert_allclose(model.loss_params_["thresholds"] - model.intercept_, thresholds, atol=1e-4)
    model.save(tmp_path / "model")
    loaded = fg.load(tmp_path / "model")
    assert_allclose(loaded.predict_proba(X), oracle.predict(X), atol=1e-4)
    assert (loaded.predict(X) == loaded.classes_[loaded.predict_proba(X).argmax(axis=1)]).all()
    assert fg.make_scorer("ordinal")(loaded, X, y) == pytest.approx(oracle.llf / 2000)


def test_a_dispersion_matches_statsmodels(rng):
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + LINE / 2)))
    model = R(fg.get_loss("negative_binomial", dispersion="fit"), "linear", 40, 0.7).fit(X, y)
    oracle = sm.NegativeBinomial(y, sm.add_constant(X)).fit(method="newton", disp=0)
    assert_allclose(
        [model.intercept_, *model.coef_, model.loss_params_["dispersion"]], oracle.params, atol=1e-4
    )
    with pytest.raises(ValueError, match="cannot learn delta"):
        fg.get_loss("huber", delta="fit")


@pytest.mark.parametrize("unit", [1e-5, 1e6])
def test_a_scale_and_a_tail_are_judged_out_of_fold_at_any_scale(rng, unit):
    loss = fg.Loss(student, params={"log_df": 2.0, "scale": 1.0})
    learnt = R(loss).fit(X, unit * (CURVE + 0.8 * rng.standard_t(3, 2000))).loss_params_
    assert learnt["scale"] / unit == pytest.approx(0.82, abs=0.08)
    assert np.exp(learnt["log_df"]) == pytest.approx(3.2, abs=0.7)


@pytest.mark.parametrize("n_targets", [3, 12])
def test_a_linear_head_learns_an_embedding(rng, n_targets):
    def head(pred, y, params):
        return ((pred @ params["weights"] + params["bias"] - y) ** 2).sum(axis=1)

    true = rng.normal(size=(2, n_targets))
    signal = np.c_[np.sin(2 * X[:, 0]), np.abs(X[:, 1])] @ true + 5
    first = {"weights": rng.normal(size=true.shape), "bias": np.zeros(n_targets)}
    model = R(fg.Loss(head, n_outputs=2, params=first), fg.Tree(3), 100)
    learnt = model.fit(X, signal + 0.1 * rng.normal(size=signal.shape)).loss_params_
    assert np.std(model.predict(X) @ learnt["weights"] + learnt["bias"] - signal) < 0.08


def test_a_users_optimiser_takes_one_step_in_each_round():
    loss = fg.Loss(lambda p, y, params: (p - y) ** 2 + (params[0] - 3) ** 2, params=(1.0,))
    model = R(loss, "stump", 4, params_optimizer=optax.sgd(0.1)).fit(X, LINE)
    assert model.loss_params_[0] == pytest.approx(3 - 2 * 0.8**4)


def test_blend_weights_minimise_the_out_of_fold_loss(rng, tmp_path):
    y, offset, weight = (
        LINE + np.sign(X[:, 2]) + rng.normal(size=2000),
        X[:, 0] / 3,
        rng.uniform(1, 2, 2000),
    )
    members = [R(learner="stump", n_estimators=30), R("absolute", "linear", "auto", 1.0)]
    blend = fg.BlendRegressor("mse", members, cv=KFold(3)).fit(X, y, weight, offset=offset)
    oracles, options = (
        [members[0], LinearRegression()],
        dict(cv=KFold(3), params={"sample_weight": weight}),
    )
    apart = np.array([cross_val_predict(model, X, y - offset, **options) for model in oracles])
    share = optimize.minimize_scalar(lambda w: weight @ ([w, 1 - w] @ apart + offset - y) ** 2).x
    assert_allclose(blend.weights_, [share, 1 - share], atol=1e-4)
    assert_allclose(blend.oof_raw_, blend.weights_ @ apart + offset)
    final = [clone(model).fit(X, y - offset, weight).predict(X) for model in oracles]
    blend.save(tmp_path / "model")
    loaded = fg.load(tmp_path / "model")
    assert_allclose(loaded.predict(X, offset=offset), blend.weights_ @ final + offset)
    assert_allclose(
        loaded.set_params(cv=KFold(3)).fit(X, y, weight, offset=offset).weights_, blend.weights_
    )


def test_the_default_blend_of_classes_is_no_worse_than_its_members(tmp_path, short_trials):
    table, y = X[:400], np.array(["x", "y", "z"])[np.digitize(CURVE[:400] + X[400:800, 0], [-1, 1])]
    blend = fg.BlendClassifier().fit(table, y)
    assert blend.cv_loss_ <= blend.member_losses_.min() < 0.9
    assert [len(models) for models in blend.members_] == [1, 5]
    blend.save(tmp_path / "model")
    assert_allclose(fg.load(tmp_path / "model").predict_proba(X), blend.predict_proba(X))
    assert set(blend.predict(X)) == {"x", "y", "z"}
    with pytest.raises(TypeError, match="BoostingClassifier"):
        fg.BlendClassifier(members=[R()]).fit(table, y)
