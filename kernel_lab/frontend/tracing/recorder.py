"""The graph that is being traced."""

from __future__ import annotations

from typing import Any, TypeVar

from kernel_lab.analysis.ranges import Scope
from kernel_lab.errors import Error
from kernel_lab.frontend.source import callers_line
from kernel_lab.frontend.tracing.rules import apply_rule
from kernel_lab.ir.expr import FALSE, TRUE, Expr, Var
from kernel_lab.ir.graph import Tensor
from kernel_lab.ir.names import Names

MAX_OPERATIONS = 50_000

T = TypeVar("T", bound=Tensor)


class Recorder:
    def __init__(self, symbols: list[Var]) -> None:
        self.names = Names(symbol.name for symbol in symbols)
        self.scope = Scope.given(symbols)
        self.tensors: list[Tensor] = []
        self.facts: list[Expr] = []
        self.is_open = True

    def add(self, kind: type[T], *attributes: Any, name: str = "", **common: Any) -> T:
        if not self.is_open:
            raise Error("A traced array was kept, and used after its function had returned.")
        if len(self.tensors) >= MAX_OPERATIONS:
            raise Error(f"The function has more than {MAX_OPERATIONS:,} operations.")
        name = self.names.fresh(name or f"t{len(self.tensors)}")
        self.tensors.append(tensor := kind(*attributes, name=name, origin=callers_line(), **common))
        return tensor

    def dispatch(self, function: Any, *args: Any, **named: Any) -> Any:
        return apply_rule(self, function, args, named)

    def require(self, condition: Expr) -> bool:
        """Compile for the calls in which this holds, unless it never does.

        A call in which it fails is traced again with its own extents, where NumPy's clamping and
        NumPy's errors apply. That keeps shapes polynomial.
        """
        fact = self.scope.simplify(condition)
        if fact not in (TRUE, FALSE):
            self.facts.append(fact)
            self.scope.assume(fact)
        return fact is not FALSE


def make_static(why: str, *extents: Expr) -> Error:
    names = sorted({var.name for extent in extents for var in extent.variables})
    return Error(f"{why}. Make the extent {' or '.join(map(repr, names))} static in kl.spec.")
