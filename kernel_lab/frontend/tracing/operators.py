"""Traces a NumPy function of two states into an operator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernel_lab.errors import Error, Origin, first_line
from kernel_lab.frontend.source import raising_line
from kernel_lab.frontend.tracing.recorder import Recorder
from kernel_lab.frontend.tracing.tracer import Tracer, as_tracer, full
from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import ONE, Const, Expr, Var, apply, cast, select
from kernel_lab.ir.names import identifier
from kernel_lab.ir.operator import Binding, Operator, sides
from kernel_lab.ir.traversal import substitute

MAX_DEPTH = 6
"""A deeper expression gets a name, so that the printed operator can be read."""

# NumPy's associative ufuncs that are no row of the table of operations, with their identities.
IDENTITIES: dict[np.ufunc, Any] = {
    **dict.fromkeys((np.logaddexp, np.logaddexp2), -np.inf),
    **dict.fromkeys((np.fmax, np.fmin), np.nan),
    **dict.fromkeys((np.bitwise_or, np.bitwise_xor, np.logical_xor), 0),
    np.bitwise_and: -1,
}
_SIDE = Var("side")


class AcrossAxes(Error):
    def __init__(self, origin: Origin | None) -> None:
        super().__init__(
            "op works on one element of each array, and on constants. It cannot look across its "
            "operands' axes, or at another array. Scan each part that it needs as one more "
            "component of a tuple.",
            origin,
        )


@dataclass(frozen=True)
class Monoid:
    """An associative function and its identity, as a user gives them."""

    function: Callable[[Any, Any], Any]
    identity: Any
    is_tuple: bool
    """Whether the function takes and returns tuples, and not single arrays."""
    commutes: bool = False

    @staticmethod
    def of(ufunc: np.ufunc, dtype: str) -> Monoid:
        identity = np.array(IDENTITIES[ufunc]).astype(dtypes.NUMPY[dtype])[()]
        return Monoid(ufunc, identity, is_tuple=False, commutes=True)

    def __call__(self, earlier: tuple[Any, ...], later: tuple[Any, ...]) -> tuple[Any, ...]:
        if not callable(self.function):
            raise Error(f"op= takes a ufunc or a function of two arguments, not {self.function!r}.")
        if isinstance(self.function, np.ufunc):
            results = tuple(map(self.function, earlier, later))
        elif self.is_tuple:
            results = self.function(earlier, later)
        else:
            results = (self.function(*earlier, *later),)
        if not isinstance(results, tuple | list) or len(results) != len(earlier):
            raise Error(f"op must return a tuple of {len(earlier)}, like each of its arguments.")
        return tuple(results)

    def traced(self, kinds: Sequence[str]) -> Operator:
        """16-bit floats are combined in float32, as by the built-in operators."""
        kinds = [dtypes.computed_as(kind) for kind in kinds]
        identity, (earlier, later) = as_identity(self.identity, kinds), sides(kinds)
        r, side = Recorder([_SIDE]), (_SIDE, _SIDE)

        def argument(var: Var) -> Tracer:
            """An argument has axes, so that an operator which looks across them is caught."""
            return Tracer(r, r.add(g.Argument, name=var.name, dtype=var.dtype, shape=side))

        try:
            returned = self(tuple(map(argument, earlier)), tuple(map(argument, later)))
        except Error as error:
            if "static in kl.spec" in error.cause:
                raise AcrossAxes(raising_line(error)) from None
            raise
        if r.refused:
            raise r.refused
        results = [
            _result(r, value, kind, n)
            for n, (value, kind) in enumerate(zip(returned, kinds, strict=True))
        ]
        r.is_open = False
        name = identifier(getattr(self.function, "__name__", "").strip("_"), "combine")
        bindings, values, origins = _as_expressions([*r.tensors.values()], results)
        return Operator(name, earlier, later, bindings, values, identity, self.commutes, origins)


def with_presence(op: Operator) -> Operator:
    """The operator on states that end in a flag, which is "absent" only in the identity."""
    earlier, later = sides([*op.dtypes, "int32"])
    absent = Const(dtypes.limits("int32")[0], "int32")
    renamed = dict(zip((*op.earlier, *op.later), (*earlier[:-1], *later[:-1]), strict=True))
    has_a, has_b = (side[-1] > absent for side in (earlier, later))
    triples = zip(earlier, later, substitute(op.results, renamed), strict=False)
    results = [select(has_b, select(has_a, both, b), a) for a, b, both in triples]
    results.append(apply("maximum", earlier[-1], later[-1]))
    bindings, identity = substitute(op.bindings, renamed), (*op.identity, absent)
    body = bindings, tuple(results)
    return Operator(op.name, earlier, later, *body, identity, op.commutes, op.origins)


def as_identity(identity: Any, kinds: Sequence[str]) -> tuple[Const, ...]:
    if identity is None:
        raise Error(
            "This op needs identity=: the value e for which op(e, x) and op(x, e) are x. "
            "It pads tiles, and starts an exclusive scan."
        )
    given = identity if isinstance(identity, tuple | list) else [identity]
    if len(given) != len(kinds):
        raise Error(f"identity= needs a number for each of the {len(kinds)} arrays.")
    return tuple(map(_constant, given, kinds))


def _constant(value: Any, dtype: str) -> Const:
    value = value.value if isinstance(value, Const) else value
    try:
        constant = Const(np.asarray(value).item(), dtype)
        if dtype in dtypes.FLOATS or constant.value == value:
            return constant
        reason = f"it would become {constant.value}"
    except (Error, TypeError, ValueError, OverflowError) as error:
        reason = first_line(error)
    raise Error(f"The identity {value!r} is no constant of the dtype {dtype}: {reason}")


def _result(r: Recorder, value: Any, dtype: str, position: int) -> str:
    if isinstance(value, tuple | list):
        raise Error("op returns a tuple, where one array is needed. To scan several, pass a tuple.")
    made = full(r, value, dtype, ()) if type(value) in (bool, int, float) else as_tracer(r, value)
    if made.tensor.dtype != dtype:
        raise Error(
            f"op turns component {position} from {dtype} into {made.tensor.dtype}. Convert that "
            "array before the scan, or the result with .astype."
        )
    return made.tensor.name


def _as_expressions(
    tensors: Sequence[g.Tensor], results: Sequence[str]
) -> tuple[tuple[Binding, ...], tuple[Expr, ...], dict[int, Origin | None]]:
    uses = Counter(results)
    for tensor in reversed(tensors):
        uses.update(tensor.args if uses[tensor.name] else ())
    values: dict[str, Expr] = {}
    bindings: dict[Expr, Var] = {}
    origins: dict[Expr, Origin | None] = {}
    for tensor in (tensor for tensor in tensors if uses[tensor.name]):
        match tensor:
            case g.Argument():
                value: Expr = Var(tensor.name, tensor.dtype)
            case g.Full(Const() as constant):
                value = constant
            case g.View((), _, None):
                value = values[tensor.args[0]]
            case g.InBounds(extent) if extent is ONE:  # An operator has no run-time checks.
                value = Const(0, tensor.dtype)
            case g.View() | g.Accumulate() | g.Reduction() | g.Join() | g.Read() | g.Full():
                raise AcrossAxes(tensor.origin)
            case g.Pointwise():
                value = cast(tensor.applied([values[name] for name in tensor.args]), tensor.dtype)
            case _:
                raise Error(
                    "op works on one element of each array, and on constants. To use another "
                    "array or a float argument in it, scan that as one more component.",
                    tensor.origin,
                )
        if value.operands:
            parts = (values[name] for name in tensor.args)
            inlined = (origins.get(part) for part in parts)
            origins[value] = Origin.merged([tensor.origin, *inlined])
        if value.operands and (uses[tensor.name] > 1 or value.depth > MAX_DEPTH):
            value = bindings.setdefault(value, Var(f"t{len(bindings)}", value.dtype))
        values[tensor.name] = value
    returned = tuple(values[name] for name in results)
    located = dict(enumerate(map(origins.get, (*bindings, *returned))))
    return tuple((var, x) for x, var in bindings.items()), returned, located
