"""NumPy's arrays and scalars. Equal arrays give equal bytes, whatever their layout in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..limits import Refusal, check_size
from . import Kind

# The items of these dtypes are pointers, so they are stored as values rather than as bytes.
_BY_REFERENCE = "OT"


def _flatten_dtype(dtype: Any) -> Any:
    if dtype.metadata or (dtype.char in "gG" and dtype not in (np.float64, np.complex128)):
        raise Refusal(f"its dtype {dtype} has metadata or differs between machines. Convert it with astype(...).")
    if dtype.subdtype:
        return (_flatten_dtype(dtype.subdtype[0]), dtype.subdtype[1])
    if dtype.names is None:
        description: Any = "T" if dtype.kind == "T" else dtype.str
    else:
        description = {
            "names": list(dtype.names),
            "formats": [_flatten_dtype(dtype[name]) for name in dtype.names],
            "offsets": [dtype.fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
        }
    if np.dtype(description) != dtype:
        raise Refusal(f"its dtype {dtype} would not come back as it is. Convert it with astype(...).")
    return description


def _flatten_array(array: Any) -> dict[str, Any]:
    dtype = _flatten_dtype(array.dtype)
    check_size(array.size if array.dtype.hasobject else array.nbytes)
    if array.dtype.names is not None:
        # The fields are stored one by one, which leaves out the padding between them.
        items = {name: array[name] for name in array.dtype.names}
    elif array.dtype.kind in _BY_REFERENCE:
        items = array.ravel().tolist()
    else:
        items = _with_one_nan(array).tobytes()
    return {"dtype": dtype, "shape": list(array.shape), "items": items}


def _with_one_nan(array: Any) -> Any:
    # All NaNs are stored alike, since their bits depend on the operation and the processor that made them.
    if array.dtype.kind not in "fc" or not np.isnan(array).any():
        return array
    array = array.copy()
    for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
        part[np.isnan(part)] = np.nan
    return array


def _restore_array(data: dict[str, Any]) -> Any:
    dtype, shape, items = np.dtype(data["dtype"]), data["shape"], data["items"]
    if dtype.names is not None:
        array = np.zeros(shape, dtype)
        for name in dtype.names:
            array[name] = items[name]
        return array
    if dtype.kind in _BY_REFERENCE:
        array = np.empty(len(items), dtype)
        for position, item in enumerate(items):
            array[position] = item  # Assigning them all at once would unpack the items that are sequences.
        return array.reshape(shape)
    return np.frombuffer(items, dtype).reshape(shape).copy() if dtype.itemsize else np.empty(shape, dtype)


def _flatten_scalar(scalar: Any) -> list[Any]:
    dtype = _flatten_dtype(scalar.dtype)
    # Two C types can have the same width, such as `long` and `long long`, and then only the code tells them apart.
    return [
        dtype if np.dtype(dtype).type is type(scalar) else scalar.dtype.char,
        _with_one_nan(np.array(scalar)).tobytes(),
    ]


_NUMBERS = tuple(np.dtype(code).type for code in "?bBhHiIlLqQefdgFDGmM")

KINDS = [
    Kind("numpy.ndarray", (np.ndarray,), _flatten_array, _restore_array),
    Kind("numpy.scalar", _NUMBERS, _flatten_scalar, lambda data: np.frombuffer(data[1], data[0])[0]),
    Kind("numpy.str_", (np.str_,), lambda text: "".join(text), np.str_),
    Kind("numpy.bytes_", (np.bytes_,), lambda data: bytes(memoryview(data)), np.bytes_),
    Kind("numpy.void", (np.void,), np.array, lambda array: array[()]),
]
