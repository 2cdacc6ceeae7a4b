"""Each kind of hazard is found from the accesses, and its harmless twin is left alone."""

import pytest
from simulator.kernels import check, findings_of, kernel, kinds

from kernel_lab.simulator import machine

SHARED = 's = T.shared((64,), "float32")\n'
STATUS = '\n    status = T.temporary((1024,), "int32", zeroed=True)'
MIRROR = SHARED + "s[t] = x[t]\n{}\nout[t] = s[63 - t]"
EXPLICIT = {"sync": "explicit"}
ARENA = """
arena = T.shared((512,), "uint8")
a = T.shared((64,), "float32", at=arena[0])
c = T.shared((64,), "int8", at=arena[{}])
a[t] = x[t]
T.barrier()
out[t] = a[63 - t]
c[t] = 1
"""
WAIT = """
if t == 0:
    seen = T.var(0, "int32")
    while {} and seen == 0:
        now = T.atomic_load(status[{}])
        seen = now
    T.atomic_store(status[b], 1)
"""
VECTOR = 'v = T.local((4,), "float32")\nif t < 15:\n    v[0:4] = x[t * 4 + {0}:t * 4 + {0} + 4]'

FAULTY = {
    "within a statement": ("race", SHARED + "s[t] = x[t]\ns[t] = s[63 - t]", {}),
    "between warps": ("race", MIRROR.format("pass"), EXPLICIT),
    "between lanes": ("race", SHARED + "s[t] = x[t]\nout[t] = s[t ^ 1]", EXPLICIT),
    "write after read": ("race", MIRROR.format("T.barrier()") + "\ns[t] = 0.0", EXPLICIT),
    "one reader of many writes": ("race", "v = out[0]\nif t == 63:\n    out[0] = v", EXPLICIT),
    "equal values": ("race", "out[0] = 1.0", EXPLICIT),
    "global memory in a block": ("race", "out[t] = x[t]\nv = out[63 - t]", {"sync": "shared"}),
    "iterations": ("race", "for i in T.forall(128):\n    out[i % 64] = 1.0", {}),
    "independent": ("race", "with T.independent():\n    out[t] = x[t]\n    v = out[63 - t]", {}),
    "blocks": ("race", "out[t] = x[t]", {"blocks": 2}),
    "blocks, despite a barrier": (
        "race",
        "if b == 0:\n    out[t] = 1.0\nT.barrier()\nif b == 4999:\n    v = out[t]",
        {"blocks": 5000},
    ),
    "atomic and plain": ("race", "T.atomic_add(out[0], 1.0)\nv = out[0]", EXPLICIT),
    "overlap in the arena": ("race", ARENA.format(254), EXPLICIT),
    "past the end": ("out_of_bounds", "out[t] = x[t + 1]", {}),
    "before the start": ("out_of_bounds", "out[t - 1] = x[t]", {}),
    "past a row": ("out_of_bounds", 's = T.shared((9, 8), "float32")\ns[0, t] = 1.0', {}),
    "past a local": ("out_of_bounds", 'v = T.local((4,), "float32")\nv[t] = 1.0', {}),
    "past the arena": ("out_of_bounds", ARENA.format(449), EXPLICIT),
    "unwritten shared": ("uninitialized", SHARED + "out[t] = s[t] * 0.0", {}),
    "unwritten local": ("uninitialized", 'v = T.local((4,), "float32")\nout[t] = v[1]', {}),
    "unwritten temporary": (
        "uninitialized",
        "out[t] = tmp[t]",
        {"host": '\n    tmp = T.temporary((64,), "float32")'},
    ),
    "garbage in a branch": ("uninitialized", SHARED + "if s[t] > 0.0:\n    out[t] = 1.0", {}),
    "garbage in an index": ("uninitialized", SHARED + "v = x[T.index(s[t]) % 64]", {}),
    "garbage through a scan": (
        "uninitialized",
        SHARED + "T.copy(x[1:64], s[1:64])\nT.cumsum(s, axis=0)\nout[0] = s[9]",
        {},
    ),
    "an absent lane": ("uninitialized", "v = T.shuffle_down(x[t], 1)\nout[t] = v", {"threads": 40}),
    "part of an Out": ("uninitialized", "if t < 63:\n    out[t] = x[t]", {"role": "Out"}),
    "a vector off its boundary": ("misaligned", VECTOR.format(2), {}),
    "a vector of an unaligned array": ("misaligned", VECTOR.format(0), {"extra": ', "unaligned"'}),
    "a barrier in a branch": ("divergent_barrier", "if t < 32:\n    T.barrier()", EXPLICIT),
    "a barrier in a loop": ("divergent_barrier", "for i in range(t):\n    T.barrier()", EXPLICIT),
    "half a warp": ("divergent_barrier", "if t < 48:\n    v = T.shuffle_up(x[t], 1)", EXPLICIT),
    "a circle of waits": ("no_progress", WAIT.format("b < 9", "3 - b"), {"blocks": 4}),
    "waits by block number": ("no_progress", WAIT.format("b > 0", "b - 1"), {"blocks": 1000}),
    "a fixed condition": ("no_progress", "while x[t] > 0.0:\n    out[t] = out[t] + 1.0", {}),
    "a step of 0": ("no_progress", "for i in range(0, 9, t):\n    pass", {}),
    "too many trips": ("no_progress", "for i in range(2000000000):\n    pass", {}),
}
SOUND = {
    "steps": (MIRROR.format("pass"), {}),
    "shared steps": (MIRROR.format("pass"), {"sync": "shared"}),
    "a barrier": (MIRROR.format("T.barrier()"), EXPLICIT),
    "a thread's own element": (SHARED + "s[t] = x[t]\ns[t] = s[t] + 1.0\nout[t] = s[t]", EXPLICIT),
    "the block's store": ("out[b] = out[b] + x[b]", {"blocks": 3}),
    "atomics": ("T.atomic_add(out[0], 1.0)", {"blocks": 7}),
    "neighbours in the arena": (ARENA.format(256), EXPLICIT),
    "garbage that is dropped": (SHARED + "v = s[t]\nout[t] = v if t > 99 else 1.0", {}),
    "garbage that is overwritten": (SHARED + "out[t] = s[t]\nout[t] = 1.0", {}),
    "garbage after a scan's end": (
        SHARED + "T.copy(x[0:9], s[0:9])\nT.cumsum(s, axis=0)\nout[0] = s[8]",
        {},
    ),
    "part of an InOut": ("if t < 63:\n    out[t] = x[t]", {}),
    "an aligned vector": (VECTOR.format(4), {}),
    "a barrier in some blocks": ("if b == 1:\n    T.barrier()", {"blocks": 3, **EXPLICIT}),
    "a shuffle in one warp": ("if t < 32:\n    v = T.shuffle_up(x[t], 1)", EXPLICIT),
    "a loop on memory": ("while out[t] < 3.0:\n    out[t] = out[t] + 1.0", {}),
    "waits among resident blocks": (WAIT.format("b > 0", "b - 1"), {"blocks": 40}),
}


