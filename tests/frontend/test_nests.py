"""Arguments that are dicts, lists and tuples of arrays."""

import copy
from collections import namedtuple

import numpy as np
import pytest
from helpers import assert_clean, assert_same, everywhere, floats, needs_webgpu

import kernel_lab as kl

Layer = namedtuple("Layer", "w b")


def network(x, layers, config):
    for layer in layers:
        x = np.tanh(x @ layer["w"] + layer["b"]) * config["scale"]
    return x.sum(config["axis"])


def example():
    layers = [{"w": floats(6, 9), "b": floats(9)}, {"w": floats(9, 3), "b": floats(3)}]
    return floats(5, 6), layers, {"scale": 0.5, "axis": 1, "name": "two layers"}


@everywhere
def test_leaves_are_arguments_and_not_constants(target, on):
    prog = kl.compile(network, *example(), target=target)
    x, layers, config = example()
    config["scale"] = 2.0
    layers[0] = dict(reversed(layers[0].items()))
    assert_same(prog.run(x, layers, config=config, on=on), network(x, layers, config))


def test_every_way_to_look_takes_them():
    prog = kl.compile(network, *(args := example()), target="cuda")
    assert "layers_1_w" in prog.source
    assert_clean(prog, *args)
    assert prog.check().ok and prog.check(*args, expected=network).ok
    assert prog.profile(*args).launches == len(prog.launches(*args))
    assert prog.trace(*args).names
    assert_same(prog.stages[0].run(*args), network(*args))


def test_tuples_keep_their_type_and_specs_stand_for_leaves():
    specs = Layer(kl.spec(("n", 4), "float32"), kl.spec((4,), "float32"))
    prog = kl.compile(lambda layer: layer.w + layer.b, specs, target="cuda")
    layer = Layer(floats(7, 4), floats(4))
    assert_same(prog.run(layer, on="sim"), layer.w + layer.b)


def test_a_list_of_numbers_is_an_array_and_a_list_of_arrays_is_not():
    assert kl.compile(lambda x: x * 2, [1.0, 2.0]).run([3.0, 4.0], on="sim").tolist() == [6, 8]
    parts = [floats(3), floats(5)]
    assert_same(kl.compile(np.concatenate, parts).run(parts, on="sim"), np.concatenate(parts))


def test_a_list_of_like_arrays_may_still_be_used_as_one_array():
    rows = [floats(4), floats(4)]
    for fn in (lambda x: x.cumsum(1), lambda x: x / 2, lambda x: x[:, 1] + x.shape[0], np.cumsum):
        prog, want = kl.compile(fn, rows), fn(np.array(rows))
        assert_same([prog.run(x, on="sim") for x in (rows, np.array(rows))], [want, want])


def descend(params, grads, rate):
    for name in params:
        params[name] -= rate * grads[name]


def test_arrays_in_a_dict_are_updated_in_place():
    params, grads = ({"w": floats(4, 3), "b": floats(3)} for _ in range(2))
    descend(want := copy.deepcopy(params), grads, 0.1)
    kl.jit(descend, target="cuda")(params, grads, 0.1)
    assert_same([*params.values()], [*want.values()])


def test_jit_compiles_for_each_outline():
    total = kl.jit(lambda parts: sum(parts.values()), target="cuda")
    a, b = floats(2, 4)
    assert_same([total({"a": a}), total({"a": a, "b": b})], [a, a + b])
    assert total.program({"a": b}) is total.program({"a": a})


@needs_webgpu
def test_compare_leaves_them_as_they_were():
    params, grads = ({"w": floats(4, 3), "b": floats(3)} for _ in range(2))
    before = copy.deepcopy(params)
    results = kl.compare(descend, params, grads, 0.1, target="webgpu")
    assert {row.status for row in results.rows} == {"ok"}
    assert "dict of 2 arrays" in results.rows[0].arguments
    assert_same([*params.values()], [*before.values()], exact=True)


@pytest.mark.parametrize(
    "layers, words",
    [
        (lambda layers: layers[:1], "2 items"),
        (lambda layers: [layers[0], {"w": layers[1]["w"]}], r"layers\[1\] must have the keys"),
        (lambda layers: [layers[0], layers[1]["w"]], "must be a dict"),
        (lambda layers: [layers[0], {**layers[1], "b": floats(4)}], r"layers\[1\].b"),
    ],
)
def test_another_outline_is_refused(layers, words):
    x, good, config = example()
    with pytest.raises(kl.Error, match=words):
        kl.compile(network, x, good, config).run(x, layers(good), config, on="sim")


def test_a_replaced_entry_is_refused_because_the_caller_would_not_see_it():
    def replace(params):
        params["w"] = params["w"] * 2
        return params

    with pytest.raises(kl.Error, match="return a new dict"):
        kl.compile(replace, {"w": floats(3)})
