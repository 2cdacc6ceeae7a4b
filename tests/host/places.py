"""The places where a lowered module can run, with no pass between it and the printer."""

from dataclasses import dataclass, replace

import pytest
from helpers import needs_cuda, needs_webgpu

from host import HOST, needs_gxx, run_on_host
from kernel_lab import runtime
from kernel_lab.frontend.text import parse
from kernel_lab.ir.kernel_verifier import verify_module


@dataclass
class Runner:
    place: str

    @property
    def kind(self):
        return "webgpu" if self.place == "webgpu" else "cuda"

    def load(self, module):
        module = parse(module) if isinstance(module, str) else module
        verify_module(module)
        device = HOST if self.place == "host" else runtime.require_device(self.place)
        return device.load(module, replace(device.target, max_buffers=24))

    def program(self, prog, *args):
        return run_on_host(prog, *args) if self.place == "host" else prog.run(*args, on=self.place)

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
