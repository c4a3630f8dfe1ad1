import io
import json
from itertools import product

import numpy as np
import optax
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fgboost as fg
from fgboost.comparison.splits import make_split
from fgboost.core.rows import Rows

pytestmark = pytest.mark.usefixtures("short_trials")

ONCE = dict(n_seeds=1, rate_factors=[1], n_steps=10)
LINEAR = {"boosting": fg.BoostingRegressor(learner="linear"), "descent": fg.DescentRegressor()}


def split_rows(n_rows, seed, y=None, groups=None):
    """The positions of the training, validation and test rows."""
    rows = Rows.checked(n_rows, np.arange(n_rows) if y is None else y, groups=groups)
    split = make_split(np.arange(n_rows)[:, None], rows, fg.get_loss("mse"), y is not None, seed)
    return [part.X[:, 0] for part in (split.train, split.validation, split.test)]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_splits_keep_groups_whole_and_classes_in_proportion(rng):
    groups, y = rng.permutation(300) // 3, np.arange(300) < 50
    parts = split_rows(300, 0, groups=groups)
    assert sorted(np.concatenate(parts)) == list(range(300))
    assert [len(set(groups[part])) for part in parts] == [64, 16, 20]
    assert [y[part].sum() for part in split_rows(300, 0, y)] == [32, 8, 10]


def test_history_and_summary_match_fits_by_hand(table):
    X, y = table
    result = fg.compare(X, y, loss="mse", methods=LINEAR, n_steps=20, n_seeds=3)
    chosen = []
    for seed in range(3):
        train, validation, test = split_rows(300, seed)
        mean, line = y[train].mean(), LinearRegression().fit(X[train], y[train]).predict(X)
        shares = 1 - (1 - np.array([[0.03], [0.1], [0.3]])) ** np.arange(21)
        losses = (y - mean - shares[..., None] * (line - mean)) ** 2 / 2  # rate, round, row
        rate, step = np.unravel_index(losses[..., validation].mean(axis=2).argmin(), (3, 21))
        chosen.append(losses[rate, step, test].mean())

        runs = result.history[result.history["seed"] == seed].set_index("method")
        own = runs.loc["boosting"]
        for name, part in {"train": train, "validation": validation, "test": test}.items():
            np.testing.assert_allclose(own[f"{name}_loss"], losses[rate][:, part].mean(axis=1))
            assert runs.loc["descent", f"{name}_loss"].iloc[0] == own[f"{name}_loss"].iloc[0]
        np.testing.assert_allclose(own["gradient_norm"][1:], np.sqrt(2 * own["train_loss"][:-1]))
        assert own["cosine"].iloc[1] == pytest.approx(np.corrcoef(line[train], y[train])[0, 1])
        assert own["seconds"].is_monotonic_increasing

    row = result.summary.loc["boosting"]
    low, high = stats.ttest_1samp(chosen, 0).confidence_interval()
    half_width = (high - low) / 2 * (shared_rows := np.sqrt(1 + 3 * 60 / 240))
    assert (row["test_loss"], row["test_ci"]) == pytest.approx((np.mean(chosen), half_width))
    assert f"{np.mean(chosen):.4g} ± {half_width:.2g}" in repr(result)
    by_seed = result.runs.pivot(index="seed", columns="method", values="test_loss")
    best, other = result.summary.index
    low, high = stats.ttest_rel(by_seed[other], by_seed[best]).confidence_interval()
    gap, half_width = result.summary.loc[other, ["gap", "gap_ci"]]
    assert (gap, half_width) == pytest.approx(((high + low) / 2, (high - low) / 2 * shared_rows))


def test_test_rows_choose_nothing(table):
    X, y = table
    spoilt = y.copy()
    spoilt[split_rows(300, 0)[2]] *= -5
    first, second = (
        fg.compare(X, own, loss="mse", methods=LINEAR, n_steps=20, n_seeds=1).runs
        for own in (y, spoilt)
    )
    choices = ["learning_rate", "step", "validation_loss"]
    pd.testing.assert_frame_equal(first[choices], second[choices])
    assert (second["test_loss"] > first["test_loss"]).all()


