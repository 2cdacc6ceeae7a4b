"""A stand-in for CuPy that does nothing, which leaves only our own time before a launch."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from kernel_lab import target
from kernel_lab.runtime import cuda, cuda_failures, nvrtc

_addresses = itertools.count(1 << 40, 1 << 40)


def _nothing(*_: object, **__: object) -> None:
    pass


class _Pointer:
    device_id, memset_async = 0, _nothing

    def __init__(self) -> None:
        self.ptr = next(_addresses)


class Array:
    flags = SimpleNamespace(c_contiguous=True)
    nbytes, size, __setitem__ = 0, 0, _nothing

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape, self.dtype, self.data = shape, dtype, _Pointer()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return (1,) * self.ndim

    def __getitem__(self, part: slice) -> Array:
        return self


@contextmanager
def installed() -> Iterator[None]:
    stream = SimpleNamespace(synchronize=_nothing, is_capturing=bool)
    module = SimpleNamespace(get_function=lambda name: _nothing)
    cupy = SimpleNamespace(
        ndarray=Array,
        empty=Array,
        zeros=lambda *like: SimpleNamespace(get=np.zeros(*like).view),
        asarray=lambda x: x if isinstance(x, Array) else Array(x.shape, x.dtype),
        get_default_memory_pool=lambda: SimpleNamespace(malloc=None),
        cuda=SimpleNamespace(
            driver=None,
            using_allocator=nullcontext,
            runtime=SimpleNamespace(getDevice=int),
            get_current_stream=lambda: stream,
        ),
    )
    device = cuda.CudaDevice("nothing", "none", target.cuda())
    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(nvrtc, "loaded", lambda *_: module),
        mock.patch.object(cuda_failures, "reserve", lambda *_: np.uint64(1)),
        mock.patch.multiple(cuda, _cupy=lambda: cupy, _describe=lambda number: device),
    ):
        yield


def array(shape: tuple[int, ...], dtype: str = "float32") -> Array:
    return Array(shape, np.dtype(dtype))
