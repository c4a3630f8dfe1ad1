"""The quick paths for sparse tables, small nodes and many outputs give what the plain ones give."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fgboost as fg
from fgboost.core.rows import Rows
from fgboost.objective import Objective, objective, program
from fgboost.objective.vectorise import log
from fgboost.trees import columns, workspace

R = fg.BoostingRegressor
RANDOM = fg.Tree(9, min_samples_leaf=1, max_thresholds=2, feature_per_level=True)


def mostly_zero(rng, n_rows=1500):
    X = rng.normal(size=(n_rows, 70)).round(1) * (rng.random((n_rows, 70)) < np.r_[1, [0.05] * 69])
    y = X[:, :8].sum(axis=1) + (X[:, 9] < 0) + rng.normal(0, 0.1, n_rows)
    X[rng.random(X.shape) < 0.003] = np.nan
    return X, y


@pytest.mark.parametrize(
    "learner",
    [fg.Tree(), fg.Stump(), RANDOM, fg.Tree(derive=["arithmetic"], features=range(1, 60))],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_input_and_sparse_counting_change_no_tree(learner, is_weighted, rng, monkeypatch):
    (X, y), model = mostly_zero(rng), R("mse", learner, 5, n_jobs=2)
    weight = rng.integers(3, size=len(y)) if is_weighted else None
    from_sparse = model.fit(sparse.coo_matrix(X), y, weight).predict(sparse.csc_array(X))
    from_dense = model.fit(X, y, weight).predict(X)
    monkeypatch.setattr(columns, "_ROW_COST", 10**6)
    plain = model.fit(X, y, weight).predict(X)
    np.testing.assert_allclose([from_sparse, from_dense], [plain, plain], 0, 1e-13)


def test_repeated_entries_add_up_and_the_callers_matrix_stays():
    X = sparse.csr_array(([1, 2, 3, 0], [1, 1, 1, 0], [0, 2, 3, 4, 4]), (4, 2))
    model = R("mse", "stump", 1, 1).fit(X, [5, 5, 1, 1])
    assert model.predict([[0, 1], [0, 2]]).tolist() == [1, 5] and X.nnz == 4


def test_a_sparse_table_is_never_spelled_out(rng, tmp_path):
    X = sparse.random_array((10_000, 15_000), density=3e-4, format="csr", rng=rng)
    y, model = X[:, :50].sum(axis=1), R(learner=fg.Tree(3, min_samples_leaf=1), n_estimators=3)
    model.fit(X[:, :50], y).predict(X[:, :50])  # loads the kernels
    tracemalloc.start()
    model.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    model.save(tmp_path / "model")
    assert peak < 10_000 * 15_000 / 3 and (tmp_path / "model").stat().st_size < 2e6
    assert model.train_loss_[-1] < model.train_loss_[0]
    with pytest.raises(ValueError, match=r"Only trees.*toarray"):
        R(learner="linear").fit(X, y)


@pytest.mark.parametrize("model", [R(), R(learner="linear", n_estimators=100)])
def test_a_pipeline_with_a_default_one_hot_encoder(model, rng):
    X, effect = rng.integers(20, size=(400, 2)), rng.normal(size=20)
    assert (
        make_pipeline(OneHotEncoder(), model).fit(X, effect[X[:, 0]]).score(X, effect[X[:, 0]])
        > 0.99
    )


@pytest.mark.parametrize(
    "learner",
    [
        RANDOM,
        fg.Tree(7, max_thresholds=3, max_features=0.6, monotone={0: 1}, interactions=[range(20)]),
    ],
)
def test_small_nodes_split_as_their_histograms_would(learner, rng, monkeypatch):
    X = pd.DataFrame(rng.normal(size=(2500, 37)))
    y, weight = X[0] + X[1] * X[35] + rng.normal(size=2500), rng.integers(1, 4, 2500)
    X[1], X[2], X[3] = X[1].mask(X[2] > 0.5), X[2].round(), pd.Categorical(y.round() % 5)
    model = R("mse", learner, 4, subsample=0.7)
    quick = model.fit(X, y, weight).predict(X)
    monkeypatch.setattr(workspace, "_MOST_LISTED", 0)
    assert np.array_equal(quick, model.fit(X, y, weight).predict(X))


def test_vector_leaves_hold_each_outputs_shrunken_mean(table, rng, tmp_path):
    (X, y), weight = table, rng.uniform(1, 3, 300)
    Y = np.c_[y, 5 * X[:, 0], X[:, 1] ** 2]
    model = R("mse", fg.Tree(3, l2=7, vector_leaves=True), 1, 1).fit(X, Y, weight)
    model.save(tmp_path / "model")
    pred, mean = fg.load(tmp_path / "model").predict(X), np.average(Y, 0, weight)
    leaves = np.unique(pred, axis=0, return_inverse=True)[1]
    assert 4 < leaves.max() < 8
    for leaf in range(leaves.max() + 1):
        own = weight * (leaves == leaf)
        np.testing.assert_allclose(pred[own > 0][0], mean + own @ (Y - mean) / (own.sum() + 7))


def test_many_classes_get_vector_leaves_and_are_learnt(rng):
    centres, y = rng.normal(0, 1.5, (40, 6)), np.arange(1400) % 40
    X = centres[y] + rng.normal(size=(1400, 6))
    model = fg.BoostingClassifier().fit(X[:600], y[:600])
    best = np.mean(((X[600:, None] - centres) ** 2).sum(axis=2).argmin(axis=1) == y[600:])
    assert (
        "vector_leaves=True" in repr(model.learner_) and model.score(X[600:], y[600:]) > 0.7 * best
    )


def test_a_rare_class_takes_a_step_near_the_logarithm_of_newtons():
    y = np.arange(2000) % 100
    model = fg.BoostingClassifier("softmax", "stump", 1, 0.1).fit(np.eye(100)[y], y)
    raw = model.predict_raw(np.eye(100))
    assert 0.1 * np.log(100) < raw[0, 0] - raw[1, 0] < 0.1 * 100 / 3  # Newton's is 100


def test_many_squared_errors_take_newtons_step_however_long(rng):
    x = np.arange(200)[:, None] < 2
    Y = x * rng.uniform(50, 90, 20)
    np.testing.assert_allclose(R("mse", "stump", 1, 1.0).fit(x, Y).predict(x), Y, atol=1e-9)


LOSSES = {
    "softmax": lambda p, y: jax.nn.logsumexp(p, axis=1) - p[:, 0] * y,
    "separable": lambda p, y: jnp.log1p((p - y[:, None]) ** 2).sum(axis=1) + p[:, 1] ** 4,
    "tangled": lambda p, y: jnp.exp(p[:, 1:] * p[:, :-1]).sum(axis=1) * y,
    "coupled": lambda p, y: ((p - p.mean() - y[:, None]) ** 4).sum(axis=1) / len(y),
}


@pytest.mark.parametrize("name", LOSSES)
def test_many_outputs_in_blocks_have_jaxs_derivatives(name, rng, monkeypatch):
    monkeypatch.setattr(objective, "_MOST_CELLS", 600)
    monkeypatch.setattr(program, "_LARGE", 0)
    pred, y = rng.normal(size=(19, 45)), rng.uniform(1, 2, 45)
    bound = Objective(fg.Loss(LOSSES[name], n_outputs=19), Rows(y))
    with jax.enable_x64(True):
        total = lambda pred: LOSSES[name](pred.T, y).sum()  # noqa: E731
        gradient, hessian = jax.jit(lambda p: (jax.grad(total)(p), jax.hessian(total)(p)))(pred)
    here, hessian = bound.at(pred, curvature=name != "coupled"), np.asarray(hessian)
    np.testing.assert_allclose(-here.residual, gradient, 1e-11, 1e-14)
    assert bound._probed["in_blocks"] == (name != "coupled")
    if name != "coupled":
        assert bound._probed["splits"] == (name != "tangled")
        np.testing.assert_allclose(here.curvature, abs(np.einsum("kiki->ki", hessian)), 1e-9)
        np.testing.assert_allclose(bound.shift_hessian(pred), hessian.sum(axis=(1, 3)), 1e-9, 1e-12)


@pytest.mark.parametrize("params", [None, 3.0])
def test_a_square_is_cut_into_blocks_only_if_it_has_parameters(params, rng, monkeypatch):
    monkeypatch.setattr(objective, "_MOST_CELLS", 600)
    pred, y = rng.normal(size=(1, 700)), rng.normal(size=700)
    loss = fg.Loss(lambda p, y, params=3.0: params * (p - y) ** 2, params=params)
    bound = Objective(loss, Rows(y))
    np.testing.assert_allclose(bound.at(pred).residual, 6 * (y - pred), 1e-11)
    assert bool(bound._blocks()) == (params is not None)


def test_the_vectorised_logarithm(rng):
    x = np.r_[
        np.exp(rng.uniform(-700, 700, 999)), 1 + rng.normal(0, 1e-4, 99), 0, 1, -1, np.inf, np.nan
    ]
    near = np.r_[x, -rng.random(999), -1e-30, -2]
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(log)(x), np.log(x), 1e-15)
        np.testing.assert_allclose(jax.jit(lambda x: log(x, True))(near), np.log1p(near), 1e-15)


def test_many_quantiles_share_their_passes_over_the_loss(rng, monkeypatch):
    X, levels = rng.uniform(size=(3000, 2)), np.arange(1, 40) / 40
    y, calls, per_row = (
        1000 * (X[:, 0] + (1 + X[:, 1]) * rng.normal(size=3000)),
        [],
        Objective.per_row,
    )
    monkeypatch.setattr(Objective, "per_row", lambda *a, **k: calls.append(1) or per_row(*a, **k))
    model = R(fg.get_loss("quantile", q=levels), fg.Tree(2), 15, 0.3).fit(X, y)
    assert len(calls) < 15 * 39
    np.testing.assert_allclose((y[:, None] <= model.init_).mean(axis=0), levels, 0, 2e-3)
    truth = 1000 * (X[:, :1] + (1 + X[:, 1:]) * special.ndtri(levels))
    assert np.abs(model.predict(X) - truth).mean() < 0.5 * np.abs(model.init_ - truth).mean()


def test_a_perfect_fit_costs_no_searches(rng, monkeypatch):
    X, calls, per_row = rng.integers(2, size=(200, 2)), [], Objective.per_row
    monkeypatch.setattr(Objective, "per_row", lambda *a, **k: calls.append(1) or per_row(*a, **k))
    model = R("mse", fg.Tree(), 600, 0.5).fit(X, X @ [0.1, 0.7])
    assert model.train_loss_[-1] < 1e-27 and len(calls) < 100


def test_a_default_fit_of_more_columns_than_rows_holds_few_copies_of_the_table(rng, short_trials):
    X = rng.normal(size=(300, 2_000))
    R().fit(X[:, :5], X[:, 0])  # loads the kernels
    tracemalloc.start()
    R().fit(X, X[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * X.nbytes
