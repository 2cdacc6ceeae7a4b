"""Writing a file whole, or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from pathlib import Path

from kernel_lab.errors import Error


def write_text(path: str | os.PathLike[str], text: str) -> None:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected the path of a file to write, and got {path!r}.")
    try:
        replace_bytes(Path(path).expanduser(), text.encode(errors="replace"))
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(f"Cannot write {os.fspath(path)}: {reason}. Choose another path.") from None


def replace_bytes(path: Path, data: bytes) -> None:
    """A draft is renamed into place, so a failure leaves the old file as it was."""
    path = path.resolve()  # Write through a link, not over it.
    if path.exists() and not path.is_file():
        raise OSError(0, "It is a directory" if path.is_dir() else "It is not a regular file")
    draft = path.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
