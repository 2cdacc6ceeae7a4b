import numpy as np
from helpers import counts

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.passes.kernel.assign_layouts import assign_layouts
from kernel_lab.passes.kernel.lower_tile_ops import lower_tile_ops

FRAGMENT = """
for b in T.grid(1, threads=64):
    f = T.fragment((256,), "float32")
    T.copy(x, f)
    for i in T.forall(256):
        y[i] = f[i]
"""


def test_a_fragment_becomes_each_threads_local(apply):
    assert 'layout=("T64 U4",)' in apply(assign_layouts, FRAGMENT)[0]
    text, _ = apply([assign_layouts, lower_tile_ops], FRAGMENT)
    assert 'f = T.local((4,), "float32")' in text and "forall" not in text


def test_other_indexing_moves_a_fragment_to_shared_memory(apply):
    text, notes = apply(assign_layouts, FRAGMENT.replace("f[i]", "f[255 - i]"))
    assert "f = T.shared" in text and "[255 - i]" in notes[0]


def test_only_a_tile_that_is_walked_down_is_padded(apply):
    before = """
        for b in T.grid(1, threads=64):
            s = T.shared((16, 16), "float32")
            for i, j in T.forall(16, 16):
                s[i, j] = x[i * 16 + j]
            for i, j in T.forall(16, 16):
                y[i * 16 + j] = s[j, i]
    """
    assert "pad=(32, 1)" in apply(assign_layouts, before)[0]
    assert "pad=" not in apply(assign_layouts, before.replace("s[j, i]", "s[i, j]"))[0]


def test_a_copy_stops_at_a_tensors_edge(apply):
    before = """
        for b in T.grid(1, threads=64):
            s = T.shared((64,), "float32")
            T.copy(x[230:294], s)
            T.copy(s, y[0:64])
    """
    assert "x[230 + i] if 230 + i >= 0 and 230 + i < n else 0.0" in apply(lower_tile_ops, before)[0]


def test_a_tile_that_a_cluster_gathers_into_is_not_padded():
    @T.kernel
    def transposed(x, out):
        for b in T.grid(4, threads=128, cluster=4):
            own, parts = T.shared((32,), "float32"), T.shared((4, 32), "float32")
            T.copy(x[b], own)
            T.cluster_gather(own, parts)
            for i, j in T.forall(32, 4):
                out[b, i, j] = parts[j, i]

    x, out = counts(4, 32), np.zeros((4, 32, 4), "float32")
    kl.compile(transposed, x, out, target="cuda").run(x, out, on="sim")
    np.testing.assert_array_equal(out, np.broadcast_to(x.T, out.shape))
