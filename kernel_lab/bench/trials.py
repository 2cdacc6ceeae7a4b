"""Small runs that show whether a device works. `python -m` on this module runs every strategy."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernel_lab import runtime
from kernel_lab.bench import models, workloads
from kernel_lab.bench.workloads import Workload
from kernel_lab.driver.answers import Reference, as_answer
from kernel_lab.driver.compile import compile
from kernel_lab.errors import Error

# Each has several tiles and a tail: the strategy, the shape, the axis and the dtype.
STRATEGIES = (
    ("serial", (3, 70, 37), 1, "float32"),
    ("rows", (5, 4100), 1, "float16"),
    ("rows", (300, 7), 1, "float32"),
    ("columns", (2, 700, 48), 1, "bfloat16"),
    ("columns", (2, 700, 45), 1, "float32"),
    ("lookback", (50_001,), 0, "float32"),
    ("lookback", (2, 9001, 3), 1, "int64"),
    ("lookback", (1501, 64), 0, "float32"),
    ("lookback", (301, 333), 0, "float32"),
    ("two_pass", (2, 9001, 4), 1, "float32"),
    ("transpose", (2, 130, 37), 1, "float32"),
    ("naive_transpose", (2, 70, 9), 1, "float32"),
)
# Between them they take each kind of ldmatrix, mma.sync and cp.async.
PRODUCTS = (
    Workload("a float16 product", lambda a, b: a @ b, ((70, 136), (136, 72)), "float16"),
    Workload("a bfloat16 product", lambda a, b: a.T @ b.T, ((100, 36), (50, 100)), "bfloat16"),
    Workload("attention", models.causal_attention, ((2, 150, 64),) * 3, "float16", is_exact=False),
)


def try_device(kind: str) -> str:
    """Compile kernels, run them and compare. Gives what ran, or raises `Error` with the cause."""
    _try(workloads.scan("a scan", (100, 64), 0, "float32"), kind)
    if not runtime.require_device(kind).target.has_tensor_cores:
        return "a scan"
    for workload in PRODUCTS[:2]:
        _try(workload, kind)
    return "a scan, and products on tensor cores"


def every_strategy(kind: str) -> Iterator[str]:
    """Run each strategy and each model's kernel once. Its name comes first, in case it crashes."""
    for strategy, shape, axis, dtype in STRATEGIES:
        yield (name := f"{strategy} on {dtype}{list(shape)}")
        _try(workloads.scan(name, shape, axis, dtype), kind, scan=strategy)
    for workload in (*workloads.model_kernels(1 / 128), *PRODUCTS):
        yield workload.name
        _try(workload, kind)
    for workload in workloads.rope(replace(workloads.models()["Llama-3-8B"], sequence=9)):
        yield workload.name
        _try(workload, kind)


def _try(workload: Workload, kind: str, **options: Any) -> None:
    args = workload.arguments()
    got = compile(workload.fn, *args, target=kind, **options).run(*args, on=kind)
    if Reference(workload.fn, args, workload.is_exact).objection(as_answer(got)):
        raise Error(f"The {kind} device gave a wrong answer for {workload.name}.")


if __name__ == "__main__":
    import cupy

    # Within a block of CuPy's pool, a stray access would look legal to the sanitizer.
    cupy.cuda.set_allocator(None)
    for name in every_strategy("cuda"):
        print(name, flush=True)
