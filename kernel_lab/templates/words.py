"""An operator's state in pieces, each of which shares one atomic word with a status.

The status is a word's upper half. So no fence has to order a value before its status.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from kernel_lab.frontend.tiles.builder import Builder, Macro
from kernel_lab.frontend.tiles.bundles import Bundle
from kernel_lab.ir.dtypes import FLOATS, itemsize
from kernel_lab.ir.expr import Bitcast, Const, Expr, Load, all_of, apply, cast, select
from kernel_lab.ir.kernel import Region

NOTHING, TOTAL, PREFIX = 0, 1, 2
"""A tile's status. Zeroed memory reads as nothing."""


def count_words(dtypes: Sequence[str], word: str) -> int:
    return sum(len(_shifts(dtype, word)) for dtype in dtypes)


def _half(word: str) -> int:
    return 4 * itemsize(word)


def _shifts(dtype: str, word: str) -> range:
    """Where each piece of a component starts, from the lowest."""
    return range(0, 8 * itemsize(dtype), _half(word))


def _bits(dtype: str) -> str:
    return "uint64" if itemsize(dtype) == 8 else "uint32"


def _reinterpreted(value: Expr, dtype: str) -> Expr:
    return Bitcast(value, dtype) if value.dtype in FLOATS or dtype in FLOATS else cast(value, dtype)


def _shifted(name: str, value: Expr, by: int) -> Expr:
    return apply(name, value, by) if by else value


def _lower_half(value: Expr, word: str) -> Expr:
    narrow = cast(value, "uint32")
    return narrow if word == "uint64" else apply("bitwise_and", narrow, 0xFFFF)


@Macro
def as_words(_: Builder, status: Expr, state: Bundle, words: Region) -> tuple[Expr, ...]:
    word = words.buffer.dtype
    pieces = (
        _shifted("right_shift", _reinterpreted(value, _bits(value.dtype)), shift)
        for value in state
        for shift in _shifts(value.dtype, word)
    )
    upper = apply("left_shift", cast(status, word), _half(word))
    return tuple(apply("bitwise_or", upper, cast(_lower_half(x, word), word)) for x in pieces)


def _elements(words: Region) -> list[Load]:
    (count,) = words.shape
    assert isinstance(count, Const)
    return [Load(words.buffer, words.at((Const(n),))) for n in range(count.value)]


@Macro
def status_of(_: Builder, words: Region) -> Expr:
    """A state's words belong together only if their statuses agree."""
    first, *others = (
        cast(apply("right_shift", word, _half(word.dtype)), "uint32") for word in _elements(words)
    )
    agree = all_of(apply("equal", other, first) for other in others)
    return select(agree, first, Const(NOTHING, "uint32"))


@Macro
def from_words(_: Builder, words: Region, dtypes: Bundle) -> Bundle:
    word, rest = words.buffer.dtype, iter(_elements(words))

    def component(dtype: str) -> Expr:
        pieces = (
            _shifted("left_shift", cast(_lower_half(next(rest), word), _bits(dtype)), shift)
            for shift in _shifts(dtype, word)
        )
        return _reinterpreted(reduce(partial(apply, "bitwise_or"), pieces), dtype)

    return Bundle(map(component, dtypes))
