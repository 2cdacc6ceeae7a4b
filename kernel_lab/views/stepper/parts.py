"""What the stepper asks for only when it is looked at: layouts, pictures, counts, traces and more.

A part is named by a path, such as "graph/5/exact". One that cannot be made says why.
"""

from __future__ import annotations

import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate

from kernel_lab.analysis.axis_graphs import MODES
from kernel_lab.analysis.launches import plan
from kernel_lab.driver.checks import Checked
from kernel_lab.driver.examples import Examples
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.stage import captured_at
from kernel_lab.errors import Error
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.runtime import assembly_of
from kernel_lab.simulator import Site, record
from kernel_lab.views import counts
from kernel_lab.views.difference import Difference
from kernel_lab.views.drawing import Drawing
from kernel_lab.views.graphs.axes import domain_graph, tensor_domains
from kernel_lab.views.graphs.tensors import require_graph, tensor_graph
from kernel_lab.views.inputs import Inputs, made_up_like
from kernel_lab.views.pictures.shared import draw_shared
from kernel_lab.views.pictures.tensor_cores import pictures_of, tensor_cores
from kernel_lab.views.pictures.threads import ThreadMaps
from kernel_lab.views.pictures.warp import draw_site, drawable, waste
from kernel_lab.views.run.cases import Cases
from kernel_lab.views.stepper import values
from kernel_lab.views.stepper.lines import Record
from kernel_lab.views.stepper.records import Shown, names_in
from kernel_lab.views.stepper.verdicts import (
    describe_check,
    latest_check,
    name_of_finding,
    without_data,
)
from kernel_lab.views.subject import require_program

# What an exported page holds is made in advance, so it is bounded.
EXPORTED_TENSORS, EXPORTED_SITES = 48, 12
MAX_SITES = 64


