"""`cr.edit`: inputs and outputs, and real numbers beside quantized values."""

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite import DType
from circle_rewrite.formats import to_bytes
from tests.support import GraphBuilder, copy, every_integer, kinds, model_of, run, signed
from tests.support.int8 import Q, int8_input, layer, random_int8

X, WEIGHTS = signed(2, 4), signed(3, 4)


@pytest.fixture
def model():
    def compute(g, x, y):
        return g.FullyConnected(g.Exp(x), WEIGHTS, np.zeros(3)), g.Add(x, y)

    return copy(model_of(compute, [2, 4], [2, 4]))


def names(model):
    """As they are in the file, where the signature has to agree with the graph."""
    model = copy(model)
    (signature,), graph = model.signatures, model.main
    assert set(signature.inputs.values()) == set(graph.inputs)
    assert set(signature.outputs.values()) == set(graph.outputs)
    assert all(key == v.name for key, v in (signature.inputs | signature.outputs).items())
    return [value.name for value in (*graph.inputs, *graph.outputs)]


def test_an_output_is_replaced_by_its_arg_max(model):
    before, scores = names(model), model.main.outputs[0]
    with cr.edit(model) as b:
        b.replace_output(scores, b.ArgMax(scores, 1))
    assert names(model) == before and len({v.name for v in model.main.values()}) == 9
    np.testing.assert_array_equal(run(model, X, X)[0], (np.exp(X) @ WEIGHTS.T).argmax(1))


def test_outputs_are_added_and_dropped(model):
    exp, _, add = model.main
    with cr.edit(model) as b:
        b.add_output(exp.output, "features")
        b.add_output(b.Neg(exp.output))
        b.add_output(exp.output, "again")
        b.drop_output(add.output)
        b.drop_input(add.y)
    assert names(model) == ["input_0", "output_0", "features", "output_3", "again"]
    assert "ADD" not in kinds(model)
    np.testing.assert_allclose(run(model, X)[1:], [np.exp(X), -np.exp(X), np.exp(X)], 1e-6)


def test_inputs_are_added_replaced_and_fixed(model):
    x, y = model.main.inputs
    with cr.edit(model) as b:
        raw = b.replace_input(x, [8], DType.UINT8, Q(0.01))
        b.replace(x, b.Mul(b.Reshape(b.Dequantize(raw), [2, 4]), b.add_input([4], name="gain")))
        b.replace(y, X)
        b.drop_input(y)
    assert names(model) == ["input_0", "gain", "output_0", "output_1"]
    raw, gain = np.arange(8, dtype=np.uint8), signed(4)
    np.testing.assert_allclose(run(model, raw, gain)[1], raw.reshape(2, 4) * 0.01 * gain + X, 1e-5)


def test_a_new_output_also_replaces_a_tensor(model):
    exp = next(iter(model.main))
    with cr.edit(model) as b:
        b.replace(exp.output, new := b.Abs(exp.x))
        b.add_output(new, "size")
    scores, _, size = run(model, X, X)
    np.testing.assert_allclose(scores, abs(X) @ WEIGHTS.T, 1e-5)
    np.testing.assert_array_equal(size, abs(X))
    assert names(model)[-1] == "size"


@pytest.mark.parametrize(
    ("change", "because"),
    [
        (lambda b, g: b.drop_input(g.inputs[0]), "still needed"),
        (lambda b, g: b.replace_input(g.inputs[0], [3]), "still needed"),
        (lambda b, g: [b.drop_output(each) for each in g.outputs], "no output would be left"),
        (lambda b, g: b.drop_output(g.inputs[0]), "is no output"),
        (lambda b, g: [b.drop_output(g.outputs[0]) for _ in "12"], "already"),
        (lambda b, g: b.add_output(g.inputs[0], "output_0"), "two tensors"),
        (lambda b, g: b.add_output(model_of(lambda g, x: g.Neg(x), [1]).main.inputs[0]), "another"),
        (lambda b, g: b.add_output(3), "not a int"),
        (lambda b, g: b.add_input([-2]), "cannot have the shape"),
    ],
)
def test_a_wrong_change_leaves_the_model(model, change, because):
    before = to_bytes(model)
    with pytest.raises(cr.UsageError, match=because), cr.edit(model) as b:
        change(b, model.main)
    assert to_bytes(model) == before


def test_a_subgraph_keeps_its_interface(model):
    model.set_graphs([model.main, inner := model_of(lambda g, x: g.Neg(x), [1]).main])
    with pytest.raises(cr.UsageError, match="callers"), cr.edit(model, inner) as b:
        b.add_input([1])


