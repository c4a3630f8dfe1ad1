"""The quick mode of each experiment must show the finding that the manual reports."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    yield lambda name: import_module(name).run(import_module("lab").Options(quick=True))[0]
    plt.close("all")


def test_five_stumps_are_the_textbooks_and_are_written_out(quick, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.argv", ["experiment", "--out", str(tmp_path)])
    import_module("lab").main(import_module("1_five_stumps").run)
    table = pd.read_csv(tmp_path / "1_five_stumps.csv")
    assert table["last_x_on_left"].tolist() == [4, 5, 2, 3, 6]
    errors = [887.5, 438.75, 217.88, 149.56, 74.77]
    np.testing.assert_allclose(table["squared_error"], errors, atol=0.006)
    assert plt.imread(tmp_path / "1_five_stumps.png").std() > 0


def test_linear_boosting_follows_its_formula_and_only_bagging_has_a_spread(quick):
    table = quick("2_linear_boosting")
    boosting, bagging = table.drop("bagging"), table.loc["bagging"]
    np.testing.assert_allclose(boosting["slope"], boosting["slope_in_theory"], atol=1e-9)
    assert abs(table.loc["boosting at rate 2.1", "slope"]) > 10 * bagging["slope"]
    standard_error = 4 / np.sqrt(40 * 10**2 / 12)
    assert bagging["slope_spread"] == pytest.approx(standard_error, rel=0.25)


def test_the_paths_coincide_on_whitened_features_only(quick):
    table = quick("3_two_spaces")
    linear = table.loc["linear"]
    assert linear["largest_gap"][1] < 1e-12 and linear["largest_gap"][10] > 0.5
    np.testing.assert_allclose(linear["boosting_error"], np.sqrt(10) * 0.7**30, rtol=1e-6)
    assert linear["descent_error"].is_monotonic_increasing
    assert table.loc["componentwise", "largest_gap"].item() < 1e-12


def test_descent_cannot_move_a_hard_threshold(quick):
    table = quick("4_thresholds")
    assert table.loc["descent on three stumps", "thresholds_moved"] == 0
    hard, soft, boosted = table["rmse_to_truth"]
    assert boosted < soft < hard


def test_robustness_comes_from_the_loss_in_both_spaces(quick):
    errors = quick("5_outliers")[0.2].unstack()
    np.testing.assert_allclose(errors["linear boosting"], errors["linear descent"], rtol=0.1)
    assert (errors.loc[["absolute", "huber"]] < errors.loc["mse"] / 10).all(axis=None)


def test_only_the_constant_gradient_step_falls_far_behind(quick):
    progress = quick("6_directions_and_steps")
    assert (progress.loc["gradient", "constant"] < 0.5).all()
    assert progress.drop(("gradient", "constant")).min(axis=None) > 0.8


def test_every_optimiser_makes_progress_at_its_tuned_rate(quick):
    losses = quick("7_momentum")["test_loss"].unstack()
    assert losses.shape == (1, 4) and (losses < 4).all(axis=None)  # a constant has about 12


def test_the_ranking_depends_on_the_table(quick):
    loss = quick("8_equal_time")["no limit"]
    assert loss["diabetes", "linear descent"] < loss["diabetes", "tree boosting"]
    assert loss["Friedman 1 (generated)"].idxmax() == "linear descent"


def test_the_true_cost_beats_a_margin_only_where_the_noise_varies(quick):
    cost = quick("9_custom_loss")
    ratio = cost.loc["the cost itself"] / cost.loc["plus a margin"]
    assert ratio["even noise"] == pytest.approx(1, abs=0.04) and ratio["growing noise"] < 0.85
    assert (cost.loc["the cost itself"] < 1.06 * cost.loc["best possible"]).all()


def test_carrying_the_residual_over_lowers_the_training_loss_faster(quick):
    table = quick("10_residual_projection")
    ratio = table.loc["residual projection"] / table.loc["subgradient"]
    assert ratio["train_loss"] < 0.5


def test_cross_fitting_gives_the_better_mean_and_honest_intervals(quick):
    table = quick("11_cross_fitting").drop("the truth")
    assert table["test_nll"].idxmin() == "cross-fitted"
    assert (
        table["error_of_mean"]["cross-fitted"] < table["error_of_mean"]["together, stopped early"]
    )
    assert table["covered_by_90"].iloc[0] < 0.7 < 0.86 < table["covered_by_90"].iloc[-1] < 0.95


def test_a_dispersion_is_too_small_on_training_rows_only(quick, short_trials):
    found = quick("12_loss_parameters")["dispersion"]
    assert found["learnt on training rows"] < 0.1 < 0.17 < found["learnt out of fold"] < 0.27


def test_a_blend_follows_the_better_member(quick, short_trials):
    table = quick("13_trees_network_blend")
    assert table[["trees", "network"]].idxmin(axis=1).tolist() == ["network", "trees"]
    assert (table["blend"] < table[["trees", "network"]].mean(axis=1)).all()
