"""The folder of real tables, as docs/performance.md describes it."""

import json
from pathlib import Path
from typing import Any

import pandas as pd


def catalogue(folder: Path) -> dict[str, dict[str, Any]]:
    return json.loads((folder / "index.json").read_text())


def real_table(folder: Path, name: str) -> tuple[pd.DataFrame, Any]:
    entry = catalogue(folder)[name]
    frame = pd.read_csv(folder / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    X = frame.drop(columns=entry["target"]).drop(columns=entry["not_features"])
    return X, frame[entry["target"]].to_numpy()
