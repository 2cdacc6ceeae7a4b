"""The stepper, graphs and pictures. Each loads on first use, and with it whatever it draws with."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from kernel_lab.support import display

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
    "trace_in_a_cell": "stepper.values",
    "warp_access": "pictures.warp",
}
__all__ = list(_HOMES)
display.views = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
