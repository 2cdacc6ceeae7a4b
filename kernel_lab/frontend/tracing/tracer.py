"""The stand-in for an array, which records what NumPy is asked to do with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kernel_lab.errors import Error
from kernel_lab.frontend.specs import require_plain, strides_of
from kernel_lab.frontend.tracing import layouts
from kernel_lab.frontend.tracing.constants import current, recorder_in
from kernel_lab.frontend.tracing.memory import Memory, Remapped
from kernel_lab.frontend.tracing.recorder import MAX_OPERATIONS, NeedsValues, Recorder
from kernel_lab.frontend.tracing.rules import unsupported
from kernel_lab.frontend.tracing.symbol import Symbol, number
from kernel_lab.frontend.tracing.windows import Window
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import Transform
from kernel_lab.ir.expr import Const, Expr, apply, cast

MAX_HOPELESS_TRIPS = 1024
"""A loop over a very long array may stop early, so it is let run for so many trips."""
_PLAIN = (
    "This writes traced values into a plain array, which a compiled function cannot change. Pass "
    "it as an argument, or make it inside the function: with np.zeros and its kin, or with like=x."
)


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **named: self.dispatch(function, self, *args, **named)


def _one_or_many(function: Any) -> Callable[..., Any]:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return lambda self, *args, **named: _method(function)(
        self, *(args if len(args) < 2 else [args]), **named
    )


def _keeping_scalars(function: Any) -> Callable[..., Any]:
    """A scalar's method gives a scalar, and a 0-d array's gives an array."""

    def method(self: Tracer, *args: Any, **named: Any) -> Any:
        result = _method(function)(self, *args, **named)
        return unboxed(result) if self.is_scalar else result

    return method


def _refused(name: str) -> property:
    """A property that refuses. It has no setter, so an assignment cannot pass in silence."""
    return property(lambda self: self.__getattr__(name))


class Tracer(NDArrayOperatorsMixin):
    """A window on a memory. Its views are other windows on the same one."""

    is_scalar = False
    """Whether NumPy has a scalar here, such as `np.float32(1)`, and not a 0-d array."""
    is_list = False
    """Whether it was a list of Python's numbers, whose elements have no dtype of their own."""

    def __init__(self, recorder: Recorder, tensor: g.Tensor) -> None:
        self.recorder, self._tensor, self._version = recorder, tensor, 0
        self.memory, self.window = Memory(recorder, tensor), Window(recorder.scope, tensor.shape)
        self.read_only = ""
        """Why it cannot be written into, if it cannot."""

    @property
    def tensor(self) -> g.Tensor:
        """The tensor that the array holds at this point of the function."""
        if self._version != self.memory.version:
            self._tensor, self._version = self.memory.read(self.window), self.memory.version
        if not self.memory.is_row_major and len(self._tensor.shape) > 1:
            self.recorder.transposed.add(self._tensor.name)
        return self._tensor

    def store(self, value: Tracer) -> None:
        """`value` has this array's shape and dtype."""
        if self.is_scalar or self.read_only:
            kind = NeedsValues if self.read_only == _PLAIN else Error
            raise kind(self.read_only or "A scalar cannot be changed in place.")
        if not set(self.recorder.loops) <= set(self.memory.root.loops):
            raise Error(
                "The step of kl.loop changes an array from outside. Put that array in the state, "
                "and return it."
            )
        self.memory.write(self.window, value.tensor)

    def alias(self, transforms: Iterable[Transform]) -> Tracer:
        """A view in NumPy's sense: what is written through either shows in both."""
        window, memory = self.window.through(steps := tuple(transforms)), self.memory
        if memory.version and not self.is_scalar:
            result = Tracer(self.recorder, memory.read(window))
        else:
            result = view(self, steps)
        if not self.is_scalar:
            result.memory, result.window, result._version = memory, window, memory.version
            result.read_only = self.read_only
        return result

    def remapped(
        self,
        read: Callable[[], Tracer],
        strides: Callable[[layouts.Strides], Iterable[Expr]],
        write: Callable[[Tracer], Tracer | None] | None = None,
    ) -> Tracer:
        """A view by any index map. From new values, `write` gives or stores this array's."""
        r = self.recorder

        def passed_on(tensor: g.Tensor) -> None:
            assert write
            if (whole := write(Tracer(r, tensor))) is not None:
                self.store(whole)

        memory = Remapped(self.memory, lambda: read().tensor, passed_on)
        memory.set_strides(None if (own := self.layout) is None else tuple(strides(own)))
        result = Tracer(r, memory.tensor)
        result.memory, result._version, result.read_only = memory, memory.version, self.read_only
        return result

    def may_be_a_view_of(self, other: Tracer) -> Tracer:
        """This is a copy where NumPy may have a view. If that could show, the trace is refused."""
        self.memory.may_share(other.memory)
        self.memory.set_strides(None)
        self._version, self.read_only = self.memory.version, other.read_only
        return self

    def is_same_view(self, other: Tracer) -> bool:
        return self.memory is other.memory and self.window.way is other.window.way

    @property
    def layout(self) -> layouts.Strides | None:
        """The array's strides in NumPy, if they are known."""
        whole = self.memory.strides
        return None if whole is None else self.window.strides(whole)

    def is_dense(self, order: str) -> bool | None:
        """Whether its elements lie side by side in that order, if that is known."""
        self.recorder.asked_for_layouts = True
        if (strides := self.layout) is None:
            return None
        return layouts.is_dense(self.window.shape, strides, order, self.recorder.are_equal_strides)

    def dispatch(self, function: Any, *args: Any, **named: Any) -> Any:
        return self.recorder.dispatch(function, *args, **named)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(x, np.ndarray)` takes the branch that it takes when NumPy runs."""
        return self.dtype.type if self.is_scalar else np.ndarray

    def __repr__(self) -> str:
        return f"<traced {self.tensor.dtype} array of shape {self.shape}>"

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(number(self.recorder, extent) for extent in self.tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtypes.NUMPY[self.tensor.dtype]

    @property
    def ndim(self) -> int:
        return len(self.tensor.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    device = "cpu"
    imag, strides, data = _refused("imag"), _refused("strides"), _refused("data")
    flat = property(_method("flat"), _method("set flat"))
    real = property(_method(np.real))
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    reshape, transpose = _one_or_many(np.reshape), _one_or_many(np.transpose)
    astype, flatten, fill = _keeping_scalars(np.astype), _method("flatten"), _method("fill")
    __getitem__, __setitem__ = _method("getitem"), _method("setitem")

    def copy(self, order: str = "C") -> Any:
        return _keeping_scalars(np.copy)(self, order)

    def conj(self) -> Tracer:
        """Unlike `np.conj`, it gives the same array."""
        return self

    conjugate = conj

    def __copy__(self, *_: Any) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    def __pow__(self, exponent: Any) -> Any:
        """An array's `** 2` is `np.square`, which for bools has another dtype than `np.power`."""
        if self.dtype == bool and not self.is_scalar and isinstance(exponent, int):
            is_other = apply("not_equal", scalar(self.recorder, exponent, dtypes.INDEX), 2)
            if not self.recorder.require(is_other):
                return np.square(self)
        return super().__pow__(exponent)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"An array has no attribute {name!r}")
        if name in ("item", "tolist"):
            self._no_value()
        if not callable(getattr(np.ndarray, name, None)) or not hasattr(np, name):
            raise self.recorder.refusal(unsupported(f"ndarray.{name}"))
        function = getattr(np, name)
        return partial(function if isinstance(function, np.ufunc) else _method(function), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        return self.dispatch(f"ufunc.{method}", ufunc, *inputs, **named)

    def __array_function__(self, function: Any, _: Any, args: Any, named: Any) -> Any:
        return self.dispatch(function, *args, **named)

    def __array_namespace__(self, **_: Any) -> Any:
        return np

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        return map(self._item, range(len(self)))

    def _item(self, position: int) -> Any:
        if position == MAX_HOPELESS_TRIPS and (length := len(self)) > MAX_OPERATIONS:
            raise self.recorder.refusal(
                f"A Python loop over {length:,} rows or elements would pass the limit of "
                f"{MAX_OPERATIONS:,} operations. Work on the whole array, as x.sum(0) does, or "
                "use kl.loop."
            )
        return self[position]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        why = NeedsValues(
            "A traced array has no values yet, so it cannot become a plain array, be assigned into "
            "one or index one. Make that array inside the function, with np.zeros and its kin or "
            "with like=x, or pass it as an argument. To index a global, use np.asarray(table)[i]."
        )
        raise self.recorder.refusal(why)

    def _no_value(self, *_: Any) -> NoReturn:
        why = NeedsValues(
            "Python needs an array's values here, and they exist only at run time. For a branch on "
            "data, use np.where(condition, a, b). Pass an axis or a size as a Python int or tuple. "
            "To assign into a plain array, make it with like=x, and to index one, use "
            "np.asarray(table)[i]."
        )
        raise self.recorder.refusal(why)

    __bool__ = __int__ = __float__ = __index__ = __round__ = __trunc__ = _no_value

    def __hash__(self) -> NoReturn:
        if self.is_scalar:
            self._no_value()
        raise TypeError("unhashable type: 'numpy.ndarray'")


def _rebind_scalars(*operators: str) -> None:
    """A scalar cannot change, so Python must fall back from `s += 1` to `s = s + 1`."""

    def augmented(in_place: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: NotImplemented if self.is_scalar else in_place(self, other)

    for name in (f"__i{operator}__" for operator in operators):
        setattr(Tracer, name, augmented(getattr(Tracer, name)))


_rebind_scalars("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_rebind_scalars("lshift", "rshift", "and", "or", "xor", "matmul")


class ScalarTracer(Tracer):
    """A scalar is not iterable. Code that takes one number or several relies on that."""

    __iter__ = __len__ = None  # type: ignore[assignment]
    is_scalar = True

    def __getattribute__(self, name: str) -> Any:
        if name in ("__iter__", "__len__"):
            raise AttributeError(name)
        return super().__getattribute__(name)


class Number(ScalarTracer):
    """An element of a list: a Python number, which takes on the dtype of an array that it meets."""

    def __init__(self, x: Tracer) -> None:
        super().__init__(x.recorder, x.tensor)

    @property
    def example(self) -> bool | int | float:
        return self.dtype.type(1).item()  # type: ignore[no-any-return]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)


WEAK = (bool, int, float, Symbol, Number)


def _keep_numbers(*operators: str) -> None:
    """Python's arithmetic on such numbers gives another, and a ufunc gives NumPy's scalar."""

    def keeping(name: str) -> Callable[..., Any]:
        def method(self: Number, *others: Any) -> Any:
            if any(type(other) not in WEAK for other in others):
                return getattr(Tracer, name)(self, *others)
            own = unboxed(convert(self, "int64")) if self.dtype == bool else self
            result = getattr(Tracer, name)(own, *others)
            if name.endswith(("div__", "mod__")):
                divisor = as_tracer(self.recorder, self if name.startswith("__r") else others[0])
                result = checked(result, divisor != 0, "A Python number is divided by zero.")
            if name.endswith("pow__") and result.dtype.kind == "i":
                base, power = (others[0], own) if name.startswith("__r") else (own, others[0])
                size = np.power(abs(base), power, dtype="float32")
                result = checked(result, size < 2.0**63, "A Python integer outgrows 64 bits.")
            return Number(result)

        return method

    names = (f"__{side}{operator}__" for operator in operators for side in ("", "r"))
    for name in (name for name in names if hasattr(Tracer, name)):
        setattr(Number, name, keeping(name))


_keep_numbers("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs")
_keep_numbers("lt", "le", "gt", "ge", "eq", "ne")


def unboxed(x: Tracer) -> Tracer:
    """Ufuncs, reductions and indexing give a scalar where the result has no axes."""
    return x if x.ndim else ScalarTracer(x.recorder, x.tensor)


def as_tracer(r: Recorder, value: Any) -> Tracer:
    """What `np.asarray` would make of a value."""
    if isinstance(value := current(value), Tracer):
        if value.recorder is not r:
            raise Error(
                "An array from the trace of another function is used here. A scan's op can use "
                "only its own arguments, so scan that array as one more component."
            )
        return value
    if isinstance(value, Symbol):
        return full(r, value, dtypes.name_of(type(value.example)), ())
    if isinstance(value, list | tuple) and recorder_in(value):
        return r.dispatch(np.stack, value)  # type: ignore[no-any-return]
    require_plain(value, "This array")
    array = np.asarray(value)
    dtype = dtypes.name_of(array.dtype)
    if array.ndim == 0:
        x = full(r, array[()], dtype, ())
    else:
        x = laid_out(Tracer(r, _captured(r, array, dtype)), strides_of(array))
    if isinstance(value, np.ndarray):
        x.read_only, x.memory.borrowed = _PLAIN, value
    return x


def _captured(r: Recorder, array: np.ndarray, dtype: str) -> g.Captured:
    """An array that is used again, and has not changed, is not copied again."""
    key, bits = (array.ctypes.data, array.shape, array.strides, array.dtype), f"u{array.itemsize}"
    known = r.captured.get(key)
    if not (known and np.array_equal(known.values.view(bits), array.view(bits))):
        values = np.array(array, dtypes.NUMPY[dtype], order="C")
        shape = tuple(map(Const, array.shape))
        known = r.add(g.Captured, values, name="captured", dtype=dtype, shape=shape)
        r.captured[key] = known
    return known


def laid_out(x: Tracer, strides: Sequence[int] | None) -> Tracer:
    if strides is not None:
        x.memory.set_strides(tuple(map(Const, strides)))
    return x


def copied(x: Tracer, order: str | None = "K", like: Tracer | None = None) -> Tracer:
    """The orders "K" and "A" follow the layout of `like`, or else its own."""
    result, model = Tracer(x.recorder, x.tensor), x if like is None else like
    if order == "A":
        is_columns = model.is_dense("F") and not model.is_dense("C")
        order = {True: "F", False: "C", None: "unknown"}[is_columns]
    if order in ("C", "F") or x.ndim < 2:
        result.memory.lay_out(layouts.axes_in(order or "C", x.ndim))
    elif model.tensor.name not in x.recorder.transposed:
        result.memory.lay_out(range(x.ndim))
    elif (strides := model.layout) is not None and model.ndim == x.ndim:
        result.memory.lay_out(layouts.order_of_copy(model.tensor.shape, strides))
    else:
        result.memory.set_strides(None)
    return result


def in_order(x: Tracer, order: str | None) -> Tracer:
    """The array itself if it has that layout already, and else a copy."""
    if order not in ("C", "F"):
        return x
    if (is_dense := x.is_dense(order)) is None:
        return copied(x, order).may_be_a_view_of(x)
    return x if is_dense else copied(x, order)


def checked(x: Any, holds: Any, complaint: str) -> Any:
    """`x`, with a check at run time. A failure is an index out of range, on which `x` depends."""
    zero = made_from(convert(~holds, "int32"), g.InBounds, Const(1), complaint)
    return unboxed(np.where(zero == 0, x, np.zeros((), x.dtype)))  # type: ignore[arg-type]


def scalar(r: Recorder, value: Any, dtype: str) -> Expr:
    if not isinstance(value, Symbol):
        return Const(value, dtype)
    if dtype in dtypes.INTEGERS and dtype != "int64" and value.expr.dtype != dtypes.BOOL:
        # Where a number does not fit, some of NumPy's functions raise, and others wrap it.
        r.require_within(value.expr, *dtypes.limits(dtype))
    return cast(value.expr, dtype)


def full(r: Recorder, value: Any, dtype: str, shape: tuple[Expr, ...]) -> Tracer:
    expr = value if isinstance(value, Expr) else scalar(r, value, dtype)
    return Tracer(r, r.add(g.Full, expr, dtype=dtype, shape=shape))


def index_dtype(r: Recorder, extent: Expr) -> str:
    """The dtype of positions along an axis. Not every adapter has 64 bits, so 32 are preferred."""
    return "int32" if r.require(cast(extent, "float64") <= dtypes.limits("int32")[1]) else "int64"


def iota(r: Recorder, shape: tuple[Expr, ...], axis: int) -> Tracer:
    """Each element's position along an axis."""
    return Tracer(r, r.add(g.Iota, axis, dtype=index_dtype(r, shape[axis]), shape=shape))


def made_from(x: Tracer, kind: type[g.Tensor], *attributes: Any, **changes: Any) -> Tracer:
    """An operation on `x` alone. Its result has the same dtype and shape, but for `changes`."""
    source = x.tensor
    common: dict[str, Any] = {"dtype": source.dtype, "shape": source.shape, "args": (source.name,)}
    return Tracer(x.recorder, x.recorder.add(kind, *attributes, **common | changes))


def view(x: Tracer, transforms: Iterable[Transform], fill: Expr | None = None) -> Tracer:
    """A view in the graph's sense. To NumPy it is a new array."""
    steps = tuple(transforms)
    return Tracer(x.recorder, x.memory.viewed(x.tensor, steps, x.window.through(steps).shape, fill))


def convert(x: Tracer, dtype: str) -> Tracer:
    return x if x.tensor.dtype == dtype else made_from(x, g.Pointwise, "astype", dtype=dtype)
