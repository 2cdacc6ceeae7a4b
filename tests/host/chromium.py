"""A second WGSL compiler and adapter: Chromium's Tint, which is strict, and SwiftShader."""

import base64
import functools
import importlib.util
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from helpers import needs

from kernel_lab import runtime, target
from kernel_lab.codegen import emit
from kernel_lab.runtime.webgpu_executable import FEATURES
from kernel_lab.runtime.webgpu_memory import stored_dtype
from kernel_lab.views.run.replay import encoded, replay
from kernel_lab.views.stepper.assets import script

_PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = ["--enable-unsafe-webgpu", "--disable-quic", "--disable-background-networking"]
needs_chromium = needs(
    _PROGRAM and importlib.util.find_spec("playwright"), "needs chromium and playwright"
)
# Playwright takes over the event loop of its thread, which the notebook tests need.
_thread = ThreadPoolExecutor(1)


@functools.cache
def _page():
    from playwright.sync_api import sync_playwright

    playwright = sync_playwright().start()
    flags = [*_FLAGS, "--disable-component-update"]
    page = playwright.chromium.launch(executable_path=_PROGRAM, args=flags).new_page()
    page.goto(Path(__file__).with_name("webgpu.html").as_uri())
    page.add_script_tag(content=script("player").replace("export ", ""))
    return page


def _call(function, *args):
    call = f"args => {function}(...args)"
    return _thread.submit(lambda: _page().evaluate(call, args)).result(timeout=120)


def is_for_browsers(text):
    """No browser has 64-bit types."""
    return not any(re.search(pattern, text) for pattern, _, _ in FEATURES.values())


def complaints(text):
    return _call("complaints", text)


class ChromiumDevice(runtime.Device):
    def _load(self, module, target, defers_checks):
        return _Executable(module, target)


CHROMIUM = ChromiumDevice("Chromium", "SwiftShader", target.WEBGPU)


def run_in_chromium(prog, *args):
    """Like `prog.run(*args, on="webgpu")`."""
    with mock.patch.object(runtime.webgpu, "find", return_value=CHROMIUM):
        return prog.run(*args, on="webgpu")


class _Executable:
    def __init__(self, module, target):
        self.module, self.target, self.source = module, target, emit(module, target)

    def run(self, arrays, scalars):
        params, report = self.module.arrays, self.source.report
        stored = {p.name: stored_dtype(p.buffer.dtype, self.module.index) for p in params}
        with np.errstate(all="ignore"):
            data = {name: encoded(arrays[name].astype(it).tobytes()) for name, it in stored.items()}
        plan = replay(self.module, scalars, self.target)
        results = plan["results"]
        *returned, words = map(
            base64.b64decode, _call("run", plan, data, [*results, plan["report"]])
        )
        report.raise_first_failure(np.frombuffer(words, "uint32"))
        for name, contents in zip(results, returned, strict=True):
            values = np.frombuffer(contents, stored[name], arrays[name].size)
            with np.errstate(all="ignore"):
                np.copyto(arrays[name], values.reshape(arrays[name].shape), casting="unsafe")
