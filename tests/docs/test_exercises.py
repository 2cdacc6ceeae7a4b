"""Each exercise of the course fails as it is given, passes when solved, and fails wrong answers."""

import ast

import nbformat
import pytest
from helpers import define

import kernel_lab as kl
from kernel_lab.support.installation import NOTEBOOKS

SUFFIX = """\
    for _ in T.grid(1, threads=N):
        s, t = T.shared((N,), "float32"), T.thread_id()
        s[t] = x[t]
        for level in range(LEVELS):
            after = s[t + (1 << level)] if t + (1 << level) < N else 0.0
            s[t] += after
        out[t] = s[t]
"""
WARP = """\
        for distance in (1, 2, 4, 8, 16):
            before = T.shuffle_up(total, distance)
            if lane >= distance:
                total += before
        out[lane] = total
"""
LOG = "        v = v - T.max(v)\n        T.copy(v - T.log(T.sum(T.exp(v))), out[row])\n"
QUEUE = "    return a1 + a2, np.maximum(b1 + a2, b2)\n"
TILES = """\
            right[i, j] = b[bj * 16 + i, step * 16 + j]
            T.barrier()
            for k in range(16):
                total += left[i, k] * right[j, k]
            T.barrier()
"""
# The notebook, the blank, the solution, and slips in it.
EXERCISES = {
    "suffix_sums": (
        "11_textbook_scans",
        "    pass\n",
        SUFFIX,
        [
            ("out[t] = s[t]", "x[t] = s[t]"),
            ("        out[t] = s[t]\n", ""),
            ("out[t] = s[t]", "out[t] = s[t] - x[t]"),
            ("range(LEVELS)", "range(LEVELS - 1)"),
            ("threads=N", 'threads=N, sync="explicit"'),
        ],
    ),
    "warp_scan": (
        "11_textbook_scans",
        "        # Your levels go here.\n        out[lane] = total\n",
        WARP,
        [
            ("        out[lane]", "                out[lane]"),
            (", 16)", ")"),
            ("lane >= distance", "lane > distance"),
        ],
    ),
    "double_buffered": (
        "11_textbook_scans",
        "        s[0, t] = x[t]\n",
        "        s[0, t] = x[t]\n        T.barrier()\n",
        [("T.barrier", "T.warp_barrier"), ("s[0, t]", "s[1, t]"), ("x[t]", "x[0]")],
    ),
    "log_softmax": (
        "09_softmax",
        "        T.copy(v, out[row])  # Your result goes here.\n",
        LOG,
        [
            (" - T.max(v)", ""),
            ("v - T.log(T.sum(T.exp(v)))", "T.log(T.exp(v) / T.sum(T.exp(v)))"),
            (" - T.log(T.sum(T.exp(v)))", ""),
            ("out[row]", "out[0]"),
        ],
    ),
    "and_then": (
        "10_recurrences",
        "    return a1 + a2, np.maximum(b1, b2)  # Your composition goes here.\n",
        QUEUE,
        [("b1 + a2, b2", "b1, b2 + a1"), ("b1 + a2", "b1 + a1"), ("a1 + a2,", "a2,")],
    ),
    "by_transposed": (
        "12_products",
        "            right[i, j] = 0.0  # Your tile, barriers and sums go here.\n",
        TILES,
        [
            ("right[j, k]", "right[k, j]"),
            ("k]\n            T.barrier()", "k]"),
            ("j]\n            T.barrier()", "j]"),
            ("bj * 16", "bi * 16"),
        ],
    ),
}


def passes(name, notebook, blank, answer):
    cells = nbformat.read(NOTEBOOKS / f"{notebook}.ipynb", as_version=4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    own = next(n for n, source in enumerate(code) if f"def {name}(" in source)
    graded = next(n for n in range(own, len(code)) if ".check(" in code[n])
    assert code[own].count(blank) == 1
    source = "\n".join([code[0], code[own].replace(blank, answer), *code[own + 1 : graded + 1]])
    *head, last = ast.parse(source).body
    try:
        return define(f"{ast.unparse(head)}\nreport = {ast.unparse(last)}", "report").ok
    except kl.Error:
        return False


@pytest.mark.parametrize("name", EXERCISES)
def test_only_a_right_answer_passes(name):
    notebook, blank, solution, slips = EXERCISES[name]
    assert passes(name, notebook, blank, solution)
    assert all(old in solution for old, _ in slips)
    wrong = [blank, *(solution.replace(old, new) for old, new in slips)]
    assert [answer for answer in wrong if passes(name, notebook, blank, answer)] == []