def test_an_integer_head_shrinks_with_its_bits():
    g = GraphBuilder()
    original = g.model(layer(g, "FullyConnected", int8_input(g, [5, 8]), (6, 8), per_channel=False))
    model, x = copy(original), random_int8(5, 8)
    (dense,) = model.main
    weights, bias = (v.quantization.dequantize(v.array)[[4, 1]] for v in dense.inputs[1:])
    with cr.edit(model) as b:
        b.replace_output(dense.output, b.FullyConnected(dense.x, weights, bias))
        b.add_output(b.Gather(dense.output, [4, 1], axis=1))
    small, gathered = run(model, x)
    np.testing.assert_array_equal(gathered, run(original, x)[0][:, [4, 1]])
    np.testing.assert_allclose(small, gathered, atol=1)


STEPS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "SquaredDifference": lambda x, y: (x - y) ** 2,
    "Greater": np.greater,
    "LessEqual": np.less_equal,
}


@pytest.mark.parametrize("seed", range(54))
def test_a_random_real_number_beside_a_quantized_value(seed):
    rng, (name, function) = np.random.default_rng(seed), list(STEPS.items())[seed % len(STEPS)]
    dtype = (DType.INT8, DType.UINT8, DType.INT16)[seed // len(STEPS) % 3]
    stored = every_integer(dtype)[:: 256 if dtype is DType.INT16 else 1].reshape(64, 4)
    zero_point = 0 if dtype is DType.INT16 else int(rng.choice(stored.ravel()))
    scale = np.float32(rng.uniform(1, 8) / 2**dtype.bits)
    model = copy(model_of(lambda g, x: g.Reshape(x, [64, 4]), ([256], dtype, Q(scale, zero_point))))
    number = rng.choice([-1, 1]) * rng.uniform(1, 2, [4][: rng.integers(2)]) * rng.choice([0.3, 9])
    order = -1 if name != "Div" and rng.integers(2) else 1
    with cr.edit(model) as b:
        (y,) = model.main.outputs
        b.replace_output(y, getattr(b, name)(*(y, number.tolist())[::order]))
    wanted = function(*((stored.astype(float) - zero_point) * scale, number)[::order])
    (got,), scales = run(model, stored.ravel()), model.main.outputs[0].quantization
    got = (got.astype(float) - scales.zero_point) * scales.scale if scales else got
    reach = max(np.abs(wanted).max(), 2**dtype.bits * scale if name[:2] in "MaMi" else 0)
    np.testing.assert_allclose(got, wanted, atol=0 if got.dtype == bool else reach / 80)
    assert scales or name not in ("Add", "Sub", "Mul", "Div")


def test_a_replacement_comes_back_to_the_former_scale():
    g = GraphBuilder()
    original = g.model(layer(g, "FullyConnected", int8_input(g, [5, 8]), (6, 8)))
    model, x = copy(original), random_int8(5, 8)
    (data,) = model.main.inputs
    with cr.edit(model) as b:
        b.replace(data, b.Reshape(b.Mul(b.Sub(data, 1), 0.5), [5, 8]))
    halved = np.int8(np.rint(((x + 3.0) * 0.05 - 1) * 0.5 / 0.05) - 3)
    np.testing.assert_allclose(run(model, x)[0], run(original, halved)[0], atol=2)
    assert "DEQUANTIZE" not in kinds(model)


def test_what_has_no_integer_kernel_goes_through_floats():
    model = copy(model_of(lambda g, x: g.Reshape(x, [2, 4]), ([8], DType.INT8, Q(0.01))))
    (y,), x = model.main.outputs, random_int8(8)
    with cr.edit(model) as b:
        b.replace(y, b.Mul(b.Sub(b.Pow(y, 2), y), 0.3))
    wanted = ((x * 0.01) ** 2 - x * 0.01) * 0.3 / 0.01
    np.testing.assert_allclose(run(model, x)[0].ravel(), wanted, atol=0.501)


def test_softmax_gets_its_prescribed_scale():
    model = copy(model_of(lambda g, x: g.Reshape(x, [2, 4]), ([8], DType.INT8, Q(0.05))))
    with cr.edit(model) as b:
        b.add_output(b.Softmax(model.main.outputs[0]))
    np.testing.assert_allclose((run(model, random_int8(8))[1] + 128.0).sum(1), 256, atol=2)


def test_stored_numbers_are_not_taken_for_real_ones():
    model = copy(model_of(lambda g, x: g.Reshape(x, [2, 4]), ([8], DType.INT8, Q(0.05))))
    with pytest.raises(cr.Error, match="needs its own quantization"), cr.edit(model) as b:
        b.Mul(model.main.inputs[0], random_int8(8))
