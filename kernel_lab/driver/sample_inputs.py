"""Arguments for a check, a profile or a picture that was given none."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Signature, shape_of
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec, spec
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import evaluate, extents
from kernel_lab.ir.expr import Var
from kernel_lab.simulator.memory import MAX_ELEMENTS
from kernel_lab.support.trees import map_leaves

# Sizes for named extents, from the contiguous axis outward. No tile divides any of them.
_RAGGED = (133, 37, 5, 3)
_SCALES = (1, 2, 4, 8, 3, 16, 32, 64)
_TRIES = 512
_SMALL = 1 << 17


def example_scalars(translation: Translation) -> dict[str, Any]:
    if translation.sample_scalars is not None:
        return dict(translation.sample_scalars)
    ir, slots = translation.ir, translation.signature.slots.values()
    numbers = {s.name: 1.5 if s.dtype in dtypes.FLOATS else 1 for s in slots if isinstance(s, Var)}
    sizes = _ragged_sizes(
        ir.symbols, [slot for slot in slots if isinstance(slot, k.Param)], numbers
    )
    scales = sorted(
        itertools.islice(itertools.product(_SCALES, repeat=len(sizes)), _TRIES), key=sum
    )
    tries = (
        numbers | {v.name: n * s for (v, n), s in zip(sizes.items(), scale, strict=True)}
        for scale in scales
    )
    plain = numbers | {var.name: size for var, size in sizes.items()}
    return next((scalars for scalars in tries if specialization.hold(ir, scalars)), plain)


def _ragged_sizes(
    symbols: Sequence[Var], arrays: list[k.Param], numbers: dict[str, Any]
) -> dict[Var, int]:
    """The largest ragged sizes that keep the arrays small. Static extents may be large already."""
    for skipped in range(len(_RAGGED) + 1):
        choices = itertools.chain(_RAGGED[skipped:], itertools.repeat(2))
        sizes = dict(zip(reversed(symbols), choices, strict=False))
        scalars = numbers | {var.name: size for var, size in sizes.items()}
        if all(evaluate(array.buffer.length, scalars) <= _SMALL for array in arrays):
            break
    return sizes


def example_arguments(translation: Translation) -> list[Any]:
    return made_up(example_specs(translation))


def example_specs(translation: Translation) -> dict[str, Any]:
    """Each argument by name, with a spec of fixed extents in place of each array."""
    return specs_at(translation.signature, example_scalars(translation))


def specs_at(signature: Signature, scalars: Mapping[str, Any]) -> dict[str, Any]:
    def example(slot: Any) -> Any:
        if isinstance(slot, k.Param):
            return spec(shape_of(slot, scalars), slot.buffer.dtype)
        return scalars[slot.name] if isinstance(slot, Var) else slot

    return {name: example(slot) for name, slot in signature.slots.items()}


def made_up(arguments: Mapping[str, Any]) -> list[Any]:
    """The arguments, with random data for each spec among them."""
    rng = np.random.default_rng(0)

    def filled(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, Spec):
            return leaf
        if math.prod(shape := extents(leaf.extents, {})) > MAX_ELEMENTS:
            raise Error(f"{name} is too large to make up: its shape is {shape}. Pass arguments.")
        is_float = leaf.dtype in dtypes.FLOATS
        values = rng.uniform(-1, 1, shape) if is_float else rng.integers(0, 4, shape)
        return np.array(values, dtypes.NUMPY[leaf.dtype])

    return [map_leaves(value, partial(filled, name)) for name, value in arguments.items()]
