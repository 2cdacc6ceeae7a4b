"""Other libraries' arrays, through DLPack. `__cuda_array_interface__` has no bfloat16."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from kernel_lab.errors import Error, first_line
from kernel_lab.ir.dtypes import NUMPY
from kernel_lab.runtime import cuda

_CUDA, _CUDA_MANAGED = 2, 13
_UNSIGNED, _BFLOAT = 1, 4
_READ_ONLY, _IS_COPIED = 1, 2
_REFUSALS = BufferError, RuntimeError, TypeError, ValueError, AssertionError
"""What libraries raise for an array that they will not export, or cannot import."""


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, as far as its type code. A capsule of before 1.0 starts with one."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: Any) -> tuple[_Tensor, bool]:
    """The tensor, and whether its library says that writes reach the array."""
    address = _address(capsule, name := _name(capsule))
    if name != b"dltensor_versioned":
        return _Tensor.from_address(address), False
    managed = _Versioned.from_address(address)
    return managed.tensor, not managed.flags & (_READ_ONLY | _IS_COPIED)


class _Export:
    """Passes a capsule on with bfloat16 as uint16, since NumPy cannot import that type."""

    def __init__(self, array: Any) -> None:
        self._array, self.is_bfloat16, self.is_writable = array, False, False
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **_: Any) -> Any:
        on = {} if stream is None else {"stream": stream}
        try:
            capsule = self._array.__dlpack__(**on, max_version=max_version)
        except TypeError:  # Libraries of before DLPack 1.0 take no version.
            capsule = self._array.__dlpack__(**on)
        tensor, self.is_writable = _contents(capsule)
        if tensor.code == _BFLOAT:
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule

    def view(self, xp: Any) -> Any:
        """CuPy names its current stream, which the library then makes wait for its own work."""
        array = xp.from_dlpack(self)
        return array.view(NUMPY["bfloat16"]) if self.is_bfloat16 else array


def is_foreign(value: Any) -> bool:
    is_ours = isinstance(value, cuda.array_module(value).ndarray)
    return not is_ours and hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")


def is_on_gpu(value: Any) -> bool:
    with suppress(*_REFUSALS):
        is_array = hasattr(value, "__dlpack_device__")
        return is_array and value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    return False


def imported(value: Any, name: str, is_written: bool = False) -> Any:
    """A NumPy or CuPy array on the memory of another library's. Other values stay as they are."""
    if not is_foreign(value):
        return value
    export = _Export(value)
    try:
        if getattr(value, "is_neg", bool)():  # PyTorch would export the memory without the sign.
            raise BufferError("Its negation is pending, so call .resolve_neg().")
        array = export.view(cuda.require_cupy() if is_on_gpu(value) else np)
    except (*_REFUSALS, Error) as error:
        if not is_written and _numpy_converts(value):
            return value
        raise Error(f"{name} cannot be taken through DLPack: {first_line(error)}") from None
    if is_written and not export.is_writable:
        raise Error(
            f"The kernel writes into {name}, which its library does not export as writable. Pass "
            "a NumPy or CuPy array, or use kl.for_torch."
        )
    return array


def results_module(arguments: Iterable[Any]) -> Any:
    """Results stay on the GPU if an argument is there."""
    is_there = any(cuda.array_module(value) is not np or is_on_gpu(value) for value in arguments)
    return cuda.require_cupy() if is_there else np


def _numpy_converts(value: Any) -> bool:
    with suppress(*_REFUSALS):
        return np.asarray(value).dtype.kind != "O"
    return False


def to_host(value: Any) -> Any:
    """A NumPy array for any library's array. Anything else comes back as it is."""
    array = imported(value, "An array")
    if cuda.array_module(array) is not np:
        return array.get()
    return np.asarray(array) if is_foreign(array) else array
