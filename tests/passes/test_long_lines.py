"""Lines that no block holds: clusters, online softmax, and a launch for each phase."""

import numpy as np
import pytest
from helpers import assert_clean, assert_runs, assert_same, counts, everywhere, floats, reference
from host import needs_gxx, run_on_host

import kernel_lab as kl
from kernel_lab import tile as T


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True) * x.shape[axis]


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    deviation = np.sqrt((centred * centred).mean(-1, keepdims=True))
    return centred / deviation, deviation


def cdf(x):
    c = (x * x).cumsum(-1)
    return c / c[:, -1:]


def then(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def returns(x):
    y = kl.scan((x * 0.5, x), 1, op=then, identity=(1, 0), reverse=True)[1]
    return y - y.mean(1, keepdims=True)


REDUCING = {
    "softmax": (softmax, (3, 5003)),
    "softmax of columns": (lambda x: softmax(x, 0), (1500, 20)),
    "layer norm": (layer_norm, (2, 4000)),
    "all less their mean": (lambda x: x - x.mean(), (70, 90)),
    "in order": (
        lambda x: x - kl.reduce((x, x), 1, op=then, identity=(1, 0))[1][:, None],
        (2, 3000),
    ),
}
SCANNING = {
    "cdf": (cdf, (3, 5003)),
    "top-p": (lambda x: kl.scan(softmax(x), 1, exclusive=True), (2, 4100)),
    "returns": (returns, (2, 3001)),
}


@needs_gxx
@pytest.mark.parametrize("chunks", [3, 8])
@pytest.mark.parametrize("name", REDUCING | SCANNING)
def test_a_cluster_shares_any_chain(name, chunks):
    fn, shape = (REDUCING | SCANNING)[name]
    x, config = floats(*shape), {"strategy": "cluster", "chunks": chunks}
    prog = kl.compile(fn, x, target="cuda:sm_90", config=config)
    assert len(prog.launches()) == 1 and f"__cluster_dims__({chunks}," in prog.source
    assert_clean(prog, x)
    assert_same(run_on_host(prog, x), reference(fn, [x]))


@everywhere
@pytest.mark.parametrize("name", REDUCING)
def test_each_phase_can_be_a_launch(name, target, on):
    fn, shape = REDUCING[name]
    prog = assert_runs(fn, x := floats(*shape), target=target, on=on, scan="two_pass")
    assert prog.config["kernel 0"]["strategy"] == "multi_pass"
    if on == "sim":
        assert_clean(prog, x)


@pytest.mark.parametrize(
    "target, launches, reads", [("cuda:sm_90", 1, 1), ("cuda:sm_80", 2, 2), ("webgpu:gpu", 2, 2)]
)
def test_a_vocabulary_is_read_as_seldom_as_the_target_allows(target, launches, reads):
    prog = assert_runs(softmax, x := floats(2, 100_001), target=target)
    profile = prog.profile(x)
    assert profile.launches == launches and profile.dram_bytes < (reads + 1.05) * x.nbytes


def test_online_softmax(golden):
    golden("online_softmax", softmax, floats(1, 20_000), target="cuda:sm_80")


@pytest.mark.parametrize("on", ["sim", pytest.param("host", marks=needs_gxx)])
def test_online_softmax_meets_infinities_as_numpy_does(on):
    def fn(x):
        m = x.max(1)
        return softmax(x), m + np.log(np.exp(x - m[:, None]).sum(1))

    x = floats(5, 20_000) * 50
    x[0, :15_000], x[1], x[2, 7], x[3, 9] = -np.inf, -np.inf, np.inf, np.nan
    prog = kl.compile(fn, x, target="cuda:sm_80")
    assert prog.stages["online_softmax"].changed
    assert_same(prog.run(x, on="sim") if on == "sim" else run_on_host(prog, x), reference(fn, [x]))


def test_the_maximum_of_other_lines_is_not_taken_for_a_softmaxs():
    def fn(x):
        return np.exp(x - x.max(1)[::-1, None]).sum(1)

    prog = assert_runs(fn, floats(2, 20_000), target="cuda:sm_80")
    assert not prog.stages["online_softmax"].changed


@T.kernel
def neighbours(x, out, waits):
    for row, rank in T.grid(2, 4, threads=32, cluster=4, sync="explicit"):
        own, parts = T.shared((32,), "float32"), T.shared((4, 32), "float32")
        t = T.thread_id()
        own[31 - t] = x[row, rank, 31 - t]
        if waits:
            T.barrier()
        T.cluster_gather(own, parts)
        T.barrier()
        out[row, rank, t] = parts[(rank + 1) % 4, t]


def test_a_tile_kernel_can_gather_from_its_cluster():
    x, out = floats(2, 4, 32), floats(2, 4, 32)
    prog = kl.compile(neighbours, x, out, True, target="cuda")
    assert prog.check(x, out, True, expected=np.roll(x, -1, 1)).ok
    assert kl.parse(prog.stages[-1].text) == prog.stages[-1].ir
    assert prog.trace(x, out, True, block=5).steps
    racy = kl.compile(neighbours, x, out, False, target="cuda").check(x, out, False)
    assert racy.findings[0].kind == "race"
    with pytest.raises(kl.Error, match="sm_90"):
        kl.compile(neighbours, x, out, True, target="cuda:sm_80")


# Look-back


@needs_gxx
@pytest.mark.parametrize("shape", [(300_000,), (40_000, 4)])
def test_a_look_back_that_must_repeat_gives_the_same_bits_whatever_the_timing(shape):
    x, config = floats(*shape), {"threads": 32, "window": 32, "strategy": "lookback"}
    prog = kl.compile(lambda x: x.cumsum(0), x, target="cuda", deterministic=True, config=config)
    assert len(prog.launches()) == 1 and prog.launches()[0].blocks > 64
    runs = [prog.run(x, on="sim"), *(run_on_host(prog, x) for _ in range(3))]
    assert len({run.tobytes() for run in runs}) == 1
    assert_clean(prog, counts(*shape))


def test_look_back_sleeps_as_its_knobs_say():
    def sleeps(size, **config):
        prog = kl.compile(np.cumsum, kl.spec(size, "float32"), target="cuda", config=config)
        assert kl.parse(prog.stages["lower_to_loops"].text) == prog.stages["lower_to_loops"].ir
        return [line.strip() for line in prog.source.splitlines() if "nanosleep" in line]

    assert sleeps(1 << 24, delay=1100, backoff=700) == ["__nanosleep(1100);", "__nanosleep(700);"]
    assert sleeps(1 << 24) and not sleeps(1 << 20)
