"""Runs contenders on cases: who takes part, what the right answer is, and a row for each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from kernel_lab import runtime
from kernel_lab.bench import contenders
from kernel_lab.bench.contenders import Contender
from kernel_lab.driver.answers import Answer, Reference, as_answer
from kernel_lab.driver.compile import compile, compile_call, unwrapped
from kernel_lab.driver.jit import Jit
from kernel_lab.driver.nests import is_nest
from kernel_lab.driver.outcomes import (
    baselines,
    copies,
    device_of,
    is_array,
    numpy_function,
    with_numpy,
    written_by,
)
from kernel_lab.driver.program import Program
from kernel_lab.driver.translation import parameters_of
from kernel_lab.errors import Error, first_line
from kernel_lab.frontend.specs import spec
from kernel_lab.frontend.tiles.kernel import Kernel
from kernel_lab.ir import Module, dtypes
from kernel_lab.passes.context import BASELINES
from kernel_lab.records import Device, Machine, Role, Row, with_notes
from kernel_lab.support.formatting import counted, name_of
from kernel_lab.support.trees import leaves_of, map_leaves
from kernel_lab.target import VECTOR_BYTES

T = TypeVar("T")
OURS = "kernel_lab"
# Up to this many elements, the simulator counts every contender within a few seconds.
QUICK_TO_COUNT = 1 << 18
_GIVEN = "The answer was in the arguments already"


@dataclass(frozen=True)
class Case:
    name: str
    args: Sequence[Any]
    size: int | None = None
    expected: Any = None
    exact: bool = False
    """Whether the data leave no room for rounding."""


@dataclass
class Benchmark:
    """Collects the rows of one or more cases."""

    options: Mapping[str, Any]
    count: bool | None
    copy: bool
    rows: list[Row] = field(default_factory=list)
    keywords: tuple[str, ...] = ()
    """The names of a case's last arguments, which are passed by keyword."""

    def compiled(self, fn: Any, *args: Any, **options: Any) -> Program:
        """Unlike `compile` this settles for a software adapter, since it does give timings."""
        fn, options = unwrapped(fn, {**options, **self.options})
        if options.get("target") is None and (found := runtime.best_device()):
            options["target"] = found.kind
        return self._compile(fn, *args, **options)

    def _compile(self, fn: Any, /, *args: Any, **options: Any) -> Program:
        count = len(args) - len(self.keywords)
        named = dict(zip(self.keywords, args[count:], strict=True))
        return compile_call(fn, args[:count], named, options)

    def _by_keyword(
        self, fn: Callable[..., T], names: Container[str] | None = None
    ) -> Callable[..., T]:
        """`fn`, as a function of a case's arguments. With `names`, it gets only those keywords."""

        def call(*args: Any, **options: Any) -> T:
            count = len(args) - len(self.keywords)
            named = zip(self.keywords, args[count:], strict=True)
            wanted = {key: value for key, value in named if names is None or key in names}
            return fn(*args[:count], **wanted, **options)

        return call if self.keywords else fn

    def lineup(self, fn: Any, args: Sequence[Any]) -> list[Contender]:
        """A function and the baselines that apply to it, or else the contenders that were given."""
        if isinstance(fn, Program | Mapping):
            return self._variants(fn if isinstance(fn, Mapping) else {OURS: fn})
        ours = self.compiled(fn, *args)
        made = [Contender(OURS, "kernel", lambda *_: ours)]
        plain = functools.partial(self._compile, unwrapped(fn, {})[0], target=ours.target)
        for name, options in baselines(ours).items():
            made.append(Contender(name, "baseline", functools.partial(plain, **options)))
        return made

    def _variants(self, named: Mapping[Any, Any]) -> list[Contender]:
        if not named:
            raise Error("There is nothing to compare: the dict of contenders is empty.")
        if self.options and not any(isinstance(v, Kernel | Module) for v in named.values()):
            raise Error(
                f"{next(iter(self.options))}= is neither an option of compare, nor of use to "
                "contenders that are compiled already. Give each its options in kl.compile."
            )
        return [self._variant(name, contender) for name, contender in named.items()]

    def _variant(self, name: object, contender: Any) -> Contender:
        role: Role = "baseline" if name in BASELINES else "kernel"
        if isinstance(contender, Jit):
            return Contender(str(name), role, self._by_keyword(contender.program))
        if isinstance(contender, Kernel | Module):
            return Contender(str(name), role, functools.partial(self.compiled, contender))
        if callable(contender):
            ready = contender if isinstance(contender, Program) else self._by_keyword(contender)
            return Contender(str(name), role, lambda *_: ready)
        raise Error(
            f"Contender {name!r} is of type {type(contender).__name__}. Give a compiled program, "
            "a tile kernel or a callable."
        )

    def run(self, case: Case, entries: Sequence[Contender]) -> Answer:
        """Add a row for each entry, and give the answer of the first that ran."""
        built = [_attempt(_built, entry, case.args) for entry in entries]
        programs = [contender for contender in built if isinstance(contender, Program)]
        first, answer = _first_answer(built, case.args)
        if callable(case.expected):
            names = [parameter.name for parameter in parameters_of(case.expected)]
            case = replace(case, expected=self._by_keyword(case.expected, names))
        reference = _reference(case, programs, answer)

        arrays, floor = _arrays_of(first, case.args, answer), floor_of(first, case.args, answer)
        is_small = max((x.size for x in arrays), default=0) <= QUICK_TO_COUNT
        count = is_small if self.count is None else self.count
        blank = Row(
            case.name, described(case.args, self.keywords), "copy", "copy", floor, size=case.size
        )
        start = len(self.rows)
        for entry, contender in zip(entries, built, strict=True):
            row = replace(blank, contender=entry.name, role=entry.role)
            known = answer if contender is first else None
            self.rows.append(_judged(row, contender, case.args, reference, count, known))
        self.rows[start:] = judged_together(self.rows[start:])
        if self.copy and floor and programs and device_of(programs[0]):
            dtype = dtypes.name_of(max(arrays, key=lambda x: x.nbytes).dtype)
            self.rows.append(_ceiling(blank, dtype, programs[0].target))
        return answer


