"""`kernel-lab doctor`: what this machine has, and what adds the rest."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable

from kernel_lab import runtime
from kernel_lab.bench.trials import try_device
from kernel_lab.driver.compile import compile
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import spec
from kernel_lab.records import Machine
from kernel_lab.support.installation import installed_version


def doctor() -> int:
    """Tries each part for real, so that the advice is that of the part's own refusal."""
    machine = Machine.here(None)
    print(", ".join(f"{name} {version}" for name, version in machine.libraries.items()))
    print(f"{machine.host}\n")
    prog = compile(lambda x: x.cumsum(0), spec((64, 64), "float32"), target="cuda")

    broken: list[str] = []

    def device(kind: str) -> str:
        found = runtime.require_device(kind)
        described = f"{found.name}, {found.driver}" + (
            " (a software adapter)" if found.software else ""
        )
        try:
            ran = try_device(kind)
        except Error as error:
            broken.append(kind)
            raise Error(f"{described}\n{error.cause}") from None
        return f"{described}\ncompiled and ran {ran}, with the right answer"

    def jupyter() -> str:
        needed = ("jupyterlab", "anywidget", "matplotlib")
        if missing := [name for name in needed if not importlib.util.find_spec(name)]:
            raise Error(f"Run: pip install {' '.join(missing)}")
        return f"JupyterLab {installed_version('jupyterlab')}"

    probes: dict[str, Callable[[], str]] = {
        "simulator": lambda: "runs and checks every stage, with no device",
        "CUDA": lambda: device("cuda"),
        "WebGPU": lambda: device("webgpu"),
        "NVRTC": lambda: prog.resources()[0].ptx and "registers and PTX, with no GPU",
        "nvdisasm": lambda: prog.resources()[0].sass and "SASS, with no GPU",
        "Graphviz": lambda: prog.domains().svg and "draws graphs",
        "notebooks": jupyter,
    }
    for name, probe in probes.items():
        try:
            status, detail = "ok", probe()
        except Error as error:
            status, detail = "BROKEN" if name.lower() in broken else "missing", error.cause
        print(f"{name:<11}{status:<9}" + detail.replace("\n", "\n" + " " * 20))
    return int(bool(broken))
