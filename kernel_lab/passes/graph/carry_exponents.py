from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from kernel_lab.ir import dtypes
from kernel_lab.ir import graph as g
from kernel_lab.ir.expr import Bitcast, Cast, Const, Expr, Var, apply, cast, select
from kernel_lab.ir.names import Names, OperatorNames
from kernel_lab.ir.operator import Operator, sides
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.steps import Steps

EXPONENT = "float32"
"""The exponent's dtype. It holds every exponent that matters exactly, and never wraps."""


def carry_exponents(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Multiply floats as a mantissa and an exponent, so that no partial product can overflow.

    Before:                          After:
        y = multiply.accumulate(x)       m, e = frexp(x)
                                         m, e, lowest = scaled_product.accumulate(m, e, ...)
                                         y = ldexp(m, e)

    NumPy multiplies from the left, so after a 0 it gives 0. A parallel scan also multiplies runs
    that leave the 0 out. Their product may overflow, and 0 times infinity is NaN.

    A product that has underflowed stays 0 in NumPy too, so the lowest point on the way is carried.
    """
    if graph.kernels:
        return graph
    names, made = Names.of(graph), {}
    operators = OperatorNames(names)
    for anchor in g.anchors_of(graph.tensors):
        if anchor.op == "multiply" and anchor.dtype in dtypes.FLOATS:
            made[anchor.name] = _scaled(anchor, graph[anchor.args[0]], names, operators)
            ctx.note(f"{anchor.name} carries an exponent, since its factors may be regrouped.")
    return graph.replacing(made)


def _scaled(
    product: g.Anchor, operand: g.Tensor, names: Names, operators: OperatorNames
) -> list[g.Tensor]:
    dtype = dtypes.computed_as(product.dtype)
    op = operators.named(_scaled_product(dtype))
    before, after = Steps(replace(operand, origin=product.origin), names), Steps(product, names)
    x = Var(operand.name, operand.dtype)
    mantissa, exponent = _frexp(x if operand.dtype == dtype else Cast(x, dtype))
    args = tuple(map(before.tensor, (mantissa, exponent, exponent + _log2(mantissa))))
    parts = [
        replace(product, op=op, args=args, component=n, name=names.fresh(name), dtype=op.dtypes[n])
        for n, name in enumerate(("mantissa", "exponent", "lowest"))
    ]
    whole = cast(_ldexp(*(Var(part.name, part.dtype) for part in parts)), product.dtype)
    return [*before.made, *parts, *after.in_its_place(whole)]


@cache
def _scaled_product(dtype: str) -> Operator:
    """The state is (m, e, lowest): the product is m 2^e, and no prefix of it is below 2^lowest."""
    earlier, later = sides([dtype, EXPONENT, EXPONENT])
    (m, e, lowest), (own_m, own_e, own_lowest) = earlier, later
    product, carries = Var("t0", dtype), Var("t1", dtypes.BOOL)
    bindings = (product, m * own_m), (carries, apply("absolute", product) >= 2)
    results = (
        select(carries, product * 0.5, product),
        e + own_e + cast(carries, EXPONENT),
        apply("minimum", lowest, e + _log2(m) + own_lowest),
    )
    identity = Const(1, dtype), Const(0, EXPONENT), Const(1e30, EXPONENT)
    return Operator("scaled_product", earlier, later, bindings, results, identity)


def _log2(mantissa: Expr) -> Expr:
    """0 for a mantissa of 0 or infinity, which needs no exponent."""
    size = cast(apply("absolute", mantissa), EXPONENT)
    return apply("log2", apply("minimum", apply("maximum", size, 1), 2))


def _frexp(x: Expr) -> tuple[Expr, Expr]:
    """The mantissa lies from 1 up to 2, unless it is 0, infinite or NaN."""
    info = np.finfo(x.dtype)
    is_subnormal = apply("absolute", x) < float(info.smallest_normal)
    bits = Bitcast(select(is_subnormal, x * 2.0**64, x), f"int{info.bits}")
    all_ones = 2**info.nexp - 1
    field = apply("bitwise_and", apply("right_shift", bits, info.nmant), all_ones)
    is_plain = apply("logical_and", field > 0, field < all_ones)
    exponent = select(is_plain, field - (info.maxexp - 1), Const(0, bits.dtype))
    mantissa = Bitcast(bits - apply("left_shift", exponent, info.nmant), x.dtype)
    return mantissa, cast(exponent, EXPONENT) - cast(is_subnormal, EXPONENT) * 64


def _ldexp(mantissa: Expr, exponent: Expr, lowest: Expr) -> Expr:
    """Scale in two steps, so that the result may overflow or be subnormal."""
    info = np.finfo(mantissa.dtype)
    least, most = Const(2 * info.minexp, EXPONENT), 2 * (info.maxexp - 1)
    within = apply("minimum", apply("maximum", exponent, least), most)
    has_underflowed = lowest < info.minexp - info.nmant - 0.999
    whole = cast(select(has_underflowed, least, within), f"int{info.bits}")
    half = apply("right_shift", whole, 1)
    for part in half, whole - half:
        power_of_two = apply("left_shift", part + (info.maxexp - 1), info.nmant)
        mantissa *= Bitcast(power_of_two, mantissa.dtype)
    return mantissa
