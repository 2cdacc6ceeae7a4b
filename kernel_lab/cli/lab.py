"""`kernel-lab`: opens the notebooks, from copies that an upgrade never spoils."""

from __future__ import annotations

import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from kernel_lab.errors import Error
from kernel_lab.support import installation

TOUR = "01_tour.ipynb"
WORKING_FOLDER = Path("kernel-lab-notebooks")
COPIED = ".copied"
"""The file in a working folder that has the checksum of each notebook ever copied there."""


def open_lab(folder: Path | None, notebook: Path | None, for_jupyter: Sequence[str]) -> int:
    if not importlib.util.find_spec("jupyterlab"):
        raise Error("JupyterLab is not installed. Run: pip install jupyterlab")
    if notebook and notebook.is_file() and not folder:
        notebook = notebook.resolve()
        folder = Path.cwd() if notebook.is_relative_to(Path.cwd()) else notebook.parent
    else:
        folder = _course(folder, notebook).resolve()
        notebook = _within(folder, notebook) if notebook else folder / TOUR
    from jupyterlab.labapp import LabApp

    print(f"Opening {notebook.name}. Your notebooks are in {folder}", flush=True)
    url = f"/lab/tree/{quote(notebook.relative_to(folder).as_posix())}"
    where = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url={url}"]
    LabApp.launch_instance([*where, *for_jupyter])  # type: ignore[no-untyped-call]
    return 0


def _course(folder: Path | None, notebook: Path | None) -> Path:
    """The folder with the course, brought up to date. Inside a working folder, it is that one."""
    folder = folder or next(
        (it for it in (Path.cwd(), *Path.cwd().parents) if _is_working(it)), None
    )
    if folder is None and installation.IS_CHECKOUT:
        return installation.NOTEBOOKS
    folder = folder or WORKING_FOLDER
    homes = Path(), folder, installation.NOTEBOOKS
    if notebook and not any((home / notebook).is_file() for home in homes):
        raise Error(f"There is no notebook {notebook}, here or in {folder}.")
    for name in copy_notebooks(installation.NOTEBOOKS, folder):
        print(f"Kept your {name}. For a fresh one, rename it and start again.")
    return folder


def _is_working(folder: Path) -> bool:
    return (folder / COPIED).is_file() and any(folder.glob("*.ipynb"))


def _within(folder: Path, notebook: Path) -> Path:
    for found in (folder / notebook).resolve(), notebook.resolve():
        if found.is_file() and found.is_relative_to(folder):
            return found
    raise Error(f"There is no notebook {notebook} in {folder}.")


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
