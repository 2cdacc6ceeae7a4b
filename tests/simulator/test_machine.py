"""Statements mean what NumPy and CUDA say that they do."""

import numpy as np
import pytest
from simulator.kernels import H100, kernel, run

from kernel_lab import simulator
from kernel_lab.errors import Error
from kernel_lab.frontend.text import parse
from kernel_lab.simulator import machine, progress
from kernel_lab.support.progress import progress_shown_by

T = np.arange(64)
STATUS = '\n    status = T.temporary((1024,), "int32", zeroed=True)'


def test_threads_diverge_in_branches_and_loops():
    x, out = run(
        kernel("""
        acc = T.var(0.0, "float32")
        for i in range(t % 5, 64, t % 3 + 1):
            if i % 2 == 0:
                acc = acc + x[i]
            else:
                acc = acc - 1.0
        n = T.var(t, "index")
        while n > 60:
            n = n - 1
            acc = acc * 2.0
        out[t] = acc
        """)
    )
    sums = [sum(-1 if i % 2 else x[i] for i in range(t % 5, 64, t % 3 + 1)) for t in T]
    assert out.tolist() == [total * 2 ** max(t - 60, 0) for t, total in enumerate(sums)]


def test_a_select_guards_its_load():
    x, out = run(kernel("out[t] = x[t + 3] if t + 3 < 64 and x[t + 3] > 0.0 else -1.0"))
    assert out.tolist() == [*x[3:], -1, -1, -1]


def test_local_arrays_take_any_index():
    x, out = run(
        kernel("""
        v = T.local((2, 4), "float32")
        v[0, 0:4] = x[t // 4 * 4:t // 4 * 4 + 4]
        v[1, 0:4] = x[0:4] if t < 10 else 0
        v[1, t % 3] = 100.0
        out[t] = v[0, 3 - t % 4] + v[1, 1]
        """)
    )
    second = np.where(T % 3 == 1, 100, np.where(T < 10, x[1], 0))
    np.testing.assert_array_equal(out, x.reshape(16, 4)[:, ::-1].ravel() + second)


