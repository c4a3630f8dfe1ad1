"""What ten times the rows, columns, outputs, levels or rounds costs, in time and in memory."""

import argparse
import re
import time
import tracemalloc

import numpy as np
import pandas as pd
from harness import arguments, publish

import fgboost as fg

BASE = {"rows": 3_000, "columns": 5, "outputs": 1, "levels": 30, "rounds": 30}
LEARNERS = "tree", "stump", "linear", "componentwise", "spline", "defaults"


def cost(learner: str, rows: int, columns: int, outputs: int, levels: int, rounds: int) -> list:
    """CPU seconds, and the most bytes in NumPy's arrays and Python's objects."""
    rng = np.random.default_rng(0)
    X, level = pd.DataFrame(rng.normal(size=(rows, columns))), rng.integers(levels, size=rows)
    y = np.sin(X.to_numpy()[:, :4] @ rng.normal(size=(4, outputs))) + (level % 2)[:, None]
    y = (y + rng.normal(0, 0.3, y.shape)).squeeze()
    X["level"] = pd.Categorical(level)
    settings = {} if learner == "defaults" else {"learner": learner, "n_estimators": rounds}
    model = fg.BoostingRegressor(n_jobs=1, verbose=False, **settings)
    if settings:
        model.fit(X, y)  # compiles; a default fit takes too long for that to show
    tracemalloc.start()
    start = time.process_time()
    model.fit(X, y)
    found = [time.process_time() - start, tracemalloc.get_traced_memory()[1]]
    tracemalloc.stop()
    return found


def sweep(args: argparse.Namespace) -> None:
    rows = []
    for learner in (name for name in LEARNERS if re.search(args.only, name)):
        base, row = cost(learner, **BASE), {"time, memory": learner}
        for size in list(BASE)[: -1 if learner == "defaults" else None]:
            ratios = np.divide(cost(learner, **BASE | {size: 10 * BASE[size]}), base)
            row[size] = "{:.1f}, {:.1f}".format(*ratios)
        rows.append(row)
        print(row, flush=True)
    publish("cliffs", rows, args)


if __name__ == "__main__":
    sweep(arguments(__doc__, []))
