"""The scan of the `naive_transpose` baseline: a tree in global memory, with a launch a level."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.ir.graph import KernelSchedule
from kernel_lab.templates.lines import Array, Lines, Value
from kernel_lab.templates.tilings import THREADS


def sweep(lines: Lines, kernel: KernelSchedule) -> None:
    """Brent and Kung's scan: sums of pairs go up the tree, and prefixes come down it."""
    rows, n = lines.outer, lines.length
    tree = T.temporary((rows, n), lines.dtype)
    for block in T.grid(T.ceildiv(rows * n, THREADS), threads=THREADS, sync="shared"):
        item = block * THREADS + T.thread_id()
        if item < rows * n:
            tree[item // n, item % n] = lines.load(item // n, mirrored(lines, item % n), 0)
    stride = T.var(1)
    while 2 * stride <= n:
        level(lines, tree, stride, 2 * stride - 1)
        stride = stride * 2
    while stride > 1:
        stride = stride // 2
        level(lines, tree, stride, 3 * stride - 1)
    for block in T.grid(T.ceildiv(rows * n, THREADS), threads=THREADS, sync="shared"):
        item = block * THREADS + T.thread_id()
        if item < rows * n:
            last = item % n - 1 if lines.exclusive else item % n
            value = tree[item // n, last] if last >= 0 else lines.neutral
            lines.store(item // n, mirrored(lines, item % n), 0, value)


def level(lines: Lines, tree: Array, reach: Value, first: Value) -> None:
    """Combine every `2 * reach`-th element, from `first`, with the one `reach` before it."""
    rows, n = tree.shape
    count = T.ceildiv(n - first, 2 * reach)
    for block in T.grid(T.ceildiv(rows * count, THREADS), threads=THREADS, sync="shared"):
        item = block * THREADS + T.thread_id()
        if item < rows * count:
            row, at = item // count, first + item % count * 2 * reach
            tree[row, at] = lines.combine(tree[row, at - reach], tree[row, at])


def mirrored(lines: Lines, position: Value) -> Value:
    return lines.length - 1 - position if lines.reverse else position
