import itertools
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_runs, assert_same, counts, everywhere, floats

import kernel_lab as kl
from kernel_lab import tile as T


@everywhere
def test_any_memory_layout(target, on):
    frozen = counts(12, 20)
    frozen.flags.writeable = False
    prog = kl.compile(lambda x: x.cumsum(1), frozen, target=target)
    views = [counts(20, 12).T, counts(12, 40)[::-1, ::2], counts(241)[1:].reshape(12, 20)]
    for x in [*views, np.broadcast_to(counts(20), (12, 20)), counts(12, 20, dtype=">f4"), frozen]:
        before = x.copy()
        assert_same(prog.run(x, on=on), x.astype("float32").cumsum(1), exact=True)
        np.testing.assert_array_equal(x, before)


@everywhere
def test_scalars_captured_arrays_and_awkward_names(target, on):
    weights = floats(20)

    def fn(int, θ, T, gain, axis, bias=0.25):
        return (int * weights * gain**2 + θ).cumsum(axis) + T + bias

    args = floats(6, 20), floats(20), np.float32(3), 0.5, 1
    prog = assert_runs(fn, *args, target=target, on=on)
    assert_same(prog.run(*args[:3], 2.0, 1, on=on), fn(*args[:3], 2.0, 1))
    with pytest.raises(kl.Error, match="axis was 1"):
        prog.run(*args[:4], 0, on=on)


def test_results_keep_their_containers():
    x = counts(4)
    got = kl.compile(lambda x: {"pair": [x + 1, x], "total": x.sum()}, x).run(x, on="sim")
    assert_same(got["pair"], [x + 1, x])
    assert got["total"] == x.sum() and type(got["total"]) is np.float32
    assert not np.shares_memory(got["pair"][1], x)


def test_a_check_blames_no_stage_for_a_changed_function():
    weights = counts(5)
    prog = kl.compile(lambda x: x * weights, weights)
    weights += 1
    with pytest.raises(kl.Error, match="Compile it again"):
        prog.check()


def test_keywords_lists_and_python_numbers():
    def fn(x, gain, *, axis):
        return (x * gain).cumsum(axis)

    x = counts(2, 3)
    prog = kl.compile(kl.jit(fn, target="cuda:sm_75"), x, gain=np.float32(2), axis=1)
    assert prog.target == "cuda:sm_75" and prog.check(x, axis=1, gain=3).ok
    assert_same(prog.run(x.tolist(), gain=0.5, axis=1, on="sim"), fn(x, 0.5, axis=1))
    with pytest.raises(kl.Error, match="no more arguments here, and got onn"):
        prog.run(x, 0.5, 1, onn="sim")
    whole = kl.compile(np.cumsum, kl.spec(2, "int8"))
    for spoilt in ([1.5, 2], [300, 1]):
        with pytest.raises(kl.Error, match="must be int8"):
            whole(spoilt)


def test_what_cannot_fit_in_memory_is_refused():
    with pytest.raises(kl.Error, match="too large"):
        kl.compile(np.cumsum, kl.spec(1 << 40, "float32")).check()


@T.kernel
def reverse(x, out, gain=1.0):
    (n,) = x.shape
    for _ in T.grid(1, threads=32):
        for i in T.forall(n):
            out[i] = x[n - 1 - i] * gain


@everywhere
def test_a_kernel_writes_into_views_and_into_its_own_input(target, on):
    x, wide = counts(100), np.zeros(200, ">f4")
    prog = kl.compile(reverse, x, x, 1.0, target=target)
    prog.run(x, wide[::2], 2.0, on=on)
    np.testing.assert_array_equal(wide, np.stack([x[::-1] * 2, 0 * x], 1).ravel())
    before = x.copy()
    prog.run(x, x, 1.0, on=on)
    assert_same(x, before[::-1], exact=True)
    with pytest.raises(kl.Error, match="read-only"):
        prog.run(x, np.broadcast_to(x, 100), 1.0, on=on)


