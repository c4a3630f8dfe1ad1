"""For the default model of every table: do its exports and its contributions agree with it?"""

import argparse
import pickle
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import onnx
import pandas as pd
from folder import catalogue, real_table
from harness import arguments, publish

import fgboost as fg

N_ROWS = 1_000
RUNTIME = """
import pickle, sys, onnxruntime
folder = sys.argv[1]
session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
outputs = session.run(None, pickle.load(open(f"{folder}/inputs", "rb")))
pickle.dump(outputs, open(f"{folder}/outputs", "wb"))
assert not {"jax", "fgboost"} & set(sys.modules)
"""


def awkward_rows(model: fg.BoostingRegressor, X: pd.DataFrame) -> pd.DataFrame:
    """A fifth of the cells become unseen labels, or numbers that lie on a bin's edge."""
    rng, bins = np.random.default_rng(0), model.ensemble_.terms[0].model.bins
    rows = X.sample(N_ROWS, replace=True, random_state=0).reset_index(drop=True)
    for j, name in enumerate(X):
        is_changed, edges = (
            rng.random(N_ROWS) < 0.2,
            bins[model.encoding_.ordinal_source.searchsorted(j)],
        )
        if X[name].dtype.kind not in "biuf":
            rows[name] = rows[name].astype(object).mask(is_changed, "never seen")
        else:
            rows[name] = np.where(is_changed, rng.choice([*edges, np.nan], N_ROWS), rows[name])
    return rows


def run_elsewhere(graph: onnx.ModelProto, rows: pd.DataFrame) -> list[np.ndarray]:
    inputs = {
        name: column.fillna("").to_numpy(object)
        if column.dtype == object
        else column.to_numpy(float)
        for name, column in rows.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, f"{folder}/model.onnx")
        Path(folder, "inputs").write_bytes(pickle.dumps({k: v[:, None] for k, v in inputs.items()}))
        subprocess.run([sys.executable, "-c", RUNTIME, folder], check=True)
        return pickle.loads(Path(folder, "outputs").read_bytes())


def gap(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / max(1, np.abs(expected).max()))


def main(args: argparse.Namespace) -> None:
    results = {}
    for name, entry in catalogue(args.data).items():
        if not re.search(args.only, name):
            continue
        (X, y), has_classes = real_table(args.data, name), entry["task"] in ("binary", "multiclass")
        model = fg.BoostingClassifier() if has_classes else fg.BoostingRegressor()
        model.set_params(verbose=False, **{"loss": "cox"} if entry["task"] == "survival" else {})
        rows = awkward_rows(model.fit(X, y), X)
        outputs, raw = run_elsewhere(model.to_onnx(), rows), model.predict_raw(rows)
        assert not has_classes or (outputs[0] == model.predict(rows)).all()
        with jax.enable_x64(True):
            in_jax = np.asarray(model.to_jax()(model.encode(rows)))
        start = time.process_time()
        shares = model.predict_contributions(rows)
        results[name] = {
            "CPU seconds for contributions": time.process_time() - start,
            "their sum's error": gap(shares.sum(axis=1), raw),
            "ONNX Runtime's error": gap(
                outputs[-1], getattr(model, "predict_proba", model.predict)(rows)
            ),
            "`to_jax`'s error": gap(in_jax, raw),
        }
        print(name, results[name], flush=True)
    table = pd.DataFrame(results).T
    summary = [
        {f"{len(table)} tables": label, "median": f"{column.median():.2g}"}
        | {"worst": f"{column.max():.2g} ({column.idxmax()})"}
        for label, column in table.items()
    ]
    publish("exports", summary, args)


if __name__ == "__main__":
    main(arguments(__doc__, []))
