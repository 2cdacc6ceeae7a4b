import importlib.util
import random
import re
import textwrap

import numpy as np
import pytest
from helpers import assert_same, counts

import kernel_lab as kl

HEAD = """import math
import numpy as np
from kernel_lab import tile as T

ROWS = 4
halve = lambda v: v / 2

def padded(n):
    size = 1
    while size < n:
        size *= 2
    return size

@T.kernel
def kernel(x, out):
    for b in T.grid(1, threads=8):
        t = T.thread_id()
"""


@pytest.fixture
def build(tmp_path):
    def compile_body(body):
        path = tmp_path / "user.py"
        path.write_text(HEAD + textwrap.indent(body, " " * 8) + "\n", encoding="utf-8")
        spec = importlib.util.spec_from_file_location("user", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return kl.compile(module.kernel, counts(8), counts(8), target="cuda")

    return compile_body


T8 = np.arange(8)


@pytest.mark.parametrize(
    "body, want",
    [
        ("out[t] = x[t + 1] if t < 7 else x[-1]", lambda x: np.append(x[1:], x[-1])),
        ("out[t] = t < 7 and x[t + 1] > 1", lambda x: np.append(x[1:] > 1, 0)),
        ("if t % 2:\n    v = x[t]\nelse:\n    v = 5\nout[t] = v", lambda x: np.where(T8 % 2, x, 5)),
        ("a, c = x[t], t / 2\na, c = c, a\nout[t] = a - c", lambda x: T8 / 2 - x),
        ("n = 0\nfor k in range(t, 0, -2):\n    n += 0.5\nout[t] = n", lambda x: (T8 + 1) // 2 / 2),
        ("v = 0.0\nfor d in (1, 2):\n    v = v + x[t] * d\nout[t] = v", lambda x: 3 * x),
        ("out[t] = halve(math.sqrt(x[t] ** 2)) + padded(ROWS + 1)", lambda x: x / 2 + 8),
        ("out[t] = np.maximum(x[t], 2) + (t - 4) // 3", lambda x: np.maximum(x, 2) + (T8 - 4) // 3),
        ("v = x[t]\nfor i in T.forall(8):\n    v = x[i]\n    out[i] = v", lambda x: x),
        ("out[t] = (t % 2 or 7) + (t and x[t])", lambda x: np.where(T8 % 2, 1, 7) + (T8 > 0) * x),
        ("out[t] = (t > 3) + (t > 5)", lambda x: (T8 > 3) * 1 + (T8 > 5)),
        ("out[t] = T.sum(t) + T.max(t if t < 5 else -1)", lambda x: 0 * x + 28 + 4),
        ("s = T.shared(8, 'f4')\ns[:99] = x\nout[t] = T.sum(s[-99:1])", lambda x: x[[0] * 8]),
        ("out[2:] = 3", lambda x: 3 * (T8 >= 2)),
        ("if ROWS > 9:\n    import os\nout[t] = len(x)", lambda x: 0 * x + 8),
        ("for _ in range(2):\n    for _ in range(3):\n        out[t] += 1", lambda x: 0 * x + 6),
    ],
)
def test_python_means_what_it_does_in_python(build, body, want):
    x, out = counts(8), np.zeros(8, "float32")
    prog = build(body)
    prog.run(x, out, on="sim")
    assert_same(out, want(x).astype("float32"))
    assert str(kl.parse(prog.stages[0].text)) == prog.stages[0].text


@pytest.mark.parametrize(
    "body, words, under",
    [
        ("out[t] = [v for v in x]", "ListComp", "[v"),
        ("for i in T.forall(8):\n    break", "use continue", "break"),
        ("out[t] = T.expp(x[t])", "Did you mean 'exp'", "T.expp"),
        ("out[t] = x[t, 0]", "1 axes", "x[t, 0]"),
        ("out[t] = x[x[t]]", "must be an integer", "x[x[t]]"),
        ("out[t] = x + 1", "whole array", "out[t]"),
        ("if t:\n    v = x[t]\nout[t] = 1 + v", "before it is bound", "v"),
        ("T.cumsum(out)", "T.shared", "T.cumsum"),
        ("s = T.shared(4, 'float32')\nT.copy(x, s)", r"\(8\) to the shape \(4\)", "T.copy"),
        ("v = T.max(x[t], 0)", "use T.maximum", "T.max"),
        ("for i in T.Parallel(8):\n    pass", "that is T.forall", "T.Parallel"),
        ("T.copy(x[0], out)", r"not the one value x\[0\]", "T.copy"),
        ("out = x", "only renames", "out"),
        ("print(x)", "not a whole array", "print"),
    ],
)
def test_a_refusal_has_a_caret(build, body, words, under):
    with pytest.raises(kl.Error, match=words) as caught:
        build(body)
    *_, code, caret = str(caught.value).splitlines()
    assert code[caret.index("^") :].startswith(under)


@pytest.mark.parametrize(
    "body, words",
    [
        ("v = 0.0\nfor i in T.forall(8):\n    v += x[i]", "cannot update v"),
        ("for i in T.forall(8):\n    out[i] = x[t]", "belongs to one thread"),
        ("if t < 4:\n    T.copy(x, out)", "together"),
        ("for i in T.forall(8):\n    T.barrier()", "inside a forall"),
        ("v = T.temporary(8, 'int8')", "above the grid"),
    ],
)
def test_what_a_block_cannot_do_is_refused(build, body, words):
    with pytest.raises(kl.Error, match=words):
        build(body)


TEXT = (
    kl.compile(np.cumsum, kl.spec("n", "float16"), target="cuda", scan="lookback").stages[-1].text
)


@pytest.mark.parametrize(
    "pasted",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT.replace("\n", "\r"),
        TEXT.replace("    ", "\t"),
        "\n" + textwrap.indent(TEXT, "   ").rstrip(),
    ],
    ids=["crlf", "bom", "tabs", "indent"],
)
def test_pasted_text_parses_the_same(pasted):
    assert str(kl.parse(pasted)) == TEXT


@pytest.mark.parametrize(
    "line",
    [
        "open('ran', 'w')",
        "a = T.grid.build.__globals__",
        "a = 9 ** 9 ** 9",
        "a = 'x' * 10 ** 12",
        "import os",
        "a = " + "-" * 5000 + "1",
    ],
    ids=range(6),
)
def test_text_cannot_run_code(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(kl.Error):
        kl.parse(f"@T.kernel\ndef k():\n    {line}\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extent", ["1 + " * 900 + "1", "None", "1 // 0", "'n +'"], ids=range(4))
def test_a_bad_annotation_is_a_plain_error(extent):
    with pytest.raises(kl.Error) as caught:
        kl.parse(f"@T.kernel\ndef k(x: T.In['int32', ({extent},)]):\n    pass\n")
    assert type(caught.value) is kl.Error


WORDS = sorted(set(TEXT.replace("(", " ( ").replace(")", " ) ").replace("[", " [ ").split()))


def parses_back(text):
    """False if it is refused."""
    try:
        printed = str(kl.parse(text))
    except kl.Error:
        return False
    assert str(kl.parse(printed)) == printed
    return True


def test_damaged_text_is_refused_or_parses_back():
    rng, pieces = random.Random(0), re.split(r"(\w+)", TEXT)
    texts = []
    for _ in range(60):
        at, damaged = rng.randrange(len(pieces)), list(pieces)
        damaged[at] = rng.choice(WORDS if rng.random() < 0.5 else [*pieces[at % 2 :: 2]])
        texts.append("".join(damaged))
    numbers = [TEXT.replace(word, str(int(word) * 2), 1) for word in pieces if word.isdigit()]
    outcomes = [parses_back(text) for text in (*texts, *numbers[:20])]
    assert outcomes.count(True) >= 10 and outcomes.count(False) >= 10
