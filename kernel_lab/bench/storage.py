"""Results files: versioned JSON, written atomically, and validated when read."""

from __future__ import annotations

import dataclasses
import json
import math
import reprlib
import types
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

from kernel_lab.errors import Error
from kernel_lab.support.files import replace_text

FORMAT = "kernel_lab.results"
VERSION = 1
MAX_FILE_BYTES = 64 << 20
# Far beyond any measurement, and near enough to 1 that a ratio of two numbers is finite.
SMALLEST, LARGEST = 1e-30, 1e30
OPTIONAL = {"optional": True}
"""Marks a field that the version gained later. It is left out where it has its default."""
T = TypeVar("T")


class _Damage(Exception):
    """Why the contents of a file cannot be used."""


def stored_fields(record: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(record) if field.compare]


def write(record: Any, path: Path) -> None:
    """One line for each item of a list, so that two runs can be read side by side."""
    entries = [f' "format": "{FORMAT}"', f' "version": {VERSION}']
    for name, value in _entries(record).items():
        if isinstance(value, tuple) and value:
            text = "[\n" + ",\n".join(f"  {_encoded(item)}" for item in value) + "\n ]"
        else:
            text = _encoded(value)
        entries.append(f' "{name}": {text}')
    try:
        replace_text(path, "{\n" + ",\n".join(entries) + "\n}\n")
    except OSError as error:
        raise Error(f"Cannot write the results to {path}: {error.strerror}.") from None


def _entries(record: Any) -> dict[str, Any]:
    values = {field: getattr(record, field.name) for field in stored_fields(record)}
    needed = {f: v for f, v in values.items() if f.metadata != OPTIONAL or v not in (f.default, {})}
    return {f.name: _plain(v) if isinstance(v, dict) else v for f, v in needed.items()}


def _plain(value: Any) -> Any:
    """A setting may be any object. One that JSON cannot hold is stored as its name."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else name_of(value)


def name_of(value: Any) -> str:
    return str(getattr(value, "__name__", value))


def _encoded(value: Any) -> str:
    return json.dumps(value, default=_entries, allow_nan=False)


def read(kind: type[T], path: Path) -> T:
    try:
        with path.open("rb") as file:
            document = _parsed(file.read(MAX_FILE_BYTES + 1))
        record: T = _decoded(kind, document, "")
    except OSError as error:
        raise Error(f"Cannot read results from {path}: {error.strerror}.") from None
    except RecursionError:
        raise Error(f"Cannot read results from {path}: it is nested too deeply.") from None
    except _Damage as damage:
        raise Error(f"Cannot read results from {path}: {damage}") from None
    return record


def _parsed(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_FILE_BYTES:
        raise _Damage(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        # Given bytes, the parser sees to UTF-16 and byte-order marks.
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise _Damage(f"it is damaged or cut short at {where}: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise _Damage("it is damaged: it is not JSON text in UTF-8.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Damage("it is not a file that Results.save or `kernel-lab bench` wrote.")
    version = _decoded(int, document.get("version"), "version")
    if version > VERSION:
        raise _Damage(
            f"it has version {version} of the format, from a newer kernel_lab. This one reads "
            f"version {VERSION}. Upgrade kernel_lab."
        )
    if version < 1:
        raise _wrong("version", "1 or more", version)
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            raise _Damage(f"it is damaged: the key {reprlib.repr(key)} appears twice.")
        made[key] = value
    return made


def _decoded(kind: Any, value: Any, place: str) -> Any:
    """`value` as the annotation `kind` describes it."""
    generic, parts = typing.get_origin(kind), typing.get_args(kind)
    if generic is types.UnionType:
        return None if value is None else _decoded(parts[0], value, place)
    if generic is Literal:
        return _expect(value in parts, f"one of {', '.join(parts)}", value, place)
    if generic is tuple:
        items = _expect(isinstance(value, list), "a list", value, place)
        return tuple(_decoded(parts[0], item, f"{place}[{n}]") for n, item in enumerate(items))
    if generic is dict:
        pairs = _expect(isinstance(value, dict), "an object", value, place).items()
        return {_decoded(str, k, place): _decoded(parts[1], v, place) for k, v in pairs}
    if dataclasses.is_dataclass(kind):
        return _record(kind, _expect(isinstance(value, dict), "an object", value, place), place)
    if kind is Any:
        if isinstance(value, list):
            return tuple(_decoded(Any, item, place) for item in value)
        if isinstance(value, dict):
            return _decoded(dict[str, Any], value, place)
        is_setting = isinstance(value, int | float | None)
        return value if is_setting else _decoded(str, value, place)
    if kind is bool:
        return _expect(isinstance(value, bool), "true or false", value, place)
    if kind is str:
        is_text = isinstance(value, str) and value.encode(errors="replace").decode() == value
        return _expect(is_text, "text", value, place)
    is_number = type(value) in (int, float) and (value == 0 or SMALLEST < value < LARGEST)
    wanted = "a whole number" if kind is int else "a finite number"
    fits = is_number and (kind is float or value == int(value))
    return kind(_expect(fits, f"{wanted} that is not negative", value, place))


def _record(kind: Any, values: dict[str, Any], place: str) -> Any:
    """Keys that are not known are passed over, so that a version can gain some."""
    annotations, made = typing.get_type_hints(kind), {}
    for field in stored_fields(kind):
        inner = f"{place}.{field.name}".lstrip(".")
        if field.name in values:
            made[field.name] = _decoded(annotations[field.name], values[field.name], inner)
        elif field.metadata != OPTIONAL:
            raise _Damage(f"it is damaged: {inner} is missing.")
    return kind(**made)


def _expect(holds: bool, wanted: str, value: Any, place: str) -> Any:
    if not holds:
        raise _wrong(place, wanted, value)
    return value


def _wrong(place: str, wanted: str, value: Any) -> _Damage:
    return _Damage(f"it is damaged: {place} should be {wanted}, and is {reprlib.repr(value)}.")
