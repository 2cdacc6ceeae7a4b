"""The questions that a recorded block answers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernel_lab.errors import Error, unknown
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import Array
from kernel_lab.simulator.findings import Finding, Party, element
from kernel_lab.simulator.memory import check_size
from kernel_lab.simulator.trace.overlaps import Lost, lost_elements
from kernel_lab.simulator.trace.provenance import Provenance, Why
from kernel_lab.simulator.trace.steps import Step, Touch
from kernel_lab.support import display
from kernel_lab.support.formatting import counted
from kernel_lab.target import WARP_SIZE

Masked = np.ma.MaskedArray[Any, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Trace:
    """One block's run. Names are those of the stage's text. See `docs/debugging.md`."""

    stage: str
    launch: int
    block: int
    threads: int
    steps: tuple[Step, ...]
    fault: Finding | None
    """What stopped the run in its last step, if anything did."""
    module: k.Module
    """The stage's IR, whose text the steps' lines are counted in."""
    _initial: Mapping[str, Array]

    def _repr_mimebundle_(self, **_: Any) -> Any:
        return display.views.trace_in_a_cell(self)

    def __repr__(self) -> str:
        size = f"{counted(len(self.steps), 'step')} of {counted(self.threads, 'thread')}"
        lines = [f"Block {self.block} of launch {self.launch}, in stage '{self.stage}': {size}."]
        for title, is_scalar in ("values", True), ("history", False):
            names = [name for name, space in self.names.items() if (space == "scalar") == is_scalar]
            lines += [f"  {title}(name): {', '.join(names)}"] if names else []
        return "\n".join(lines + ([f"It stops at a fault: {self.fault}"] if self.fault else []))

    @cached_property
    def _writes(self) -> dict[str, dict[int, list[Touch]]]:
        """The writes, by name and then by step."""
        found: dict[str, dict[int, list[Touch]]] = {}
        for number, step in enumerate(self.steps):
            for touch in step.writes:
                found.setdefault(touch.name, {}).setdefault(number, []).append(touch)
        return found

    @cached_property
    def names(self) -> dict[str, str]:
        """All that the block writes, and where each lives: `scalar`, or a space of memory."""
        return {name: next(iter(steps.values()))[0].space for name, steps in self._writes.items()}

    def values(self, name: str) -> Masked:
        """A row for each time that a scalar was assigned, and a column for each thread.

        The threads that were idle then are masked. Within a forall, the columns are iterations.
        """
        if self._space(name) != "scalar":
            raise Error(f"{name} is an array. For its contents over time, use history({name!r}).")
        rows = self._blank(name, len(self._writes[name]))
        for row, (touch,) in enumerate(self._writes[name].values()):
            rows[row, touch.threads] = touch.values
        return rows

    def history(self, name: str) -> Masked:
        """A buffer's contents after each step that wrote it, along a new first axis.

        What nothing has written yet is masked, and so is what an overlapping buffer has
        overwritten. A local array has an axis for the threads.
        """
        if self._space(name) == "scalar":
            raise Error(f"{name} is a scalar. For each thread's, use values({name!r}).")
        states = self._blank(name, len(self._writes[name]))
        for row, state in enumerate(self._replay(name, len(self.steps))):
            if row:
                states[row - 1] = state
        return states

    def at(self, name: str, step: int = -1) -> Masked:
        """A buffer's contents after a step, or what each thread then has in a scalar."""
        self._space(name)
        *_, state = self._replay(name, self._number(step))
        return state

    def why(self, name: str, index: int | tuple[int, ...] = (), step: int = -1) -> Why:
        """Where an element's value came from. For a scalar, `index` is the thread."""
        self._space(name)
        shape, last = self._shape(name), self._number(step)
        wanted = position_in(name, shape, index)
        for number, touches in reversed(self._writes[name].items()):
            for touch in reversed(touches if number <= last else []):
                if len(positions := np.flatnonzero(touch.elements == wanted)):
                    return self._provenance.why(touch, int(positions[-1]))
        when = f" by step {last}" if step != -1 else ""
        raise Error(
            f"Block {self.block} does not write {element(name, np.unravel_index(wanted, shape))}"
            f"{when}. To see another block, pass block= to prog.trace."
        )

    def locate(self, race: Finding) -> list[tuple[int, int]]:
        """The step and the thread of a race's two accesses, or of the one that is in this block."""
        if not race.parties:
            raise Error(
                f"Only a race has two accesses to locate. This is a finding of {race.kind}."
            )
        own = [party for party in race.parties if party[:2] == (self.launch, self.block)]
        found = [self._steps_of(party) for party in own] if race.stage == self.stage else []
        if not found or not all(found):
            party = race.parties[-1]
            raise Error(
                "The race is not in this trace. Trace the same arguments with "
                f"stage={race.stage!r}, launch={party.launch} and block={party.block}."
            )
        pairs = ((max(a for a in found[0] if a <= b), b) for b in found[-1] if b >= found[0][0])
        in_a_warp = len({party.thread // WARP_SIZE for party in own}) == 1
        orders = (k.Barrier, k.WarpBarrier) if in_a_warp else k.Barrier
        racing = (
            (a, b) for a, b in pairs if not any(isinstance(x.stmt, orders) for x in self.steps[a:b])
        )
        steps = next(racing, (found[0][0], found[-1][0]))
        return [(step, party.thread) for step, party in zip(steps, own, strict=False)]

    def _steps_of(self, party: Party) -> list[int]:
        def is_it(touch: Touch) -> bool:
            is_there = (touch.threads == party.thread) & (touch.elements == party.element)
            return touch.name == party.buffer and bool(is_there.any())

        return [
            number
            for number, step in enumerate(self.steps)
            if step.line == party.line
            and any(map(is_it, step.writes if party.writes else step.reads))
        ]

    @cached_property
    def _lost(self) -> Lost:
        return lost_elements(self.steps)

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self.steps)

    def _space(self, name: str) -> str:
        if name not in self.names:
            hint = unknown("name", name, self.names).cause
            raise Error(f"{hint} A trace has what one block of one launch writes, at one stage.")
        return self.names[name]

    def _number(self, step: int) -> int:
        return position_in("The trace", (len(self.steps),), step)

    def _touches(self, name: str) -> list[Touch]:
        return [touch for touches in self._writes[name].values() for touch in touches]

    def _shape(self, name: str) -> tuple[int, ...]:
        shapes = {touch.shape for touch in self._touches(name)}
        if len({shape[1:] for shape in shapes}) > 1:
            raise Error(f"Arrays of different shapes are called {name}. Give each its own name.")
        return max(shapes)

    def _blank(self, name: str, *more: int) -> Masked:
        shape = (*more, *self._shape(name))
        check_size(f"The size of the history of {name}", math.prod(shape))
        dtype = np.result_type(*{touch.values.dtype for touch in self._touches(name)})
        return np.ma.MaskedArray(np.zeros(shape, dtype), mask=True)

    def _replay(self, name: str, last: int) -> Iterator[Masked]:
        """Yield one array at the start, and again after each step that writes it."""
        state = self._blank(name)
        flat = state.reshape(-1)
        if name in self._initial:
            flat[:] = self._initial[name]
        yield state
        writes = self._writes[name]
        for number in sorted(n for n in {*writes, *self._lost} if n <= last):
            for owner, elements in self._lost.get(number, ()):
                if owner.name == name:
                    flat[elements] = np.ma.masked
            if number in writes:
                for touch in writes[number]:
                    flat[touch.elements] = touch.values
                yield state


def position_in(what: str, shape: tuple[int, ...], index: Any) -> int:
    """An element's row-major position. As in NumPy, a negative index counts from the end."""
    parts = tuple(index) if isinstance(index, tuple | list) else (index,)
    fits = len(parts) == len(shape) and all(
        isinstance(i, int | np.integer) and -n <= i < n for i, n in zip(parts, shape, strict=True)
    )
    if not fits:
        raise Error(f"{what} has the shape {shape}, and {index!r} is no index into that.")
    return int(np.ravel_multi_index(parts, shape, "wrap")) if shape else 0
