"""What is kept in memory, or on disk between runs. Losing any of it costs only time."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_lab.support.files import replace_bytes

MAX_KEPT = 512


def keep(cache: dict[Any, Any], key: object, value: object) -> None:
    """Add to a cache in memory, which drops its oldest entry when it is full."""
    cache[key] = value
    if len(cache) > MAX_KEPT:
        del cache[next(iter(cache))]


def entry(kind: str, *key: object) -> Path:
    """The file for what follows from `key`."""
    if not (folder := os.environ.get("KERNEL_LAB_CACHE")):
        import platformdirs

        folder = platformdirs.user_cache_dir("kernel_lab", False)
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    return Path(folder, kind, f"{digest}.zip").expanduser()


def load(path: Path, *names: str) -> list[bytes] | None:
    """None if the entry is missing or damaged. A zip file has a checksum for each part."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # Damage raises many kinds.
        return [archive.read(name) for name in names]
    return None


def store(path: Path, parts: Mapping[str, bytes]) -> None:
    """Another process sees the whole entry or none. A folder that is read-only keeps nothing."""
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_bytes(path, data.getvalue())
