"""The right answer at some positions of each result, as the range that rounding allows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernel_lab import simulator
from kernel_lab.driver.answers import Reference
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.compilation import Compilation
from kernel_lab.errors import Error, first_line
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.graph import Captured, Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.ir.traversal import rewrite
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.rounding import smallest
from kernel_lab.views.run.seeds import Fill
from kernel_lab.views.run.sizes import Size
from kernel_lab.views.stepper.lines import Record

SAMPLED, AT_EACH_END = 256, 16
_WGSL_ERROR = 2**-11
"""What the standard allows a sine or a cosine."""


def positions_in(length: int) -> Array:
    """The positions to sample: both ends, where tiles are ragged, and a random few between."""
    ends = np.arange(min(AT_EACH_END, length))
    between = np.random.default_rng(0).choice(length, min(SAMPLED, length), replace=False)
    return np.unique(np.concatenate([ends, between, length - 1 - ends]))


def sample(positions: Array, wanted: Array, low: Array, high: Array) -> Record:
    """WGSL leaves infinities and NaN undefined, so they are not judged."""
    kept = np.isfinite(low) & np.isfinite(high)
    columns = {"positions": positions, "wanted": wanted.astype("float64"), "low": low, "high": high}
    return {name: column[kept].tolist() for name, column in columns.items()}


class Samples:
    """`compiled` is the program at this size. `fills` has each array that it reads.

    With `hides_data`, they replace the captured arrays, so only the simulator knows the answer.
    """

    def __init__(
        self, size: Size, compiled: Compilation, fills: Mapping[str, Fill], hides_data: bool
    ) -> None:
        self._is_simulated = hides_data and bool(compiled.captured)
        self._size, self._fills, self._target = size, fills, compiled.target
        self._buffers = {param.name: param.buffer for param in compiled.module.arrays}
        self._shapes = {name: size.shape_of(buffer) for name, buffer in self._buffers.items()}
        results = (param.name for param in compiled.module.arrays if param.role != "In")
        self._positions = {name: positions_in(math.prod(self._shapes[name])) for name in results}

    def of_each_result(self) -> list[Record]:
        arrays = {
            name: it.array(self._shapes[name], self._dtype(name))
            for name, it in self._fills.items()
        }
        reference, samples = Reference(self._answer, [arrays], error=_WGSL_ERROR), []
        for n, (name, positions) in enumerate(self._positions.items()):
            wanted, low, high = reference.bounds(n, dtype := self._buffers[name].dtype)
            # An adapter may flush subnormal numbers to zero.
            least = smallest(dtype) if dtype in dtypes.FLOATS else 0
            samples.append(sample(positions, wanted, low - least, high + least))
        return samples

    def _answer(self, widened: dict[str, Array]) -> list[Array]:
        if isinstance(self._size.translation.ir, Graph) and not self._is_simulated:
            with suppress(Exception):  # Such as a view of the bits, which float64 would change.
                return self._sampled(widened)
        try:
            return self._sampled({name: x.astype(self._dtype(name)) for name, x in widened.items()})
        except Exception as error:
            cause = error.cause if isinstance(error, Error) else first_line(error)
            raise Error(f"There is no right answer for inputs from a seed: {cause}") from error

    def _sampled(self, arrays: dict[str, Array]) -> list[Array]:
        translation, scalars = self._size
        if self._is_simulated:
            results = simulator.run(
                _capturing(translation.ir, arrays), arrays, scalars, self._target
            )
        elif isinstance(translation.ir, Graph):
            results = translation.reference(Call(arrays, dict(scalars), {}, {}), arrays)
        else:  # A tile kernel means what it does in the simulator. A new buffer starts zeroed.
            blank = {n: np.zeros(self._shapes[n], self._dtype(n)) for n in self._positions}
            run = Simulation(translation.ir, blank | arrays, scalars, self._target)
            with Progress(f"Simulating {translation.ir.name}") as progress:
                results = run.run(progress)
        return [
            result.reshape(self._shapes[name]).flat[at].astype(self._dtype(name))
            for (name, at), result in zip(self._positions.items(), results, strict=True)
        ]

    def _dtype(self, name: str) -> np.dtype[Any]:
        return dtypes.NUMPY[self._buffers[name].dtype]


def _capturing(ir: Graph | Module, arrays: Mapping[str, Array]) -> Graph | Module:
    def rule(node: Any) -> Any:
        is_read = isinstance(node, Captured) and node.name in arrays
        return replace(node, values=arrays[node.name]) if is_read else None

    return rewrite(ir, rule)
