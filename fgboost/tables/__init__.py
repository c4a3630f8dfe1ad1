"""Tables as they come, turned into the matrices that learners need."""

from .encoding import Encoding
from .table import n_rows, take_rows

__all__ = ["Encoding", "n_rows", "take_rows"]
