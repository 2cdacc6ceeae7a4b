"""The six number types that devices compute in, and which of them holds each dtype."""

from __future__ import annotations

from kernel_lab.ir.dtypes import BOOL, HALVES, INDEX
from kernel_lab.ir.expr import ONE, Buffer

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


def is_one_register(buffer: Buffer) -> bool:
    """A local array of one element is printed as a plain variable."""
    return buffer.space == "local" and all(extent is ONE for extent in buffer.shape)
