"""Generated programs agree with NumPy: at every stage, through wgpu, and as CUDA on the host."""

import pytest
from fuzz import assignments, programs, threads, tiles
from fuzz.judge import few_refusals, judge_program, judge_tiles, judge_updates, places
from helpers import needs_webgpu
from hypothesis import given, settings
from hypothesis import strategies as st

FAMILIES = {
    "mixed": programs.any_programs(),
    "scans": programs.scans(),
    "schedules": programs.scheduled_programs(),
    "symbolic": programs.symbolic_programs(),
    "rows": programs.rows() | programs.symbolic_programs(programs.rows()),
    "gathers": programs.gathers() | programs.symbolic_programs(programs.gathers()),
    "products": programs.products(),
    "extents": programs.extents_as_values(),
}
KERNELS = {"tiles": tiles.tile_kernels(), "threads": threads.thread_kernels()}


def examples(on):
    """Building C++ and shaders is slow, so those places get fewer."""
    share = {"sim": 1, "webgpu": 2, "host": 5}[on]
    return settings(max_examples=settings.default.max_examples // share)


@places
@pytest.mark.parametrize("family", FAMILIES)
def test_tensor_programs(family, target, on):
    @examples(on)
    @given(FAMILIES[family])
    def holds(case):
        judge_program(case, target, on)

    with few_refusals():
        holds()


@pytest.mark.parametrize(
    "target, on", [("cuda", "sim"), pytest.param("webgpu", "webgpu", marks=needs_webgpu)]
)
def test_assignments_and_aliased_views(target, on):
    # WGSL lets a driver assume that floats are finite, and fold x - x.
    updates = assignments.updates(is_finite=on == "webgpu")

    @examples(on)
    @given(updates | programs.symbolic_programs(updates))
    def holds(case):
        judge_updates(case, target, on)

    with few_refusals():
        holds()


@places
@pytest.mark.parametrize("family", KERNELS)
@pytest.mark.sample(3)
def test_tile_kernels(family, target, on):
    @examples(on)
    @given(KERNELS[family])
    def holds(case):
        judge_tiles(case, target, on)

    with few_refusals():
        holds()


@settings(max_examples=settings.default.max_examples * 2)
@given(
    programs.any_programs(whole=False) | programs.scans(whole=False) | programs.rows(False),
    st.booleans(),
)
def test_rounding_raises_no_false_alarm(case, for_cuda):
    judge_program(case, "cuda" if for_cuda else "webgpu:software", "sim")
