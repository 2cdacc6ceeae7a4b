"""`compare`: a function against its baselines and a copy, or variants against each other."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kernel_lab.bench.benchmark import Benchmark, Case, machine_of, random_array
from kernel_lab.bench.results import Results
from kernel_lab.bench.sweep import Sweep
from kernel_lab.driver.compile import unwrapped
from kernel_lab.driver.keywords import is_argument
from kernel_lab.driver.nests import is_nest
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.errors import Error, unknown
from kernel_lab.frontend.specs import Spec
from kernel_lab.support.progress import bar
from kernel_lab.support.trees import leaves_of, map_leaves


def compare(
    what: Any,
    *args: Any,
    sizes: Iterable[int] | Mapping[str, Iterable[int]] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    expected: Any = None,
    count: bool | None = None,
    copy: bool | None = None,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Check each contender's answer, then time it on its device. With none, count its bytes.

    `what` is a function, which is compiled with `options` for the best device present and set
    against the transposing scans, or against `fuse=False` if it has no scan. Or it is a dict of
    names to programs, tile kernels or callables such as `cupy.cumsum`.

    `args` are arrays, scalars or specs. A spec is filled with random data, and `sizes` sweeps its
    named extents: `compare(fn, kl.spec(("n", 64), "float32"), sizes=[1024, 4096])`. For several
    names give a dict of lists of one length. As in `compile`, a keyword that is no option is an
    argument.

    `sweep` tries every combination of a function's constants and options, in place of the
    baselines: `sweep={"block": [64, 128], "overhang": ["guarded", "peeled"]}`.

    `expected` is the right answer, or a function that makes it from the arguments. The default is
    the NumPy function of the first program, or else the first contender's own answer.
    `count` also counts bytes where there is a device; by default only small cases are counted.
    `copy` adds a plain copy of as many bytes; by default a function gets one and a dict does not.

    An interrupt gives the rows that were finished.
    """
    named = {
        k: options.pop(k) for k, v in [*options.items()] if _is_argument(what, len(args), k, v)
    }
    args, copy = (*args, *named.values()), not isinstance(what, Mapping) if copy is None else copy
    benchmark = Benchmark(options, count, copy, keywords=tuple(named))
    cases = _cases(sizes, args)
    swept = None if sweep is None else Sweep(what, sweep, args[: len(args) - len(named)])
    names = [", ".join(f"{extent} = {size:,}" for extent, size in it.items()) for it in cases]
    labels = swept.labels if swept else [""]
    pending = [", ".join(filter(None, step)) for step in itertools.product(names, labels)]
    with progress_bar(len(pending), "compare", progress and len(pending) > 1) as show:

        def advance() -> None:
            show(pending.pop(0))

        try:
            for name, extents in zip(names, cases, strict=True):
                given, size = filled(args, extents), next(iter(extents.values()), None)
                case = Case(name or name_of(what), given, size, expected)
                if swept:
                    swept.run(benchmark, case, advance)
                else:
                    benchmark.run(case, benchmark.lineup(what, given))
                    advance()
        except KeyboardInterrupt:
            if not benchmark.rows:
                raise
    machine, extent = machine_of(benchmark.rows), next(iter(cases[0]), "")
    left = tuple(step or "the other contenders" for step in pending)
    return Results(machine, extent, tuple(benchmark.rows), pending=left, subject=name_of(what))


def _is_argument(what: Any, positional: int, name: str, value: Any) -> bool:
    """Whether some contender takes an argument under that keyword."""
    if isinstance(what, Mapping):
        return any(_is_argument(each, positional, name, value) for each in what.values())
    if isinstance(what, Program):
        return name in list(compilation_of(what).translation.signature.slots)[positional:]
    return is_argument(unwrapped(what, {})[0], positional, name, [value])


def name_of(what: Any) -> str:
    name = str(getattr(what, "__name__", None) or getattr(what, "name", ""))
    return name if name.isidentifier() else ""


def _cases(sizes: Any, args: Sequence[Any]) -> list[dict[str, int]]:
    """For each step of the sweep, the value of each named extent."""
    extents = (extent for arg in leaves_of(args) if isinstance(arg, Spec) for extent in arg.shape)
    names = list(dict.fromkeys(extent for extent in extents if isinstance(extent, str)))
    if sizes is None and not names:
        return [{}]
    if not names:
        raise Error("sizes= sweeps a named extent. Pass one, as in kl.spec(('n', 64), 'float32').")
    if not isinstance(sizes, Mapping):
        sizes = {} if sizes is None else {names[0]: sizes}
    if stray := [name for name in sizes if name not in names]:
        raise unknown("extent", stray[0], names)
    if missing := [name for name in names if name not in sizes]:
        example = ", ".join(f"{name!r}: [256, 4096]" for name in names)
        raise Error(f"Extent {missing[0]!r} has no size. Pass, say, sizes={{{example}}}.")
    with contextlib.suppress(TypeError, ValueError):
        steps = list(zip(*(map(operator.index, each) for each in sizes.values()), strict=True))
        if steps and min(map(min, steps)) >= 0:
            return [dict(zip(sizes, step, strict=True)) for step in dict.fromkeys(steps)]
    raise Error("sizes= needs a list of whole numbers for each extent, all of one length.")


def filled(args: Sequence[Any], extents: Mapping[str, int]) -> list[Any]:
    """Random arrays in place of specs."""
    seeds = itertools.count()

    def fill(arg: Any) -> Any:
        if not isinstance(arg, Spec):
            return arg
        shape = tuple(extents[n] if isinstance(n, str) else n for n in arg.shape)
        return random_array(shape, arg.dtype, next(seeds))

    arrays = (np.asarray(arg) if type(arg) is list and not is_nest(arg) else arg for arg in args)
    return [map_leaves(arg, fill) for arg in arrays]


@contextlib.contextmanager
def progress_bar(steps: int, label: str, shown: bool) -> Iterator[Callable[[str], None]]:
    """Gives a function to call after each step, with a word on what was done."""
    if not shown:
        yield lambda _: None
        return
    with bar(total=steps, desc=label, unit="case") as meter:

        def advance(done: str) -> None:
            meter.set_postfix_str(done, refresh=False)
            meter.update()

        yield advance
