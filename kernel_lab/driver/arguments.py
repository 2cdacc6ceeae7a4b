"""What a program takes, and the checking and conversion of what it is given."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.driver.nests import is_constant
from kernel_lab.errors import Error, first_line
from kernel_lab.frontend.specs import Scalar, Spec, require_plain, require_possible, strides_of
from kernel_lab.ir import dtypes
from kernel_lab.ir import kernel as k
from kernel_lab.ir.evaluate import extents
from kernel_lab.ir.expr import Const, Var
from kernel_lab.runtime import array_module, dlpack, overlap
from kernel_lab.support.trees import leaves_of
from kernel_lab.target import VECTOR_BYTES


def as_array(value: Any, name: str) -> Any:
    value = dlpack.imported(value, name)
    if type(value) is np.ndarray or array_module(value) is not np:
        return value
    if isinstance(value, Spec):
        raise Error(f"{name} is a spec, which has no data. Pass an array.")
    require_plain(value, name)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{name} cannot be made an array: {first_line(error)}") from None
    if array.dtype.kind in "OSU":
        raise Error(f"{name} must be an array of numbers, not a {type(value).__name__}.")
    return array


def describe(value: Any, name: str, keeps_scalars: bool = False) -> Any:
    """A spec for an array, a scalar's type, or else the constant itself."""
    if isinstance(value, Spec):
        require_possible(value.extents)
    if isinstance(value, Spec) or is_constant(value):
        return value
    if type(value) is float:
        return Scalar()
    if isinstance(value, np.generic) and keeps_scalars:
        return Scalar(dtypes.name_of(value.dtype))
    array = as_array(value, name)
    shape = tuple(map(Const, array.shape))
    is_list = isinstance(value, list | tuple) and not any(
        isinstance(x, np.generic | np.ndarray) for x in leaves_of(value)
    )
    is_scalar = isinstance(value, np.generic)
    return Spec(shape, dtypes.name_of(array.dtype), True, is_scalar, strides_of(array), is_list)


class Call(NamedTuple):
    arrays: dict[str, Any]
    """The arrays by their names in the IR: contiguous, and in the machine's byte order."""
    scalars: dict[str, Any]
    written: dict[str, Any]
    """The caller's own arrays, for those that the program writes into."""
    strides: dict[str, tuple[int, ...]]
    """The strides of the caller's arrays that are not row-major."""

    @property
    def unaligned(self) -> frozenset[str]:
        """Device arrays that start between vectors. Host arrays are copied, and so aligned."""
        on_device = ((n, a) for n, a in self.arrays.items() if type(a) is not np.ndarray)
        return frozenset(name for name, array in on_device if array.data.ptr % VECTOR_BYTES)

    def on_host(self) -> dict[str, Any]:
        return {n: a if type(a) is np.ndarray else a.get() for n, a in self.arrays.items()}


@dataclass(frozen=True)
class Signature:
    name: str
    slots: Mapping[str, Any]
    """For each argument: the parameter that it fills, or the constant it must be."""
    is_traced: bool = False
    flattened: Callable[[Sequence[Any]], Sequence[Any]] = tuple
    """Turns a call's arguments into the values of the slots. A nest has a slot for each leaf."""

    @property
    def constants(self) -> dict[str, Any]:
        return {name: slot for name, slot in self.slots.items() if is_constant(slot)}

    def filled_by(self, values: Sequence[Any]) -> Mapping[str, Any]:
        """The slot of each value. A caller may leave out the last constants, and all `Out`s."""
        if len(values) == len(self.slots):
            return self.slots
        constants = list(self.constants)
        results = [name for name, slot in self.slots.items() if getattr(slot, "role", "") == "Out"]
        for absent in results, []:
            spare = len(self.slots) - len(absent) - len(values)
            if 0 <= spare <= len(constants):
                left_out = {*absent, *constants[len(constants) - spare :]}
                slots = {name: slot for name, slot in self.slots.items() if name not in left_out}
                pairs = zip(slots, values, strict=True)
                if all(is_constant(value) for name, value in pairs if name in constants):
                    return slots
        listed = ", ".join(self.slots)
        raise Error(f"{self.name} takes the arguments ({listed}), but got {len(values)}.")

    def written_among(self, args: Sequence[Any]) -> list[Any]:
        values = self.flattened(args)
        pairs = zip(self.filled_by(values).values(), values, strict=True)
        return [value for slot, value in pairs if getattr(slot, "role", "In") != "In"]

    def bind(self, values: Sequence[Any], takes_specs: bool = False) -> Call:
        """With `takes_specs`, a spec may stand for an array, and the call cannot be run."""
        call, values = Call({}, {}, {}, {}), self.flattened(values)
        derived, given = [], {}
        for (name, slot), value in zip(self.filled_by(values).items(), values, strict=True):
            if isinstance(slot, k.Param):
                value = dlpack.imported(value, name, is_written=slot.role != "In")
                if takes_specs and isinstance(value, Spec):
                    array = _checked(name, slot, _without_data(name, value), call.scalars)
                else:
                    if strides := strides_of(array := _checked(name, slot, value, call.scalars)):
                        call.strides[slot.name] = strides
                    array = _contiguous(array, slot)
                    if slot.role != "In":
                        call.written[slot.name] = _writable(name, value)
                call.arrays[slot.name], given[slot.name] = array, value
                if any(extent.operands for extent in slot.buffer.shape):
                    derived.append((name, slot, array))
            elif isinstance(slot, Var):
                call.scalars[slot.name] = _number(name, slot, value)
            elif not _is_same_constant(value, slot):
                raise Error(
                    f"{name} was {slot!r} when {self.name} was compiled, and is fixed. Compile "
                    f"again for {value!r}, or use kl.jit. Only floats and arrays vary by call."
                )
        for name, slot, array in derived:
            if array.shape != (shape := shape_of(slot, call.scalars)):
                raise Error(f"{name} must have the shape {shape}, but has {array.shape}.")
        if call.written:
            self.separate(call, given)
        return call

    def separate(self, call: Call, given: Mapping[str, Any]) -> None:
        """Kernels assume that their arrays do not overlap. An input that does is read from a copy.

        A NumPy function would see its own writes through that input, so there it is refused.
        """
        for a, b in itertools.product(call.written, given):
            if a != b and overlap.exists(given[a], given[b]):
                if b in call.written:
                    raise Error(f"The kernel writes into both {a} and {b}, which share memory.")
                if self.is_traced:
                    raise Error(
                        f"{self.name} changes {a}, which shares memory with {b}. Pass a copy."
                    )
                call.arrays[b] = call.arrays[b].copy()