def machine_of(rows: Sequence[Row]) -> Machine:
    """This machine, with the first device that one of the rows was timed on."""
    present = {device.name: Device.of(device) for device in runtime.devices()}
    return Machine.here(next((present[row.device] for row in rows if row.device in present), None))


def judged_together(rows: Sequence[Row]) -> list[Row]:
    """Among rows with one answer, mark as wrong any that writes fewer elements than another."""
    least = min((row.unwritten for row in rows if row.status == "ok"), default=0)

    def judged(row: Row) -> Row:
        if row.status != "ok" or row.unwritten == least:
            return row
        note = f"it leaves out {counted(row.unwritten - least, 'element')}. {_GIVEN}"
        return replace(row, status="wrong", note=note, median=None, spread=None, dram_bytes=None)

    return list(map(judged, rows))


def _arrays_of(contender: Any, args: Sequence[Any], answer: Answer) -> list[Any]:
    """The arrays that a contender reads, and the arrays that it writes."""
    is_a_tile_kernel = isinstance(contender, Program) and not numpy_function(contender)
    written = written_by(contender, args) if is_a_tile_kernel else []
    given = filter(is_array, leaves_of(args))
    return [*(x for x in given if not any(x is w for w in written)), *answer]


def floor_of(contender: Any, args: Sequence[Any], answer: Answer) -> int:
    spared = contenders.out_of_reach(contender, args) if isinstance(contender, Program) else 0
    return max(int(sum(x.nbytes for x in _arrays_of(contender, args, answer))) - spared, 0)


def _built(entry: Contender, args: Sequence[Any]) -> Any:
    """For a program, the specialization that will run, which may have a strategy of its own."""
    contender = entry.build(*args)
    specs = map_leaves(args, lambda x: spec(x.shape, x.dtype) if isinstance(x, np.ndarray) else x)
    return contender.specialize(*specs) if isinstance(contender, Program) and args else contender


