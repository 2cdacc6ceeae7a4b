"""Each line leads to the lines that it came from, and to no others."""

import numpy as np
import pytest
from helpers import floats, needs_nvrtc

import kernel_lab as kl
from kernel_lab import views
from kernel_lab.views.stepper.parts import Parts


def softmax(x):
    peak = x.max(-1, keepdims=True)
    e = np.exp(x - peak)
    total = e.sum(-1, keepdims=True)
    return e / total


def then(first, second):
    decay = first[0] * second[0]
    return decay, first[1] * second[0] + second[1]


def first_words(lines, word):
    return {line.origin.text.split()[0] for line in lines if word in line.text}


def descendants(prog, stage, word):
    """The numbers of the lines of emitted source that stem from one statement, and their texts."""
    record = views.show(prog).record
    rows = next(it["lines"] for it in record["stages"] if it["name"] == stage)
    family = {next(row[2] for row in rows if word in record["texts"][row[0]])}
    for node, parents in enumerate(record["parents"]):
        family |= {node} if family.intersection(parents) else set()
    lines = enumerate(record["source"]["lines"], 1)
    return {number: record["texts"][row[0]] for number, row in lines if row[2] in family}


@pytest.mark.parametrize("shape", [(64, 1024), (4096, 50_000)])
def test_each_reduction_and_read_is_credited_to_its_own_line(shape):
    prog = kl.compile(softmax, kl.spec(shape, "float32"), target="cuda")
    lines = prog.stages["lower_to_loops"].lines
    assert (first_words(lines, "T.max("), first_words(lines, "T.sum(")) == ({"peak"}, {"total"})
    assert first_words(prog.stages["segment"].lines, "read(x)") == {"peak"}
    assert first_words(prog.stages[-1].lines, "shuffle") == {"peak", "total"}


def test_a_statement_leads_to_its_own_source_alone():
    prog = kl.compile(np.cumsum, kl.spec(1 << 22, "float32"), target="cuda")
    looked = "\n".join(descendants(prog, "lower_to_loops", "T.look_back").values())
    scanned = "\n".join(descendants(prog, "lower_to_loops", "T.cumsum").values())
    assert "nanosleep" in looked and "nanosleep" not in scanned and "__shfl_up" in scanned
    assert not any(word in looked + scanned for word in ("x[", "out["))


def test_an_operators_body_is_credited_to_its_lines():
    fn = lambda a, b: kl.scan((a, b), 0, op=then, identity=(1, 0))[1]  # noqa: E731
    prog = kl.compile(fn, floats(512), floats(512), target="cuda")
    assert first_words(prog.stages[0].lines, "return a0") == {"decay"}
    assert {"decay", "return"} <= first_words(prog.stages[-1].lines, "then")


@needs_nvrtc
@pytest.mark.parametrize("kind, opcode", [("ptx", "ex2"), ("sass", "MUFU.EX2")])
def test_assembly_leads_to_the_statement_that_it_came_from(kind, opcode):
    prog = kl.compile(softmax, floats(64, 1024), target="cuda")
    part, own = Parts(prog)[kind], descendants(prog, "input", "exp(")
    pairs = list(zip(part["text"].splitlines(), part["sourceLines"], strict=True))
    found = {number for text, number in pairs if opcode in text}
    assert found and found <= own.keys()
    assert not any(number in own for text, number in pairs if "shfl" in text.lower())
    assert ".loc" not in prog.resources()[0].ptx and "//##" not in prog.resources()[0].sass
