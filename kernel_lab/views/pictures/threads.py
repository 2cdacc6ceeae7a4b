"""Which thread handles which element, and which threads have nothing to do."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from kernel_lab.analysis.launches import Launch
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.errors import Error, unknown
from kernel_lab.ir.evaluate import extents, is_known
from kernel_lab.ir.expr import Buffer, Load
from kernel_lab.ir.kernel import Module
from kernel_lab.support.formatting import counted
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import WARP_SIZE
from kernel_lab.views.drawing import GREY, RED, SERIES, Canvas, Drawing
from kernel_lab.views.inputs import Inputs
from kernel_lab.views.pictures.rounds import Reference, Round, Rounds
from kernel_lab.views.subject import first_launches, for_call, kernel_stage

T = TypeVar("T")
LEFT, WIDTH, ROW = 104, 704, 15
MAX_ROWS, MAX_IDLE_ROWS, MAX_ROUNDS = 18, 6, 6
MAX_CELLS = 150_000


def thread_map(
    program: Program,
    *args: Any,
    buffer: str | None = None,
    writes: bool | None = None,
    block: int = -1,
    access: int = 0,
) -> Drawing:
    """Draw the elements that each thread of one block handles, in one load or store of `buffer`.

    By default that is the last block, where tiles are ragged, and a write of a result. Where
    several accesses fit, `access` counts among them. `args` matter only for their sizes.
    """
    program = for_call(program, args)
    maps = ThreadMaps(program, Inputs.of(program, args).scalars)
    names = list(dict.fromkeys(site.reference.buffer.name for site in maps.sites))
    if buffer is not None and buffer not in names:
        raise unknown("buffer", buffer, names)
    fitting = [
        site
        for site in maps.sites
        if buffer in (None, site.reference.buffer.name) and writes in (None, site.reference.writes)
    ]
    if not fitting:
        raise Error(f"No thread {'writes' if writes else 'reads'} {buffer or 'memory'}.")
    if type(access) is not int or not -len(fitting) <= access < len(fitting):
        listed = "".join(f"\n  access={number}: {site}" for number, site in enumerate(fitting))
        raise Error(f"There is no access {access!r}. These fit:{listed}")
    drawing = maps.draw(fitting[access], block)
    if buffer and len(fitting) > 1:
        drawing.caption += f" It is one of {len(fitting)} accesses, which access= chooses among."
    return drawing


class Site(NamedTuple):
    launch: int
    reference: Reference

    @property
    def text(self) -> str:
        buffer, indices, writes, _ = self.reference
        element = textwrap.shorten(str(Load(buffer, indices)), 70, placeholder=" …]")
        return f"{'write' if writes else 'read'} {element}"

    def __str__(self) -> str:
        buffer, _, _, origin = self.reference
        line = f", Python line {origin.line}" if origin and origin.line else ""
        return f"{self.text} ({buffer.space}, kernel {self.launch}{line})"


class ThreadMaps:
    """The accesses of a program whose threads can be drawn, the most telling first."""

    def __init__(self, program: Program, scalars: Mapping[str, Any]) -> None:
        stage = kernel_stage(program, "distribute_forall")
        self._launches = first_launches(program, stage, scalars)
        module, target = stage.ir, compilation_of(program).target
        assert isinstance(module, Module)
        self._rounds = cache(lambda n, block: Rounds(module, self._launches[n], block, target))
        found = dict.fromkeys(
            Site(number, reference)
            for number, launch in self._launches.items()
            for block in (0, launch.blocks - 1)
            for reference in self._rounds(number, block).of
        )
        if not found:
            raise Error("No thread touches memory at an index that is known without the data.")
        arguments = {getattr(param, "buffer", None) for param in stage.ir.params}
        self.sites = sorted(
            found,
            key=lambda s: (s.reference.buffer not in arguments, not s.reference.writes, -s.launch),
        )

    def draw(self, site: Site, block: int) -> Drawing:
        launch = self._launches[site.launch]
        if type(block) is not int or not -launch.blocks <= block < launch.blocks:
            raise Error(f"There is no block {block!r}: the launch has {launch.blocks:,}.")
        block %= launch.blocks
        return _draw(site, launch, block, self._rounds(site.launch, block))


@dataclass(frozen=True)
class _Cell:
    thread: int
    round: int
    active: bool


_Row = tuple[tuple[int, ...], int]
"""The leading indices of a row of the picture, and the column where it starts."""


def _draw(site: Site, launch: Launch, block: int, traced: Rounds) -> Drawing:
    name, threads = site.reference.buffer.name, launch.grid.threads
    rounds = traced.of.get(site.reference, [])
    if not rounds:
        raise Error(f"Block {block} does not touch {name} in this way. Look at another block.")
    drawn = rounds[: max(1, MAX_CELLS // (threads * max(r.lanes for r in rounds)))]
    cells = _cells(drawn, _shape(site.reference.buffer, launch))
    canvas = Canvas()
    canvas.text(0, 8, f"Elements of {name}, with the thread that has each", bold=True)
    y = _draw_elements(canvas, name, cells, max(r.lanes for r in rounds), top=34)
    canvas.text(0, y + 18, "Threads in each round", bold=True)
    y = _draw_rounds(canvas, rounds, threads, top=y + 30)
    x: float = LEFT
    for warp in range(min(ceil_div(threads, WARP_SIZE), len(SERIES))):
        alike = range(warp, ceil_div(threads, WARP_SIZE), len(SERIES))
        numbers = ",".join(map(str, alike[:2])) + ("…" if len(alike) > 2 else "")
        x = canvas.key(x, y + 14, f"warp {numbers}", SERIES[warp])
    canvas.key(x, y + 14, "idle", RED, "dashed")

    busy = sum(int(r.active.sum()) for r in rounds)
    idle = len(rounds) * threads - busy
    which = f"Block {block:,} of 0 to {launch.blocks - 1:,}" if launch.blocks > 1 else "One block"
    caption = f"{which}: {threads} threads {site.text} in {counted(len(rounds), 'round')}. "
    share = f"{idle:,} of their {idle + busy:,} turns are idle ({idle / (idle + busy):.0%})."
    caption += share if idle else "No thread is idle."
    if traced.cut_short or len(drawn) < len(rounds):
        caption += " Long loops are followed only for their first trips."
    if traced.ticketed:
        caption += " Tickets are drawn as if blocks took them in order."
    if traced.assumed:
        caption += " Branches on data are drawn as taken."
    return Drawing(f"threads-{name}", caption, canvas.svg(LEFT + WIDTH + 2, y + 24))


def _shape(buffer: Buffer, launch: Launch) -> tuple[int, ...]:
    """The shape in which to lay out flat offsets, or nothing if they should stay flat."""
    is_plain = not (buffer.padding or buffer.swizzle)
    is_regular = is_plain and all(is_known(n, launch.scalars) for n in buffer.shape)
    return extents(buffer.shape, launch.scalars) if is_regular else ()


def _cells(rounds: Sequence[Round], shape: tuple[int, ...]) -> dict[tuple[int, ...], _Cell]:
    """The first thread to handle each element, or else an idle one that would have."""
    cells: dict[tuple[int, ...], _Cell] = {}
    for wanted in True, False:
        for number, (indices, active, lanes) in enumerate(rounds):
            for thread in (active == wanted).nonzero()[0].tolist():
                *leading, start = indices[thread].tolist()
                cell = _Cell(thread, number, wanted)
                for last in range(start, start + lanes):
                    element = (*leading, last) if leading else _unflattened(last, shape)
                    cells.setdefault(element, cell)
    return cells


def _unflattened(offset: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    inner: list[int] = []
    for extent in reversed(shape[1:]):
        offset, index = divmod(offset, max(extent, 1))
        inner.insert(0, index)
    return offset, *inner


def _draw_elements(
    canvas: Canvas, name: str, cells: dict[tuple[int, ...], _Cell], lanes: int, top: float
) -> float:
    first, last = min(e[-1] for e in cells), max(e[-1] for e in cells)
    columns = min(last - first + 1, WARP_SIZE * min(lanes, 8))
    size = min(WIDTH / columns, 44)
    rows: defaultdict[_Row, dict[int, _Cell]] = defaultdict(dict)
    for element, cell in cells.items():
        column = (element[-1] - first) % columns
        rows[element[:-1], element[-1] - column][column] = cell
    wraps = last - first >= columns
    for column in range(0, columns, max(1, columns // 8)):
        canvas.text(LEFT + column * size + 1, top - 7, f"+{column}", 9, colour=GREY)
    y = top
    order = sorted(rows)
    busy = [at for at, row in enumerate(order) if any(c.active for c in rows[row].values())]
    end = max(busy, default=-1) + 1
    for row in _ends(order[:end], MAX_ROWS) + _ends(order[end:], MAX_IDLE_ROWS):
        if isinstance(row, int):
            canvas.text(LEFT, y + ROW / 2, f"⋮ {counted(row, 'more row')}", 10, colour=GREY)
        else:
            leading, start = row
            place = ",".join([*map(str, leading), f"{start}:" if wraps or start else ":"])
            label = f"[{place}]" if len(place) <= 15 else f"…{place[-15:]}]"
            canvas.text(LEFT - 5, y + ROW / 2, label, 9, "end")
            for column, count, held in _runs(map(rows[row].get, range(columns))):
                if held:
                    index = ", ".join(map(str, (*leading, start + column)))
                    tip = f"{name}[{index}]: thread {held.thread}, round {held.round}"
                    _draw_cell(canvas, LEFT + column * size, y, count * size, held, tip)
        y += ROW
    return y


def _draw_cell(canvas: Canvas, x: float, y: float, width: float, cell: _Cell, tip: str) -> None:
    if cell.active:
        colour = SERIES[cell.thread // WARP_SIZE % len(SERIES)]
        canvas.box(x, y, width - 1, ROW - 1, colour, 0.5 - cell.thread % 2 * 0.15, tip=tip)
    else:
        tip += ", idle"
        canvas.box(x + 0.5, y + 0.5, width - 2, ROW - 2, RED, 0.06, outline="dashed", tip=tip)
    canvas.label(x, y + ROW / 2 - 0.5, width, cell.thread, size=9)


def _draw_rounds(canvas: Canvas, rounds: Sequence[Round], threads: int, top: float) -> float:
    size, y = WIDTH / threads, top
    for entry in _ends(list(enumerate(rounds)), MAX_ROUNDS):
        if isinstance(entry, int):
            canvas.text(LEFT, y + ROW / 2, f"⋮ {counted(entry, 'more round')}", 10, colour=GREY)
        else:
            canvas.text(LEFT - 5, y + ROW / 2, f"round {entry[0]}", 9, "end")
            warps = (t // WARP_SIZE if busy else None for t, busy in enumerate(entry[1].active))
            for start, count, warp in _runs(warps):
                x, width, span = LEFT + start * size, count * size, f"{start}-{start + count - 1}"
                if warp is None:
                    canvas.box(x + 0.5, y + 0.5, width - 1, ROW - 2, RED, 0.06, outline="dashed")
                    canvas.label(x, y + ROW / 2, width, f"{span} idle", "idle", size=9)
                else:
                    canvas.box(x, y, width, ROW - 1, SERIES[warp % len(SERIES)])
                    canvas.label(x, y + ROW / 2, width, span if count > 1 else start, size=9)
        y += ROW
    return y


def _runs(items: Iterable[T]) -> Iterable[tuple[int, int, T]]:
    """Where each run of equal items starts, its length, and the item."""
    start = 0
    for item, run in groupby(items):
        count = sum(1 for _ in run)
        yield start, count, item
        start += count


def _ends(items: list[T], most: int) -> list[T | int]:
    """The first and last items, with the number that is left out between them."""
    if len(items) <= most:
        return [*items]
    tail = most // 2
    return [*items[: most - tail - 1], len(items) - most + 1, *items[-tail:]]
