import datetime as dt
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fgboost.tables import Encoding, n_rows, take_rows

nan = np.nan
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def encode(X):
    return Encoding.learn(X).ordinal(X)


def messy(n=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.1, nan, rng.integers(0, 99, n) / 8),
            "city": rng.zipf(1.5, n).astype(str).astype(object) + "th street",
            "id": [f"user{i}" for i in range(n)],
            "hash": rng.integers(-(2**63), 2**63, n),
            "when": pd.to_datetime(rng.integers(0, 2**60, n)),
            "size": pd.Categorical(rng.choice(["S", "M", "L"], n), ["S", "M", "L"], ordered=True),
            "late": [None] * (n - 10) + ["yes"] * 10,
        }
    )


def learn_on_workers(parts, weights, **options):
    barrier, posted = threading.Barrier(len(parts), timeout=20), [None] * len(parts)

    def work(i):
        def gather(summary):
            posted[i] = pickle.dumps(summary)
            barrier.wait()
            summaries = [pickle.loads(part) for part in posted]
            barrier.wait()
            return summaries

        return Encoding.learn(parts[i], weights[i], gather=gather, **options)

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(work, range(len(parts))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_float_arrays_pass_through(dtype, order):
    X = np.array([[1, nan], [np.inf, 4]], dtype, order=order)
    assert Encoding.learn(X, np.array([0.0, 1.0])).ordinal(X) is X


@pytest.mark.parametrize(
    "convert",
    [list, np.array, jnp.array, pd.DataFrame, lambda X: jnp.array(X, jnp.bfloat16)]
    + [lambda X, d=d: np.array(X, d) for d in (bool, "u1", "f2", ">f8", np.longdouble, object)],
)
def test_numbers_keep_their_values(convert):
    X = [[0, 1], [1, 1], [1, 0]]
    encoding = Encoding.learn(convert(X), dense=True)
    assert encoding.ordinal(convert(X)).dtype in (np.float32, np.float64)
    assert_array_equal(encoding.ordinal(convert(X)), X)
    assert_array_equal(encoding.dense(convert(X)), X)
    assert n_rows(convert(X)) == 3
    assert_array_equal(encoding.ordinal(take_rows(convert(X), np.array([2, 0]))), [X[2], X[0]])


def test_lists_and_masked_arrays_keep_their_gaps():
    assert_array_equal(encode([[1.5, "b"], [None, "a"]]), [[1.5, 1], [nan, 0]])
    assert_array_equal(encode([[1.5, "b"], [2, "a"]]), [[1.5, 1], [2, 0]])
    assert_array_equal(encode(np.ma.masked_equal([[1], [9]], 9)), [[1], [nan]])


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        pd.DataFrame,
        lambda data: pd.DataFrame(data, dtype=object),
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pl.DataFrame(data).to_pandas(use_pyarrow_extension_array=True),
        lambda data: pl.DataFrame(data).to_arrow(),
    ],
)
def test_every_library_gives_the_same_matrix(convert):
    columns = {
        "int": ([3, None, 1], [3, nan, 1]),
        "float": ([0.5, None, 2.0], [0.5, nan, 2]),
        "decimal": ([Decimal("0.5"), None, Decimal("2.0")], [0.5, nan, 2]),
        "flag": ([True, None, False], [1, nan, 0]),
        "text": (["b", None, "a"], [1, nan, 0]),
        "day": ([dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)], [864e8, nan, 0]),
        "utc": ([dt.datetime(1970, 1, 1, 1, tzinfo=dt.UTC), None, None], [36e8, nan, nan]),
        "wait": ([dt.timedelta(seconds=2), None, dt.timedelta(0)], [2e6, nan, 0]),
        "clock": ([dt.time(0, 1), None, dt.time(1)], [6e7, nan, 36e8]),
        "void": ([None] * 3, [nan] * 3),
    }
    try:
        X = convert({name: given for name, (given, _) in columns.items()})
    except ModuleNotFoundError:
        pytest.skip("needs pyarrow")
    encoding = Encoding.learn(X)
    expected = np.transpose([wanted for _, wanted in columns.values()])
    assert_array_equal(encoding.ordinal(X), expected)
    assert encoding.categorical.tolist() == [name == "text" for name in columns]
    for rows in ([0], [1], []):
        assert_array_equal(encoding.ordinal(take_rows(X, np.array(rows, int))), expected[rows])


def test_times_match_across_units_and_zones():
    times = pd.Series(pd.to_datetime(["2020-01-01 12:00", "2024-06-01 00:00"], utc=True))
    encoding = Encoding.learn(times.dt.as_unit("ns").to_frame("t"), dense=True)
    elsewhere = times.dt.as_unit("s").dt.tz_convert("Asia/Tokyo").to_frame("t")
    assert_array_equal(encoding.dense(elsewhere), [[18262.5], [19875]])
    with pytest.raises(ValueError, match="time zone"):
        encoding.ordinal(times.dt.tz_localize(None).to_frame("t"))


