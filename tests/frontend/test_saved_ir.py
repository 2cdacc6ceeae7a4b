"""Text that a release printed goes on parsing, and means the same. Never edit the samples."""

from pathlib import Path

import numpy as np
import pytest
from helpers import assert_same, bfloat16, counts

import kernel_lab as kl


def tiles(x, gain):
    after = kl.scan(x, 1, exclusive=True, reverse=True)
    s = np.vstack([np.maximum.accumulate(after[:16]), after[16:]])
    return s.T * gain - after.max()


def segmented_sum(starts, x):
    return np.concatenate([part.cumsum() for part in np.split(x, np.flatnonzero(starts))])


MEANINGS = {
    "1_tiles": (tiles, counts(32, 32), 0.5),
    "1_lookback": (np.cumsum, counts(5000)),
    "1_host_loops": (lambda x: x[1:].cumsum(), counts(50).astype(bfloat16)),
    "2_block_level": (lambda x: (x.cumsum(), x.reshape(50, 100).sum(0)), counts(5000)),
    "2_warp_level": (lambda x: x.cumsum(0), counts(256, 32)),
    "2_operator": (segmented_sum, counts(5000) == 0, counts(5000)),
    "2_product": (np.matmul, counts(9, 20), counts(20, 7)),
    "2_polls": (np.cumsum, counts(5000)),
    "2_rounded": (lambda x: x * 3 - (x * 3).max(), counts(64)),
    "3_cluster": (lambda x: x / x.max(-1, keepdims=True), counts(1, 4096)),
    "3_warp_dot": (np.matmul, counts(16, 40, dtype="float16"), counts(40, 16, dtype="float16")),
    "3_mma": (np.matmul, counts(16, 40, dtype="float16"), counts(40, 16, dtype="float16")),
    "3_relaunch": (lambda x, w: x @ w @ w, counts(4, 4), counts(4, 4)),
    "2_threads": (lambda x: np.roll(x, -1), counts(32, dtype="int32")),
}


def saved(name):
    return kl.parse((Path(__file__).with_name("saved_ir") / f"{name}.txt").read_text("utf-8"))


@pytest.mark.parametrize("name", MEANINGS)
def test_saved_text_keeps_its_meaning(name):
    fn, *args = MEANINGS[name]
    assert_same(kl.compile(saved(name)).run(*args, on="sim"), fn(*args), exact=True)


def test_the_samples_hold_every_kind_of_statement():
    found = {type(node) for name in MEANINGS for node in kl.ir.walk(saved(name))}
    assert {*kl.ir.Stmt.__subclasses__(), *kl.ir.Move.__subclasses__()} <= found
