"""A whole config from the knobs that were asked for, and the configs one step from another."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernel_lab.errors import Error
from kernel_lab.ir.config import KNOBS, PRODUCTS, SLEEPS, WORDS, Config
from kernel_lab.ir.warp_tiles import STEP
from kernel_lab.passes.configs import defaults
from kernel_lab.passes.configs.defaults import Asked, Choice
from kernel_lab.passes.configs.knobs import knobs_of, objection, one_team_only, values_of
from kernel_lab.passes.configs.problems import (
    Attention,
    Lines,
    Pointwise,
    Problem,
    Product,
    as_seen_by,
)
from kernel_lab.support.integers import ceil_div, round_up
from kernel_lab.target import WARP_SIZE

POWERS_OF_TWO = [2**n for n in range(11)]


def choose(p: Problem, asked: Asked, hints: Asked) -> Choice:
    """The default, as far as it suits what was asked. The `hints` apply where it has such knobs."""
    try:
        return _chosen(p, asked, hints)
    except Error as error:
        raise Error(f"{error.cause}{_legal_values(p, {**hints, **asked})}") from None


def _chosen(p: Problem, asked: Asked, hints: Asked) -> Choice:
    """A strategy or a staging that is in the way, and was not asked for, gives way to another."""
    hints = {k: v for k, v in hints.items() if k not in WORDS or values_of(k, p)}
    given = {**hints, **asked}
    for knob in WORDS.keys() & given.keys():
        if values_of(knob, p) and given[knob] not in values_of(knob, p):
            raise Error(f"it has no {knob} {given[knob]!r}.")
    others = [{}, *({"strategy": name} for name in values_of("strategy", p) if name != "sweep")]
    found, reasons, refused = [], [], set[str]()
    for other in (*others, *(other | {"staging": "none"} for other in others)):
        choice = defaults.default(p, other | given)
        knobs = knobs_of(choice.config, p)
        own = {knob: value for knob, value in given.items() if knob in knobs}
        f = suited(choice.config, own, p, given.get("tile"))
        lacking = {k for k in given.keys() & KNOBS if getattr(f, k) != given[k] and k not in knobs}
        if reason := _misfit(f, asked, own, lacking) or objection(f, p):
            reasons.append(reason)
            refused |= own.keys() if not other else set()
        elif not lacking:
            return choice._replace(config=f)
        elif refused.isdisjoint(lacking):  # To drop a knob is no way to make its value legal.
            found.append(choice._replace(config=f))
    if not found:
        raise Error(f"{reasons[0]}.")
    return found[0]


def _misfit(f: Config, asked: Asked, own: Asked, lacking: Collection[str]) -> str:
    for knob in asked.keys() & lacking:
        return f"with strategy={f.strategy!r} it has no knob {knob}, but {', '.join(f.knobs)}"
    if asked.get("tile") and f.strategy == "sweep":
        return "'sweep' has no tiles"
    is_set = not own.keys().isdisjoint(KNOBS.keys() - WORDS.keys() - {"threads"})
    is_set |= "threads" in asked
    if (tile := asked.get("tile")) and is_set and not tile <= tile_size(f) < 2 * tile:
        return f"these knobs make a tile of {tile_size(f):,}"
    return ""


def _legal_values(p: Problem, asked: Asked) -> str:
    """List the legal values of the first knob that alone can make the config legal."""

    def is_legal(knob: str, value: Any) -> bool:
        with suppress(Error):
            return bool(_chosen(p, {**asked, knob: value}, {}))
        return False

    for knob in sorted(asked, key=lambda knob: (knob != "tile", knob in WORDS)):
        tried = values_of(knob, p) if knob in WORDS else POWERS_OF_TWO
        if legal := [repr(value) for value in tried if is_legal(knob, value)]:
            verb = "are" if knob in WORDS else "include"
            return f" Legal values of {knob} {verb} {', '.join(legal)}."
    return ""


def tile_size(f: Config) -> int:
    """What `tile=` sets: the positions along a line or a sum, or else a block's elements."""
    return {
        **dict.fromkeys(PRODUCTS, f.tile_depth),
        "tiled": f.tile_rows * f.tile_columns,
        "pointwise": f.threads * f.items,
        "register_tiles": f.threads * f.items,
    }.get(f.strategy, f.span)


def suited(base: Config, given: Asked, problem: Problem, tile: int | None = None) -> Config:
    """`base` with the given knobs, and with as few of the others changed as that requires."""
    f = replace(base, **given)
    if f != base:
        p, free = as_seen_by(f, problem), KNOBS.keys() - given.keys()
        if isinstance(p, Product) and f.strategy == "tensor_cores":
            f = _suited_warps(f, base, free, p)
        elif isinstance(p, Product):
            f = _suited_product(f, base, free)
            if isinstance(p, Attention):
                f = _set(f, free, tile_depth=round_up(f.tile_depth, f.across))
        elif isinstance(p, Pointwise):
            f = _suited_pointwise(f, free, tile)
        elif isinstance(p, Lines) and f.strategy != "sweep" and f.staging != "planes":
            f = _suited_lines(f, base, free, p, tile)
    staged = defaults.staged_tensors(f, as_seen_by(f, problem))
    return replace(f, knobs=knobs_of(f, problem), staged=staged)


def _set(f: Config, free: Collection[str], **knobs: Any) -> Config:
    return replace(f, **{knob: value for knob, value in knobs.items() if knob in free})