@pytest.mark.parametrize(
    "call, source",
    [
        ("T.shuffle(x[t], 11, width=8)", T // 8 * 8 + 3),
        ("T.shuffle(x[t], 31 - t % 32)", T ^ 31),
        ("T.shuffle_up(x[t], 3, width=16)", np.where(T % 16 < 3, T, T - 3)),
        ("T.shuffle_down(x[t], 5)", np.where(T % 32 > 26, T, T + 5)),
        ("T.shuffle_xor(x[t], 6)", T ^ 6),
        ("T.shuffle_xor(x[t], 8, width=8)", T & ~8),
    ],
)
def test_shuffles(call, source):
    x, out = run(kernel(f"v = {call}\nout[t] = v"))
    np.testing.assert_array_equal(out, x[source])


def test_a_vote_is_for_one_warp():
    _, out = run(kernel("v = T.warp_any(t == 40)\nout[t] = 1.0 if v else 2.0"))
    assert out.tolist() == [2] * 32 + [1] * 32


def test_lanes_take_turns_at_an_atomic():
    body = "old = T.atomic_add(status[t % 3], 2)\nout[b * 64 + t] = old"
    _, out = run(kernel(body, n=640, dtype="int32", host=STATUS, blocks=10))
    for counter in range(3):
        tickets = np.sort(out[np.arange(640) % 64 % 3 == counter])
        np.testing.assert_array_equal(tickets, 2 * np.arange(len(tickets)))


@pytest.mark.parametrize("op, ufunc", [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
def test_atomics_combine(op, ufunc):
    x, out = run(kernel(f"T.atomic_{op}(out[t % 7], x[t] - 50)", dtype="int32"))
    want = np.zeros(64, "int32")
    ufunc.at(want, T % 7, x - 50)
    np.testing.assert_array_equal(out, want)


def test_tile_operations():
    x, out = run(
        kernel("""
        s = T.shared((4, 20), "float32", pad=(20, 1))
        for r in range(4):
            T.copy(x[r * 20 - 2:r * 20 + 18], s[r, 0:20])
        T.cumsum(s[1:4, 2:20], axis=0, reverse=True, exclusive=True)
        top = T.max(s[0, 0:20])
        each = T.sum(x[t])
        for i, j in T.forall(4, 16):
            out[i * 16 + j] = s[i, j] + top - each
        """)
    )
    s = np.pad(x, (2, 14)).reshape(4, 20)
    s[1:, 2:] = [s[2, 2:] + s[3, 2:], s[3, 2:], np.zeros(18)]
    np.testing.assert_array_equal(out, s[:, :16].ravel() + s[0].max() - x.sum())


def test_a_forall_may_differ_by_block_and_be_long(monkeypatch):
    monkeypatch.setattr(machine, "LANES_AT_ONCE", 64)
    body = "for i in T.forall(b * 30):\n    out[b * 100 + i] = x[b * 100 + i]"
    x, out = run(kernel(body, n=400, blocks=4))
    at = np.arange(400)
    np.testing.assert_array_equal(out, np.where(at % 100 < at // 100 * 30, x, 0))


def test_many_small_blocks():
    x, out = run(kernel("out[b] = x[19999 - b]", n=20_000, blocks=20_000, threads=1))
    np.testing.assert_array_equal(out, x[::-1])


def test_views_of_an_arena_share_its_bytes():
    x, out = run(
        kernel("""
        arena = T.shared((272,), "uint8")
        a = T.shared((64,), "float32", at=arena[16])
        bits = T.shared((64,), "uint32", at=arena[16])
        a[t] = x[t]
        out[t] = T.float32(bits[t] >> 23)
        """)
    )
    np.testing.assert_array_equal(out, x.view("uint32") >> 23)


def test_halves_round_only_when_stored():
    x = np.full(64, 2048, "float16")
    assert run(kernel("out[t] = x[t] + 1.0 + 1.0", dtype="float16"), x)[1][0] == 2050


@pytest.mark.parametrize("index, want", [("int32", 0), ("int64", 1)])
def test_indices_wrap_at_their_width(index, want):
    module = parse(f"""
    @T.kernel(index="{index}")
    def f(out: T.Out["int32", (1,)]):
        for b in T.grid(1, threads=1):
            big = b + 65536
            out[0] = T.int32(big * big // 65536 // 65536)
    """)
    assert simulator.run(module, {}, {}, H100)[0].tolist() == [want]


def test_blocks_wait_for_lower_tickets():
    body = """
    if t == 0:
        mine = T.atomic_add(status[1023], 1)
        me = T.index(mine)
        before = T.var(0, "int32")
        while me > 0 and before == 0:
            seen = T.atomic_load(status[me - 1])
            before = seen
        out[me] = before + x[me]
        T.atomic_store(status[me], before + x[me])
    """
    x, out = run(kernel(body, n=300, dtype="int32", host=STATUS, blocks=300))
    np.testing.assert_array_equal(out, x.cumsum())


def test_a_plain_run_refuses_a_stray_access():
    with pytest.raises(Error, match=r"thread 63 touches x\[64\]"):
        run(kernel("out[t] = x[t + 1]"))


def test_too_large_a_case_is_refused_before_it_is_allocated():
    module = parse("""
    @T.kernel
    def f(out: T.Out["float32", ("n",)]):
        for b in T.grid(1, threads=1):
            out[0] = 1.0
    """)
    with pytest.raises(Error, match="simulator stops at"):
        simulator.run(module, {}, {"n": 2**40}, H100)


def test_only_a_long_run_shows_progress(monkeypatch, capsys):
    module = kernel("for i in range(5000):\n    out[t] = x[t]")
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 1e9)
    run(module)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    run(module)
    assert "Simulating f:  41%" in capsys.readouterr().err
    shown = []
    with progress_shown_by(shown.append):
        run(module)
    assert "Simulating f" in shown[0] and not capsys.readouterr().err
