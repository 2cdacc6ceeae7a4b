"""Hypothesis profiles, seeds, golden files, and a second opinion on every shader.

The profile is `quick` by default. For more: `pytest tests/fuzz --hypothesis-profile=long`.
"""

import copy
import gc
import importlib.util
import os
import re
from unittest import mock

import pytest
from helpers import assert_same, reference, reseed
from sampling import covering

import kernel_lab as kl

# The GPU test command runs without hypothesis.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    _common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("quick", max_examples=10, derandomize=True, **_common)
    settings.register_profile("long", max_examples=300, derandomize=False, **_common)
    settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, KERNEL_LAB_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files")
    parser.addoption("--thorough", action="store_true", help="run every case: see sampling.py")


def pytest_collection_modifyitems(config, items):
    is_named = any("[" in arg for arg in config.args) or config.getoption("keyword")
    if not (is_named or config.getoption("thorough") or config.getoption("update_golden")):
        kept = covering(items)
        config.hook.pytest_deselected(items=list(set(items) - set(kept)))
        items[:] = kept


def pytest_collection_finish():
    """Compiling makes many objects and few cycles, so the collector would mostly search in vain."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collectstart(collector):
    reseed(collector.nodeid)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    reseed(fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    reseed(item.nodeid)


@pytest.fixture
def golden(request):
    """`golden(name, fn, *args, **options)` compiles `fn`, and tests the pass of that name.

    The IR before and after it, and its notes, must be those in golden/TEST.txt beside the test.
    Both stages must give the same values, and for a NumPy function they must be NumPy's.
    """

    def compare(name, fn, *args, **options):
        stages = kl.compile(fn, *args, **{"target": "cuda", **options}).stages
        after = stages[name]
        before = stages[stages.index(after) - 1]
        assert after.changed
        results = []
        for stage in before, after:
            given = copy.deepcopy(args)
            returned = stage.run(*given)
            results.append(
                [a for a in given if hasattr(a, "shape")] if returned is None else returned
            )
        assert_same(*results)
        if isinstance(stages[0].ir, kl.ir.Graph):
            assert_same(results[1], reference(fn, args))

        notes = "".join(f"{note}\n" for note in after.notes)
        text = f"--- before\n{before}\n--- {name}\n{notes}\n--- after\n{after}"
        stem = re.sub(r"\W+", "_", request.node.name.removeprefix("test_")).strip("_")
        path = request.path.parent / "golden" / f"{stem}.txt"
        if request.config.getoption("update_golden"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        assert path.exists() and text == path.read_text(encoding="utf-8"), "see --update-golden"
        return after

    return compare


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


@pytest.fixture
def gpu():
    """A CuPy whose arrays are on the CPU, and whose kernels run there through g++."""
    from host.gpu import installed

    with installed() as cupy:
        yield cupy
