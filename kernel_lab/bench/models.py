"""The kernels of real models, as their authors write them in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernel_lab.frontend.tracing.associative import scan

EPSILON = 1e-5


def _widened(x: Any) -> Any:
    """Models compute in float32 what they store in 16 bits."""
    return x.astype(np.float32) if x.itemsize < 4 else x


def softmax(x: Any, axis: int = -1) -> Any:
    wide = _widened(x)
    e = np.exp(wide - wide.max(axis, keepdims=True))
    return (e * (1 / e.sum(axis, keepdims=True))).astype(x.dtype)


def softmax_backward(y: Any, dy: Any) -> Any:
    return y * (dy - (y * dy).sum(-1, keepdims=True))


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    wide = _widened(x)
    scale = 1 / np.sqrt(wide.var(-1, keepdims=True) + EPSILON)
    return ((wide - wide.mean(-1, keepdims=True)) * scale * gain + bias).astype(x.dtype)


def layer_norm_backward(dy: Any, normed: Any, scale: Any, gain: Any) -> Any:
    g = dy * gain
    dx = (g - g.mean(-1, keepdims=True) - normed * (g * normed).mean(-1, keepdims=True)) * scale
    return dx, (dy * normed).sum(0), dy.sum(0)


def add_and_rms_norm(x: Any, residual: Any, gain: Any) -> Any:
    wide = _widened(h := x + residual)
    scale = 1 / np.sqrt((wide * wide).mean(-1, keepdims=True) + EPSILON)
    return h, (wide * scale * gain).astype(x.dtype)


def cross_entropy(logits: Any, labels: Any) -> Any:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(shifted).sum(-1)) - np.take_along_axis(shifted, labels[:, None], -1)[:, 0]


def cumulative_softmax(x: Any) -> Any:
    return softmax(x).cumsum(-1)


def embedding(table: Any, tokens: Any) -> Any:
    return table[tokens] * 2


def product(a: Any, b: Any) -> Any:
    return a @ b


def then(first: Any, second: Any) -> Any:
    """Two steps of a linear recurrence, each `h -> a * h + b`, as one."""
    return first[0] * second[0], first[1] * second[0] + second[1]


def selective_scan(dt: Any, u: Any, decay: Any) -> Any:
    """The states of Mamba's recurrence, along axis 1."""
    step = np.abs(dt)
    return scan((np.exp(-step * np.abs(decay)), step * u), 1, then, identity=(1, 0))[1]


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    scores = _widened(q @ k.mT) * q.shape[-1] ** -0.5
    is_seen = np.arange(q.shape[-2])[:, None] >= np.arange(k.shape[-2])
    return (softmax(np.where(is_seen, scores, -np.inf)).astype(v.dtype) @ v).astype(v.dtype)
