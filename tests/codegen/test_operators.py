"""Every operator that the tflm target has, in every type, against TFLite Micro."""

import numpy as np
import pytest

from circle_rewrite.codegen import NotCompilable, generate
from circle_rewrite.codegen.host import run_on_host
from circle_rewrite.ir import Padding, Quantization
from circle_rewrite.targets import blockers, load_target
from tests.codegen.networks import F32, I8, I16, I32, Network
from tests.codegen.oracle import faults, needs_micro, random_calls, trial
from tests.support import GraphBuilder, model_of
from tests.targets.cases import CASES, TYPES, build
from tests.verification.variables import assign, initialize, read

_NO_C = {
    "BroadcastArgs": "it only serves shapes that are chosen at run time",
    "Concatenation empty": "an input has no bytes",
}


def distinct_cases():
    """The first case for each operator and its types."""
    target, found = load_target("tflm"), {}
    for name in CASES.keys() - _NO_C.keys():
        for dtype in TYPES:
            if (job := build(name, dtype)) and not blockers(job[0], target):
                found[name, str(dtype)] = job
    distinct = {}
    for key, (model, feeds) in sorted(found.items()):
        node = list(model.main)[-1]
        is_scaled = all(value.quantization for value in node.operands if value.dtype is I32)
        if node.kind != "QUANTIZE" or is_scaled:
            types = () if node.op.moves_data else tuple(v.dtype for v in (*node.data, node.output))
            distinct.setdefault((node.kind, types), (key, model, feeds))
    return distinct.values()


def side_by_side(cases):
    """As one case, since it is each model's build and start that take the time."""
    keys, models, feeds = zip(*cases, strict=True)
    graph, *others = (model.main for model in models)
    for other in others:
        inputs, outputs = [*graph.inputs, *other.inputs], [*graph.outputs, *other.outputs]
        other.set_interface([], [])
        for node in list(other):
            other.remove(node)
            graph.insert(node)
        graph.set_interface(inputs, outputs)
    return keys, models[0], [array for each in feeds for array in each]


@needs_micro
def test_what_the_target_accepts_gives_its_results():
    cases = list(distinct_cases())
    assert len(cases) > 150
    plain = [c for c in cases if len(c[1].graphs) == 1 and all(n.op.pure for n in c[1].main)]
    cases = [case for case in cases if not any(case is each for each in plain)]
    cases += [side_by_side(plain[first : first + 16]) for first in range(0, len(plain), 16)]
    trials = {key: trial(model, f"net{i}", [feeds]) for i, (key, model, feeds) in enumerate(cases)}
    assert faults(trials) == {}


@needs_micro
@pytest.mark.parametrize("dtype", [I8, I16], ids=str)
def test_functions_agree_over_their_whole_range(dtype):
    g, is_byte = Network(3, dtype), dtype is I8
    unit = Quantization.of(1 / 256, -128) if is_byte else Quantization.of(2**-15)
    signed_unit = Quantization.of(1 / 128) if is_byte else unit
    numbers = np.arange(-128, 128) if is_byte else np.append(np.arange(-32768, 32768, 13), 32767)
    numbers, results = numbers.astype(dtype.numpy).reshape(1, -1), []
    for reach in (0.7, 8, 16, 23):
        x = g.input(numbers.shape, dtype, g.scaled(reach))
        results += [
            g.Logistic(x, quantization=unit),
            g.Tanh(x, quantization=signed_unit),
            g.Softmax(g.Reshape(x, [-1, 2 if is_byte else 1681]), quantization=unit),
            g.LeakyRelu(x, alpha=0.3, quantization=g.scaled(reach)),
            g.SquaredDifference(x, g.ReverseV2(x, [1]), quantization=g.scaled(reach**2)),
        ]
        if is_byte:
            rows = g.Reshape(x, [-1, 8])
            results += [
                g.Softmax(rows, quantization=unit),
                g.Softmax(g.Pack(x, g.ReverseV2(x, [1]), axis=2), quantization=unit),
                g.Elu(x, quantization=g.scaled(reach)),
                g.LogSoftmax(rows, quantization=Quantization.of(1 / 16, 127)),
                g.L2Normalization(rows, quantization=signed_unit),
                g.Rsqrt(g.Abs(x, quantization=x.quantization), quantization=g.scaled(4)),
            ]
    calls = [[numbers] * 4, [np.random.default_rng(0).permuted(numbers, axis=1)] * 4]
    assert faults({"all": trial(g.model(*results), "net", calls)}) == {}


@needs_micro
def test_state_carries_from_call_to_call():
    trials = {}
    for seed, dtype in enumerate([F32, I8, I8, I16]):
        g = Network(seed, dtype)
        x = g.fed(2, 5, 1, 6)
        steps = g.Reshape(x, [2, 5, 6])
        results = [g.lstm(steps, 4), g.lstm(steps, 3, time_major=True), g.remembered(x, 7)]
        results += [g.loop(x, g.same_shape(x), 3), g.branch(x)]
        if dtype is not I16:
            results.append(g.svdf(g.Reshape(x, [2, 30]), 3, 2, 4))
        trials[seed] = trial(g.model(*results, subgraphs=g.subgraphs), f"net{seed}")
        assert trials[seed].program.state
    assert faults(trials) == {}


