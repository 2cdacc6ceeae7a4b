from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from kernel_lab.analysis.products import as_stored, is_rearranged
from kernel_lab.analysis.softmaxes import KEY, Element, Softmax, axis, is_a_product, softmaxes
from kernel_lab.ir import graph as g
from kernel_lab.ir.dtypes import HALVES
from kernel_lab.ir.expr import ONE, Var, static
from kernel_lab.ir.names import Names
from kernel_lab.passes.configs import defaults
from kernel_lab.passes.configs.problems import Attention
from kernel_lab.passes.context import PassContext
from kernel_lab.passes.graph.canonicalize import without_dead

MAX_STEPS = 256
"""The most operations between the product of queries and keys and the scores."""


class _Unfit(Exception):
    pass


def online_attention(graph: g.Graph, ctx: PassContext) -> g.Graph:
    """Make a softmax and the products around it one reduction, so that no score is ever stored.

    Before:                              After:
        s = add.reduce(q * k)                s = inner_product(q, k)
        e = exp(s - maximum.reduce(s))       o = attention(s, v)
        w = e / add.reduce(e)
        o = add.reduce(w * v)

    The weights seem to need a whole row of scores first. But the division can move to the end, and
    sums that were taken below one maximum become those below a greater one when they are multiplied
    by exp(old - new). So a block goes through the keys a tile at a time, and keeps three things for
    each query: the maximum, the sum of the weights, and the weighted sum of the values.
    """
    found = list(softmaxes(graph)) if ctx.options.fuse and not graph.kernels else []
    if not found:
        return graph
    names, made = Names.of(graph), dict[str, list[g.Tensor]]()
    for softmax in found:
        try:
            made |= _rewritten(graph, softmax, names, ctx)
        except _Unfit as reason:
            ctx.note(f"The weights of {softmax.total.name} go through memory, since {reason}.")
    return without_dead(graph.replacing(made))


def _rewritten(
    graph: g.Graph, it: Softmax, names: Names, ctx: PassContext
) -> dict[str, list[g.Tensor]]:
    if ctx.options.schedule:
        raise _Unfit("schedule= has no loops for a product within a product")
    product, between = _product_below(graph, it)
    inside, last = {*it.steps, *between, product.tensor.args[0]}, it.division or it.total
    for name in (tensor.name for tensor in graph.tensors if tensor.name in inside - {last.name}):
        is_used_outside = any(user.name not in inside for user in graph.users[name])
        if graph[name].cut or name in graph.results or is_used_outside:
            raise _Unfit(f"{name} is needed elsewhere too")
    query, key = _queries_and_keys(it, product)
    inner = g.InnerProduct(args=(query.tensor.name, key.tensor.name), **product.tensor.header)
    way = [tensor for tensor in reversed(it.scores.way) if isinstance(tensor, g.View)]
    steps, given = tuple(step for view in way for step in view.transforms), it.scores.tensor
    scores = g.View(given.shape, steps, args=(given.name,), **it.weights.header)
    scores = replace(scores, name=names.fresh("scores"), dtype=given.dtype)
    total = _attention(graph, it, scores, key, ctx)
    trial = replace(graph, tensors=(*graph.tensors, scores, total))
    problem = Attention.around(trial, total, inner, ctx.target)
    if reason := defaults.against_attention(problem):
        raise _Unfit(reason)
    made: dict[str, list[g.Tensor]] = {inner.name: [inner], total.name: [scores, total]}
    if it.division:
        (top,) = (name for name in it.division.args if _leads_to(graph, name, total.name))
        made[last.name] = [g.View(last.shape, (), args=(top,), cut=last.cut, **last.header)]
    ctx.note(
        f"{total.name} now goes along the keys once, and {inner.name} is made a tile at a time."
    )
    if total.weights in HALVES:
        ctx.note(f"The weights become {total.weights} before the division, for tensor cores.")
    elif ctx.target.has_tensor_cores and as_stored(graph, key.tensor.name).dtype in HALVES:
        ctx.note(
            f"The weights are {it.weights.dtype}, by NumPy's rules of promotion, so tensor cores "
            "stay unused. Convert them with .astype(v.dtype) before the second product."
        )
    return made


def _leads_to(graph: g.Graph, name: str, total: str) -> bool:
    while name != total and len(graph[name].args) == 1:
        name = graph[name].args[0]
    return name == total


def _product_below(graph: g.Graph, it: Softmax) -> tuple[Element, Collection[str]]:
    """The product that the scores are made of element by element, and the tensors from it on."""
    seen, pending = dict[object, Element](), [it.scores._replace(way=())]
    while pending and len(seen) < MAX_STEPS:
        element = pending.pop()
        is_new = seen.setdefault((element.tensor.name, element.indices), element) is element
        if is_new and (element.op or is_rearranged(element.tensor)):
            pending += it.matcher.operands(element)[::-1]
    products = [x for x in seen.values() if is_a_product(graph, x.tensor) and KEY in x.variables]
    if pending or not products:
        raise _Unfit("the scores are not made from a matrix product, element by element")
    reached = [element.tensor.name for element in seen.values()]
    between = {products[0].tensor.name}
    for tensor in (t for t in graph.tensors if t.name in reached and between & set(t.args)):
        between.add(tensor.name)
    if any(reached.count(name) > 1 for name in between):
        raise _Unfit("a score is made from several elements of the first product")
    return products[0], between


def _queries_and_keys(it: Softmax, product: Element) -> tuple[Element, Element]:
    total = product.tensor
    assert isinstance(total, g.Reduction)
    for query, key in it.matcher.factors(product, Var("head")):
        is_last = total.axes == (len(total.shape),) and not total.keepdims
        if is_last and KEY not in it.matcher.source(query).variables:
            return query, key
    raise _Unfit("the first product is not one of queries and keys, over their last axis")


def _attention(
    graph: g.Graph, it: Softmax, scores: g.View, key: Element, ctx: PassContext
) -> g.Attention:
    total, (depth,) = it.total, it.total.axes
    moving = it.matcher.source(key).variables | it.matcher.source(it.values).variables
    rows, columns = list[int](), list[int]()
    for n, extent in enumerate(total.shape):
        of_terms = n + (n >= depth and not total.keepdims)
        if extent is not ONE and axis(n) not in it.scores.variables:
            columns.append(of_terms)
        elif of_terms != depth and axis(n) not in moving:
            rows.append(of_terms)
    if not (rows and columns):
        raise _Unfit("the second product is not one of two matrices")
    # Heads that share their keys are rows of one tile only if each has few queries.
    rows = [n for n in rows if scores.shape[n] is not ONE] or rows[-1:]
    is_long = (static(scores.shape[rows[-1]]) or defaults.SIDE) >= defaults.SIDE
    values = as_stored(graph, it.values.tensor.name)
    is_narrow = values.dtype in HALVES and any(t.dtype == values.dtype for t in it.scores.way)
    return g.Attention(
        "add",
        total.axes,
        total.keepdims,
        args=(scores.name, it.values.tensor.name),
        cut=total.cut,
        rows=tuple(rows[-1:] if is_long else rows),
        columns=tuple(columns),
        weights=values.dtype if is_narrow and ctx.target.has_tensor_cores else total.dtype,
        **total.header,
    )
