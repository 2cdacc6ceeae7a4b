"""Random tensor programs, as source text, so that a failing one can be pasted into a test."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from helpers import NAMES, define
from hypothesis import strategies as st

import kernel_lab as kl

FLOATS = ("float32", "float16", "bfloat16", "float64")
DTYPES = ("float32", "float32", "int32", *FLOATS, "int64", "uint8", "int16", "bool")
STRATEGIES = ("serial", "rows", "columns", "lookback", "two_pass", "transpose", "naive_transpose")
EXTENTS = st.sampled_from([4, 2, 3, 1, 5, 6, 7, 8, 12, 16, 24, 31, 32, 33, 64, 100, 130])
MAX_SIZE = 20_000


def dtype_named(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def data(shape, dtype, seed, whole):
    random = np.random.default_rng(seed)
    if dtype in FLOATS and not whole:
        return np.asarray(random.normal(0.3, 1, shape)).astype(dtype_named(dtype))
    low, high = {"bool": (0, 2), "uint8": (0, 200)}.get(dtype, (-4, 5))
    return np.asarray(random.integers(low, high, shape)).astype(dtype_named(dtype))


@dataclass(repr=False)
class Case:
    """With `whole`, every value is a small whole number, so all results are exact."""

    whole: bool
    inputs: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    results: list = field(default_factory=list)
    options: dict = field(default_factory=dict)
    schedule: str = ""
    symbolic: frozenset = frozenset()
    values: dict = field(default_factory=dict)
    axis: int = 0
    layout: str = "x"
    """An expression of each argument `x`, which gives the same values other strides."""
    specials: tuple = ()
    """Values such as NaN, which are strewn over float arguments."""

    @property
    def source(self):
        body = [*self.lines, f"return {', '.join(self.results)}"]
        return f"def f({', '.join(self.inputs)}):\n" + "".join(f"    {line}\n" for line in body)

    @property
    def args(self):
        """New ones each time, as a program may change them."""
        return [self._argument(*kind, n) for n, kind in enumerate(self.inputs.values(), 1)]

    def _argument(self, shape, dtype, seed):
        x = data(shape, dtype, seed, self.whole)
        if self.specials and dtype in FLOATS:
            x.flat[seed::7] = self.specials
        return eval(self.layout, NAMES | {"x": x})

    @property
    def specs(self):
        return [
            kl.spec([f"n{n}" if n in self.symbolic else n for n in shape], dtype)
            for shape, dtype in self.inputs.values()
        ]

    def compile(self, target):
        options = dict(self.options)
        if self.schedule:
            options["schedule"] = eval(self.schedule)
        args = self.specs if self.layout == "x" or self.symbolic else self.args
        return kl.compile(define(self.source, "f"), *args, target=target, **options)

    def __repr__(self):
        settings = self.specs, self.options, self.schedule, self.layout, self.specials
        return f"\n{self.source}# {settings}\n"

    def add_input(self, shape, dtype):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = tuple(shape), dtype
        self.values[name] = self._argument(shape, dtype, len(self.inputs))
        return name

    def add(self, expression):
        """Bind it to a name, unless NumPy refuses it, or it is too large, or it would round."""
        try:
            with np.errstate(all="ignore"):
                value = np.asarray(eval(expression, NAMES | self.values))
        except (TypeError, ValueError, IndexError, ArithmeticError, kl.Error):
            return None
        if value.size > MAX_SIZE or value.ndim > 5:
            return None
        if self.whole and value.dtype.name in FLOATS:
            limit = 4096 if value.itemsize > 2 else 100
            sizes = np.abs(value.astype("float64"))
            if not (sizes[np.isfinite(sizes) if self.specials else ...] <= limit).all():
                return None
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        self.values[name] = value
        return name


def _axis(draw, value, extra=0):
    return draw(st.integers(0, max(value.ndim + extra - 1, 0)))


def _partner(draw, case, shape, dtype):
    """An earlier value of this shape, or a new argument."""
    known = [name for name, value in case.values.items() if value.shape == tuple(shape)]
    if known and (len(case.inputs) >= 4 or draw(st.booleans())):
        return draw(st.sampled_from(known))
    return case.add_input(shape, dtype)


def pointwise(draw, case, x, value):
    forms = ["-{x}", "{x} * 2", "{x} + 1", "abs({x})", "np.maximum({x}, 1)", "{x} > 0"]
    forms += ["{x} + {y}", "{x} - {y}", "{x} * {y}", "np.minimum({x}, {y})", "{x} == {y}"]
    forms += ["np.where({x} > {y}, {x}, 3)", "{x} + np.ones_like({x})", "{x}.astype({dtype})"]
    if value.dtype.kind in "iu":
        forms += ["{x} // 3", "{x} % -3", "{x} // ({y} | 1)", "{x} % ({y} | 1)", "({x} >> 1) ^ 5"]
    elif not case.whole:
        forms += ["np.exp({x} / 8)", "np.sin({x})", "{x} / {y}", "np.sqrt(abs({x}))", "{x} * 0.1"]
        forms += ["np.tanh({x})", "np.floor({x} * 3)", "np.log({x})", "{x} ** 2", "{x} % 1.5"]
    form, y = draw(st.sampled_from(forms)), None
    if "{y}" in form:
        shape = [draw(st.sampled_from([n, n, n, 1])) for n in value.shape]
        y = _partner(draw, case, shape[draw(st.integers(0, 1)) :], value.dtype.name)
    dtype = draw(st.sampled_from(["bfloat16", "'float16'", "'float32'", "'int32'", "bool"]))
    return form.format(x=x, y=y, dtype=dtype)


def index(draw, n):
    bound = st.none() | st.integers(-n - 1, n + 1)
    start, stop, step = draw(bound), draw(bound), draw(st.sampled_from([None, None, -1, 2, -3]))
    forms = [":", f"{n // 2}:", f":{n // 2 or 1}", f"::{step}", f"{start}:{stop}:{step}", "None, :"]
    return draw(st.sampled_from(forms + [str(n // 3), "-1"] * (n > 0)))


def _factors(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, 65) if size % n == 0])))
        size //= shape[-1]
    return tuple(draw(st.permutations([*shape, -1 if size else 0])))


def view(draw, case, x, value):
    axis, small = _axis(draw, value), st.integers(0, 4)
    n = value.shape[axis] if value.ndim else 1

    def joined():
        shape = [
            draw(st.sampled_from([m, 1, 3, 8])) if a == axis else m
            for a, m in enumerate(value.shape)
        ]
        parts = draw(st.permutations([x, _partner(draw, case, shape, value.dtype.name)]))
        return f"np.concatenate([{', '.join(parts)}{f', -{x}' * draw(st.booleans())}], {axis})"

    def padded():
        widths = [
            (draw(small), draw(small)) if a == axis or draw(st.booleans()) else (0, 0)
            for a in range(value.ndim)
        ]
        return f"np.pad({x}, {widths}{', constant_values=2' * draw(st.booleans())})"

    forms = [
        lambda: f"{x}[{', '.join(index(draw, n) for n in value.shape) or '...'}]",
        padded,
        joined,
        lambda: f"{x}.reshape({_factors(draw, value.size)})",
        lambda: f"{x}.transpose({draw(st.permutations(range(value.ndim)))})",
        lambda: f"np.roll({x}, {draw(st.integers(-n - 1, n + 1))}, {axis})",
        lambda: f"np.flip({x}, {axis})",
        lambda: f"np.diff({x}, axis={axis})",
        lambda: f"{x}.ravel()",
        lambda: f"np.stack([{x}, {x} * 2], {_axis(draw, value, 1)})",
        lambda: f"np.split({x}, [{n // 2}], {axis})[{draw(st.integers(0, 1))}]",
        lambda: f"np.repeat({x}, {draw(st.integers(1, 3))}, {axis})",
        lambda: f"np.tile({x}, {[draw(st.integers(1, 2)) for _ in value.shape]})",
        lambda: f"np.broadcast_to({x}, {(draw(st.integers(1, 3)), *value.shape)})",
        lambda: f"np.expand_dims({x}, {_axis(draw, value, 1)})",
        lambda: f"np.squeeze({x})",
    ]
    return forms[draw(st.integers(0, len(forms) - 1) | st.integers(0, 4))]()


def scan(draw, case, x, value):
    axis, flag = _axis(draw, value), st.booleans()
    op = draw(st.sampled_from(["add", "add", "maximum", "minimum", "multiply"]))
    if op == "multiply" and case.whole:
        x = f"np.where({x} > 0, np.ones_like({x}), -np.ones_like({x}))"
    if op == "add" and draw(flag):
        return f"np.cumsum({x}, {axis})"
    return f"kl.scan({x}, {axis}, np.{op}, exclusive={draw(flag)}, reverse={draw(flag)})"


def reduction(draw, case, x, value):
    axes = st.sets(st.integers(0, max(value.ndim - 1, 0)), min_size=1).map(
        lambda s: tuple(sorted(s))
    )
    name = draw(st.sampled_from(["sum", "sum", "max", "min", *["mean", "prod"] * (not case.whole)]))
    return f"np.{name}({x}, {draw(axes | st.none())}, keepdims={draw(st.booleans())})"


def gather(draw, case, x, value):
    """The indices are an argument, a constant, a range or a result, always within bounds."""
    if not value.size or not value.ndim:
        return x
    axis, n = (axis := _axis(draw, value)), value.shape[axis]
    shape = draw(st.sampled_from([(), (5,), (2, 3), (33,), value.shape[:1]]))
    given = case.add_input(shape, draw(st.sampled_from(["int32", "int64", "int16"])))
    indices = [f"{given} % {n}", f"{given} % {n} - {n}", f"[{n - 1}, 0, -1]", f"np.arange({n})"]
    i, at = draw(st.sampled_from(indices)), ":, " * axis
    forms = [f"{x}[{at}{i}]", f"{x}[{at}{i}, ..., 0]", f"np.take({x}, {i})"]
    forms += [f"{x}[np.arange({len(value)}), ..., {given} % {value.shape[-1]}]"]
    forms += [f"np.take_along_axis({x}, np.argmax({x}, {axis}, keepdims=True), {axis})"]
    return draw(st.sampled_from(forms))


def with_operator(draw, case, x, value):
    """Operators that are exact, and most of which do not commute."""
    axis, flag = _axis(draw, value), st.booleans()
    odd = f"(({x} > 0) * np.int32(2) + 1)"
    affine = "lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1])"
    restart = "lambda p, q: (p[0] | q[0], np.where(q[0], q[1], p[1] + q[1]))"
    parts, op, identity = draw(
        st.sampled_from(
            [
                (f"({odd}, {odd} - 2)", affine, "(1, 0)"),
                (f"({x} > 2, {odd})", restart, "(False, 0)"),
                (f"({x},)", "lambda p, q: (np.where(q[0] != 0, q[0], p[0]),)", "(0,)"),
            ]
        )
    )
    how = f"{parts}, {axis}, {op}, identity={identity}"
    forms = [f"kl.scan({how}, exclusive={draw(flag)}, reverse={draw(flag)})[-1]"] * 2
    forms += [f"kl.reduce({how}, keepdims={draw(flag)})[-1]", f"np.argmin({x}, {axis})"]
    return draw(st.sampled_from(forms))


def along_lines(draw, case, x, value):
    """A result that is needed elsewhere in its line, as in a softmax. Each case has one axis."""
    if not value.ndim:
        return x
    axis = case.axis % value.ndim
    at, kept = ":, " * axis, f"{axis}, keepdims=True"
    forms = [f"{x} - np.max({x}, {kept})", f"{x} * (np.sum({x}, {kept}) > 0)"]
    forms += [f"np.minimum({x}, np.expand_dims(np.min({x}, {axis}), {axis}) + 2)"]
    forms += [f"np.cumsum({x}, {axis})", f"kl.scan({x}, {axis}, np.maximum, reverse=True)"]
    forms += [f"kl.scan({x}, {axis}, exclusive=True)", f"np.sum({x}, {axis})"]
    forms += [f"{x} - {x}[{at}-1:]", f"np.diff({x}, axis={axis})", f"np.flip({x}, {axis})"]
    forms += [f"np.concatenate([{x}, np.max({x}, {kept})], {axis})", f"{x}[{at}1::2]"]
    forms += [f"np.roll({x}, 3, {axis})", f"np.argmax({x}, {kept}) + {x}"]
    return draw(st.sampled_from(forms))


def with_extent(draw, case, x, value):
    """A number that is worked out from an extent, as a value, a position, a count or a shape."""
    axis, source = _axis(draw, value), draw(st.sampled_from(list(case.inputs)))
    n = draw(st.sampled_from([f"{x}.shape[{axis}]", f"{source}.shape[-1]", f"{source}.size"]))
    c = draw(st.sampled_from([1, 2, 3, 5, 8, 33, 200]))
    numbers = "{n};{n};-{n};{n} + {c};{n} - {c};{c} - {n};{n} * {c};{n} // {c};{n} % {c};{c} % {n}"
    numbers += ";{n} ** 2;2 ** ({n} % 9);abs({n} - {c});{c} // ({n} - 3);{n} > {c};{n} + {n} + 1"
    m = f"({draw(st.sampled_from(numbers.split(';'))).format(n=n, c=c)})"
    at = ":, " * axis
    forms = [f"{x} + {m}", f"{m} - {x}", f"{x} * {m}", f"{x} < {m}", f"{x} == {m}", f"{x} // {m}"]
    forms += [f"np.clip({x}, 0, {m})", f"np.clip({x}, {m}, None)", f"np.minimum({x}, {m})"]
    forms += [f"np.where({x} > 1, {x}, {m})", f"np.full_like({x}, {m})", f"({x} > 0) ** {m}"]
    forms += [f"np.pad({x}, 1, constant_values={m})", f"np.max({x}, {axis}, initial={m})"]
    if ">" not in m:  # A bool is no position.
        forms += [f"np.roll({x}, {m}, {axis})", f"np.roll({x}, {m})", f"{x}[{at}{m}]"]
        forms += [f"{x}[{at}{m}:]", f"{x}[{at}:{m}]", f"{x}[{at}{m}::-1]"]
        forms += [f"np.repeat({x}, {m} % 3, {axis})", f"np.pad({x}, ({m} % 4, 0))"]
        like = f"like={x}[None]"  # NumPy refuses a scalar there.
        forms += [f"np.arange({c}, {m} % 999, {like})", f"np.ones({m} % 99 - {c}, {like})"]
    return draw(st.sampled_from(forms))


@st.composite
def programs(draw, steps=(pointwise, view, view, scan, reduction), whole=True, shapes=None, most=6):
    case = Case(whole, axis=draw(st.sampled_from([-1, -1, 1, 0])))
    shapes = st.lists(EXTENTS, min_size=1, max_size=4) if shapes is None else shapes
    shape = list(draw(shapes))
    while len(shape) > 1 and math.prod(shape) > MAX_SIZE:
        shape.pop(0)
    last = case.add_input(shape, draw(st.sampled_from(DTYPES)))
    for _ in range(draw(st.integers(1, most))):
        x = draw(st.just(last) | st.just(last) | st.sampled_from(list(case.values)))
        last = case.add(draw(st.sampled_from(steps))(draw, case, x, case.values[x])) or last
    case.results = [last, *draw(st.lists(st.sampled_from(list(case.values)), max_size=1))]
    return case


@st.composite
def any_programs(draw, whole=True):
    case = draw(programs(whole=whole))
    if draw(st.integers(0, 7)) == 7:
        case.options["fuse"] = False
    return case


def rows(whole=True):
    lengths = st.sampled_from([1, 3, 13, 64, 77, 300, 1001, 4096])
    shapes = st.tuples(EXTENTS, lengths) | st.tuples(EXTENTS, lengths, EXTENTS)
    steps = (along_lines, along_lines, along_lines, pointwise, with_operator)
    return programs(steps, whole, shapes)


def gathers():
    return programs((gather, gather, pointwise, view, scan, reduction, along_lines), most=4)


@st.composite
def scans(draw, whole=True):
    """One long scan by a given strategy, with some work before and after it."""
    lengths = st.sampled_from([1, 33, 257, 1000, 1024, 2051, 4100, 9001]) | st.integers(1, 3000)
    sides = st.sampled_from([(), (), (2,), (3,), (4,), (8,), (37,), (64,)])
    before, length = draw(sides), draw(lengths)
    after = draw(sides | st.sampled_from([(131,), (200,), (334,)]))
    length = min(length, MAX_SIZE // math.prod(before + after))
    case = Case(whole, options={"scan": draw(st.sampled_from(STRATEGIES))})
    last = case.add_input((*before, length, *after), draw(st.sampled_from(DTYPES)))
    combining = draw(st.sampled_from([scan, scan, *[with_operator] * whole]))
    for step in [*draw(st.lists(st.sampled_from([pointwise, view]), max_size=2)), combining]:
        last = case.add(step(draw, case, last, case.values[last])) or last
    if draw(st.booleans()):
        last = case.add(pointwise(draw, case, last, case.values[last])) or last
    case.results = [last]
    case.options |= draw(st.sampled_from([{}, {}, {"tile": 256}, {"tile": 1024}]))
    return case


@st.composite
def scheduled_programs(draw):
    """Views and pointwise work, under a schedule that is legal by construction."""
    case = draw(programs(steps=(pointwise, view, view), most=4))
    case.results = case.results[:1]
    loops, calls = list(case.values[case.results[0]].shape), []
    for _ in range(draw(st.integers(0, 4)) if loops else 0):
        axis, move = draw(st.integers(0, len(loops) - 1)), draw(st.sampled_from("ssmr"))
        if move == "s":
            factor = draw(st.sampled_from([2, 3, 4, 7, 8, 32]))
            loops[axis : axis + 1] = [-(-loops[axis] // factor), factor]
            calls.append(f"split({axis}, {factor})")
        elif move == "m" and len(loops) > 1:
            other = draw(st.sampled_from([a for a in range(len(loops)) if a != axis]))
            loops[min(axis, other)] = loops[axis] * loops[other]
            del loops[max(axis, other)]
            calls.append(f"merge({axis}, {other})")
        else:
            order = draw(st.permutations(range(len(loops))))
            loops = [loops[position] for position in order]
            calls.append(f"reorder({', '.join(map(str, order))})")
    threads = serial = 1
    for axis, extent in enumerate(loops):
        kinds = ["block", *["thread"] * 2 * (0 < threads * extent <= 256)]
        if 0 < serial * extent <= 16:
            kinds += [
                "serial",
                "unroll",
                *["vector"] * (axis == len(loops) - 1 and extent in (2, 4)),
            ]
        kind = draw(st.sampled_from(kinds))
        threads *= extent if kind == "thread" else 1
        serial *= extent if kind not in ("thread", "block") else 1
        calls += [f"parallelize({axis}, {kind!r})"] * (kind != "serial")
    case.schedule = "lambda t: " + ".".join(["t", *calls])
    return case


@st.composite
def symbolic_programs(draw, cases=None):
    """Axes of equal length get one name. They are not 1, which would broadcast."""
    case = draw(programs(most=4) | scans() if cases is None else cases)
    case.options.pop("tile", None)
    lengths = sorted({n for shape, _ in case.inputs.values() for n in shape} - {1})
    case.symbolic = frozenset(
        draw(st.sets(st.sampled_from(lengths), min_size=1)) if lengths else ()
    )
    return case


def extents_as_values():
    steps = (with_extent, with_extent, with_extent, pointwise, view, scan, reduction)
    shapes = st.lists(EXTENTS | st.just(300), min_size=1, max_size=2)
    return symbolic_programs(programs(steps, shapes=shapes, most=4))


@st.composite
def products(draw):
    """A matrix product of ragged sides, and what may follow it in one kernel."""
    m, k, n = (draw(st.sampled_from([2, 3, 7, 16, 33, 50])) for _ in range(3))
    case, batch = Case(True, axis=-1), draw(st.sampled_from([(), (), (3,)]))
    dtype = draw(st.sampled_from(["float32", "int32"]))
    a, b = case.add_input((*batch, m, k), dtype), case.add_input((n, k), dtype)
    right = draw(st.sampled_from([f"{b}.T", f"({b}.T + 1)", f"{b}.reshape({k}, {n})"]))
    last = case.add(f"{a} @ {right}")
    for step in draw(st.lists(st.sampled_from([along_lines, along_lines, pointwise]), max_size=3)):
        last = case.add(step(draw, case, last, case.values[last])) or last
    case.results = [last, *draw(st.lists(st.sampled_from(list(case.values)), max_size=1))]
    return case
