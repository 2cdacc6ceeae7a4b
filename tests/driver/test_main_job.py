"""A scan, a photograph's summed-area table and Llama-3's RoPE, on the tuned path.

CI also runs this from a fresh install with each CUDA extra, which is where CuPy is present.
"""

import sys
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, reference
from host.places import in_every_place

import kernel_lab as kl
from kernel_lab.bench import workloads
from kernel_lab.driver.program import compilation_of
from kernel_lab.runtime import nvrtc


def running_total():
    x = np.random.default_rng(0).random((4, 256, 64), dtype=np.float32)
    return lambda x: np.cumsum(x * 2, axis=1), [x], False


def summed_area_table():
    pytest.importorskip("matplotlib")
    from matplotlib import cbook, image

    photo = image.imread(cbook.get_sample_data("grace_hopper.jpg"))
    return lambda x: x.cumsum(0, dtype=np.int32).cumsum(1, dtype=np.int32), [photo], True


def rope():
    forward, _ = workloads.rope(replace(workloads.models()["Llama-3-8B"], sequence=16))
    angles = np.arange(16)[:, None] * 500_000.0 ** (-np.arange(0, 128, 2) / 128)
    qk = np.random.default_rng(0).normal(size=forward.shapes[0])
    args = (qk, np.tile(np.cos(angles), 2), np.tile(np.sin(angles), 2))
    return forward.fn, [x.astype("bfloat16") for x in args], False


jobs = pytest.mark.parametrize("job", [running_total, summed_area_table, rope])


@jobs
@in_every_place
def test_it_runs(run, job):
    fn, args, exact = job()
    prog = kl.compile(fn, *args, target="webgpu:gpu" if run.kind == "webgpu" else "cuda")
    assert_same(run.program(prog, *args), reference(fn, args), exact)


@jobs
@pytest.mark.parametrize("arch", ["75", "90"])
def test_it_is_compiled_for_cupy_with_nothing_but_the_extra(job, arch):
    """Every step up to the one that hands the machine code to the driver."""
    cupy = pytest.importorskip("cupy", reason="needs the cuda12 or cuda13 extra")
    fn, args, _ = job()
    prog = kl.compile(fn, *args, target=f"cuda:sm_{arch}")
    cubin = nvrtc.compiled(prog.source, f"sm_{arch}").cubin
    assert cubin.startswith(b"\x7fELF")
    assert all(kernel.name.encode() in cubin for kernel in compilation_of(prog).emitted.kernels)
    # An older driver cannot load a newer compiler's code.
    major = cupy.cuda.driver.get_build_version() // 1000
    assert nvrtc._library()[1][0] == cupy.cuda.nvrtc.getVersion()[0] == major


def test_cupy_has_all_that_we_and_its_stand_ins_take_it_to_have():
    cupy = pytest.importorskip("cupy", reason="needs the cuda12 or cuda13 extra")
    names = """Module.load Module.get_function Function.ptr UnownedMemory MemoryPointer.mem
        using_allocator Stream.is_capturing Stream.from_external Device.synchronize
        runtime.hostAlloc runtime.hostAllocPortable runtime.hostAllocMapped driver.funcSetAttribute
        driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"""
    assert all(attrgetter(name)(cupy.cuda) for name in names.split())
    # Its own kernels copy the arrays that are not contiguous, and need the runtime's headers.
    options = cupy._core.core.assemble_cupy_compiler_options(())
    headers = [Path(option[2:]) for option in options if option.startswith("-I")]
    assert all(folder.is_relative_to(sys.prefix) for folder in headers)
    assert any((folder / "cuda_fp16.h").exists() for folder in headers)
