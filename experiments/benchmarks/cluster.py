"""Two one-thread Dask workers, beside one two-thread process and `xgboost.dask`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from harness import THREADS, arguments, in_new_process, peak_megabytes, publish, race, synthetic
from peers import make
from xgboost import dask as xgboost_dask

FILE_ROWS, N_FEATURES = 250_000, 28


def write_parquet(folder: Path, n_files: int) -> list[Path]:
    paths = [folder / f"{part:02}.parquet" for part in range(n_files)]
    for part, path in enumerate(paths):
        X, y = synthetic(FILE_ROWS, N_FEATURES, seed=part + 1)
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path)
    return paths


def fit(model: Any, read: Any, paths: list[Path]) -> Any:
    """Reading is part of the time on every side."""
    frame = read(paths)
    return model.fit(frame.drop(columns="y"), frame["y"])


def persisted(paths: list[Path]) -> Any:
    """XGBoost needs this step to keep the partitions of X and y in line."""
    return dd.read_parquet(paths).persist()


def on_workers(paths: list[Path]) -> Any:
    model = make("fgboost", "squared", 100, 6).set_params(n_jobs=None)
    return fit(model, dd.read_parquet, paths)


def client_megabytes(scheduler: str, paths: list[Path], few: list[Path]) -> float:
    with Client(scheduler):
        on_workers(few)
        return peak_megabytes(partial(on_workers, paths))[1]


def main(args: argparse.Namespace) -> None:
    cluster = LocalCluster(n_workers=THREADS, threads_per_worker=1, dashboard_address=None)
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster):
        paths = write_parquet(Path(folder), 16)
        peer = xgboost_dask.DaskXGBRegressor(
            n_estimators=100, max_depth=6, learning_rate=0.1, max_bin=255
        )
        alone = make("fgboost", "squared", 100, 6)
        runners = {
            "fgboost, two workers": partial(on_workers, paths),
            "fgboost, one process": partial(fit, alone, pd.read_parquet, paths),
            "xgboost.dask, two workers": partial(fit, peer, persisted, paths),
        }
        seconds, models = race(runners, args.repeats)
        X, y = synthetic(50_000, N_FEATURES)
        X = pd.DataFrame(X).add_prefix("x")
        calls = [model.predict for model in models.values()]
        calls[-1] = peer.get_booster().inplace_predict
        rows = [
            {
                "4,000,000 × 28, 100 trees": name,
                "seconds": seconds[name],
                "test RMSE": f"{np.sqrt(np.mean((call(X) - y) ** 2)):.4f}",
            }
            for name, call in zip(runners, calls, strict=True)
        ]
        publish("cluster", rows, args)

        peaks = {
            f"{count * FILE_ROWS:,} rows": in_new_process(
                client_megabytes, cluster.scheduler_address, paths[:count], paths[:2]
            )
            for count in (4, 16)
        }
        publish("client", [{"": "growth of the client's memory, MB", **peaks}], args)


if __name__ == "__main__":
    main(arguments(__doc__, []))
