"""What a program gives for some arguments, and what it should give, with those left unchanged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernel_lab import runtime
from kernel_lab.driver.answers import Answer, as_answer
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.ir.graph import Accumulate, Graph
from kernel_lab.passes.context import BASELINES
from kernel_lab.runtime.dlpack import is_on_gpu
from kernel_lab.support.trees import map_leaves


def device_of(prog: Program) -> runtime.Device | None:
    """The device that `prog.time` would use."""
    return runtime.default_device(compilation_of(prog).target)


def numpy_function(prog: Program) -> Callable[..., Any] | None:
    return compilation_of(prog).translation.numpy_function


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_on_gpu(value)


def written_by(prog: Program, args: Sequence[Any]) -> list[Any]:
    """The arguments that a program writes into."""
    return compilation_of(prog).translation.signature.written_among(args)


def copies(args: Sequence[Any]) -> list[Any]:
    return list(map_leaves(args, lambda x: x.copy(order="K") if is_array(x) else x))


def answer_of(prog: Program, args: Sequence[Any]) -> Answer:
    """What a program returns, or else what it writes into copies of its arguments."""
    on = device.kind if (device := device_of(prog)) else "sim"
    given = copies(args) if written_by(prog, args) else args
    returned = prog.run(*given, on=on)
    is_returned = returned is not None and numpy_function(prog)
    return as_answer(returned if is_returned else written_by(prog, given))


def with_numpy(prog: Program, *args: Any) -> Any:
    """What the NumPy function returns, or else the arguments that it changes."""
    function = numpy_function(prog)
    returned = function(*args) if function else None
    return written_by(prog, args) if returned is None else returned


def baselines(prog: Program) -> dict[str, dict[str, Any]]:
    """What a program is compared with, as options of `compile`. A tile kernel has no baseline."""
    if has_scan(prog):
        return {name: {"scan": name} for name in BASELINES}
    return {"unfused": {"fuse": False}} if numpy_function(prog) else {}


def has_scan(prog: Program) -> bool:
    ir = prog.stages[0].ir
    return isinstance(ir, Graph) and any(isinstance(t, Accumulate) for t in ir.tensors)
