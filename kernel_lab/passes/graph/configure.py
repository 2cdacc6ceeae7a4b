from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernel_lab.errors import Error, unknown
from kernel_lab.ir import graph as g
from kernel_lab.ir.config import KNOBS, Config, kernel_name
from kernel_lab.passes.configs import by_hand
from kernel_lab.passes.configs.choosing import choose
from kernel_lab.passes.configs.defaults import Choice, for_totals
from kernel_lab.passes.configs.problems import (
    Empty,
    Lines,
    Pointwise,
    Problem,
    as_seen_by,
    over_totals,
    problem_of,
)
from kernel_lab.passes.configs.reasons import explained
from kernel_lab.passes.context import BASELINES, Options, PassContext, needs


def configure(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Choose each kernel's config: its strategy, its threads and the shape of its tiles.

    Before:  kernel 0:         After:  kernel 0 (rows, threads=128, lanes=32, run=4, ...):

    A config is plain data, and every choice that makes a kernel fast is in it. `config=` sets any
    of its knobs, and the others are then chosen to suit. `kl.tune` searches for the best.
    """
    is_ready = bool(graph.kernels) and all(t.domain for s in graph.segments for t in s)
    needs(is_ready, "configure", "propagate_resizes", "a kernel's tensors must share their loops")
    if all(kernel.config for kernel in graph.kernels):
        return graph
    options, numbers = ctx.options, range(len(graph.kernels))
    problems = [problem_of(graph, n, ctx.target, options.deterministic) for n in numbers]
    given = options.config or {}
    flat = {knob: value for knob, value in given.items() if not isinstance(value, Mapping)}
    for name in given.keys() - flat.keys() - set(map(kernel_name, numbers)):
        raise unknown("kernel in config=", name, [*map(kernel_name, numbers)])
    tiled, configs = _taking_tile(graph, problems, options), []
    for n, (p, segment) in enumerate(zip(problems, graph.segments, strict=True)):
        own, subject = given.get(kernel_name(n), {}), g.anchor_of(segment) or segment[-1]
        try:
            if options.schedule and not isinstance(p, Empty):
                choice, asked = _by_hand(graph, n, p, options, flat | own), {}
            else:
                asked = _asked(p, options, n in tiled, flat | own) | own
                choice = _chosen(p, asked, flat, f"{kernel_name(n)} ({subject.name})", options)
        except Error as error:
            raise Error(error.cause, error.origin or subject.origin) from None
        for text in explained(subject.name, choice, p, flat | asked):
            ctx.note(text)
        configs.append(_with_totals(graph, n, choice.config, p))
    _check_nothing_is_ignored(configs, flat)
    kernels = (replace(k, config=f) for k, f in zip(graph.kernels, configs, strict=True))
    return replace(graph, kernels=tuple(kernels))


def _taking_tile(graph: g.Graph, problems: Sequence[Problem], options: Options) -> list[int]:
    """`tile=` and `scan=` are for the kernels with scans, or else for those with reductions."""
    for kind in g.Accumulate, g.Reduction:
        segments = enumerate(graph.segments)
        if found := [n for n, segment in segments if any(isinstance(t, kind) for t in segment)]:
            if kind is g.Reduction and options.scan in BASELINES:
                break
            return found
    if options.scan and not all(isinstance(p, Empty) for p in problems):
        raise Error(f"scan={options.scan!r} would be ignored, since this program has no scan.")
    return list(range(len(problems)))


def _asked(
    p: Problem, options: Options, is_tiled: bool, knobs: Mapping[str, Any]
) -> dict[str, Any]:
    """What `tile=` and `scan=` ask of one kernel."""
    scan, asked = options.scan, dict[str, Any]()
    if isinstance(p, Pointwise) and scan == "naive_transpose":
        asked["strategy"] = "pointwise"
    if isinstance(p, Empty) or not is_tiled:
        return asked
    if isinstance(p, Lines) and p.kind == "persistent" and scan in ("serial", "rows", "columns"):
        if scan == "rows" and not p.inner.is_one:
            raise Error("scan='rows' needs the innermost axis. Use 'columns', or leave scan= out.")
        asked["strategy"] = "persistent"
        asked |= dict.fromkeys(["warps", "lanes"] if scan == "serial" else [], 1)
    elif scan in BASELINES and not (isinstance(p, Lines) and p.inner.is_one):
        raise Error(f"scan={scan!r} needs canonicalize to add its transposes.")
    elif isinstance(p, Lines) and p.kind == "persistent" and scan == "two_pass":
        asked["strategy"] = "multi_pass"
    elif scan and scan != "transpose":
        asked["strategy"] = "sweep" if scan == "naive_transpose" else scan
    for knob in (knob for knob in asked if knobs.get(knob, asked[knob]) != asked[knob]):
        raise Error(f"scan={scan!r} and config= disagree about {knob}. Leave one of them out.")
    if options.tile and scan == "naive_transpose":
        raise Error("tile= would be ignored, since scan='naive_transpose' has no tiles.")
    return asked | ({"tile": int(options.tile)} if options.tile else {})


def _chosen(
    p: Problem, asked: Mapping[str, Any], flat: Mapping[str, Any], label: str, options: Options
) -> Choice:
    if isinstance(p, Empty):
        asked, flat = {k: v for k, v in {**flat, **asked}.items() if k == "threads"}, {}
    try:
        return choose(p, asked, flat)
    except Error as error:
        names = {"strategy": "scan"} if options.scan else {}
        said = ", ".join(f"{names.get(k, k)}={v!r}" for k, v in {**flat, **asked}.items())
        is_whole = isinstance(p, Lines) and p.kind == "persistent" and options.scan
        advice = (
            " A block holds whole lines here. kl.materialize cuts a kernel." if is_whole else ""
        )
        raise Error(
            f"{said or 'The default'} does not suit {label}: {error.cause}{advice}"
        ) from None


def _by_hand(
    graph: g.Graph, number: int, p: Problem, options: Options, knobs: Mapping[str, Any]
) -> Choice:
    if options.tile or options.scan not in (None, "lookback", "two_pass"):
        raise Error("schedule= sets the tile and the strategy. Leave out tile= and scan=.")
    has_a_scan = any(isinstance(tensor, g.Accumulate) for tensor in graph.segments[number])
    is_meant = has_a_scan or not any(isinstance(t, g.Accumulate) for t in graph.tensors)
    scan = options.scan if is_meant else None
    choice = by_hand.config_of(graph, number, p, replace(options, scan=scan))
    if scan and choice.config.strategy != scan:
        raise Error(f"scan={scan!r} needs a block axis along the scan in schedule=.")
    for knob in (
        knob for knob, value in knobs.items() if choice.config.settings.get(knob) != value
    ):
        raise Error(f"schedule= decides {knob}, so leave that knob out of config=.")
    return choice


def _with_totals(graph: g.Graph, number: int, f: Config, problem: Problem) -> Config:
    if f.strategy != "two_pass" or not isinstance(p := as_seen_by(f, problem), Lines):
        return f
    return replace(f, totals=for_totals(over_totals(graph, number, f, p)))


def _check_nothing_is_ignored(configs: Sequence[Config], flat: Mapping[str, Any]) -> None:
    launched = [f for f in configs if f.strategy != "empty"]
    present = dict.fromkeys(knob for f in launched for knob in f.knobs)
    for knob in (knob for knob in flat if launched and knob not in present):
        raise Error(
            f"No kernel of this program has the knob {knob}, which sets {KNOBS[knob]}. "
            f"Its knobs are {', '.join(present)}."
        )