class Parts:
    def __init__(
        self,
        subject: Shown,
        inputs: Inputs | None = None,
        for_page: bool = False,
        hides_data: bool = False,
    ) -> None:
        """What an exported page holds is made unasked, and so within tighter limits."""
        self._subject, self._given = subject, inputs
        self._limit = counts.MAX_ELEMENTS_UNASKED if for_page else counts.MAX_ELEMENTS
        self._room = values.MAX_SAVED_VALUES if for_page else math.inf
        """How many more values of traces there may be."""
        self._stages = [] if isinstance(subject, Difference) else list(subject.stages)
        self.made: dict[str, Record] = {}
        self._examples: Examples | None = None
        self._hides_data = hides_data and isinstance(subject, Program)
        if self._hides_data:
            self._given = self.inputs.made_up(self._program)

    @property
    def checked(self) -> Checked | None:
        return self._check_without_data if self._hides_data else latest_check(self._subject)

    @cached_property
    def _check_without_data(self) -> Checked | None:
        return without_data(self._program, self.inputs)

    def __getitem__(self, key: str) -> Record:
        makers: Mapping[str, Callable[..., Record]] = {
            "graph": self._graph,
            "threads": self._threads,
            "shared": self._shared,
            "cores": self._cores,
            "traffic": self._traffic,
            "values": self._values,
            "profiles": self._profiles,
            "run": self._run,
            "ptx": lambda: self._assembly("ptx"),
            "sass": lambda: self._assembly("sass"),
        }
        if key not in self.made:
            kind, *path = key.split("/")
            self.made[key] = attempt(lambda: makers[kind](*path))
        return self.made[key]

    def follow_examples(self) -> None:
        """Forget what was made from the user's earlier arrays, if a check has brought new ones."""
        if self._given or not isinstance(self._subject, Program):
            return
        if (examples := compilation_of(self._subject).examples) is not self._examples:
            self._examples = examples
            stale = ("traffic", "values")
            self.made = {key: it for key, it in self.made.items() if not key.startswith(stale)}

    def saved(self) -> dict[str, Record]:
        """The parts that have been made, with as many of the latest traces as a page may hold."""
        sizes = accumulate(part.get("traceSize", 0) for part in reversed(self.made.values()))
        pairs = zip(reversed(self.made.items()), sizes, strict=True)
        fits = values.MAX_SAVED_VALUES
        return {key: it for (key, it), size in pairs if size <= fits or "traceSize" not in it}

    def graphs(self) -> Iterator[str]:
        """The graphs that are worth making unasked, the most useful first."""
        graphs = {at: ir for at in self._changed if isinstance(ir := self._stages[at].ir, Graph)}
        yield from (f"graph/{at}/{kind}" for kind in ("tensors", *MODES) for at in graphs)
        axes = [[f"graph/{at}/axes/{name}" for name in names_in(ir)] for at, ir in graphs.items()]
        yield from (key for keys in axes for key in keys[-1:])
        yield from [key for keys in axes for key in keys[:-1]][-EXPORTED_TENSORS:]

    def exported(self, run: bool = False) -> Iterator[str]:
        """The parts that go into a page, which has no Python to ask."""
        yield from self.graphs()
        if isinstance(self._subject, Difference):
            yield from (f"profiles/{at}" for at in range(len(self._subject.stages)))
        if not isinstance(self._subject, Program):
            return
        yield from ("threads", "shared")
        if pictures := pictures_of(self._program):
            yield from ("cores", *(f"cores/{name}" for name in pictures))
        yield from (["ptx", "sass"] if compilation_of(self._program).target.kind == "cuda" else [])
        sites = range(len(self["threads"].get("labels", ())))[:EXPORTED_SITES]
        yield from (f"threads/{site}/{block}" for site in sites for block in (0, -1))
        kernels = [at for at in self._changed if not isinstance(self._stages[at].ir, Graph)]
        yield from (f"traffic/{at}" for at in kernels)
        # Traces get room in this order: findings, the first stage, then from the last backward.
        findings = (describe_check(self.checked) or {}).get("findings", ())
        for traced in filter(None, (finding["traced"] for finding in findings)):
            yield "values/{stage}/{launch}/{block}/{finding}".format(**traced)
        yield from (f"values/{at}/-1/0" for at in (kernels[0], *kernels[:0:-1]))
        if run:
            yield "run"
            yield from (f"run/{size}" for size in range(len(self["run"].get("sizes", ()))))

    @property
    def inputs(self) -> Inputs:
        return self._given or Inputs.of(self._program)

    @property
    def _changed(self) -> list[int]:
        return [at for at, stage in enumerate(self._stages) if stage.changed or not at]

    @property
    def _program(self) -> Program:
        return require_program(self._subject)

    @cached_property
    def _thread_maps(self) -> tuple[ThreadMaps, Inputs]:
        inputs = self.inputs
        return ThreadMaps(self._program, inputs.scalars), inputs

    @cached_property
    def _cases(self) -> Cases:
        return Cases(self._program, self.inputs, self._hides_data)

    def _picture(self, drawing: Drawing, inputs: Inputs) -> Record:
        sizes = counts.at_sizes(self._program, inputs)
        return drawing.record() | {"caption": drawing.caption + sizes}

    def _graph(self, position: str, kind: str, tensor: str = "") -> Record:
        graph = require_graph(self._stages[int(position)].ir)
        before = require_graph(self._stages[max(int(position) - 1, 0)].ir)
        if kind == "tensors":
            return tensor_graph(graph, before).record()
        if kind == "axes":
            return tensor_domains(graph, tensor, before).record()
        return domain_graph(graph, kind, before).record()

    def _threads(self, site: str = "", block: str = "") -> Record:
        maps, inputs = self._thread_maps
        if not site:
            return {"labels": list(map(str, maps.sites))}
        return self._picture(maps.draw(maps.sites[int(site)], int(block)), inputs)

    def _shared(self) -> Record:
        inputs = self.inputs
        return self._picture(draw_shared(self._program, inputs.scalars), inputs)

    def _cores(self, picture: str = "") -> Record:
        if not picture:
            return {"pictures": pictures_of(self._program)}
        return tensor_cores(self._program, picture).record()

    def _profiles(self, position: str) -> Record:
        assert isinstance(self._subject, Difference)
        caption, figures = self._subject.profiles(int(position), self._limit)
        return {"caption": caption, "figures": figures}

    def _traffic(self, position: str) -> Record:
        program, inputs = self._program, self.inputs
        profile = counts.profile_of(program, self._stages[int(position)], inputs, self._limit)
        sites = drawable(profile.sites)
        kept = {id(site) for site in sorted(sites, key=waste, reverse=True)[:MAX_SITES]}
        counted = f"Counted by the simulator on {inputs.source}, not timed."
        caption = counted = counted + counts.at_sizes(program, inputs)
        if len(sites) > MAX_SITES:
            caption += f" These are the {MAX_SITES} most wasteful of {len(sites)} accesses."
        sites = [site for site in sites if id(site) in kept]
        return {
            "totals": counts.totals(profile),
            "caption": caption,
            "counted": counted,
            "work": list(map(counts.work_of, profile.lines)),
            "sites": list(map(_site, sites)),
            "worst": max(range(len(sites)), key=lambda at: waste(sites[at]), default=0),
        }

    def _values(self, position: str, launch: str, block: str, wanted: str = "") -> Record:
        program, inputs, stage = self._program, self.inputs, self._stages[int(position)]
        counts.require_small(program, inputs, self._limit, "Tracing", "prog.trace")
        compiled, module = compilation_of(program), stage.ir
        assert isinstance(module, Module)
        call = compiled.translation.signature.bind(inputs.make())
        captured = made_up_like(captured_at(stage)) if self._hides_data else captured_at(stage)
        arrays, target = call.on_host() | captured, compiled.target
        findings = self.checked.report.findings if self.checked else ()
        finding = next((it for it in findings if name_of_finding(it) == wanted), None)
        name = finding.stage if finding else stage.name
        trace = record(module, arrays, call.scalars, target, name, int(launch), int(block))
        if values.size_of(trace) > self._room:
            raise Error(
                "The page has no room for this stage's values. Export a program with smaller "
                "blocks, or open this one in a notebook."
            )
        self._room -= values.size_of(trace)
        return values.describe_trace(trace, finding) | {
            "launches": [it.blocks for it in plan(module, call.scalars, target).launches],
            "caption": f"Traced by the simulator on {inputs.source}."
            + counts.at_sizes(program, inputs),
        }

    def _run(self, size: str = "") -> Record:
        return self._cases.case(int(size)) if size else self._cases.overview()

    def _assembly(self, kind: str) -> Record:
        kernels = self._program.resources()
        target = compilation_of(self._program).target
        lines = [line for kernel in kernels for line in assembly_of(kernel, kind)]
        return {
            "title": f"{kind.upper()} from NVRTC for {target.arch}",
            "kernels": [
                {
                    "name": it.name,
                    "totals": counts.usage(it),
                    "limit": counts.first_limit(it, target),
                }
                for it in kernels
            ],
            "text": "\n".join(_compact(text) for text, _ in lines),
            "sourceLines": [number for _, number in lines],
        }


