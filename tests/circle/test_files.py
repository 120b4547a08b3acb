"""Reading and writing .circle files, against the published bindings of each release."""

import struct

import pytest

from circle_rewrite import ModelError, load, optimize
from circle_rewrite.formats import add_profile_data, from_bytes, to_bytes
from tests.circle.building import Bindings, circle, plain
from tests.support import copy, kinds, run_command

RELEASES = [f"v0_{minor}" for minor in range(4, 11)]


def assert_round_trips(bindings, table):
    data = bindings.pack(table)
    model = from_bytes(data)
    assert plain(bindings.unpack(to_bytes(model))) == plain(bindings.unpack(data))
    return model


@pytest.mark.parametrize("release", RELEASES)
def test_every_release_round_trips(release):
    bindings = Bindings(release)
    table = bindings.one_operator("BATCH_MATMUL", 2, "BatchMatMulOptions", adjointRhs=True)
    model = assert_round_trips(bindings, table)
    (node,) = model.main
    assert (model.format, node.adj_x, node.adj_y) == ("circle", False, True)


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "fields"),
    [
        (
            "INSTANCE_NORM",
            3,
            "InstanceNormOptions",
            {"epsilon": 0.25, "fusedActivationFunction": 1},
        ),
        ("RMS_NORM", 2, "RmsNormOptions", {"epsilon": 0.5}),
        ("ROPE", 3, "RoPEOptions", {"mode": 1}),
        ("GRU", 6, "GRUOptions", {"returnSequences": True}),
        ("BCQ_GATHER", 4, "BCQGatherOptions", {"inputHiddenSize": 7, "axis": 1}),
        ("BCQ_FULLY_CONNECTED", 5, "BCQFullyConnectedOptions", {"weightsHiddenSize": 9}),
        ("RUN_MODEL", 1, "RunModelOptions", {"location": "other.tvn", "signature": "main"}),
        ("ATTENTION", 2, "AttentionOptions", {}),
        ("GELU", 1, "GeluOptions", {"approximate": True}),
    ],
)
def test_operators_round_trip(kind, inputs, options, fields):
    bindings = Bindings()
    table = bindings.one_operator(kind, inputs, options, **fields)
    assert kinds(assert_round_trips(bindings, table)) == [kind]


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [(-2, 0, "INSTANCE_NORM"), (-2, 254, "INSTANCE_NORM"), (19, 0, "RELU"), (127, 150, "GELU")],
)
def test_the_old_operator_code_wins_unless_it_is_127(old, new, kind):
    bindings = Bindings()
    table = bindings.one_operator("RELU")
    table.operatorCodes = [bindings.OperatorCode(deprecatedBuiltinCode=old, builtinCode=new)]
    assert kinds(from_bytes(bindings.pack(table))) == [kind]


@pytest.mark.parametrize("name", ["UINT4", "GGML_Q4_0", "GGML_Q8_1", "MXFP4", "MXINT8"])
def test_types_round_trip(name):
    bindings = Bindings()
    table = bindings.one_operator("DEQUANTIZE")
    tensor = table.subgraphs[0].tensors[0]
    tensor.type = bindings.code("TensorType", name)
    tensor.quantization = bindings.QuantizationParameters(
        detailsType=bindings.code("QuantizationDetails", "MXQuantization"),
        details=bindings.MXQuantization(axis=3),
    )
    assert assert_round_trips(bindings, table).main.inputs[0].dtype.name == name


def test_compressed_weights_are_kept_and_never_computed_with():
    bindings = Bindings()
    table = bindings.one_operator("NEG")
    graph = table.subgraphs[0]
    table.buffers.append(bindings.Buffer(data=list(range(130))))
    graph.inputs, graph.tensors[0].buffer, graph.tensors[0].compressionType = [], 1, 1
    assert not optimize(assert_round_trips(bindings, table)).rewrites


def test_a_constant_without_elements_has_buffer_0():
    model = circle(lambda g, x: g.Reshape(x, []), [1])
    table = Bindings().unpack(to_bytes(model))
    assert (len(table.buffers), {t.buffer for t in table.subgraphs[0].tensors}) == (1, {0})
    assert next(copy(model).nodes()).shape.is_constant


