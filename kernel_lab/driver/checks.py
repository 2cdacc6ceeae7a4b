"""A check of a program, and what it takes to make the same check again."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernel_lab import simulator
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.examples import Examples
from kernel_lab.driver.stage import Stages
from kernel_lab.driver.translation import Translation
from kernel_lab.errors import Error
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Param
from kernel_lab.target import Target


class Expectation(NamedTuple):
    """What was given as `expected=`, and the arguments that it was given with."""

    wanted: Any
    names: tuple[str, ...]
    arguments: Examples

    @staticmethod
    def of(wanted: Any, given: Mapping[str, Any]) -> Expectation:
        kept = wanted if callable(wanted) else copy.deepcopy(wanted)
        return Expectation(kept, tuple(given), Examples(given))


class Checked(NamedTuple):
    report: simulator.Report
    source: str
    """Says in words what data the check ran on."""
    expectation: Expectation | None = None


def check_stages(
    stages: Stages,
    translation: Translation,
    target: Target,
    call: Call,
    given: Sequence[Any],
    expected: Any,
    captured: Sequence[str],
) -> simulator.Report:
    """`call` is `given`, bound to the program's parameters."""
    is_traced, on_host = isinstance(translation.ir, Graph), call.on_host()

    def expected_for(arrays: Mapping[str, Any]) -> Any:
        own = list(given)
        for position, slot in enumerate(translation.signature.filled_by(given).values()):
            if arrays is not on_host and isinstance(slot, Param):
                own[position] = arrays[slot.name]
        return expected(*copy.deepcopy(translation.callee.unflattened(own)))

    report = simulator.check(
        [(stage.name, stage.ir) for stage in stages],
        on_host,
        call.scalars,
        target,
        reference=functools.partial(translation.reference, call) if is_traced else None,
        expected=expected_for if callable(expected) else expected,
        fixed=captured,
    )
    if is_traced and report.first_bad == "input" and translation.is_stale:
        raise Error(
            f"Something that {translation.ir.name} uses has changed since it was compiled, so the "
            "function is no longer this program's reference. Compile it again."
        )
    return report
