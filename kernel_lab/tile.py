"""The tile language, in which a kernel says what one block does.

    from kernel_lab import tile as T

    @T.kernel
    def double(x, out):
        (n,) = x.shape
        for b in T.grid(T.ceildiv(n, 1024), threads=128):
            for i in T.forall(1024):
                if b * 1024 + i < n:
                    out[b * 1024 + i] = 2 * x[b * 1024 + i]

| Loops       | grid, forall, unroll, vectorized, pipelined, independent, relaunch        |
| Memory      | shared, fragment, local, temporary, var, load                             |
| Whole tiles | copy, arange, cumsum, scan, reduce, sum, prod, max, min, dot, look_back   |
| Threads     | thread_id, warp_size, barrier, warp_barrier, sleep                        |
| Exchanges   | shuffle*, warp_any, atomic_*, cluster_gather                              |
| Locals      | warp_scan, warp_reduce, block_scan, block_reduce, divide_rows             |
| Products    | warp_dot, mma, ldmatrix, copy_async, commit_copies, wait_copies           |
| Elements    | ceildiv, where, cast, bitcast, bounded, each dtype, and ufuncs            |
"""

from typing import Any

from kernel_lab.frontend.tiles.intrinsics import NAMES as _NAMES
from kernel_lab.frontend.tiles.kernel import kernel as kernel
from kernel_lab.frontend.tiles.spellings import pointer as _pointer


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"The tile language has no T.{name}.{_pointer(name)}")
    return _NAMES[name]


def __dir__() -> list[str]:
    return ["kernel", *_NAMES]
