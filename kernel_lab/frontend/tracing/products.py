"""Products. Each is an einsum: factors are broadcast to all their axes, multiplied and summed.

The graph has no operation for it. `schedule` recognizes such a sum, and tiles it.
"""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from kernel_lab.errors import Error
from kernel_lab.frontend.tracing import shapes
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.remaps import with_equal_indices
from kernel_lab.frontend.tracing.rules import traces
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, convert, unboxed
from kernel_lab.ir import dtypes

Labels = Sequence[Hashable]
"""A name for each axis of a factor."""
Factor = tuple[Tracer, Labels]


def contract(factors: Sequence[Factor], result: Labels, dtype: Any = None) -> Any:
    """Two factors at a time, from the left. 16-bit floats are multiplied and summed in float32."""
    kind = dtypes.name_of(dtype or np.result_type(*(x.dtype for x, _ in factors)))
    wide = dtypes.computed_as(kind)
    first, *rest = (_diagonal(convert(convert(x, kind), wide), own) for x, own in factors)
    while rest[1:]:
        second, *rest = rest
        later = {*result, *(label for _, labels in rest for label in labels)}
        kept = [label for label in dict.fromkeys([*first[1], *second[1]]) if label in later]
        first = _summed([first, second], kept), kept
    return unboxed(convert(_summed([first, *rest], result), kind).copy())


def _diagonal(x: Tracer, labels: Labels) -> Factor:
    """A label that stands twice picks the elements with equal indices."""
    once = list(dict.fromkeys(labels))
    if len(once) == len(labels):
        return x, once
    for label, extent in zip(labels, x.tensor.shape, strict=True):
        _must_match(x, extent, x.tensor.shape[labels.index(label)])
    return with_equal_indices(x, labels), once


def _summed(factors: Sequence[Factor], kept: Labels) -> Any:
    """The terms have the result's axes in their order, so that nothing is transposed afterward."""
    joint = list(dict.fromkeys([*kept, *(label for _, labels in factors for label in labels)]))

    def aligned(x: Tracer, labels: Labels) -> Any:
        ordered = x.transpose([labels.index(label) for label in joint if label in labels])
        return ordered[(*(slice(None) if label in labels else None for label in joint), ...)]

    first, *second = (aligned(*factor) for factor in factors)
    terms = first * second[0] if second else first
    return terms.sum(tuple(range(len(kept), len(joint))), dtype=terms.dtype)[...]


def _must_match(x: Tracer, a: Any, b: Any) -> None:
    if not x.recorder.scope.equal(a, b):
        raise shapes.mismatch(f"A product cannot sum over axes of the sizes {a} and {b}", a, b)


def _paired(r: Recorder, a: Any, b: Any, left: Sequence[int], right: Sequence[int]) -> Any:
    """`np.tensordot`. Unlike a batch's axes, those that are summed do not broadcast."""
    x, y = as_tracer(r, a), as_tracer(r, b)
    left, right = normalize_axis_tuple(left, x.ndim), normalize_axis_tuple(right, y.ndim)
    if len(left) != len(right):
        raise Error(f"A product cannot pair the axes {left} with {right}.")
    for m, n in zip(left, right, strict=True):
        _must_match(x, x.tensor.shape[m], y.tensor.shape[n])
    own = list(range(x.ndim))
    other = [left[right.index(n)] if n in right else x.ndim + n for n in range(y.ndim)]
    return contract([(x, own), (y, other)], [n for n in own + other if n not in left])


@traces(np.tensordot, np.linalg.tensordot)
def tensordot(r: Recorder, a: Any, b: Any = None, axes: Any = 2, *, x2: Any = None) -> Any:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _paired(r, a, x2 if b is None else b, left, right)[...]


