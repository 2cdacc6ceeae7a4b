"""`kl.for_torch` under PyTorch's compilers, tracers and autograd."""

import gc
import io
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import kernel_lab as kl
import kernel_lab.tile as T

torch = pytest.importorskip("torch", reason="needs PyTorch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def for_torch(fn, **options):
    return kl.for_torch(fn, target="cuda", **options)


class Module(torch.nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *args):
        return self.fn(*args)


def make_fx(fn, args, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(fn, **options)(*args)


def export(fn, args, **options):
    return torch.export.export(Module(fn), args, **options)


RECORDERS = {
    "eager backend": lambda fn, _: torch.compile(fn, fullgraph=True, backend="eager"),
    "compile": lambda fn, _: torch.compile(fn, fullgraph=True, backend="aot_eager"),
    "dynamic": lambda fn, _: torch.compile(fn, fullgraph=True, backend="aot_eager", dynamic=True),
    "export": lambda fn, args: export(fn, args).module(),
    "strict": lambda fn, args: export(fn, args, strict=True).module(),
    "functional": lambda fn, args: export(fn, args).run_decompositions().module(),
    "jit.trace": lambda fn, args: torch.jit.trace(fn, args),
    "make_fx": make_fx,
    "symbolic": lambda fn, args: make_fx(fn, args, tracing_mode="symbolic"),
}


@pytest.fixture(params=RECORDERS)
def recorded(request):
    torch.compiler.reset()
    return lambda fn, *args: RECORDERS[request.param](fn, tuple(x.clone() for x in args))


def test_nests_floats_and_constants_are_recorded_and_no_result_is(recorded):
    @for_torch
    def layer(params, x, *, gain, kind, shape, act):
        y = act(x * params["w"] * gain).astype(kind)
        return {"y": y.reshape(shape), "more": (y.sum(0), None)}

    def model(x, w):
        options = {"gain": 0.5, "kind": np.float64, "shape": x.T.shape, "act": np.negative}
        made = layer({"w": w}, x + 1, **options)
        return made["y"] * 2, made["more"][0]

    graph = recorded(model, torch.zeros(4, 3), torch.zeros(3))
    x, w = torch.rand(4, 3), torch.rand(3)
    y = -((x + 1) * w * 0.5).double()
    torch.testing.assert_close(tuple(graph(x, w)), (y.reshape(3, 4) * 2, y.sum(0)))


@T.kernel
def add_rows(x, y):
    for b in T.grid(len(x) - 1, threads=32):
        y[b] += x[b]


def update(cache, x):
    cache[1:] += x[1:]
    return cache, x * 2


def test_a_write_into_an_argument_is_recorded(recorded):
    kernel, function = for_torch(add_rows), for_torch(update)

    def model(x, y):
        kernel(x, y)
        same, twice = function(y, x)
        return same + twice

    x, y = torch.rand(3, 8), torch.zeros(3, 8)
    got = recorded(model, x, y)(x, y)
    torch.testing.assert_close(y, x * torch.tensor([[1], [2], [1]]))
    torch.testing.assert_close(got, y + 2 * x)


def test_inductor_takes_it_whole():
    softmax = for_torch(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    kernel, (x, y) = for_torch(add_rows), torch.rand(2, 3, 8)
    want = y + x.softmax(-1) * torch.tensor([[1], [1], [0]])
    torch.compile(lambda x, y: kernel(softmax(x), y), fullgraph=True)(x, y)
    torch.testing.assert_close(y, want)


def test_one_graph_serves_every_size():
    differences, graphs = for_torch(lambda x: x[1:].cumsum(0) - x[:-1]), []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x: differences(x) * 2, fullgraph=True, backend=backend)
    for n in 5, 6, 7, 8:
        x = torch.rand(n, 2)
        torch.testing.assert_close(compiled(x), (x[1:].cumsum(0) - x[:-1]) * 2)
    assert len(graphs) == 2  # PyTorch's first is always static.


def test_an_exported_program_has_open_sizes_outlives_its_module_and_can_be_saved():
    class Model(torch.nn.Module):
        gain = 3

        @kl.for_torch(target="cuda")
        def forward(self, x):
            return x.sum(1) * self.gain

    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Model()

        def forward(self, x):
            return self.inner(x)

    sizes = {"x": {0: torch.export.Dim("batch")}}
    exported = torch.export.export(Outer(), (torch.rand(4, 3),), dynamic_shapes=sizes)
    assert "kernel_lab.forward_" in str(exported.graph)
    torch.export.save(exported, file := io.BytesIO())
    gc.collect()
    x = torch.rand(9, 3)
    torch.testing.assert_close(torch.export.load(file).module()(x), x.sum(1) * 3)


def test_a_compiled_method_is_that_of_its_own_object():
    class Model(torch.nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        @kl.for_torch(target="cuda")
        def scale(self, x):
            return x * self.gain

        def forward(self, x):
            return self.scale(x) + 1

    x, models = torch.rand(4), [Model(2), Model(3)]
    compiled = [torch.compile(model, fullgraph=True, backend="aot_eager") for model in models]
    torch.testing.assert_close([model(x) for model in compiled], [x * 2 + 1, x * 3 + 1])
    models[0].gain = 5
    torch.testing.assert_close(compiled[0](x), x * 5 + 1)


def test_a_plain_call_keeps_nothing_alive():
    class Model:
        @kl.for_torch(target="cuda")
        def double(self, x):
            return x * 2

    model, x = Model(), torch.rand(4)
    model.double(x)
    references = weakref.ref(model), weakref.ref(x)
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_function_whose_results_change_is_followed_or_refused():
    settings = {"dtype": np.float32}
    op, x = for_torch(lambda x: x.astype(settings["dtype"])), torch.rand(4)
    graph = make_fx(lambda x: op(x), (x,))
    assert op(x).dtype == torch.float32
    settings["dtype"] = np.float64
    assert op(x).dtype == torch.float64
    with pytest.raises(kl.Error, match="again"):
        graph(x)


def test_a_size_is_a_tuple_of_ints():
    x = torch.rand(6)
    for wrap in for_torch, kl.jit:
        assert wrap(np.reshape)(x, torch.Size([2, 3])).shape == (2, 3)
    assert kl.compile(np.reshape, x, (2, 3))(x, torch.Size([2, 3])).shape == (2, 3)


class Pair(NamedTuple):
    w: object
    b: object


def affine(pair, x, gain):
    return (x * pair.w + pair.b) * gain, x.argmax(), x * x


def affine_backward(pair, x, gain, dy, _, dsquare):
    dy = dy * gain
    return Pair((dy * x).sum(0), dy.sum(0)), dy * pair.w + 2 * x * dsquare, None


@pytest.mark.parametrize("is_compiled", [False, True])
def test_gradients_follow_the_nests_of_the_arguments(is_compiled):
    op = for_torch(affine, backward=affine_backward)

    def loss(op, w, b, x):
        y, _, square = op(Pair(w, b), gain=0.5, x=x)
        return (y * y).sum() + square.sum()

    inputs = [torch.rand(shape, requires_grad=True) for shape in (3, 3, (2, 3))]
    ours = torch.compile(loss, fullgraph=True, backend="aot_eager") if is_compiled else loss
    got, want = (torch.autograd.grad(x, inputs) for x in (ours(op, *inputs), loss(affine, *inputs)))
    torch.testing.assert_close(got, want)


def test_a_method_has_a_backward_method_and_one_gradient_needs_no_tuple():
    class Model:
        gain = 3

        def backward(self, x, dy):
            return dy * self.gain

        @kl.for_torch(target="cuda", backward=backward)
        def scale(self, x):
            return x * self.gain

    x = torch.rand(4, requires_grad=True)
    Model().scale(x).sum().backward()
    assert x.grad.tolist() == [3] * 4


def test_gradients_that_cannot_be_right_are_refused():
    x = torch.rand(3, 4, requires_grad=True)
    with pytest.raises(kl.Error, match="each of 2 arguments"):
        for_torch(np.add, backward=lambda a, b, dy: dy)(x, x).sum().backward()
    with pytest.raises(kl.Error, match="writes into"):
        for_torch(update, backward=lambda *_: None)(x * 1, x)
    square = for_torch(np.square, backward=lambda x, dy: 2 * x * dy)
    with pytest.raises(kl.Error, match="no backward"):
        torch.autograd.grad(square(x).sum(), x, create_graph=True)


def test_a_tangent_is_refused_also_by_a_graph():
    from torch.autograd import forward_ad

    op, x = for_torch(np.square), torch.ones(3)
    graph = make_fx(lambda x: op(x), (x,))
    for fn in op, graph:
        with forward_ad.dual_level(), pytest.raises(kl.Error, match="tangent"):
            fn(forward_ad.make_dual(x, x))
    with pytest.raises(kl.Error, match="tangent"):
        torch.func.jvp(op, (x,), (x,))


def test_backward_gets_the_defaults_that_it_names():
    op = kl.for_torch(
        lambda x, a=2.0, b=3.0: x * a * b, backward=lambda x, a, b, dy: (a * b * dy, None, None)
    )
    for named, slope in ({}, 6), ({"b": 4.0}, 8):
        op(x := torch.ones(3, requires_grad=True), **named).sum().backward()
        assert x.grad.tolist() == [slope] * 3


def test_a_refusal_cites_the_users_line_and_not_pytorchs():
    with pytest.raises(kl.Error, match="test_torch_operator"):
        kl.for_torch(lambda x, y: x.__iadd__(y))((x := torch.ones(4))[1:], x[:-1])