@pytest.mark.parametrize("kind, body, options", FAULTY.values(), ids=FAULTY)
def test_a_hazard_is_found(kind, body, options):
    findings = findings_of(kernel(body, **{"host": STATUS, **options}))
    assert {finding.kind for finding in findings} == {kind}


@pytest.mark.parametrize("body, options", SOUND.values(), ids=SOUND)
def test_there_is_no_false_alarm(body, options):
    assert not findings_of(kernel(body, host=STATUS, **options))


def test_the_last_stage_is_held_to_hardware_rules():
    mirror = kernel(MIRROR.format("pass"))
    report = check(mirror, mirror, mirror)
    assert report.verdicts == ("ok", "unchanged", "unchanged") and kinds(report) == {"race"}
    assert report.first_bad == "insert_barriers" and not report


def test_a_race_names_both_threads_and_both_lines():
    (finding,) = findings_of(kernel(SHARED + "s[t] = x[t]\nout[t] = s[63 - t]", **EXPLICIT))
    assert finding.message.splitlines() == [
        "race in stage 'input', on shared buffer s",
        "  thread 63 writes s[63]    s[t] = x[t]           IR text, line 6",
        "  thread 0 reads s[63]      out[t] = s[63 - t]    IR text, line 7",
        "  IR line 6    s[t] = x[t]",
        "  IR line 7    out[t] = s[63 - t]",
        "No barrier separates them. Put T.barrier() between the two.",
    ]
    assert finding.lines == (6, 7) and [origin.line for origin in finding.origins] == [6, 7]


def test_garbage_is_traced_to_the_read_that_brought_it():
    body = SHARED + "if t != 20:\n    s[t] = x[t]\nv = s[63 - t]\nout[t ^ 1] = v + 1.0"
    (finding,) = findings_of(kernel(body))
    assert "thread 43 reads s[20]" in finding.message and "out[42]" in finding.message


@pytest.mark.parametrize("poll", ["pass", "v = T.atomic_load(status[0])"])
def test_an_endless_loop_meets_the_step_limit(poll, monkeypatch):
    monkeypatch.setattr(machine, "WHILE_LIMIT", 2000)
    body = f'n = T.var(0, "int32")\nwhile n >= 0:\n    n = n + 1\n    {poll}'
    (finding,) = findings_of(kernel(body, host=STATUS, blocks=50))
    assert finding.kind == "no_progress" and "2,000 statements" in finding.message
