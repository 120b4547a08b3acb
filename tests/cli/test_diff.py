"""`diff`. The random networks are recipes, so that a test knows what it changed."""

import json

import numpy as np
import pytest

import circle_rewrite as cr
from circle_rewrite import DType
from tests.support import (
    GraphBuilder,
    copy,
    custom,
    model_of,
    optimized,
    run_command,
    signed,
    sparse,
)
from tests.support.int8 import Q, int8_input, layer, random_int8
from tests.verification.variables import assign, read


def recipe(rng):
    """Rows of an operator, the rows that it reads, and a seed for its weights."""
    rows = [("input", [], 0)]
    for number in range(1, 14):
        kind = rng.choice(["FullyConnected", "FullyConnected", "Tanh", "Relu", "Sub"])
        sources = rng.integers(max(number - 3, 0), number, 1 + (kind == "Sub")).tolist()
        rows.append((str(kind), sources, number))
    return rows


def built(rows, rng):
    """In a random order, and with names that say nothing."""
    g = GraphBuilder()
    values = {0: g.input([1, 4])}
    while left := [n for n in range(len(rows)) if n not in values]:
        number = rng.choice([n for n in left if set(rows[n][1]) <= values.keys()])
        kind, sources, seed = rows[number]
        weights = [signed(4, 4, seed=seed)] * (kind == "FullyConnected")
        values[number] = getattr(g, kind)(*(values[n] for n in sources), *weights)
    used = {n for _, sources, _ in rows for n in sources}
    return copy(g.model(*(values[n] for n in range(len(rows)) if n not in used)))


@pytest.mark.parametrize("seed", range(30))
def test_one_random_change_is_one_line(seed):
    rng = np.random.default_rng(seed)
    rows = recipe(rng)
    original = built(rows, rng)
    assert not cr.diff(original, built(rows, rng))
    changed = list(rows)
    for number, (kind, sources, own) in enumerate(rows):
        if kind == "FullyConnected":
            changed[number], wanted = (kind, sources, 99), ("changed", "FULLY_CONNECTED")
        elif kind == "Tanh":
            changed[number], wanted = ("Exp", sources, own), ("changed", "EXP")
        elif kind == "Sub" and len(set(sources)) == 2:
            changed[number], wanted = (kind, sources[::-1], own), None
        elif sources:
            changed[number], wanted = (kind, [len(rows), *sources[1:]], own), None
            changed.append(("FullyConnected", sources[:1], 99))
        else:
            continue
        found = [each[:2] for each in cr.diff(original, built(changed, rng)).changes]
        if len(changed) > len(rows):
            assert found == [("added", "FULLY_CONNECTED")]
        elif wanted:
            assert found == [wanted]
        else:  # Both operands may compute the same.
            assert len(found) <= 1
        changed = list(rows)


def classifier(weights=None, **options):
    g, weights = GraphBuilder(), random_int8(8, 3, 3, 2) if weights is None else weights
    x = layer(g, "Conv2D", int8_input(g, [1, options.pop("size", 8), 8, 2]), weights, **options)
    x = g.MaxPool2D(x, filter_height=2, filter_width=2, quantization=x.quantization)
    return g.model(g.Mean(x, [1, 2], quantization=Q(0.1)))


def command(first, second, *flags):
    cr.save(first, "a.tflite")
    cr.save(second, "b.tflite")
    return run_command("diff", "a.tflite", "b.tflite", *flags)


def test_names_and_debug_data_are_no_difference(here):
    done = command(classifier(), optimized(classifier(), passes=[], strip=True)[0])
    assert (done.exit_code, done.output) == (0, "")


