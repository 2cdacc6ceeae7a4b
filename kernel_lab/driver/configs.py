"""A program's configs as users hold them: `{kernel: {knob: value}}`."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kernel_lab.driver.compilation import Compilation
from kernel_lab.ir.config import WORDS, Config, kernel_name
from kernel_lab.ir.graph import Graph
from kernel_lab.passes.configs.choosing import neighbours
from kernel_lab.passes.configs.knobs import values_of
from kernel_lab.passes.configs.problems import Problem, problem_of

Configs = dict[str, dict[str, Any]]
MAX_WORDS = 3


class Step(NamedTuple):
    """A step from one config to a neighbour. Other knobs may have changed to suit `knob`."""

    kernel: str
    knob: str
    config: Configs


def configured(compilation: Compilation) -> Graph | None:
    """The last graph that has configs and is not scheduled yet. A tile kernel has none."""
    graphs = [stage.ir for stage in compilation.stages if isinstance(stage.ir, Graph)]
    waiting = (g for g in graphs[::-1] if g.kernels and not any(k.strategy for k in g.kernels))
    return next((graph for graph in waiting if all(k.config for k in graph.kernels)), None)


def configs_of(compilation: Compilation) -> Configs:
    kernels = graph.kernels if (graph := configured(compilation)) else ()
    return {kernel_name(n): k.config.settings for n, k in enumerate(kernels) if k.config}


def _kernels(compilation: Compilation) -> Iterator[tuple[str, Config, Problem]]:
    graph, is_deterministic = configured(compilation), compilation.options.deterministic
    for n, kernel in enumerate(graph.kernels if graph else ()):
        assert graph and kernel.config
        yield (
            kernel_name(n),
            kernel.config,
            problem_of(graph, n, compilation.target, is_deterministic),
        )


def words_of(compilation: Compilation) -> dict[str, dict[str, list[str]]]:
    """For each kernel, the values of the knobs that take words."""
    return {
        name: {knob: list(values_of(knob, problem)) for knob in WORDS}
        for name, _, problem in _kernels(compilation)
    }


def steps_from(compilation: Compilation) -> Iterator[Step]:
    """The steps to legal configs. Only compiling one shows whether it fits, and is new."""
    for name, config, problem in _kernels(compilation):
        for knob, other in neighbours(config, problem):
            yield Step(name, knob, configs_of(compilation) | {name: other.settings})


def changes(new: Mapping[str, Mapping[str, Any]], old: Mapping[str, Mapping[str, Any]]) -> str:
    """The knobs in which two configs of one program differ, in few words."""
    parts = []
    for kernel, knobs in new.items():
        before = old.get(kernel, {})
        differing = {k: v for k, v in knobs.items() if v != before.get(k, getattr(Config, k))}
        if words := ", ".join(f"{k}={v}" for k, v in differing.items()):
            parts.append(f"{kernel}: {words}" if len(new) > 1 else words)
    return "; ".join(parts)


def in_words(config: Mapping[str, Any]) -> str:
    """What was given as `config=`. A whole one is too long for a label, so it gets a digest."""
    own = {name: knobs for name, knobs in config.items() if isinstance(knobs, Mapping)}
    words = [f"{knob}={value}" for knob, value in config.items() if knob not in own]
    words += [f"{knob}={value} in {name}" for name in own for knob, value in own[name].items()]
    text = ", ".join(words)
    return text if len(words) <= MAX_WORDS else f"config {zlib.crc32(text.encode()) % 4096:03x}"