def test_diverging_methods_are_reported_and_the_others_finish(table):
    unguarded = dict(learner="linear", step="constant")
    methods = {
        "overflows": fg.DescentRegressor(optimizer=optax.sgd(1e200)),
        "explodes": fg.BoostingRegressor(step="constant", learning_rate=1e20),
        "grows": fg.BoostingRegressor(**unguarded, learning_rate=10.0),
        "rescued": fg.BoostingRegressor(**unguarded, learning_rate=3.0),
        "scheduled": fg.BoostingRegressor(**unguarded, learning_rate=lambda step: 1 / (2 + step)),
    }
    result = fg.compare(*table, loss="mse", methods=methods, n_steps=20, n_seeds=1)
    summary = result.summary.loc[list(methods)]
    assert summary["status"].tolist() == [*["diverged"] * 3, "diverged at its own rate", "ok"]
    assert summary["test_loss"].isna().tolist() == [True, True, True, False, False]
    assert summary.loc["rescued", "learning_rate"] == pytest.approx(0.9)
    assert "grows (diverged)" in [text.get_text() for text in result.plot().legends[0].texts]
    alone = fg.compare(*table, loss="mse", methods={"overflows": methods["overflows"]}, **ONCE)
    assert repr(alone).endswith("overflows: diverged")
    alone.plot()


def test_labels_bring_classifiers(table):
    X, y = table[0], np.where(table[1] > 0, "yes", "no")
    result = fg.compare(pd.DataFrame(X), y, loss="auto", **ONCE)
    assert result.settings["loss"] == "logistic" and len(result.summary) == 5
    train, _, test = split_rows(300, 0, y == "yes")
    by_hand = fg.BoostingClassifier(learner="stump", n_estimators=10).fit(X[train], y[train])
    last = result.history.query("method == 'stump boosting'").iloc[-1]
    assert last["test_loss"] == pytest.approx(log_loss(y[test], by_hand.predict_proba(X[test])))


def test_weights_offset_and_data_reach_a_vector_loss(table, rng):
    def two_lines(pred, y, sign):
        return (pred[:, 0] - y) ** 2 + (pred[:, 1] - sign * y) ** 2

    (X, y), loss = table, fg.Loss(two_lines, n_outputs=2)
    weight, offset, sign = (
        rng.uniform(1, 3, 300),
        rng.normal(size=(300, 2)),
        np.sign(table[0][:, 0]),
    )
    extras = dict(sample_weight=weight, offset=offset, data={"sign": sign})
    result = fg.compare(X, y, loss=loss, methods=LINEAR, **extras, **ONCE | dict(n_steps=300))
    train, _, test = split_rows(300, 0)
    targets = np.c_[y, sign * y] - offset
    errors = LinearRegression().fit(X[train], targets[train], weight[train]).predict(X) - targets
    expected = np.average((errors[test] ** 2).sum(axis=1), weights=weight[test])
    np.testing.assert_allclose(result.history.query("step == 300")["test_loss"], expected, 1e-5)


def test_a_saved_comparison_plots_again_with_its_labels_as_written(table, tmp_path):
    methods = dict(zip(["NA", "_cost in $ and \\frac$"], LINEAR.values(), strict=True))
    result = fg.compare(*table, loss="mse", methods=methods, **ONCE, folder=tmp_path)
    loaded = fg.Comparison.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.history, result.history)
    pd.testing.assert_frame_equal(loaded.summary, result.summary)
    assert loaded.settings == result.settings and loaded.settings["seeds"] == [0]
    assert loaded.settings["versions"]["numpy"] == np.__version__
    figure = loaded.plot()
    figure.savefig(io.BytesIO())
    assert len(figure.legends[0].texts) == 3
    curve = result.history.query("method == 'NA' and step > 0")
    np.testing.assert_allclose(figure.axes[1].lines[0].get_ydata(), curve["test_loss"])
    cosines = loaded.plot_diagnostics().axes[2].lines[0].get_ydata()
    np.testing.assert_allclose(cosines, curve["cosine"])


