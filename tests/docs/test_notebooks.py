"""Each notebook runs from top to bottom, and shows what its text says that it shows."""

import os

import nbclient
import nbformat
import pytest
from helpers import needs_nvrtc, needs_webgpu

from kernel_lab.support.installation import NOTEBOOKS

SHOWS = {
    "01_tour": ["agrees with NumPy: True", "naive_transpose", "GB/s"],
    "02_scans": [
        *(f"uses {it}" for it in ("serial", "rows", "columns", "lookback", "two_pass")),
        "T.warp_scan",
        "Equal to NumPy's: True",
    ],
    "03_tile_cumsum": ["T.fragment, axis 1", "[ 3  1  0  4  5 10  2  6]"],
    "04_overhangs": ["times as long as guarded", "the spread"],
    "05_shared_memory": [
        "apart: 4,096 bytes of shared memory, 2 barriers",
        "merged: 2,048 bytes of shared memory, 3 barriers",
        "merged: 4,096 bytes",
        "The same values: True",
        "race",
        "With static sizes: True",
        "naive_merge",
    ],
    "06_rope": ["launches: 1,", "selects dropped", "thread_per_row: right: True"],
    "07_write_a_pass": ["first bad stage: mask_remainders", "negative numbers too: True", "race"],
    "08_performance": ["Recorded on", "WRONG", "The fastest here", "fast_math: 10 instr"],
    "09_softmax": [
        "three kernels: launches: 3, 2.00 times",
        "one kernel: launches: 1, 1.00 times",
        *("in shared memory", "8 blocks hold a line", "Equal to NumPy's: True"),
        *("a cluster: launches: 1, 1.0", "online: launches: 2, 1.5", "neither: launches: 3, 2.0"),
        "cross_entropy: launches: 1, 1.00 times",
    ],
    "10_recurrences": [
        *("Equal to the loop's: True", "fuse=True: launches: 1", "[ 1  3  6  4  9  6 13 21]"),
        *("not associative", "Sound: True"),
    ],
    "11_textbook_scans": None,  # It has a test file of its own.
    "12_products": [
        "naive: ",
        "T.dot(left, right, into=",
        "All equal to NumPy's: True",
        "may not have arrived",
        "'tensor_cores'",
    ],
    "13_tuning": ["traffic 1.00", "traffic 2.00", "coalescing 50%", "Legal values of threads"],
    "14_attention": [
        "After 256 keys, it is attention over those: True",
        "By tiles it is the same: True",
        "online: launches 1, traffic 1.0",
        "It does 62%",
    ],
    "15_loops": [
        "for step in range(50):",
        "a stencil: 50 launches",
        "The same tokens as NumPy: True",
        "Programs compiled: 1",
        "goes past the end",
    ],
}
WITHOUT_DEVICES_OR_NVRTC = "import sys; sys.modules.update(wgpu=None, cupy=None, cuda=None)"
FEW_REPEATS = "from kernel_lab.runtime import timing; timing.SECONDS, timing.MIN_REPEATS = 0, 2"


def run(name, folder, preamble=FEW_REPEATS):
    """All the text that the notebook puts out."""
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(preamble))
    # One print may come as several messages.
    nbclient.execute(notebook, cwd=folder, timeout=300, coalesce_streams=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in outputs)


def test_the_tour_leads_to_every_notebook():
    names = sorted(path.stem for path in NOTEBOOKS.glob("[0-9][0-9]_*.ipynb"))
    tour = (NOTEBOOKS / "01_tour.ipynb").read_text(encoding="utf-8")
    assert names == list(SHOWS) and all(f"({name}.ipynb)" in tour for name in names[1:])


@needs_webgpu
@needs_nvrtc
@pytest.mark.parametrize("name", [name for name in SHOWS if SHOWS[name]])
def test_with_everything_installed(name, tmp_path):
    text = run(name, tmp_path)
    assert [phrase for phrase in SHOWS[name] if phrase not in text] == []
    assert "Left out" not in text and "REFUSED" not in text
    # In a user's checkout, JupyterLab has saved outputs into them.
    if os.environ.get("CI") == "true":
        stored = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        assert not any(cell.get("outputs") for cell in stored.cells)


@pytest.mark.parametrize("name", ["01_tour", "04_overhangs", "06_rope", "08_performance"])
@pytest.mark.sample(2)
def test_on_a_bare_machine(name, tmp_path):
    assert "left out" in run(name, tmp_path, WITHOUT_DEVICES_OR_NVRTC).lower()
