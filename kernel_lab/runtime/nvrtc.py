"""From CUDA text to machine code, which needs NVIDIA's wheels and no GPU.

The cubin that is read is the one that runs. CuPy only loads it, since its own way of compiling
adds `-ftz=true`, which flushes subnormal floats to zero.
"""

from __future__ import annotations

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from kernel_lab.errors import Error
from kernel_lab.runtime import toolkit
from kernel_lab.support import cache
from kernel_lab.support.installation import command_for

OPTIONS = ("--std=c++17", "--ptxas-options=-v", "--generate-line-info")
_PARTS = "ProgramLog", "PTX", "CUBIN"


class Binary(NamedTuple):
    log: str
    ptx: str
    cubin: bytes


def loaded(cupy: Any, text: str, arch: str) -> Any:
    """A module on CuPy's current GPU."""
    module = cupy.cuda.Module()
    module.load(compiled(text, arch).cubin)
    return module


@functools.lru_cache(maxsize=32)
def compiled(text: str, arch: str) -> Binary:
    nvrtc, version = _library()
    options = *OPTIONS, f"--gpu-architecture={arch}"
    path = cache.entry("cubins", text, options, version)
    if (parts := cache.load(path, *_PARTS)) is None:
        parts = _compile(nvrtc, text, options, arch)
        cache.store(path, dict(zip(_PARTS, parts, strict=True)))
    log, ptx, cubin = parts
    return Binary(_text(log), _text(ptx), cubin)


def _library() -> tuple[Any, object]:
    """NVRTC, and its version."""
    toolkit.prefer_cupys_nvrtc()
    try:
        from cuda.bindings import nvrtc
    except ImportError as error:
        raise _missing("The package cuda-bindings") from error
    try:
        return nvrtc, nvrtc.nvrtcVersion()[1:]
    except (RuntimeError, OSError) as error:
        raise _missing("NVRTC") from error


def _compile(nvrtc: Any, text: str, options: tuple[str, ...], arch: str) -> list[bytes]:
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data := bytearray(size))
        return bytes(data)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _text(fetch("ProgramLog"))
            raise Error(f"NVRTC could not compile the kernel for {arch}: {log[:1500]}")
        return [*map(fetch, _PARTS)]
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


@functools.lru_cache(maxsize=32)
def disassembled(cubin: bytes) -> str:
    if not (nvdisasm := toolkit.program("nvdisasm")):
        raise _missing("nvdisasm, which shows SASS,")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        command = nvdisasm, "--print-code", "--print-line-info-inline", path
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Error(f"nvdisasm could not read the kernel: {done.stderr.strip()[:300]}")
    return done.stdout


def _missing(what: str) -> Error:
    return Error(f"{what} is missing. On Linux and Windows, install it: {command_for('nvrtc')}")
