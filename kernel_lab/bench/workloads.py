"""The standard workloads: scans on every kind of shape, and RoPE as real models have it."""

from __future__ import annotations

import csv
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab.ir.dtypes import NUMPY, Array
from kernel_lab.support.installation import DATA

Shape = tuple[int, ...]

# Each has about four million elements: shape, axis and dtype.
SCANS: dict[str, tuple[Shape, int, str]] = {
    "middle axis": ((64, 1024, 64), 1, "float32"),
    "columns": ((2048, 2048), 0, "float32"),
    "rows": ((2048, 2048), 1, "float32"),
    "short rows": ((131072, 32), 1, "float32"),
    "one line": ((1 << 22,), 0, "float32"),
    "tiny inner": ((1 << 20, 4), 0, "float32"),
    "vocabulary": ((32, 128256), 1, "float32"),
    "image rows": ((1080, 1920, 3), 1, "float32"),
    "expert counts": ((65536, 64), 0, "float32"),
    "float16 rows": ((2048, 2048), 1, "float16"),
    "bfloat16 middle": ((64, 1024, 64), 1, "bfloat16"),
    "odd rows": ((80, 50257), 1, "float32"),
    "odd columns": ((50257, 83), 0, "float32"),
    "many odd columns": ((2048, 2047), 0, "float32"),
}


@dataclass(frozen=True)
class Workload:
    name: str
    fn: Callable[..., Any]
    shapes: tuple[Shape, ...]
    dtype: str
    axis: int | None = None
    """The axis of its scan, if it is one."""

    def arguments(self) -> tuple[Array, ...]:
        """Small whole numbers around 0. Their sums are exact in any order, so answers must be."""
        rng = np.random.default_rng(0)
        numbers = (rng.integers(-2, 3, shape, dtype="int8") for shape in self.shapes)
        return tuple(array.astype(NUMPY[self.dtype]) for array in numbers)


def scans(scale: float = 1) -> Iterator[Workload]:
    """`scale` multiplies the first extent."""
    for name, ((first, *rest), axis, dtype) in SCANS.items():
        shape = (max(1, round(first * scale)), *rest)
        yield scan(name, shape, axis, dtype)


def scan(name: str, shape: Shape, axis: int, dtype: str) -> Workload:
    return Workload(name, functools.partial(cumsum, axis=axis), (shape,), dtype, axis)


def cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis)


@dataclass(frozen=True)
class Model:
    """The attention shapes of a language model."""

    name: str
    heads: int
    head_size: int
    kv_groups: int
    batch: int
    sequence: int


def models() -> dict[str, Model]:
    with (DATA / "rope_models.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return {name: Model(name, *map(int, numbers)) for name, *numbers in rows}


def rope_forward(qk: Array, cos: Array, sin: Array) -> Array:
    """From the packed projection of queries and keys, to rotated heads as attention wants them."""
    batch, sequence, _ = qk.shape
    half = cos.shape[-1] // 2
    x = qk.reshape(batch, sequence, -1, 2 * half).transpose(0, 2, 1, 3)
    rotated = np.concatenate([-x[..., half:], x[..., :half]], axis=-1)
    turned: Array = x * cos + rotated * sin
    return turned


def rope_backward(grad: Array, cos: Array, sin: Array) -> Array:
    """The gradient of `rope_forward` with respect to `qk`."""
    batch, _, sequence, size = grad.shape
    half = size // 2
    scaled = grad * sin
    x: Array = grad * cos + np.concatenate([scaled[..., half:], -scaled[..., :half]], axis=-1)
    return x.transpose(0, 2, 1, 3).reshape(batch, sequence, -1)


def rope(model: Model) -> tuple[Workload, Workload]:
    """Forward and backward, over the query heads and one key head for each group."""
    batch, sequence, heads = model.batch, model.sequence, model.heads + model.kv_groups
    table = (sequence, model.head_size)
    packed, split = (batch, sequence, heads * model.head_size), (batch, heads, *table)
    return (
        Workload(f"{model.name} forward", rope_forward, (packed, table, table), "bfloat16"),
        Workload(f"{model.name} backward", rope_backward, (split, table, table), "bfloat16"),
    )


def ropes(scale: float = 1) -> Iterator[Workload]:
    """`scale` multiplies the sequence length."""
    for model in models().values():
        yield from rope(replace(model, sequence=max(1, round(model.sequence * scale))))