def _suited_pointwise(f: Config, free: Collection[str], tile: int | None) -> Config:
    f = _set(f, free, threads=round_up(f.threads, f.across))
    f = _set(f, free, across=math.gcd(f.across, f.threads))
    if tile and f.strategy == "pointwise":
        f = _set(f, free, rounds=ceil_div(tile, f.threads * f.width))
    return f


def _suited_product(f: Config, base: Config, free: Collection[str]) -> Config:
    """Keep the size of each thread's tile, by changing the block's tile if that is free."""
    rows_each = base.tile_rows * base.across // base.threads
    f = _set(f, free, threads=f.across * math.gcd(base.threads // base.across, f.tile_rows))
    f = _set(f, free, across=math.gcd(f.across, f.threads))
    f = _set(f, free, tile_rows=max(f.threads // f.across, 1) * rows_each)
    f = _set(f, free, tile_columns=round_up(f.tile_columns, f.columns))
    return _set(f, free, width=math.gcd(f.width, max(f.tile_columns // f.across, 1)))


def _suited_warps(f: Config, base: Config, free: Collection[str], p: Product) -> Config:
    """Keep the rows of each warp's tile, by changing the block's tile if that is free."""
    rows_each = base.tile_rows * base.warps * WARP_SIZE // base.threads
    down = math.gcd(base.threads // (WARP_SIZE * base.warps), max(f.tile_rows // STEP, 1))
    if not isinstance(p, Attention):
        f = _set(
            f, free, warps=math.gcd(f.warps, f.threads // WARP_SIZE, f.tile_columns // STEP) or 1
        )
    f = _set(f, free, threads=down * f.warps * WARP_SIZE)
    f = _set(f, free, tile_rows=max(f.threads // (WARP_SIZE * f.warps), 1) * rows_each)
    return _set(f, free, tile_columns=round_up(f.tile_columns, STEP * f.warps))


def _suited_lines(
    f: Config, base: Config, free: Collection[str], p: Lines, tile: int | None
) -> Config:
    is_one_team = bool(one_team_only(f, p))
    if "threads" not in free and f.strategy != "serial":
        team = f.threads if is_one_team or base.teams == 1 else math.gcd(f.threads, f.team_size)
        for knob in "warps", "lanes", "across":  # The outermost gives way first.
            others = f.team_size // getattr(f, knob)
            f = _set(f, free, **{knob: team // math.gcd(team, others)})
    if f.staging == "slab" and p.inner.is_static:
        f = _set(f, free, width=ceil_div(p.inner.size, f.across))
    if f.staging == "rotated":
        f = _set(f, free, lanes=1)
    if f.is_staged and f.staging != base.staging:
        f = _set(f, free, align=1)
    if f.staging == "unflattened":
        tile = base.span
    if tile or (p.kind == "persistent" and p.holds_whole_lines(base)):
        f = _covering(f, base, free, tile or p.share(f))
    teams = 1 if is_one_team else max(base.threads // f.team_size, 1)
    f = _set(f, free, threads=teams * f.team_size)
    if f.strategy in ("persistent", "cluster") and "held" in free and f.threads % f.team_size == 0:
        f = defaults.holding_what_fits(f, p)
    return f


def _covering(f: Config, base: Config, free: Collection[str], positions: int) -> Config:
    """Give the config a tile of so many positions, if that fits the registers."""
    wanted, threads = f, f.warps * f.lanes
    if base.rounds == 1 and base.run > (vector := math.gcd(base.run, defaults.MAX_WIDTH)):
        wanted = _set(f, free, run=round_up(ceil_div(positions, threads * f.rounds), vector))
    wanted = _set(wanted, free, rounds=ceil_div(positions, threads * wanted.run))
    return wanted if wanted.items <= max(defaults.MAX_WORDS, base.items) else f


def neighbours(f: Config, p: Problem) -> Iterator[tuple[str, Config]]:
    """The legal configs with one number doubled or halved or one word changed, and that knob."""
    seen, words = {f}, {knob: getattr(f, knob) for knob in WORDS if knob in f.knobs}
    for knob in () if f.by_hand is not None else f.knobs:
        value, found = getattr(f, knob), []
        if knob not in WORDS:
            found = [suited(f, {knob: n}, p) for n in _steps(knob, value, as_seen_by(f, p))]
        for word in set(values_of(knob, p)) - {value, "sweep"}:
            with suppress(Error):
                rest = {} if knob == "strategy" else words
                found.append(_chosen(p, {**rest, knob: word}, {}).config)
        for other in sorted(found, key=lambda other: getattr(other, knob)):
            if other not in seen and not objection(other, p) and not _only_idles(other, f, p):
                seen.add(other)
                yield knob, other


def _steps(knob: str, value: int, p: Problem) -> set[int]:
    if knob == "align" and isinstance(p, Lines):
        return {1, p.sector} - {value}
    if knob in SLEEPS:
        return {0, value // 2, value * 2 or defaults.BACKOFF} - {value}
    return {ceil_div(value, 2), value * 2} - {value}


def _only_idles(new: Config, old: Config, problem: Problem) -> bool:
    """Whether a tile that was large enough has grown."""
    match p := as_seen_by(new, problem):
        case Lines() if new.strategy == old.strategy:
            sides = [("span", p.length.size), ("columns", p.inner.size)]
            sides = [("span", p.share(old)), *sides[1:]] if p.spreads_lines(new) else sides
            sides.append(("chunks", ceil_div(p.length.size, new.span)))
        case Product() if new.strategy == old.strategy:
            sides = [("tile_rows", p.rows), ("tile_columns", p.columns), ("tile_depth", p.depth)]
        case _:
            return False
    return any(getattr(new, name) >= 2 * max(getattr(old, name), size) for name, size in sides)
