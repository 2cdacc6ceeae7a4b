import functools
import html

import numpy as np
import pytest
from helpers import floats, needs_webgpu
from views.samples import blocked, f32, increment, relay, rope, running_total, scatter

import kernel_lab as kl
from kernel_lab.passes.pipeline import BUILT_IN
from kernel_lab.simulator import progress
from kernel_lab.workbench import actions


def said(bench):
    return html.unescape(bench.message.value)


@pytest.fixture
def bench():
    return kl.explore(running_total, floats(2, 48, 16), target="cuda:sm_90")


def test_its_line_of_python_makes_the_same_program(bench):
    first = bench.program.source
    bench.options["scan"].value = "two_pass"
    bench.options["tile"].value = 32
    bench.passes["vectorize"].value = False
    bench.sizes["x", 1].value = 70
    line = bench.settings.python
    assert line in html.unescape(bench.line.value) and "(2, 70, 16)" in line
    assert eval(line).source == bench.program.source != first
    assert "vectorize" not in [stage["name"] for stage in bench.stepper.record["stages"]]


def test_an_error_appears_in_place_and_the_next_change_clears_it(bench):
    bench.options["target"].value, bench.options["scan"].value = "webgpu", "rows"
    assert "innermost axis" in said(bench) and bench.buttons["Run"].disabled
    bench.options["scan"].value = None
    assert said(bench) == "" and not bench.buttons["Run"].disabled
    bench.sizes["x", 1].value = -1
    assert "not negative" in said(bench) and bench.program is None
    assert ".py, line" not in said(bench)


def test_parsed_text_needs_no_arguments():
    bench = kl.explore(kl.parse(kl.compile(increment, f32(2, 3), f32(2, 3)).stages[0].text))
    bench.buttons["Run"].click()
    assert "float32[2, 3]" in said(bench)


def test_the_buttons_run_check_and_profile(bench):
    for button, text in ("Run", "float32[2, 48, 16]"), ("Check", "ok"), ("Profile", "dram_bytes"):
        bench.buttons[button].click()
        assert text in said(bench)
    assert bench.stepper.report["ok"]


def test_a_tile_kernel_leaves_the_users_arrays_alone():
    x, out = np.full((2, 3), 41, "float32"), np.zeros((2, 3), "float32")
    bench = kl.explore(increment, x, out)
    bench.buttons["Run"].click()
    assert "42." in said(bench) and not out.any()
    assert bench.options["scan"].disabled and len(bench.sizes) == 2


def test_arrays_that_broadcast_are_resized_together():
    bench = kl.explore(rope, f32(2, "seq", 8), f32("seq", 8), f32("seq", 8))
    bench.sizes["x", 2].value, bench.sizes["seq"].value = 12, 5
    bench.buttons["Run"].click()
    assert "float32[2, 5, 12]" in said(bench)


def test_pinned_variants_are_compared(bench):
    for scan in "serial", "transpose", "transpose":
        bench.options["scan"].value = scan
        bench.buttons["Pin"].click()
    serial, transpose = bench.pinned.rows
    assert (serial.launches, transpose.launches) == (1, 3)
    assert "transpose" in bench.table.value and "image/png;base64,iVBOR" in bench.plot.value


@needs_webgpu
def test_a_timing_names_its_device(bench):
    bench.options["target"].value = "webgpu"
    bench.buttons["Time"].click()
    assert next(d.name for d in kl.devices() if d.kind == "webgpu") in said(bench)


def test_a_mistake_in_the_call_is_raised():
    with pytest.raises(kl.Error, match="Unknown option"):
        kl.explore(running_total, floats(2, 3), stratgy="rows")


def test_the_stepper_shows_the_program_for_the_chosen_sizes():
    bench = kl.explore(lambda x, axis: x.cumsum(axis), f32("n"), axis=0, target="cuda")
    assert not bench.stepper.record["specializedFor"]
    bench.sizes["n"].value = 40_000
    bench.buttons["Check"].click()
    assert "n % 16 == 0" in bench.stepper.record["specializedFor"] and bench.stepper.report["ok"]


def press_all(bench):
    """What each button says. Time needs a device."""
    told = {}
    for name in "Run", "Check", "Profile", "Pin":
        bench.buttons[name].click()
        told[name] = said(bench)
        assert "kl-failed" not in told[name], told[name]
    assert bench.pinned.rows[-1].status == "ok"
    return told


X = floats(4, 8)
CALLS = {
    "a NumPy function": (np.cumsum, (X,), {"axis": 1}),
    "arrays by keyword": (lambda a, b: a - b, (), {"b": X, "a": X + 1}),
    "a scalar type": (lambda x, d: x.cumsum(1, dtype=d), (X, np.float32), {}),
    "a dtype": (lambda x, d: x.astype(d), (X,), {"d": np.dtype("float16")}),
    "scalars": (lambda x, a, b, s: x.reshape(s) * a + b, (X, 0.5, np.float32(2), (8, 4)), {}),
    "a list": (np.cumsum, ([1.0, 2.0, 3.0],), {}),
    "a ufunc": (lambda x, op: op(x), (X, np.exp), {}),
    "a kernel": (blocked, (X[0],), {"block": 4, "out": X[1]}),
    "a pipeline": (np.exp, (X,), {"pipeline": kl.Pipeline.default().without("vectorize")}),
}


