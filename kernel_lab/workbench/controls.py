"""The controls that suit a program, and the settings that they stand at."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets as w
import numpy as np

from kernel_lab.driver.compile import unwrapped
from kernel_lab.driver.keywords import may_be_option, split_keywords
from kernel_lab.driver.outcomes import has_scan
from kernel_lab.driver.program import Program, compilation_of
from kernel_lab.driver.sample_inputs import example_scalars, example_specs
from kernel_lab.driver.translation import parameters_of
from kernel_lab.errors import Error
from kernel_lab.ir import dtypes
from kernel_lab.passes.context import BASELINES, OVERHANGS, STRATEGIES
from kernel_lab.passes.pipeline import BUILT_IN
from kernel_lab.workbench.knobs import Knobs
from kernel_lab.workbench.settings import Settings, is_array
from kernel_lab.workbench.sizes import Resizable, Size, sizes_of
from kernel_lab.workbench.spelling import Speller

TARGETS = ("cuda:sm_75", "cuda:sm_80", "cuda:sm_90", "webgpu")
TILES = tuple(2**power for power in range(4, 14))


class Controls:
    def __init__(
        self,
        fn: Any,
        args: Sequence[Any],
        given: Mapping[str, Any],
        first: Program,
        speller: Speller,
    ) -> None:
        """`first` is what `compile` made of the call."""
        translation = compilation_of(first).translation
        callee = translation.callee
        examples = callee.nested(example_specs(translation))
        self._fn, self._speller, self._positional = fn, speller, len(callee.positional)
        named, self._options = split_keywords(callee.function, len(args), given)
        self._inherited = unwrapped(fn, {})[1]
        # What annotations describe needs no example, and gets a spec.
        own = dict(zip(callee.positional, args, strict=False)) | named
        arguments = {name: _as_given(own.get(name, it), it) for name, it in examples.items()}
        flat = dict(zip(callee.keys, callee.flattened([*arguments.values()]), strict=True))
        sizes = sizes_of(translation, {k: x.shape for k, x in flat.items() if is_array(x)})
        arrays = {key: Resizable(flat[key], own) for key, own in sizes.items()}
        self._arguments = callee.nested(flat | arrays)

        chosen, scans = {**self._inherited, **self._options}, has_scan(first)
        self._has_knobs = bool(first.config)
        self.knobs = Knobs(chosen.get("config") or {})
        self.options = {
            "target": _menu("target", TARGETS, chosen.get("target") or first.target),
            "scan": _menu("scan", [None, *STRATEGIES, *BASELINES], chosen.get("scan"), scans),
            "tile": _menu("tile", [None, *TILES], chosen.get("tile"), self._has_knobs),
            "overhang": _menu("overhang", [None, *OVERHANGS], chosen.get("overhang")),
        }
        self.sizes = _size_fields(arrays, example_scalars(translation))
        self.dtypes = _dtype_menus(arrays)
        self._defaults = {
            parameter.name: parameter.default
            for parameter in parameters_of(callee.function)
            if parameter.name not in self._arguments
            and not may_be_option(callee.function, parameter.name, [parameter.default])
            and not isinstance(callee.function, np.ufunc)
            and parameter.kind is not parameter.POSITIONAL_ONLY
            and type(parameter.default) in (int, bool)
        }
        self._constants = self._arguments | self._defaults
        fields = {name: _constant_field(name, value) for name, value in self._constants.items()}
        self.constants = {name: field for name, field in fields.items() if field}
        lowering = {fn.__name__ for fn, it in BUILT_IN.items() if not it.is_optional}
        names = (stage.name for stage in first.stages[1:] if stage.name not in lowering)
        self.passes = {name: w.Checkbox(True, description=name, indent=False) for name in names}

    @property
    def rows(self) -> dict[str, list[w.Widget]]:
        rows = {
            "Options": [menu for menu in self.options.values() if not menu.disabled],
            "Knobs": self.knobs.row if self._has_knobs else [],
            "Arguments": [*self.sizes.values(), *self.dtypes.values(), *self.constants.values()],
            "Passes": list(self.passes.values()),
        }
        return {title: row for title, row in rows.items() if row}

    @property
    def settings(self) -> Settings:
        chosen = self._options | {key: menu.value for key, menu in self.options.items()}
        chosen["config"] = self.knobs.config or None
        # An option that a `jit` function brings with it is unset only by an explicit None.
        options = {k: v for k, v in chosen.items() if v is not None or k in self._inherited}
        if pipeline := chosen.get("pipeline") or self._inherited.get("pipeline"):
            options["pipeline"] = pipeline
        varied = {name: self._constant(name) for name in self.constants}
        passed = {
            k: v for k, v in varied.items() if k not in self._defaults or v != self._defaults[k]
        }
        return Settings(
            self._fn,
            self._arguments | passed,
            self._positional,
            options,
            {size: field.value for size, field in self.sizes.items()},
            {dtype: menu.value for dtype, menu in self.dtypes.items()},
            tuple(name for name, box in self.passes.items() if not box.value),
            passed,
            self._speller,
        )

    def _constant(self, name: str) -> Any:
        field, first = self.constants[name], self._constants[name]
        if isinstance(field, w.Dropdown):
            dtype = dtypes.NUMPY[field.value]
            return dtype.type if isinstance(first, type) else dtype
        if not isinstance(field, w.Text):
            return field.value
        try:
            return ast.literal_eval(field.value.strip())
        except (ValueError, SyntaxError, TypeError):
            raise Error(f"{name} needs a Python literal, such as {first!r}.") from None


def _as_given(value: Any, example: Any) -> Any:
    """A list of numbers is an array."""
    return np.asarray(value) if is_array(example) and isinstance(value, list | tuple) else value


def _menu(label: str, values: Sequence[Any], chosen: Any, applies: bool = True) -> w.Dropdown:
    options = [("auto" if v is None else str(v), v) for v in dict.fromkeys([*values, chosen])]
    index = [value for _, value in options].index(chosen)
    menu = w.Dropdown(options=options, index=index, description=label, disabled=not applies)
    # ipywidgets takes the value None for no choice at all, and would leave the menu blank.
    menu.observe(lambda _: setattr(menu, "index", menu.index or 0), "value")
    return menu


def _size_fields(arrays: Mapping[str, Any], named: Mapping[str, Any]) -> dict[Size, w.IntText]:
    fields: dict[Size, w.IntText] = {}
    for name, array in arrays.items():
        for axis, size in enumerate(array.sizes):
            if size in fields:
                continue
            if isinstance(size, str):
                fields[size] = w.IntText(named.get(size, 1), description=size)
            else:
                fields[size] = w.IntText(array.shape[axis], description=f"{name}.shape[{axis}]")
    return fields


def _dtype_menus(arrays: Mapping[str, Any]) -> dict[str, w.Dropdown]:
    """Arrays of one dtype change together, so that indices can stay integers."""
    owners = {dtypes.name_of(array.dtype): name for name, array in reversed([*arrays.items()])}
    return {
        dtype: _menu(f"{name}.dtype" if len(owners) > 1 else "dtype", dtypes.STORABLE, dtype)
        for dtype, name in reversed(owners.items())
    }


def _constant_field(name: str, value: Any) -> w.Widget | None:
    """None for an argument that cannot be typed in, such as an array or a function."""
    if type(value) is bool:
        return w.Checkbox(value, description=name, indent=False)
    if type(value) is int or (type(value) is float and np.isfinite(value)):
        return (w.IntText if type(value) is int else w.FloatText)(value, description=name)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return _menu(name, dtypes.STORABLE, dtypes.name_of(value))
    if isinstance(value, str | tuple | None):
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            return w.Text(repr(value), description=name, continuous_update=False)
    return None
