"""Tell measurements that arrived as text from true labels."""

import re
from collections.abc import Iterable

import numpy as np

SAMPLE_SIZE = 500
FEW_LABELS = 12

_NUMBER = re.compile(
    r"\s*[-+−(]?\s*[$€£¥]?\s*[-+−]?"
    r"(\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}([.,]\d+)?|\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
    r"(\s*[%$€£¥]|\s[^\d\s]{1,4})?\)?\s*"  # a unit, as in 7% or 12 kg
)
_SPREADSHEET_ERROR = re.compile(r"\s*#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|#+)\s*")
_DATE = re.compile(r"\s*(\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([T ]\d.*)?\s*")
_PADDED_CODE = re.compile(r"0\d+")


def sample_labels(levels: np.ndarray) -> list[str]:
    """Enough distinct labels to judge a column by, with the one that spoils a column of numbers."""
    sample = list(levels[:: len(levels) // SAMPLE_SIZE + 1])
    if len(levels) > len(sample) and are_measurements(sample, len(levels)):
        sample.append(worst_value(levels))
    return sample


def are_measurements(labels: Iterable[str], n_rows: float) -> bool:
    """Whether these distinct labels, from `n_rows` rows, are numbers in disguise."""
    labels = list(labels)
    numbers = [label for label in labels if _NUMBER.fullmatch(label)]
    errors = [label for label in labels if _SPREADSHEET_ERROR.fullmatch(label)]
    n_words = len(labels) - len(numbers) - len(errors)
    if not numbers or n_words > max(1, len(numbers) // 4):
        return False
    if errors:
        return True
    if all(map(str.isdigit, numbers)):
        # Postcodes and the like keep their leading zeros; measurements have none.
        return len(numbers) > FEW_LABELS and not any(map(_PADDED_CODE.fullmatch, numbers))
    return len(numbers) > FEW_LABELS or len(numbers) > max(2, n_rows / 2)


def are_dates(labels: list[str]) -> bool:
    """Whether these distinct labels are dates, which as categories would lose their order."""
    n_dates = sum(bool(_DATE.fullmatch(label)) for label in labels)
    return n_dates > max(FEW_LABELS, 0.8 * len(labels))


def worst_value(labels: Iterable[str]) -> str:
    """The label that best shows why a column is not numeric."""

    def oddness(label: str) -> tuple[bool, bool, bool]:
        return bool(label.strip()), not _NUMBER.fullmatch(label), "," in label

    return max(labels, key=oddness)
