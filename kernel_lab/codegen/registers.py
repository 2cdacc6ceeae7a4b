"""The six number types that devices compute in, and which of them holds each dtype."""

from __future__ import annotations

from kernel_lab.ir.dtypes import BOOL, HALVES, INDEX

NARROW = ("int8", "int16", "uint8", "uint16")

_REGISTERS = {
    BOOL: BOOL,
    **dict.fromkeys((*NARROW, "int32"), "i32"),
    **dict.fromkeys((*HALVES, "float32"), "f32"),
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float64": "f64",
}


def register(dtype: str, index: str) -> str:
    """The type that holds a value of `dtype`, in a module whose indices are of type `index`."""
    return _REGISTERS[index if dtype == INDEX else dtype]


def width(register: str) -> int:
    return int(register[1:])