@pytest.mark.parametrize("call", CALLS)
def test_any_call_of_compile_works_and_is_spelt_as_python_that_runs(call):
    fn, args, named = CALLS[call]
    wanted = kl.compile(fn, *args, **named, target="cuda").source
    names = {"kl": kl, "np": np, "blocked": blocked}
    bench = eval(
        "kl.explore(*_args, **_named)",
        names | {"_args": (fn, *args), "_named": named | {"target": "cuda"}},
    )
    press_all(bench)
    again = eval(bench.settings.python, names)
    assert bench.program.source == wanted
    assert again.source.replace(again.name, "") == wanted.replace(bench.program.name, "")


def test_what_has_no_name_is_spelt_as_it_was_written_or_said_to_have_none():
    bench = kl.explore(functools.partial(np.cumsum, axis=0), X)
    assert eval(bench.settings.python).source == bench.program.source
    bench = kl.explore(*[functools.partial(np.cumsum, axis=0), X])
    assert "in place of function_1" in bench.settings.python


def test_the_dtype_and_the_constants_have_controls():
    x = np.arange(10, dtype="float32")
    bench = kl.explore(blocked, x, x.copy(), 4, target="cuda")
    bench.buttons["Pin"].click()
    bench.constants["block"].value, bench.constants["gain"].value = 8, 100
    bench.buttons["Pin"].click()
    bench.dtypes["float32"].value = "int32"
    told = press_all(bench)
    assert "int32[10]" in told["Run"] and "900]" in told["Run"] and "(converted)" in told["Run"]
    assert eval(bench.settings.python).source == bench.program.source
    assert len(bench.pinned.rows) == 3


def test_a_constant_that_is_mistyped_is_reported_in_place():
    bench = kl.explore(lambda x, shape: x.reshape(shape) + 1, X, (8, 4))
    bench.constants["shape"].value = "(8,"
    assert "needs a Python literal" in said(bench) and "do not compile" in repr(bench)
    bench.constants["shape"].value = "(2, 16)"
    assert "float32[2, 16]" in press_all(bench)["Run"]


def test_the_options_of_a_jit_function_start_the_controls_and_can_be_unset():
    bench = kl.explore(kl.jit(running_total, scan="two_pass", target="cuda"), floats(2, 48, 16))
    assert "two_pass" in bench.program.stages["schedule"].text
    bench.options["scan"].value = None
    assert "two_pass" not in bench.program.stages["schedule"].text


@needs_webgpu
def test_it_starts_on_a_target_that_can_be_timed():
    bench = kl.explore(np.exp, X)
    bench.buttons["Time"].click()
    assert "half the interquartile range" in said(bench)


OPTIONAL_PASSES = [fn.__name__ for fn, it in BUILT_IN.items() if it.is_optional]


@pytest.mark.parametrize("name", OPTIONAL_PASSES)
def test_a_pass_that_is_offered_can_be_skipped(name):
    pipeline = kl.Pipeline.default().without(name)
    calls = [(rope, [f32(4, 8)] * 3, None), (relay, [f32(512)] * 2, None)]
    calls += [(running_total, [f32(2, 64, 8)], scan) for scan in ("lookback", "transpose")]
    for fn, args, scan in calls:
        assert name not in kl.compile(fn, *args, target="cuda", scan=scan, pipeline=pipeline).stages


def test_no_step_of_the_lowering_is_offered(bench):
    assert set(bench.passes) == set(OPTIONAL_PASSES)


def test_a_pin_names_the_strategy_that_ran():
    bench = kl.explore(lambda x: x.cumsum(1), f32("m", "n"), target="cuda:sm_75")
    bench.sizes["m"].value, bench.sizes["n"].value = 1, 20_000
    bench.buttons["Pin"].click()
    general, special = (
        it.stages["schedule"].ir.kernels[-1].strategy
        for it in (bench.program, bench.program.specialize(f32(1, 20_000)))
    )
    assert bench.pinned.rows[0].note == special != general


def test_a_variant_with_a_race_is_not_pinned_as_sound(monkeypatch):
    bench = kl.explore(relay, floats(512), floats(512), target="cuda")
    bench.passes["insert_barriers"].value = False
    monkeypatch.setattr(actions, "QUICK_TO_CHECK", 100)
    bench.buttons["Pin"].click()
    (row,) = bench.pinned.rows
    assert (row.status, row.dram_bytes) == ("wrong", None) and "race" in row.note


