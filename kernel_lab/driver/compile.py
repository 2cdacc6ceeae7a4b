"""`compile`: from what the user gives to a program."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernel_lab import runtime
from kernel_lab.driver import specialization
from kernel_lab.driver.compilation import Compilation
from kernel_lab.driver.examples import Examples
from kernel_lab.driver.keywords import read_options, split_keywords
from kernel_lab.driver.nests import is_stack
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.sample_inputs import made_up
from kernel_lab.driver.translation import Callee, Translation, translate
from kernel_lab.driver.tuning import SECONDS, Tuner, cached_winner
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.ir.graph import Graph
from kernel_lab.passes.context import GRAPH_OPTIONS, Options


class Wrapper:
    """A function with options of its own, as `jit` makes."""

    _function: Any
    _options: Mapping[str, Any]


def unwrapped(fn: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The function itself, and all options for it. Those that are given win over a wrapper's."""
    if isinstance(fn, Wrapper):
        return fn._function, {**fn._options, **options}
    return fn, dict(options)


@at_the_users_line
def compile(fn: Any, /, *args: Any, **options: Any) -> Program:
    """Compile a NumPy function, a tile kernel or parsed IR, for arguments like these.

    `args` are example arrays, scalars or specs. A keyword is an argument too, or one of:

    target         "cuda", "cuda:sm_75" and the like, or "webgpu". None needs a device.
    pipeline       a `kl.Pipeline`.
    scan           serial, rows, columns, lookback, two_pass, transpose or naive_transpose.
    tile           the positions along a scan or a sum in one tile, or else a block's elements.
    config         knobs for every kernel, as in {"threads": 128}, or for each, as in `prog.config`.
    tune           True uses the config that `kl.tune` found, and tunes first if it has none.
    deterministic  whether results must repeat bit for bit.
    overhang       strided, guarded or peeled: the form of a forall's last partial round.
    schedule       a function that transforms the reference tensor's loops.
    fuse           False gives each operation a kernel of its own.
    checks         "deferred" lets a call on device arrays return before its assertions have run.
    """
    function, inherited = unwrapped(fn, {})
    named, options = split_keywords(function, len(args), options)
    return compile_call(function, args, named, inherited | options)


def compile_call(
    fn: Any, args: Sequence[Any], named: Mapping[str, Any], options: Mapping[str, Any]
) -> Program:
    read_options(options)
    values = *args, *named.values()
    return with_examples(
        compile_translation(translate_call(fn, args, named), options, values), values
    )


def with_examples(program: Program, values: Sequence[Any]) -> Program:
    compiled = compilation_of(program)
    names = compiled.translation.given or compiled.translation.signature.slots
    values = compiled.translation.callee.flattened(values)
    compiled.examples = Examples(dict(zip(names, values, strict=False)))
    return program


def translate_call(fn: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Translation:
    """A list of like arrays is one array to a function that cannot take it as a list."""
    callee, values = Callee.of(fn, len(args), list(named)), (*args, *named.values())
    try:
        return translate(callee.taking(values), values)
    except Error:
        if any(map(is_stack, values)):
            with contextlib.suppress(Error):
                stacked = [np.asarray(x) if is_stack(x) else x for x in values]
                return translate(callee.taking(stacked), stacked)
        raise


def compile_translation(
    translation: Translation, options: Mapping[str, Any], values: Sequence[Any]
) -> Program:
    """`values` are arguments to tune on."""
    target, pipeline, chosen = read_options(options)
    ir = translation.ir
    if isinstance(ir, Graph):
        kinds = {tensor.dtype for tensor in ir.tensors}
    else:
        for name in (x for x in GRAPH_OPTIONS if getattr(chosen, x) != getattr(Options, x)):
            raise Error(
                f"{name}= is for NumPy functions. A tile kernel says itself what each block does."
            )
        kinds, target = {p.buffer.dtype for p in ir.arrays}, target or ir.target or None
    if chosen.tune and not target and (device := runtime.best_device()):
        target = device.kind
    described, assumed = runtime.choose_target(target, kinds), specialization.general(ir)
    program = Program(Compilation(translation, described, pipeline, chosen, assumed))
    return _tuned(program, values) if chosen.tune else program


def _tuned(default: Program, values: Sequence[Any]) -> Program:
    if winner := cached_winner(default):
        return winner
    given = made_up({f"Argument {n}": value for n, value in enumerate(values)})
    (tuner := Tuner(default, given)).search(SECONDS)
    return tuner.best.program
