import re
from dataclasses import dataclass

import numpy as np
from helpers import assert_clean, counts

import kernel_lab as kl
from kernel_lab import ir
from kernel_lab import tile as T

N, EIGHT = ir.Var("n"), ir.Const(8)


def test_substitute_reaches_shapes_transforms_and_domains():
    prog = kl.compile(lambda x: np.pad(x[: x.shape[0] // 2], 1), kl.spec(("n",), "float32"))
    graph = prog.stages["schedule"].ir
    assert {ir.Resize, ir.Split, ir.Domain, ir.Axis} <= set(map(type, ir.walk(graph)))
    fixed = ir.substitute(graph, {N: EIGHT})
    assert not any(node is N for node in ir.walk(fixed))
    assert not re.search(r"\bn\b", str(fixed))


def test_any_dataclass_is_a_node():
    @dataclass(frozen=True)
    class Shift(ir.Transform):
        by: tuple

    domain = ir.Domain((ir.Axis(N),), Shift(0, (N,)), ir.Domain((ir.Axis(N, "thread"),)))
    buffer = ir.substitute(ir.Buffer("b", "float32", (N,), "fragment", layout=domain), {N: EIGHT})
    assert buffer.layout.transform == Shift(0, (EIGHT,))
    assert buffer.layout.loops == (ir.Axis(EIGHT, "thread"),)


def test_long_domains_need_no_recursion_and_shared_links_are_visited_once():
    domain = ir.Domain.of((ir.Axis(N),), [ir.Parallelize(0, "serial")] * 5000)
    tails = tuple(domain.links())
    assert sum(isinstance(node, ir.Domain) for node in ir.walk(tails)) == 5001
    assert {tail.loops for tail in ir.substitute(tails, {N: EIGHT})} == {(ir.Axis(EIGHT),)}
    assert ir.rewrite(tails, lambda node: None) is tails


def test_clone_renames_what_it_binds_and_fresh_avoids_every_name():
    @T.kernel
    def squares(x, out):
        for _ in T.grid(1, threads=32):
            for k in range(3):
                v = T.local((1,), "float32")
                v[0] = x[k, T.thread_id()]
                w = v[0]
                out[T.thread_id()] += w * w

    def unroll(module, ctx):
        def rule(node):
            match node:
                case ir.For(var, ir.Const(trips), body):
                    return [s for k in range(trips) for s in ctx.clone(body, {var: ir.Const(k)})]

        unrolled = ir.rewrite(module, rule)
        assert ctx.fresh("w", "float32") is ir.Var("w_4", "float32")
        assert ctx.fresh("x").name == "x_1"
        return unrolled

    args = counts(3, 32), counts(32)
    pipeline = kl.Pipeline.default().insert_before("assign_layouts", unroll)
    prog = kl.compile(squares, *args, target="cuda", pipeline=pipeline)
    assert "range" not in prog.stages["unroll"].text and "v_3[0]" in prog.stages["unroll"].text
    assert_clean(prog, *args)
