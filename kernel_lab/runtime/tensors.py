"""PyTorch's tensors as arrays, and back. PyTorch is imported on first use."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.errors import Error, first_line
from kernel_lab.ir import dtypes
from kernel_lab.runtime import cuda

_BFLOAT16 = dtypes.NUMPY["bfloat16"]


def import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise Error(f"kl.for_torch needs PyTorch: pip install torch ({error}).") from None
    return torch


def dtype_of(tensor: Any) -> str:
    return dtypes.name_of(str(tensor.dtype).removeprefix("torch."))


def device_of(tensors: Iterable[Any]) -> Any:
    """As in PyTorch, a tensor with no axes may stay on the CPU."""
    devices = {tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise Error(f"The tensors are on {listed}. Move them to one device with .to(device).")
    return devices.pop() if devices else import_torch().device("cpu")


class _Loan(NamedTuple):
    tensor: Any
    reachable: Any
    """The same memory, or a copy on the CPU for a device that no back end shares memory with."""
    array: Any


class Tensors:
    """The tensors among one call's arguments, and the memory that the call takes."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._torch = torch = import_torch()
        self._device = device_of(value for value in arguments if isinstance(value, torch.Tensor))
        self._loans: dict[int, _Loan] = {}
        """The tensors that are lent, by the identity of the array that stands for each."""
        self._blocks: dict[int, Any] = {}
        """What CuPy has allocated, by its address."""

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes the tensors' GPU current, and has CuPy use PyTorch's stream and allocator.

        Only of its own memory does PyTorch know which streams and CUDA graphs still need it.
        """
        torch, index = self._torch, self._device.index
        if self._device.type != "cuda":
            yield
            return
        runtime = cuda.require_cupy().cuda
        with (
            torch.cuda.device(index),
            runtime.Device(index),
            _stream(runtime.Stream, index, torch.cuda.current_stream().cuda_stream),
            runtime.using_allocator(self._allocate),
        ):
            yield

    def _allocate(self, size: int) -> Any:
        block = self._torch.empty(size, dtype=self._torch.uint8, device=self._device)
        self._blocks[block.data_ptr()] = block
        return _pointer_to(block, size)

    def as_array(self, value: Any) -> Any:
        if not isinstance(value, self._torch.Tensor):
            return value
        try:
            loan = self._lend(value)
        except (TypeError, RuntimeError) as error:
            raise Error(f"A tensor cannot be made an array: {first_line(error)}") from None
        self._loans[id(loan.array)] = loan
        return loan.array

    def _lend(self, tensor: Any) -> _Loan:
        reachable, dtype = tensor.detach().resolve_neg(), dtypes.NUMPY[dtype_of(tensor)]
        if reachable.is_cuda:
            # DLPack would only add a wait between two streams, and here there is one.
            before = reachable.storage_offset() * dtype.itemsize
            start = _pointer_to(reachable, reachable.untyped_storage().nbytes() - before)
            strides = tuple(stride * dtype.itemsize for stride in reachable.stride())
            array = cuda.require_cupy().ndarray(tuple(reachable.shape), dtype, start, strides)
            return _Loan(tensor, reachable, array)
        reachable = reachable.cpu()
        bits = reachable.view(self._torch.int16) if dtype == _BFLOAT16 else reachable
        return _Loan(tensor, reachable, bits.numpy().view(dtype))

    def write_back(self, array: Any) -> None:
        """After a write into an array that is only a copy of its tensor, update the tensor."""
        if id(array) in self._loans:
            tensor, reachable, _ = self._loans[id(array)]
            if reachable.data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(reachable)

    def as_tensor(self, result: Any) -> Any:
        torch, kind = self._torch, getattr(self._torch, dtypes.name_of(result.dtype))
        if cuda.array_module(result) is np:
            array = np.asarray(result)
            bits = array.view(np.int16) if array.dtype == _BFLOAT16 else array
            return torch.from_numpy(bits).view(kind).to(self._device)
        if self._device.type != "cuda":  # Only a CuPy array among the arguments was on a GPU.
            return self.as_tensor(result.get())
        tensor = torch.empty(0 if result.size else result.shape, dtype=kind, device=self._device)
        if result.size:
            tensor.set_(self._blocks[result.data.ptr].untyped_storage(), 0, result.shape)
        return tensor


def _pointer_to(tensor: Any, size: int) -> Any:
    runtime = cuda.require_cupy().cuda
    memory = runtime.UnownedMemory(tensor.data_ptr(), size, tensor, tensor.device.index)
    return runtime.MemoryPointer(memory, 0)


@functools.cache
def _stream(kind: Any, index: int, handle: int) -> Any:
    """The wrapper is kept for good, so that no finalizer of CuPy's destroys PyTorch's stream."""
    return kind.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