@needs_micro
def test_a_variable_that_shifts_is_a_ring():
    trials = {}
    for seed in range(12):
        g = Network(seed, I8)
        log = g.remembered(g.fed(1, 1 + seed % 2, 2 + seed // 6 * 6, 8), 9)
        window = g.layer("Conv2D", log, (4, 9, 1 + seed % 3, 8), padding=Padding.SAME)
        model = g.model(window, g.dense(log), g.crop(log), g.reduce(log), *g.values)
        trials[seed] = trial(model, f"net{seed}", random_calls(model, 13))
    assert all(" % 1" in t.program.source or " % 9" in t.program.source for t in trials.values())
    assert faults(trials) == {}


def test_a_window_reads_the_ring_in_place():
    g = Network(1, I8)
    log = g.remembered(g.fed(1, 1, 1, 64), 50, is_plain=True)
    shape = 1, log.shape[1], 1, 64
    window = g.layer("DepthwiseConv2D", log, shape, padding=Padding.VALID)
    program = generate(g.model(window, g.layer("FullyConnected", log, (16, 51 * 64))))
    assert program.arena == 64 + 16
    assert program.state <= 51 * 64 + 16


@needs_micro
def test_odd_graphs_and_extreme_numbers():
    g = Network(1, I8)
    scales = Quantization.of([1e-9, 1e-3, 1, 1e-30])
    extreme = g.Conv2D(
        g.input([1, 4, 4, 8], I8, Quantization.of(1, 127)),
        g.constant(np.full((4, 3, 3, 8), -128), I8, scales),
        g.constant([2**31 - 1, -(2**31), 0, 5], I32, scales),
        padding=Padding.SAME,
        quantization=Quantization.of(0.3, -5),
    )
    h = Network(2, I8)
    signal = h.layer("Conv2D", h.fed(1, 18, 1, 2), (2, 5, 1, 2), dilation_w_factor=2)
    models = {
        "dilated across a width of 1": h.model(signal),
        "extreme": g.model(extreme),
        "no operator": model_of(lambda g, x: x, [3]),
        "one result thrice": model_of(lambda g, x: [y := g.Neg(x), y, g.Reshape(y, [1, 3])], [3]),
        "unused input": model_of(lambda g, x, y: g.Neg(x), [3], [5]),
        "constant result": model_of(lambda g, x: [g.constant([np.inf, np.nan]), g.Neg(x)], []),
        "infinity times 0": model_of(lambda g, x: g.Mul(g.Div(x, 0.0), 0.0), [3]),
        "variables": _overwritten_variables(),
    }
    assert (
        faults({key: trial(each, f"net{i}") for i, (key, each) in enumerate(models.items())}) == {}
    )


@needs_micro
def test_biases_on_both_sides_of_24_bits():
    g, scales, results = Network(1, I8), Quantization.of(1.5e-5), []
    for biases in ([2**23 - 1, -(2**23)], [2**23, 0], [0, -(2**23) - 1]):
        x, weights = g.input([1, 2], I8, Quantization.of(1)), g.constant(np.eye(2), I8, scales)
        bias = g.constant(biases, I32, scales)
        results.append(g.FullyConnected(x, weights, bias, quantization=x.quantization))
    found = trial(g.model(*results), "net")
    assert found.program.source.count("static const struct short_channel") == 1
    assert faults({"all": found}) == {}


def test_a_product_on_a_vanishing_scale_saturates():
    g = Network(1, I8)
    x = g.input([3], I8, Quantization.of(0.1))
    y = g.Mul(x, g.input([3], I8, x.quantization), quantization=Quantization.of(1e-35, 7))
    calls = [[np.int8([-1, 0, 127]), np.int8([1, 9, 127])]]
    [[[[found]]]] = run_on_host([(generate(g.model(y)), [calls])])
    assert found.tolist() == [-128, 7, 127]


def _overwritten_variables():
    """What was read of a variable keeps its value when the variable gets another."""
    g, first = GraphBuilder(), GraphBuilder()
    assign(first, "a", first.constant([1.5, 1.5, 1.5]))
    assign(first, "b", first.constant([1.0, 2, 3]))
    init, old = initialize(g, first), read(g, "a", (3,))
    moved = g.ReverseV2(old, [0])
    assign(g, "a", g.Add(old, g.input([3])))
    joined = g.Concatenation(moved, new := read(g, "a", (3,)), axis=0)
    assign(g, "a", g.ReverseV2(new, [0]))
    return g.model(joined, read(g, "a", (3,)), read(g, "b", (3,)), subgraphs=[init])


@pytest.mark.parametrize(
    ("compute", "inputs", "message"),
    [
        (lambda g, x: g.Gelu(x), [[4]], "GELU 'output_0': there is no kernel"),
        (lambda g, x: g.Neg(x), [[None, 4]], "shape of 'input_0' is only known at run time"),
        (lambda g, x, w: g.Conv2D(x, w, [0.0]), [[1, 4, 4, 1], [1, 3, 3, 1]], "filter has to be"),
        (lambda g, x: g.Neg(x), [[1 << 15, 1 << 15]], "more than 1 GB"),
    ],
)
def test_what_has_no_c_is_refused_by_name(compute, inputs, message):
    with pytest.raises(NotCompilable, match=message):
        generate(model_of(compute, *inputs))
