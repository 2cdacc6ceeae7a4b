"""`diff`: two programs, stage by stage."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from os import PathLike
from typing import Any, NamedTuple

from kernel_lab import views
from kernel_lab.driver.configs import changes
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import Stage
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir.kernel import Module
from kernel_lab.support.formatting import columns
from kernel_lab.views import counts
from kernel_lab.views.inputs import Inputs
from kernel_lab.views.subject import changed_lines, choices_of, for_call, title_of

SIDES = ("a", "b")


@at_the_users_line
def diff(a: Program, b: Program, *args: Any) -> Difference:
    """Two programs side by side, stage by stage, with their profiles.

    With `args`, they are the programs that run for those arguments, and are counted on them.
    """
    return Difference(for_call(a, args), for_call(b, args), args)


class Pair(NamedTuple):
    """Both programs at one pass. One that lacks the pass is as its previous pass left it."""

    name: str
    a: Stage
    b: Stage
    only_in: str = ""

    @property
    def differs(self) -> bool:
        return self.a.text != self.b.text

    @property
    def notes(self) -> list[str]:
        """What the pass said, marked with a side unless it said the same of both."""
        a = [] if self.only_in == "b" else self.a.notes
        b = [] if self.only_in == "a" else self.b.notes
        own = [f"a: {note}" for note in a if note not in b]
        own += [f"b: {note}" for note in b if note not in a]
        return own + [note for note in a if note in b]


class Difference:
    """Two programs compared. In a notebook it shows as a stepper, and it prints as two tables."""

    def __init__(self, a: Program, b: Program, args: Sequence[Any] = ()) -> None:
        self.a, self.b = a, b
        self.stages = list(_aligned(list(a.stages), list(b.stages)))
        self._inputs = Inputs.of(a, args), Inputs.of(b, args)
        self._totals: dict[int, dict[str, str]] = {}
        """The figures by their labels, for each IR. An idle pass hands on the same IR object."""

    def profiles(self, position: int, limit: int) -> tuple[str, list[list[str]]]:
        """A caption, and for each figure its label and both values. Graph IR has no accesses."""
        pair = self.stages[position]
        if not (isinstance(pair.a.ir, Module) and isinstance(pair.b.ir, Module)):
            pair = self.stages[-1]
        sides = list(zip((self.a, self.b), (pair.a, pair.b), self._inputs, strict=True))
        for program, stage, inputs in sides:
            if id(stage.ir) not in self._totals:
                totals = counts.totals(counts.profile_of(program, stage, inputs, limit))
                self._totals[id(stage.ir)] = {label: value for label, value, _ in totals}
        first, second = self._totals[id(pair.a.ir)], self._totals[id(pair.b.ir)]
        on_a, on_b = (f"{it.source}.{counts.at_sizes(program, it)}" for program, _, it in sides)
        data = f"on {on_a}" if on_a == on_b else f"a on {on_a} b on {on_b}"
        caption = f"Counted after {pair.name} by the simulator, not timed, {data}"
        return caption, [[it, first.get(it, "-"), second.get(it, "-")] for it in first | second]

    def traits(self, program: Program) -> list[str]:
        """A program's options, and the constants, arguments and knobs in which it differs."""
        other = self.b if program is self.a else self.a
        own, others = _constants(program), _constants(other)
        differing = [name for name in own if name in others and own[name] != others[name]]
        traits = [*choices_of(program), *(f"{name}={own[name]}" for name in differing)]
        # A config that was given whole has too many knobs for `choices_of` to list.
        is_whole = any(compilation_of(it).options.config == it.config for it in (self.a, self.b))
        if is_whole and (knobs := changes(program.config, other.config)):
            traits.append(knobs)
        return traits

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write the stepper as one file that works offline."""
        views.save_html(self, path)

    def outline(self) -> str:
        """Where the two differ. Unlike the profiles, this needs no simulation."""
        stages = [
            [
                pair.name,
                changed_lines(pair.a, pair.b) if pair.differs else "the same",
                pair.only_in and f"only in {pair.only_in}",
            ]
            for pair in self.stages
        ]
        a, b = (", ".join([title_of(it), *self.traits(it)]) for it in (self.a, self.b))
        return "\n".join([f"a: {a}", f"b: {b}", "", "Lines from a to b:", *columns(stages, "<>>")])

    def __repr__(self) -> str:
        lines = [self.outline()]
        try:
            caption, figures = self.profiles(-1, counts.MAX_ELEMENTS_UNASKED)
        except Error as error:
            return "\n".join([*lines, "", f"Not counted. {error.cause}"])
        return "\n".join([*lines, "", caption, *columns([["", *SIDES], *figures], "<>>")])

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return views.show(self)._repr_mimebundle_(**options)


def _constants(program: Program) -> dict[str, str]:
    translation = compilation_of(program).translation
    specs = {name: it for name, it in translation.given.items() if isinstance(it, Spec)}
    texts = {name: f"{it.dtype}{list(it.shape)}" for name, it in specs.items()}
    return texts | {k: getattr(v, "__name__", repr(v)) for k, v in translation.numbers.items()}


def _aligned(a: Sequence[Stage], b: Sequence[Stage]) -> Iterator[Pair]:
    """Both lists start with the input, so there is always a previous stage to stand in."""
    matcher = difflib.SequenceMatcher(None, [x.name for x in a], [y.name for y in b])
    for kind, start_a, end_a, start_b, end_b in matcher.get_opcodes():
        ours, theirs = a[start_a:end_a], b[start_b:end_b]
        if kind == "equal":
            yield from (Pair(x.name, x, y) for x, y in zip(ours, theirs, strict=True))
        else:
            yield from (Pair(x.name, x, b[start_b - 1], "a") for x in ours)
            yield from (Pair(y.name, a[end_a - 1], y, "b") for y in theirs)
