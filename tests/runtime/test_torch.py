"""PyTorch is optional, and no dependency group has it. `.ci/run` installs it for this file."""

import gc
import subprocess
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import host.gpu
import numpy as np
import pytest
from helpers import needs_cuda
from host import needs_gxx

import kernel_lab as kl
import kernel_lab.tile as T

torch = pytest.importorskip("torch", reason="needs PyTorch")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@T.kernel
def axpy(a, x, y):
    for b in T.grid(x.shape[0], threads=32):
        for i in T.forall(x.shape[1]):
            y[b, i] += a * x[b, i]


def for_torch(fn):
    return kl.for_torch(fn, target="cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensors_go_in_and_come_out(dtype):
    x = torch.rand(5, 40).to(dtype).T
    want = x.softmax(-1)
    torch.testing.assert_close(for_torch(softmax)(x), want, rtol=0.02, atol=1e-3)
    plain = kl.jit(softmax, target="cuda")(x)
    assert type(plain) is np.ndarray and f"torch.{plain.dtype}" == str(dtype)
    np.testing.assert_allclose(plain.astype("float32"), want.float(), 0.02)


def test_results_keep_their_structure_and_an_updated_argument_is_itself():
    @kl.for_torch(target="cuda")
    def step(x, *, by):
        x += by
        return {"x": x, "more": (x.sum(), x > 2)}

    x = torch.arange(4, dtype=torch.bfloat16)
    got = step(x, by=torch.tensor(1, dtype=torch.bfloat16))
    assert got["x"] is x and x.tolist() == [1, 2, 3, 4]
    torch.testing.assert_close(got["more"], (x.sum(), x > 2))


def test_a_tile_kernel_writes_into_a_view_and_autograd_knows():
    x, y = torch.rand(3, 8).bfloat16(), torch.zeros(8, 3, dtype=torch.bfloat16)
    weight = torch.ones_like(y, requires_grad=True)
    loss, versions = (weight * y).sum(), x._version
    assert for_torch(axpy)(2.0, x, y.T) is None
    assert torch.equal(y.T, 2 * x) and x._version == versions
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_pending_negation_is_kept():
    x = torch.complex(torch.zeros(2, 4), torch.ones(2, 4)).conj().imag
    assert for_torch(np.cumsum)(x)[-1] == -8
    for_torch(axpy)(3.0, torch.ones(2, 4), x)
    assert (x == 2).all()
    with pytest.raises(kl.Error, match="resolve_neg"):
        kl.jit(np.cumsum)(x)


def test_a_gradient_is_refused_with_the_way_out():
    x, fn = torch.rand(3, 4, requires_grad=True), for_torch(softmax)
    for refusing in fn, kl.jit(softmax):
        with pytest.raises(kl.Error, match="detach"):
            refusing(x)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(fn(x), x.softmax(-1))
            for_torch(axpy)(1.0, x, torch.zeros(3, 4))


@pytest.mark.parametrize(
    "other, words",
    [
        (torch.ones(4, device="meta"), "cpu and meta"),
        (torch.ones(4).to_sparse(), "[Ss]parse"),
        (torch.ones(4, dtype=torch.complex64), "complex64"),
        (torch.ones(4).to(torch.float8_e5m2), "float8"),
    ],
)
def test_a_tensor_that_no_kernel_can_take_is_refused(other, words):
    with pytest.raises(kl.Error, match=words):
        for_torch(np.add)(torch.ones(4), other)


def test_it_is_a_method_a_helper_and_a_program_as_jit_is():
    class Model(torch.nn.Module):
        gain = 3

        @kl.for_torch(target="cuda")
        def forward(self, x):
            return inner(x) * self.gain

    inner, x = for_torch(softmax), torch.rand(2, 6)
    torch.testing.assert_close(Model()(x), x.softmax(-1) * 3)
    assert inner.program(x).check().ok and kl.compile(inner, x).target.startswith("cuda")


def test_pytorch_is_not_imported_until_it_is_needed(monkeypatch):
    code = "import kernel_lab, sys; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(kl.Error, match="pip install torch"):
        kl.for_torch(softmax)


@pytest.fixture
def on_gpu(gpu, monkeypatch):
    """Makes every tensor that is on the CPU pass for one on the second GPU."""
    empty, device = torch.empty, torch.device("cuda:1")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "device", device)
    monkeypatch.setattr(torch, "empty", lambda *args, device, **named: empty(*args, **named))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=55))
    yield gpu
    monkeypatch.undo()


@needs_gxx
def test_cuda_tensors_are_used_in_place_on_pytorchs_device_and_stream(on_gpu):
    x = torch.rand(4, 40).bfloat16()
    got = for_torch(softmax)(x)
    assert on_gpu.launches == [(1, 55, x.data_ptr())] and not on_gpu.transfers + on_gpu.waits
    assert torch.allclose(got, x.softmax(-1), rtol=0.02)


@needs_gxx
def test_results_and_scratch_are_pytorchs_to_keep_and_to_free(on_gpu, monkeypatch):
    x, op = torch.ones(2, 3000).T, kl.for_torch(lambda x: x.cumsum(0), scan="lookback")
    monkeypatch.setattr(host.gpu, "malloc", None)
    assert op(x).resize_(7000)[5999] == 3000  # Only memory of its own can PyTorch resize.
    with on_gpu.capture():
        result = weakref.ref(op(x).untyped_storage())
    gc.collect()
    assert result() is None


@needs_gxx
def test_cuda_tensors_that_overlap_are_seen_to(on_gpu):
    t = torch.arange(40.0).reshape(5, 8)
    want = t[1:] + 2 * t[:-1]
    for_torch(axpy)(2.0, t[:-1], t[1:])
    assert torch.equal(t[1:], want)
    with pytest.raises(kl.Error, match="shares memory"):
        for_torch(lambda a, b: np.add(a, b, out=a))(t[1:], t[:-1])
    with pytest.raises(kl.Error, match="broadcast"):
        for_torch(axpy)(2.0, t, torch.ones(8).expand(5, 8))


@needs_cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch's CUDA build")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_real_gpu_keeps_the_order_of_pytorchs_stream(dtype):
    fn, update = for_torch(softmax), for_torch(axpy)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            x = torch.zeros(512, 256, device="cuda", dtype=dtype)
            torch.cuda._sleep(10**8)  # A launch on any other stream would see the zeros.
            x.uniform_()
            y = torch.zeros_like(x)
            update(2.0, x, y)
            torch.testing.assert_close(y, 2 * x)
            torch.testing.assert_close(fn(x.T), x.T.softmax(-1))
        on_cupy = kl.jit(softmax, target="cuda")(x)
        torch.testing.assert_close(torch.from_dlpack(on_cupy), x.softmax(-1))


@needs_cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch's CUDA build")
def test_a_real_cuda_graph_replays_it_and_reports_its_checks():
    op = for_torch(lambda x, i: x.cumsum(0)[i])
    x, i = torch.ones(1 << 22, device="cuda"), torch.tensor([-1], device="cuda")
    op(x, i)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = op(x, i)
    others = [op(x * 0, i) for _ in range(4)]
    x.fill_(2), graph.replay()
    assert y.item() == 2 << 22 and not any(other.item() for other in others)
    i.fill_(1 << 22), graph.replay()
    with pytest.raises(kl.Error, match="range"):
        kl.synchronize()
