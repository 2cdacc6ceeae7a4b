"""A check's report, with the `expected=` and the arguments that it takes to repeat it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from kernel_lab.driver.examples import Examples
from kernel_lab.simulator import Report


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
    report: Report
    source: str
    """Says in words what data the check ran on."""
    expectation: Expectation | None = None
