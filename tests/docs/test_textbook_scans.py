"""The notebook of textbook scans: its kernels are right, and its counts are as it says."""

import nbformat
from helpers import define

from kernel_lab.support.installation import NOTEBOOKS

CELLS = nbformat.read(NOTEBOOKS / "11_textbook_scans.ipynb", as_version=4).cells
CODE = "\n".join(cell.source for cell in CELLS if cell.cell_type == "code")
SHOWN = "\nshown = stone.check(x, out, expected=running_sums), one_tile, many_tiles\n"


def test_the_notebook(capsys):
    stone, one_tile, many_tiles = define(CODE + SHOWN, "shown")
    printed = capsys.readouterr().out
    assert stone.ok and printed.count(": True") == 5 and "False" not in printed

    stone, blelloch, padded, ours = one_tile.values()
    assert stone.flops > 2 * blelloch.flops and stone.divergence < blelloch.divergence
    assert blelloch.bank_conflicts > padded.bank_conflicts == ours.shared_accesses == 0
    ratios = [round(p.dram_bytes / p.floor_bytes, 1) for p in many_tiles.values()]
    assert ratios == [1.5, 1.0, 1.0]
