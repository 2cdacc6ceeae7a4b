"""Random kernels in which threads pass values through memory, and leave barriers to the compiler.

A block advances in steps, so with `t = np.arange(threads)` each statement is also its own NumPy.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from fuzz.programs import data
from helpers import define
from hypothesis import strategies as st

import kernel_lab as kl

BLOCKS = 3
HEAD = """\
from kernel_lab import tile as T

@T.kernel
def f(x, out):
    for b in T.grid({blocks}, threads={threads}):
        t = T.thread_id()
        acc = x[b, t]
        out[b, t] = acc
"""


@dataclass(repr=False)
class ThreadCase:
    threads: int
    lines: list = field(default_factory=list)
    twin: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    symbolic: bool = False

    @property
    def source(self):
        body = "".join(f"        {line}\n" for line in self.lines)
        return HEAD.format(blocks=BLOCKS, threads=self.threads) + body

    @property
    def x(self):
        return data((BLOCKS, self.threads), "int32", 0, whole=True)

    @property
    def want(self):
        x, out = self.x, self.x
        for b in range(BLOCKS):
            names = {"np": np, "x": x, "out": out, "b": b, "t": np.arange(self.threads)}
            with np.errstate(over="ignore"):
                exec("\n".join(self.twin), {**names, "acc": x[b].copy()})
        return out

    def compile(self, target):
        return kl.compile(define(self.source, "f"), self.x, self.x, target=target)

    def __repr__(self):
        return f"\n{self.source}"

    def add(self, depth, line, twin=None):
        self.lines += ["    " * depth + part for part in line.split("\n")]
        self.twin += ["    " * depth + part for part in (twin or line).split("\n")]


def _element(draw, buffer, n, lane="t"):
    """Each lane gets a different element."""
    factor = draw(st.sampled_from([m for m in (1, 1, 3, 5, n - 1) if math.gcd(m, n) == 1]))
    shift = draw(st.sampled_from(["0", "0", "1", "33", "b", "r"]))
    index = lane if (factor, shift) == (1, "0") else f"({lane} * {factor} + {shift}) % {n}"
    return f"out[b, {index}]" if buffer == "out" else f"{buffer}[{index}]"


def _statement(draw, case, depth, buffers):
    n, number = case.threads, len(case.lines)
    target, source = draw(st.permutations(buffers))[:2]
    to, read = _element(draw, target, n), _element(draw, source, n)
    whole = "out[b]" if source == "out" else source
    k, new = draw(st.integers(1, n - 1)), f"s{number}"
    nests = ["for", "if", "while"] * (depth < 2)
    match draw(
        st.sampled_from(["move", "read", "write", "new", "some", "forall", "other", *nests])
    ):
        case "move":
            case.add(depth, f"{to} = {read} + {k}")
        case "read":
            case.add(depth, f"acc = acc * 3 + {read}")
        case "write":
            case.add(depth, f"{to} = acc")
        case "new":
            case.add(depth, f"{new} = T.shared(({n},), 'int32')", f"{new} = np.zeros({n}, 'int32')")
            case.add(depth, f"{_element(draw, new, n)} = {read}")
            buffers.append(new)
        case "some":
            twin = f"{to} = np.where(t < {k}, {read} - 1, {to})"
            case.add(depth, f"if t < {k}:\n    {to} = {read} - 1", twin)
        case "forall":
            line = f"{_element(draw, target, n, 'i')} -= {_element(draw, source, n, 'i')}"
            case.add(depth, f"for i in T.forall({k + 1}):\n    {line}", f"i = t[:{k + 1}]\n{line}")
        case "other":
            one = f"out[b, {k}]" if target == "out" else f"{target}[{k}]"
            forms = [
                (f"acc = acc + T.max({whole})", f"acc = acc + {whole}.max()"),
                ("acc = acc - T.sum(acc)", "acc = acc - acc.sum(dtype='int32')"),
                (f"{one} = {one} + 7", None),
                (f"acc = acc + {one}", None),
                ("T.cumsum(s, axis=0)", "s[:] = s.cumsum()"),
                (f"{to} = {to} * 2", None),
                *[(f"acc = T.shuffle_xor(acc, {k % 32})", f"acc = acc[t ^ {k % 32}]")]
                * (n % 32 == 0),
            ]
            case.add(depth, *draw(st.sampled_from(forms)))
        case "for":
            trips = draw(st.sampled_from(["2", "3", "b"]))
            case.add(depth, f"for turn{number} in range({trips}):\n    r = r + turn{number}")
            _block(draw, case, depth + 1, buffers)
        case "while":
            case.add(depth, f"left{number} = b + 1\nwhile left{number} > 0:\n    left{number} -= 1")
            _block(draw, case, depth + 1, buffers)
        case "if":
            case.add(
                depth, f"if {draw(st.sampled_from(['b == 1', '(r + b) % 2 == 0', 'x[b, 0] > 0']))}:"
            )
            _block(draw, case, depth + 1, buffers)
            if draw(st.booleans()):
                case.add(depth, "else:")
                _block(draw, case, depth + 1, buffers)


def _block(draw, case, depth, buffers):
    buffers = list(buffers)
    for _ in range(draw(st.integers(1, 3 if depth else 8))):
        _statement(draw, case, depth, buffers)
    if not depth:
        read = _element(draw, draw(st.sampled_from(buffers[1:])), case.threads)
        case.add(depth, f"out[b, t] = out[b, t] + acc + {read}")


@st.composite
def thread_kernels(draw):
    case = ThreadCase(n := draw(st.sampled_from([64, 32, 96, 40])))
    case.add(0, f"s = T.shared(({n},), 'int32')", f"s = np.zeros({n}, 'int32')")
    case.add(0, "s[t] = acc * 5 + 1\nr = b * 2")
    _block(draw, case, 0, ["out", "s"])
    return case
