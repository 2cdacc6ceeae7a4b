"""Element types, by their NumPy names.

Two things differ from NumPy. `index` is the type of indices and extents, and promotes like a Python
int. The 16-bit floats exist only in memory: a value loaded from one is a float32.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernel_lab.errors import Error
from kernel_lab.target import Target

Array = NDArray[Any]
Number = bool | int | float

INDEX = "index"
BOOL = "bool"
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
HALVES = ("float16", "bfloat16")
WIDE_FLOATS = ("float32", "float64")
FLOATS = (*HALVES, *WIDE_FLOATS)
STORABLE = (BOOL, *INTEGERS, *FLOATS)

NUMPY: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name) for name in STORABLE},
    INDEX: np.dtype("int64"),
}
_NAMES = {NUMPY[name]: name for name in STORABLE}


def name_of(dtype: Any) -> str:
    """The name of anything that NumPy takes for a dtype, in either byte order."""
    if isinstance(dtype, str) and dtype in STORABLE:
        return dtype
    try:
        return _NAMES.get(dtype) or _NAMES[np.dtype(dtype).newbyteorder("=")]
    except (TypeError, ValueError, KeyError, SyntaxError):
        raise Error(f"Unsupported dtype {dtype}. Use one of: {', '.join(STORABLE)}.") from None


def itemsize(dtype: str) -> int:
    return NUMPY[dtype].itemsize


def computed_as(dtype: str) -> str:
    """The type of a value that was loaded from memory of this type."""
    return "float32" if dtype in HALVES else dtype


def is_integer(dtype: str) -> bool:
    return dtype == INDEX or dtype in INTEGERS


def limits(dtype: str) -> tuple[Number, Number]:
    if dtype == BOOL:
        return False, True
    if dtype in FLOATS:
        return -np.inf, np.inf
    info = np.iinfo(NUMPY[dtype])
    return info.min, info.max


def convert(values: Any, dtype: str) -> Array:
    """`values` rounded or wrapped to `dtype`, and held in the type that it is computed in."""
    with np.errstate(all="ignore"):
        stored = np.asarray(values).astype(NUMPY[dtype], copy=False)
    return stored.astype(np.float32) if dtype in HALVES else stored


def is_packed(dtype: str, space: str) -> bool:
    """WGSL has nothing narrower than a word. Where bytes matter, it holds two halves in one."""
    return dtype in HALVES and space == "global"


def stored_size(dtype: str, target: Target, space: str = "global") -> int:
    return itemsize(dtype) if is_packed(dtype, space) else target.stored_size(itemsize(dtype))
