"""What the benchmarks share: data, interleaved timing, and writing tables into the manual."""

import argparse
import multiprocessing
import re
import threading
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

THREADS = 2
DOCS = Path(__file__).parents[2] / "docs"


def arguments(description: str | None, parts: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, help="folder with NAME.csv.gz files and index.json")
    parser.add_argument("--only", default="", help="run the rows that match this pattern")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="of the random splits")
    parser.add_argument("--write", action="store_true", help="update the tables in docs/")
    args = parser.parse_args()
    args.parts = args.parts or parts
    return args


def synthetic(n_rows: int, n_features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 features; a target with curves, an interaction, slopes and unit noise."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n_rows, n_features), np.float32), rng.standard_normal(n_rows)
    y += np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + 0.3 * X[:, 4:10].sum(axis=1)
    return X, y


def as_codes(X: pd.DataFrame) -> np.ndarray:
    """Text as numbers, so that every library does the same work."""
    text = X.select_dtypes(exclude="number")
    return X.assign(**{name: pd.factorize(X[name], sort=True)[0] for name in text}).to_numpy(float)


def splits(n_rows: int, count: int, seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Random splits that keep a fifth of the rows for testing."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        order = rng.permutation(n_rows)
        yield order[n_rows // 5 :], order[: n_rows // 5]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    time.sleep(0.15)  # lets the last library's threads stop spinning
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def peak_megabytes(work: Callable[[], Any]) -> tuple[float, float]:
    """Seconds, and how far the resident memory rose meanwhile."""
    process, is_done = psutil.Process(), threading.Event()
    used = [process.memory_info().rss]

    def watch() -> None:
        while not is_done.wait(0.002):
            used.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds, _ = timed(work)
    is_done.set()
    return seconds, (max(used) - used[0]) / 1e6


def in_new_process(function: Callable, *args: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def race(runners: dict[str, Callable[[], Any]], repeats: int) -> tuple[dict, dict]:
    """Median seconds and last result of each runner. They take turns, after one untimed turn."""
    results = {name: run() for name, run in runners.items()}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats):
        for name, run in runners.items():
            elapsed, results[name] = timed(run)
            seconds[name].append(elapsed)
    return {name: float(np.median(times)) for name, times in seconds.items()}, results


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))


def versions() -> str:
    packages = ("xgboost", "lightgbm", "catboost", "scikit-learn", "ngboost", "jax", "numba")
    return ", ".join(f"{name} {version(name)}" for name in packages)


def publish(name: str, rows: list[dict[str, Any]], args: argparse.Namespace) -> None:
    """Print a table, and with --write put it between its two markers in the manual."""

    def cell(value: Any) -> str:
        is_number = isinstance(value, float)
        return (
            (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip("."))
            if is_number
            else str(value)
        )

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(c, "")) for c in columns] for row in rows),
    ]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    print(f"\n{table}\n", flush=True)
    if args.write:
        between = re.compile(f"(?<=<!-- {name} -->).*?(?=<!-- end -->)", re.DOTALL)
        for page in DOCS.glob("*.md"):
            if between.search(text := page.read_text()):
                page.write_text(between.sub(lambda _: f"\n\n{table}\n\n", text))