def test_specializations_are_compiled_under_the_facts_of_a_call():
    seen = []

    def spy(ir, ctx):
        seen.append(str(ir))
        return ir

    pipeline = kl.Pipeline.default().insert_after("schedule", spy)
    prog = kl.compile(np.cumsum, kl.spec("n", "float32"), target="cuda", pipeline=pipeline)
    source = prog.source
    for n in (5, 77, 40_000, 40_016, 40_001):
        x = counts(n)
        assert_same(prog.run(x, on="sim"), x.cumsum(), exact=True)
    assert prog.source == source and len(seen) == 3
    assert ["assert n % 16 == 0" in text for text in seen] == [False, True, False]


def test_specialize_gives_the_program_that_a_call_runs():
    general, x = kl.compile(np.cumsum, kl.spec("n", "float32"), target="cuda"), counts(40_000)
    special = general.specialize(x)
    assert special.source != general.source and "specialized for n % 16 == 0" in str(special)
    assert general.specialize(kl.spec(40_016, "float32")) is special is special.specialize(x)
    assert general.specialize(x[:9]) is general is special.specialize(x[:9])
    assert general.specialize(kl.spec(1 << 36, "float32")).stages[-1].ir.index == "int64"
    assert "specialized for n == 0" in str(general.specialize(kl.spec(0, "float32")))
    assert special.profile().floor_bytes == 2 * x.nbytes and special.check().ok
    for wrong, words in (("n", "float32"), "Give a number"), ((9, "int8"), "must be float32"):
        with pytest.raises(kl.Error, match=words):
            general.specialize(kl.spec(*wrong))


