"""Kernels that lean on what Python means: order of evaluation, names, slices, loops and `math`.

Each name keeps one type, since a local that changes type has the widest of them throughout.
"""

import random
import textwrap
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

DTYPES = ("int32", "uint8", "int64", "float32", "float64")
HEAD = """import math
import numpy as np

twice = lambda v: v + v

def bump(a, i, v):
    old = a[i]
    a[i] = old + v
    return old

def overwrite(a, v):
    a[0] = v
    return a[1]

def later(a, pair):
    a[0] += 1
    return pair[0] - pair[1]

def pick(c, a, b):
    if c:
        return a
    a = a + b
    return a

def count(a, n):
    total = 0
    for i in range(n):
        a[i] += 1
        total += i
    return total
"""
INEXACT = (
    *(f"math.{name}({{small}})" for name in ("sin", "cos", "exp", "atan", "tanh", "asinh", "fabs")),
    *(f"math.{name}({{positive}})" for name in ("sqrt", "log", "log2", "log1p", "cbrt")),
    *(f"math.{name}({{small}}, {{positive}})" for name in ("atan2", "hypot", "copysign", "fmod")),
    *(f"math.{name}(float({{small}}) / 2)" for name in ("floor", "ceil", "trunc")),
    "math.pow({positive}, {small})",
    "math.log({positive}, 3)",
    "2 ** -({index} % 5)",
    "pow({index} % 5 + 1, -2)",
    "{index} / 4",
)


class Array(NamedTuple):
    name: str
    dtype: str
    shape: tuple
    root: str
    """The buffer that it is a slice of."""


class Case(NamedTuple):
    source: str
    arrays: list
    """Its arguments. Only the last holds results that are not exact."""


