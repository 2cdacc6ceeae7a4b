"""A compiled program: its stages and its siblings, and the ways to run and check it."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from typing import Any
from weakref import WeakSet

import numpy as np

from kernel_lab import codegen, runtime, simulator, views
from kernel_lab.analysis import work
from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Call, describe
from kernel_lab.driver.sample_inputs import example_arguments, example_scalars
from kernel_lab.driver.stage import Stages, simulate
from kernel_lab.driver.translation import Translation, results_of, translate
from kernel_lab.errors import Error
from kernel_lab.frontend.source import Listing, at_the_users_line
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.passes import pipeline as passes
from kernel_lab.passes.context import Options
from kernel_lab.target import Target

refuse_simulation = ContextVar("refuse_simulation", default=False)
"""Set while a callable is timed, so that the simulator's time cannot pass for a kernel's."""

_SIMULATE = "The simulator needs no device: pass on='sim'."
_COUNT = "Or compile for one of kl.devices(), or count bytes with prog.profile."


class Program:
    """One run of the pipeline, under stated facts. In a notebook it shows as the stepper."""

    def __init__(
        self,
        translation: Translation,
        target: Target,
        pipeline: passes.Pipeline,
        options: Options,
        assumed: specialization.Specialization | None = None,
    ) -> None:
        self._translation, self._target = translation, target
        self._pipeline, self._options = pipeline, options
        self._facts = assumed or specialization.general_facts(translation.ir)
        ir = specialization.under(translation.ir, self._facts)
        ir = replace(ir, target=target.name) if isinstance(ir, Module) else ir
        self.stages = Stages(passes.run(pipeline, ir, target, options), translation, target)
        if not isinstance(module := self.stages[-1].ir, Module):
            raise Error("The pipeline ends in graph IR. It needs lower_to_loops.")
        self._module = module
        self._emitted = codegen.emit(module, target)
        self._report: simulator.Report | None = None
        self._steppers: WeakSet[Any] = WeakSet()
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
        return self.run(*args, **named)

    @at_the_users_line
    def run(self, /, *args: Any, on: str | None = None, **named: Any) -> Any:
        """`on` is "cuda", "webgpu" or "sim". A tile kernel writes into its arguments."""
        program, call = self._serving(self._in_order(args, named))
        if on is None and (device := runtime.default_device(self._target)) is None:
            _announce_simulator(self._target.kind)
        elif on is not None:
            device = None if on == "sim" else self._device(on, _SIMULATE)
        if device is None:
            if refuse_simulation.get():
                raise Error("This runs in the simulator, whose time says nothing of a kernel's.")
            return simulate(program._module, call, program._translation, self._target)
        arrays, results = program._buffers(call, device)
        program._load(device).run(arrays, call.scalars)
        return program._translation.deliver(call, results)

    @at_the_users_line
    def time(self, /, *args: Any, **named: Any) -> runtime.Timing:
        """Warm time on the device, without transfers."""
        device = self._device(self._target.kind, _COUNT)
        program, call = self._serving(self._in_order(args, named) or self._example_arguments())
        copies = {name: call.arrays[name].copy() for name in call.written}
        arrays, _ = program._buffers(call._replace(arrays=call.arrays | copies), device)
        return program._load(device).time(arrays, call.scalars)

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        return self._translation.callee.in_order(args, named)

    def _device(self, kind: str, way_out: str) -> runtime.Device:
        if kind in ("cuda", "webgpu") and kind != self._target.kind:
            raise Error(f"This was compiled for {self.target}. Compile it with target={kind!r}.")
        return runtime.require_device(kind, way_out)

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
            if isinstance(ir, Graph) and (is_empty or not specialization.hold(ir, call.scalars)):
                self._by_call[key] = self._with_static_shapes(call)
            else:
                self._by_call[key] = self._under(
                    specialization.facts_of(ir, call.scalars, call.unaligned)
                )
        program = self._by_call[key]
        is_retraced = program._translation is not self._translation
        return program._serving(args) if is_retraced else (program, call)

    def _under(self, assumed: specialization.Specialization) -> Program:
        if assumed == self._facts:
            return self
        if assumed not in self._siblings:
            how = self._target, self._pipeline, self._options, assumed
            self._siblings[assumed] = Program(self._translation, *how)
        return self._siblings[assumed]

    def _with_static_shapes(self, call: Call) -> Program:
        """Where slices clamp or axes are empty, NumPy's own rules must be traced again."""
        old, slots = self._translation, self._translation.signature.slots
        given = [
            describe(call.arrays[slots[key].name], key) if isinstance(what, Spec) else what
            for key, what in old.given.items()
        ]
        return Program(translate(old.callee, given), self._target, self._pipeline, self._options)

    # Looking

    @at_the_users_line
    def check(self, /, *args: Any, expected: Any = None, **named: Any) -> simulator.Report:
        """Run every stage on copies of the arguments, and name the first that goes wrong."""
        given = self._in_order(args, named) or self._example_arguments()
        program, call = self._serving(given)
        translation = program._translation
        is_traced = isinstance(translation.ir, Graph)
        report = simulator.check(
            [(stage.name, stage.ir) for stage in program.stages],
            call.on_host(),
            call.scalars,
            self._target,
            reference=functools.partial(translation.reference, call) if is_traced else None,
            expected=expected(*copy.deepcopy(given)) if callable(expected) else expected,
            fixed=tuple(translation.signature.captured),
        )
        if is_traced and report.first_bad == "input" and translation.is_stale:
            raise Error(
                f"Something that {self.name} uses has changed since it was compiled, so the "
                "function is no longer this program's reference. Compile it again."
            )
        self._report = report
        for stepper in list(self._steppers):
            stepper.show_report(self)
        return report

    @at_the_users_line
    def profile(self, /, *args: Any, **named: Any) -> simulator.Profile:
        """What the final kernels move, as counted by the simulator."""
        program, call = self._serving(self._in_order(args, named) or self._example_arguments())
        work.check_simulated(program._translation.ir, call.scalars)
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
