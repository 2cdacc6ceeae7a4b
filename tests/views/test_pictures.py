import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import floats
from views.samples import compiled, increment, relay, running_total, strided, symmetrize

import kernel_lab as kl
from kernel_lab import tile as T
from kernel_lab import views


def tips(drawing):
    return [node.text for node in ElementTree.fromstring(drawing.svg).iterfind(".//{*}title")]


@pytest.mark.parametrize("overhang", ["strided", "guarded", "peeled"])
def test_the_thread_map_shows_each_element_once_and_the_overhang(overhang):
    drawing = views.thread_map(compiled(increment, (10, 13), (10, 13), overhang=overhang))
    busy = [tip for tip in tips(drawing) if "idle" not in tip]
    expected = [f"out[{n // 13}, {n % 13}]: thread {n % 64}, round {n // 64}" for n in range(130)]
    assert busy == expected
    assert len(tips(drawing)) == 192 and "62 of their 192 turns are idle" in drawing.caption


def test_the_thread_map_takes_named_extents_from_the_arguments():
    prog, x = compiled(increment, ("m", "n"), ("m", "n")), floats(5, 13)
    assert "63 of their 128 turns" in views.thread_map(prog, x, x.copy(), buffer="x").caption


def test_the_last_block_is_the_ragged_one():
    prog = compiled(lambda x: x + 1, (5001,))
    assert "No thread is idle" in views.thread_map(prog, block=0).caption
    busy = [tip for tip in tips(views.thread_map(prog)) if "idle" not in tip]
    assert max(int(re.search(r"\[(\d+)\]", tip)[1]) for tip in busy) in range(4996, 5001)


def test_a_look_back_block_is_followed_through_its_ticket():
    prog = compiled(running_total, (1, 20_000), scan="lookback")
    assert tips(views.thread_map(prog, buffer="x", block=0))[0].startswith("x[0, 0]: thread 0")
    assert any(tip.startswith("x[0, 19996]") for tip in tips(views.thread_map(prog, buffer="x")))


def test_the_thread_map_needs_no_data_and_no_other_block():
    prog = compiled(running_total, (1, 1 << 30), scan="lookback")
    drawing = views.thread_map(prog, buffer="x")
    assert any(tip.startswith(f"x[0, {(1 << 30) - 4}]") for tip in tips(drawing))
    assert "Tickets are drawn" in drawing.caption


def test_the_thread_map_takes_branches_on_data_and_cuts_long_loops_short():
    @T.kernel
    def sift(x, idx, out):
        for _ in T.grid(1, threads=32):
            i = T.thread_id()
            while i < len(x):
                if x[idx[i]] > 0:
                    out[i] = 1.0
                i += 32

    row = kl.spec(1 << 20, "float32")
    prog = kl.compile(sift, row, kl.spec(1 << 20, "int32"), row, target="cuda")
    caption = views.thread_map(prog).caption
    assert "in 256 rounds" in caption and "first trips" in caption and "drawn as taken" in caption
    with pytest.raises(kl.Error, match="Unknown buffer 'x'"):
        views.thread_map(prog, buffer="x")


@pytest.mark.parametrize("target", ["cuda", "webgpu:gpu"])
def test_shared_memory_shows_the_reuse(target):
    drawing = views.shared_memory(compiled(relay, (512,), (512,), target=target))
    assert "6 KiB → 4 KiB" in drawing.caption
    places = [re.findall(r"\d+", tip.replace(",", "")) for tip in tips(drawing)]
    _, offsets, firsts, lasts = np.array(places, int).T
    assert offsets[:3].tolist() == [0, 2048, 4096] and offsets[3] == offsets[5] != offsets[4]
    assert firsts[4] <= lasts[3] < firsts[5] <= lasts[4]


def test_a_strided_warp_wastes_sectors_and_banks():
    prog = compiled(strided, (128,), (32,))
    assert "128 bytes of x, and so move 16 sectors" in views.warp_access(prog, buffer="x").caption
    assert "move 4 sectors" in views.warp_access(prog, buffer="out").caption
    banks = views.warp_access(prog, buffer="s", writes=True)
    assert "4 passes over the banks, where 1 would do" in banks.caption
    assert sorted(tips(banks)) == sorted(f"lane {t}: word {t * 4}" for t in range(32))


def test_refusals():
    prog = compiled(increment, (10, 13), (10, 13))
    for call, message in [
        (lambda: views.thread_map(prog, buffer="ot"), "Did you mean 'out'"),
        (lambda: views.thread_map(prog, block=1), "no block 1"),
        (lambda: views.thread_map(prog, buffer="x", writes=True), "No thread writes x"),
        (lambda: views.thread_map(increment), "kl.compile"),
        (lambda: views.shared_memory(prog), "no shared memory"),
        (lambda: views.warp_access(prog, line=1), "lines that touch memory"),
    ]:
        with pytest.raises(kl.Error, match=message):
            call()


def test_each_load_of_a_buffer_has_its_own_thread_map():
    prog = compiled(symmetrize, (32, 32), (32, 32))
    rows, columns = (views.thread_map(prog, buffer="x", access=n) for n in (0, 1))
    assert "x[0, 5]: thread 5, round 0" in tips(rows) and "one of 2 accesses" in rows.caption
    assert "x[0, 5]: thread 0, round 5" in tips(columns) and "32 rounds" in columns.caption
    with pytest.raises(kl.Error, match="access=1: read x"):
        views.thread_map(prog, buffer="x", access=2)


def half_product():
    a, b = kl.spec((64, 256), "float16"), kl.spec((256, 64), "float16")
    return kl.compile(lambda a, b: a @ b, a, b, target="cuda")


@pytest.mark.parametrize(
    "picture, words",
    [
        # As NVIDIA's tables have it, in tests/host/vendor_layouts.h.
        ("lanes", ["a_2[9, 10]: lane 5", "b_2[1, 11]: lane 5", "_tile[15, 0]: lane 28"]),
        ("swizzle", ["left[7, 24:32]", "in 4 passes on the left and in 1 on the right"]),
        ("pipeline", ["stage 2", "copy tile 6", "but for the latest 1 group"]),
    ],
)
def test_what_feeds_tensor_cores(picture, words):
    drawing = views.tensor_cores(half_product(), picture)
    assert all(word in drawing.svg + drawing.caption for word in words)
    with pytest.raises(kl.Error, match="nothing to draw"):
        views.tensor_cores(kl.compile(np.cumsum, kl.spec(64, "float32")), picture)
