"""`to_jax` and `to_onnx` give what `predict_raw` and `predict` give."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

import fgboost as fg
from fgboost.tables.derived import CALENDAR, calendar

ALL = ["levels", "calendar", "arithmetic"]
R, C = fg.BoostingRegressor, fg.BoostingClassifier


def shop(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "price": np.where(rng.random(n_rows) < 0.1, np.nan, rng.gamma(3, size=n_rows).round(1)),
            "area": rng.uniform(1, 5, n_rows),
            "label": rng.choice(["Oslo", "Łódź", "Lima", None], n_rows),
            "brand": [f"b{k}" for k in (rng.random(n_rows) ** 2 * 700).astype(int)],
            "_0": pd.Categorical.from_codes(rng.integers(-1, 3, n_rows), list("SML"), True),
            "store": pd.Categorical(rng.choice([3, 10, 2.5], n_rows)),
            "sold": pd.Timestamp("2023-11-01")
            + pd.to_timedelta(rng.integers(800, size=n_rows) * 6, "h"),
        }
    )
    y = (X.price / X.area).fillna(3) + (X.label == "Oslo") * (1 + (X.store == 10))
    y += X.brand.str[1:].astype(int) % 3 + (X.sold.dt.day_of_week > 4) + (X.sold.dt.day > 20)
    return X, (y + X._0.cat.codes / 2 + rng.normal(0, 0.2, n_rows)).to_numpy()


X, Y = shop(2500, 0)
NEW = shop(300, 1)[0]
NEW.loc[:5, "label"], NEW.loc[3:9, "sold"], NEW.loc[8:12, "area"] = "unseen", pd.NaT, np.nan
GRADE = np.array(["low", "mid", "top", "über"])[np.digitize(Y, [2.5, 3.5, 4.5])]
MEMBERS = [
    R(learner=fg.Tree(3, derive=ALL), n_estimators=5),
    fg.DescentRegressor(model="mlp", n_steps=60),
]
MODELS = {
    "trees": (R("poisson", fg.Tree(5), 140, 0.3), Y.clip(0)),
    "derived": (R("mse", fg.Tree(6, derive=ALL), 30, 0.3), Y),
    "quantiles": (R(fg.get_loss("quantile", q=[0.45, 0.5]), "stump", 30, 0.5), Y),
    "structured": (R("gaussian", fg.PerOutput("spline", "componentwise"), 12, 0.5), Y),
    "no rounds": (R(n_estimators=0), Y),
    "two classes": (C(learner="linear", n_estimators=3), Y > 3),
    "vector leaves": (C(learner=fg.Tree(4, vector_leaves=True), n_estimators=8), GRADE),
    "ordinal": (C("ordinal", n_estimators=8), np.digitize(Y, [3, 4]) * 10),
    "descent": (fg.DescentClassifier(n_steps=10), GRADE),
    "blend": (fg.BlendRegressor(members=[MEMBERS[0], fg.DescentRegressor(model="mlp")], cv=2), Y),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    model, y = MODELS[request.param]
    model.fit(X, y)
    if request.param == "blend":
        model.weights_ = np.array([0.3, 0.7])  # so that both take part
    return model


def feed(session, frame):
    def column(series, kind):
        if kind == "tensor(string)":
            return series.astype(object).fillna("").to_numpy(object)
        if series.dtype.kind == "M":
            return ((series - pd.Timestamp(0)) / pd.Timedelta(1, "us")).to_numpy(float)
        return series.to_numpy(float)

    return {i.name: column(frame[i.name], i.type)[:, None] for i in session.get_inputs()}


def session_of(model):
    onnx.checker.check_model(graph := model.to_onnx(), full_check=True)
    return onnxruntime.InferenceSession(graph.SerializeToString())


def test_the_jax_function_is_predict_raw(model):
    with jax.enable_x64(True):
        found = jax.jit(model.to_jax())(model.encode(NEW))
    np.testing.assert_allclose(found, model.predict_raw(NEW), 1e-10, 1e-10)


def test_onnx_runtime_predicts_the_same(model):
    session = session_of(model)
    outputs = session.run(None, feed(session, NEW))
    if hasattr(model, "classes_"):
        assert outputs[0].tolist() == model.predict(NEW).tolist()
        np.testing.assert_allclose(outputs[1], model.predict_proba(NEW), 1e-9, 1e-12)
    else:
        np.testing.assert_allclose(outputs[0], model.predict(NEW), 1e-9, 1e-9, strict=True)


@pytest.fixture(scope="module")
def at_thresholds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    X[::5, 1] = np.nan
    model = R(n_estimators=20).fit(X, np.sin(3 * X[:, 0]) + np.isnan(X[:, 1]) + X[:, 2])
    bins = model.ensemble_.terms[0].model.bins
    edges = np.column_stack([np.resize(bins[j], 254) for j in range(3)])
    beside = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    return model, np.vstack([edges, *beside, np.outer([np.inf, -np.inf, np.nan], np.ones(3))])


def test_values_at_a_threshold_in_a_process_with_onnx_runtime_alone(at_thresholds, tmp_path):
    model, X = at_thresholds
    onnx.save(model.to_onnx(), tmp_path / "model.onnx")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import numpy as np, onnxruntime as ort, sys;"
        "np.save('pred', ort.InferenceSession('model.onnx').run(None, {'X': np.load('X.npy')})[0]);"
        "assert not {'jax', 'fgboost'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "pred.npy"), model.predict(X), 0, 1e-12)


def test_single_precision_rows_take_the_same_branches(at_thresholds):
    model, X = at_thresholds
    X, apply = X.astype(np.float32), model.to_jax()
    np.testing.assert_allclose(jax.vmap(apply)(X), model.predict(X), 0, 1e-5)
    assert not jax.grad(apply)(X[0]).any()


def own_network():
    def init(key, X):
        return jax.random.normal(key, (X.shape[1], 5)) / 2, jnp.ones(5)

    return fg.DescentRegressor(model=(init, lambda p, X: jnp.tanh(X @ p[0]) @ p[1]), n_steps=5)


@pytest.mark.parametrize(
    "smooth", [R(learner=fg.BestOf("spline", "linear"), n_estimators=20), own_network()]
)
def test_gradients_are_those_of_finite_differences(smooth, table):
    X, y = table
    apply, rows = smooth.fit(X, y).to_jax(), X[:5] / 2
    expected = [
        (smooth.predict(rows + h) - smooth.predict(rows - h)) / 2e-6 for h in np.eye(4) / 1e6
    ]
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.vmap(jax.grad(apply))(rows).T, expected, 1e-5, 1e-7)


def test_an_offset_is_an_input(table):
    X, y = table
    model, offset = R("poisson", n_estimators=3).fit(X, y**2, offset=X[:, 0] / 3), X[:, 1]
    (found,) = session_of(model).run(None, {"X": X, "offset": offset[:, None]})
    np.testing.assert_allclose(found, model.predict(X, offset=offset))
    np.testing.assert_allclose(model.to_jax()(X, offset), np.log(found), 0, 1e-5)
    assert (model.to_jax()(X, offset[:, None]) == model.to_jax()(X, offset)).all()
    with pytest.raises(ValueError, match="offset"):
        model.to_jax()(X)


def test_what_cannot_be_exported_is_named(table):
    X, y = table
    foreign = R(learner=DecisionTreeRegressor(max_depth=1), n_estimators=2).fit(X, y)
    for export in foreign.to_jax, foreign.to_onnx, lambda: foreign.predict_contributions(X):
        with pytest.raises(TypeError, match="DecisionTreeRegressor"):
            export()
    with pytest.raises(TypeError, match="own module"):
        own_network().fit(X, y).to_onnx()
    huge = pd.DataFrame({"serial": 2**60 + np.arange(300)})
    model = R(learner=fg.BestOf("tree", "spline"), n_estimators=4).fit(huge, y)
    with pytest.raises(ValueError, match="'serial' has more digits"):
        model.to_onnx()
    with jax.enable_x64(True):
        np.testing.assert_allclose(model.to_jax()(model.encode(huge)), model.predict(huge))


def test_calendar_arithmetic_agrees_with_pandas():
    days = np.arange(-30_000, 50_000) + 0.25
    dates = pd.to_datetime(days * 86_400, unit="s")
    expected = dates.hour * 3600, dates.day_of_week, dates.day - 1, dates.day_of_year - 1
    for part, truth in zip(CALENDAR, expected, strict=True):
        assert np.array_equal(calendar(part, days), truth)


@pytest.mark.parametrize("odd", [-np.inf, np.nan])
def test_a_split_that_sets_an_odd_value_apart(odd):
    X = np.tile([odd, -1e30, 0, 1], 20)[:, None]
    model = R(n_estimators=3).fit(X, np.tile([9.0, 0, 0, 0], 20))
    X = np.vstack([X[:4], [[-np.inf], [np.nan]]])
    assert model.predict(X)[0] > model.predict(X)[1]
    np.testing.assert_allclose(model.to_jax()(X), model.predict(X), 1e-6)
    np.testing.assert_allclose(session_of(model).run(None, {"X": X})[0], model.predict(X))


def test_the_jax_function_matches_a_frame_by_name():
    model = R(n_estimators=3).fit(X[["area", "label"]], Y)
    np.testing.assert_allclose(
        model.to_jax()(X[["label", "area"]]), model.predict(X[["area", "label"]]), 1e-6
    )


def test_a_derived_sum_is_rounded_as_in_training(rng):
    X = rng.integers(12, size=(1500, 2)) * np.array([0.1, 0.7])
    model = R(learner=fg.Tree(5, derive=["arithmetic"]), n_estimators=20)
    model.fit(X, np.sin(4 * (X / X.std(axis=0)).sum(axis=1)))
    midpoints = (X[1:] + X[:-1]) / 2
    with jax.enable_x64(True):
        np.testing.assert_allclose(model.to_jax()(midpoints), model.predict(midpoints), 0, 1e-12)
