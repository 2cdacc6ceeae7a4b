"""Small kernels as IR text, run on the simulator alone, with no pass in between."""

import textwrap

import numpy as np

from kernel_lab import simulator
from kernel_lab.frontend.text import parse
from kernel_lab.target import cuda

H100 = cuda()


def kernel(body, n=64, dtype="float32", role="InOut", host="", extra="", **grid):
    """A grid over `b` with the thread `t`, from `x` to `out`. The body starts on line 5."""
    options = {"blocks": 1, "threads": 64, "sync": "steps"} | grid
    head = f"""\
@T.kernel
def f(x: T.In["{dtype}", ({n},){extra}], out: T.{role}["{dtype}", ({n},)]):{host}
    for b in T.grid({options["blocks"]}, threads={options["threads"]}, sync="{options["sync"]}"):
        t = T.thread_id()
"""
    return parse(head + textwrap.indent(textwrap.dedent(body).strip("\n"), " " * 8))


def arguments(module, x=None):
    buffer = module.arrays[0].buffer
    if x is None:
        x = np.random.default_rng(0).integers(1, 99, buffer.shape[0].value).astype(buffer.dtype)
    return {"x": x, "out": np.zeros_like(x)}


def run(module, x=None):
    arrays = arguments(module, x)
    (out,) = simulator.run(module, arrays, {}, H100)
    return arrays["x"], out


def check(*modules, x=None, **options):
    """The last module is held to hardware rules."""
    stages = [(f"pass {n}" if n else "input", module) for n, module in enumerate(modules)]
    return simulator.check(stages, arguments(modules[0], x), {}, H100, **options)


def findings_of(module, **options):
    """What is wrong with a module under its own rules, as the first of several stages."""
    report = check(module, kernel("pass"), **options)
    return [finding for finding in report.findings if finding.stage == "input"]


def profile(module, target=H100):
    return simulator.profile(module, arguments(module), {}, target)


def kinds(report):
    return {finding.kind for finding in report.findings}