def _is_same_constant(value: Any, fixed: Any) -> bool:
    """1 and True are equal, but they trace differently. A `torch.Size` is as good as a tuple."""
    if isinstance(value, tuple) and isinstance(fixed, tuple):
        return len(value) == len(fixed) and all(map(_is_same_constant, value, fixed))
    return type(value) is type(fixed) and bool(value == fixed)


def shape_of(param: k.Param, scalars: Mapping[str, Any]) -> tuple[int, ...]:
    try:
        return extents(param.buffer.shape, scalars)
    except KeyError as error:
        raise Error(f"No argument's shape gives {error}, which {param.name} needs.") from None


def _without_data(name: str, spec: Spec) -> Any:
    """An array of this shape that takes no memory."""
    if any(isinstance(extent, str) for extent in spec.shape):
        raise Error(f"{name} has the shape {spec.shape}. Give a number for each extent.")
    require_possible(spec.extents)
    return np.broadcast_to(np.zeros((), dtypes.NUMPY[spec.dtype]), extents(spec.extents, {}))


def _checked(name: str, param: k.Param, value: Any, named: dict[str, Any]) -> Any:
    array, buffer = as_array(value, name), param.buffer
    dtype = dtypes.NUMPY[buffer.dtype]
    if array.dtype != dtype and array.dtype.newbyteorder("=") != dtype and not _suits(value, dtype):
        raise Error(
            f"{name} must be {buffer.dtype}, but is {array.dtype}. Convert it with .astype, "
            "compile again, or use kl.jit."
        )
    fits = array.ndim == len(buffer.shape)
    for extent, size in zip(buffer.shape, array.shape, strict=False):
        if isinstance(extent, Const):
            fits &= extent.value == size
        elif isinstance(extent, Var) and fits and named.setdefault(extent.name, size) != size:
            raise Error(
                f"{name} has the shape {array.shape}, but {extent} is {named[extent.name]}."
            )
    if not fits:
        raise Error(
            f"{name} must have the shape {Spec(buffer.shape, buffer.dtype).shape}, but has "
            f"{array.shape}. To let an extent vary, name it in kl.spec, or use kl.jit."
        )
    return array


def _contiguous(array: Any, param: k.Param) -> Any:
    dtype = dtypes.NUMPY[param.buffer.dtype]
    return array if array.dtype == dtype and array.flags.c_contiguous else array.astype(dtype, "C")


def _suits(value: Any, dtype: np.dtype[Any]) -> bool:
    """Python's numbers have no dtype of their own. They take any that does not spoil them."""
    if type(value) not in (list, tuple, int, float):
        return False
    array = np.asarray(value)
    if dtype.name in dtypes.FLOATS:
        return np.can_cast(array.dtype, float) and not _overflows(array, dtype.name)
    return array.dtype.kind in "biu" and np.array_equal(array.astype(dtype), array)


def _overflows(values: Any, dtype: str) -> bool:
    return bool((np.isfinite(values) & ~np.isfinite(dtypes.convert(values, dtype))).any())


def _number(name: str, var: Var, value: Any) -> Any:
    value = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
    is_whole = isinstance(value, int | np.integer | np.bool_)
    is_real = isinstance(value, float | np.floating) or getattr(value, "dtype", "") == "bfloat16"
    if not (is_whole or (is_real and var.dtype in dtypes.FLOATS)):
        raise Error(f"{name} must be a number of the type {var.dtype}, not {type(value).__name__}.")
    low, high = dtypes.limits(var.dtype)
    if var.dtype in dtypes.FLOATS:
        low, high = -sys.float_info.max, sys.float_info.max
    is_beyond = is_whole and not low <= int(value) <= high
    if is_beyond or (var.dtype == "float32" and _overflows(float(value), var.dtype)):
        raise Error(f"{name} is {value}, which does not fit {var.dtype}.")
    return float(value) if var.dtype in dtypes.FLOATS else value


def _writable(name: str, value: Any) -> Any:
    if not isinstance(value, array_module(value).ndarray):
        raise Error(
            f"The kernel writes into {name}, so it must be an array, not a list or a number."
        )
    if not getattr(value.flags, "writeable", True):
        raise Error(f"The kernel writes into {name}, which is read-only. Pass a copy.")
    if overlap.repeats_elements(value):
        raise Error(f"The kernel writes into {name}, which is a broadcast. Pass a copy.")
    return value
