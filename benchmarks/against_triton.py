"""Our machine code beside Triton's: `uv run --with triton python benchmarks/against_triton.py`.

Both compile with no GPU, so the figures are counts of SASS instructions, and not timings.
"""

import re

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import kernel_lab as kl
from kernel_lab.bench.models import causal_attention
from kernel_lab.bench.tables import Table
from kernel_lab.runtime import nvrtc

ROWS, COLUMNS = 16384, 4096

# Ours, as plain NumPy


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def swiglu(a, b):
    return a / (1 + np.exp(-a)) * b


# Triton's, with a program for each row. Its exp and its division are approximate.


@triton.jit
def row_of(x, n: tl.constexpr):
    return x + tl.program_id(0) * n + tl.arange(0, n)


@triton.jit
def triton_softmax(x, out, n: tl.constexpr):
    row = tl.load(row_of(x, n)).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(row_of(out, n), e / tl.sum(e, 0))


@triton.jit
def triton_layer_norm(x, gain, bias, out, n: tl.constexpr):
    row, at = tl.load(row_of(x, n)).to(tl.float32), tl.arange(0, n)
    centred = row - tl.sum(row, 0) / n
    normed = centred / tl.sqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(row_of(out, n), normed * tl.load(gain + at) + tl.load(bias + at))


@triton.jit
def triton_gelu(x, out, n: tl.constexpr):
    row = tl.load(row_of(x, n)).to(tl.float32)
    inner = 0.7978845608 * (row + 0.044715 * row * row * row)
    tl.store(row_of(out, n), row * tl.sigmoid(2 * inner))  # Triton itself has no tanh.


@triton.jit
def triton_swiglu(a, b, out, n: tl.constexpr):
    gate = tl.load(row_of(a, n)).to(tl.float32)
    tl.store(row_of(out, n), gate / (1 + tl.exp(-gate)) * tl.load(row_of(b, n)))


MATRIX, VECTOR = kl.spec((ROWS, COLUMNS), "bfloat16"), kl.spec(COLUMNS, "bfloat16")
ROW_KERNELS = {
    "softmax": (softmax, triton_softmax, [MATRIX]),
    "LayerNorm": (layer_norm, triton_layer_norm, [MATRIX, VECTOR, VECTOR]),
    "GELU": (gelu, triton_gelu, [MATRIX]),
    "SwiGLU": (swiglu, triton_swiglu, [MATRIX, MATRIX]),
}

# Triton's products, in float16


@triton.jit
def tile_of(x, rows, columns, width: tl.constexpr):
    return x + rows[:, None] * width + columns[None, :]


@triton.jit
def triton_product(a, b, out, n: tl.constexpr, side: tl.constexpr, depth: tl.constexpr):
    rows = tl.program_id(0) * side + tl.arange(0, side)
    columns, terms = tl.program_id(1) * side + tl.arange(0, side), tl.arange(0, depth)
    left, right = tile_of(a, rows, terms, n), tile_of(b, terms, columns, n)
    total = tl.zeros((side, side), tl.float32)
    for _ in range(n // depth):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left, right = left + depth, right + depth * n
    tl.store(tile_of(out, rows, columns, n), total)


@triton.jit
def triton_attention(q, k, v, out, n: tl.constexpr, side: tl.constexpr, depth: tl.constexpr):
    """The same program as ours: it rounds the scores as NumPy does, and masks each tile."""
    first, head = tl.program_id(1) * n, tl.arange(0, 64)
    rows = tl.program_id(0) * side + tl.arange(0, side)
    queries = tl.load(tile_of(q, first + rows, head, 64))
    peak, weight = tl.full((side,), -float("inf"), tl.float32), tl.zeros((side,), tl.float32)
    total = tl.zeros((side, 64), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * side, depth):
        keys = start + tl.arange(0, depth)
        scores = tl.dot(queries, tl.trans(tl.load(tile_of(k, first + keys, head, 64))))
        scores = scores.to(tl.float16).to(tl.float32) * 0.125
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        e, scale = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        values = tl.load(tile_of(v, first + keys, head, 64))
        total = tl.dot(e.to(tl.float16), values, total * scale[:, None])
        peak, weight = new_peak, weight * scale + tl.sum(e, 1)
    tl.store(tile_of(out, first + rows, head, 64), total / weight[:, None])


PRODUCTS = {
    "4096 x 4096 x 4096": (np.matmul, triton_product, [(4096, 4096)] * 2),
    "causal attention, 32 x 4096 x 64": (causal_attention, triton_attention, [(32, 4096, 64)] * 3),
}

# Counting


def triton_sass(kernel, pointer, constants, capability, **options):
    """All parameters but the constants are pointers, and start on 16 bytes as PyTorch's do."""
    types = {name: "constexpr" if name in constants else pointer for name in kernel.arg_names}
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(len(types) - len(constants))}
    source = ASTSource(kernel, types, constants, aligned)
    made = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options)
    return nvrtc.disassembled(made.asm["cubin"])


