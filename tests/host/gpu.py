"""A stand-in for CuPy that computes: its memory is NumPy's, and g++ compiles its kernels.

It follows CuPy 14 in what it asks of DLPack, in how it keeps a current device, stream and
allocator, in handing freed memory out again at once, and in what a captured graph forbids.
"""

import ctypes
import re
import sys
import weakref
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from helpers import bfloat16
from numpy.lib.array_utils import byte_bounds

from host import build, run_script
from kernel_lab import target
from kernel_lab.runtime import cuda, cuda_executable, cuda_failures, dlpack, nvrtc

now = SimpleNamespace(device=0, stream=0, allocator=None, graph=None, queue=None)
launches = []
"""The device, the stream and the first pointer of each."""
transfers, waits = [], []


class Foreign:
    """Another library's array, which only DLPack can read."""

    def __init__(self, array, on_gpu=False):
        self.array, self.on_gpu, self.streams = array, on_gpu, []

    def __dlpack_device__(self):
        return 2 if self.on_gpu else 1, 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        self.streams.append(stream)
        if self.array.dtype != bfloat16:
            return self.array.__dlpack__(max_version=max_version)
        capsule = self.array.view("uint16").__dlpack__(max_version=max_version)
        dlpack._contents(capsule)[0].code = 4
        return capsule


def submit(work):
    """Work runs at once, unless the GPU is busy or a graph is being captured."""
    pending = now.queue if now.graph is None else now.graph
    work() if pending is None else pending.append(work)


def wait():
    if now.graph is not None:
        raise RuntimeError("cudaErrorStreamCaptureUnsupported")
    waits.append(now.device)
    while now.queue:
        now.queue.pop(0)()


@contextmanager
def busy():
    """Until someone waits, nothing runs."""
    with mock.patch.object(now, "queue", []):
        yield
        wait()


def at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class Memory:
    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self.owner, self.device_id = ptr, size, owner, device_id


class UnownedMemory(Memory):
    pass


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def memset_async(self, value, size):
        submit(partial(at(self.ptr, size).fill, value))


_free = defaultdict(list)


def malloc(size):
    block = _free[size].pop() if _free[size] else np.empty(size + 1, np.uint8)
    block.fill(77)
    memory = Memory(block.ctypes.data, size, None, now.device)
    weakref.finalize(memory, _free[size].append, block)
    return MemoryPointer(memory, 0)


class Array:
    def __init__(self, shape, dtype, memptr=None, strides=None):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self.data = memptr or (now.allocator or malloc)(size)
        layout = {"shape": np.broadcast_shapes(shape), "strides": strides}
        layout |= {"typestr": f"|V{np.dtype(dtype).itemsize}", "data": (self.data.ptr or 16, False)}
        self.host = host = np.asarray(SimpleNamespace(__array_interface__=layout)).view(dtype)
        for name in "shape", "dtype", "ndim", "size", "nbytes", "strides", "itemsize":
            setattr(self, name, getattr(host, name))
        self.flags = SimpleNamespace(c_contiguous=host.flags.c_contiguous)

    def _viewed(self, host):
        start = MemoryPointer(self.data.mem, host.ctypes.data - self.data.mem.ptr)
        return Array(host.shape, host.dtype, start, host.strides)

    def __getitem__(self, key):
        return self._viewed(self.host[key])

    def __setitem__(self, key, values):
        submit(partial(self.host.__setitem__, key, values.host))

    def view(self, dtype):
        return self._viewed(self.host.view(dtype))

    def astype(self, dtype, order):
        copy = Array(self.shape, dtype)
        copy[...] = self
        return copy

    def copy(self):
        return self.astype(self.dtype, "C")

    def get(self, out=None):
        wait()
        transfers.append("down")
        if out is None:
            return self.host.copy()
        out[...] = self.host.reshape(-1).view(out.dtype)


def zeros(shape, dtype):
    array = Array(shape, dtype)
    array.data.memset_async(0, array.nbytes)
    return array


def asarray(array):
    if isinstance(array, Array):
        return array
    transfers.append("up")
    made = Array(np.shape(array), np.asarray(array).dtype)
    made.host[...] = array
    return made


