"""How emitted text reads, what NVRTC makes of it, and what is refused."""

import re
from dataclasses import replace

import pytest
from helpers import needs_nvrtc

from kernel_lab import target
from kernel_lab.codegen import emit
from kernel_lab.errors import Error
from kernel_lab.frontend.text import parse
from kernel_lab.ir import kernel as k
from kernel_lab.ir.dtypes import NUMPY, STORABLE, computed_as
from kernel_lab.ir.operations import OPERATIONS
from kernel_lab.runtime import resources

CUDA, WEBGPU = target.cuda(), target.WEBGPU
both = pytest.mark.parametrize("on", [CUDA, WEBGPU], ids=str)


def kernel(*lines, dtype="float32", threads=64, more=""):
    body = "".join(f"        {line}\n" for line in lines)
    return parse(f"""
@T.kernel
def f(x: T.In["{dtype}", ("n",)], y: T.InOut["{dtype}", ("n",)]{more}):
    for b in T.grid(8, threads={threads}, sync="explicit"):
        t = T.thread_id()
{body}""")


@both
def test_nothing_is_declared_that_is_not_used(on):
    source = emit(kernel("dead = x[n - 1]", "worse = dead // 3.0", "y[t] = 1.0"), on)
    assert not re.search(r"\b(dead|worse|n|b|floor_divide\w*)\b|x[:,]", source.text)
    assert [buffer.name for buffer in source.kernels[0].buffers] == ["y"]


@both
def test_division_is_plain_only_where_it_floors(on):
    text = emit(kernel("y[t // 3 + t % n] = x[(t - 5) // 4] + x[(t - 5) % 3]"), on).text
    assert "y[t / 3 + t % n] = x[(t - 5) >> 2] + x[remainder_i32(t - 5, 3)];" in text
    assert "64" not in text.replace("(64)", "") and "long" not in text


@both
def test_lines_know_their_statements(on):
    source = emit(kernel("if t < n:", "    y[t] = x[t]"), on)
    nodes = {line.text.strip(): type(line.node) for line in source.lines}
    assert nodes["y[t] = x[t];"] is k.Store
    assert [kind for text, kind in nodes.items() if text.startswith("if")] == [k.If]


def test_restrict_is_dropped_where_threads_exchange():
    assert "float* __restrict__ y" in emit(kernel("y[t] = x[t]"), CUDA).text
    exchange = kernel("y[t] = x[t]", "T.barrier()", "y[t + 64] = y[63 - t]")
    assert "(const float* __restrict__ x, float* y)" in emit(exchange, CUDA).text
    assert "storageBarrier" in emit(exchange, WEBGPU).text
    assert "storageBarrier" not in emit(kernel("y[t] = x[t]", "T.barrier()"), WEBGPU).text


@pytest.mark.parametrize(
    "second, is_fenced",
    [("y[63 - t]", True), ("y[T.index(x[0])]", True), ("y[t]", False), ("y[t + 64]", False)],
)
def test_two_writes_are_ordered_if_threads_may_share_an_element(second, is_fenced):
    text = emit(kernel("y[t] = 0.0", "T.barrier()", f"{second} = 1.0"), WEBGPU).text
    assert ("storageBarrier" in text) == is_fenced


def test_a_buffer_is_bound_as_vectors_only_if_every_access_is_one():
    moves = 'v = T.local((4,), "float32")', "v[0:4] = x[0:4]", "y[0:4] = v[0:4]"
    text = emit(kernel(*moves, "y[5] = 0.0"), WEBGPU).text
    assert "x: array<vec4<f32>>" in text and "y: array<f32>" in text


