"""The standard workloads: scans on every kind of shape, and the kernels of real models."""

from __future__ import annotations

import csv
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab.bench import models as kernels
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
    """The axis of the scan, if the workload is one."""
    indices: int = 0
    """If not 0, the last argument holds indices into an axis of this size."""
    is_exact: bool = True

    def arguments(self) -> tuple[Array, ...]:
        """Small whole numbers around 0. Their sums are exact in any order."""
        rng = np.random.default_rng(0)
        numbers = (rng.integers(-2, 3, shape, dtype="int8") for shape in self.shapes)
        arrays = [array.astype(NUMPY[self.dtype]) for array in numbers]
        if self.indices:
            arrays[-1] = rng.permutation(np.arange(arrays[-1].size, dtype="int32") % self.indices)
        return tuple(arrays)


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


def model_kernels(scale: float = 1) -> Iterator[Workload]:
    """At `scale=1` the first array of each but the product has about four million elements."""

    def make(name: str, fn: Any, dtype: str, *shapes: Shape, indices: int = 0) -> Workload:
        return Workload(name, fn, shapes, dtype, indices=indices, is_exact=False)

    def rows(count: int, *rest: int) -> Shape:
        return max(1, round(count * scale)), *rest

    x, wide, logits = rows(4096, 1024), rows(1024, 4096), rows(128, 32_000)
    on_channels = functools.partial(kernels.softmax, axis=1)
    yield make("softmax, GPT-2 attention", kernels.softmax, "float32", x)
    yield make("softmax, CLIP text attention", kernels.softmax, "float32", rows(54_000, 77))
    yield make("softmax, Llama-3 attention", kernels.softmax, "bfloat16", rows(512, 8192))
    yield make("softmax, Llama-2 vocabulary", kernels.softmax, "float32", logits)
    yield make("softmax, ADE20K classes", on_channels, "float32", rows(7, 150, 4096))
    yield make("softmax backward", kernels.softmax_backward, "float32", x, x)
    yield make("cumulative softmax", kernels.cumulative_softmax, "float32", x)
    x, gain = rows(5456, 768), (768,)
    yield make("LayerNorm, GPT-2", kernels.layer_norm, "float32", x, gain, gain)
    yield make("LayerNorm backward", kernels.layer_norm_backward, "float32", x, x, (x[0], 1), gain)
    gain = (4096,)
    yield make("LayerNorm, GPT-J", kernels.layer_norm, "bfloat16", wide, gain, gain)
    yield make(
        "RMSNorm and residual, Llama", kernels.add_and_rms_norm, "bfloat16", wide, wide, gain
    )
    yield make(
        "cross-entropy", kernels.cross_entropy, "float32", logits, logits[:1], indices=32_000
    )
    yield make("embedding", kernels.embedding, "bfloat16", wide, wide[:1], indices=wide[0])
    x = rows(2, 1024, 2048)
    yield make("selective scan, Mamba", kernels.selective_scan, "float32", x, x, x[2:])
    square = (max(1, round(256 * scale**0.5)),) * 2
    yield make("matrix product", kernels.product, "float32", square, square)
