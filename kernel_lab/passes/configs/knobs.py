"""Which knobs a kernel has, and what makes a config illegal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kernel_lab.analysis.tiles import MAX_ITEMS
from kernel_lab.ir.config import PRODUCTS, SLEEPS, Config
from kernel_lab.ir.kernel import MAX_STAGES
from kernel_lab.ir.warp_tiles import STEP
from kernel_lab.passes.configs import defaults
from kernel_lab.passes.configs.problems import (
    Attention,
    Empty,
    Lines,
    Pointwise,
    Problem,
    Product,
    as_seen_by,
)
from kernel_lab.passes.context import STRATEGIES
from kernel_lab.support.formatting import counted, show_bytes
from kernel_lab.target import WARP_SIZE
from kernel_lab.templates.look_back import lanes_for_each_column

MAX_POLLED = 32
"""The totals of other blocks that one thread reads at once."""


def knobs_of(f: Config, p: Problem) -> tuple[str, ...]:
    """The knobs that change the kernel, given the strategy and the staging that `f` has."""
    return ("strategy", "threads", *_own_knobs(f, p))


def _own_knobs(f: Config, whole: Problem) -> Iterator[str]:
    match p := as_seen_by(f, whole), f.strategy:
        case Product() as p, "tensor_cores":
            yield from () if isinstance(p, Attention) else ["warps"]
            yield from ("tile_rows", "tile_columns", "tile_depth")
            yield from ["stages"] if p.can_prefetch else []
        case Product(), _:
            yield from ("across", "width", "tile_rows", "tile_columns", "tile_depth")
        case Pointwise(), "tiled":
            yield from ("tile_rows", "tile_columns")
        case Pointwise(), "register_tiles":
            yield from ("across", "rounds", "width")
        case Pointwise() as p, _:
            yield from ("rounds", "width", *(["repeats"] if p.repeatable else []))
            yield from ["staging"] if p.bins else []
        case Lines(), "sweep":
            pass
        case Lines(), _ if f.staging == "planes":
            yield from ("staging", "planes")
        case Lines() as p, _:
            is_shared = f.strategy != "serial"
            present = {
                **dict.fromkeys(["warps", "lanes", "rounds"], is_shared),
                "run": True,
                "across": is_shared and not p.inner.is_one,
                "width": not p.inner.is_one,
                "align": p.is_ragged and is_shared,
                "staging": is_shared and p.kind != "reduction" and not p.spreads_lines(f),
                "chunks": f.strategy in ("two_pass", "cluster", "multi_pass"),
                "window": f.strategy == "lookback",
                **dict.fromkeys(SLEEPS, f.strategy == "lookback" and p.target.blocks_may_wait),
                "held": f.strategy in ("persistent", "cluster"),
                "order": len(values_of("order", whole)) > 1,
            }
            yield from (knob for knob, is_present in present.items() if is_present)


def values_of(knob: str, p: Problem) -> Sequence[str]:
    """The words that a knob can take. Some may be illegal beside the other knobs."""
    match knob, p:
        case "strategy", Empty():
            return ["empty"]
        case "strategy", Pointwise():
            return ["pointwise", *(["tiled", "register_tiles"] if p.crossing else [])]
        case "strategy", Product():
            tiled = PRODUCTS if p.suits_tensor_cores else ["product"]
            return [*tiled, *(values_of(knob, p.as_reduction) if p.as_reduction else [])]
        case "strategy", Lines(kind="persistent"):
            can = {"cluster": p.can_be_a_cluster, "multi_pass": not p.has_scans and p.turns == 1}
            return ["persistent", *filter(can.get, can)]
        case "strategy", Lines(kind="reduction"):
            return [name for name in STRATEGIES if name != "lookback"]
        case "strategy", Lines():
            return [*STRATEGIES, *(["sweep"] if p.inner.is_one else [])]
        case _, Product(as_reduction=Lines() as plain):
            return values_of(knob, plain)
        case "order", Lines() if p.kind != "scan" and p.in_memory_order:
            return ["memory", "logical"]
        case "held", Lines():
            return list(p.holdings)
        case "staging", Pointwise() if p.bins:
            return ["none", "bins"]
        case "staging", Lines(kind="persistent"):
            return ["none", "slab"]
        case "staging", Lines(kind="scan"):
            found = ["none", "slab", "planes", "rotated", "unflattened" if p.flattened else ""]
            return [name for name in (*found, (p.in_memory_order or p).crossed) if name]
    return []


def objection(f: Config, problem: Problem) -> str:
    """Why the config is illegal, if it is."""
    return next(_objections(f, as_seen_by(f, problem)), "")


def _objections(f: Config, p: Problem) -> Iterator[str]:
    if f.threads > p.target.max_threads:
        yield f"a block has at most {p.target.max_threads:,} threads on {p.target}"
    items = f.tile_rows * f.tile_columns // f.threads if f.tile_rows > 1 else f.items
    if items > MAX_ITEMS:
        yield f"each thread would have {items:,} elements in its registers, and {MAX_ITEMS} fit"
    if isinstance(p, Product):
        yield from _to_product(f, p)
    elif isinstance(p, Pointwise):
        yield from _to_pointwise(f, p)
    elif isinstance(p, Lines) and f.staging == "planes":
        yield from _to_planes(f, p)
    elif isinstance(p, Lines) and f.strategy != "sweep":
        yield from _to_teams(f, p)
        yield from _to_staging(f, p)


def _to_room(needed: int, p: Problem) -> Iterator[str]:
    if needed > (room := p.target.max_shared_bytes):
        yield f"it needs {show_bytes(needed)} of shared memory, and a block has {show_bytes(room)}"


def _to_pointwise(f: Config, p: Pointwise) -> Iterator[str]:
    if f.threads % f.across:
        yield f"{f.threads} threads do not form rows of across={f.across}"
    if f.staging == "bins" and not defaults.staged_tensors(f, p):
        yield f"the bins do not fit shared memory, or {p.target} has no atomic for them there"
    if f.staging == "tiles" and not defaults.staged_tensors(f, p):
        yield f"a tile of {f.tile_rows} x {f.tile_columns} does not fit shared memory"
    if f.staging == "tiles" and min(f.tile_rows, f.tile_columns) < 2:
        yield "a tile with a single row or column transposes nothing"
    if f.repeats > MAX_ITEMS:
        yield f"a value is stored at most {MAX_ITEMS} times"


def _to_product(f: Config, p: Product) -> Iterator[str]:
    yield from _to_warps(f, p) if f.strategy == "tensor_cores" else _to_threads(f, p)
    if f.tile_depth > MAX_ITEMS:
        yield f"a step of the sum has at most {MAX_ITEMS} terms"
    if isinstance(p, Attention) and f.tile_rows * f.tile_depth > f.threads * MAX_ITEMS:
        yield f"a thread's registers hold at most {MAX_ITEMS} scores"
    if isinstance(p, Attention) and f.tile_rows < 2:
        yield "a tile has two queries or more"
    if p.needs_whole_rows and f.tile_columns < p.columns:
        yield f"what follows the product needs whole rows, of {p.columns:,} columns"
    yield from _to_room(defaults.factor_bytes(f, p), p)


def _to_threads(f: Config, p: Product) -> Iterator[str]:
    if f.threads % f.across:
        yield f"{f.threads} threads do not form rows of across={f.across}"
    if f.tile_rows % (down := f.threads // f.across):
        yield f"{down} rows of threads cannot share out tile_rows={f.tile_rows}"
    if f.tile_columns % f.columns:
        yield f"tile_columns={f.tile_columns} is no multiple of across * width = {f.columns}"
    if f.tile_columns // f.across > MAX_ITEMS:
        yield f"a thread's part of a row has at most {MAX_ITEMS} elements"
    if isinstance(p, Attention) and f.tile_depth % f.across:
        yield f"across={f.across} threads cannot share out tile_depth={f.tile_depth} keys"


def _to_warps(f: Config, p: Product) -> Iterator[str]:
    if f.threads % (WARP_SIZE * f.warps):
        yield f"{f.threads} threads do not form rows of {counted(f.warps, 'warp')}"
    down = f.threads // (WARP_SIZE * f.warps)
    for knob, warps in ("tile_rows", down), ("tile_columns", f.warps), ("tile_depth", 1):
        if getattr(f, knob) % (STEP * warps):
            yield f"{knob} must be a multiple of {STEP * warps}, which is {STEP} for each warp"
    if f.stages > MAX_STAGES:
        yield f"a loop has at most {MAX_STAGES} stages"


def _to_planes(f: Config, p: Lines) -> Iterator[str]:
    if not (p.length.is_static and p.inner.is_static) or p.outer.is_one or p.length.is_one:
        yield "staging='planes' needs several planes of a static size"
    if f.strategy not in ("rows", "columns"):
        yield "staging='planes' gives a block whole lines, as 'rows' and 'columns' do"
    if f.planes < 2:
        yield "staging='planes' needs at least two planes for each block"
    yield from _to_room(f.planes * p.length.size * p.inner.size * max(p.value_size, p.itemsize), p)


def _to_teams(f: Config, p: Lines) -> Iterator[str]:
    if f.threads % f.team_size:
        yield f"{f.threads} threads do not form teams of warps * lanes * across = {f.team_size}"
    if f.teams > 1 and (reason := one_team_only(f, p)):
        yield f"{reason}, so threads must be warps * lanes * across = {f.team_size}"
    if f.strategy == "rows" and not p.inner.is_one:
        yield "'rows' needs a scan along the innermost axis"
    if f.strategy == "lookback" and (reason := defaults.against_look_back(p)):
        yield reason
    if f.strategy == "lookback" and (f.threads % WARP_SIZE or f.columns > f.threads):
        yield "look-back needs whole warps, and a thread for each column"
    if f.strategy == "lookback" and f.window > MAX_POLLED * (
        lanes := lanes_for_each_column(f.threads, f.columns, p.target)
    ):
        yield f"each of a column's {lanes} threads polls at most {MAX_POLLED} tiles at once"
    if f.strategy == "cluster" and not 2 <= f.chunks <= p.target.max_cluster:
        yield f"a cluster has 2 to {p.target.max_cluster} blocks, one for each chunk"
    if f.strategy == "cluster" and p.has_scans and (f.align > 1 or not p.holds_whole_lines(f)):
        yield "a scan in a cluster needs align=1, and a tile that holds a whole chunk"
    if p.turns > 1 and (f.align > 1 or f.is_staged or not p.holds_whole_lines(f)):
        yield "a thread keeps its columns' totals, so a tile is a whole row, straight from memory"
    if p.spreads_lines(f) and (f.chunks < 2 or f.is_staged):
        yield f"{f.strategy!r} cuts a line into two chunks or more, and stages none"
    if f.strategy == "multi_pass" and (f.held != "nothing" or f.chunks > f.threads * MAX_POLLED):
        yield f"nothing is held from one launch to the next, but {MAX_POLLED} totals a thread"
    if f.align not in (1, p.sector):
        yield f"align is 1, or the {p.sector} elements of a sector"
    if p.kind == "persistent":
        waiting = defaults.waiting_bytes(f, p, p.holdings[f.held]().room)
        yield from _to_room(waiting + defaults.SPARE_SHARED_BYTES, p)


def one_team_only(f: Config, p: Lines) -> str:
    """Why a block cannot work on several groups of lines side by side, if it cannot."""
    if f.strategy == "lookback":
        return "a block looks back for one tile"
    if p.spreads_lines(f):
        return "a block has one chunk"
    if f.is_staged and p.kind == "scan":
        return "a block stages one tile"
    if p.outer.is_one and p.inner.is_one and not f.chunks:
        return "there is only one line"
    return ""


def _to_staging(f: Config, p: Lines) -> Iterator[str]:
    if f.staging == "slab" and not (p.inner.is_static and f.columns >= p.inner.size):
        yield "staging='slab' needs a tile with whole rows of a static length"
    if f.staging == "rotated" and (f.lanes > 1 or f.columns < p.sector or p.inner.is_one):
        yield f"staging='rotated' needs lanes=1, and a tile of {p.sector} columns or more"
    if f.staging == "unflattened" and f.span < p.period(f):
        yield f"staging='unflattened' needs a tile of {p.period(f):,} positions or more"
    if f.is_staged and f.align > 1 and (f.staging != "slab" or p.kind == "persistent"):
        yield f"staging={f.staging!r} needs align=1"
    if f.is_staged and p.kind == "scan":
        columns = p.inner.size if f.staging == "slab" else f.columns
        yield from _to_room(f.span * columns * p.value_size, p)
    if f.is_staged and p.kind == "persistent":
        if not (p.length.is_static and p.holds_whole_lines(f)) or p.outer.is_one or p.length.is_one:
            yield "staging='slab' needs several lines, each of which is one tile"
        if not defaults.staged_tensors(f, p):
            yield "no read or write is one run of memory that fits shared memory"
