"""Let a worker reuse freed memory while it fits."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM, _MMAP = -1, -3  # mallopt's numbers for the two thresholds
_DEFAULT_MMAP, _LARGEST_MMAP = 2**17, 2**25


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Dask tells glibc to hand freed blocks back at once, so that every round's arrays would
    be paged in anew. Use the limits of an ordinary process for a while, then Dask's again.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP, _LARGEST_MMAP)
    libc.mallopt(_TRIM, 2 * _LARGEST_MMAP)
    try:
        yield
    finally:
        libc.mallopt(_MMAP, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP)))
        libc.mallopt(_TRIM, int(trim))
        libc.malloc_trim(0)
