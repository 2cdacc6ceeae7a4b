"""Other libraries' arrays, through DLPack. `__cuda_array_interface__` has no bfloat16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from kernel_lab.ir.dtypes import NUMPY, Array

_CUDA, _CUDA_MANAGED = 2, 13
_UNSIGNED, _BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, as far as its type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsBits:
    """Exports bfloat16 as uint16, since neither NumPy nor every CuPy can import it."""

    def __init__(self, array: Any) -> None:
        self._array, self.is_bfloat16 = array, False
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream: Any = None, **_: Any) -> Any:
        # Asked for no version, every library gives the first layout, which every library reads.
        capsule = self._array.__dlpack__(stream=stream)
        tensor = _contents(capsule, b"dltensor").contents
        if tensor.code == _BFLOAT:
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def is_on_gpu(value: Any) -> bool:
    is_array = hasattr(value, "__dlpack_device__")
    return is_array and value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)


def to_host(value: Any) -> Any:
    """A NumPy array for any library's array. Anything else comes back as it is."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return value
    if is_on_gpu(value):
        import cupy

        if isinstance(value, cupy.ndarray):
            return value.get()
        array: Array = cupy.from_dlpack(bits := _AsBits(value)).get()
    else:
        array = np.from_dlpack(bits := _AsBits(value))
    return array.view(NUMPY["bfloat16"]) if bits.is_bfloat16 else array