def test_an_interrupted_comparison_keeps_its_finished_runs(table, tmp_path):
    def ctrl_c(step):
        raise KeyboardInterrupt

    methods = LINEAR | {"last": fg.BoostingRegressor(learning_rate=ctrl_c)}
    with pytest.warns(UserWarning, match="Interrupted"):
        result = fg.compare(*table, loss="mse", methods=methods, **ONCE, folder=tmp_path)
    assert not result.is_complete and "Interrupted after 2 runs" in repr(result)
    assert set(fg.Comparison.load(tmp_path).summary.index) == set(LINEAR)
    result.plot()


def test_auto_models_and_baselines_compete_as_they_are(table):
    (X, y), (train, _, test) = table, split_rows(300, 4)
    methods = {
        "trees": fg.comparison.default_methods()["tree boosting"],
        "descent": fg.DescentRegressor(),
        "forest": ExtraTreesRegressor(5),
    }
    result = fg.compare(X, y, loss="mse", methods=methods, n_seeds=1, random_state=4)
    alone = fg.BoostingRegressor(), fg.DescentRegressor(), ExtraTreesRegressor(5)
    for label, model in zip(methods, alone, strict=True):
        errors = model.set_params(random_state=4).fit(X[train], y[train]).predict(X[test]) - y[test]
        assert result.summary.loc[label, "test_loss"] == pytest.approx(np.mean(errors**2) / 2)
    assert result.summary.loc["trees", "step"] == alone[0].n_estimators_
    assert result.summary.loc["trees", "learning_rate"] == alone[0].learning_rate_
    assert pd.isna(result.summary.loc["forest", "step"]) and not result.cautions
    assert "One split cannot show" in repr(result)
    for figure in result.plot(), result.plot_diagnostics():
        figure.savefig(io.BytesIO(), dpi=20)


def test_an_auto_model_of_several_outputs_is_judged_as_it_ends(table):
    (X, y), (train, _, test) = table, split_rows(300, 0)
    model = fg.BoostingRegressor("gaussian", "linear", learning_rate=0.5)
    result = fg.compare(X, y, loss="gaussian", methods={"lines": model}, n_seeds=1)
    losses = result.history.set_index("step")["test_loss"]
    stages = list(model.fit(X[train], y[train]).staged_predict(X[test]))
    assert losses.index[-1] == len(stages)
    expected = [
        -stats.norm.logpdf(y[test], *stages[step - 1].T).mean() for step in losses.index[1:]
    ]
    np.testing.assert_allclose(losses.iloc[1:], expected)


def test_baselines_get_the_weights_and_are_judged_on_the_losss_own_scale(table, rng):
    X, weight = table[0], rng.uniform(0.2, 3, 300)
    counts, (train, _, test) = rng.poisson(np.exp(X[:, 0] / 2)), split_rows(300, 0)
    glm = make_pipeline(StandardScaler(), PoissonRegressor(alpha=0.2))
    result = fg.compare(X, counts, loss="poisson", methods={"": glm}, sample_weight=weight, **ONCE)
    glm.fit(X[train], counts[train], poissonregressor__sample_weight=weight[train])
    means = glm.predict(X[test]), np.full(60, np.average(counts[train], weights=weight[train]))
    end, start = (mean_poisson_deviance(counts[test], m, sample_weight=weight[test]) for m in means)
    assert result.history["test_loss"].diff().iloc[1] == pytest.approx((end - start) / 2)

    labels = np.array(["b", "c", "a"])[np.digitize(table[1], [-1, 0.5])]
    result = fg.compare(X, labels, loss="auto", methods={"": LogisticRegression()}, **ONCE)
    train, _, test = split_rows(300, 0, np.unique(labels, return_inverse=True)[1])
    chances = LogisticRegression().fit(X[train], labels[train]).predict_proba(X[test])
    assert result.summary["test_loss"].item() == pytest.approx(log_loss(labels[test], chances))