@pytest.mark.parametrize(
    "values",
    [
        2**60 + np.arange(6),
        np.array([-(2**63), -(2**63) + 1, 0, 1, 2**63 - 2, 2**63 - 1]),
        np.array([0, 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1], np.uint64),
        np.concatenate([np.arange(9000), 2**62 + np.arange(9000)]),
        np.array([0, 1, 2**60, 2**60 + 1], "datetime64[ns]"),
    ],
)
def test_large_integers_stay_distinct(values):
    for X in (values[:, None], pd.DataFrame({"a": values}), pl.DataFrame({"a": values})):
        encoding = Encoding.learn(X)
        ranks = encoding.ordinal(X)[:, 0]
        assert (np.diff(ranks) > 0).all()
        assert encoding.ordinal(take_rows(X, [3])) == ranks[3]


def test_large_integers_keep_their_order_in_any_type_at_predict_time():
    encoding = Encoding.learn([[2**60], [2**60 + 2]])
    assert_array_equal(encoding.ordinal([[2**60 - 1], [2**60 + 1], [None]]), [[-1], [1], [nan]])
    floats = np.array([[2.0**60], [nan], [-np.inf]])
    assert_array_equal(encoding.ordinal(floats), [[0], [nan], [-np.inf]])
    assert_array_equal(encode([[2**60, 0.5], [2**60 + 1, 0.5]])[:, 0], [0, 1])


@frames
def test_columns_are_matched_by_name(frame):
    encoding = Encoding.learn(frame({"a": [1.0], "b": [2.0]}))
    assert_array_equal(encoding.ordinal(frame({"b": [4.0], "z": ["x"], "a": [3.0]})), [[3, 4]])
    with pytest.raises(ValueError, match=r"missing columns.*'b'"):
        encoding.ordinal(frame({"a": [1.0]}))
    with pytest.raises(ValueError, match=r"'b' held numbers.*now holds text"):
        encoding.ordinal(frame({"a": [1.0], "b": ["x"]}))
    with pytest.raises(ValueError, match=r"X has 1 features, but \w+ is expecting 2 features"):
        encoding.ordinal(np.ones((3, 1)))


def test_categories_are_matched_by_value():
    encoding = Encoding.learn(pd.DataFrame({"c": pd.Categorical(list("baab"), ["b", "a"])}))
    new = pd.DataFrame({"c": pd.Categorical(["a", "c"], ["c", "a"])})
    before = new.copy(deep=True)
    assert_array_equal(encoding.ordinal(new), [[0], [nan]])
    pd.testing.assert_frame_equal(new, before)
    assert_array_equal(encoding.ordinal(pl.DataFrame({"c": ["b"]})), [[1]])

    numbered = Encoding.learn(pd.DataFrame({"c": pd.Categorical([7, 7, 9])}))
    assert_array_equal(numbered.ordinal(pd.DataFrame({"c": [9.0, nan, 8.0]})), [[1], [nan], [nan]])


def test_ordered_categories_become_ranks():
    sizes, given = ["S", "M", "L"], ["L", "S", None]
    for X in (
        pd.DataFrame({"s": pd.Categorical(given, sizes, ordered=True)}),
        pl.DataFrame({"s": pl.Series(given, dtype=pl.Enum(sizes))}),
    ):
        encoding = Encoding.learn(X)
        assert_array_equal(encoding.ordinal(X), [[2], [0], [nan]])
        assert not encoding.categorical.any()


@frames
def test_rare_levels_are_pooled_and_identifiers_carry_nothing(frame):
    X = frame({"c": ["a"] * 98 + ["b", "c"], "id": [f"user{i}" for i in range(100)]})
    encoding = Encoding.learn(X, dense=True)
    assert_array_equal(encoding.ordinal(X)[-3:], [[0, nan], [nan, nan], [nan, nan]])
    assert "user" not in json.dumps(encoding.to_state())
    assert not encoding.dense(X)[:, 1].any()


def test_many_levels_spread_over_columns():
    X = pd.DataFrame({"x": 0.0, "c": np.repeat([f"c{i}" for i in range(600)], 5)})
    encoding = Encoding.learn(X, dense=True)
    codes = encoding.ordinal(X)[:, 1:]
    assert encoding.ordinal_source.tolist() == [0, 1, 1, 1]
    assert np.nanmax(codes) == 253
    assert len(np.unique(np.nan_to_num(codes, nan=-1), axis=0)) == 600
    assert encoding.dense(X).shape == (3000, 1 + 512)


@frames
@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([f"1,{i}" for i in range(200, 250)], "1,200"),
        (["3,5", "4,5", "1,25", "7"], "1,25"),
        ([f"{i} kg" for i in range(50, 90)], "50 kg"),
        (["1", "2", "#DIV/0!"], "#DIV/0!"),
        ([f"{i}.5" for i in range(5001)] + ["oops"], "oops"),
    ],
)
def test_measurements_as_text_are_refused(frame, values, shown):
    with pytest.raises(ValueError, match=f"'price'.*'{shown}'"):
        Encoding.learn(frame({"price": values}))
    Encoding.learn(pd.DataFrame({"price": pd.Categorical(values)}))


