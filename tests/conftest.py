"""Hypothesis profiles, and a second opinion on every shader.

The profile is `quick` by default. For more: `pytest tests/fuzz --hypothesis-profile=long`.
"""

import importlib.util
from unittest import mock

import pytest

# The GPU test command runs without hypothesis.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    _common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("quick", max_examples=12, derandomize=True, **_common)
    settings.register_profile("long", max_examples=300, derandomize=False, **_common)
    settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def chromium_compiles_every_shader():
    """Whatever WGSL a test gives to wgpu must also pass Chromium's stricter compiler."""
    from host import chromium

    from kernel_lab.runtime.webgpu_executable import WebGpuExecutable

    load = WebGpuExecutable.__init__

    def load_twice(self, *args):
        load(self, *args)
        if not chromium.needs_chromium.args[0] and chromium.is_for_browsers(self._source.text):
            assert not chromium.complaints(self._source.text)

    with mock.patch.object(WebGpuExecutable, "__init__", load_twice):
        yield
