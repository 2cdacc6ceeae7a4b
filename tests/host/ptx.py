"""Spells the inline PTX of tensor cores as calls of their emulation in tensor_cores.h."""

import re

_STATEMENT = re.compile(
    r'asm volatile\(("(?:mma|ldmatrix|cp\.async).*?;")(.*?)\);(?=\s)', re.DOTALL
)
_OPERAND = re.compile(r'"[=+]?[a-z]"\(((?:[^()]|\([^()]*\))*)\)')
_CALLS = {
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": "mma(false, ",
    "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32": "mma(true, ",
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16": "ldmatrix(false, ",
    "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16": "ldmatrix(true, ",
    "cp.async.cg.shared.global": "cp_async(",
    "cp.async.ca.shared.global": "cp_async(",
    "cp.async.commit_group": "commit_group(",
    "cp.async.wait_group": "wait_group(",
}


def emulated(source):
    return _STATEMENT.sub(_as_call, source)


def _as_call(statement):
    opcode, _, text = "".join(re.findall(r'"(.*?)"', statement[1])).rstrip(";").partition(" ")
    operands = _OPERAND.findall(statement[2])
    results, brace, rest = re.sub(r"[\[\]]", "", text).partition("}")
    text = results.replace("%", "&%") + brace + rest if brace else results
    return f"host::{_CALLS[opcode]}{re.sub(r'%([0-9]+)', lambda n: operands[int(n[1])], text)});"
