"""`print` in a kernel: a line for each thread that gets there, when the kernel runs."""

import numpy as np
import pytest
from helpers import assert_clean, counts, define, needs_nvrtc, needs_webgpu
from host import needs_gxx, run_on_host

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab.simulator.console import MAX_LINES

NASTY = '100% "%s%n" {x} \\ ??/ */ é out\n'
X = np.float32([0.1, -2.5, 3, 4])


def announce(size):
    print("size", size)


@T.kernel
def chatty(x):
    print("launching", len(x))
    for b in T.grid(2, threads=4):
        t = T.thread_id()
        if t == 99:
            print("never")
            announce(3)
        if t == b:
            print(f"{t=} holds {x[t]:>+7.2f}|{t:<3}|{t + 10:03x}|{t:.1f}", (b, t > 0), sep=";")
            print(NASTY, f"{x[t]} {T.int64(t) - 2**40}")
            announce(4)


def lines_of_block(t):
    first = f"{t=} holds {X[t]:>+7.2f}|{t:<3}|{t + 10:03x}|{t:.1f};{(t, t > 0)}"
    return f"{first}\n{NASTY} {X[t]!s} {t - 2**40}\nsize 4\n"


def test_lines_come_in_order_and_only_from_a_run(capsys):
    prog = kl.compile(chatty, X, target="cuda")
    assert_clean(prog, X)
    prog.profile(X)
    assert not capsys.readouterr().out
    for stage in prog.stages[0], prog.stages[-1]:
        kl.compile(kl.parse(stage.text), X, target="cuda").run(X, on="sim")
        assert capsys.readouterr().out == "launching 4\n" + lines_of_block(0) + lines_of_block(1)


@needs_gxx
def test_printf_gives_the_same_lines(capsys):
    run_on_host(kl.compile(chatty, X, target="cuda"), X)
    want = "launching 4\n" + lines_of_block(0) + lines_of_block(1)
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(want.splitlines())


@needs_nvrtc
def test_nvrtc_compiles_a_print():
    assert all("vprintf" in k.ptx for k in kl.compile(chatty, X, target="cuda").resources())


@needs_webgpu
def test_webgpu_leaves_it_out_and_says_so(capsys):
    prog = kl.compile(chatty, X, target="webgpu")
    prog(X)
    out, err = capsys.readouterr()
    assert "cannot print" in out + err and "holds" not in out + err + prog.source


def test_the_first_lines_are_kept(capsys):
    @T.kernel
    def flood(x):
        for b in T.grid(3000, threads=64):
            print(b * 64 + T.thread_id())

    kl.compile(flood, X, target="cuda").run(X, on="sim")
    *lines, last = capsys.readouterr().out.splitlines()
    assert lines == [str(n) for n in range(MAX_LINES)] and f"{192_000 - MAX_LINES:,} more" in last


def test_each_element_of_a_fragment_prints_once_even_before_a_fault(capsys):
    @T.kernel
    def faulty(x):
        for _ in T.grid(1, threads=64):
            v = T.fragment((4,), "float32", layout=("T4",), fill=x)
            for i in T.forall(4):
                print(v[i])
            assert x[0] > 9

    with pytest.raises(kl.Error, match="> 9"):
        kl.compile(faulty, X, target="cuda").run(X, on="sim")
    assert capsys.readouterr().out.split() == ["0.1", "-2.5", "3.0", "4.0"]


@pytest.mark.parametrize(
    "line, words",
    [
        ('print(f"{x[0]:d}")', "does not suit"),
        ('print(f"{x[0]:*^9}")', "cannot print with the format"),
        ('print(x[0], end="")', "whole line"),
        ('print("{} {}".format(x[0]))', "no argument"),
        (f"print({'x[0], ' * 33})", "32 values"),
    ],
)
def test_refusals(line, words):
    text = f"from kernel_lab import tile as T\n@T.kernel\ndef f(x):\n for _ in T.grid(1):\n  {line}"
    with pytest.raises(kl.Error, match=words):
        kl.compile(define(text, "f"), counts(4), target="cuda")
