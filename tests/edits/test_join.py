"""`join`, against the two models run in turn."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite import DType
from circle_rewrite.formats import to_bytes
from circle_rewrite.runtime import LiteRT, Micro
from tests.support import GraphBuilder, copy, kinds, model_of, run, run_command, signed
from tests.support.int8 import Q, layer, random_int8
from tests.verification.variables import assign, initialize, read

SHAPES = [[1, 2, 3, 4], [1, 24], [24], [1, 6, 4], [1, 1, 24, 1]]
FORMS = [
    (DType.FLOAT32, None),
    (DType.INT8, Q(0.02, -5)),
    (DType.INT8, Q(0.031, 9)),
    (DType.UINT8, Q(0.025, 120)),
    (DType.INT16, Q(0.0002)),
]


def joining(first, second, *flags, out="out.tflite"):
    cr.save(first, "a.tflite")
    cr.save(second, "b.tflite")
    return run_command("join", "a.tflite", "b.tflite", "-o", out, *flags)


@pytest.mark.parametrize("seed", range(25))
def test_random_seams(seed, here):
    rng = np.random.default_rng(seed)
    (given, scales), (wanted, other) = FORMS[seed % 5], FORMS[seed // 5]
    shapes = [SHAPES[n] for n in rng.integers(len(SHAPES), size=2)]

    def front(g, x):
        y = g.Reshape(g.FullyConnected(x, signed(24, 5) / 2, signed(24)), shapes[0])
        return g.Quantize(y, dtype=given, quantization=scales) if scales else y

    def back(g, x):
        flat = g.Reshape(g.Dequantize(x) if other else x, [1, 24])
        return g.FullyConnected(flat, signed(3, 24), signed(3))

    first, second = model_of(front, [1, 5]), model_of(back, (shapes[1], wanted, other))
    flags = ["--target", "tflm"] * (seed % 3 == 0) + ["--verify", "--strict"] * (seed % 2)
    done = joining(first, second, *flags)
    assert done.exit_code == 0, done.output
    x = signed(1, 5, seed=seed)
    (y,) = run(first, x)
    y = (y.astype(float) - scales.zero_point) * scales.scale if scales else y
    if other:
        limits = np.iinfo(wanted.numpy)
        y = np.clip(np.rint(y / other.scale) + other.zero_point, limits.min, limits.max)
    expected = run(second, y.astype(wanted.numpy).reshape(shapes[1]))
    got = (Micro if seed % 3 == 0 else LiteRT)().outputs("out.tflite", [[x]])[0]
    # Only a change of scale between integers may round some of them differently.
    slack = 8 * other.scale if scales and other and scales != other else 1e-4
    np.testing.assert_allclose(got, expected, atol=slack)


def test_integer_models_keep_their_bits_and_lose_the_floats_between(here):
    def front(g, x):
        return g.Dequantize(layer(g, "FullyConnected", x, (8, 6), per_channel=False))

    first = model_of(front, ([4, 6], DType.INT8, Q(0.05)))
    scales = first.main.outputs[0].producer.x.quantization

    def back(g, x):
        stored = g.Quantize(x, dtype=DType.INT8, quantization=scales)
        return layer(g, "FullyConnected", stored, (3, 8), per_channel=False)

    second, x = model_of(back, [4, 8]), random_int8(4, 6)
    assert "two give in turn" in joining(first, second, "--verify").stdout
    assert kinds(cr.load("out.tflite")) == ["FULLY_CONNECTED"] * 2
    np.testing.assert_array_equal(run("out.tflite", x), run(second, *run(first, x)))


def test_what_is_not_connected_stays(here):
    first = model_of(lambda g, x: (g.Exp(x), g.Neg(x)), [2, 3])
    second = model_of(lambda g, a, b, c: (g.Sub(g.Mul(a, b), c), b), *[[2, 3]] * 3)
    before = to_bytes(first), to_bytes(second)
    model = cr.join(first, second, [("output_1", "input_1"), ("1", "input_2")])
    assert (to_bytes(first), to_bytes(second)) == before
    x, a = signed(2, 3), signed(2, 3, seed=1)
    np.testing.assert_allclose(run(model, x, a), [a * -x + x, -x, np.exp(x)], 1e-5)
    (signature,), ports = model.signatures, (*model.main.inputs, *model.main.outputs)
    assert {*signature.inputs.values(), *signature.outputs.values()} == set(ports)
    assert len({port.name for port in ports}) == 5
    done = joining(first, second, "--connect", "output_1=input_1", "--verify", "--strict")
    assert done.exit_code == 0, done.output


def summing():
    g, init = GraphBuilder(), GraphBuilder("init")
    assign(init, "total", init.constant(np.zeros([1, 3])))
    x, start = g.input([1, 3]), initialize(g, init)
    assign(g, "total", total := g.Add(x, read(g, "total", (1, 3))))
    return g.model(total, subgraphs=[start])


def test_each_model_keeps_its_own_state(here):
    done = joining(summing(), summing(), "--verify", "--strict")
    assert done.exit_code == 0, done.output
    xs = signed(4, 1, 3)
    got = LiteRT().outputs("out.tflite", [[x] for x in xs])
    np.testing.assert_allclose(np.squeeze(got, 1), xs.cumsum(0).cumsum(0), atol=1e-5)


@pytest.mark.parametrize(
    ("given", "wanted"), [([None, 2, 3], [None, 6]), ([4, 6], [None, 6]), ([4, 2, 3], [None, 6])]
)
def test_a_dynamic_batch(given, wanted):
    model = cr.join(model_of(lambda g, x: g.Neg(x), given), model_of(lambda g, x: g.Exp(x), wanted))
    x = signed(4, *given[1:])
    np.testing.assert_allclose(run(model, x)[0], np.exp(-x).reshape(4, 6), 1e-5)


def test_labels_stay_and_c_is_written(here):
    first, second = (model_of(lambda g, x: g.Tanh(x), [1, 4]) for _ in "ab")
    assert joining(first, second, "--verify", out="net.c").exit_code == 0 and Path("net.h").exists()
    with ZipFile("b.tflite", "a") as archive:
        archive.writestr("labels.txt", "yes\nno")
    assert not cr.join_files("a.tflite", "b.tflite", "out.tflite").failures
    assert ZipFile("out.tflite").read("labels.txt") == b"yes\nno"


def test_verification_sees_a_wrong_seam(here, monkeypatch):
    monkeypatch.setattr("circle_rewrite.edits.joining.merging.adapted", lambda b, x, *_: b.Abs(x))
    first = model_of(lambda g, x: g.Tanh(x), [1, 4])
    done = joining(first, copy(first), "--verify")
    assert done.exit_code == 1 and "at the seam" in done.stderr and not Path("out.tflite").exists()


@pytest.mark.parametrize(
    ("given", "wanted", "flags", "because"),
    [
        ([1, 4, 6], [1, 6, 4], [], "no one way into the shape"),
        ([1, 3, 8, 8], [1, 8, 8, 3], [], "no one way into the shape"),
        ([1, 5], [1, 6], [], "no one way into the shape"),
        (([1, 5], DType.INT32), [1, 5], [], "nothing says what the numbers"),
        ([1, 5], ([1, 5], DType.UINT8), [], "nothing says what the numbers"),
        ([1, 5], [1, 5], ["--connect", "output=input_0"], "unknown output 'output'"),
        ([1, 5], [1, 5], ["--connect", "0=0", "--connect", "0=input_0"], "connected twice"),
        ([1, 5], [1, 5], ["--connect", "0"], "OUTPUT=INPUT"),
        ([1, 5], [1, 5], ["-o", "b.tflite"], "would overwrite"),
    ],
)
def test_a_guess_is_refused(given, wanted, flags, because, here):
    done = joining(*(model_of(lambda g, x: g.identity(x), s) for s in (given, wanted)), *flags)
    assert done.exit_code == 2 and because in done.stderr, done.output
    assert not Path("out.tflite").exists()
