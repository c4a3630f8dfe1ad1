"""Tables as they come, turned into the matrices that learners need."""

from ..core.rows import TableLike
from .encoding import Encoding, View
from .inputs import Inputs
from .matrices import Matrix
from .table import drop_weightless, n_rows, take_rows

__all__ = [
    "Encoding",
    "Inputs",
    "Matrix",
    "TableLike",
    "View",
    "drop_weightless",
    "n_rows",
    "take_rows",
]
