"""The scan of the `naive_transpose` baseline: a tree in global memory, with a launch a level."""

from __future__ import annotations

from kernel_lab import tile as T
from kernel_lab.templates.combiner import Array, Combiner, Value


def sweep(
    op: Combiner, rows: Value, n: Value, load: Value, store: Value, exclusive: bool, threads: int
) -> None:
    """Brent and Kung's scan: sums of pairs go up the tree, and prefixes come down it."""
    tree = T.temporary((rows, n), op.dtype)
    for block in T.grid(T.ceildiv(rows * n, threads), threads=threads, sync="shared"):
        item = block * threads + T.thread_id()
        if item < rows * n:
            tree[item // n, item % n] = load(item // n, item % n)
    stride = T.var(1)
    while 2 * stride <= n:
        level(op, tree, stride, 2 * stride - 1, threads)
        stride = stride * 2
    while stride > 1:
        stride = stride // 2
        level(op, tree, stride, 3 * stride - 1, threads)
    for block in T.grid(T.ceildiv(rows * n, threads), threads=threads, sync="shared"):
        item = block * threads + T.thread_id()
        if item < rows * n:
            last = item % n - 1 if exclusive else item % n
            value = tree[item // n, last] if last >= 0 else op.neutral
            store(item // n, item % n, value)


def level(op: Combiner, tree: Array, reach: Value, first: Value, threads: int) -> None:
    """Combine every `2 * reach`-th element, from `first`, with the one `reach` before it."""
    rows, n = tree.shape
    count = T.ceildiv(n - first, 2 * reach)
    for block in T.grid(T.ceildiv(rows * count, threads), threads=threads, sync="shared"):
        item = block * threads + T.thread_id()
        if item < rows * count:
            row, at = item // count, first + item % count * 2 * reach
            tree[row, at] = op.combine(tree[row, at - reach], tree[row, at])
