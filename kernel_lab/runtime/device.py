"""What the two runtimes have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from kernel_lab.errors import Error
from kernel_lab.ir.kernel import Module
from kernel_lab.runtime.timing import Timing
from kernel_lab.target import Target

Arrays = Mapping[str, Any]
"""C-contiguous arrays by parameter name. One that is written overlaps no other."""
Scalars = Mapping[str, Any]
"""The named extents and the scalar arguments."""


class Executable(Protocol):
    def run(self, arrays: Arrays, scalars: Scalars) -> None:
        """Write the results into the arrays whose role is not "In"."""

    def time(self, arrays: Arrays, scalars: Scalars) -> Timing:
        """The warm time on the device, without transfers. No array changes."""


@dataclass(frozen=True, eq=False)
class Device(ABC):
    name: str
    driver: str
    target: Target
    """The description that programs are compiled under for this device."""

    @property
    def kind(self) -> str:
        return self.target.kind

    @property
    def software(self) -> bool:
        """Whether it is a CPU that emulates a GPU, whose timings say nothing about a real one."""
        return self.target.software

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}{', software adapter' if self.software else ''})"

    def load(self, module: Module, target: Target, defers_checks: bool = False) -> Executable:
        """Make a fully lowered module ready to run.

        With `defers_checks`, a call waits for its assertions only if it must wait for its results.
        """
        if target.kind != self.kind:
            raise Error(
                f"This program was compiled for {target}, so it cannot run on {self.kind}. "
                f"Compile it with target={self.kind!r}."
            )
        return self._load(module, target, defers_checks)

    def resident(self, array: Any) -> Any:
        """What to pass for a constant array, so that not every call need upload it."""
        return array

    @abstractmethod
    def _load(self, module: Module, target: Target, defers_checks: bool) -> Executable: ...
