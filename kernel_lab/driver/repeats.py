"""A call that is like an earlier one skips the checks and the choice of a specialization.

Those depend only on the arguments' fingerprints. What they decided is kept as a `Repeat`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from types import FunctionType, NoneType
from typing import Any

import numpy as np

from kernel_lab import runtime
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.nests import is_constant
from kernel_lab.driver.translation import Translation
from kernel_lab.ir.expr import Var
from kernel_lab.ir.kernel import Param
from kernel_lab.target import VECTOR_BYTES

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_CONSTANTS = int, str, NoneType, type, np.dtype, np.ufunc, Enum, FunctionType
"""The types of constant that can be hashed, and that cannot change."""


def fingerprint(value: Any) -> object:
    """What binding and specializing need to know of an argument. None if they need more."""
    kind = type(value)
    if kind is np.ndarray:
        return kind, value.shape, value.dtype, value.flags.c_contiguous, value.flags.writeable
    if kind is float:
        return kind if abs(value) <= _LARGEST_FLOAT32 else None
    if runtime.array_module(value) is not np:
        misalignment = value.data.ptr % VECTOR_BYTES  # The runtime checks which GPU it is on.
        return kind, value.shape, value.dtype, value.flags.c_contiguous, misalignment
    if isinstance(value, np.number):
        return kind, value.tobytes()
    if isinstance(value, tuple) and is_constant(value):
        return None if None in (parts := tuple(map(fingerprint, value))) else parts
    return (kind, value) if isinstance(value, _CONSTANTS) else None


class Repeat:
    """A call that can be repeated. It holds no array of the caller's, only their positions."""

    def __init__(
        self,
        device: runtime.Device,
        executable: runtime.Executable,
        translation: Translation,
        args: Sequence[Any],
        call: Call,
        results: Mapping[str, Any],
    ) -> None:
        """`call` and `results` are what `executable` was given for `args`."""
        self.device, self._executable, self._translation = device, executable, translation
        self._arrays: dict[str, int] = {}
        self._floats: dict[str, int] = {}
        self.is_faithful = True
        """Whether each array was used as it came. A repeat converts none, and reads none."""
        for position, slot in enumerate(translation.signature.filled_by(args).values()):
            value = args[position]
            if isinstance(slot, Param) and call.arrays[slot.name] is value:
                self._arrays[slot.name] = position
            elif isinstance(slot, Var) and type(value) is float:
                self._floats[slot.name] = position
            elif isinstance(slot, Param) or isinstance(value, np.ndarray):
                self.is_faithful = False
        self._captured = {n: array for n, array in call.arrays.items() if n not in self._arrays}
        self._scalars, self._written = call.scalars, tuple(call.written)
        self._makers = {
            name: partial(runtime.array_module(array).empty, array.shape, array.dtype)
            for name, array in results.items()
        }

    def run(self, args: Sequence[Any]) -> Any:
        call = Call({}, dict(self._scalars), {}, {})
        arrays, scalars, written, _ = call
        for name, position in self._arrays.items():
            arrays[name] = args[position]
        for name, position in self._floats.items():
            scalars[name] = args[position]
        for name in self._written:
            written[name] = arrays[name]
        if written:
            # Whether arrays overlap is not in their fingerprints.
            self._translation.signature.separate(call, arrays)
        results = {n: written[n] if n in written else make() for n, make in self._makers.items()}
        self._executable.run({**arrays, **self._captured, **results}, scalars)
        return self._translation.deliver(call, results)