def python_kernel(seed):
    writer = _Writer(random.Random(seed))
    given, rng = list(writer.arrays), np.random.default_rng(seed)
    arrays = [rng.integers(-4, 9, array.shape).astype(array.dtype) for array in given]
    body = textwrap.indent("\n".join(writer.program()), " " * 8)
    names = ", ".join(array.name for array in given)
    grid = f"for block in T.grid(1, threads={writer.threads}):"
    source = f"{HEAD}\n@T.kernel\ndef kernel({names}, rough):\n    {grid}\n{body}\n"
    return Case(source, [*arrays, np.zeros(4, "float32")])


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.depth, self.count = rng, [], 0, 0
        # Tile operations need threads that agree on every value, as atomics and locals do not.
        self.uses_tiles = rng.random() < 0.5
        self.threads = rng.choice([1, 4]) if self.uses_tiles else 1
        self.dtypes = ["int32", rng.choice(DTYPES[1:])]
        shapes = {"x": (8,), "m": (4, 6)}
        self.arrays = [
            Array(f"{name}{n}", dtype, shape, f"{name}{n}")
            for n, dtype in enumerate(self.dtypes)
            for name, shape in shapes.items()
        ]
        self.kinds = ["index", *self.dtypes]
        self.readable, self.assignable = [("block", "index")], []

    def program(self):
        for kind in ("index", *self.kinds):
            self.declare(kind)
        self.statements(self.rng.randint(4, 8))
        for position, (name, kind) in enumerate(self.assignable[:8]):
            self.emit(f"x{int(kind not in ('index', 'int32'))}[{position}] += {name}")
        return self.lines

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def fresh(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def one_of(self, *makers):
        return self.rng.choice(makers)()

    @contextmanager
    def block(self, head, *indices):
        self.emit(head)
        outer = self.readable, self.assignable, self.arrays
        self.readable, self.assignable, self.arrays = map(list, outer)
        self.readable += [(index, "index") for index in indices]
        self.depth += 1
        yield
        self.depth -= 1
        self.readable, self.assignable, self.arrays = outer

    # Expressions

    def name(self, kind, names=None):
        found = [name for name, its in names or self.readable if its == kind]
        return self.rng.choice(found) if found else self.constant(kind)

    def constant(self, kind):
        return f"{'' if kind == 'index' else f'T.{kind}'}({self.rng.randint(0, 5)})"

    def array(self, kind, rank=None):
        fits = [a for a in self.arrays if a.dtype == kind and rank in (None, len(a.shape))]
        return self.rng.choice(fits)

    def below(self, extent, depth):
        if self.rng.random() < 0.5:
            return str(self.rng.randint(-1, min(extent - 1, 1)))
        return f"{self.value('index', depth)} % {extent}"

    def element(self, kind, depth, array=None):
        array = array or self.array(kind)
        joint = self.rng.choice([", ", "]["])
        return f"{array.name}[{joint.join(self.below(n, depth - 1) for n in array.shape)}]"

    def condition(self, depth):
        kind, order = self.rng.choice(self.kinds), ["<", "<=", "==", "!=", ">"]

        def compared(count):
            rest = (f" {self.rng.choice(order)} {self.value(kind, depth)}" for _ in range(count))
            return f"({self.value(kind, depth)}{''.join(rest)})"

        return self.one_of(
            lambda: compared(1),
            lambda: compared(2),
            lambda: f"({compared(1)} {self.rng.choice(['and', 'or', 'and not'])} {compared(1)})",
            lambda: self.value(kind, depth),
        )

    def value(self, kind, depth):
        if depth <= 0 or self.rng.random() < 0.15:
            reads = kind != "index" and self.rng.random() < 0.5
            return self.element(kind, 0) if reads else self.name(kind)

        def v(of=kind):
            return self.value(of, depth - 1)

        choice = self.rng.choice
        makers = [
            lambda: f"({v()} {choice('+-')} {v()})",
            lambda: f"({v()} {choice('+-')} {v()})",
            lambda: f"({v()} {choice(['*', '//', '%'])} {choice([2, 3])})",
            lambda: f"({v()} if {self.condition(depth - 1)} else {v()})",
            lambda: f"({v()} {choice(['and', 'or'])} {v()})",
            lambda: f"{choice(['min', 'max'])}({v()}, {v()})",
            lambda: f"{choice(['abs', 'twice'])}({v()})",
            lambda: f"pick({self.condition(depth - 1)}, b={v()}, a={v()})",
            lambda: f"T.where({self.condition(depth - 1)}, {v()}, {v()})",
            lambda: f"({v()}, {v()})[{choice([0, 1])}]",
        ]
        if kind == "index":
            makers += [lambda: f"int({v(choice(self.dtypes))} % 7)"] * 4
            makers += [
                lambda: f"({v()} {choice(['//', '%'])} {choice([-3, -2])})",
                lambda: f"({v()} % 3) ** 2",
                lambda: f"count({self.array(choice(self.dtypes), 1).name}, {v()} % 3)",
            ]
        else:
            makers += self.with_memory(kind, depth, v)
        return self.one_of(*makers)

    def with_memory(self, kind, depth, v):
        choice, line = self.rng.choice, self.array(kind, 1).name
        makers = [
            lambda: self.element(kind, depth),
            lambda: self.element(kind, depth),
            lambda: f"({v()} + {v('index')} % 7)",
            lambda: f"T.{kind}({v(choice(self.kinds))} % 9)",
            lambda: f"np.{choice(['add', 'minimum'])}({v()}, {v()})",
            lambda: f"bump({line}, {v('index')} % 2, {v()})",
            lambda: f"overwrite({line}, {v()})",
            lambda: f"later({line}, ({v()}, {v()}))",
        ]
        if self.uses_tiles:
            makers.append(lambda: f"T.{kind}(T.{choice(['sum', 'max'])}({self.array(kind).name}))")
        elif kind == "int32":
            op = choice(["add", "max", "exchange"])
            makers += [lambda: f"T.atomic_{op}({self.element(kind, depth)}, {v()})"] * 4
        return makers

    def bounded(self, kind):
        """Loops would soon take an index past 32 bits, and a float past its exact digits."""
        value = self.value(kind, self.rng.randint(1, 2))
        return value if "int" in kind else f"{value} % 32"

    # Statements

    def statements(self, count):
        simple = [self.assign] * 3 + [self.augment] * 2 + [self.name_slice] * 2
        simple += [self.declare, self.unpack, self.name_tuple, self.inexact]
        simple += [self.whole, self.tile] if self.uses_tiles else [self.local]
        compound = [self.branch, self.loop, self.loop, self.unrolled, self.repeat]
        for _ in range(count):
            self.one_of(*simple, *(compound if self.depth < 2 else []))

    def declare(self, kind=None):
        kind, name = kind or self.rng.choice(self.kinds), self.fresh("v")
        self.emit(f"{name} = {self.rng.choice([self.constant, self.bounded])(kind)}")
        self.readable.append((name, kind))
        self.assignable.append((name, kind))

    def target(self, kind):
        is_name = kind == "index" or self.rng.random() < 0.4
        return self.name(kind, self.assignable) if is_name else self.element(kind, 2)

    def assign(self):
        kind = self.rng.choice(self.kinds)
        targets = [self.target(kind) for _ in range(self.rng.choice([1, 1, 2, 3]))]
        self.emit(f"{' = '.join(targets)} = {self.bounded(kind)}")

    def augment(self):
        kind = self.rng.choice(self.kinds)
        self.emit(f"{self.target(kind)} {self.rng.choice('+-')}= {self.bounded(kind)}")

    def unpack(self):
        kinds = self.rng.choices(self.kinds, k=3)
        form = self.rng.choice(["{}, {}, {}", "{}, ({}, {})"])
        self.emit(
            f"{form.format(*map(self.target, kinds))} = {form.format(*map(self.bounded, kinds))}"
        )

    def name_tuple(self):
        (a, b), name = self.rng.choices(self.kinds, k=2), self.fresh("pair")
        self.emit(f"{name} = {self.value(a, 1)}, ({self.value(b, 1)},)")
        self.readable += [(f"{name}[0]", a), (f"{name}[1][0]", b)]

    def name_slice(self):
        whole, name = self.array(self.rng.choice(self.dtypes)), self.fresh("part")
        first, *rest = whole.shape
        start = f"{self.name('index')} % {first - 1}"
        keys = {f"{start} : {start} + 2": (2, *rest)}
        if rest:
            keys[self.below(first, 1)] = tuple(rest)
            keys[f":, {self.below(rest[0], 1)}"] = (first,)
        key = self.rng.choice(list(keys))
        self.emit(f"{name} = {whole.name}[{key}]")
        self.arrays += [Array(name, whole.dtype, keys[key], whole.root)] * 2

    def inexact(self):
        kind = self.rng.choice(["index", "float32" if "float32" in self.kinds else "index"])
        small, positive = f"({self.value(kind, 1)} % 5 - 2)", f"({self.value(kind, 1)} % 4 + 1)"
        call = self.rng.choice(INEXACT)
        call = call.format(small=small, positive=positive, index=self.value("index", 1))
        self.emit(f"rough[{self.below(4, 1)}] = {call}")

    def whole(self):
        kind = self.rng.choice(self.dtypes)
        target, source = self.array(kind, 1), self.array(kind, 1)
        if source.root == target.root:
            self.emit(f"{target.name}[:2] = {self.bounded(kind)}")
        else:
            self.emit(f"T.copy({source.name}[:2], {target.name}[-2:])")

    def tile(self):
        source, name = self.array(self.rng.choice(self.dtypes)), self.fresh("tile")
        space = self.rng.choice(["shared", "fragment"])
        self.emit(f"{name} = T.{space}({source.shape}, '{source.dtype}')")
        indices = [self.fresh("i") for _ in source.shape]
        at, extra = ", ".join(indices), self.name(source.dtype)
        with self.block(f"for {at} in T.forall{source.shape}:"):
            self.emit(f"{name}[{at}] = {source.name}[{at}] + {extra} + {indices[0]}")
        if self.rng.random() < 0.5:
            self.emit(f"T.cumsum({name}, axis={self.rng.randrange(len(indices))})")
        if space == "shared":
            self.arrays += [Array(name, source.dtype, source.shape, name)] * 2
        else:
            self.emit(f"T.copy({name}, {source.name})")

    def local(self):
        name = self.fresh("own")
        self.emit(f"{name} = T.local(2, '{self.dtypes[1]}')")
        self.emit(f"{name}[0] = {name}[1] = {self.bounded(self.dtypes[1])}")
        self.arrays += [Array(name, self.dtypes[1], (2,), name)] * 2

    def branch(self):
        for head in (f"if {self.condition(1)}:", "else:")[: self.rng.randint(1, 2)]:
            with self.block(head):
                self.statements(self.rng.randint(1, 2))

    def loop(self):
        start, stop = (f"{self.value('index', 1)} % 5" for _ in range(2))
        step = self.rng.choice(["-1", "2", f"{self.value('index', 1)} % 2 * 3 - 2"])
        over = self.rng.choice(
            ["range(3)", "T.unroll(2)", *[f"range({start}, {stop}, {step})"] * 3]
        )
        index, form = self.fresh("i"), self.rng.choice(["{}", "{}", "reversed({})"])
        with self.block(f"for {index} in {form.format(over)}:", index):
            self.statements(self.rng.randint(1, 3))

    def unrolled(self):
        kind, index, item = self.rng.choice(self.kinds), self.fresh("i"), self.fresh("item")
        form = self.rng.choice(["enumerate({})", "zip(range(2, 9), reversed({}))"])
        over = form.format(f"({self.value(kind, 1)}, {self.value(kind, 1)})")
        with self.block(f"for {index}, {item} in {over}:", index):
            self.readable.append((item, kind))
            self.statements(self.rng.randint(1, 2))

    def repeat(self):
        trips = self.fresh("trips")
        self.emit(f"{trips} = 0")
        with self.block(f"while {trips} < 3 and {self.condition(1)}:", trips):
            self.statements(self.rng.randint(1, 2))
            self.emit(f"{trips} += 1")