def attempt(make: Callable[[], Record]) -> Record:
    """A widget has no traceback to show, and ill-formed IR can make any drawing fail."""
    try:
        return make()
    except Exception as error:
        return {"missing": complaint(error)}


def complaint(error: BaseException) -> str:
    """An error's text, without the Python line of the call: under a widget, that line is ours."""
    if isinstance(error, KeyboardInterrupt):
        return "The kernel was interrupted before this had finished."
    if not isinstance(error, Error):
        return f"{type(error).__name__}: {error}"
    callers = {
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())
    }
    is_caller = error.origin and (error.origin.file, error.origin.line) in callers
    return error.cause if is_caller else str(error)


def _compact(assembly: str) -> str:
    """Drop an instruction's address and padding, so that it fits half a pane."""
    words = re.sub(r"/\*[0-9a-f]+\*/", "", assembly).split()
    return ("    " if assembly[:1].isspace() else "") + " ".join(words)


def _site(site: Site) -> Record:
    verdict = f"{site.coalescing or 0:.0%} coalesced"
    if site.space == "shared":
        verdict = (
            f"{site.bank_conflicts:.3g} extra passes" if site.bank_conflicts else "no conflict"
        )
    return {
        "line": site.line,
        "text": site.text.strip(),
        "access": f"{'write' if site.writes else 'read'} {site.buffer}, {site.width} B",
        "verdict": verdict,
        "wasteful": waste(site) > 1.25,
        "drawing": draw_site(site).record(),
    }
