import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import fgboost as fg
from fgboost.cli import main

pytestmark = pytest.mark.usefixtures("short_trials")

QUICK = "--steps 5 --seeds 1"
OWN_LOSSES = """
def scaled(pred, y, *, times=1.0):
    return times * (pred - y) ** 2 / 2

def misspelt(pred, y):
    return jnp.abs(pred - y)
"""


@pytest.fixture(autouse=True)
def folder(table, tmp_path, monkeypatch):
    """A user's folder, with a table as a European spreadsheet saves it, and a losses.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    frame = pd.DataFrame(table[0], columns=list("abcd")).assign(y=table[1])
    frame.assign(sign=np.where(table[1] > 0, "+", "minus")).to_csv("t.csv", sep=";", decimal=",")
    Path("losses.py").write_text(OWN_LOSSES)
    Path("broken.py").write_text("def f(:")
    yield
    plt.close("all")


def test_a_loss_from_the_users_own_file(table, capsys):
    options = "--target y --drop sign --loss losses.py:scaled --param times=4"
    assert main(f"compare t.csv {options} {QUICK}".split()) == 0
    printed, saved = capsys.readouterr().out, fg.Comparison.load("results")
    assert "scaled loss, 300 rows, 4 features" in printed and repr(saved) in printed
    assert plt.imread("results/compare.png").std() > 0
    methods = {"linear boosting": fg.BoostingRegressor(learner="linear")}
    plain = fg.compare(*table, loss="mse", methods=methods, n_steps=5, n_seeds=1)
    expected = 4 * plain.summary["test_loss"].item()
    assert saved.summary.loc["linear boosting", "test_loss"] == pytest.approx(expected)


def test_a_target_of_labels_is_classified(capsys):
    assert main(f"compare t.csv --target sign --drop y --out new/run {QUICK}".split()) == 0
    saved = fg.Comparison.load("new/run")
    assert "logistic loss, 300 rows, 4 features, 2 classes" in capsys.readouterr().out
    assert saved.history["test_loss"][0] == pytest.approx(np.log(2), abs=0.02)


def test_without_a_file_it_runs_on_generated_data_and_spares_other_files(capsys):
    Path("results").mkdir()
    Path("results/history.csv").write_text("mine")
    assert main(f"compare {QUICK}".split()) == 2
    assert "would be overwritten" in capsys.readouterr().err
    Path("results/history.csv").rename("results/notes.csv")
    assert main(f"compare {QUICK}".split()) == 0
    assert "mse loss, 2,000 rows, 10 features" in capsys.readouterr().out
    assert Path("results/notes.csv").read_text() == "mine"
    fg.Comparison.load("results").save("results")  # its own files it may replace


def test_several_files_are_ranked(capsys):
    Path("u.csv").write_bytes(Path("t.csv").read_bytes())
    assert main(f"compare t.csv u.csv --target y --drop sign {QUICK}".split()) == 0
    saved = fg.Benchmark.load("results")
    assert list(saved.tables) == ["t.csv", "u.csv"] and "mean rank" in capsys.readouterr().out
    assert plt.imread("results/compare.png").std() > 0


def test_a_warning_gets_one_line_too(capsys):
    Path("small.csv").write_text("city,y\nOslo,1\nOSLO,2\n")
    assert main(["compare", "small.csv", "--target", "y"]) == 2
    warning, error = capsys.readouterr().err.splitlines()
    assert warning.startswith("fgboost: warning: Row 3") and "Too few rows" in error


def test_the_module_lists_the_built_in_losses_beside_a_users_losses_py():
    command = [sys.executable, "-m", "fgboost", "losses"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    assert any(line.startswith("huber") and "delta=1.0" in line for line in lines)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv --target y", "no file 'absent.csv'"),
        ("t.csv", "--target COLUMN"),
        ("--target y", "Name the file first"),
        ("t.csv --target sing", "Did you mean 'sign'"),
        ("t.csv --target y --categorical e", "no column 'e'"),
        ("t.csv --target sign --drop a b c d y", "No column is left"),
        ("t.csv --target y --encoding klingon", "unknown encoding: klingon"),
        ("--loss hubert", "Did you mean 'huber'"),
        ("--loss huber --param width=2", "Its parameters: delta"),
        ("--loss huber --param delta", "NAME=VALUE"),
        ("--loss losses.py", "losses.py:my_loss"),
        ("--loss losses.py:absent", "It defines: scaled, misspelt"),
        ("--loss losses.py:misspelt", "'jnp' is not defined"),
        ("--loss absent.py:f", "no Python file"),
        ("--loss broken.py:f", "SyntaxError"),
        ("--out t.csv", "is a file"),
        ("--steps many", "invalid int value"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys):
    assert main(["compare", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("results").exists()
