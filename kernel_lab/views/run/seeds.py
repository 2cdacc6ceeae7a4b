"""Inputs that NumPy and the browser both make from a seed. web/seeds.js is the other half."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.views.run.replay import encoded
from kernel_lab.views.stepper.lines import Record

MAX_OWN_INTEGERS = 4096
# Every float dtype holds these exactly.
_FLOATS = np.arange(1, 257) / 256


class Fill(NamedTuple):
    """Each element picks a number below `choices`: by a hash, or without a seed its own position.

    Its value is that entry of the `table`, or without a table that much more than `least`.
    """

    seed: int | None
    choices: int
    table: Array | None = None
    least: int = 0

    @staticmethod
    def exactly(array: Array) -> Fill:
        return Fill(None, array.size, array.reshape(-1))

    @staticmethod
    def like(example: Array | None, dtype: str, shape: tuple[int, ...], seed: int) -> Fill:
        """Integers may be indices, so the user's are kept if they are few, and else their range."""
        if dtype in dtypes.FLOATS:
            return Fill(seed, len(_FLOATS), _FLOATS)
        if example is None or not example.size:
            return Fill(seed, 2 if dtype == dtypes.BOOL else 4)
        if example.shape == shape and example.size <= MAX_OWN_INTEGERS:
            return Fill.exactly(example)
        least, most = int(example.min()), int(example.max())
        return Fill(seed, min(most - least + 1, 2**32 - 1), least=least)

    def _picks(self, positions: Array) -> Array:
        """The hash is Chris Wellons's lowbias32."""
        if self.seed is None:
            return positions
        x = positions.astype(np.uint32)
        x += np.uint32(self.seed * 0x9E3779B9 % 2**32)
        for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B), (16, 1):
            x ^= x >> shift
            x *= np.uint32(factor)
        x %= np.uint32(self.choices)
        return x.astype(np.min_scalar_type(self.choices - 1))

    def at(self, positions: Array, dtype: Any) -> Array:
        picks = self._picks(positions)
        if self.table is None:
            return (picks.astype(np.int64) + self.least).astype(dtype)
        return np.asarray(self.table.astype(dtype)[picks])

    def array(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.at(np.arange(math.prod(shape), dtype="u4"), dtype).reshape(shape)

    def record(self, stored: np.dtype[Any]) -> Record:
        table = None if self.table is None else encoded(self.table.astype(stored).tobytes())
        return self._asdict() | {"table": table}