@pytest.mark.parametrize(
    "labels", [["18-25", "26-35", "65+"], ["1", "2", "3", "4+"], [f"{i:05}" for i in range(30)]]
)
def test_labels_with_digits_stay_categories(labels):
    assert len(np.unique(encode(pd.DataFrame({"c": labels * 5})))) == len(labels)


def test_dense_imputes_and_one_hot_encodes():
    X = pd.DataFrame({"x": [1, nan, 5], "c": ["a", "b", "a"], "z": [1, 2, 3]})
    encoding = Encoding.learn(X, np.array([3.0, 1, 1]), dense=True)
    assert encoding.dense_names == ["x", "x is missing", "c=a", "c=b", "z"]
    assert encoding.dense_source.tolist() == [0, 0, 1, 1, 2]
    new = pd.DataFrame({"x": [nan, 7], "c": ["b", "new"], "z": [nan, 1]})
    assert_allclose(encoding.dense(new), [[2, 1, 0, 1, 1.6], [7, 0, 0, 0, 1]])
    with pytest.raises(ValueError, match="'z' of X contains infinity"):
        encoding.dense(new.assign(z=np.inf))
    with pytest.raises(ValueError, match="infinity"):
        Encoding.learn(X.assign(z=np.inf), dense=True)
    with pytest.raises(ValueError, match="dense=True"):
        Encoding.learn(X).dense(X)


def test_whole_weights_equal_repeated_rows():
    X = messy()
    weight = np.random.default_rng(1).integers(0, 4, len(X))
    repeated = take_rows(X, np.repeat(np.arange(len(X)), weight)[::-1])
    weighted, plain = (
        Encoding.learn(X, weight * 1.0, dense=True),
        Encoding.learn(repeated, dense=True),
    )
    assert weighted.coders == plain.coders
    assert_allclose(weighted.dense(X), plain.dense(X), rtol=1e-12)
    assert Encoding.learn(X, np.full(len(X), 1e-9)) == Encoding.learn(X)


@pytest.mark.parametrize("weighted", [False, True])
def test_workers_agree_with_one_process(weighted):
    X = messy(30_000)
    weight = np.random.default_rng(1).integers(0, 3, len(X)) * 1.0 if weighted else None
    cuts = [slice(0, 0), slice(0, 7), slice(7, 25_000), slice(25_000, None)]
    parts, weights = [X[cut] for cut in cuts], [weight[cut] if weighted else None for cut in cuts]
    alone = Encoding.learn(X, weight, dense=True)
    first, *others = learn_on_workers(parts, weights, dense=True)
    assert others == [first] * 3
    assert first.coders == alone.coders
    assert_allclose(first.imputation.means, alone.imputation.means, rtol=1e-14)


def test_workers_may_hold_no_rows_of_an_array():
    X = np.array([[1.0], [nan], [3.0]])
    found = learn_on_workers([X[:0], X], [None, None], dense=True)
    assert found == [Encoding.learn(X, dense=True)] * 2


def test_state_and_pickle_round_trip():
    X = messy().set_axis([0, "a", ("b", 1), 2.5, pd.Timestamp("2020"), "c", "d"], axis=1)
    encoding = Encoding.learn(X, dense=True)
    state = json.loads(json.dumps(encoding.to_state(), allow_nan=False))
    for copy in (Encoding.from_state(state), pickle.loads(pickle.dumps(encoding))):
        assert copy == encoding
        assert_array_equal(copy.ordinal(X.iloc[:, ::-1]), encoding.ordinal(X))


@pytest.mark.parametrize(
    "damage",
    [
        {"extra": 1},
        {"names": ["a", "b"]},
        {"columns": []},
        {"columns": [{"kind": []}]},
        {"columns": [{"kind": "number", "knots": [2, 1]}]},
        {"columns": [{"kind": "text", "levels": ["a"], "ordered": False, "n_one_hot": 9}]},
        {"means": [nan]},
        {"had_missing": None},
    ],
)
def test_damaged_state_is_refused(damage):
    with pytest.raises(ValueError, match="damaged"):
        Encoding.from_state(Encoding.learn([[1.0]], dense=True).to_state() | damage)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((2, 2), complex), "Complex data not supported"),
        (pd.DataFrame({"a": [1j]}), "Complex data not supported"),
        (np.ones(3), "Reshape your data"),
        (pl.Series([1, 2]), "Reshape your data"),
        (np.ones((2, 2, 2)), "dim 3"),
        (np.ones((0, 3)), "0 sample"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        ([[1, 2], [3]], "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "duplicate.*'a'"),
        (np.array([[{"a": 1}], [1]], object), "argument must be .* string.* number"),
        (pl.DataFrame({"a": [[1], [2]]}), "'a' holds nested values"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_unusable_input_is_refused(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Encoding.learn(X)