def instructions(sass):
    """Up to the last EXIT. What follows it is called only for extreme operands."""
    lines = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?);", sass)
    return max(n for n, text in enumerate(lines) if "EXIT" in text) + 1


def ours_an_element(fn, specs, **options):
    def in_float32(x, *more):
        return fn(*(a.astype("float32") for a in (x, *more))).astype(x.dtype)

    prog = kl.compile(in_float32, *specs, target="cuda:sm_90", **options)
    (kernel,), (launch,) = prog.resources(), prog.launches()
    return instructions(kernel.sass) * launch.blocks * launch.threads / (ROWS * COLUMNS)


def tritons_an_element(kernel):
    """The fewest, among the numbers of warps that its tutorials use."""

    def count(warps):
        sass = triton_sass(kernel, "*bf16", {"n": COLUMNS}, 90, num_warps=warps)
        return instructions(sass) * warps * 32 / COLUMNS

    return min(map(count, (4, 8, 16)))


def row_kernels():
    rows = [
        {
            "kernel": name,
            "ours": f"{ours_an_element(fn, specs):.1f}",
            "ours, fast_math=True": f"{ours_an_element(fn, specs, fast_math=True):.1f}",
            "Triton": f"{tritons_an_element(peer):.1f}",
        }
        for name, (fn, peer, specs) in ROW_KERNELS.items()
    ]
    what = f"SASS instructions an element for sm_90, on rows of {COLUMNS:,} bfloat16"
    return Table(rows, f"{what}, beside Triton {triton.__version__}. Nothing was timed.")


def others_for_each_hmma(sass):
    """In the loop that has the most of them."""
    lines = re.findall(r"(?m)^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?);", sass)
    starts, loops = {}, []
    for n, (label, text) in enumerate(lines):
        starts[label] = n
        if (aim := re.search(r"BRA.*(\.L\w+)", text)) and aim[1] in starts:
            loops.append([text for _, text in lines[starts[aim[1]] : n + 1] if text])
    hmma, count = max((sum("HMMA" in text for text in loop), -len(loop)) for loop in loops)
    return (-count - hmma) / hmma


def products():
    rows = []
    for name, (fn, peer, shapes) in PRODUCTS.items():
        prog = kl.compile(fn, *(kl.spec(shape, "float16") for shape in shapes), target="cuda:sm_80")
        (kernel,), (f,) = prog.resources(), prog.config.values()
        constants = {"n": 4096, "side": f["tile_rows"], "depth": f["tile_depth"]}
        sass = triton_sass(
            peer, "*fp16", constants, 80, num_warps=f["threads"] // 32, num_stages=f["stages"]
        )
        ours, theirs = others_for_each_hmma(kernel.sass), others_for_each_hmma(sass)
        tile = f"{f['tile_rows']} x {f['tile_columns']} x {f['tile_depth']}"
        figures = {
            "ours": f"{ours:.2f}",
            "Triton": f"{theirs:.2f}",
            "ratio": f"{ours / theirs:.2f}",
        }
        rows.append({"float16": name, "tile": tile, "registers": str(kernel.registers), **figures})
    what = "Other SASS instructions for each HMMA in the main loop for sm_80"
    return Table(rows, f"{what}, with the same tile, warps and stages in both. Nothing was timed.")


if __name__ == "__main__":
    print(row_kernels(), products(), sep="\n\n")