def test_findings_and_profiles_say_when_their_lines_are_a_specializations():
    @T.kernel
    def shifted(x, out):
        for b in T.grid(x.shape[0] // 64, threads=64):
            for i in T.forall(64):
                out[b * 64 + i] = x[b * 64 + i + 1]

    x, line = counts(1 << 15), kl.spec("n", "float32")
    general = kl.compile(shifted, line, line, target="cuda")
    special = general.specialize(line_of_x := kl.spec(x.shape, x.dtype), line_of_x)
    finding = general.check(x, x.copy()).findings[0]
    assert "x[" in special.stages[finding.stage].lines[finding.lines[0] - 1].text
    assert "specialization for n % 16 == 0" in finding.message
    assert "specializ" not in special.check(x, x.copy()).findings[0].message
    with pytest.raises(kl.Error, match=r"prog\.specialize"):
        general.run(x, x.copy(), on="sim")

    scan = kl.compile(np.cumsum, line, target="cuda")
    profile, lines = scan.profile(x), scan.specialize(x).stages[-1].lines
    assert all(site.text == lines[site.line - 1].text.strip() for site in profile.sites)
    assert "prog.specialize" in repr(profile) and "specializ" not in repr(scan.profile(x[:9]))


def test_indices_widen_only_when_they_must():
    def width(rows):
        return (
            kl.compile(lambda x: x + 1, kl.spec((rows, 4096), "int8"), target="cuda")
            .stages[-1]
            .ir.index
        )

    assert (width(1 << 18), width(1 << 19)) == ("int32", "int64")

    @T.kernel
    def hashed(out):
        for _ in T.grid(1, threads=32):
            for i in T.forall(100):
                out[i] = i * 2654435761 % 1000

    out = np.zeros(100, "int32")
    kl.compile(hashed, out, target="cuda").run(out, on="sim")
    assert out.tolist() == [i * 2654435761 % 1000 for i in range(100)]


def test_indices_widen_for_the_call_that_needs_it():
    @T.kernel
    def scrambled(out):
        (n,) = out.shape
        for _ in T.grid(1):
            for i in T.forall(n):
                out[i] = i * i % n

    @T.kernel
    def generated(out):
        for _ in T.grid(1, threads=4):
            state = T.thread_id()
            for _ in range(3):
                state = state * 48_271 % 2_147_483_647
            out[T.thread_id()] = state

    prog, out = kl.compile(scrambled, kl.spec("n", "int32")), np.zeros(50_000, "int32")
    prog.run(out, on="sim")
    assert prog.stages[0].ir.index == "int32"
    np.testing.assert_array_equal(out, np.arange(50_000) ** 2 % 50_000)
    kl.compile(generated, out[:4]).run(out[:4], on="sim")
    assert out[:4].tolist() == [t * 48_271**3 % 2_147_483_647 for t in range(4)]


def test_stages_tell_the_story():
    x = counts(6, 300)
    stages = kl.compile(lambda x: (x * 2).cumsum(1), x, target="cuda").stages
    assert stages[0].name == "input" and stages["simplify"] is stages[-7]
    for before, after in itertools.pairwise(stages):
        assert after.changed == (after.text != before.text) and after.doc
        assert_same(after.run(x), (x * 2).cumsum(1), exact=True)
    origins = {line.origin.text for line in stages[-1].lines if line.origin}
    assert origins and all("cumsum(1)" in text for text in origins)
    assert all(line.origin for line in stages[-1].lines if line.node)


def test_wrong_arguments_are_refused_at_the_callers_line():
    arg, good = kl.spec(("n", 6), "float32"), floats(4, 6)
    prog = kl.compile(lambda x, y: x + y, arg, arg, target="cuda")
    for args, words in [
        ((good,), r"\(x, y\)"),
        ((good, floats(5, 6)), "n is 4"),
        ((good, floats(4, 7)), "shape"),
        ((good, good.astype("int32")), "float32"),
        ((good, "x"), "array of numbers"),
        ((good, arg), "no data"),
    ]:
        with pytest.raises(kl.Error, match=words) as caught:
            prog.run(*args, on="sim")
        assert "prog.run" in caught.value.origin.text
    with pytest.raises(kl.Error, match="target='webgpu'"):
        prog.run(good, good, on="webgpu")


@pytest.mark.parametrize(
    "options, words",
    [
        ({"scan": "seriel"}, "'serial'"),
        ({"target": "cude"}, "'cuda'"),
        ({"target": "cuda:sm_60"}, "too old"),
        ({"overhand": "peeled"}, "'overhang'"),
        ({"tile": (4, 4)}, "size of one tile"),
        ({"pipeline": []}, "Pipeline"),
    ],
)
def test_a_misspelt_option_is_refused(options, words):
    with pytest.raises(kl.Error, match=words):
        kl.compile(np.cumsum, floats(4), **options)


def test_a_long_program_needs_no_deep_recursion():
    def fn(x):
        for k in range(600):
            x = np.flip(x * 0.999 + k % 3)
        return x

    assert_runs(fn, floats(33))


def test_the_compiler_stands_alone_and_announces_the_simulator_once():
    code = (
        "import sys, numpy as np, kernel_lab as kl\n"
        "from kernel_lab.runtime import cuda\n"
        "cuda.find = lambda: None\n"
        "x = np.ones((4, 9), 'float32')\n"
        "prog = kl.compile(lambda x: x.cumsum(0), x, target='cuda')\n"
        "prog(x), prog(x)\n"
        "print(*{'ipywidgets', 'anywidget', 'matplotlib', 'graphviz', 'wgpu'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert not done.stdout.strip() and done.stderr.count("simulator") == 1


def test_made_up_arguments_stay_small_beside_large_static_extents():
    prog = kl.compile(lambda x: -x, kl.spec(("batch", "seq", 32, 128), "float32"), target="cuda")
    assert prog.profile().floor_bytes == 2 * (3 * 5 * 32 * 128) * 4


def test_a_constant_need_not_be_passed_again():
    @T.kernel
    def scale(x, by, out: T.Out, plus):
        for _ in T.grid(1, threads=8):
            for i in T.forall(8):
                out[i] = x[i] * by + plus

    x = floats(8)
    prog = kl.compile(scale, x, 2, x, 1, target="cuda")
    for returned in prog.run(x, on="sim"), prog.run(x, 2, on="sim"), prog.run(x, 2, 1, on="sim"):
        np.testing.assert_array_equal(returned, x * 2 + 1)
    first, second, third = np.zeros((3, 8), "float32")
    prog.run(x, first, on="sim")
    prog.run(x, 2, second, on="sim")
    prog.run(x, out=third, plus=1, on="sim")
    np.testing.assert_array_equal([first, second, third], [x * 2 + 1] * 3)
    with pytest.raises(kl.Error, match="by was 2"):
        prog.run(x, 3, first, on="sim")
    assert kl.compile(np.cumsum, x, axis=0).check(x).ok
