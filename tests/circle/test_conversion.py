"""Moving models between the formats, and verifying .circle files that way."""

import numpy as np
import pytest

from circle_rewrite import ModelError, UsageError, load, save, verify
from circle_rewrite.formats import from_bytes, to_bytes
from circle_rewrite.ir import Activation, DType, Quantization, Scheme
from circle_rewrite.ops import evaluate
from circle_rewrite.passes.circle.conversion import convert
from tests.circle.building import Bindings, circle
from tests.support import compare, copy, kinds, model_of, run, run_command, signed
from tests.support.files import contents


def converted(model, format_name):
    model = copy(model)
    convert(model, format_name)
    return copy(model)


def assert_refused(model, format_name, naming):
    model = copy(model)
    before = to_bytes(model)
    with pytest.raises(ModelError, match=naming):
        convert(model, format_name)
    assert to_bytes(model) == before


def test_real_models_go_there_and_back_with_nothing_lost(model_path):
    model = load(model_path)
    model.source = None  # So that a sealed model is encoded too, not copied.
    expected = to_bytes(model)
    convert(model, "circle")
    data = to_bytes(model)
    assert data[4:8] == b"CIR0"
    model = from_bytes(data)
    convert(model, "tflite")
    assert contents(to_bytes(model)) == contents(expected)


def test_codes_that_differ_between_the_formats_are_translated():
    model = model_of(lambda g, x: g.Neg(x), [2, 32])
    (x,) = model.main.inputs
    scales = model.main.outputs[0]
    fields = {"scales": scales, "zero_points": -1, "block_size": 32}
    x.dtype = DType.UINT4
    x.quantization = Quantization((), (), scheme=Scheme("BlockwiseQuantization", fields, (scales,)))
    model.main.extras = {"debug_metadata_index": 5}
    table = Bindings().unpack(to_bytes(converted(model, "circle")))
    (graph,) = table.subgraphs
    tensor = graph.tensors[0]
    assert (table.version, graph.debugMetadataIndex, tensor.type) == (0, 5, -1)
    assert (tensor.quantization.detailsType, tensor.quantization.details.blockSize) == (3, 32)


def test_type_codes_in_options_are_translated():
    model = model_of(lambda g, x: g.Cast(x, dtype=DType.UINT4), [4])
    there = converted(model, "circle")
    (cast,) = Bindings().unpack(to_bytes(there)).subgraphs[0].operators
    assert (cast.builtinOptions.inDataType, cast.builtinOptions.outDataType) == (0, -1)
    assert next(converted(there, "tflite").nodes()).out_data_type == 20


def test_a_type_in_options_that_circle_lacks_is_named():
    model = model_of(lambda g, x: g.Cast(x, dtype=DType.INT8), [4])
    (cast,) = model.main
    cast.options = {**cast.options, "out_data_type": 19}
    assert_refused(model, "circle", "INT2 in out_data_type of CAST")


CIRCLE_ONLY = {
    "instance norm": (
        lambda g, x: g.InstanceNorm(x, signed(3), signed(3, seed=1), epsilon=0.5),
        [(2, 4, 5, 3)],
    ),
    "instance norm of rank 3": (
        lambda g, x, beta: g.InstanceNorm(x, signed(4), beta, activation=Activation.RELU6),
        [(2, 4, 4), (4,)],
    ),
    "rms norm": (lambda g, x: g.RmsNorm(x, signed(8), epsilon=0.5), [(2, 3, 8)]),
    "rms norm with beta": (lambda g, x: g.RmsNorm(x, [1.0], signed(8)), [(1, 2, 3, 8)]),
    "rope": (lambda g, x, s, c: g.Rope(x, s, c), [(2, 3, 4, 8), (1, 1, 1, 8), (1, 1, 1, 8)]),
}


