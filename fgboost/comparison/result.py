"""The outcome of a comparison: its tables, its summary, and its files."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE = "compare.png"
_SETTINGS = "comparison.json"
_TABLES = ("history", "search", "summary")
_FORMAT = "fgboost comparison 1"


@dataclass(eq=False, repr=False)
class Comparison:
    """What `compare` returns.

    Attributes:
        history: For each method, seed and recorded step: the seconds of fitting so far, the
            training, validation and test loss, and `gradient_norm`, `step_size` and `cosine`.
        search: For each method, seed and learning rate tried: the best validation loss.
        settings: The loss, methods, seeds and package versions.
    """

    history: pd.DataFrame
    search: pd.DataFrame
    settings: dict[str, Any]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """For each method and seed, the row of `history` that the validation rows chose."""
        keys = ["method", "seed"]
        best = self.history.groupby(keys, sort=False)["validation_loss"].idxmin()
        chosen = self.search[self.search["chosen"]].drop(columns=["validation_loss", "chosen"])
        return self.history.loc[best].merge(chosen, on=keys)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per method, best first, with means over the seeds.

        `test_loss` ± `test_ci` is a 95% interval. `gap` ± `gap_ci` is the distance to the best
        method on the same splits, and says better whether two methods differ. `step` and
        `learning_rate` are the middle ones chosen, and `seconds` is the time to the chosen step.
        """
        runs = self.runs.copy()
        has_diverged = runs.groupby("method", sort=False)["diverged"].any()
        measures = ["test_loss", "train_loss", "step", "seconds", "learning_rate"]
        runs[measures] = runs[measures].where(~runs["method"].map(has_diverged), axis=0)
        test = runs.pivot(index="seed", columns="method", values="test_loss")
        # The first seeds are the ones that all methods ran, should the rest be interrupted.
        common = test.iloc[: runs["method"].value_counts().min()]
        gaps = test.sub(test[common.mean().fillna(np.inf).idxmin()], axis=0)
        by_method = runs.groupby("method", sort=False)

        status = pd.Series("ok", has_diverged.index)
        own_rate_failed = self.search.query("diverged and rate_factor == 1")["method"]
        status[status.index.isin(own_rate_failed)] = "diverged at its own rate"
        columns = {
            "test_loss": test.mean(),
            "test_ci": _half_width(test),
            "gap": gaps.mean(),
            "gap_ci": _half_width(gaps),
            "train_loss": by_method["train_loss"].mean(),
            "learning_rate": by_method["learning_rate"].quantile(interpolation="lower"),
            "step": by_method["step"].quantile(interpolation="lower").astype("Int64"),
            "seconds": by_method["seconds"].mean(),
            "compile_seconds": by_method["compile_seconds"].max(),
            "seeds": by_method.size(),
            "status": status.mask(has_diverged, "diverged"),
        }
        return pd.DataFrame(columns, status.index).sort_values("gap", kind="stable")

    @property
    def is_complete(self) -> bool:
        """False if the comparison was interrupted."""
        return len(self.runs) == len(self.settings["methods"]) * len(self.settings["seeds"])

    def plot(self) -> "Figure":
        """The losses against steps and seconds, and each method's gap to the best."""
        from .figures import plot_losses  # matplotlib is slow to import

        return plot_losses(self)

    def plot_diagnostics(self) -> "Figure":
        """The gradient norm, step size and cosine against steps."""
        from .figures import plot_diagnostics

        return plot_diagnostics(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables as CSV and the settings as JSON, replacing an earlier comparison."""
        folder = check_folder(folder)
        texts = {_SETTINGS: json.dumps({"format": _FORMAT} | self.settings, indent=2)}
        for name in _TABLES:
            texts[f"{name}.csv"] = getattr(self, name).to_csv(index=name == "summary")
        folder.mkdir(parents=True, exist_ok=True)
        drafts = {folder / f".{name}.{os.getpid()}": name for name in texts}
        for draft, name in drafts.items():
            draft.write_bytes(texts[name].encode())
        for draft, name in drafts.items():  # only whole files ever bear the real names
            draft.replace(folder / name)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Comparison":
        """Read what `save` wrote."""
        settings = _read_settings(Path(folder))
        if settings is None:
            raise ValueError(f"{str(folder)!r} holds no saved comparison: it lacks a {_SETTINGS}.")
        history, search = (_read_table(Path(folder, f"{name}.csv")) for name in _TABLES[:2])
        return cls(history, search, settings)

    def __repr__(self) -> str:
        summary = self.summary
        columns = {
            "test loss": _with_interval(summary["test_loss"], summary["test_ci"]),
            "gap to best": _with_interval(summary["gap"], summary["gap_ci"]),
            "train loss": summary["train_loss"],
            "rate": summary["learning_rate"],
            "step": summary["step"].astype("string").fillna("-"),
            "fit, s": summary["seconds"].round(3),
            "compile, s": summary["compile_seconds"].round(2),
        }
        table = pd.DataFrame(columns).rename_axis(index=None)
        text = table.to_string(float_format=_rounded, na_rep="-")
        notes = [
            f"{label}: {status}" for label, status in summary["status"].items() if status != "ok"
        ]
        if not self.is_complete:
            notes.append(f"Interrupted after {len(self.runs)} runs.")
        return "\n".join([text, *notes])


def check_folder(folder: str | os.PathLike[str]) -> Path:
    """Refuse a folder in which saving would overwrite anything but an earlier comparison."""
    folder = Path(folder)
    if folder.is_file():
        raise FileExistsError(f"{str(folder)!r} is a file. Name a folder to save in.")
    names = [_SETTINGS, FIGURE, *(f"{name}.csv" for name in _TABLES)]
    taken = [name for name in names if (folder / name).exists()]
    if taken and _read_settings(folder) is None:
        raise FileExistsError(
            f"{str(folder / taken[0])!r} is not from a comparison, and would be overwritten. "
            "Move it, or choose another folder."
        )
    return folder


def _read_settings(folder: Path) -> dict[str, Any] | None:
    try:
        settings = json.loads((folder / _SETTINGS).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    is_ours = isinstance(settings, dict) and settings.pop("format", None) == _FORMAT
    return settings if is_ours else None


def _read_table(path: Path) -> pd.DataFrame:
    """A method may be labelled "1" or "NA"."""
    return pd.read_csv(path, dtype={"method": str}, keep_default_na=False, na_values=[""])


def _rounded(value: float, digits: int = 4) -> str:
    return f"{float(f'{value:.{digits}g}'):.7g}"  # 12350 reads better than 1.235e+04


def _with_interval(means: pd.Series, half_widths: pd.Series) -> pd.Series:
    intervals = half_widths.map(lambda width: f" ± {_rounded(width, 2)}" if width > 0 else "")
    return (means.map(_rounded) + intervals).where(means.notna(), "-")


def _half_width(by_seed: pd.DataFrame) -> pd.Series:
    """Of Student's 95% interval for each column's mean."""
    with np.errstate(invalid="ignore"):  # a test loss may be infinite
        return by_seed.sem() * stats.t.ppf(0.975, by_seed.count() - 1)
