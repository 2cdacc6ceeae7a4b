import re

import numpy as np
import pytest
from helpers import floats
from views.samples import compiled, increment, running_total

import kernel_lab as kl
from kernel_lab import views
from kernel_lab.views.stepper.parts import Parts

SCALAR = kl.Pipeline.default().without("vectorize")


@pytest.fixture(scope="module")
def pair():
    return [compiled(running_total, (2, 64, 32), pipeline=it) for it in (None, SCALAR)]


def test_it_prints_where_the_programs_part_and_both_profiles(pair):
    text = str(kl.diff(*pair))
    assert re.search(r"flatten_indices +the same", text) and "no vectorize" in text
    assert re.search(r"vectorize +\+\d+ -\d+ +only in a", text)
    a, b = (f"{it.profile().coalescing:.0%}" for it in pair)
    assert a != b and re.search(rf"coalescing +{a} +{b}", text) and "made-up data" in text


@pytest.mark.parametrize("flipped", [False, True])
def test_the_record_holds_both_programs_at_every_pass(pair, flipped):
    a, b = pair[::-1] if flipped else pair
    record = views.show(kl.diff(a, b)).record
    assert record["stages"][record["start"]["stage"]]["name"] == "vectorize"
    for prog, absent, side in (a, "b", lambda it: it["rival"]), (b, "a", lambda it: it):
        rows, texts = None, []
        for stage in record["stages"]:
            rows = side(stage)["lines"] or rows
            texts += [[record["texts"][row[0]] for row in rows]] * (stage["onlyIn"] != absent)
        assert texts == [stage.text.splitlines() for stage in prog.stages]


def test_a_function_and_a_tile_kernel_for_other_targets_are_compared(tmp_path):
    x = floats(4, 8)
    both = kl.diff(kl.compile(lambda x: x + 1, x, target="webgpu:gpu"), kl.compile(increment, x, x))
    parts = Parts(both)
    assert all("figures" in parts[key] for key in parts.exported())
    assert re.search(r"schedule .* only in a", str(both))
    both.save_html(tmp_path / "page.html")
    assert "T.forall" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_figure_that_only_one_program_has_is_listed():
    x = kl.spec((64, 64), "float16")
    a, b = (kl.compile(fn, x, x, target="cuda") for fn in (np.matmul, np.add))
    assert re.search(r"on tensor cores +\d+% +-", str(kl.diff(a, b)))


def test_arguments_choose_the_specializations_and_large_ones_are_not_counted():
    a, b = (kl.compile(np.exp, kl.spec("n", "float32"), pipeline=it) for it in (None, SCALAR))
    text = str(kl.diff(a, b, kl.spec(1 << 26, "float32")))
    assert "n % 16 == 0" in text and "Not counted" in text


def test_refusals(pair):
    with pytest.raises(kl.Error, match=r"kl\.diff"):
        views.show(*pair)
    with pytest.raises(kl.Error, match=r"kl\.compile"):
        kl.diff(pair[0], running_total)
