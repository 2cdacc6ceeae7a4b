"""What feeds tensor cores: the lanes of a warp, a swizzled tile, and a ring of stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from kernel_lab.driver.program import Program
from kernel_lab.errors import Error, unknown
from kernel_lab.ir import kernel as k
from kernel_lab.ir.expr import Buffer, static
from kernel_lab.ir.layout import digits_of
from kernel_lab.ir.traversal import find_all
from kernel_lab.support.formatting import counted
from kernel_lab.target import BANK_BYTES, BANKS, VECTOR_BYTES
from kernel_lab.views.drawing import BLUE, GREEN, GREY, ORANGE, Canvas, Drawing
from kernel_lab.views.subject import require_program

S = TypeVar("S", bound=k.Stmt)
ROW, MARKED_LANE, TRIPS = 16, 5, 7


def tensor_cores(program: Program, picture: str = "lanes") -> Drawing:
    """Draw the "lanes" of one instruction, a "swizzle" against the banks, or the "pipeline"."""
    if not isinstance(picture, str) or picture not in _PICTURES:
        raise unknown("picture", picture, _PICTURES)
    find, draw, lack = _PICTURES[picture]
    if (subject := find(require_program(program))) is None:
        raise Error(f"There is nothing to draw, since {lack}.")
    return draw(subject)


def pictures_of(program: Program) -> list[str]:
    return [name for name, (find, _, _) in _PICTURES.items() if find(program) is not None]


def _each(program: Program, kind: type[S]) -> Iterator[S]:
    """The statements of one kind, from the earliest stage on."""
    for stage in program.stages:
        if (stage.changed or stage.name == "input") and isinstance(stage.ir, k.Module):
            yield from find_all(stage.ir.body, kind)


# Lanes


def _holder(fragment: Buffer, *indices: int) -> tuple[int, int]:
    """The first thread that holds an element, and the element's place among its registers."""
    assert fragment.layout
    thread, register, size = 0, 0, 1
    for index, digits in reversed(list(zip(indices, digits_of(fragment.layout), strict=True))):
        for extent, stride in reversed(digits):
            index, digit = divmod(index, extent)
            thread += digit * stride
            if not stride:
                register += digit * size
                size *= extent
    return thread, register


