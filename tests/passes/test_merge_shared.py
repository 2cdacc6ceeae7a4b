import pytest

import kernel_lab as kl
from kernel_lab.passes.kernel.merge_shared import merge_shared

RELAY = """
for _ in T.grid(1, threads=64):
    t = T.thread_id()
    a = T.shared((64,), "float32")
    b = T.shared((64,), "float32")
    c = T.shared((64,), "float32")
    a[t] = x[t]
    for r in range(1):
        b[t] = a[63 - t]
        c[t] = b[63 - t]
    y[t] = c[t]
"""


def test_a_dead_buffer_is_reused(apply):
    straight = RELAY.replace("    for r in range(1):\n", "").replace("        ", "    ")
    text, _ = apply(merge_shared, straight)
    assert 'T.shared((512,), "uint8")' in text and text.count("at=arena[0]") == 2
    explicit = straight.replace("threads=64", 'threads=64, sync="explicit"')
    assert 'T.shared((768,), "uint8")' in apply(merge_shared, explicit)[0]


def test_a_buffer_lives_through_a_loop_that_uses_it(apply):
    assert 'T.shared((768,), "uint8")' in apply(merge_shared, RELAY)[0]


def test_bindings_are_copied_ahead_and_left_alone(apply):
    before = """
        for _ in T.grid(1, threads=64):
            a = T.shared((n,), "float32")
            T.copy(x, a)
            half = n // 2
            unrelated = n + 1
            m = half + 1
            b = T.shared((m,), "float32")
            T.copy(a[0:m], b)
            T.copy(b, y[0:m])
    """
    lines = [line.strip() for line in apply(merge_shared, before)[0].splitlines()]
    assert lines[3:5] == ["half_1 = n // 2", "m_1 = half_1 + 1"]
    assert lines.count("m = half + 1") == lines.count("unrelated = n + 1") == 1


def test_a_view_is_aligned_for_its_widest_access(apply):
    before = """
        for _ in T.grid(1, threads=1):
            flags = T.shared((37,), "int8")
            s = T.shared((4,), "float32")
            v = T.local((4,), "float32")
            flags[0] = 3
            v[0:4] = x[0:4]
            s[0:4] = v[0:4]
            y[0] = s[flags[0]]
    """
    assert "at=arena[48]" in apply(merge_shared, before)[0]
    assert apply(merge_shared, before, on="webgpu")[0].count("at=") == 2


@pytest.mark.parametrize("size", ["b + 1", "T.thread_id() + 1", "T.index(x[0]) + 1"])
def test_a_size_that_the_launch_cannot_know_is_refused(apply, size):
    before = f'for b in T.grid(2, threads=1):\n    m = {size}\n    s = T.shared((m,), "float32")'
    with pytest.raises(kl.Error, match="cannot be known when the kernel is launched"):
        apply(merge_shared, before)