def test_a_check_says_when_the_users_values_were_resized():
    idx = np.random.default_rng(0).permutation(64).astype("int32")
    bench = kl.explore(scatter, floats(64), idx, floats(64), target="cuda")
    assert press_all(bench)["Check"].endswith("Checked on your arrays.</pre>")
    bench.sizes["x", 0].value = 70
    bench.buttons["Check"].click()
    assert "repeated or cut to size" in said(bench)


def test_progress_and_interrupts_show_in_place(bench, monkeypatch, capsys):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    seen = []
    bench.message.observe(lambda change: seen.append(change["new"]), "value")
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    bench.buttons["Check"].click()
    assert any("Checking running_total" in text and "%" in text for text in seen)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(kl.Program, "check", interrupt)
    bench.buttons["Check"].click()
    assert "interrupted" in said(bench) and not bench.buttons["Check"].disabled


def test_a_missing_pass_is_blamed_and_not_the_last_one():
    bench = kl.explore(relay, floats(512), floats(512), target="cuda")
    bench.passes["insert_barriers"].value = False
    bench.buttons["Check"].click()
    report = bench.program.check()
    assert "lacks insert_barriers" in said(bench) and "bad" not in bench.stepper.report["verdicts"]
    assert report.first_bad == "insert_barriers" and "merge_shared" not in str(report)


def test_a_products_three_extents_can_differ():
    bench = kl.explore(lambda a, b: a @ b, floats(16, 16), floats(16, 16), target="cuda")
    for field, extent in zip(bench.sizes.values(), (3, 5, 7), strict=True):
        field.value = extent
    assert [x.shape for x in bench.settings.arguments()] == [(3, 5), (5, 7)] and bench.program
    flipped = kl.explore(lambda a, b: a[::-1] + b, floats(16), floats(16), target="cuda")
    assert len(flipped.sizes) == 1


def test_fractions_do_not_become_zeros_as_integers():
    bench = kl.explore(np.cumsum, abs(floats(64)) % 1, target="cuda")
    bench.dtypes["float32"].value = "int32"
    inputs = bench.settings.inputs(bench.program)
    assert inputs.make()[0].any() and inputs.source == "made-up data"


def test_a_square_product_in_the_tile_language_has_three_sizes():
    @kl.tile.kernel
    def matmul(a, b, c):
        for i, j in kl.tile.grid(c.shape[0], c.shape[1], threads=32):
            total = kl.tile.var(0, "float32")
            for n in range(a.shape[1]):
                total += a[i, n] * b[n, j]
            c[i, j] = total

    bench = kl.explore(matmul, f32(8, 8), f32(8, 8), f32(8, 8))
    for field, size in zip(bench.sizes.values(), (3, 5, 7), strict=True):
        field.value = size
    assert bench.settings.case == "float32[3, 5], float32[5, 7], float32[3, 7]"


def shown(bench):
    return {knob for knob, menu in bench.knobs.items() if menu.layout.display != "none"}


def test_each_knob_has_a_menu_that_shows_what_was_chosen(bench):
    (knobs,) = bench.program.config.values()
    assert shown(bench) == set(knobs)
    assert bench.knobs["threads"].label == f"auto ({knobs['threads']})"
    bench.knobs["threads"].value = 64
    assert bench.program.launches()[0].threads == 64 != knobs["threads"]
    assert eval(bench.settings.python).source == bench.program.source
    bench.knobs["strategy"].value = "two_pass"
    assert "chunks" in shown(bench) and "threads=64" in bench.settings.label


def test_an_illegal_knob_can_be_taken_back(bench):
    first = bench.program.source
    bench.knobs["run"].value = 1024
    assert "registers" in said(bench) and bench.program is None
    bench.knobs["run"].value = None
    assert bench.program.source == first


def test_the_knobs_of_one_kernel_leave_the_others_alone():
    bench = kl.explore(lambda x: kl.materialize(x * 2).sum(0), f32(64, 64), target="cuda")
    before = bench.program.config
    bench.kernel.value = "kernel 0"
    bench.knobs["threads"].value = 32
    after = bench.program.config
    assert after["kernel 0"]["threads"] == 32 and after["kernel 1"] == before["kernel 1"]


@needs_webgpu
def test_tune_turns_the_knobs_and_shows_the_difference(monkeypatch):
    monkeypatch.setattr(actions, "SECONDS_TO_TUNE", 1.5)
    bench = kl.explore(running_total, floats(2, 48, 16), target="webgpu")
    default = bench.program.source
    bench.buttons["Tune"].click()
    assert "Tried" in said(bench)
    assert bench.program.source == bench.tuned.best.program.source == bench.difference.b.source
    assert bench.difference.a.source == default


def test_run_passes_over_a_result_that_is_none():
    bench = kl.explore(lambda x: (x * 2, None), floats(4, 8), target="cuda:sm_90")
    bench.buttons["Run"].click()
    assert "float32[4, 8]" in said(bench)