@pytest.mark.parametrize("case", CIRCLE_ONLY)
def test_circle_operators_are_spelled_out(case):
    build, shapes = CIRCLE_ONLY[case]
    model = circle(build, *shapes)
    (node,) = model.main
    fed = {value: signed(*value.shape, seed=n) for n, value in enumerate(model.main.inputs)}
    (expected,) = evaluate(node, [fed.get(value, value.array) for value in node.inputs])
    result = converted(model, "tflite")
    np.testing.assert_allclose(run(result, *fed.values())[0], expected, atol=1e-5)
    assert [v.name for v in result.signatures[0].outputs.values()] == [node.name]


def test_rope_with_a_row_for_each_position_is_pointed_out():
    model = circle(lambda g, x, s, c: g.Rope(x, s, c), [1, 2, 4, 8], [1, 1, 4, 8], [1, 1, 4, 8])
    assert any("only the first" in note for note in convert(model, "tflite"))


def test_an_epsilon_of_0_is_pointed_out():
    model = circle(lambda g, x: g.RmsNorm(x, [2.0], epsilon=0.0), [1, 2, 4])
    assert any("epsilon of 0" in note for note in convert(model, "tflite"))


def test_broadcast_to_gets_a_version_that_litert_has():
    model = circle(lambda g, x: g.BroadcastTo(x, [2, 3]), [3])
    next(model.nodes()).version = 1
    assert run(converted(model, "tflite"), signed(3))[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "fields", "naming"),
    [
        ("GRU", 6, "GRUOptions", {}, "operator GRU 't6'"),
        ("BCQ_GATHER", 4, "BCQGatherOptions", {}, "BCQ_GATHER"),
        ("ROPE", 3, "RoPEOptions", {"mode": 1}, "ROPE.*GPT_NEOX"),
        ("RMS_NORM", 1, "RmsNormOptions", {}, "RMS_NORM.*malformed"),
        ("INSTANCE_NORM", 3, "InstanceNormOptions", {"fusedActivationFunction": 4}, "activation"),
        ("FULLY_CONNECTED", 2, "FullyConnectedOptions", {"weightsFormat": 127}, "SHUFFLED16x1"),
    ],
)
def test_operators_that_tflite_lacks_are_named(kind, inputs, options, fields, naming):
    bindings = Bindings()
    table = bindings.one_operator(kind, inputs, options, **fields)
    assert_refused(from_bytes(bindings.pack(table)), "tflite", naming)


def test_channels_first_is_named():
    bindings = Bindings("v0_6")
    table = bindings.one_operator("RELU")
    table.subgraphs[0].dataFormat = 1
    assert_refused(from_bytes(bindings.pack(table)), "tflite", "CHANNELS_FIRST")


def scheme(table, **fields):
    return Quantization((), (), scheme=Scheme(table, fields))


NO_TENSORS = {"scales": -1, "zero_points": -1}


@pytest.mark.parametrize(
    ("source", "attribute", "value", "naming"),
    [
        ("circle", "dtype", DType.MXFP4, "MXFP4 of tensor 'input_0'"),
        ("circle", "dtype", DType.INT16, "RMS_NORM.*int16"),
        ("circle", "quantization", scheme("MXQuantization", axis=1), "MXQuantization"),
        ("circle", "extras", {"compression_type": 1}, "compression_type"),
        ("tflite", "dtype", DType.INT2, "INT2"),
        ("tflite", "extras", {"external_buffer": 1}, "external_buffer"),
        ("tflite", "extras", {"variant_tensors": [{"type": 20}]}, "UINT4"),
        ("tflite", "quantization", scheme("MultiAxisQuantization", **NO_TENSORS), "MultiAxis"),
        (
            "tflite",
            "quantization",
            scheme("BlockwiseQuantization", block_shape=(2, 2), **NO_TENSORS),
            "block_shape",
        ),
    ],
)
def test_tensors_that_the_other_format_cannot_hold_are_named(source, attribute, value, naming):
    if source == "circle":
        model, target = circle(lambda g, x: g.RmsNorm(x, [2.0]), [1, 2, 4]), "tflite"
    else:
        model, target = model_of(lambda g, x: g.Neg(x), [4]), "circle"
    setattr(model.main.inputs[0], attribute, value)
    assert_refused(model, target, naming)


