"""The model file: a JSON header and raw arrays under one checksum. See docs/model-file.md."""

import hashlib
import json
import math
import os
import secrets
import struct
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

VERSION = 2
MAX_BYTES = 2**32
_MAX_HEADER_BYTES = 2**28
_MAGIC = b"\x89FGBOOST"
_PREFIX = struct.Struct("<8sIQQ32s")  # magic, version, header bytes, array bytes, SHA-256
_INTEGERS = ("|i1", "<i2", "<i4", "<i8")
_DTYPES = (*_INTEGERS, "<u8", "<f8")

Arrays = dict[str, np.ndarray]
Header = dict[str, Any]  # whatever JSON a file holds


def write(path: str | os.PathLike, header: Header, arrays: Arrays) -> None:
    """Write beside the target and then rename, so that a failure leaves any old file whole."""
    arrays = {name: _narrowed(arrays[name]) for name in sorted(arrays)}
    index = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": index}, allow_nan=False).encode()
    body = b"".join([text, *(array.tobytes() for array in arrays.values())])
    if len(text) > _MAX_HEADER_BYTES or len(body) > MAX_BYTES:
        raise ValueError("The model is too large for a model file. Use fewer or smaller trees.")
    checksum = hashlib.sha256(body).digest()

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is a folder or a device. Give the name of a file.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            file.write(_PREFIX.pack(_MAGIC, VERSION, len(text), len(body) - len(text), checksum))
            file.write(body)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Little-endian, and integers in the fewest bytes that hold them."""
    if array.dtype.kind != "i":
        return np.asarray(array, f"<{array.dtype.kind}8")
    largest = np.abs(array).max(initial=0)
    return array.astype(next(kind for kind in _INTEGERS if largest <= np.iinfo(kind).max))


def read(path: str | os.PathLike) -> tuple[bytes, bytes]:
    """The header and the arrays' bytes, once size, version and checksum are known to be right."""
    with open(path, "rb") as file:
        prefix, size = file.read(_PREFIX.size), os.fstat(file.fileno()).st_size
        if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(f"{path} is not an fgboost model file. Those are written by .save().")
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{path} is truncated. Copy or save it again.")
        _, version, n_header, n_arrays, checksum = _PREFIX.unpack(prefix)
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this fgboost reads up to {VERSION}. "
                "Upgrade fgboost."
            )
        if n_header > _MAX_HEADER_BYTES or max(n_header + n_arrays, size - len(prefix)) > MAX_BYTES:
            raise ValueError(f"{path} is corrupt or too large: the limit is {MAX_BYTES >> 30} GiB.")
        if size < len(prefix) + n_header + n_arrays:
            raise ValueError(f"{path} is truncated. Copy or save it again.")
        text, payload = file.read(n_header), file.read(n_arrays + 1)
    digest = hashlib.sha256(text)
    digest.update(payload)
    if digest.digest() != checksum or version < 1:
        raise ValueError(f"{path} is corrupt: its checksum is wrong. Copy or save it again.")
    return text, payload


def unpack(text: bytes, payload: bytes) -> tuple[Header, Arrays]:
    header, arrays, start = json.loads(text), {}, 0
    for name, dtype, shape in header.pop("arrays"):
        require(dtype in _DTYPES and min(shape, default=0) >= 0, f"the array {name}")
        array = np.frombuffer(payload, dtype, math.prod(shape), start).reshape(shape)
        arrays[name] = array.astype(f"{array.dtype.kind}8")
        start += array.nbytes
    return header, arrays


def require(condition: ArrayLike, what: str) -> None:
    if not np.all(condition):
        raise ValueError(f"{what} is not valid")


def checked(arrays: Arrays, name: str, kind: str, *shape: int | None) -> np.ndarray:
    """An array of the expected kind and shape, where None is any length."""
    array = arrays[name]
    lengths = zip(shape, array.shape, strict=False)
    fits = array.ndim == len(shape) and all(wanted in (None, found) for wanted, found in lengths)
    require(fits and array.dtype.kind == kind and not np.isnan(array).any(), f"the array {name}")
    return array


def indices(arrays: Arrays, name: str, length: int | None, limit: int) -> np.ndarray:
    found = checked(arrays, name, "i", length)
    require((found >= 0) & (found < limit), f"an index in {name}")
    return found


def spans(arrays: Arrays, name: str, count: int | None, total: int, smallest: int) -> list[slice]:
    sizes = indices(arrays, name, count, total + 1)
    require(sizes.sum() == total and (sizes >= smallest).all(), f"the array {name}")
    return [slice(*ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]
