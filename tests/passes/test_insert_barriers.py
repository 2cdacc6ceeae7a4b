import textwrap

import numpy as np
import pytest
from helpers import assert_clean, counts

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.passes.kernel.distribute_forall import distribute_forall
from kernel_lab.passes.kernel.insert_barriers import insert_barriers
from kernel_lab.passes.kernel.lower_shuffles import lower_shuffles
from kernel_lab.passes.kernel.merge_shared import merge_shared

PASSES = [distribute_forall, lower_shuffles, merge_shared, insert_barriers]
HEAD = """
for b in T.grid(1, threads=64):
    t = T.thread_id()
    s = T.shared((256,), "float32")
    u = T.shared((64,), "float32")
"""

# Each body is written with the barriers that it must be given.
BODIES = {
    "read after write": "s[t] = x[t]\nT.barrier()\ny[t] = s[63 - t]",
    "a thread's own element": "s[t] = x[t]\ny[t] = s[t]",
    "separate halves": "s[t] = x[t]\ns[127 - t] = x[t]\ny[t] = s[t]",
    "write after write": "s[t] = x[t]\nT.barrier()\ns[63 - t] = x[t]\ny[t] = s[63 - t]",
    "global memory": "y[t] = x[t]\nT.barrier()\ny[t + 64] = y[63 - t]",
    "reuse of the arena": (
        "s[t] = x[t]\nT.barrier()\nv = s[63 - t]\nT.barrier()\nu[t] = v\ny[t] = u[t]"
    ),
    "across trips": (
        "for r in range(3):\n    T.barrier()\n    s[t] = x[t + r]\n    T.barrier()\n"
        "    y[r * 64 + t] = s[63 - t]"
    ),
    "once before a loop": (
        "s[t] = x[t]\nT.barrier()\nfor r in range(3):\n    y[r * 64 + t] = s[(t + r) % 64]"
    ),
    "before a divergent branch": "s[t] = x[t]\nT.barrier()\nif t < 9:\n    y[t] = s[t + 1]",
    "atomics": "T.atomic_add(y[0], 1.0)\nT.atomic_add(y[t % 2], 1.0)",
}


@pytest.mark.parametrize("wanted", BODIES.values(), ids=BODIES)
def test_barriers_stand_where_they_are_needed(apply, wanted):
    bare = "\n".join(line for line in wanted.splitlines() if "barrier" not in line)
    text, _ = apply(PASSES, HEAD + textwrap.indent(bare, "    "))
    assert text.endswith(textwrap.indent(wanted, " " * 8) + "\n")
    assert text.count("T.barrier") == wanted.count("T.barrier")


@pytest.mark.parametrize("count", ["150", "n"])
@pytest.mark.parametrize("overhang", ["strided", "guarded", "peeled"])
def test_foralls_that_keep_their_items_need_none(apply, count, overhang):
    loop = f"for i in T.forall({count}):\n"
    body = f"{loop}    s[i] = x[i]\n{loop}    y[i] = s[i]"
    text, _ = apply(PASSES, HEAD + textwrap.indent(body, "    "), overhang=overhang)
    assert "barrier" not in text


OWN_ELEMENTS = {
    "a strided while": "i = t\nwhile i < n:\n    y[i] = y[i] + x[i]\n    i += 64",
    "a chunk each": "m = n // 64\nif t < n:\n    for j in range(m):\n        y[t * m + j] += x[j]",
    "one element each": "if t < n:\n    for j in range(t):\n        y[t] += x[j]",
}


@pytest.mark.parametrize("body", OWN_ELEMENTS.values(), ids=OWN_ELEMENTS)
def test_a_thread_that_keeps_to_its_own_needs_none(apply, body):
    text, _ = apply(PASSES, HEAD + textwrap.indent(body, "    "))
    assert "barrier" not in text


@pytest.mark.parametrize("shape", [("m", "n"), (100, 5000)], ids=str)
@pytest.mark.parametrize("by_rows", [True, False])
def test_a_line_for_each_thread_needs_none(shape, by_rows):
    @T.kernel
    def running(x, out):
        m, n = x.shape
        for b in T.grid(T.ceildiv(m if by_rows else n, 64), threads=64):
            line = b * 64 + T.thread_id()
            if line < (m if by_rows else n):
                for j in range(1, n if by_rows else m):
                    if by_rows:
                        out[line, j] = out[line, j - 1] + x[line, j]
                    else:
                        out[j, line] = out[j - 1, line] + x[j, line]

    arg = kl.spec(shape, "float32")
    assert "barrier" not in kl.compile(running, arg, arg, target="cuda").stages[-1].text


BRANCHES = {
    "an exchange": "if t < 40:\n    s[t] = x[t]\n    y[t] = s[39 - t]",
    "values that cross the cut": (
        "s[t] = x[t]\nif x[t] < 50.0:\n    j = 63 - t\n    v = s[j]\n"
        "    w = T.local((1,), 'float32')\n    w[0] = v\n    s[t] = v\n    y[j] = v + w[0]"
    ),
    "nested": (
        "if t < 40:\n    s[t] = x[t]\n"
        "    if t > 3:\n        u[t] = s[39 - t]\n        y[t] = u[43 - t]"
    ),
    "one side reads the other": "if t < 32:\n    s[t] = x[t]\nelse:\n    y[t] = s[t - 32]",
    "the condition reads": "s[t] = x[t]\nif s[63 - t] > 9.0:\n    s[t] = 0.0\ny[t] = s[t]",
}


@pytest.mark.parametrize("body", BRANCHES.values(), ids=BRANCHES)
def test_a_divergent_branch_is_cut_for_a_barrier(apply, body):
    text, notes = apply(PASSES, HEAD + textwrap.indent(body, "    "))
    assert any("branch in two" in note for note in notes)
    x = counts(256) + np.arange(256, dtype="float32")
    assert_clean(kl.compile(kl.parse(text), target="cuda"), x, x.copy())


def test_a_barrier_in_a_divergent_loop_is_refused(apply):
    body = "    for j in range(t):\n        s[t] = x[j]\n        y[t] = s[63 - t]"
    with pytest.raises(kl.Error, match="barrier is needed") as caught:
        apply(PASSES, HEAD + body)
    assert "s[63 - t]" in caught.value.origin.text


@pytest.mark.parametrize("mode", ["shuffle", "shuffle_up", "shuffle_down", "shuffle_xor"])
def test_shuffles_go_through_memory_on_webgpu(apply, mode):
    body = f"    v = T.{mode}(x[t], 3, width=8)\n    y[t] = v if T.warp_any(t == 40) else -v"
    text, _ = apply(PASSES, HEAD + body, on="webgpu")
    assert "shuffle" not in text and "warp_any" not in text and "T.barrier()" in text
