"""`compile`, `jit`, and the programs that they make."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from kernel_lab import codegen, facts, runtime, simulator, views
from kernel_lab.arguments import Call, describe, is_constant
from kernel_lab.errors import Error
from kernel_lab.examples import example_arguments, example_scalars
from kernel_lab.frontend.closures import Surroundings
from kernel_lab.frontend.source import Listing, callers_line
from kernel_lab.frontend.specs import Spec
from kernel_lab.frontend.tracing.tracer import Tracer
from kernel_lab.ir.expr import Const
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.passes import pipeline as passes
from kernel_lab.passes.context import Options
from kernel_lab.stage import PassError, Stages, simulate
from kernel_lab.target import Target
from kernel_lab.translation import Callee, Translation, results_of, translate

__all__ = ["Jit", "PassError", "Program", "compile", "jit", "refuse_simulation"]

refuse_simulation = ContextVar("refuse_simulation", default=False)
"""Set while a callable is timed, so that the simulator's time cannot pass for a kernel's."""


def at_the_users_line(method: Callable[..., Any]) -> Any:
    """A refusal that is about no line of the program is about the line that called."""

    @functools.wraps(method)
    def located(*args: Any, **named: Any) -> Any:
        try:
            return method(*args, **named)
        except Error as error:
            error.origin = error.origin if error.origin and error.origin.file else callers_line()
            raise

    return located


class Program:
    """One run of the pipeline, under stated facts. In a notebook it shows as the stepper."""

    def __init__(
        self,
        translation: Translation,
        target: Target,
        pipeline: passes.Pipeline,
        options: Options,
        assumed: facts.Facts | None = None,
    ) -> None:
        self._translation, self._target = translation, target
        self._pipeline, self._options = pipeline, options
        self._facts = assumed or facts.general_facts(translation.ir)
        ir = facts.under(translation.ir, self._facts)
        ir = replace(ir, target=target.name) if isinstance(ir, Module) else ir
        self.stages = Stages(passes.run(pipeline, ir, target, options), translation, target)
        if not isinstance(module := self.stages[-1].ir, Module):
            raise Error("The pipeline ends in graph IR. It needs lower_to_loops.")
        self._module = module
        self._emitted = codegen.emit(module, target)
        self._report: simulator.Report | None = None
        self._siblings: dict[object, Program] = {}
        self._by_call: dict[object, Program] = {}
        self._loaded: dict[runtime.Device, runtime.Executable] = {}

    @property
    def name(self) -> str:
        return self._module.name

    @property
    def target(self) -> str:
        return self._target.name

    @property
    def source(self) -> str:
        """The emitted CUDA C++ or WGSL."""
        return self._emitted.text

    def __repr__(self) -> str:
        return f"<program {self.name} for {self.target}, in {len(self.stages)} stages>"

    def __str__(self) -> str:
        return views.summary(self)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return views.show(self)._repr_mimebundle_(**options)

    # Running

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run on the target's device, or in the simulator if there is none."""
        return self.run(*self._translation.callee.in_order(args, named))

    @at_the_users_line
    def run(self, *args: Any, on: str | None = None) -> Any:
        """`on` is "cuda", "webgpu" or "sim". A tile kernel writes into its arguments."""
        program, call = self._serving(args)
        if on is None and (device := runtime.default_device(self._target)) is None:
            _announce_simulator(self._target.kind)
        elif on is not None:
            device = None if on == "sim" else self._device(on)
        if device is None:
            if refuse_simulation.get():
                raise Error("This runs in the simulator, whose time says nothing of a kernel's.")
            return simulate(program._module, call, program._translation, self._target)
        arrays, results = program._buffers(call, device)
        program._load(device).run(arrays, call.scalars)
        return program._translation.deliver(call, results)

    @at_the_users_line
    def time(self, *args: Any) -> runtime.Timing:
        """Warm time on the device, without transfers."""
        device = self._device(self._target.kind)
        program, call = self._serving(args or self._example_arguments())
        copies = {name: call.arrays[name].copy() for name in call.written}
        arrays, _ = program._buffers(call._replace(arrays=call.arrays | copies), device)
        return program._load(device).time(arrays, call.scalars)

    def _device(self, kind: str) -> runtime.Device:
        if kind in ("cuda", "webgpu") and kind != self._target.kind:
            raise Error(f"This was compiled for {self.target}. Compile it with target={kind!r}.")
        return runtime.require_device(kind)

    def _load(self, device: runtime.Device) -> runtime.Executable:
        if device not in self._loaded:
            self._loaded[device] = device.load(self._module, self._target)
        return self._loaded[device]

    def _buffers(self, call: Call, device: runtime.Device) -> tuple[dict[str, Any], dict[str, Any]]:
        """All arrays of a run, and those that it writes. Results stay where the arguments are."""
        if device.kind != "cuda":
            call = call._replace(arrays=call.on_host())
        on_device = (array for array in call.arrays.values() if type(array) is not np.ndarray)
        results = results_of(self._module, call, runtime.array_module(next(on_device, None)))
        return call.arrays | results, results

    def _serving(self, args: Sequence[Any]) -> tuple[Program, Call]:
        """This program, or the sibling that is compiled under the facts of this call."""
        call, ir = self._translation.signature.bind(args), self._translation.ir
        key = *(array.shape for array in call.arrays.values()), call.unaligned
        if key not in self._by_call:
            is_empty = any(call.scalars[symbol.name] == 0 for symbol in ir.symbols)
            if isinstance(ir, Graph) and (is_empty or not facts.hold(ir, call.scalars)):
                self._by_call[key] = self._with_static_shapes(call)
            else:
                self._by_call[key] = self._under(facts.facts_of(ir, call.scalars, call.unaligned))
        program = self._by_call[key]
        return (
            (program, call) if program._translation is self._translation else program._serving(args)
        )

    def _under(self, assumed: facts.Facts) -> Program:
        if assumed == self._facts:
            return self
        if assumed not in self._siblings:
            how = self._target, self._pipeline, self._options, assumed
            self._siblings[assumed] = Program(self._translation, *how)
        return self._siblings[assumed]

    def _with_static_shapes(self, call: Call) -> Program:
        """Where slices clamp or axes are empty, NumPy's own rules must be traced again."""
        old = self._translation
        given = [
            replace(
                what, extents=tuple(map(Const, call.arrays[old.signature.slots[key].name].shape))
            )
            if isinstance(what, Spec)
            else what
            for key, what in old.given.items()
        ]
        return Program(translate(old.callee, given), self._target, self._pipeline, self._options)

    # Looking

    @at_the_users_line
    def check(self, *args: Any, expected: Any = None) -> simulator.Report:
        """Run every stage on copies of the arguments, and name the first that goes wrong."""
        program, call = self._serving(args or self._example_arguments())
        translation = program._translation
        is_traced = isinstance(translation.ir, Graph)
        self._report = simulator.check(
            [(stage.name, stage.ir) for stage in program.stages],
            call.on_host(),
            call.scalars,
            self._target,
            reference=functools.partial(translation.reference, call) if is_traced else None,
            expected=expected,
            fixed=tuple(translation.signature.captured),
        )
        return self._report

    @at_the_users_line
    def profile(self, *args: Any) -> simulator.Profile:
        """What the final kernels move, as counted by the simulator."""
        program, call = self._serving(args or self._example_arguments())
        return simulator.profile(program._module, call.on_host(), call.scalars, self._target)

    @at_the_users_line
    def resources(self) -> list[runtime.Resources]:
        """Each CUDA kernel's registers, spills, PTX and SASS, from NVRTC. It needs no GPU."""
        return list(self._resources)

    @functools.cached_property
    def _resources(self) -> list[runtime.Resources]:
        return runtime.resources(self._module, self._target)

    @at_the_users_line
    def domains(self, mode: str = "exact") -> Any:
        """The graph of iter domains after `schedule`: `exact`, `broadcast` or `loop`."""
        graphs = [stage for stage in self.stages if isinstance(stage.ir, Graph)]
        if not graphs:
            raise Error("A tile kernel has no iter domains. Only a NumPy function does.")
        return graphs[-1].domains(mode)

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write the stepper as one file that works offline."""
        views.save_html(self, path)

    # For the views and the benchmarks

    @property
    def _python(self) -> Listing | None:
        return self._translation.python

    @property
    def _reference(self) -> Callable[..., Any] | None:
        callee, keys = self._translation.callee, self._translation.given
        if not isinstance(self._translation.ir, Graph):
            return None
        return lambda *args: callee(dict(zip(keys, args, strict=True)))

    def _bind(self, args: Sequence[Any]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        call = self._translation.signature.bind(args)
        return call.on_host(), call.scalars

    def _example_arguments(self) -> list[Any]:
        return example_arguments(self._translation)

    def _example_scalars(self) -> dict[str, Any]:
        return example_scalars(self._translation)


@functools.cache
def _announce_simulator(kind: str) -> None:
    message = f"there is no {kind} device, so this runs in the simulator, which is slow."
    # A notebook paints the error stream red, and having no GPU is no error.
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    print(f"kernel_lab: {message} kl.devices() lists what else is here.", file=stream)


@at_the_users_line
def compile(fn: Any, /, *args: Any, **options: Any) -> Program:
    """Compile a NumPy function, a tile kernel or parsed IR, for arguments like these.

    `args` are example arrays, scalars or specs. The options:

    target         "cuda", "cuda:sm_75" and the like, or "webgpu". None needs a device.
    pipeline       a `kl.Pipeline`.
    scan           serial, rows, columns, lookback, two_pass, transpose or naive_transpose.
    tile           the positions along the scan in one tile.
    deterministic  whether results must repeat bit for bit.
    overhang       strided, guarded or peeled: the form of a forall's last partial round.
    schedule       a function that transforms the reference tensor's loops.
    fuse           False gives each operation a kernel of its own.
    """
    return _compile(fn.function if isinstance(fn, Jit) else fn, args, {}, options)


def _compile(
    fn: Any, args: Sequence[Any], named: Mapping[str, Any], options: Mapping[str, Any]
) -> Program:
    target, pipeline, chosen = _settings(options)
    translation = translate(Callee.of(fn, len(args), list(named)), (*args, *named.values()))
    ir = translation.ir
    if isinstance(ir, Graph):
        kinds = {tensor.dtype for tensor in ir.tensors}
    else:
        kinds, target = {p.buffer.dtype for p in ir.arrays}, target or ir.target or None
    return Program(translation, runtime.choose_target(target, kinds), pipeline, chosen)


def _settings(options: Mapping[str, Any]) -> tuple[str | None, passes.Pipeline, Options]:
    rest = dict(options)
    target, pipeline = rest.pop("target", None), rest.pop("pipeline", None)
    if not isinstance(pipeline, passes.Pipeline | None):
        raise Error("pipeline= takes a kl.Pipeline, such as kl.Pipeline.default().without(name).")
    return target, pipeline or passes.Pipeline.default(), Options.of(rest)


class Jit:
    """A function that is compiled once for each set of shapes, dtypes and constants."""

    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        _settings(options)
        self.function, self._options = function, options
        self._programs: dict[object, Program] = {}
        self._surroundings = Surroundings(function)

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if any(isinstance(value, Tracer) for value in (*args, *named.values())):
            return self.function(*args, **named)
        return self.program(*args, **named).run(*args, *named.values())

    @at_the_users_line
    def program(self, /, *args: Any, **named: Any) -> Program:
        """The program that a call with these arguments runs."""
        key = *map(_kind, args), *((name, _kind(value)) for name, value in named.items())
        if self._surroundings.have_changed:
            self._programs.clear()
        if key not in self._programs:
            self._programs[key] = _compile(self.function, args, named, self._options)
            # Taken after tracing, which may itself have changed something, such as a counter.
            self._surroundings = Surroundings(self.function)
        return self._programs[key]


def _kind(value: Any) -> object:
    if type(value) is np.ndarray:
        return value.shape, value.dtype
    if not is_constant(value):
        return type(value), describe(value, "an argument")
    # 1 and True are equal, but they trace differently.
    return repr(value), value if callable(value) else None


def jit(fn: Any = None, /, **options: Any) -> Any:
    """Compile on the first call with each set of shapes and dtypes, then run.

    Python floats are run-time values. Ints and bools are compile-time constants. It compiles again
    once a global or a helper that the function uses has been assigned anew.
    """
    return functools.partial(jit, **options) if fn is None else Jit(fn, options)