def from_dlpack(array):
    """Each import is memory of its own, whatever else has those addresses."""
    assert array.__dlpack_device__()[0] == 2
    capsule = array.__dlpack__(stream=now.stream or 1, max_version=(1, 0), copy=None)
    host = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    low, high = byte_bounds(host)
    start = MemoryPointer(Memory(host.ctypes.data, high - low, host, now.device), 0)
    return Array(host.shape, host.dtype, start, host.strides)


class Module:
    """Its "cubin" is the text."""

    def load(self, cubin):
        self.code = cubin.decode()
        self.names = re.findall(r"(?m)^(\w+_kernel\w*)\(", self.code)

    def get_function(self, name):
        params = re.search(rf"(?ms)^{name}\((.*?)\) {{", self.code)[1]

        def launch(grid, block, args, *, shared_mem):
            # As on a GPU, a launch keeps only the addresses of its arrays, and nothing alive.
            pointers, values = args[: params.count("*")], args[params.count("*") :]
            arrays = dict(enumerate(map(_memory_at, pointers)))
            launches.append((now.device, now.stream, arrays[0].ctypes.data))
            submit(partial(run, (*grid, *block, shared_mem, arrays, values)))

        def run(step):
            arrays = step[3]
            buffers = {n: (x.ctypes.data % 16, x.tobytes()) for n, x in arrays.items()}
            entries = tuple(f"host::call({own}, args)" for own in self.names)
            binary = build(f'#include "cuda_on_host.h"\n{self.code}', entries)
            for n, data in run_script(binary, buffers, [(self.names.index(name), *step)]).items():
                if data != buffers[n][1]:
                    arrays[n][:] = np.frombuffer(data, np.uint8)

        return launch


_pinned = []


def host_alloc(size, flags):
    assert now.graph is None and flags == 3
    _pinned.append(np.full(size, 77, np.uint8))
    return _pinned[-1].ctypes.data


def _memory_at(pointer):
    if isinstance(pointer, Array):
        assert pointer.flags.c_contiguous
        return at(pointer.data.ptr or 16, pointer.nbytes)
    assert type(pointer) is np.uint64 and 0 <= int(pointer) - _pinned[-1].ctypes.data < 4096
    return at(int(pointer), 64)


class Device:
    def __init__(self, number):
        self.number = number

    def __enter__(self):
        self.outer, now.device = now.device, self.number

    def __exit__(self, *_):
        now.device = self.outer

    def synchronize(self):
        with self:
            wait()


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr

    @classmethod
    def from_external(cls, other):
        return cls(other.__cuda_stream__()[1])

    def __enter__(self):
        self.outer, now.stream = now.stream, self.ptr

    def __exit__(self, *_):
        now.stream = self.outer

    def synchronize(self):
        wait()

    def is_capturing(self):
        return now.graph is not None


@contextmanager
def capture():
    """Gives a function that replays the graph."""
    with mock.patch.object(now, "graph", graph := []):
        yield lambda: [submit(work) for work in graph]


@contextmanager
def installed():
    launches.clear(), transfers.clear(), waits.clear()
    runtime = SimpleNamespace(
        getDevice=lambda: now.device, hostAlloc=host_alloc, hostAllocPortable=1, hostAllocMapped=2
    )
    cupy = SimpleNamespace(
        launches=launches,
        transfers=transfers,
        waits=waits,
        busy=busy,
        capture=capture,
        ndarray=Array,
        empty=Array,
        zeros=zeros,
        asarray=asarray,
        from_dlpack=from_dlpack,
        get_default_memory_pool=lambda: SimpleNamespace(malloc=malloc),
        cuda=SimpleNamespace(
            Device=Device,
            Stream=Stream,
            Module=Module,
            MemoryPointer=MemoryPointer,
            UnownedMemory=UnownedMemory,
            using_allocator=partial(mock.patch.object, now, "allocator"),
            get_current_stream=lambda: Stream(now.stream),
            runtime=runtime,
            driver=None,
        ),
    )
    devices = [cuda.CudaDevice(f"GPU {n}", "none", target.cuda()) for n in range(2)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr(cuda, "_cupy", lambda: cupy)
        patch.setattr(cuda, "_describe", devices.__getitem__)
        patch.setattr(nvrtc, "compiled", lambda text, arch: nvrtc.Binary("", "", text.encode()))
        patch.setattr(cuda_failures, "_board", cuda_failures._Board())
        patch.setattr(cuda_executable, "_IN_GRAPHS", {})
        yield cupy
