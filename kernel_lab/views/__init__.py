"""The stepper, graphs and pictures. Each loads on first use, and with it whatever it draws with."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernel_lab.views.axis_drawings import domain_graph, tensor_domains
    from kernel_lab.views.drawing import Drawing
    from kernel_lab.views.page import save_html
    from kernel_lab.views.shared_picture import shared_memory
    from kernel_lab.views.subject import summary
    from kernel_lab.views.tensor_drawing import tensor_graph
    from kernel_lab.views.thread_picture import thread_map
    from kernel_lab.views.warp_picture import warp_access
    from kernel_lab.views.widget import show

_HOMES = {
    "Drawing": "drawing",
    "domain_graph": "axis_drawings",
    "save_html": "page",
    "shared_memory": "shared_picture",
    "show": "widget",
    "summary": "subject",
    "tensor_domains": "axis_drawings",
    "tensor_graph": "tensor_drawing",
    "thread_map": "thread_picture",
    "warp_access": "warp_picture",
}
__all__ = [
    "Drawing", "domain_graph", "save_html", "shared_memory", "show", "summary", "tensor_domains",
    "tensor_graph", "thread_map", "warp_access",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
