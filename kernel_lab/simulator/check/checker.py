"""Runs the stages in order, and stops at the first that is wrong or unsafe."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernel_lab.ir import kernel as k
from kernel_lab.ir.accesses import accesses
from kernel_lab.ir.dtypes import FLOATS, Array
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.traversal import grids, statements
from kernel_lab.simulator import notes
from kernel_lab.simulator.check import oracles
from kernel_lab.simulator.check.oracles import Arrays, Oracle, Reference
from kernel_lab.simulator.check.races import RaceDetector
from kernel_lab.simulator.check.watches import LastWriter
from kernel_lab.simulator.findings import Fault, Finding, Listing, Node, Party, Report, Verdict
from kernel_lab.simulator.graphs import GraphRun
from kernel_lab.simulator.launches import Simulation
from kernel_lab.simulator.progress import Progress
from kernel_lab.simulator.rounding import Nudge
from kernel_lab.support.formatting import counted
from kernel_lab.target import Target

IR = Graph | k.Module
MAX_FINDINGS = 6
BARRIER_PASS = "insert_barriers"
_FEW_NUDGES, _MANY_NUDGES = 4, 24


class _Stage(NamedTuple):
    position: int
    name: str
    ir: IR
    on_hardware: bool


@dataclass
class _Outcome:
    """One run of one stage."""

    listing: Listing
    names: list[str]
    makers: list[Node | None]
    """For each result, the tensor that it is, or the last statement that writes it."""
    results: Sequence[Array] | None = None
    written: list[Array] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    find_writer: Callable[[str, int], Party | None] = lambda name, element: None


@dataclass
class _Trial:
    """A set of inputs, and what the input stage says that they give."""

    arrays: Arrays
    label: str = ""
    oracles: list[Oracle] = field(default_factory=list)
    second_opinion: Callable[[], list[Oracle]] | None = None
    """A better but slower estimate of the tolerance, made only before a mismatch is reported."""

    @property
    def has_tolerance(self) -> bool:
        return any(oracle.allowed.is_open.any() for oracle in self.oracles)

    def mismatches(self, outcome: _Outcome) -> list[Finding]:
        findings = _mismatches(outcome, self.oracles, self.label)
        if findings and self.second_opinion:
            self.oracles, self.second_opinion = self.second_opinion(), None
            return self.mismatches(outcome)
        return findings


def check(
    stages: Sequence[tuple[str, IR]],
    arrays: Arrays,
    scalars: Mapping[str, Any],
    target: Target,
    *,
    reference: Reference | None = None,
    expected: Any = None,
    fixed: Sequence[str] = (),
) -> Report:
    """`stages` starts with the input. `fixed` names the arrays that are constants.

    `expected` has the right results, or is a function that makes them from the arrays.
    """
    irs = [ir for _, ir in stages]
    changed = [n for n, ir in enumerate(irs) if not n or ir is not irs[n - 1]]
    last, bad = len(stages) - 1, len(stages)
    names, missing = tuple(name for name, _ in stages), ""
    with Progress(f"Checking {irs[0].name}", len(changed)) as progress, np.errstate(all="ignore"):
        checker = _Checker(scalars, target, progress)
        findings = checker.first(*stages[0], arrays, reference, expected, fixed)
        bad = 0 if findings else bad
        for position, (name, ir) in enumerate([] if findings else stages):
            # A device runs the last stage, and there only barriers order the threads.
            on_hardware = position == last and _relies_on_steps(ir)
            if on_hardware or (position and position in changed):
                stage = _Stage(position, name, ir, on_hardware)
                if blamed := checker.later(stage, is_last=position >= changed[-1]):
                    bad, findings = blamed
                    break
            if position in changed:
                progress.next_part()
        # A last stage that is right by its own rules, and wrong on a device, only lacks barriers.
        lacks_barriers = 0 < bad == last and BARRIER_PASS not in names and _relies_on_steps(irs[-1])
        if lacks_barriers and not checker.later(_Stage(last, *stages[last], False), is_last=True):
            missing, bad = BARRIER_PASS, len(stages)
            findings = [finding.for_want_of(missing) for finding in findings]
    verdicts: list[Verdict] = ["ok" if n in changed else "unchanged" for n in range(bad)]
    verdicts += ["bad" if n == bad else "not run" for n in range(bad, len(stages))]
    caveat = notes.on_overflow(irs[0], checker.spoiled) if checker.spoiled else checker.caveat
    report = Report(names, tuple(verdicts), findings[:MAX_FINDINGS], tuple(checker.notes), caveat)
    return replace(report, missing=missing, judge=checker.judge)


def _relies_on_steps(ir: IR) -> bool:
    return isinstance(ir, k.Module) and any(grid.sync != "explicit" for grid in grids(ir))


class _Checker:
    def __init__(self, scalars: Mapping[str, Any], target: Target, progress: Progress) -> None:
        self.scalars, self.target, self.progress = scalars, target, progress
        self.trials: list[_Trial] = []
        self.written: list[Array] = []
        self.results: Sequence[Array] | None = None
        """The results of the latest stage that has passed every trial."""
        self.spared: list[_Stage] = []
        self.notes: list[str] = []
        self.judge, self.has_steps = "", False
        self.caveat = ""
        self.spoiled = 0
        """The elements that are finite in the input stage, and not in the latest one."""

    def first(
        self,
        name: str,
        ir: IR,
        arrays: Arrays,
        reference: Reference | None,
        expected: Any,
        fixed: Sequence[str],
    ) -> list[Finding]:
        """Check the input stage, and learn from it what to demand of the others."""
        outcome = self._run(name, ir, arrays, watches=True)
        if outcome.findings or outcome.results is None:
            return outcome.findings
        self.written, self.results = outcome.written, outcome.results
        self.has_steps = isinstance(ir, Graph) or _relies_on_steps(ir)
        self.judge = "expected=" if expected is not None else "NumPy" if reference else ""
        given = expected(arrays) if callable(expected) else expected
        if given is not None and (findings := _never_written(ir, outcome, given)):
            return findings
        if given is not None:
            given = oracles.as_given(given, outcome.names, outcome.results)
            self.notes += notes.on_unwritten(outcome.names, outcome.written)
        findings = self._add_trial(_Trial(arrays), ir, outcome, reference, given)
        second = None
        if not findings and self.trials[0].has_tolerance:
            # A tolerance could hide one misplaced element in a long sum.
            trial = _Trial(oracles.whole_numbers(ir, arrays, fixed), ", on small whole numbers")
            again = self._run(name, ir, trial.arrays, watches=False)
            # A kernel may use its floats as indices, and then made-up values prove nothing.
            if not again.findings:
                whole = _expected_again(expected, given, trial.arrays, again)
                findings = self._add_trial(trial, ir, again, reference, whole)
                second = "expected=" if whole else "NumPy" if reference else ""
        self.notes.insert(0, notes.on_judges(outcome.names, self.judge, second))
        compared = zip(outcome.names, self.trials[0].oracles, outcome.results, strict=True)
        for result, oracle, values in compared:
            self.notes += notes.on_comparison(result, oracle)
            is_final = oracle.source == "expected=" and second != "expected="
            if not findings:
                self.caveat = self.caveat or notes.on_doubts(result, oracle, values, is_final)
        self.notes += dict.fromkeys(notes.on_updates_made_once(ir))
        return findings

    def _add_trial(
        self,
        trial: _Trial,
        ir: IR,
        outcome: _Outcome,
        reference: Reference | None,
        expected: Sequence[Array] | None,
    ) -> list[Finding]:
        arrays, results = trial.arrays, outcome.results
        assert results is not None
        self.trials.append(trial)

        def rerun(nudge: Nudge) -> Sequence[Array]:
            assert isinstance(ir, k.Module)
            simulation = Simulation(ir, arrays, self.scalars, self.target, nudge=nudge)
            try:
                return simulation.run(self.progress)
            except Fault:
                return results

        if isinstance(ir, k.Module):
            estimate = functools.partial(oracles.for_module, ir, results, rerun, expected)
            trial.oracles = estimate(_FEW_NUDGES)
            if trial.has_tolerance:
                trial.second_opinion = functools.partial(estimate, _MANY_NUDGES)
            return trial.mismatches(outcome)
        trial.oracles = oracles.for_graph(
            ir, arrays, self.scalars, results, self.target.kind == "cuda"
        )
        loose = oracles.unlike_numpy(ir) if expected is None else FLOATS
        if expected is not None:
            source, answers = "expected=", [lambda: expected]
        elif reference:
            source, answers = "NumPy", oracles.numpy_answers(reference, arrays, loose)
        else:
            return []
        own = trial.oracles
        judges = oracles.from_outside(ir, arrays, self.scalars, own, source, answers, loose)
        return _mismatches(outcome, judges, trial.label)

    def later(self, stage: _Stage, is_last: bool) -> tuple[int, list[Finding]] | None:
        """The position of the first bad stage and its findings, if this stage shows one.

        Most passes leave every bit of the results as it was. Such a stage is spared the trial on
        whole numbers for now: a fault that only they reveal is still there in the next stage that
        has that trial, as the last always does, and then the stages that were spared are tried.
        """
        given = self.trials[0]
        outcome = self._run(stage.name, stage.ir, given.arrays, True, stage.on_hardware)
        is_same, findings = _are_identical(outcome.results, self.results), outcome.findings
        if not is_same:
            findings = findings + given.mismatches(outcome)
        if not findings and is_same and not is_last:
            self.spared.append(stage)
            return None
        if findings := findings or self._on_whole_numbers(stage):
            earlier = ((spared.position, self._on_whole_numbers(spared)) for spared in self.spared)
            return next((found for found in earlier if found[1]), (stage.position, findings))
        self.spared, self.results = [], outcome.results
        self.spoiled = sum(map(Oracle.spoiled, given.oracles, outcome.results or ()))
        return None

    def _on_whole_numbers(self, stage: _Stage) -> list[Finding]:
        if len(self.trials) == 1:
            return []
        outcome = self._run(stage.name, stage.ir, self.trials[1].arrays, False, stage.on_hardware)
        return outcome.findings + self.trials[1].mismatches(outcome)

    def _run(
        self, name: str, ir: IR, arrays: Arrays, watches: bool, on_hardware: bool = False
    ) -> _Outcome:
        if isinstance(ir, Graph):
            run = GraphRun(ir, arrays, self.scalars, name, checks_laws=not self.trials)
            outcome = _Outcome(run.listing, list(ir.results), [ir[result] for result in ir.results])
            try:
                outcome.results = run.run(self.progress)
            except Fault as fault:
                outcome.findings.append(fault.finding)
            return outcome

        simulation = Simulation(
            ir,
            arrays,
            self.scalars,
            self.target,
            stage=name,
            tracks=watches,
            on_hardware=on_hardware,
        )
        writers = {
            a.buffer: s for s in statements(simulation.module.body) for a in accesses(s) if a.writes
        }
        buffers = [view.buffer for view in simulation.outputs]
        outcome = _Outcome(
            simulation.listing, [b.name for b in buffers], list(map(writers.get, buffers))
        )
        outcome.find_writer = functools.partial(self._writer, ir, arrays, on_hardware)
        races = RaceDetector(simulation.listing, on_hardware, self.has_steps)
        try:
            outcome.results = simulation.run(self.progress, races if watches else None)
        except Fault as fault:
            outcome.findings.append(fault.finding)
        if simulation.taints:
            unwritten = [] if outcome.results is None else self._undefined(simulation, outcome)
            hazards = races.findings + simulation.taints.findings + unwritten
            outcome.findings = hazards[: MAX_FINDINGS - 1] + outcome.findings
        return outcome

    def _writer(
        self, ir: k.Module, arrays: Arrays, on_hardware: bool, name: str, element: int
    ) -> Party | None:
        simulation = Simulation(ir, arrays, self.scalars, self.target, on_hardware=on_hardware)
        simulation.run(self.progress, writer := LastWriter(simulation, name, element))
        return writer.found

    def _undefined(self, simulation: Simulation, outcome: _Outcome) -> list[Finding]:
        """Finds results that were not written, and reports those that are tainted."""
        assert simulation.taints
        findings = []
        outputs = zip(simulation.outputs, outcome.makers, strict=True)
        for position, (view, maker) in enumerate(outputs):
            taint, written = view.storage.taint, view.storage.written
            assert written is not None
            outcome.written.append(written)
            if taint is not None and taint.any():
                at = int(np.argmax(taint > 0))
                event = f"it reaches the result {view.element(at)}"
                simulation.taints.report(taint[at], event, maker)
            if written.all():
                continue
            missed, duty = ~(written | view.storage.is_defined), "All of an Out must be written"
            before = self.written[position] if position < len(self.written) else None
            if not missed.any() and before is not None and before.shape == written.shape:
                missed, duty = before & ~written, "The input stage writes it"
            if missed.any():
                event = f"nothing writes {view.element(int(np.argmax(missed)))}"
                advice = f"{duty}. {missed.sum():,} of {missed.size:,} elements are left out."
                about = f"in the result {view.buffer.name}"
                findings.append(
                    outcome.listing.finding("uninitialized", about, [(event, maker)], advice)
                )
        return findings


def _are_identical(first: Sequence[Array] | None, second: Sequence[Array] | None) -> bool:
    def is_same(a: Array, b: Array) -> bool:
        bits = f"u{a.itemsize}"
        return a.dtype == b.dtype and np.array_equal(a.view(bits), b.view(bits))

    if first is None or second is None or len(first) != len(second):
        return False
    return all(map(is_same, first, second))


def _never_written(ir: IR, outcome: _Outcome, expected: Any) -> list[Finding]:
    """A kernel that leaves out a whole result, as an exercise does while its body is `pass`."""
    if isinstance(ir, Graph):
        return []
    count, written = len(expected) if isinstance(expected, tuple) else 1, outcome.names
    if isinstance(expected, Mapping):
        missing = [p.name for p in ir.arrays if p.name in expected and p.name not in written]
        events = [f"nothing writes {name}" for name in missing]
    else:
        which = f"only {' and '.join(written)}" if written else "none of its arguments"
        event = f"{ir.name} writes {which}, and expected= has {counted(count, 'result')}"
        events = [event] if len(written) < count <= len(ir.arrays) else []
    advice = "A tile kernel gives its results by storing into its arguments, as in out[i] = value."
    return [
        outcome.listing.finding("mismatch", "in the results", [(e, None)], advice) for e in events
    ]


def _mismatches(outcome: _Outcome, judges: Sequence[Oracle], label: str) -> list[Finding]:
    if outcome.results is None:
        return []
    listing = outcome.listing
    if len(outcome.results) != len(judges):
        advice = f"It has {len(outcome.results)}, and the input stage has {len(judges)}."
        return [listing.finding("mismatch", "in the number of results", [], advice)]
    findings = []
    for name, maker, got, judge in zip(
        outcome.names, outcome.makers, outcome.results, judges, strict=True
    ):
        if complaint := judge.complaint(name, got):
            event, count, element = complaint
            culprit = None if element is None else outcome.find_writer(name, element)
            maker = listing.node_at(culprit.line) if culprit else maker
            rows = [(event, None), *([(f"{name} is written by", maker)] if maker else [])]
            finding = listing.finding("mismatch", f"in the result {name}{label}", rows, count)
            findings.append(replace(finding, culprit=culprit))
    return findings


def _expected_again(
    expected: Any, before: Sequence[Array] | None, arrays: Arrays, outcome: _Outcome
) -> Sequence[Array] | None:
    """What `expected=` makes of other arrays. None unless it is a function that looks at them."""
    if not (callable(expected) and before and outcome.results):
        return None
    try:
        again = oracles.as_given(expected(arrays), outcome.names, outcome.results)
    except Exception:  # `expected=` was written for the user's data, and may object to ours.
        return None
    return None if all(map(np.array_equal, again, before, [True] * len(again))) else again
