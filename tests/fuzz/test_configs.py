"""No legal config changes an answer, however far from the default it is."""

import pytest
from fuzz import programs
from fuzz.judge import compiled, judge_program
from helpers import needs_webgpu
from hypothesis import given, settings
from hypothesis import strategies as st

import kernel_lab as kl
from kernel_lab.driver.configs import steps_from
from kernel_lab.driver.program import compilation_of
from kernel_lab.ir.config import WORDS

FAMILIES = {
    "mixed": programs.programs(most=3),
    "scans": programs.scans(),
    "rows": programs.rows(),
    "products": programs.products(),
}


def _moved(data, prog):
    """A neighbour, or else one number at any value. Also whether the knobs are known to suit."""
    steps = list(steps_from(compilation_of(prog)))
    if steps and data.draw(st.integers(0, 3)):
        knob = data.draw(st.sampled_from(sorted({step.knob for step in steps})))
        configs = [step.config for step in steps if step.knob == knob]
        return data.draw(st.sampled_from(configs)), True
    kernel = data.draw(st.sampled_from(list(prog.config)))
    knobs = prog.config[kernel]
    knob = data.draw(st.sampled_from([knob for knob in knobs if knob not in WORDS]))
    kept = {name: value for name, value in knobs.items() if name in WORDS}
    value = data.draw(st.sampled_from([1, 3, 5, 6, 24, 96]))
    return prog.config | {kernel: kept | {knob: value}}, False


@pytest.mark.parametrize(
    "target, on",
    [("cuda", "sim"), ("webgpu:gpu", "sim"), pytest.param("webgpu", "webgpu", marks=needs_webgpu)],
)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sample(2)
def test_a_walk_through_configs(family, target, on):
    moves = []

    @settings(max_examples=settings.default.max_examples // 2)
    @given(FAMILIES[family], st.data())
    def holds(case, data):
        case.options.clear()
        prog = compiled(case, target)
        for _ in range(data.draw(st.integers(2, 6)) if prog.config else 0):
            config, is_legal = _moved(data, prog)
            before, case.options = case.options, {"config": config}
            try:
                prog = case.compile(target)
            except kl.Error as error:
                is_misfit = "does not suit" in str(error) and not is_legal
                assert is_misfit or "shared memory" in str(error)
                case.options = before
        moves.append(bool(case.options))
        judge_program(case, target, on)
        case.options = {"config": prog.config}
        assert case.compile(target).source == prog.source

    holds()
    assert any(moves)
