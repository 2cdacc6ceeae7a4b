"""The operators that PyTorch's dispatcher knows: one for each function's name and schema.

A schema has no place for a function or a nest. So an operator's first argument is a key, under
which the `Call` is found that has those.
"""

from __future__ import annotations

import functools
import hashlib
import warnings
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

from kernel_lab.driver.for_torch.calls import Call, Changed, Interface
from kernel_lab.driver.translation import Callee, Translation
from kernel_lab.errors import Error
from kernel_lab.ir import kernel as k
from kernel_lab.passes.pipeline import captured_arrays
from kernel_lab.runtime.tensors import device_of, import_torch
from kernel_lab.support.cache import keep
from kernel_lab.support.trees import leaves_of, map_leaves

_calls: weakref.WeakValueDictionary[str, Call] = weakref.WeakValueDictionary()
_in_graphs: dict[str, list[Call]] = {}
"""A graph holds only the key, and does not tell when it is gone."""


def dispatch(call: Call, known: dict[object, Interface]) -> Any:
    """`known` has the interfaces of earlier calls, which save a trace if they still hold."""
    torch, operands = import_torch(), call.take_operands()
    tensors = [value for value in operands if isinstance(value, torch.Tensor)]
    device_of(tensors)
    _refuse_tangents(tensors)
    if _is_recorded(tensors):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # No size is kept.
            translation, call.interface, _ = call.describe(operands)
        return _invoke(*_lasting(call, translation), operands)
    if interface := known.get(kind := call.kind(operands)):
        call.interface = interface
        if not _lacks_backward(call, tensors):
            try:
                return _invoke(call, str(id(call)), operands)
            except Changed:
                pass
    call.interface = call.describe(operands)[1]
    keep(known, kind, call.interface)
    return _invoke(call, str(id(call)), operands)


def _is_recorded(tensors: Sequence[Any]) -> bool:
    """Whether the call may go into a graph, and run after it has returned."""
    torch = import_torch()
    if torch.jit.is_tracing() or torch.utils._python_dispatch.is_in_torch_dispatch_mode():
        return True
    return any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)


def _lasting(call: Call, translation: Translation) -> tuple[Call, str]:
    """The first call like this one, and its key. A second trace must give an equal graph.

    Graphs are cached and saved, so another process must not give that key to other work.
    """
    digest = hashlib.sha256(str(translation.ir).encode())
    for array in captured_arrays(translation.ir).values():
        digest.update(array.tobytes())
    known = _in_graphs.setdefault(name := digest.hexdigest()[:16], [])
    number = next((n for n, other in enumerate(known) if other.is_like(call)), len(known))
    if number == len(known):
        known.append(call)
    return known[number], f"{name}-{number}"


def _invoke(call: Call, key: str, operands: Sequence[Any]) -> Any:
    torch, (written, results, structure) = import_torch(), call.interface
    tensors = [value for value in operands if isinstance(value, torch.Tensor)]
    # What is exported is mostly run for inference. There the backward pass raises, if it comes.
    if (reason := _lacks_backward(call, tensors)) and not torch.compiler.is_exporting():
        raise Error(f"A tensor requires a gradient, and {reason}")
    names = {n: f"x{n}" for n in call.positions}
    types = {
        n: "Tensor" if torch.is_tensor(x) else "float" for n, x in zip(names, operands, strict=True)
    }
    types |= {n: f"Tensor(a{n}!)" for n in written if n in names}
    params = ", ".join(["str key", *(f"{types[n]} {name}" for n, name in names.items())])
    schema = f"({params}) -> ({', '.join(['Tensor'] * len(results))})"
    mutated = tuple(names[n] for n in written if n in names)
    _calls[key] = call
    # The dispatcher cannot write through a pending negation.
    plain = [x.resolve_neg() if torch.is_tensor(x) and x.is_neg() else x for x in operands]
    made = _operator(Callee(call.function._function, ()).name, schema, mutated)(key, *plain)
    leaves, resolved = call.leaves(operands), call.leaves(plain)
    for n in (n for n in written if resolved[n] is not leaves[n]):
        leaves[n].copy_(resolved[n])
    returned = [*(leaves_of(made) if results else ()), *(leaves[n] for n in written)]
    return map_leaves(structure, lambda n: n if n is None else returned[n])


@functools.cache
def _operator(name: str, schema: str, mutated: tuple[str, ...]) -> Any:
    name = name.encode("ascii", "ignore").decode().lstrip("_0123456789") or "fn"
    made = import_torch().library.custom_op(
        f"kernel_lab::{name}_{zlib.crc32(schema.encode()):08x}",
        _run,
        mutates_args=mutated,
        schema=schema,
    )
    made.register_fake(_run_without_data)
    if not mutated:
        made.register_autograd(_backward, setup_context=_save)
    return made


def _call_for(key: str) -> Call:
    if call := _calls.get(key):
        return call
    raise Error(
        "This graph calls a kl.for_torch function of another process. Trace or export it again "
        "here, or take the kernel along with prog.export."
    )


def _run(key: str, *operands: Any) -> Any:
    _refuse_tangents([value for value in operands if import_torch().is_tensor(value)])
    return k.several(_call_for(key).run(operands))


def _run_without_data(key: str, *operands: Any) -> Any:
    torch = import_torch()
    _, interface, shapes = _call_for(key).describe(operands)
    device = device_of(value for value in operands if isinstance(value, torch.Tensor))
    kinds = (getattr(torch, dtype) for dtype, _ in interface.results)
    pairs = zip(shapes, kinds, strict=True)
    return k.several(torch.empty(shape, dtype=kind, device=device) for shape, kind in pairs)


# Gradients


def _refuse_tangents(tensors: Sequence[Any]) -> None:
    unpack = import_torch().autograd.forward_ad.unpack_dual
    if any(unpack(tensor).tangent is not None for tensor in tensors):
        raise Error(
            "A tensor has a forward-mode tangent, which a kernel cannot carry. Differentiate in "
            "reverse mode, with backward=, or pass tensor.detach()."
        )


def _lacks_backward(call: Call, tensors: Sequence[Any]) -> str:
    """Why a gradient that is wanted cannot be had."""
    if not (import_torch().is_grad_enabled() and any(t.requires_grad for t in tensors)):
        return ""
    way_out = "pass tensor.detach(), or make the call under torch.no_grad()."
    if call.interface.written:
        return f"this call writes into an argument. Return a new array, {way_out}"
    return "" if call.backward else f"there is no backward pass. Give backward=, {way_out}"


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    is_tensor, (key, *operands) = import_torch().is_tensor, inputs
    ctx.call, ctx.floats = _call_for(key), [None if is_tensor(x) else x for x in operands]
    ctx.save_for_backward(*(x if is_tensor(x) else None for x in operands))


def _backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    call: Call = ctx.call
    if not call.backward:
        raise Error("This kl.for_torch function has no backward pass. Give it backward=.")
    pairs = zip(ctx.saved_tensors, ctx.floats, strict=True)
    operands = [number if tensor is None else tensor for tensor, number in pairs]
    args, named = call.arguments(call.leaves(operands))
    found = call.by_leaf(call.backward(*args, *named.values(), *gradients))
    wanted = zip(call.positions, ctx.needs_input_grad[1:], strict=True)
    return None, *(found.get(n) if is_needed else None for n, is_needed in wanted)