def test_a_choice_at_the_edge_of_the_search_is_marked(table):
    methods = {
        "slow": fg.BoostingRegressor(learner="linear", learning_rate=0.001),
        "overfits": fg.BoostingRegressor(learner=fg.Tree(8, None, 1, 0.0), learning_rate=1.0),
    }
    result = fg.compare(*table, loss="mse", methods=methods, n_steps=10, n_seeds=1)
    assert result.summary.loc["slow", "edge"] == "highest rate and last step"
    assert result.summary.loc["overfits", "edge"].startswith("lowest rate")
    assert "slow: chose the highest rate and last step" in repr(result)


def made_up(folder, losses, start=10.0):
    """A comparison with these test losses by seed, from a folder as version 0.1 wrote it."""
    history = ["method,seed,step,seconds,train_loss,validation_loss,test_loss"]
    search = ["method,seed,rate_factor,learning_rate,validation_loss,diverged,chosen"]
    history[0] += ",gradient_norm,step_size,cosine"
    search[0] += ",compile_seconds"
    for label, by_seed in losses.items():
        for seed, loss in enumerate(by_seed):
            steps = enumerate([(3, start), (1, loss), (2, start)])
            history += [
                f"{label},{seed},{k},{k},1,{seen},{test},1,1,1" for k, (seen, test) in steps
            ]
            search.append(f"{label},{seed},1,0.1,1,{np.isnan(loss)},True,0")
    settings = dict(format="fgboost comparison 1", loss="mse", rows=300, rate_factors=[1.0])
    settings |= dict(methods=dict.fromkeys(losses, ""), seeds=list(range(len(losses["a"]))))
    (folder / "comparison.json").write_text(json.dumps(settings))
    for name, lines in dict(history=history, search=search).items():
        (folder / f"{name}.csv").write_text("\n".join(lines).replace("nan", ""))
    return fg.Comparison.load(folder)


def test_differences_are_tested_in_pairs_and_put_in_words(tmp_path, rng):
    hardness, noise = rng.uniform(1, 4, 6), 0.05 * rng.normal(size=(3, 6))
    losses = dict(zip("bca", hardness + noise + np.c_[[0.02, 0.7, 0]], strict=True))
    result = made_up(tmp_path, losses)
    plain = [stats.ttest_rel(losses[w], losses[b]).statistic for b, w in result.pairs.values[:, :2]]
    close, clear, clearest = sorted(2 * stats.t.sf(np.array(plain) / np.sqrt(1 + 6 / 4), 5))[::-1]
    holm = [3 * clearest, max(3 * clearest, 2 * clear), close]
    np.testing.assert_allclose(sorted(result.pairs["p_value"]), holm)
    first, second, _ = result.summary.index
    assert result.summary.loc[second, "p_value"] == pytest.approx(close)
    words = f"{first} beats c\n  {second} beats c\nCould be luck:\n  {first} against {second}"
    assert repr(result).endswith(words)

    ax = result.plot().axes[1]
    band, dot = ax.collections[:2]  # of "b", which comes first
    at_step_one = [y for x, y in band.get_paths()[0].vertices if x == 1]
    assert (min(at_step_one), max(at_step_one)) == pytest.approx(np.sort(losses["b"])[[0, -1]])
    np.testing.assert_allclose(dot.get_offsets(), [[1, losses["b"].mean()]])