def _draw_lanes(dot: k.WarpDot) -> Drawing:
    canvas, left, size = Canvas(), 0, 21
    parts = ("A", dot.left.buffer, 16, 1), ("B", dot.right, 8, -1), ("C", dot.total, 8, 1)
    for (letter, fragment, columns, way), sign in zip(parts, ("@", "→", ""), strict=True):
        canvas.text(left, 8, f"{letter}: {fragment.name}"[:22], bold=True)
        for row in range(16):
            for column in range(columns):
                indices = (row, column)[::way]
                lane, register = _holder(fragment, *indices)
                x, y, is_marked = left + column * size, 22 + row * ROW, lane == MARKED_LANE
                tip = f"{fragment.name}{list(indices)}: lane {lane}, local element {register}"
                colour = ORANGE if is_marked else (BLUE, GREEN)[(row // 8 + column // 8) % 2]
                opacity = 0.8 if is_marked else 0.15 + lane % 2 * 0.17
                canvas.box(x, y, size - 1, ROW - 1, colour, opacity, tip=tip)
                canvas.label(x, y + ROW / 2 - 0.5, size, lane, size=9)
        left += columns * size + 32
        canvas.text(left - 16, 22 + 8 * ROW, sign, 14, "middle")
    caption = (
        "The lane that holds each element, in one mma.sync: C += A @ B. Each is made of 8 x 8 "
        f"matrices, and a lane has a pair from every one. Lane {MARKED_LANE} is marked."
    )
    return Drawing("lanes", caption, canvas.svg(left - 30, 24 + 16 * ROW))


# A swizzle


def _draw_swizzle(tile: Buffer) -> Drawing:
    canvas, passes, bottom = Canvas(), [], 0
    run, columns = VECTOR_BYTES // tile.itemsize, static(tile.shape[-1]) or 0
    groups, size = BANKS * BANK_BYTES // VECTOR_BYTES, 44
    rows = min(8, (static(tile.length) or 0) // columns)
    for left, title, own in (0, "Row by row", replace(tile, swizzle=None)), (390, "Swizzled", tile):
        canvas.text(left, 8, title, bold=True)
        for group in range(groups):
            first = group * BANKS // groups
            banks = f"{first}-{first + BANKS // groups - 1}"
            canvas.text(left + (group + 0.5) * size, 27, banks, 9, "middle", colour=GREY)
        busy = Counter[int]()
        for row in range(rows):
            for n in range(columns // run):
                line, group = divmod(own.placed(row * columns + n * run) // run, groups)
                x, y = left + group * size, 36 + line * ROW
                tip = f"{tile.name}[{row}, {n * run}:{n * run + run}]"
                colour, opacity = (ORANGE, 0.8) if n == 0 else (BLUE, 0.12 + row % 2 * 0.16)
                canvas.box(x, y, size - 1, ROW - 1, colour, opacity, tip=tip)
                canvas.label(x, y + ROW / 2 - 0.5, size, f"{row},{n * run}", size=9)
                busy[group] += n == 0
                bottom = max(bottom, y + ROW)
        passes.append(max(busy.values()))
    caption = (
        f"The first {rows} rows of {tile.name} under the 32 banks. A box is {run} elements, from "
        "the row and column that it names. The marked ones are one matrix, which ldmatrix reads "
        f"in {counted(passes[0], 'pass', 'passes')} on the left and in {passes[1]} on the right."
    )
    return Drawing("swizzle", caption, canvas.svg(390 + groups * size, bottom + 2))


# A pipeline


def _ring(program: Program) -> tuple[Buffer, k.For] | None:
    for loop in _each(program, k.For):
        moves = find_all(loop.body, k.AsyncMove)
        if isinstance(next(iter(loop.body), None), k.WaitCopies) and moves:
            return moves[0].buffer, loop
    return None


def _draw_pipeline(subject: tuple[Buffer, k.For]) -> Drawing:
    (ring, loop), canvas = subject, Canvas()
    wait, stages = loop.body[0], static(ring.shape[0]) or 1
    assert isinstance(wait, k.WaitCopies)
    ahead, trips = wait.pending + 1, min(static(loop.stop - loop.start) or TRIPS, TRIPS)
    left, width, height = 64, 88, 30
    bottom = 24 + stages * height
    canvas.text(left + width / 2, 8, "before", 10, "middle", colour=GREY)
    for stage in range(stages):
        canvas.text(0, 24 + (stage + 0.45) * height, f"stage {stage}", 10)
    for trip in range(trips):
        x, y = left + (trip + 1) * width, 24 + trip % stages * height
        start = left + max(trip + 1 - ahead, 0) * width
        canvas.text(x + width / 2, 8, f"trip {trip}", 10, "middle", colour=GREY)
        canvas.line(x, 16, x, bottom, 0.7)
        for begin, end, colour, verb in (start, x, ORANGE, "copy"), (x, x + width, BLUE, "read"):
            canvas.box(begin + 3, y, end - begin - 6, height - 4, colour)
            canvas.label(begin, y + height / 2 - 2, end - begin, f"{verb} tile {trip}")
    but = f", but for the latest {counted(wait.pending, 'group')}" if wait.pending else ""
    caption = (
        f"The stages of {ring.name}, trip by trip. At each line, a thread waits for its copies{but}"
        f", and then at a barrier. A copy has {counted(ahead, 'trip')} of work to arrive in."
    )
    return Drawing("pipeline", caption, canvas.svg(left + (trips + 1) * width, bottom + 2))


_PICTURES: dict[str, tuple[Callable[[Program], Any], Callable[[Any], Drawing], str]] = {
    "lanes": (
        lambda program: next(_each(program, k.WarpDot), None),
        _draw_lanes,
        "no product runs on tensor cores",
    ),
    "swizzle": (
        lambda program: next(
            (it.buffer for it in _each(program, k.Alloc) if it.buffer.swizzle), None
        ),
        _draw_swizzle,
        "no shared tile is swizzled",
    ),
    "pipeline": (_ring, _draw_pipeline, "no loop has copies that start ahead"),
}
