"""GPT-2 in plain NumPy, on its published weights: one compile, and the same tokens as NumPy.

pip install huggingface_hub safetensors "tokenizers>=1"
python benchmarks/gpt2.py --target webgpu
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import kernel_lab as kl

HEAD = 64
Weights = dict[str, Any]


def layer_norm(x: Any, w: Weights, name: str) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    scale = np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred / scale * w[f"{name}.weight"] + w[f"{name}.bias"]


def linear(x: Any, w: Weights, name: str) -> Any:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def attention(x: Any, position: Any, keys: Any, values: Any) -> Any:
    count = len(x)
    q, k, v = (part.reshape(count, -1, HEAD).swapaxes(0, 1) for part in np.split(x, 3, -1))
    keys[:, position : position + count] = k
    values[:, position : position + count] = v
    is_past = np.arange(keys.shape[1]) <= position + np.arange(count)[:, None]
    scores = np.where(is_past, q @ keys.mT / math.sqrt(HEAD), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(count, -1)


def next_token(w: Weights, tokens: Any, position: Any, cache: list[Any]) -> Any:
    x = w["wte.weight"][tokens] + w["wpe.weight"][position : position + len(tokens)]
    for n, (keys, values) in enumerate(cache):
        mixed = linear(layer_norm(x, w, f"h.{n}.ln_1"), w, f"h.{n}.attn.c_attn")
        x = x + linear(attention(mixed, position, keys, values), w, f"h.{n}.attn.c_proj")
        wide = gelu(linear(layer_norm(x, w, f"h.{n}.ln_2"), w, f"h.{n}.mlp.c_fc"))
        x = x + linear(wide, w, f"h.{n}.mlp.c_proj")
    return (w["wte.weight"] @ layer_norm(x[-1], w, "ln_f")).argmax()


def empty_cache(w: Weights, layers: int, length: int) -> list[Any]:
    shape = w["wte.weight"].shape[1] // HEAD, length, HEAD
    return [(np.zeros(shape, "float32"), np.zeros(shape, "float32")) for _ in range(layers)]


def generate(
    step: Callable[..., Any], prompt: list[int], count: int, cache: list[Any]
) -> tuple[list[int], float]:
    """The tokens, and the median seconds for one."""
    tokens, times = list(prompt), []
    for position in np.arange(len(prompt) + count - 1, dtype="int32"):
        start = time.perf_counter()
        token = int(step(np.int32(tokens[position : position + 1]), position, cache))
        times.append(time.perf_counter() - start)
        if position + 1 == len(tokens):
            tokens.append(token)
    return tokens, statistics.median(times)


def compiled(w: Weights, layers: int, length: int, target: str) -> tuple[kl.Program, float]:
    """The weights are captured, so they stay on the device from call to call."""

    def step(tokens: Any, position: Any, cache: list[Any]) -> Any:
        return next_token({name: np.asarray(x) for name, x in w.items()}, tokens, position, cache)

    start = time.perf_counter()
    example = np.int32([0]), np.int32(0), empty_cache(w, layers, length)
    program = kl.compile(step, *example, target=target)
    assert program.source
    return program, time.perf_counter() - start


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--prompt", default="A compiler is a program that")
    parser.add_argument("--tokens", type=int, default=16)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(args.model, "tokenizer.json")).compile()
    stored = load_file(hf_hub_download(args.model, "model.safetensors"))
    w = {name.removeprefix("transformer."): x for name, x in stored.items()}
    layers = sum(name.endswith("ln_1.weight") for name in w)
    prompt = list(tokenizer.encode(args.prompt).ids)
    length = len(prompt) + args.tokens

    _, one = compiled(w, 1, length, args.target)
    program, whole = compiled(w, layers, length, args.target)
    example = np.int32([0]), np.int32(0), empty_cache(w, layers, length)
    print(f"Compiled {layers} layers in {whole:.1f} s, and one layer in {one:.1f} s.")
    launches = program.launches(*example)
    print(f"{len(program.config)} kernels, in {len(launches)} launches for a token.")
    ours, our_time = generate(program, prompt, args.tokens, empty_cache(w, layers, length))
    theirs, their_time = generate(
        lambda *given: next_token(w, *given), prompt, args.tokens, empty_cache(w, layers, length)
    )
    print(f"A token takes {our_time * 1e3:.0f} ms on {program.target}, ", end="")
    print(f"and {their_time * 1e3:.0f} ms with NumPy.")
    print(tokenizer.decode(ours))
    if ours != theirs:
        sys.exit(f"NumPy gives other tokens: {tokenizer.decode(theirs)}")
    print("NumPy gives the same tokens.")


if __name__ == "__main__":
    main()