@pytest.mark.parametrize(
    "on, lines, options, words",
    [
        (CUDA, ["for i in T.forall(n):", "    y[i] = 0.0"], {}, "distribute_forall"),
        (CUDA, ["T.copy(x, y)"], {}, "lower_tile_ops"),
        (CUDA, ['s = T.fragment((4,), "float32")'], {}, "fragment.*Keep lower_tile_ops"),
        (CUDA, ['s = T.shared((60000,), "float32")'], {}, "240,000 bytes of shared memory"),
        (CUDA, ["y[t] = x[t * 5000000000]"], {}, "does not fit"),
        (WEBGPU, ["y[t] = 0.0"], {"threads": 512}, "512 threads"),
        (WEBGPU, ["y[t] = T.shuffle_up(x[t], 1)"], {}, "lower_shuffles"),
        (
            replace(CUDA, max_buffers=8),
            [f"y[t] = {' + '.join(f'z{i}[0]' for i in range(8))}"],
            {"more": "".join(f', z{i}: T.In["float32", (1,)]' for i in range(8))},
            "9 buffers",
        ),
    ],
)
def test_refusals(on, lines, options, words):
    with pytest.raises(Error, match=words) as caught:
        emit(kernel(*lines, **options), on)
    assert caught.value.origin


@needs_nvrtc
@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8"])
def test_vectors_are_one_instruction_and_stay_in_registers(dtype, capability):
    lanes = 16 // NUMPY[dtype].itemsize
    module = kernel(
        f'v = T.local(({lanes},), "{dtype}")',
        f"i = t * {lanes}",
        f"v[0:{lanes}] = x[i:i + {lanes}] if i < n else 0",
        f"for k in T.unroll(1, {lanes}):",
        "    v[k] = v[k - 1] + v[k]",
        "if i < n:",
        f"    y[i:i + {lanes}] = v[0:{lanes}]",
        dtype=dtype,
    )
    (found,) = resources(module, target.cuda(capability))
    assert found.spill_bytes == 0 and 0 < found.registers < 64
    assert len(re.findall(r"\b(?:ld|st)\.global", found.ptx)) == 2
    if dtype == "bfloat16":
        accesses = re.findall(r"\b(?:LDG|STG)\S*", found.sass)
        assert [".128" in access for access in accesses] == [True, True]


@needs_nvrtc
@pytest.mark.parametrize("dtype", sorted({computed_as(dtype) for dtype in STORABLE}))
def test_nvrtc_accepts_every_operation_shuffle_and_atomic(dtype):
    rows = [row for row in OPERATIONS.values() if row.takes(dtype)]
    calls = [f"T.{row.name}({', '.join(['x[t]', 'x[0]'][: row.ufunc.nin])})" for row in rows]
    calls += [f"T.{mode}(x[t], 1)" for mode in k.SHUFFLES if mode != "warp_any"]
    calls += ["T.warp_any(t < n)", *(f"T.{to}(x[t])" for to in STORABLE)]
    lines = []
    if NUMPY[dtype].itemsize >= 4:
        calls += [f"T.atomic_{op}(y[0], x[t])" for op in ("add", "max", "min", "exchange")]
        lines.append("T.atomic_store(y[0], T.atomic_load(y[1]))")
    lines += [f"y[{n}] = T.{dtype}({call})" for n, call in enumerate(calls)]
    (found,) = resources(kernel(*lines, dtype=dtype), target.cuda(75))
    assert "shfl.sync" in found.ptx
    assert ("ld.relaxed.gpu" in found.ptx) == (NUMPY[dtype].itemsize >= 4)


@needs_nvrtc
def test_each_kernel_reports_its_own_resources():
    launch = """
    for b in T.grid(1, threads=32, sync="explicit"):
        s = T.shared(({0},), "int32")
        v = T.local((500,), "int32")
        for k in range(y[0]):
            v[y[k]] = k
        s[T.thread_id()] = {1}
        T.barrier()
        y[0] = s[y[1]]"""
    text = '@T.kernel\ndef f(y: T.InOut["int32", (9,)]):'
    module = parse(text + launch.format(64, "y[2]") + launch.format(20_000, "v[y[2]]"))
    small, large = resources(module, CUDA)
    assert (small.shared_bytes, large.shared_bytes) == (256, 80_000)
    assert small.spill_bytes == 0 and large.spill_bytes >= 2000
    assert "STL" in large.sass and "STL" not in small.sass
    assert large.name in large.ptx and large.name not in small.ptx
    with pytest.raises(Error, match="target='cuda'"):
        resources(module, WEBGPU)
