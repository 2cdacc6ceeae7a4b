"""What a warp does on its usual way through a kernel, read from the machine code."""

from __future__ import annotations

import re
from typing import NamedTuple

_LINE = re.compile(r"(?m)^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(@!?\w+ )?\s*(\S+)([^;]*);")


class Route(NamedTuple):
    """A way through a kernel, as far as its end. The bytes are one thread's, in global memory."""

    stored_bytes: int = 0
    unguarded_bytes: int = 0
    """The bytes that are stored under no predicate."""
    barriers: int = 0
    loaded_bytes: int = 0
    instructions: int = 0


def typical_route(sass: str) -> Route:
    """The route of a warp that does not poll, in a full tile that is not the first.

    Such a warp stores the most, and without guards if there is such a way. It passes the barrier
    after a look-back, which a first tile may skip, and it loads the most. Of those routes it takes
    the shortest. No loop is gone round twice.
    """
    at_label: dict[str, Route | None] = {}
    following: Route | None = None
    for label, predicate, opcode, operands in reversed(_LINE.findall(sass)):
        if label:
            at_label[label] = following
            continue
        routes = [following]
        if opcode == "EXIT" or opcode.startswith("BRA"):
            aim = re.search(r"\.L\w+", operands)
            jump = at_label.get(aim[0]) if aim else Route()
            routes = [jump, following] if predicate or "," in operands else [jump]
        rest = max(filter(None, routes), key=lambda r: (*r[:-1], -r.instructions), default=None)
        stored = _bytes_of(opcode, "STG")
        following = rest and Route(
            rest.stored_bytes + stored,
            rest.unguarded_bytes + (0 if predicate else stored),
            rest.barriers + opcode.startswith("BAR"),
            rest.loaded_bytes + _bytes_of(opcode, "LDG"),
            rest.instructions + 1,
        )
    return following or Route()


def _bytes_of(opcode: str, kind: str) -> int:
    """A strong access is to a tile's status, and does not count."""
    is_data = re.match(rf"{kind}(STS)?\b", opcode) and "STRONG" not in opcode
    return access_bytes(opcode) if is_data else 0


def access_bytes(opcode: str) -> int:
    """SASS names the bits of an access, as in LDG.E.128 or LDG.E.U16, unless they are 32."""
    bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(bits[1]) // 8 if bits else 4