def test_an_option_that_circle_lacks_is_named():
    model = model_of(lambda g, x: g.FullyConnected(x, signed(2, 4), quant_spec=b"spec"), [1, 4])
    assert_refused(model, "circle", "quant_spec of FULLY_CONNECTED")


def test_metadata_that_counts_buffers_is_named():
    model = model_of(lambda g, x: g.Neg(x), [4])
    model.set_metadata("COMPRESSION_METADATA", b"indices")
    assert_refused(model, "circle", "COMPRESSION_METADATA")


def test_a_refusal_leaves_the_operators_before_it_alone():
    def build(g, x):
        return g.Rope(g.RmsNorm(x, [2.0]), signed(1, 1, 1, 4), signed(1, 1, 1, 4), mode=1)

    assert_refused(circle(build, [1, 1, 2, 4]), "tflite", "ROPE")


@pytest.mark.parametrize("side", ["inputs", "outputs"])
def test_a_signature_outside_the_interface_survives(side):
    model = circle(lambda g, x: g.RmsNorm(x, [1.0]), [1, 2, 4])
    gamma = next(model.nodes()).gamma
    getattr(model.signatures[0], side)["gamma"] = gamma
    assert getattr(converted(model, "tflite").signatures[0], side)["gamma"].name == gamma.name


def test_an_unknown_format_is_a_usage_error():
    with pytest.raises(UsageError, match="circle"):
        convert(model_of(lambda g, x: g.Neg(x), [4]), "cirlce")


@pytest.mark.parametrize(
    ("source", "name", "identifier"),
    [
        (model_of, "out.CIRCLE", b"CIR0"),
        (model_of, "out.bin", b"CIR0"),
        (model_of, "out.tflite", b"TFL3"),
        (circle, "out.Tflite", b"TFL3"),
        (circle, "circle", b"TFL3"),
    ],
)
def test_the_command_goes_by_the_extension(tmp_path, source, name, identifier):
    save(source(lambda g, x: g.Neg(x), [4]), tmp_path / "in")
    assert run_command("convert", tmp_path / "in", tmp_path / name).exit_code == 0
    assert (tmp_path / name).read_bytes()[4:8] == identifier
    assert kinds(load(tmp_path / name)) == ["NEG"]


def test_the_command_says_what_it_rewrote_and_dropped(tmp_path):
    model = circle(lambda g, x: g.RmsNorm(x, [2.0]), [1, 2, 4])
    model.set_metadata("ONE_execution_plan_table", bytes(4))
    save(model, tmp_path / "in.circle")
    said = run_command("convert", tmp_path / "in.circle", tmp_path / "out.tflite").stdout
    assert "1 RMS_NORM rewritten" in said
    assert "dropped the stale metadata ONE_execution_plan_table" in said


def test_the_command_names_the_file_and_writes_nothing(tmp_path):
    bindings = Bindings()
    source, destination = tmp_path / "gru.circle", tmp_path / "gru.tflite"
    source.write_bytes(bindings.pack(bindings.one_operator("GRU", 6)))
    result = run_command("convert", source, destination)
    assert result.exit_code == 2
    assert "gru.circle: a .tflite file cannot hold the operator GRU" in result.stderr
    assert not destination.exists()


def test_circle_files_are_verified_through_conversion(tmp_path):
    def norm(epsilon):
        return circle(lambda g, x: g.RmsNorm(x, signed(8), epsilon=epsilon), [1, 2, 8])

    model = norm(0.1)
    save(model, tmp_path / "norm.circle")
    assert verify(tmp_path / "norm.circle", converted(model, "tflite")).passed
    assert compare(model, norm(0.2)).failed
    assert kinds(model) == ["RMS_NORM"]


def test_what_cannot_be_converted_could_not_be_verified():
    def rope(mode):
        return circle(lambda g, x, t: g.Rope(x, t, t, mode=mode), [1, 1, 1, 4], [1, 1, 1, 4])

    for pair in ((rope(1), rope(0)), (rope(0), rope(1))):
        verification = compare(*pair)
        assert verification.status == "unverified"
        assert "ROPE" in verification.message
