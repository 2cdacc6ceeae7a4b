"""The comparison that the Run tab makes: a program, its baselines and a copy, at each size."""

from __future__ import annotations

from dataclasses import replace

from kernel_lab.analysis.reach import bytes_out_of_reach
from kernel_lab.driver import specialization
from kernel_lab.driver.compilation import Compilation
from kernel_lab.driver.outcomes import baselines
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.translation import Callee, translate
from kernel_lab.errors import Error
from kernel_lab.frontend.specs import spec
from kernel_lab.ir import dtypes
from kernel_lab.ir.dtypes import Array
from kernel_lab.ir.graph import Graph
from kernel_lab.ir.kernel import Module
from kernel_lab.passes.context import Options
from kernel_lab.passes.pipeline import Pipeline
from kernel_lab.records import Machine, Role, Row, Run, storage
from kernel_lab.runtime.webgpu_memory import stored_dtype
from kernel_lab.support.formatting import show_bytes
from kernel_lab.support.integers import ceil_div
from kernel_lab.target import VECTOR_BYTES, WEBGPU
from kernel_lab.views.inputs import Inputs, made_up_like
from kernel_lab.views.run.replay import replay
from kernel_lab.views.run.samples import Samples, positions_in, sample
from kernel_lab.views.run.seeds import Fill
from kernel_lab.views.run.sizes import Size, sizes_of
from kernel_lab.views.stepper.lines import Record
from kernel_lab.views.subject import strategies_of

MAX_CAPTURED_BYTES = 1 << 20
_ROLES: dict[str, Role] = {"kernel_lab": "kernel", "copy": "copy"}
# The compiler keeps within what every adapter has. A tile kernel's blocks are its author's choice,
# and the page holds them against the limits of the adapter that it finds.
_ANY_ADAPTER = replace(WEBGPU, max_threads=1024, max_shared_bytes=1 << 16)


class Cases:
    def __init__(self, program: Program, inputs: Inputs, hides_data: bool = False) -> None:
        self._compiled, self._inputs, self._hides_data = compilation_of(program), inputs, hides_data
        translation = self._compiled.translation
        if isinstance(translation.ir, Graph) and translation.is_stale:
            raise Error(
                f"Something that {program.name} uses has changed since it was compiled, so the "
                "function no longer gives this program's answer. Compile it again."
            )
        if sum(array.nbytes for array in self._compiled.captured.values()) > MAX_CAPTURED_BYTES:
            raise Error(
                f"{program.name} captures more than {show_bytes(MAX_CAPTURED_BYTES)} of arrays, "
                "which no seed can make. Pass them as arguments."
            )
        self._sizes = sizes_of(Size(translation, inputs.scalars))
        self._lineup = {"kernel_lab": (self._compiled.pipeline, self._compiled.options)}
        for name, options in baselines(program).items():
            self._lineup[name] = Pipeline.default(), Options(**options)

    def overview(self) -> Record:
        """The page fills in the machine of its results `file`, and adds the rows."""
        here, name = Machine.here(None), self._compiled.module.name
        libraries = {it: here.libraries.get(it, "") for it in ("kernel-lab", "numpy")}
        file = Run(Machine("", "", None, libraries), "bytes", subject=name)
        target, strategy = self._compiled.target.name, strategies_of(self._compiled.stages)
        return {
            "shown": {"target": target, "strategy": strategy},
            "sizes": list(map(_about, self._sizes)),
            "file": storage.HEADER | storage.as_json(file),
        }

    def case(self, number: int) -> Record:
        """Each group is some contenders, with the inputs and the right answer that they share."""
        size = self._sizes[number]
        compiled, entries = [], list[Record]()
        for name, how in self._lineup.items():
            try:
                compiled.append(ours := _compiled(size, *how))
                entries.append(_entry(name, ours, size))
            except Error as error:
                entries.append({"name": name, "refusal": error.cause})
        groups: list[Record] = [{"contenders": entries}]
        floor = size.floor_bytes
        if any("plan" in entry for entry in entries):
            first, fills = compiled[0], self._fills(compiled[0], size)
            samples = Samples(size, first, fills, self._hides_data).of_each_result()
            floor -= bytes_out_of_reach(first.module, size.scalars, first.target, first.captured)
            group = {
                "contenders": entries,
                "inputs": _sent(fills, first.module),
                "samples": samples,
            }
            groups = [group, _copy(floor)]
        for entry in (entry for group in groups for entry in group["contenders"]):
            role = _ROLES.get(entry["name"], "baseline")
            row = Row(_about(size)["label"], size.arguments, entry["name"], role, floor, size=floor)
            entry |= {"role": role, "row": storage.as_json(row)}
        return {"groups": groups, "floorBytes": floor}

    def _fills(self, compiled: Compilation, size: Size) -> dict[str, Fill]:
        examples: dict[str, Array] = {}
        read = [param.buffer for param in compiled.module.arrays if param.role != "Out"]
        if any(buffer.dtype not in dtypes.FLOATS for buffer in read):
            examples = self._compiled.translation.signature.bind(self._inputs.make()).on_host()
        captured = made_up_like(compiled.captured) if self._hides_data else compiled.captured
        return {
            it.name: Fill.like(examples.get(it.name), it.dtype, size.shape_of(it), seed)
            for seed, it in enumerate(read, 1)
        } | {name: Fill.exactly(array) for name, array in captured.items()}


def _about(size: Size) -> Record:
    floor = size.floor_bytes
    return {"label": show_bytes(floor), "arguments": size.arguments, "floorBytes": floor}


def _compiled(size: Size, pipeline: Pipeline, options: Options) -> Compilation:
    ir = size.translation.ir
    assumed = specialization.for_call(ir, size.scalars, frozenset())
    target = WEBGPU if isinstance(ir, Graph) else _ANY_ADAPTER
    return Compilation(size.translation, target, pipeline, options, assumed)


def _entry(name: str, compiled: Compilation, size: Size) -> Record:
    return {
        "name": name,
        "strategy": strategies_of(compiled.stages),
        "plan": replay(compiled.module, size.scalars, compiled.target),
    }


def _copy(floor_bytes: int) -> Record:
    """The ceiling: a copy that reads and writes as many bytes in all."""
    length = max(ceil_div(floor_bytes, 2 * VECTOR_BYTES), 1) * VECTOR_BYTES // 4
    size = Size(translate(Callee.of(lambda x: x.copy(), 1), [spec(length, "int32")]), {})
    compiled, fill = _compiled(size, Pipeline.default(), Options()), Fill(1, 2**31)
    source, _ = compiled.module.arrays
    positions = positions_in(length)
    wanted = fill.at(positions, "int32")
    return {
        "contenders": [_entry("copy", compiled, size)],
        "inputs": _sent({source.name: fill}, compiled.module),
        "samples": [sample(positions, wanted, wanted, wanted)],
    }


def _sent(fills: dict[str, Fill], module: Module) -> Record:
    stored = {it.name: stored_dtype(it.buffer.dtype, module.index) for it in module.arrays}
    return {name: fill.record(stored[name]) for name, fill in fills.items()}
