"""One state of the workbench's controls: the call of `compile` that it stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab.driver.compile import compile
from kernel_lab.driver.configs import in_words
from kernel_lab.driver.program import Program
from kernel_lab.driver.sample_inputs import made_up
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec, spec
from kernel_lab.ir import dtypes
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.runtime.dlpack import to_host
from kernel_lab.support.formatting import name_of
from kernel_lab.support.trees import leaves_of, map_leaves
from kernel_lab.views.inputs import Inputs, source_of
from kernel_lab.workbench.sizes import Resizable, Size
from kernel_lab.workbench.spelling import Speller, Without

MAX_BYTES = 1 << 31


def is_array(arg: Any) -> bool:
    return hasattr(arg, "shape") and not isinstance(arg, np.generic | np.dtype | type)


@dataclass(frozen=True)
class Settings:
    fn: Any
    given: Mapping[str, Any]
    """The arguments by name, with a `Resizable` for each array."""
    positional: int
    """How many of the arguments are passed by position."""
    options: Mapping[str, Any]
    sizes: Mapping[Size, int]
    dtypes: Mapping[str, str]
    """What each dtype among the given arrays becomes."""
    skipped: tuple[str, ...]
    varied: Mapping[str, Any]
    """The constants that have controls."""
    speller: Speller

    def compile(self, is_general: bool = True) -> Program:
        args, named = self._call(is_general)
        if "pipeline" in named:
            named["pipeline"] = named["pipeline"].pipeline
        return compile(self.fn, *args, **named)

    def default(self) -> Program:
        """The program for the chosen sizes with no knob set, which is where the tuner starts."""
        options = {**self.options, "config": None, "tune": False}
        return replace(self, options=options).compile(is_general=False)

    @property
    def python(self) -> str:
        """The line that makes the same program."""
        args, named = self._call()
        return self.speller.call("kl.compile", [self.fn, *args], named)

    def _call(self, is_general: bool = True) -> tuple[list[Any], dict[str, Any]]:
        """In the general program's call, named extents stay names."""
        specs = self._with_arrays(lambda array: self._spec(array, keeps_names=is_general))
        items, options = list(specs.items()), dict(self.options)
        if (whole := options.pop("pipeline", None)) or self.skipped:
            options["pipeline"] = Without(whole or Pipeline.default(), self.skipped)
        args = [value for _, value in items[: self.positional]]
        return args, dict(items[self.positional :]) | options

    def _with_arrays(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        changed: dict[str, Any] = map_leaves(
            dict(self.given), lambda leaf: change(leaf) if is_array(leaf) else leaf
        )
        return changed

    def _dtype(self, array: Any) -> str:
        return self.dtypes[dtypes.name_of(array.dtype)]

    def _spec(self, array: Any, keeps_names: bool = False) -> Spec:
        shape = [n if isinstance(n, str) and keeps_names else self.sizes[n] for n in array.sizes]
        return spec(shape, self._dtype(array))

    @property
    def _arrays(self) -> list[Any]:
        return list(filter(is_array, leaves_of(dict(self.given))))

    def argument_specs(self) -> list[Any]:
        """Like `arguments`, without making any array."""
        return list(self._with_arrays(self._spec).values())

    def arguments(self) -> list[Any]:
        """The user's values, repeated or cut to size, and never the user's own arrays."""

        def filled(array: Any) -> Any:
            wanted = self._spec(array)
            shape: Any = wanted.shape
            if math.prod(shape) * dtypes.itemsize(wanted.dtype) > MAX_BYTES:
                raise Error(f"The workbench makes no array of shape {shape}. Choose other sizes.")
            if not self._keeps_values(array):
                return wanted
            with np.errstate(all="ignore"):
                return np.resize(to_host(array.values), shape).astype(dtypes.NUMPY[wanted.dtype])

        return made_up(self._with_arrays(filled))

    def _keeps_values(self, array: Resizable) -> bool:
        """Fractions that became integers would mostly be zeros, on which any kernel is right."""
        if isinstance(array.values, Spec) or not math.prod(array.shape):
            return False
        if dtypes.name_of(array.dtype) not in dtypes.FLOATS or self._dtype(array) in dtypes.FLOATS:
            return True
        values = to_host(array.values)
        return bool((values == np.rint(values)).all())

    def inputs(self, program: Program) -> Inputs:
        source = source_of(
            self._with_arrays(lambda x: x if self._keeps_values(x) else self._spec(x))
        )
        own = list(filter(self._keeps_values, self._arrays))
        if any(self._spec(array).shape != array.shape for array in own):
            source += " (repeated or cut to size)"
        if any(self._dtype(array) != dtypes.name_of(array.dtype) for array in own):
            source += " (converted)"
        return Inputs(Inputs.of(program, self.argument_specs()).scalars, self.arguments, source)

    @property
    def label(self) -> str:
        """A short name, for a table or a legend. With `case`, it tells any two settings apart."""
        plain = ("target", "scan", "overhang")
        words = [str(self.options[key]) for key in plain if self.options.get(key)]
        words += [f"tile {self.options['tile']}"] if self.options.get("tile") else []
        words += [in_words(self.options["config"])] if self.options.get("config") else []
        words += [f"{name}={name_of(value)}" for name, value in self.varied.items()]
        return ", ".join([*words, *(f"no {name}" for name in self.skipped)])

    @property
    def case(self) -> str:
        specs = map(self._spec, self._arrays)
        return ", ".join(dict.fromkeys(f"{it.dtype}{list(it.shape)}" for it in specs))
