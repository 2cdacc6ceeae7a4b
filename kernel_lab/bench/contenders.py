"""Programs and callables alike: how to get an answer from one, and how to time or count it."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernel_lab import runtime, simulator
from kernel_lab.analysis.reach import bytes_out_of_reach
from kernel_lab.driver import answers, outcomes
from kernel_lab.driver.answers import Answer
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.outcomes import copies, device_of, is_array, numpy_function
from kernel_lab.driver.program import Program, compilation_of, refuse_simulation
from kernel_lab.driver.sample_inputs import example_arguments
from kernel_lab.errors import Error, first_line
from kernel_lab.ir import Module
from kernel_lab.ir.accesses import all_accesses
from kernel_lab.ir.dtypes import Array
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.records import Role, Row, with_notes
from kernel_lab.runtime import timing
from kernel_lab.runtime.dlpack import is_on_gpu, to_host
from kernel_lab.support.scopes import setting
from kernel_lab.support.trees import leaves_of, map_leaves
from kernel_lab.views.subject import strategies_of

HOST = "the host, by the wall clock"
SECONDS_FOR_RACES = 2.0


@dataclass(frozen=True)
class Contender:
    name: str
    role: Role
    build: Callable[..., Program | Callable[..., Any]]
    """Makes the contender for the given arguments, or refuses them."""


def answer_of(contender: Program | Callable[..., Any], args: Sequence[Any]) -> Answer:
    """What a contender returns, or else what it writes into copies of its arguments."""
    if isinstance(contender, Program):
        return outcomes.answer_of(contender, args)
    return _call(contender, args)[0]


def _bound(prog: Program, args: Sequence[Any]) -> Call:
    compiled = compilation_of(prog)
    call = compiled.translation.signature.bind(args or example_arguments(compiled.translation))
    call.arrays.update(compiled.captured)
    return call


def out_of_reach(prog: Program, args: Sequence[Any]) -> int:
    compiled, scalars = compilation_of(prog), _bound(prog, args).scalars
    return bytes_out_of_reach(compiled.module, scalars, compiled.target, compiled.captured)


def race_in(prog: Program, args: Sequence[Any]) -> tuple[str, str]:
    """A race, which may well give the right answer, and a remark if the search was cut short.

    What the default passes make of a NumPy function has none.
    """
    compiled = compilation_of(prog)
    if numpy_function(prog) and compiled.pipeline == Pipeline.default():
        return "", ""
    call = _bound(prog, args)
    about = compiled.module, call.on_host(), call.scalars, compiled.target
    races, share = simulator.find_races(*about, SECONDS_FOR_RACES)
    if races:
        return f"{races[0].message.splitlines()[0]}. prog.check explains it", ""
    return "", f"only {share:.0%} of the run was searched for races" if share < 1 else ""


def unwritten(prog: Program, args: Sequence[Any], answer: Answer) -> tuple[int, int]:
    """How many elements of its outputs a tile kernel leaves as they were, and how many they have.

    It runs again on outputs in which every bit is wrong, since they may have held the answer.
    """
    if not isinstance(module := compilation_of(prog).translation.ir, Module):
        return 0, 0
    read = {it.buffer for it in all_accesses(module.body) if not it.writes or it.atomic}
    params, given = [param for param in module.arrays if param.role != "In"], copies(args)
    outputs = zip(params, outcomes.written_by(prog, given), answer, strict=False)
    pairs = [(out, right) for param, out, right in outputs if param.buffer not in read]
    spoilt = [(out, _inverted(right)) for out, right in pairs]
    for out, wrong in spoilt:
        out[...] = runtime.array_module(out).asarray(wrong)
    if spoilt:
        prog.run(*given, on=device.kind if (device := device_of(prog)) else "sim")
    left = sum(int((_bits(to_host(out)) == _bits(wrong)).sum()) for out, wrong in spoilt)
    return left, sum(wrong.size for _, wrong in spoilt)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _inverted(values: Array) -> Array:
    return np.asarray(~values if values.dtype == bool else (~_bits(values)).view(values.dtype))


def measure(
    row: Row, contender: Program | Callable[..., Any], args: Sequence[Any], count: bool
) -> Row:
    """`row`, filled in. With no device for it, a program is counted whatever `count` says."""
    if not isinstance(contender, Program):
        return _measure_callable(row, contender, args)
    if row.role == "kernel":
        row = replace(row, note=strategies_of(contender.stages))
    device = device_of(contender)
    if device:
        row = with_timing(row, contender.time(*args))
    if count or not device:
        profile = contender.profile(*args)
        row = replace(row, dram_bytes=int(profile.dram_bytes), launches=int(profile.launches))
        row = replace(row, memsets=profile.memsets)
    return row


def with_timing(row: Row, timed: timing.Timing) -> Row:
    once = "timed once, as it is slow" if 2 * timed.median > timing.MAX_SECONDS else ""
    row = with_notes(row, once, timed.caveat if isinstance(timed, timing.HostTiming) else "")
    return replace(row, device=timed.device, median=timed.median, spread=timed.spread)


def _measure_callable(row: Row, fn: Callable[..., Any], args: Sequence[Any]) -> Row:
    _, given, on_gpu = _call(fn, args)
    if on_gpu:
        if not (gpu := runtime.cuda.find()):
            raise Error(f"Only CuPy can time work on the GPU. {runtime.cuda.why_missing()}")
        timed = gpu.time(lambda: functools.partial(fn, *copies(given)), row.floor_bytes)
        return with_timing(row, timed)
    timed = timing.measure(functools.partial(_host_seconds, lambda: fn(*given)), HOST)
    return with_timing(replace(row, note=f"on {HOST}"), timed)


# The simulator's time says nothing of a kernel, and a callable could hide it.
@setting(refuse_simulation, True)
def _call(fn: Callable[..., Any], args: Sequence[Any]) -> tuple[Answer, list[Any], bool]:
    """The answer, the arguments as `fn` took them, and whether it ran on an NVIDIA GPU."""
    given = copies(args)
    try:
        try:
            result = fn(*given)
        except TypeError:
            if not any(device.kind == "cuda" for device in runtime.devices()):
                raise
            import cupy  # CuPy's and PyTorch's functions take only device arrays.

            given = list(map_leaves(args, lambda x: cupy.array(x) if is_array(x) else x))
            result = fn(*given)
    except Exception as error:
        raise Error(f"{type(error).__name__}: {first_line(error)}") from error
    if result is None:
        pairs = zip(leaves_of(given), leaves_of(args), strict=True)
        result = [new for new, old in pairs if _has_changed(new, old)]
    return answers.as_answer(result), given, any(map(is_on_gpu, answers.listed(result)))


def _has_changed(new: Any, old: Any) -> bool:
    return is_array(new) and to_host(new).tobytes() != to_host(old).tobytes()


def _host_seconds(call: Callable[[], object], repeats: int) -> list[float]:
    with np.errstate(all="ignore"):  # One that works in place may overflow as it is repeated.
        return timeit.repeat(call, number=1, repeat=repeats)
