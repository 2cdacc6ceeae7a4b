"""Our scan of one long line beside CUB's: `python benchmarks/against_cub.py [--out FILE]`.

Both are compiled for sm_90, and the figures are read from the machine code. That needs nvcc and
the nvrtc extra, but no GPU. With a GPU and CuPy, both scans are also checked and timed.
"""

import argparse
import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import kernel_lab as kl
from kernel_lab import target
from kernel_lab.analysis.occupancy import occupancy
from kernel_lab.bench.tables import Table
from kernel_lab.runtime import toolkit
from kernel_lab.runtime.sass import typical_route
from kernel_lab.support.formatting import duration, show_bytes

H100 = target.cuda(90)
# For each dtype: its name in C++, and the elements of the line.
LINES = {"float32": ("float", 2**28), "float16": ("__half", 2**28), "int64": ("int64_t", 2**27)}
OURS, CUB = "kernel_lab", "CUB"

# Compiling


def output_of(*command, folder=None):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise kl.Error(f"{command[0]} failed:\n{done.stderr[-3000:]}")
    return done.stdout + done.stderr


def build_cub(dtype, folder):
    """Leaves scan.so in `folder`, with its cubin and its PTX, and gives the log of ptxas."""
    folder.mkdir()
    options = "-std=c++17", "-O3", f"-arch={H100.arch}", "-Xptxas=-v", "--keep"
    library = "-shared", "-Xcompiler=-fPIC", "-o", "scan.so"
    source, element = Path(__file__).resolve().with_suffix(".cu"), f"-DELEMENT={LINES[dtype][0]}"
    return output_of("nvcc", *options, *library, element, source, folder=folder)


def our_scan(dtype, target_name):
    return kl.compile(np.cumsum, kl.spec((LINES[dtype][1],), dtype), target=target_name)


# Reading the machine code


def figures(dtype, threads, registers, shared_bytes, sass, items=None):
    route, itemsize = typical_route(sass), np.dtype(dtype).itemsize
    items = items or route.stored_bytes // itemsize  # A scan stores as many as it loads.
    held = occupancy(threads, registers, shared_bytes, threads * items * itemsize, H100)
    return {
        "threads x items": f"{threads} x {items}",
        "registers": registers,
        "occupancy": f"{held.share:.0%}",
        "resident input": show_bytes(held.resident_bytes),
        "SASS / element": f"{route.instructions / items:.1f}",
    }


def read_ours(dtype):
    prog = our_scan(dtype, H100.name)
    (kernel,), (launch,) = prog.resources(), prog.launches()
    items = round(LINES[dtype][1] / launch.blocks / launch.threads)
    return figures(dtype, kernel.threads, kernel.registers, kernel.shared_bytes, kernel.sass, items)


def read_cub(dtype, folder, log):
    def after_its_name(lead, pattern, text):
        return re.search(rf"(?s){lead}\w*DeviceScanKernel{pattern}", text)[1]

    ptx = (folder / "against_cub.ptx").read_text()
    (cubin,) = folder.glob("against_cub*.cubin")
    listing = output_of(toolkit.program("nvdisasm"), "-c", cubin)
    return figures(
        dtype,
        threads=int(after_its_name(r"\.entry ", r".*?\.maxntid (\d+)", ptx)),
        registers=int(after_its_name("entry function '", r".*?Used (\d+) registers", log)),
        shared_bytes=int(after_its_name("entry function '", r".*?(\d+) bytes smem", log)),
        sass=after_its_name(r"\n\.text\.", r"(.*?)(?:\n//---|\Z)", listing),
    )


# Timing


def call(library, name, *args):
    """Call a function of against_cub.cu. A CuPy array goes as its address."""
    function = getattr(library, name)
    function.restype = ctypes.c_char_p
    if error := function(*(ctypes.c_void_p(a.data.ptr) if hasattr(a, "data") else a for a in args)):
        raise kl.Error(f"{name} failed with {error.decode()}.")


def time_both(dtype, folder, gpu):
    import cupy

    run = functools.partial(call, ctypes.CDLL(str(folder / "scan.so")))
    n, scratch_bytes = LINES[dtype][1], ctypes.c_size_t()
    x, y = cupy.empty(n, dtype), cupy.zeros(n, dtype)
    run("fill", x, n)
    run("inclusive_sum", None, ctypes.byref(scratch_bytes), x, y, n)
    scratch = cupy.empty(scratch_bytes.value, np.uint8)
    cub = functools.partial(run, "inclusive_sum", scratch, ctypes.byref(scratch_bytes), x, y, n)
    ours = our_scan(dtype, "cuda")
    copy = gpu.time_copy(x.nbytes)

    def verdict(answer, time):
        wrong = cupy.zeros(1, np.uint32)
        run("count_wrong", answer, n, wrong)
        if count := int(wrong.get()[0]):
            return {"time": f"WRONG in {count:,} places"}
        timing = time()
        return {
            "time": f"{duration(timing.median)} ± {timing.spread / 2 / timing.median:.0%}",
            "GB/s": round(2 * x.nbytes / timing.median / 1e9),
            "of a copy's speed": f"{copy.median / timing.median:.1%}",
        }

    cub()
    # The arrays are far larger than the cache, so one set of them serves every repeat.
    return {
        OURS: verdict(ours(x), lambda: ours.time(x)),
        CUB: verdict(y, lambda: gpu.time(lambda: cub, 2 * x.nbytes)),
    }


# The table


def attempt(work, *args):
    """One part that fails should not cost the figures of the others."""
    try:
        return work(*args)
    except Exception as error:
        print(f"{work.__name__}({args[0]}) failed: {type(error).__name__}: {error}")
        return {}


def compare(root):
    gpu = next((device for device in kl.devices() if device.kind == "cuda"), None)
    with ThreadPoolExecutor() as pool:
        logs = list(pool.map(lambda dtype: build_cub(dtype, root / dtype), LINES))
    rows = []
    for (dtype, (_, n)), log in zip(LINES.items(), logs, strict=True):
        read = {
            OURS: attempt(read_ours, dtype),
            CUB: attempt(read_cub, dtype, root / dtype, log),
        }
        timed = attempt(time_both, dtype, root / dtype, gpu) if gpu else {}
        for scan, found in read.items():
            rows.append({"line": f"{dtype}[{n}]", "scan": scan, **found, **timed.get(scan, {})})
    release = re.search(r"release ([\d.]+)", output_of("nvcc", "--version"))[1]
    where = f"Timed on {gpu.name}." if gpu else "There is no GPU, so nothing was timed."
    return Table(rows, f"Compiled for {H100.arch}, with the CUB of CUDA {release}. {where}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the table there too")
    out = parser.parse_args().out
    if not shutil.which("nvcc"):
        parser.exit(1, "This needs nvcc on PATH.\n")
    with tempfile.TemporaryDirectory() as root:
        table = compare(Path(root))
    print(table)
    if out:
        out.write_text(f"{table}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
