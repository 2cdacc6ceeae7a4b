"""Where this copy of kernel_lab keeps its files, and the command that adds an extra to it."""

from __future__ import annotations

import sys
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
# A wheel carries the two folders inside the package. A checkout has them beside it.
IS_CHECKOUT = not (PACKAGE / "data").is_dir()
ROOT = PACKAGE.parent if IS_CHECKOUT else PACKAGE
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"


def command_for(extra: str) -> str:
    """The command that installs an extra. In a checkout it uses uv, whose environments lack pip."""
    settings = Path(sys.prefix, "pyvenv.cfg")
    uses_uv = settings.exists() and b"\nuv = " in settings.read_bytes()
    if IS_CHECKOUT:
        return f"uv sync --extra {extra}" if uses_uv else f'pip install -e ".[{extra}]"'
    return f'{"uv " if uses_uv else ""}pip install "kernel-lab[{extra}]"'


def installed_version(distribution: str) -> str | None:
    from importlib import metadata  # Slow to import, and seldom needed.

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None