@traces(np.dot)
def dot(r: Recorder, a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        scaled = as_tracer(r, a) * as_tracer(r, b)
        if not scaled.memory.is_row_major:
            scaled.memory.set_strides(None)  # They depend on whether NumPy calls BLAS.
        return scaled
    return _paired(r, a, b, [-1], [-min(np.ndim(b), 2)])


@traces(np.inner)
def inner(r: Recorder, a: Any, b: Any) -> Any:
    return _paired(r, a, b, [-1], [-1]) if np.ndim(a) and np.ndim(b) else dot(r, a, b)


@traces(np.vdot)
def vdot(r: Recorder, a: Any, b: Any) -> Any:
    return dot(r, shapes.flatten(r, a), shapes.flatten(r, b))


@traces(np.linalg.multi_dot)
def multi_dot(r: Recorder, arrays: Any) -> Any:
    first, second, *rest = arrays
    return multi_dot(r, [dot(r, first, second), *rest]) if rest else dot(r, first, second)


_CORES = {"matvec": ("ik", "k"), "vecmat": ("k", "kj"), "vecdot": ("k", "k")}


@traces("ufunc.product")
def with_ufunc(r: Recorder, ufunc: np.ufunc, a: Any, b: Any, dtype: Any = None) -> Any:
    """`matmul` and its kin: the last axes are multiplied, and those before them broadcast."""
    x, y = as_tracer(r, a), as_tracer(r, b)
    left, right = _CORES.get(ufunc.__name__, ("ik"[-max(x.ndim, 1) :], "kj"[: max(y.ndim, 1)]))
    if x.ndim < len(left) or y.ndim < len(right):
        raise Error(f"An operand of {ufunc.__name__} has too few axes. For a scalar, use *.")
    _must_match(x, x.tensor.shape[-1], y.tensor.shape[-len(right)])
    kind = ufunc(*(np.ones((1, 1), each.dtype) for each in (x, y)), dtype=dtype).dtype
    subscripts = f"...{left},...{right}->...{(left + right).replace('k', '')}"
    result = einsum(r, subscripts, x, y, dtype=kind)
    if result.ndim <= len(left + right) - 2 or {x.tensor.name, y.tensor.name}.isdisjoint(
        r.transposed
    ):
        result.memory.lay_out(range(result.ndim))
    return result


traces(np.linalg.matmul)(lambda r, x1, x2: np.matmul(x1, x2))


@traces(np.einsum)
def einsum(r: Recorder, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    subscripts, *arrays = operands if isinstance(operands[0], str) else _spelled(operands)
    traced = [as_tracer(r, array) for array in arrays]
    small = [np.ones((1,) * x.ndim, "f4" if x.itemsize == 2 else x.dtype) for x in traced]
    # NumPy raises its own errors, and shows whether it makes a view.
    wide = {"dtype": dtype, "casting": "unsafe"} if dtype and not arrays[1:] else {}
    is_view = np.shares_memory(
        np.einsum(subscripts, *small, optimize=bool(optimize), **wide), small[0]
    )
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    labels = [_labels(text, x.ndim) for text, x in zip(given.split(","), traced, strict=True)]
    counts = Counter(label for own in labels for label in own)
    batch = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        wanted = "..." + "".join(sorted(n for n in counts if counts[n] == 1 and isinstance(n, str)))
    result = _labels(wanted, len(wanted.replace("...", "")) + len(batch))
    if is_view:
        x, own = _diagonal(traced[0], labels[0])
        return x.transpose([own.index(label) for label in result])
    made = contract(list(zip(traced, labels, strict=True)), result, dtype)
    if made.ndim > 1:
        made.memory.set_strides(None)  # NumPy orders its axes as the factors' lie in memory.
    return made


def _labels(text: str, ndim: int) -> list[Any]:
    """The axes that `...` stands for are numbered from its end, as broadcasting aligns them."""
    before, ellipsis, after = text.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after] if ellipsis else [*text]


def _spelled(operands: Sequence[Any]) -> list[Any]:
    """`einsum(a, [0, 1], b, [1, 2])` with a string of subscripts."""
    letters = sorted(string.ascii_letters)

    def text(labels: Any) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    result = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(text, operands[1::2])) + result, *operands[:-1:2]]
