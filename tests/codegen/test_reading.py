"""The source of the two kernels that people read first."""

import re

import numpy as np
import pytest

import kernel_lab as kl


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    total = e.sum(-1, keepdims=True)
    return e / total


def kernel_of(fn, shape, target="cuda"):
    source = kl.compile(fn, kl.spec(shape, "float32"), target=target).source
    return source[source.index("__global__" if target == "cuda" else "@compute") :]


def in_order(text, *phrases):
    return re.search(".*".join(f"// [^\\n]*{phrase}" for phrase in phrases), text, re.DOTALL)


def test_a_long_scan_has_a_comment_at_each_phase_and_named_statuses():
    text = kernel_of(np.cumsum, 1 << 24)
    phases = "ticket", "Load a", "own part", "Kogge-Stone", "shared memory", "look-back", "store"
    assert in_order(text, *phases)
    assert "status == has_total" in text and not re.search(r"0x[12]00000000|status == \d", text)


@pytest.mark.parametrize("target", ["cuda", "webgpu:gpu"])
def test_a_softmax_has_its_phases_and_the_users_names(target):
    text = kernel_of(softmax, (4096, 1024), target)
    assert in_order(text, "Load x", "part of x_tile", "Compute e_tile", "part of e_tile", "out")
    assert (
        re.search(r" e = (rounded_f32\()?exp", text) and "line_max" in text and "line_sum" in text
    )


@pytest.mark.parametrize("fn, shape", [(np.cumsum, 1 << 24), (softmax, (4096, 1024))])
def test_nothing_is_there_only_because_of_how_it_was_made(fn, shape):
    text = kernel_of(fn, shape)
    assert not re.search(r"(?m)^ *(float|int|unsigned[a-z ]*) \w+\[1\]", text), "an array of one"
    assert not re.search(r"const int \w+ = thread;", text), "an alias"
    assert not re.search(r"\{\s*\w+\[[^]]*\] = \w+\[[^]]*\];\s*\}\s*\}", text), "a copy loop"
    assert not re.search(r"\b(other|lane|round|old)_\d|_div\d", text), "a generated name"


def test_a_comment_holds_only_ascii_of_the_users_names():
    def scale(größe):
        return größe.cumsum(1)

    text = kernel_of(scale, (64, 512))
    assert "// Load gr" in text and text.isascii()