def test_a_schema_version_other_than_0_is_kept():
    bindings = Bindings()
    table = bindings.one_operator("RELU")
    table.version = 3
    assert_round_trips(bindings, table)


def test_the_32_bit_seeds_of_release_4_are_read_as_such():
    bindings = Bindings("v0_4")
    table = bindings.one_operator("RANDOM_STANDARD_NORMAL", 1, "RandomOptions", seed=-5, seed2=7)
    (node,) = copy(from_bytes(bindings.pack(table))).main
    assert (node.seed, node.seed2) == (-5, 7)


def test_channels_first_is_left_as_it_is():
    bindings = Bindings("v0_6")
    table = bindings.one_operator("RELU")
    table.subgraphs[0].dataFormat = 1
    data = bindings.pack(table)
    model = from_bytes(data)
    assert "CHANNELS_FIRST" in optimize(model).notes[0]
    assert to_bytes(model) == data


def test_the_identifier_tells_the_format_not_the_extension(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(to_bytes(circle(lambda g, x: g.RmsNorm(x, [2.0]), [1, 2, 4])))
    assert load(path).format == "circle"
    assert "RMS_NORM" in run_command("inspect", path).stdout


@pytest.mark.parametrize("name", ["one_onnx_conv_transposes", "one_while_000"])
def test_real_files_round_trip(corpus, name):
    def contents(data):
        table = plain(Bindings().unpack(data))
        for graph in table["subgraphs"]:
            for tensor in graph["tensors"]:
                tensor["buffer"] = table["buffers"][tensor["buffer"]]["data"] or None
            for operator in graph["operators"]:
                code = table["operatorCodes"][operator.pop("opcodeIndex")]
                operator["code"] = (
                    code["deprecatedBuiltinCode"],
                    code["customCode"],
                    code["version"],
                )
        metadata = {m["name"]: table["buffers"][m["buffer"]] for m in table["metadata"] or ()}
        return table["version"], table["description"], table["subgraphs"], metadata

    path = corpus(name)
    assert contents(to_bytes(load(path))) == contents(path.read_bytes())


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def entry(model, name):
    return bytes(model.find_metadata(name).data)


def transposed_twice(format_name="circle"):
    def build(g, x):
        return g.Tanh(g.Transpose(g.Transpose(g.Abs(x), [1, 2, 0]), [0, 2, 1]))

    model = circle(build, [2, 3, 4])
    for node, name in zip(model.main, "abcd", strict=True):
        node.output.name = name
    model.format = format_name
    return copy(model)


@pytest.mark.parametrize("format_name", ["circle", "tflite"])
def test_profile_data_names_the_origins(format_name):
    model = transposed_twice(format_name)
    add_profile_data(model)
    optimize(model, passes=["remove_redundant_transpose"])
    written = copy(model)
    names = b"".join(words(n, 2) + name for n, name in enumerate([b"a\0", b"b\0", b"c\0", b"d\0"]))
    assert entry(written, "ONE_source_table") == words(4) + names
    assert entry(written, "ONE_op_table") == words(3, 0, 1, 0, 1, 2, 1, 2, 2, 1, 3)


def test_profile_data_goes_on_pointing_at_the_first_model():
    model = transposed_twice()
    sources = words(1, 9, 2) + b"z\0"
    model.set_metadata("ONE_source_table", sources)
    model.set_metadata("ONE_op_table", words(3, 1, 2, 7, 8, 2, 2, 8, 20, 3, 1, 9))
    model.set_metadata("ONE_execution_plan_table", words(0))
    model = copy(model)
    add_profile_data(model)
    notes = optimize(model, passes=["remove_redundant_transpose"]).notes
    written = copy(model)
    assert entry(written, "ONE_source_table") == sources
    assert entry(written, "ONE_op_table") == words(2, 1, 3, 7, 8, 20, 2, 1, 9)
    assert not written.find_metadata("ONE_execution_plan_table")
    assert any("ONE_execution_plan_table" in note for note in notes)


@pytest.mark.parametrize("table", [b"\1", words(2, 0, 1, 5), words(1, 0, 2**32 - 1)])
def test_a_damaged_operator_table_is_named(table):
    model = transposed_twice()
    model.set_metadata("ONE_op_table", table)
    with pytest.raises(ModelError, match="ONE_op_table is damaged"):
        copy(model)
