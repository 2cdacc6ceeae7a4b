"""Runs emitted CUDA on the CPU: g++ compiles it under ASan and UBSan."""

import functools
import io
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from helpers import needs

from host.ptx import emulated
from kernel_lab import runtime, target
from kernel_lab.codegen import emit
from kernel_lab.runtime.cuda_calls import prepare

needs_gxx = needs(sys.platform == "linux" and shutil.which("g++"), "needs g++ 12 or later on Linux")

_HERE = Path(__file__).parent
_GXX = ["g++", "-std=c++17", "-w", "-pthread", f"-I{_HERE}"]
_SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class HostFault(Exception):
    """The kernel did not compile, or a sanitizer stopped it."""


class HostDevice(runtime.Device):
    def _load(self, module, target, defers_checks):
        return _Executable(module, target)


HOST = HostDevice("g++", "none", target.cuda())


def run_on_host(prog, *args):
    """Like `prog.run(*args, on="cuda")`."""
    with mock.patch.object(runtime.cuda, "find", return_value=HOST):
        return prog.run(*args, on="cuda")


class _Executable:
    def __init__(self, module, target):
        self.module, self.target, self.source = module, target, emit(module, target)

    def run(self, arrays, scalars):
        call = prepare(self.module, self.source, scalars, self.target)
        buffers = {}
        for param in self.module.arrays:
            data = arrays[param.name].tobytes()
            buffers[param.name] = 0 if param.aligned else param.buffer.itemsize, data
        report = self.source.report
        buffers[report.buffer.name] = 0, bytes(4 * len(report.assertions))
        # Each temporary has an allocation of its own, so that ASan guards its ends.
        buffers |= {name: (0, b"\xff" * size) for name, size in call.temporaries.items()}
        buffers |= {name: (0, bytes(part.stop - part.start)) for name, part in call.zeroed.items()}
        launches = [
            (self.source.kernels.index(kernel), *sizes, names, values)
            for kernel, names, *sizes, values in call.launches
        ]
        entries = tuple(f"host::call({kernel.name}, args)" for kernel in self.source.kernels)
        binary = build(f'#include "cuda_on_host.h"\n{self.source.text}', entries)
        after = run_script(binary, buffers, launches)
        report.raise_first_failure(np.frombuffer(after[report.buffer.name], "uint32"))
        for param in self.module.arrays:
            array = arrays[param.name]
            if param.role != "In":
                array[...] = np.frombuffer(after[param.name], array.dtype).reshape(array.shape)


def run_script(binary, buffers, launches):
    """Each buffer is a misalignment and its bytes. Gives the bytes after the launches."""
    script = [_numbers(len(buffers))]
    script += [_numbers(offset, len(data)) + data for offset, data in buffers.values()]
    script.append(_numbers(len(launches)))
    for *entry_and_sizes, names, values in launches:
        pointers = [list(buffers).index(name) for name in names]
        script.append(_numbers(*entry_and_sizes, len(pointers), len(values), *pointers))
        script += [value.tobytes().ljust(8, b"\0") for value in values]
    output = io.BytesIO(_run([binary], b"".join(script)))
    return {name: output.read(len(data)) for name, (_, data) in buffers.items()}


def _numbers(*values):
    return struct.pack(f"{len(values)}q", *values)


def _run(command, data=b""):
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"}
    done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=120)
    if done.returncode:
        raise HostFault(done.stderr.decode(errors="replace")[:3000])
    if data and len(command) == 1:
        print(re.sub(r"(?m)^==\d+==.*\n", "", done.stderr.decode()), end="")  # Less ASan's lines.
    return done.stdout


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="kernel_lab_host_")


@functools.cache
def _launcher():
    path = Path(_folder().name, "launcher.o")
    _run([*_GXX, "-O1", "-D__SANITIZE_ADDRESS__", "-c", _HERE / "launcher.cpp", "-o", path])
    return path


@functools.cache
def _precompiled():
    """g++ finds this before the header itself, which would take most of a small kernel's time."""
    header = _HERE / "cuda_on_host.h"
    path = Path(_folder().name, f"{header.name}.gch")
    _run([*_GXX, *_SANITIZE, "-x", "c++-header", header, "-o", path])
    return f"-iquote{path.parent}"


@functools.cache
def build(text, entries):
    """`entries` are the statements, on `void** args`, that a script can run."""
    table = "".join(f"[](void** args) {{ {entry}; }}, " for entry in entries)
    program = f"{emulated(text)}\nconst host::Entry host::kernels[] = {{{table}nullptr}};\n"
    path = Path(tempfile.mkdtemp(dir=_folder().name), "kernels")
    inputs = [_precompiled(), _launcher(), "-x", "c++", "-"]
    _run([*_GXX, *_SANITIZE, *inputs, "-o", path], program.encode())
    return path
