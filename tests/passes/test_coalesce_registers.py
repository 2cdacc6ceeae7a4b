import pytest

from kernel_lab.passes.kernel.coalesce_registers import coalesce_registers

GRID = """
for b in T.grid(1, threads=32):
    t = T.thread_id()
    loaded = T.local((4,), "float32")
    items = T.local((2, 2), "float32")
    {}
    for n in T.unroll(4):
        loaded[n] = x[t * 4 + n]
    for i in T.unroll(2):
        for j in T.unroll(2):
            items[i, j] = loaded[{}]
    {}
    for i in T.unroll(2):
        y[t * 4 + i] = items[i, 1] - items[0, i]
"""


def test_a_copy_and_its_source_become_one_array(apply):
    after = """
    for b in T.grid(1, threads=32):
        t = T.thread_id()
        loaded = T.local((4,), "float32")
        for n in T.unroll(4):
            loaded[n] = x[t * 4 + n]
        for i in T.unroll(2):
            y[t * 4 + i] = loaded[i * 2 + 1] - loaded[i]
    """
    apply(coalesce_registers, GRID.format("", "i * 2 + j", ""), after)


@pytest.mark.parametrize(
    "before, index, after",
    [
        ("", "j * 2 + i", ""),
        ("", "i * 2", ""),
        ("", "i * 2 + j", "loaded[1] = 7.0"),
        ("", "i * 2 + j", "items[0, 0] = 7.0; y[t * 4 + 3] = loaded[0]"),
        ("items[0, 0] = 7.0", "i * 2 + j", ""),
    ],
    ids=["transposed", "in part", "source written", "source read", "target in use"],
)
def test_any_other_copy_stays(apply, before, index, after):
    text = GRID.format(before, index, after)
    apply(coalesce_registers, text, text)
