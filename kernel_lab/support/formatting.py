"""Numbers as people say them."""

from collections.abc import Sequence


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def show_bytes(count: float) -> str:
    for unit, size in ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10):
        if count >= size and (count >= 10_000 or count % size == 0):
            return f"{count / size:.4g} {unit}"
    return f"{count:,.0f} B"


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{show_number(seconds / scale)} {unit}"
    return f"{show_number(seconds * 1e6)} µs"


def show_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def keywords(**given: object) -> list[str]:
    """Spell keywords as in a call, leaving out those that are false."""
    return [f"{name}={value}" for name, value in given.items() if value]


def flags(**given: bool) -> list[str]:
    """The names of the flags that are true."""
    return [name for name, is_set in given.items() if is_set]


def name_of(value: object) -> str:
    return str(getattr(value, "__name__", value))


def columns(rows: Sequence[Sequence[str]], sides: str = "") -> list[str]:
    """A table as indented lines. A column is set to the right where `sides` has a ">"."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [
        f"{side}{width}" for side, width in zip(sides + "<" * len(widths), widths, strict=False)
    ]
    return ["  " + "  ".join(map(format, row, specs)).rstrip() for row in rows]
