"""The places where a lowered module can run, with no pass between it and the printer."""

from dataclasses import dataclass

import pytest
from helpers import needs_cuda, needs_lavapipe, needs_webgpu

from host import HOST, needs_gxx, run_on_host
from host.chromium import CHROMIUM, needs_chromium, run_in_chromium
from kernel_lab import runtime
from kernel_lab.frontend.text import parse
from kernel_lab.ir.kernel_verifier import verify_module

_STAND_INS = {"host": HOST, "chromium": CHROMIUM}


@dataclass
class Runner:
    place: str

    @property
    def kind(self):
        return "webgpu" if self.place in ("webgpu", "chromium") else "cuda"

    def load(self, module):
        module = parse(module) if isinstance(module, str) else module
        verify_module(module)
        device = _STAND_INS.get(self.place) or runtime.require_device(self.place)
        return device.load(module, device.target)

    def program(self, prog, *args):
        stand_in = {"host": run_on_host, "chromium": run_in_chromium}.get(self.place)
        return stand_in(prog, *args) if stand_in else prog.run(*args, on=self.place)

    def __call__(self, module, /, **values):
        arrays = {name: value for name, value in values.items() if hasattr(value, "shape")}
        self.load(module).run(arrays, {n: v for n, v in values.items() if n not in arrays})


def _on(**marks):
    return pytest.mark.parametrize(
        "run", [pytest.param(Runner(place), marks=mark, id=place) for place, mark in marks.items()]
    )


on_cuda = _on(host=needs_gxx, cuda=needs_cuda)
on_webgpu = _on(webgpu=needs_webgpu)
on_every_back_end = _on(host=needs_gxx, cuda=needs_cuda, webgpu=needs_webgpu)
# For what needs no 64-bit type.
on_every_adapter = _on(webgpu=needs_webgpu, chromium=needs_chromium)
in_every_place = _on(host=needs_gxx, cuda=needs_cuda, webgpu=needs_webgpu, chromium=needs_chromium)
# For what WGSL leaves open, such as NaN and overflow. Lavapipe follows IEEE 754 there.
with_ieee_floats = _on(host=needs_gxx, cuda=needs_cuda, webgpu=needs_lavapipe)
