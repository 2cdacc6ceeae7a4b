import re

import pytest

import kernel_lab as kl
from kernel_lab.analysis.axis_graphs import AxisGraph
from kernel_lab.errors import Error
from kernel_lab.ir import graph as g
from kernel_lab.ir.domain import (
    Broadcast,
    Domain,
    Merge,
    Parallelize,
    Reorder,
    Split,
    Squeeze,
    axes_of,
)
from kernel_lab.ir.expr import Const


def tensor(kind, name, shape, args=(), *fields, **more):
    shape = tuple(map(Const, shape))
    return kind(*fields, name=name, dtype="float32", shape=shape, args=tuple(args), **more)


def view(name, arg, root, shape, *transforms, **more):
    return tensor(g.View, name, shape, [arg], tuple(map(Const, root)), transforms, **more)


def graph_of(*tensors, kernels=0):
    return g.Graph(
        "f", ("x",), tensors, (tensors[-1].name,), kernels=(g.KernelSchedule(),) * kernels
    )


def groups(axes, name):
    return [axes.group(axis) for axis in axes.ways[name].logical]


def test_exact_follows_a_transpose_and_a_reduction():
    axes = AxisGraph(
        graph_of(
            tensor(g.Argument, "x", (4, 4, 3)),
            view("t", "x", (4, 4, 3), (4, 3, 4), Reorder(0, (1, 2, 0))),
            tensor(g.Reduction, "s", (4, 1, 4), ["t"], "add", (1,), True),
        )
    )
    a, b, c = groups(axes, "x")
    assert len({a, b, c}) == 3 and groups(axes, "t") == [b, c, a]
    assert groups(axes, "s")[::2] == [b, a] and groups(axes, "s")[1] != c


def test_equal_transforms_of_the_same_axis_make_the_same_axes():
    axes = AxisGraph(
        graph_of(
            tensor(g.Argument, "x", (12,)),
            view("a", "x", (12,), (3, 4), Split(0, Const(4), Const(3))),
            view("b", "x", (12,), (3, 4), Split(0, Const(4), Const(3))),
            view("c", "x", (12,), (4, 3), Split(0, Const(3), Const(4))),
        )
    )
    assert groups(axes, "a") == groups(axes, "b")
    assert not set(groups(axes, "a")) & set(groups(axes, "c"))
    assert len(axes.edges) == 2


@pytest.mark.parametrize("mode, mapped", [("exact", False), ("broadcast", True)])
def test_only_broadcast_maps_an_expanded_axis(mode, mapped):
    wide = view("wide", "x", (1, 5), (3, 5), Squeeze(0), Broadcast(0, Const(3)))
    axes = AxisGraph(graph_of(tensor(g.Argument, "x", (1, 5)), wide), mode)
    assert (groups(axes, "x")[0] == groups(axes, "wide")[0]) == mapped
    assert groups(axes, "x")[1] == groups(axes, "wide")[1]


def scheduled(length):
    """Two kernels, each a chain of tensors, that all share one domain."""
    steps = [Merge(0), Split(0, Const(8)), Parallelize(1, "thread")]
    domain = Domain.of(axes_of([Const(4), Const(6)]), steps)
    tensors = [tensor(g.Argument, "x", (4, 6))]
    for n in range(2 * length):
        more = {"kernel": n // length, "domain": domain}
        tensors.append(tensor(g.Pointwise, f"t{n}", (4, 6), [tensors[-1].name], "exp", **more))
    return graph_of(*tensors, kernels=2)


def test_loops_are_shared_within_a_kernel_and_not_between_kernels():
    axes = AxisGraph(scheduled(2), "loop")
    loops = [[axes.group(axis) for axis in axes.ways[f"t{n}"].loops] for n in range(4)]
    assert loops[0] == loops[1] and loops[2] == loops[3] and not set(loops[0]) & set(loops[2])
    assert [axis.axis.kind for axis in axes.ways["t0"].loops] == ["serial", "thread"]
    assert groups(axes, "t0") == groups(axes, "t1") != groups(axes, "t2")


def test_numbers_are_those_of_the_printed_graph():
    graph = scheduled(2)
    axes, text = AxisGraph(graph), str(graph)
    for t in graph.tensors:
        assert f"{t.name}: float32[{', '.join(map(str, axes.ways[t.name].logical))}]" in text
    assert re.findall(r"loop \[(.*)\]", text) == [", ".join(map(str, axes.ways["t3"].loops))]


def test_tensors_that_share_a_domain_share_its_steps():
    axes = AxisGraph(scheduled(750))
    assert sum(len(way.steps) for way in axes.ways.values()) == 4
    assert len(axes.groups) == 5


def test_a_misspelt_mode_is_refused():
    with pytest.raises(Error, match="Did you mean 'exact'"):
        AxisGraph(scheduled(1), "exakt")


def test_axes_have_their_printed_numbers_after_a_kernel_with_chunk_totals():
    x = kl.spec(1 << 22, "float32")
    stage = kl.compile(lambda x: x / x.sum(), x, target="cuda", fuse=False).stages["schedule"]
    loops = AxisGraph(stage.ir).ways[stage.ir.results[0]].loops
    assert "chunk totals" in stage.text
    assert f"loop [{', '.join(map(str, loops))}]" in stage.text.rpartition("chunk totals")[2]
