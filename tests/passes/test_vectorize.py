import pytest

from kernel_lab.passes.kernel.vectorize import vectorize


def forall(body, count=256):
    lines = "".join(f"\n        {line}" for line in body.split("; "))
    return f"for b in T.grid(1, threads=32):\n    for i in T.forall({count}):{lines}"


def test_a_forall_takes_a_vector_for_each_item(apply):
    after = """
        for b in T.grid(1, threads=32):
            for iv in T.forall(64):
                x_v = T.local((4,), "float32")
                y_v = T.local((4,), "float32")
                x_v[0:4] = x[252 - iv * 4:][:4]
                for v in T.unroll(4):
                    i = iv * 4 + v
                    y_v[v] = x_v[3 - v]
                y[iv * 4:iv * 4 + 4] = y_v[0:4]
    """
    apply(vectorize, forall("y[i] = x[255 - i]"), after)


@pytest.mark.parametrize(
    "body, notes",
    [
        ("y[i] = x[i + 2]", {"x is loaded 8", "y is stored 8"}),
        ("y[i] = x[i + 1]", set()),
        ("y[i] = x[i * 2]", set()),
        ("y[i] = y[i] + x[0]", {"y is loaded 16", "y is stored 16"}),
        ("y[i] = x[i]; y[i] = y[i] * 2.0", set()),
        ("if x[i] > 9.0: y[i] = x[i]", set()),
        ("if i < n - 201: y[i] = x[i]", {"x is loaded 16", "y is stored 16"}),
    ],
)
def test_what_is_widened(apply, body, notes):
    _, made = apply(vectorize, forall(body, 128))
    assert {note.partition(" bytes at a time")[0] for note in made} == notes


def test_no_thread_goes_idle_for_a_vector(apply):
    assert "T.forall(32)" in apply(vectorize, forall("y[i] = x[i]", 64))[0]
