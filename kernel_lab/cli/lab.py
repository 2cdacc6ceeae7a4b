"""`kernel-lab`: opens the notebooks, from copies that an upgrade never spoils."""

from __future__ import annotations

import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from kernel_lab.errors import Error
from kernel_lab.support import installation

TOUR = "01_tour.ipynb"
WORKING_FOLDER = Path("kernel-lab-notebooks")
COPIED = ".copied"
"""In a working folder: the checksum of each notebook that was ever put there."""


def open_lab(folder: Path | None, for_jupyter: Sequence[str]) -> int:
    if not importlib.util.find_spec("jupyterlab"):
        raise Error("JupyterLab is not installed. Run: pip install jupyterlab")
    if folder is None and installation.IS_CHECKOUT:
        folder = installation.NOTEBOOKS
    else:
        folder = folder or WORKING_FOLDER
        for name in copy_notebooks(installation.NOTEBOOKS, folder):
            print(f"Kept your {name}. For a fresh one, rename it and start again.")
    from jupyterlab.labapp import LabApp

    where = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{TOUR}"]
    LabApp.launch_instance([*where, *for_jupyter])  # type: ignore[no-untyped-call]
    return 0


def copy_notebooks(source: Path, folder: Path) -> list[str]:
    """Bring `folder` up to date, but for the notebooks that the user changed. Returns those."""
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / COPIED
    ours = set(record.read_bytes().split()) if record.exists() else set()
    kept = []
    for original in sorted(source.glob("*.ipynb")):
        copy = folder / original.name
        ours.add(_checksum(original))
        if copy.exists() and _checksum(copy) not in ours:
            kept.append(copy.name)
        elif not copy.exists() or _checksum(copy) != _checksum(original):
            copy.write_bytes(original.read_bytes())
    record.write_bytes(b"\n".join(sorted(ours)))
    return kept


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
