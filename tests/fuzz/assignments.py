"""Random programs that write into their arguments and temporaries, through views that alias."""

import numpy as np
from fuzz.programs import Case, index, pointwise, reduction, scan, view
from helpers import NAMES
from hypothesis import strategies as st

SHAPES = st.lists(st.sampled_from([4, 2, 3, 1, 6, 8, 33]), min_size=1, max_size=3)
LAYOUTS = ["x", "x", "np.asfortranarray(x)", "np.flip(np.flip(x).copy())", "x.repeat(2, 0)[::2]"]
SPECIALS = [(), (), (np.nan,), (np.inf, -np.inf, np.nan), (np.inf,)]


def _key(draw, value):
    return ", ".join(index(draw, n) for n in value.shape) or "..."


def alias(draw, case, x, value):
    forms = [f"{x}[{_key(draw, value)}]"] * 3 + [f"{x}.T", f"{x}.reshape(-1)", f"np.flip({x})"]
    forms += [f"np.asarray({x})", f"{x}.copy()", f"np.zeros({x}.shape, {x}.dtype)"]
    forms += [f"np.ascontiguousarray({x})", f"np.asfortranarray({x})", f"{x}.ravel()"]
    forms += [f"{x}.astype({x}.dtype, copy=False)", f"np.einsum('i...->...i', {x})"]
    if value.ndim and value.size:
        row = f"np.count_nonzero({x} > 0) % {len(value)}"
        forms += [f"{x}[{row}]", f"{x}[{row}, ...]", f"{x}.T[..., {row}]"]
    return draw(st.sampled_from(forms))


def _statement(draw, case, x, value):
    """The right side may overlap the left. Index arrays may name an element twice."""
    part, n = f"{x}[{_key(draw, value)}]", len(value) if value.ndim else 1
    alike = [name for name, other in case.values.items() if other.shape == value.shape]
    y, sign = draw(st.sampled_from(alike)), draw(st.sampled_from(["=", "=", "+=", "-="]))
    rows = draw(st.lists(st.integers(-n, max(n - 1, 0)), min_size=1, max_size=4))
    picked = f"abs(np.nan_to_num({y}.ravel()[:5], posinf=1, neginf=2)).astype('int32') % {n}"
    forms = [f"{part} {sign} {part.replace(x, y, 1)} * 2", f"{part} {sign} np.flip({part})"]
    forms += [f"{part} {sign} 3", f"{part} {sign} {y}.max()", f"{x}[1:] {sign} {y}[:-1]"]
    forms += [f"{x}[{y} > 0] {sign} 1", f"{x}[{y} < 1] {sign} {y}[{y} < 1]", f"{x}.fill(2)"]
    forms += [f"{x}[{rows}] {sign} {y}[{rows[::-1]}]", f"{x}[{picked}] {sign} {y}[0]"]
    forms += [f"np.add.at({x}, {picked}, {y}[-1])", f"np.copyto({x}, np.flip({y}), where={y} > 1)"]
    forms += [f"np.subtract({y}, 1, out={x}, where={x} > 0)", f"np.cumsum({y}, 0, out={x})"]
    forms += [f"{x}.flat = 3", f"{x}[({y} > 0).sum() % {n}][...] {sign} 2"]
    return draw(st.sampled_from(forms))


def into_another_dtype(draw, case, x, value):
    """The dtype of `out=` may change the dtype of the work: 100 + 100 is -56 in int8."""
    wide = draw(st.sampled_from(["int32", "float32"]))
    narrow, out = f"(({x} > 0) * np.int8(100))", f"out=np.zeros({x}.shape, '{wide}')"
    forms = [f"np.add({narrow}, {narrow}, {out})", f"np.cumsum({narrow}, 0, {out})"]
    forms += [f"np.sum({narrow}, 0, out=np.zeros({x}.shape[1:], '{wide}'))"]
    return draw(st.sampled_from(forms))


def _perform(case, statement):
    """Add it, unless NumPy refuses it."""
    try:
        with np.errstate(all="ignore"):
            exec(statement, NAMES | case.values)
    except (TypeError, ValueError, IndexError, AttributeError):
        return
    case.lines.append(statement)


@st.composite
def updates(draw, is_finite=False):
    specials = () if is_finite else draw(st.sampled_from(SPECIALS))
    case = Case(True, layout=draw(st.sampled_from(LAYOUTS)), specials=specials)
    case.add_input(draw(SHAPES), draw(st.sampled_from(["float32", "int32"])))
    steps = st.sampled_from([alias, alias, view, pointwise, scan, reduction, into_another_dtype])
    for _ in range(draw(st.integers(2, 8))):
        x = draw(st.sampled_from(list(case.values)[::-1]))
        value = case.values[x]
        if not draw(st.booleans()):
            case.add(draw(steps)(draw, case, x, value))
        elif value.ndim and value.size and value.dtype in (np.float32, np.int32, np.int64):
            _perform(case, _statement(draw, case, x, value))
    case.results = draw(st.lists(st.sampled_from(list(case.values)), min_size=1, max_size=3))
    return case