def test_only_the_seeds_that_all_methods_finished_count(tmp_path):
    summary = made_up(tmp_path, dict(a=[1.0, 2.0, 9.0], b=[1.5, 2.75])).summary
    assert summary["test_loss"].to_dict() == dict(a=1.5, b=2.125) and set(summary["seeds"]) == {2}


def test_tables_are_ranked_and_tested_whatever_their_units(tmp_path):
    behind = np.array([0.3, 0.1, -0.05, 0.2, 0.25, 0.15, 0.4, 0.35])  # b's loss less a's

    def benchmark(units, zeros):
        tables = {}
        for k, (gap, unit, zero) in enumerate(zip(behind, units, zeros, strict=True)):
            losses = dict(c=np.nan if k < 2 else 7.0, b=5 + gap, a=5.0)
            by_seed = {label: [zero + unit * loss] for label, loss in losses.items()}
            tables[str(k)] = made_up(tmp_path, by_seed, zero + unit * 10)
        return fg.Benchmark(tables, list(tables))

    result = benchmark([1, 2, 1e6, 3, 0.01, 1, 50, 7], [0, -99, 0, 4, 0, 0, -5, 0])
    assert result.summary["mean_rank"].to_dict() == dict(a=9 / 8, b=15 / 8, c=3)
    assert result.summary["wins"].tolist() == [7, 1, 0]
    # Of all ways to sign the eight ranks, those as lopsided as one loss by the smallest margin
    sums = np.array(list(product([0, 1], repeat=8))) @ np.arange(1, 9)
    sweep, one_loss = 2 * np.mean(sums == 0), 2 * np.mean(sums <= 1)
    np.testing.assert_allclose(
        result.pairs["p_value"], [max(one_loss, 3 * sweep), *[3 * sweep] * 2]
    )
    np.testing.assert_allclose(result.shortfalls["b"], np.maximum(behind, 0) / 5, atol=1e-12)
    assert "a beats b and c" in repr(result) and "c: diverged (on 0 and 1)" in repr(result)
    result.plot().savefig(io.BytesIO(), dpi=20)


def test_several_tables_equal_a_call_for_each_and_are_saved(table, tmp_path):
    (X, y), methods = table, {"ols": LinearRegression(), "lines": LINEAR["boosting"]}
    tables = {"NA": (X, y), "../a $b$": dict(X=X, y=y**2, loss="huber")}
    result = fg.compare(tables, loss="mse", methods=methods, folder=tmp_path, **ONCE)
    alone = fg.compare(X, y**2, loss="huber", methods=methods, **ONCE).summary["test_loss"]
    assert result.test_losses.loc["../a $b$"].to_dict() == alone.to_dict()
    assert "Too few tables to show which differences are real: that takes 6" in repr(result)
    pd.testing.assert_frame_equal(fg.Benchmark.load(tmp_path).test_losses, result.test_losses)
    with pytest.raises(ValueError, match=r"Use Benchmark\.load"):
        fg.Comparison.load(tmp_path)
    for slip, message in (X, "must be a pair"), (dict(X=X, y=y, methods=LINEAR), "same labels"):
        with pytest.raises(ValueError, match=message):
            fg.compare(tables | {"last": slip}, loss="mse", methods=methods)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(methods={"ols": LinearRegression}), "'ols' must be an estimator"),
        (dict(methods={"ols": LinearRegression()}, offset=np.ones(300)), "'ols'.*offset"),
        (dict(methods={"ols": LinearRegression()}, loss="gaussian"), "judges 2 outputs"),
        (dict(rate_factors=[]), "rate_factors"),
        (dict(methods=[fg.DescentRegressor()]), "dictionary"),
        (dict(rate_factors=[0]), "rate_factors"),
        (dict(n_seeds=0), "n_seeds"),
        (dict(groups=np.arange(300) % 2), "Too few groups"),
    ],
)
def test_bad_arguments_are_named(table, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fg.compare(*table, **dict(loss="mse") | changes)
