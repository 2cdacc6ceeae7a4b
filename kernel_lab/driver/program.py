"""A compiled program: its stages and its specializations, and the ways to run and check it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from kernel_lab import runtime, simulator
from kernel_lab.analysis import work
from kernel_lab.driver import specialization
from kernel_lab.driver.arguments import Call
from kernel_lab.driver.compilation import Compilation
from kernel_lab.driver.configs import Configs, configs_of, steps_from
from kernel_lab.driver.export import Launch, as_cuda_file, launches_of
from kernel_lab.driver.repeats import Repeat, fingerprint
from kernel_lab.driver.sample_inputs import example_arguments, example_specs
from kernel_lab.driver.specialization import Specialization
from kernel_lab.driver.stage import Stage, kernel_stage, simulate
from kernel_lab.driver.translation import results_of, translate
from kernel_lab.errors import Error
from kernel_lab.frontend.source import at_the_users_line
from kernel_lab.frontend.specs import Spec
from kernel_lab.ir.expr import Const
from kernel_lab.ir.graph import Graph
from kernel_lab.runtime import dlpack
from kernel_lab.simulator.findings import Fault
from kernel_lab.support import display
from kernel_lab.support.cache import keep
from kernel_lab.support.files import write_text
from kernel_lab.support.notices import announce

refuse_simulation = ContextVar("refuse_simulation", default=False)
"""Set while a callable is timed, so that the simulator's time cannot pass for a kernel's."""

_SIMULATE = "The simulator needs no device: pass on='sim'."
_COUNT = "Or compile for one of kl.devices(), or count bytes with prog.profile."


class Program:
    """One run of the pipeline, under stated facts. In a notebook it shows as the stepper."""

    def __init__(
        self, compilation: Compilation, family: dict[Specialization, Program] | None = None
    ) -> None:
        self._compilation, self.stages = compilation, compilation.stages
        self._translation, self._target = compilation.translation, compilation.target
        self._module = compilation.module
        self._family = family or {}
        """The general program and its specializations, which all share this dict."""
        self._family[compilation.assumed] = self
        self._by_call: dict[object, Program] = {}
        self._repeats: dict[object, Repeat] = {}
        self._loaded: dict[runtime.Device, runtime.Executable] = {}
        self._captured: dict[runtime.Device, dict[str, Any]] = {}

    @property
    def name(self) -> str:
        return self._module.name

    @property
    def target(self) -> str:
        return self._target.name

    @property
    def source(self) -> str:
        """The emitted CUDA C++ or WGSL."""
        return self._compilation.emitted.text

    @property
    def config(self) -> Configs:
        """Each kernel's knobs, as `config=` takes them. A tile kernel has none."""
        return configs_of(self._compilation)

    @at_the_users_line
    def neighbours(self) -> list[Configs]:
        """The whole configs one step from this one. Each compiles, and to a source of its own."""
        found = {self.source: self.config}
        for step in steps_from(self._compilation):
            with suppress(Error):
                found.setdefault(
                    self._compilation.with_config(step.config).emitted.text, step.config
                )
        return list(found.values())[1:]

    def __repr__(self) -> str:
        return f"<program {self.name} for {self.target}, in {len(self.stages)} stages>"

    def __str__(self) -> str:
        return str(display.views.summary(self))

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return display.views.show(self)._repr_mimebundle_(**options)

    @at_the_users_line
    def specialize(self, /, *args: Any, **named: Any) -> Program:
        """The program that a call with these arrays or specs runs. It may be this one."""
        return self._serving(self._given_or_made_up(args, named), takes_specs=True)[0]

    # Running

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Run on the target's device, or in the simulator if there is none."""
        return self.run(*args, **named)

    @at_the_users_line
    def run(self, /, *args: Any, on: str | None = None, **named: Any) -> Any:
        """`on` is "cuda", "webgpu" or "sim". A tile kernel writes into its arguments."""
        given = self._in_order(args, named)
        repeat = self._repeats.get(key := (on, *map(fingerprint, given)))
        if repeat and repeat.device is runtime.default_device(self._target):
            return repeat.run(given)
        program, call = self._serving(given)
        program._translation.require_lawful()
        if on is None and (device := runtime.default_device(self._target)) is None:
            _announce_simulator(self._target.kind)
        elif on is not None:
            device = None if on == "sim" else self._device(on, _SIMULATE)
        if device is None:
            if refuse_simulation.get():
                raise Error("This runs in the simulator, whose time says nothing of a kernel's.")
            with self._citing(program):
                return simulate(program._module, call, program._translation, self._target)
        call, results = program._placed(call, device, given)
        executable = program._load(device)
        executable.run(call.arrays | results, call.scalars)
        repeat = Repeat(device, executable, program._translation, given, call, results)
        if repeat.is_faithful and None not in key[1:]:
            keep(self._repeats, key, repeat)
        return program._translation.deliver(call, results)

    @at_the_users_line
    def time(self, /, *args: Any, **named: Any) -> runtime.Timing:
        """Warm time on the device, without transfers."""
        device = self._device(self._target.kind, _COUNT)
        program, call = self._serving(given := self._given_or_made_up(args, named))
        program._translation.require_lawful()
        copies = {name: call.arrays[name].copy() for name in call.written}
        call, results = program._placed(call._replace(arrays=call.arrays | copies), device, given)
        return program._load(device).time(call.arrays | results, call.scalars)

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        return self._translation.callee.in_order(args, named)

    def _given_or_made_up(self, args: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        return self._in_order(args, named) or example_arguments(self._translation)

    def _device(self, kind: str, way_out: str) -> runtime.Device:
        if kind in ("cuda", "webgpu") and kind != self._target.kind:
            raise Error(f"This was compiled for {self.target}. Compile it with target={kind!r}.")
        return runtime.require_device(kind, way_out)

    def _load(self, device: runtime.Device) -> runtime.Executable:
        if device not in self._loaded:
            defers_checks = self._compilation.options.checks == "deferred"
            self._loaded[device] = device.load(self._module, self._target, defers_checks)
        return self._loaded[device]

    def _placed(
        self, call: Call, device: runtime.Device, args: Sequence[Any]
    ) -> tuple[Call, dict[str, Any]]:
        """The call as the device takes it, and its results, which stay where the arguments are."""
        if device not in self._captured:
            captured = self._compilation.captured.items()
            self._captured[device] = {name: device.resident(array) for name, array in captured}
        is_cuda = device.kind == "cuda"
        arrays = call.arrays if is_cuda else call.on_host()
        xp = dlpack.results_module(args) if is_cuda else np
        call = call._replace(arrays=arrays | self._captured[device])
        return call, results_of(self._module, call, xp)

    # Specializing

    def _serving(self, args: Sequence[Any], takes_specs: bool = False) -> tuple[Program, Call]:
        """This program, or the specialization that is compiled under the facts of this call."""
        call = self._translation.signature.bind(args, takes_specs)
        key = *(array.shape for array in call.arrays.values()), call.unaligned
        key += (*call.strides.items(),) if self._translation.depends_on_layouts else ()
        if key not in self._by_call:
            self._by_call[key] = self._specialized(call)
        program = self._by_call[key]
        if program._family is not self._family:  # The function was traced again.
            return program._serving(args, takes_specs)
        call.arrays.update(program._compilation.captured)
        return program, call

    def _specialized(self, call: Call) -> Program:
        ir = self._translation.ir
        is_empty = any(call.scalars[symbol.name] == 0 for symbol in ir.symbols)
        is_unlike = is_empty or not self._translation.assumes_layouts(call)
        if isinstance(ir, Graph) and (is_unlike or not specialization.hold(ir, call.scalars)):
            return self._with_static_shapes(call)
        assumed = specialization.for_call(ir, call.scalars, call.unaligned)
        if any(
            isinstance(knobs, dict) for knobs in (self._compilation.options.config or {}).values()
        ):
            # The config names the general program's kernels, which a specialization might fuse.
            assumed = assumed._replace(conditions=self._compilation.assumed.conditions)
        if assumed in self._family:
            return self._family[assumed]
        translation = replace(self._translation, sample_scalars=dict(call.scalars))
        return Program(self._compilation.again(translation, assumed, str(assumed)), self._family)

    def _with_static_shapes(self, call: Call) -> Program:
        """Where slices clamp, axes are empty or layouts differ, NumPy's rules are traced again."""
        old, slots = self._translation, self._translation.signature.slots

        def static(name: str, spec: Spec) -> Spec:
            extents = tuple(map(Const, call.arrays[name].shape))
            return replace(spec, extents=extents, strides=call.strides.get(name))

        given = [
            static(slots[key].name, x) if type(x) is Spec else x for key, x in old.given.items()
        ]
        new = translate(old.callee, given)
        sizes = ", ".join(f"{symbol} == {call.scalars[symbol.name]}" for symbol in old.ir.symbols)
        words = sizes or "these arrays' strides"
        return Program(self._compilation.again(new, specialization.general(new.ir), words))

    def _remark_on(self, program: Program) -> str:
        """Tells the user where to find the lines that a finding or a profile cites."""
        if program is self:
            return ""
        words = program._compilation.specialized_for
        which = f"the specialization for {words}" if words else "the general program"
        return f"IR lines are those of {which}. prog.specialize(*args) shows it."

    @contextmanager
    def _citing(self, program: Program) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            fault.cause = f"{fault.cause}\n{self._remark_on(program)}".rstrip()
            raise

    # Looking

    @at_the_users_line
    def check(self, /, *args: Any, expected: Any = None, **named: Any) -> simulator.Report:
        """Run every stage on copies of the arguments, and name the first that goes wrong."""
        given = self._given_or_made_up(args, named)
        program, call = self._serving(given)
        report = program._compilation.check(call, given, expected)
        by_name = dict(zip(self._translation.signature.filled_by(given), given, strict=True))
        is_own = bool(args or named)
        program._compilation.record(report, by_name, is_own, expected)
        if program is not self:
            report = report.with_remark(self._remark_on(program))
            self._compilation.record(report, by_name, is_own, expected)
        return report

    @at_the_users_line
    def profile(self, /, *args: Any, **named: Any) -> simulator.Profile:
        """What the final kernels move, as counted by the simulator."""
        program, call = self._serving(self._given_or_made_up(args, named))
        work.check_simulated(program._translation.ir, call.scalars)
        with self._citing(program):
            counts = simulator.profile(program._module, call.on_host(), call.scalars, self._target)
        return replace(counts, remark=self._remark_on(program))

    @at_the_users_line
    def trace(
        self,
        /,
        *args: Any,
        stage: Stage | str | int | None = None,
        block: int | tuple[int, ...] = 0,
        launch: int = -1,
        **named: Any,
    ) -> simulator.Trace:
        """Record one block in the simulator, by default at the first kernel stage."""
        program, call = self._serving(self._given_or_made_up(args, named))
        work.check_simulated(program._translation.ir, call.scalars)
        name, module = kernel_stage(program.stages, stage)
        with self._citing(program):
            return simulator.record(
                module, call.on_host(), call.scalars, self._target, name, launch, block
            )

    @at_the_users_line
    def launches(self, /, *args: Any, **named: Any) -> list[Launch]:
        """The name, blocks, threads and shared bytes of each launch, for these arrays or specs."""
        given = self._in_order(args, named) or [*example_specs(self._translation).values()]
        program, call = self._serving(given, takes_specs=True)
        return launches_of(program._compilation, call.scalars)

    @at_the_users_line
    def export(self, path: str | PathLike[str]) -> None:
        """Write the kernels and a C launcher for them, as one .cu file that needs only nvcc."""
        self._translation.require_lawful()
        write_text(path, as_cuda_file(self._compilation))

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

    def save_html(
        self, path: str | PathLike[str], *, run: bool = False, data: bool = False
    ) -> None:
        """Write the stepper as one offline file. With `run`, it can time on the reader's GPU.

        Only with `data` does it hold the values of your arrays.
        """
        display.views.save_html(self, path, run=run, data=data)


def compilation_of(program: Program) -> Compilation:
    return program._compilation


@functools.cache
def _announce_simulator(kind: str) -> None:
    message = f"there is no {kind} device, so this runs in the simulator, which is slow."
    announce(f"{message} kl.devices() lists what else is here.")