def _attempt(act: Callable[..., T], *args: Any) -> T | Error:
    """One contender's refusal should not stop the others."""
    try:
        return act(*args)
    except Error as error:
        return error


def _first_answer(built: Sequence[Any], args: Sequence[Any]) -> tuple[Any, Answer]:
    refusals = []
    for contender in built:
        is_refusal = isinstance(contender, Error)
        answer = contender if is_refusal else _attempt(contenders.answer_of, contender, args)
        if not isinstance(answer, Error):
            return contender, answer
        refusals.append(answer)
    raise refusals[0]


def _judged(
    row: Row,
    contender: Any,
    args: Sequence[Any],
    reference: Reference,
    count: bool = False,
    answer: Answer | None = None,
) -> Row:
    """Check the answer, and measure only if it is right."""
    try:
        if isinstance(contender, Error):
            raise contender
        race, caveat = "", ""
        if isinstance(contender, Program):
            row = replace(row, program=contender, target=contender.target)
            race, caveat = contenders.race_in(contender, args)
        answer = answer or contenders.answer_of(contender, args)
        if objection := race or reference.objection(answer):
            return replace(row, status="wrong", note=objection)
        if isinstance(contender, Program):
            left, size = contenders.unwritten(contender, args, answer)
            if left and left == size:
                return replace(row, status="wrong", note=f"it writes nothing. {_GIVEN}")
            row = replace(row, unwritten=left)
        row = contenders.measure(row, contender, args, count)
        return with_notes(row, caveat, reference.caveat)
    except Error as error:
        return replace(row, status="refused", note=first_line(error))


def _ceiling(row: Row, dtype: str, target: str) -> Row:
    """A copy of as many bytes as the floor: ours, or the CUDA driver's if that is faster."""
    vectors = math.ceil(row.floor_bytes / (2 * VECTOR_BYTES))
    x = random_array((vectors * VECTOR_BYTES // dtypes.itemsize(dtype),), dtype)
    prog = _attempt(functools.partial(compile, target=target), lambda x: x.copy(), x)
    rows = [_judged(row, prog, [x], Reference(lambda: x, [], exact=True))]
    gpu = runtime.cuda.find() if target.startswith("cuda") else None
    if gpu and not isinstance(timed := _attempt(gpu.time_copy, x.nbytes), Error):
        rows.append(contenders.with_timing(replace(row, note="the driver's memcpy"), timed))
    # A wrong copy of ours must show, however fast the driver's is.
    return min(rows, key=lambda row: row.median or 0)


def _reference(case: Case, programs: Sequence[Program], first_answer: Answer) -> Reference:
    if callable(case.expected):
        return Reference(case.expected, case.args, case.exact)
    if case.expected is not None:
        return Reference(lambda *_: case.expected, case.args, case.exact)
    for prog in programs:
        if numpy_function(prog):
            return Reference(functools.partial(with_numpy, prog), case.args, case.exact)
    # A tile kernel means what its input stage does in the simulator.
    wanted = as_answer(_as_written(programs[0], case.args)) if programs else first_answer
    return Reference(lambda *_: wanted, case.args, case.exact)


def _as_written(prog: Program, args: Sequence[Any]) -> list[Any]:
    given = copies(args)
    prog.stages[0].run(*given)
    return written_by(prog, given)


def described(args: Sequence[Any], keywords: Sequence[str] = ()) -> str:
    prefixes = [""] * (len(args) - len(keywords)) + [f"{key}=" for key in keywords]
    return ", ".join(map(str.__add__, prefixes, map(_described, args)))


def _described(arg: Any) -> str:
    if is_nest(arg):
        return f"{type(arg).__name__} of {counted(sum(map(is_array, leaves_of(arg))), 'array')}"
    return f"{arg.dtype.name}{list(arg.shape)}" if is_array(arg) else name_of(arg)


def random_array(shape: tuple[int, ...], dtype: str, seed: int = 0) -> dtypes.Array:
    rng = np.random.default_rng(seed)
    values = rng.random(shape, "float32") if dtype in dtypes.FLOATS else rng.integers(0, 4, shape)
    return np.asarray(values).astype(dtypes.NUMPY[dtype], copy=False)
