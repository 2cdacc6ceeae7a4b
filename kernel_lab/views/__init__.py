"""The stepper, graphs and pictures. Each loads on first use, and with it whatever it draws with."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from kernel_lab.simulator import Trace

if TYPE_CHECKING:
    from kernel_lab.views.drawing import Drawing
    from kernel_lab.views.graphs.axes import domain_graph, tensor_domains
    from kernel_lab.views.graphs.tensors import tensor_graph
    from kernel_lab.views.pictures.shared import shared_memory
    from kernel_lab.views.pictures.tensor_cores import tensor_cores
    from kernel_lab.views.pictures.threads import thread_map
    from kernel_lab.views.pictures.warp import warp_access
    from kernel_lab.views.stepper.page import save_html
    from kernel_lab.views.stepper.widget import show
    from kernel_lab.views.subject import summary

_HOMES = {
    "Drawing": "drawing",
    "domain_graph": "graphs.axes",
    "save_html": "stepper.page",
    "shared_memory": "pictures.shared",
    "show": "stepper.widget",
    "summary": "subject",
    "tensor_cores": "pictures.tensor_cores",
    "tensor_domains": "graphs.axes",
    "tensor_graph": "graphs.tensors",
    "thread_map": "pictures.threads",
    "warp_access": "pictures.warp",
}
__all__ = [
    "Drawing", "domain_graph", "save_html", "shared_memory", "show", "summary", "tensor_cores",
    "tensor_domains", "tensor_graph", "thread_map", "warp_access",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _draw_trace(trace: Trace) -> dict[str, Any]:
    from kernel_lab.views.stepper.values import mimebundle

    return mimebundle(trace)


Trace.viewer = _draw_trace
