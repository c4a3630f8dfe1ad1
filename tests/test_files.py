import hashlib
import json
import os
import struct
import subprocess
import sys
from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from fixtures.models import FOLDER, fit_models, make_table, make_target, outputs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeRegressor

import fgboost as fg
from fgboost.files import container
from fgboost.losses import registry

X = make_table()
Y = make_target(X)
KINDS = [
    *("tree", "stump", "linear", "componentwise", "spline"),
    *("two_classes", "three_classes", "descent_linear", "descent_mlp"),
]


@pytest.fixture(scope="module")
def models():
    return fit_models()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fgb"


def stored(kind, version=1):
    return FOLDER / f"version-{version}" / f"{kind}.fgb"


def reloaded(model, path):
    model.save(path)
    return fg.load(path)


def parts(kind):
    return container.unpack(*container.read(stored(kind, container.VERSION)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_saved_one(models, kind, path):
    model = models[kind]
    loaded = reloaded(model, path)
    assert type(loaded) is type(model)
    unseen = X[::-1].assign(x=X["x"] * 1.5 - 2, city=X["city"].replace("Lima", "Quito"))
    for method in ("predict", "predict_raw", "predict_proba"):
        for table in (X, unseen, unseen[:3]) if hasattr(model, method) else ():
            assert_array_equal(getattr(loaded, method)(table), getattr(model, method)(table))
    for name in (
        *("init_", "train_loss_", "n_estimators_", "n_steps_", "coef_", "intercept_", "classes_"),
        *("feature_importances_", "feature_names_in_", "learning_rate_", "subsample_"),
    ):
        assert_array_equal(getattr(loaded, name, None), getattr(model, name, None))
    if hasattr(model, "staged_predict"):
        assert_array_equal(list(loaded.staged_predict(X)), list(model.staged_predict(X)))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("*/*.fgb")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_stored_files_still_load(file):
    expected, model = json.loads(file.with_suffix(".json").read_text()), fg.load(file)
    found = outputs(model)
    if "mlp" not in file.stem:
        assert_allclose(model.predict_contributions(X[:24]).sum(axis=1), expected["raw"], 0, 1e-9)
    assert_allclose(found["raw"], expected["raw"], rtol=1e-12, atol=1e-12)
    if isinstance(np.ravel(expected["predict"])[0], float):
        assert_allclose(found["predict"], expected["predict"], rtol=1e-12, atol=1e-12)
    else:
        assert found["predict"] == expected["predict"]


def test_the_documented_layout_is_enough_to_read_a_file():
    """A reader written from docs/model-file.md alone."""
    data = stored("tree", 2).read_bytes()
    magic, version, n_header, n_arrays, checksum = struct.unpack_from("<8sIQQ32s", data)
    assert (magic, version, len(data)) == (
        b"\x89FGBOOST",
        2,
        60 + n_header + n_arrays,
    )
    assert checksum == hashlib.sha256(data[60:]).digest()
    a, at = {}, 60 + n_header
    for name, dtype, shape in json.loads(data[60:at])["arrays"]:
        a[name] = np.frombuffer(data, dtype, int(np.prod(shape)), at).reshape(shape)
        at += a[name].nbytes
    sets = dict(zip(np.flatnonzero(a["node.threshold"] < 0), a["node.categories"], strict=True))
    assert sets and a["node.missing_right"].any()

    def leaf(root, edges, row):
        node = root
        while a["node.left"][node]:
            value = row[a["node.feature"][node]]
            code = 0 if np.isnan(value) else 1 + int((edges[a["node.feature"][node]] < value).sum())
            if node in sets:
                right = int(sets[node][code // 64]) >> code % 64 & 1
            else:
                right = code > a["node.threshold"][node] if code else a["node.missing_right"][node]
            node = root + int(a["node.left"][node]) + int(right)
        return a["node.value"][node]

    model, roots = fg.load(stored("tree", 2)), np.cumsum(a["tree.size"]) - a["tree.size"]
    edges = np.split(a["edges.values"], np.cumsum(a["edges.size"], dtype=int))
    trees = [(root, edges) for root in roots[a["tree.shape"]]]
    values = [[leaf(*tree, row) for tree in trees] for row in model.encoding_.ordinal(X)]
    assert_allclose(a["start"] + values @ a["term.scale"], model.predict(X))


@pytest.mark.parametrize(
    "learner", [fg.Tree(None, min_samples_leaf=1), fg.Tree(1, min_samples_leaf=200)]
)
@pytest.mark.parametrize("rounds", [0, 3])
def test_trees_of_any_size_keep_every_node(learner, rounds, path):
    table = X.assign(wide=np.where(X.index % 50 == 0, -np.inf, np.cos(X.index)))
    model = fg.BoostingRegressor("mse", learner, rounds).fit(table, Y)
    loaded = reloaded(model, path)
    assert_array_equal(loaded.predict(table), model.predict(table))
    for before, after in zip(model.ensemble_.terms, loaded.ensemble_.terms, strict=True):
        assert_array_equal(after.model.nodes, before.model.nodes)


@pytest.mark.parametrize("learners", [("tree", "stump"), ("linear", "spline", "componentwise")])
def test_warm_starts_on_other_rows_and_learners_are_kept(learners, path):
    model = fg.BoostingRegressor(warm_start=True)
    for count, learner in enumerate(learners, 1):
        table = X.assign(x=X["x"] * count)
        model.set_params(learner=learner, n_estimators=3 * count).fit(table, Y, eval_set=(X, Y))
    loaded = reloaded(model, path)
    assert_array_equal(loaded.validation_loss_, model.validation_loss_)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    more = [own.set_params(n_estimators=12).fit(X, Y).predict(X) for own in (model, loaded)]
    assert_array_equal(*more)


def test_automatic_choices_and_mixed_outputs_are_kept(path):
    def tied(pred, y):
        error = pred - y
        return error.sum(axis=1) ** 2 + 0.01 * (error**2).sum(axis=1)

    model = fg.BoostingRegressor(tied, n_estimators=3).fit(X, np.column_stack([Y, Y**2]))
    assert not np.array_equal(model.ensemble_.axes, np.eye(2))
    assert_array_equal(reloaded(model, path).predict(X), model.predict(X))
    model = fg.BoostingRegressor().fit(X, Y)
    loaded = reloaded(model, path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert repr(loaded.learner_) == repr(model.learner_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-7, 2**62]),
        np.array([3, 2**63 + 1], np.uint64),
        np.array([1, 5], ">i4"),
        np.array([-1.0, 1.0], np.float32),
        np.array(["", 'é"\n']),
        np.array(["no", "yes"], object),
        np.array(["2024-01-01", "2025-06-01"], "M8[ns]"),
        pd.Categorical(["b", "a"]),
        pd.array([True, False]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_values_and_type(labels, path):
    y = labels[(Y > 3).astype(int)]
    model = fg.BoostingClassifier(n_estimators=8, learning_rate=0.5).fit(X, y)
    predicted = reloaded(model, path).predict(X)
    assert predicted.dtype.name == model.predict(X).dtype.name
    assert_array_equal(predicted, model.predict(X))
    assert np.mean(predicted == np.asarray(y)) > 0.8


def test_a_lambda_loss_is_not_needed_in_a_new_process(path):  # B19
    loss = fg.Loss(lambda pred, y: jnp.exp(pred) - y * pred, link="log")
    model = fg.BoostingRegressor(loss, n_estimators=10).fit(X, np.exp(Y / 3))
    model.save(path)
    X.to_pickle(path.with_name("table"))
    script = (
        "import fgboost, numpy, pandas; table = pandas.read_pickle('table');"
        "numpy.save('out', fgboost.load('model.fgb').predict(table))"
    )
    environment = os.environ | {"PYTHONPATH": os.path.dirname(fg.__path__[0])}
    subprocess.run([sys.executable, "-c", script], cwd=path.parent, env=environment, check=True)
    assert_array_equal(np.load(path.with_name("out.npy")), model.predict(X))


@pytest.mark.parametrize(
    "name, value",
    [
        ("loss", lambda pred, y: (pred - y) ** 2),
        ("optimizer", optax.sgd(1.0, momentum=0.5)),
        ("learning_rate", optax.linear_schedule(0.3, 0.1, 3)),
    ],
)
def test_a_function_must_be_given_again_to_refit(name, value, path):
    model = fg.BoostingRegressor(n_estimators=3, **{name: value}).fit(X, Y)
    loaded = reloaded(model, path)
    with pytest.raises(ValueError, match=r"was not saved.*set_params"):
        loaded.fit(X, Y)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.set_params(**{name: value}).fit(X, Y).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "loss",
    [
        fg.get_loss("huber", delta=np.float32(0.5)),
        partial(fg.losses.huber, delta=2),
        fg.get_loss("quantile", q=np.array([0.2, 0.7])),
    ],
)
def test_plain_settings_come_back_and_refit_the_same_model(loss, path):
    table = X.set_axis(pd.MultiIndex.from_product([["flat"], X.columns]), axis=1)
    learner = fg.Tree(np.int64(2), monotone={("flat", "x"): 1})
    model = fg.BoostingRegressor(loss, learner, 3, subsample=0.7, random_state=5).fit(table, Y)
    assert_array_equal(reloaded(model, path).fit(table, Y).predict(table), model.predict(table))


def test_a_registered_loss_is_found_again_or_done_without(path, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    fg.register_loss(
        lambda f, y, *, cap=1.0: jnp.exp(f) - jnp.minimum(y, cap) * f, name="rate", link="log"
    )
    model = fg.BoostingRegressor(fg.get_loss("rate", cap=np.inf), n_estimators=3).fit(X, Y**2)
    assert_array_equal(reloaded(model, path).fit(X, Y**2).predict(X), model.predict(X))
    fg.register_loss(lambda f, y: (f - y) ** 2, name="rate")
    assert_array_equal(fg.load(path).predict(X), model.predict(X))
    del registry._REGISTRY["rate"]
    assert_array_equal(fg.load(path).predict(X), model.predict(X))


def test_settings_may_come_and_go_between_releases(path):
    header, arrays = parts("tree")
    del header["settings"]["tol"], header["settings"]["learner"]["with"]["l2"]
    header["settings"]["novelty"] = header["settings"]["learner"]["with"]["twist"] = 1
    header["settings"]["optimizer"] = {"new kind": 1}
    header["chosen"]["learner_"] = {"learner": "bush", "with": {}}
    container.write(path, header | {"extra": 1}, arrays | {"extra": np.ones(2)})
    with pytest.warns(UserWarning, match="novelty|twist") as caught:
        loaded = fg.load(path)
    assert len(caught) == 2
    assert (loaded.learner.max_depth, loaded.learner.l2) == (3, fg.Tree().l2)
    assert_array_equal(loaded.predict(X), fg.load(stored("tree")).predict(X))


def test_what_cannot_be_stored_is_refused_before_writing(path):
    own = (lambda key, X: jnp.zeros(X.shape[1]), lambda params, X: X @ params)
    path.write_bytes(b"old")
    for model, message in [
        (fg.BoostingRegressor("mse", DecisionTreeRegressor(), 2), "DecisionTreeRegressor.*pickle"),
        (fg.DescentRegressor(model=own, n_steps=2), r"\(init, apply\).*pickle"),
    ]:
        with pytest.raises(NotFittedError):
            model.save(path)
        with pytest.raises(TypeError, match=message):
            model.fit(X, Y).save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.parametrize("failure", [OSError("No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(models, path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    models["tree"].save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        models["linear"].save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_keeps_links_and_permissions(models, path):
    link = path.with_name("current")
    path.touch(0o600)
    link.symlink_to(path)
    models["tree"].save(str(link))
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert fg.load(path).n_estimators_ == 6


def test_a_bad_destination_is_named(models, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        models["tree"].save(tmp_path / "absent" / "model.fgb")
    with pytest.raises(ValueError, match="is a folder"):
        models["tree"].save(tmp_path)


def test_damaged_bytes_get_a_clear_error(path):
    data = stored("tree", 2).read_bytes()

    def patched(at, new):
        return data[:at] + new + data[at + len(new) :]

    cases = [(data[:length], "truncated") for length in (3, 8, 59, 60, 500, len(data) - 1)]
    cases += [(patched(at, bytes([data[at] ^ 1])), "checksum") for at in range(28, len(data), 499)]
    cases += [
        (b"", "not an fgboost model"),
        (b"\x80\x05 a pickle" * 9, "not an fgboost model"),
        (data + b"\0", "corrupt"),
        (patched(8, struct.pack("<I", 0)), "corrupt"),
        (patched(8, struct.pack("<I", container.VERSION + 1)), "version.*Upgrade"),
        (patched(12, struct.pack("<Q", 2**30)), "too large"),
        (patched(20, struct.pack("<Q", 2**63)), "too large"),
    ]
    for content, message in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.fgb.*{message}"):
            fg.load(path)


def test_the_size_limit_holds_both_ways(models, path, monkeypatch):
    monkeypatch.setattr(container, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="too large"):
        fg.load(stored("tree"))
    with pytest.raises(ValueError, match="too large"):
        models["tree"].save(path)
    assert not path.exists()


@pytest.mark.parametrize(
    "kind, name, values",
    [
        ("tree", "node.left", [-1, 0, 2, 99, 2**32 + 1]),
        ("tree", "node.feature", [-1, 4, 2**32]),
        ("tree", "node.threshold", [-2, 256, 2**32]),
        ("tree", "node.missing_right", [-1, 2]),
        ("tree", "node.value", [np.nan]),
        ("tree", "tree.size", [-1, 0, 1, 2**62]),
        ("tree", "tree.edges", [-1, 1]),
        ("tree", "edges.values", [np.nan, np.inf]),
        ("tree", "edges.size", [-1, 0, 255]),
        ("tree", "tree.shape", [-1, 6]),
        ("tree", "term.kind", [-1, 1, 3]),
        ("tree", "term.axis", [-1, 1]),
        ("tree", "round.size", [0, 2]),
        ("linear", "linear.features", [-1, 1, 99]),
        ("linear", "linear.size", [-1, 0]),
        ("linear", "linear.spreads", [-1, 1]),
        ("spline", "spline.feature", [-1, 99]),
        ("spline", "spline.size", [3, 99]),
        ("spline", "spline.range", [-np.inf, 1e99]),
    ],
)
def test_a_value_out_of_range_is_refused_despite_a_valid_checksum(kind, name, values, path):
    header, arrays = parts(kind)
    for value in values:
        arrays[name].flat[0] = value
        container.write(path, header, arrays)
        with pytest.raises(ValueError, match="is corrupt"):
            fg.load(path)


def test_a_cycle_in_a_tree_is_refused(path):
    header, arrays = parts("tree")
    assert arrays["node.left"][1] > 1
    arrays["node.left"][1] = 1
    container.write(path, header, arrays)
    with pytest.raises(ValueError, match="child index"):
        fg.load(path)


def test_two_nodes_that_share_their_children_are_refused(path):
    header, arrays = parts("tree")
    assert arrays["node.left"][2] > 2
    arrays["node.left"][1] = arrays["node.left"][2]
    container.write(path, header, arrays)
    with pytest.raises(ValueError, match="two parents"):
        fg.load(path)


@pytest.mark.parametrize("kind", ["three_classes", "linear", "spline", "descent_linear"])
def test_an_array_that_is_absent_or_misshapen_is_refused(kind, path):
    header, arrays = parts(kind)
    for name, array in arrays.items():
        others = {key: own for key, own in arrays.items() if key != name}
        retyped = np.zeros(array.shape, int if array.dtype.kind == "f" else float)
        is_optional = name in ("term.gain", "tree.shape", "node.cover", "means", "spline.mean")
        for change in [{}, {name: array[:0]}, {name: array[None]}, {name: retyped}][is_optional:]:
            container.write(path, header, others | change)
            with pytest.raises(ValueError, match="is corrupt"):
                fg.load(path)


@pytest.mark.parametrize("kind", ["three_classes", "descent_linear"])
def test_a_malformed_header_is_refused(kind, path):
    header, arrays = parts(kind)
    changes = [{key: None} for key in header if header[key] is not None]
    changes += [
        {"estimator": "os.system"},
        {"link": "probit"},
        {"n_outputs": 2},
        {"n_outputs": 2**70},
        {"classes": {"dtype": "|V8", "labels": [1, 2, 3]}},
        {"classes": {"dtype": "<U", "labels": ["a", "b"]}},
        {"encoding": header["encoding"] | {"columns": [{"kind": "number"}]}},
    ]
    for change in changes:
        container.write(path, header | change, arrays)
        with pytest.raises(ValueError, match="is corrupt"):
            fg.load(path)


@pytest.mark.parametrize(
    "text",
    [
        b"[" * 100_000,
        b"\xff",
        b'{"arrays": [["start", "|O", [1]]]}',
        b'{"arrays": [["start", "<f8", [-1]]]}',
        b'{"arrays": [["start", "<f8", [1000000, 1000000]]]}',
    ],
    ids=["nested", "not text", "objects", "negative", "huge"],
)
def test_a_header_cannot_ask_for_more_than_the_file_holds(text, path):
    body = text + bytes(8)
    prefix = struct.pack("<IQQ", 1, len(text), 8) + hashlib.sha256(body).digest()
    path.write_bytes(b"\x89FGBOOST" + prefix + body)
    with pytest.raises(ValueError, match="is corrupt"):
        fg.load(path)
