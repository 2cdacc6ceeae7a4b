"""Results files: versioned JSON, which is validated when it is read."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import reprlib
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kernel_lab.errors import Error
from kernel_lab.support.formatting import name_of

HEADER = {"format": "kernel_lab.results", "version": 1}
MAX_FILE_BYTES = 64 << 20
OPTIONAL = {"optional": True}
"""Marks a field that the version gained later. It is left out where it has its default."""
T = TypeVar("T")


class Record:
    """A dataclass whose fields a file holds."""


def as_text(run: Any) -> str:
    """One line for each item of a list, so that two runs can be read side by side."""
    entries = []
    for name, value in (HEADER | as_json(run)).items():
        text = json.dumps(value)
        if isinstance(value, tuple) and value:
            text = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        entries.append(f' "{name}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def as_json(value: Any) -> Any:
    """A row's setting may be any object. One that JSON cannot hold is stored as its name."""
    if isinstance(value, Record):
        value = _stored_fields(value)
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(as_json, value))
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else name_of(value)


def _stored_fields(record: Any) -> dict[str, Any]:
    values = {it: getattr(record, it.name) for it in dataclasses.fields(record) if it.compare}
    return {f.name: v for f, v in values.items() if not f.metadata or v not in (f.default, {})}


def read(kind: type[T], path: str | os.PathLike[str]) -> T:
    """Keys that are not known are passed over, so that a version can gain some."""
    try:
        with Path(path).expanduser().open("rb") as file:
            document = _parsed(file.read(MAX_FILE_BYTES + 1))
        run = msgspec.convert(document, kind)
        _require_keys(as_json(run), document, "$")
        return run
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        cause = f"it is damaged or cut short at {where}: {error.msg}"
    except (UnicodeError, RecursionError):
        cause = "it is damaged: it is not JSON text in UTF-8"
    except msgspec.ValidationError as error:
        cause = f"it is damaged: {error}"
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise Error(f"Cannot read results from {path}: {cause}.")


def _parsed(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    # Given bytes, the parser sees to UTF-16 and byte-order marks.
    document = json.loads(content, object_pairs_hook=_without_repeats)
    json.dumps(document, ensure_ascii=False).encode()  # Encoding fails on half a surrogate pair.
    if not isinstance(document, dict) or document.get("format") != HEADER["format"]:
        raise ValueError("it is not a file that Results.save or `kernel-lab bench` wrote")
    if type(version := document.get("version")) is not int or version < 1:
        raise ValueError("it is damaged: version should be a whole number from 1 on")
    if version != HEADER["version"]:
        raise ValueError(f"it has version {version} of the format. Upgrade kernel_lab")
    return {key: as_json(value) for key, value in document.items()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"it is damaged: the key {reprlib.repr(key)} appears twice")
    return dict(pairs)


def _require_keys(stored: Any, given: Any, place: str) -> None:
    """A field's default is for the constructor. In a file, a missing time is lost data."""
    if isinstance(stored, tuple):
        for n, pair in enumerate(zip(stored, given, strict=True)):
            _require_keys(*pair, f"{place}[{n}]")
    for key in stored if isinstance(stored, dict) else ():
        if key not in given:
            raise ValueError(f"it is damaged: {place}.{key} is missing")
        _require_keys(stored[key], given[key], f"{place}.{key}")
