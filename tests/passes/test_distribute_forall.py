import pytest

from kernel_lab.passes.kernel.distribute_forall import distribute_forall

BEFORE = """
for b in T.grid(1, threads=64):
    for i in T.forall(150):
        y[i] = y[i] + x[i]
"""
FORMS = {
    "strided": """
        for b in T.grid(1, threads=64):
            with T.independent():
                for i in range(T.thread_id(), 150, 64):
                    y[i] = y[i] + x[i]
    """,
    "guarded": """
        for b in T.grid(1, threads=64):
            with T.independent():
                for round in T.unroll(3):
                    i = round * 64 + T.thread_id()
                    if i < 150:
                        y[i] = y[i] + x[i]
    """,
    "peeled": """
        for b in T.grid(1, threads=64):
            with T.independent():
                for round in T.unroll(2):
                    i = round * 64 + T.thread_id()
                    y[i] = y[i] + x[i]
                if T.thread_id() < 22:
                    i = 128 + T.thread_id()
                    y[i] = y[i] + x[i]
    """,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_three_overhangs(apply, form):
    apply(distribute_forall, BEFORE, FORMS[form], overhang=form)


def test_without_an_overhang_the_forms_agree(apply):
    even = BEFORE.replace("150", "128")
    assert len({apply(distribute_forall, even, overhang=form)[0] for form in FORMS}) == 1


def test_the_default_depends_on_the_body(apply):
    large = BEFORE.replace("x[i]", " + ".join(["x[i]"] * 30))
    for body, form in [
        (BEFORE, "peeled"),
        (large, "guarded"),
        (large.replace("150", "n"), "strided"),
    ]:
        assert f"is {form}, since a body of" in apply(distribute_forall, body)[1][0]


def test_one_thread_makes_the_blocks_store(apply):
    before = "for b in T.grid(2, threads=64):\n    y[b] = y[b] + 1.0"
    assert "if T.thread_id() == 0:" in apply(distribute_forall, before)[0]
