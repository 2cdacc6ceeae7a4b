"""Arguments without data."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.errors import Error, Origin
from kernel_lab.ir import dtypes
from kernel_lab.ir.expr import Const, Expr, Var
from kernel_lab.ir.names import RESERVED, identifier

MAX_ELEMENTS = 2**56
"""With more elements, an array's size in bytes might not fit 64 bits."""


@dataclass(frozen=True)
class Spec:
    extents: tuple[Expr, ...]
    dtype: str
    aligned: bool = True
    is_scalar: bool = False
    """Whether it is NumPy's scalar, such as `np.float32(1)`, which cannot be changed in place."""
    strides: tuple[int, ...] | None = None
    """None if the array is row-major. Strides decide only where NumPy makes views."""
    is_list: bool = False
    """Whether it was a list of Python's numbers."""

    @property
    def shape(self) -> tuple[int | str, ...]:
        return tuple(n.value if isinstance(n, Const) else str(n) for n in self.extents)

    def __repr__(self) -> str:
        return f"kl.spec({self.shape!r}, {self.dtype!r})"


@dataclass(frozen=True)
class Scalar:
    """A number that is given at run time. Without a dtype it is a Python float."""

    dtype: str | None = None


def spec(shape: Any, dtype: Any) -> Spec:
    """Describe an array argument. An extent is a number, or a name for one that varies by call."""
    extents = shape if isinstance(shape, tuple | list) else [shape]
    return Spec(tuple(map(_extent, extents)), dtypes.name_of(dtype))


def require_possible(shape: tuple[Expr, ...], origin: Origin | None = None) -> None:
    if (size := math.prod(abs(n.value) or 1 for n in shape if isinstance(n, Const))) > MAX_ELEMENTS:
        raise Error(f"An array would have {size:,} elements, and the limit is 2^56.", origin)


def _extent(given: Any) -> Expr:
    if isinstance(given, str):
        if identifier(given, "") != given or not given or given in RESERVED:
            raise Error(
                f"{given!r} cannot name an extent, since it could not be a variable in printed IR. "
                "Use a plain name, such as 'n' or 'seq'."
            )
        return Var(given)
    try:
        if (number := operator.index(given)) >= 0:
            return Const(int(number))
    except TypeError:
        pass
    raise Error(f"An extent is a whole number that is not negative, or a name. Got {given!r}.")


def strides_of(array: Any) -> tuple[int, ...] | None:
    """In elements, or None if the array is row-major. For a record's field only the ratios hold."""
    if array.flags.c_contiguous:
        return None
    unit = 1 if any(stride % array.itemsize for stride in array.strides) else array.itemsize
    return tuple(stride // unit for stride in array.strides)


def require_plain(value: Any, name: str) -> None:
    """Refuse an array whose class gives NumPy's operations another meaning."""
    if isinstance(value, np.ma.MaskedArray):
        raise Error(f"{name} is a masked array, and its mask would be lost. Use its .filled().")
    hook = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    if isinstance(value, np.matrix) or hook is not np.ndarray.__array_ufunc__:
        raise Error(
            f"{name} is a {type(value).__name__}, whose operations differ from a plain array's. "
            "Convert it with np.asarray."
        )