def test_one_changed_filter(here):
    weights = random_int8(8, 3, 3, 2)
    weights[5, 0, 0] //= 2
    done = command(classifier(), classifier(weights))
    (line,) = done.stdout.splitlines()
    assert done.exit_code == 1 and "filter: 2 of 144 numbers differ in channel 5, by up to" in line
    facts = json.loads(command(classifier(), classifier(weights), "--json").stdout)
    ((detail,),) = (change["details"] for change in facts["changes"])
    steps = np.abs(random_int8(8, 3, 3, 2) - weights.astype(int)).max()
    scale = next(iter(classifier().main)).filter.quantization.scales[5]
    assert facts["differ"] and detail["largest"] == pytest.approx(steps * scale, 1e-5)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"size": 12}, "! input 'input_0': shape [1, 8, 8, 2] -> [1, 12, 8, 2]"),
        ({"stride_h": 2}, "stride_h 1 -> 2; result shape [1, 8, 8, 8] -> [1, 4, 8, 8]"),
        ({"activation": cr.Activation.RELU}, "activation NONE -> RELU"),
        ({"zero_point": 7}, "result zero point 5 -> 7"),
    ],
)
def test_a_cause_is_told_once(options, told, here):
    first, *totals = command(
        classifier(), classifier(**options), "--target", "tflm"
    ).stdout.splitlines()
    assert first.endswith(told) and len(totals) <= 1
    assert not options.keys() & {"size", "stride_h"} or ("RAM" in totals[0] and "->" in totals[0])


def test_the_interface_and_what_comes_with_the_model():
    original = model_of(lambda g, x, y: (g.Sub(x, y), g.Exp(x)), [2], [2])
    other, _ = optimized(original, outputs=["output_1"], rename={"input_0": "a\x1b"})
    other.set_metadata("labels", b"cat")
    found = cr.diff(original, other)
    assert [each[:2] for each in found.changes] == [
        ("changed", "input"), ("removed", "input"), ("removed", "SUB"), ("removed", "output"),
        ("changed", "signature"), ("added", "metadata"),
    ]  # fmt: skip


def test_other_wiring_and_custom_options():
    def compute(options, order=1):
        return lambda g, x: g.Sub(*[g.Exp(x), custom(g, "Own", x, options=options)][::order])

    original = model_of(compute(b"a"), [2])
    assert [each.part for each in cr.diff(original, model_of(compute(b"b"), [2])).changes] == [
        "Own"
    ]
    (change,) = cr.diff(original, model_of(compute(b"a", -1), [2])).changes
    assert [detail.what for detail in change.details] == ["x", "y"]


def test_a_read_that_moved_past_its_write():
    def stateful(reads_first):
        g = GraphBuilder()
        x = g.input([3])
        state = read(g, "v", (3,)) if reads_first else None
        assign(g, "v", x)
        return g.model(g.Add(x, state or read(g, "v", (3,))))

    assert "order" in "".join(cr.diff(stateful(True), stateful(False)).lines())


def test_not_a_number_equals_itself_and_is_json(here):
    def scaled(first):
        return model_of(lambda g, x: g.Mul(x, [first, np.nan, *range(9)]), [11])

    assert command(scaled(1), scaled(1)).exit_code == 0
    text = command(scaled(1), scaled(np.inf), "--json").stdout
    assert "1 of 11" in text and json.loads(text, parse_constant=pytest.fail)["differ"]


def test_sparse_weights_equal_themselves():
    model = model_of(lambda g, x: g.FullyConnected(x, sparse(g, DType.FLOAT32)), [1, 40])
    assert not cr.diff(copy(model), copy(model))


def test_an_unusable_file(here):
    cr.save(model_of(lambda g, x: g.Neg(x), ([1], DType.FLOAT32)), "a.tflite")
    done = run_command("diff", "a.tflite", "missing.tflite")
    assert done.exit_code == 2 and "missing.tflite" in done.stderr


def test_an_output_that_is_listed_once_more():
    once, twice = (model_of(lambda g, x, n=n: [g.Tanh(x)] * n, [4]) for n in (1, 2))
    for pair, kind in (((once, twice), "added"), ((twice, once), "removed")):
        assert [change[:2] for change in cr.diff(*pair).changes] == [(kind, "output")]


def test_constants_that_are_only_equal_as_real_numbers():
    def divided(zero):
        return model_of(lambda g, x: g.Div(x, np.float32([zero, 1])), [2])

    def biased(step):
        g = GraphBuilder()
        x, weights = g.input([1, 4], DType.INT8, Q(0.1)), np.ones((2, 4), np.int8)
        bias = g.constant([2**28 + step, 0], DType.INT32, Q(0.01))
        weights = g.constant(weights, DType.INT8, Q(0.1))
        return g.model(g.FullyConnected(x, weights, bias, quantization=Q(1.0)))

    for pair in ((divided(0.0), divided(-0.0)), (biased(0), biased(1))):
        (change,) = cr.diff(*pair).changes
        assert str(change).endswith("its bytes differ")
