"""One state of the workbench's controls: the call of `compile` that it stands for."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from kernel_lab.bench.benchmark import random_array
from kernel_lab.driver.compile import compile
from kernel_lab.driver.program import Program
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec, spec
from kernel_lab.ir import dtypes
from kernel_lab.passes.context import OPTIONS
from kernel_lab.passes.pipeline import Pipeline

Size = str | tuple[int, int]
"""A named extent, or an axis (counted from the last) with its first extent. Arrays that agree in
these are resized together, so that shapes that broadcast go on doing so."""

NAMED_SIZE = 100
MAX_BYTES = 1 << 31


def is_array(arg: Any) -> bool:
    return hasattr(arg, "shape") and not isinstance(arg, np.generic)


def sizes_of(arg: Any) -> list[Size]:
    shape = getattr(arg, "shape", ())
    return [n if isinstance(n, str) else (axis - len(shape), n) for axis, n in enumerate(shape)]


@dataclass(frozen=True)
class Settings:
    fn: Any
    args: Sequence[Any]
    options: Mapping[str, Any]
    sizes: Mapping[Size, int]
    skipped: tuple[str, ...] = ()

    @property
    def pipeline(self) -> Pipeline:
        whole: Pipeline = self.options.get("pipeline") or Pipeline.default()
        return reduce(Pipeline.without, self.skipped, whole)

    def compile(self) -> Program:
        options = {**self.options, "pipeline": self.pipeline}
        return compile(self.fn, *self._specs(), **options)

    def _shape(self, arg: Any) -> tuple[int, ...]:
        return tuple(self.sizes[size] for size in sizes_of(arg))

    def _specs(self) -> list[Any]:
        """Named extents stay names, so this is the general program's call."""

        def resized(arg: Any) -> Spec:
            return spec(
                [s if isinstance(s, str) else self.sizes[s] for s in sizes_of(arg)], arg.dtype
            )

        return [resized(arg) if is_array(arg) else arg for arg in self.args]

    def _keywords(self) -> list[Any]:
        """The function's own arguments that were given by name. A call takes them last."""
        return [value for key, value in self.options.items() if key not in OPTIONS]

    def argument_specs(self) -> list[Any]:
        """Like `arguments`, without making any array."""
        sized = (spec(self._shape(arg), arg.dtype) if is_array(arg) else arg for arg in self.args)
        return [*sized, *self._keywords()]

    def arguments(self) -> list[Any]:
        """The user's values, repeated or cut to size, and never the user's own arrays."""

        def filled(arg: Any) -> Any:
            if not is_array(arg):
                return arg
            shape, dtype = self._shape(arg), dtypes.name_of(arg.dtype)
            if min(shape, default=0) < 0 or math.prod(shape) * dtypes.itemsize(dtype) > MAX_BYTES:
                raise Error(f"The workbench makes no array of shape {shape}. Choose other sizes.")
            if not isinstance(arg, np.ndarray) or not arg.size:
                return random_array(shape, dtype)
            return np.resize(arg, shape)

        return [*map(filled, self.args), *self._keywords()]

    @property
    def python(self) -> str:
        """The line that makes the same program."""
        name = getattr(self.fn, "__name__", None) or getattr(self.fn, "name", "")
        words = [name if name.isidentifier() else "fn"]
        words += [
            repr(arg).replace("'", '"') if isinstance(arg, Spec) else repr(arg)
            for arg in self._specs()
        ]
        words += [f"{key}={_literal(v)}" for key, v in self.options.items() if key != "pipeline"]
        if self.skipped or "pipeline" in self.options:
            whole = "pipeline" if "pipeline" in self.options else "kl.Pipeline.default()"
            words.append(f"pipeline={whole}" + "".join(f'.without("{n}")' for n in self.skipped))
        return f"kl.compile({', '.join(words)})"

    @property
    def label(self) -> str:
        """A short name, for a table or a legend."""
        plain = ("target", "scan", "overhang")
        words = [str(self.options[key]) for key in plain if key in self.options]
        words += [f"tile {self.options['tile']}"] if "tile" in self.options else []
        return ", ".join([*words, *(f"no {name}" for name in self.skipped)])

    @property
    def shapes(self) -> str:
        shapes = (self._shape(arg) for arg in self.args if sizes_of(arg))
        return ", ".join(dict.fromkeys("x".join(map(str, shape)) for shape in shapes))


def _literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str) else getattr(value, "__name__", repr(value))
