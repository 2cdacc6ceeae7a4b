"""The data that a view checks and counts on, and whose they are.

A race or a gather's traffic depends on the values of indices, so the user's arrays are used
wherever there are any, and made-up ones are said to be made up.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.driver.compilation import checking_on
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.sample_inputs import example_scalars, example_specs, made_up, specs_at
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import Spec, spec
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator import Report
from kernel_lab.support.trees import leaves_of

MADE_UP = "made-up data"


class Inputs(NamedTuple):
    scalars: Mapping[str, Any]
    """The named extents and the run-time numbers, which are known without making any array."""
    make: Callable[[], Sequence[Any]]
    source: str
    """Such as "your arrays" or "made-up data"."""

    @staticmethod
    def of(program: Program, args: Sequence[Any] = ()) -> Inputs:
        """`args`, or else the arrays that the program has seen. A spec gets random data."""
        compiled = compilation_of(program)
        signature = compiled.translation.signature

        def bound(arguments: Mapping[str, Any]) -> Inputs:
            call = signature.bind(list(arguments.values()), takes_specs=True)
            return Inputs(call.scalars, lambda: made_up(arguments), source_of(arguments))

        if args := args and signature.flattened(args):
            return bound(dict(zip(signature.filled_by(args), args, strict=True)))
        specs = example_specs(compiled.translation)
        known = specs | compiled.examples()
        read = {k: v for k, v in known.items() if getattr(signature.slots[k], "role", "") != "Out"}
        for arguments in known, read:
            with suppress(Error):  # The user's arrays and the made-up ones may disagree in size.
                return bound(arguments)
        return bound(specs)

    def made_up(self, program: Program) -> Inputs:
        """Arguments of the same shapes, with none of the user's values."""
        signature = compilation_of(program).translation.signature
        usual = example_scalars(compilation_of(program).translation)
        sizes = {var.name: self.scalars[var.name] for var in compilation_of(program).module.symbols}
        specs = specs_at(signature, usual | sizes)
        return Inputs(usual | sizes, lambda: made_up(specs), MADE_UP)

    def check(self, program: Program) -> Report:
        """Check the program, against the `expected=` of its latest check if that had one."""
        compiled, args, source, expected = compilation_of(program), self.make(), self.source, None
        if (latest := compiled.checked) and (demand := latest.expectation):
            named = dict(zip(compiled.translation.signature.filled_by(args), args, strict=True))
            if not (callable(expected := demand.wanted) and named.keys() >= set(demand.names)):
                named, source = demand.arguments(), latest.source
            if not named.keys() >= set(demand.names):
                raise Error("The arrays that expected= was for are gone. Call prog.check again.")
            args = [named[name] for name in demand.names]
        with checking_on(source):
            return program.check(*args, expected=expected)


def made_up_like(captured: Mapping[str, Array]) -> dict[str, Array]:
    """Integers may be indices that nothing checks, so none exceeds the largest that there was."""
    specs = {name: spec(array.shape, array.dtype) for name, array in captured.items()}
    return {
        name: np.minimum(new, old.max(initial=0)) if old.dtype.kind in "iu" else new
        for (name, old), new in zip(captured.items(), made_up(specs), strict=True)
    }


def source_of(arguments: Mapping[str, Any]) -> str:
    arrays = {
        name: found
        for name, value in arguments.items()
        if (found := [leaf for leaf in leaves_of(value) if getattr(leaf, "shape", ())])
    }
    invented = [name for name in arrays if any(isinstance(leaf, Spec) for leaf in arrays[name])]
    if not invented:
        return "your arrays"
    real = [name for name in arrays if name not in invented]
    return f"your {', '.join(real)} and made-up {', '.join(invented)}" if real else MADE_UP
