"""A barrier or a shuffle that some threads are sure to miss never reaches a device."""

import numpy as np
import pytest
from host.places import on_cuda, on_every_back_end
from simulator.kernels import kernel

import kernel_lab as kl

MISSED = {
    "branch": "if t < 32:\n    T.barrier()",
    "other side": "if t < 32:\n    out[t] = 1.0\nelse:\n    T.barrier()",
    "tail": "if b * 64 + t < 150:\n    T.barrier()",
    "one block": "if b == 1 and t > 0:\n    T.barrier()",
    "trips": "for i in range(t, 100, 64):\n    T.barrier()",
    "last of many trips": "for i in range(t, 64 * 500 + 1, 64):\n    T.barrier()",
    "halving": "s = 64\nwhile s > 0:\n    if t < s:\n        T.barrier()\n    s //= 2",
    "and data": "if t < 32 and x[t] > 0.0:\n    T.barrier()",
    "half a warp": "if t < 48:\n    out[t] = T.shuffle_up(x[t], 1)",
    "half a group": "if t < 4:\n    out[t] = T.shuffle_up(x[t], 1, width=8)",
}
MET = {
    "whole warps": "if t < 32:\n    v = T.shuffle_xor(x[t], 1)",
    "whole groups": "if t % 16 < 8:\n    v = T.shuffle_xor(x[t], 1, width=8)",
    "no tail": "if b * 64 + t < 128:\n    T.barrier()",
    "even trips": "for i in range(t, 128, 64):\n    T.barrier()",
    "data that agree": "if x[t] > 0.0:\n    T.barrier()",
    "a tail that data skip": "if x[0] > T.float32(b) and b * 64 + t < 150:\n    T.barrier()",
}


def compiled(body, run):
    module = kernel(body, blocks=3, sync="explicit")
    return kl.compile(module, target=run.kind), np.ones(64, "float32"), np.zeros(64, "float32")


@on_every_back_end
@pytest.mark.parametrize("case", MISSED)
def test_it_compiles_and_is_explained_but_not_launched(run, case):
    prog, *args = compiled(MISSED[case], run)
    assert "divergent_barrier" in {finding.kind for finding in prog.check(*args).findings}
    with pytest.raises(kl.Error, match=r"could hang|may miss it") as caught:
        run.program(prog, *args)
    assert caught.value.origin and not args[1].any()


@on_cuda
def test_what_is_legal_runs(run):
    last = "if b == 0:\n    out[t] = x[t]"
    prog, x, out = compiled("\n".join([*MET.values(), last]).replace("v = ", ""), run)
    assert prog.check(x, out).ok
    run.program(prog, x, out)
    assert out.all()


@on_cuda
def test_a_group_of_lanes_may_shuffle_alone(run):
    body = "if b == 0 and t // 8 == 1:\n    out[t] = T.shuffle_down(x[t], 1, width=8)"
    prog, _, out = compiled(body, run)
    x, simulated = np.arange(64, dtype="float32"), out.copy()
    run.program(prog, x, out)
    prog.run(x, simulated, on="sim")
    assert out.tolist() == simulated.tolist() == [0] * 8 + [*range(9, 16), 15] + [0] * 48
