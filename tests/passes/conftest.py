import textwrap

import numpy as np
import pytest
from helpers import assert_same, counts

import kernel_lab as kl
from kernel_lab import simulator, target
from kernel_lab.ir.kernel_verifier import verify_module
from kernel_lab.passes.context import Options, PassContext

HEAD = """@T.kernel
def k(x: T.In["float32", ("n",)], y: T.InOut["float32", ("n",)]):
"""


def module(body):
    return kl.parse(HEAD + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ") + "\n")


@pytest.fixture
def apply():
    """Runs passes on a body of IR over `x` and `y`, and asserts that no value changes."""

    def run(passes, before, after=None, n=256, on="cuda", **options):
        new = old = module(before)
        ctx = PassContext(target.named(on), Options(**options), given=old)
        for step in passes if isinstance(passes, list) else [passes]:
            new = step(new, ctx)
        verify_module(new)
        if after is not None:
            assert str(new) == str(module(after))
        assert str(step(new, ctx)) == str(new), "a pass must accept its own output"
        arrays = {"x": np.arange(n, dtype="float32") + counts(n), "y": counts(n)}
        want, got = (simulator.run(ir, arrays, {"n": n}, ctx.target) for ir in (old, new))
        assert_same(got, want, exact=True)
        return str(new), ctx.notes

    return run
