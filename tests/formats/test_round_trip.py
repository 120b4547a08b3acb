import struct
import zipfile

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

from circle_rewrite import load, optimize, save
from circle_rewrite.formats import from_bytes, to_bytes, writer
from circle_rewrite.ir import DType, Quantization
from circle_rewrite.schema import schema_of
from tests.support import GraphBuilder, assert_same_results, signed
from tests.support.files import (
    TESTDATA,
    add_metadata,
    append_zip,
    contents,
    packed,
    saved,
    small_model,
    unpacked,
)


def assert_survives(objects):
    data = packed(objects)
    assert contents(to_bytes(from_bytes(data))) == contents(data)


@pytest.mark.parametrize("path", sorted(TESTDATA.glob("*.tflite")), ids=lambda path: path.stem)
def test_converter_output(path):
    assert contents(to_bytes(load(path))) == contents(path.read_bytes())


def filled(table):
    """Google's object for an options table, with every field set."""
    options = getattr(schema, table + "T")()
    for name, field in zip(list(vars(options)), schema_of("tflite").tables[table], strict=True):
        samples = {"string": "text", "?": not field.default, "f": 0.5, "[f]": [0.5], "[?]": [True]}
        number = 1 if "subgraph" in field.name or "computations" in field.name else 2 + field.slot
        setattr(
            options, name, samples.get(field.type, [number] if field.type[0] == "[" else number)
        )
    return options


def test_every_operator_code_and_every_field_of_every_options_table():
    objects = unpacked(small_model())
    objects.subgraphs.append(unpacked(small_model()).subgraphs[0])
    codes = schema_of("tflite").codes
    for code in [*codes["BuiltinOperator"].values(), 900]:
        objects.subgraphs[0].operators.append(
            schema.OperatorT(opcodeIndex=len(objects.operatorCodes))
        )
        objects.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 3, code))
    for union, field in (
        ("BuiltinOptions", "builtinOptions"),
        ("BuiltinOptions2", "builtinOptions2"),
    ):
        for table, code in list(codes[union].items())[1:]:
            fields = {field: filled(table), field + "Type": code}
            objects.subgraphs[0].operators.append(
                schema.OperatorT(len(objects.operatorCodes) - 1, **fields)
            )
    assert_survives(objects)


def test_every_type_and_quantization_scheme():
    objects = unpacked(small_model())
    tensors = objects.subgraphs[0].tensors
    tensors += [
        schema.TensorT([2], code) for code in schema_of("tflite").codes["TensorType"].values()
    ]
    schemes = [
        schema.CustomQuantizationT([1, 2, 3]),
        schema.BlockwiseQuantizationT(7, -1, 32, [1, 32]),
        schema.MultiAxisQuantizationT(8, 9, 16, [0, 1]),
    ]
    for code, details in enumerate(schemes, 1):
        quantization = schema.QuantizationParametersT(detailsType=code, details=details)
        tensors.append(schema.TensorT([2], schema.TensorType.INT4, quantization=quantization))
    out_of_range = schema.QuantizationParametersT(
        [-1.0], [1.0], [0.5, 0.25], [0, 0], quantizedDimension=3
    )
    tensors.append(schema.TensorT([2], schema.TensorType.INT32, quantization=out_of_range))
    tensors.append(
        schema.TensorT(variantTensors=[schema.VariantSubTypeT([4], 2, True)], externalBuffer=5)
    )
    objects.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    objects.externalBuffers = [schema.ExternalBufferT(5, 0, 64, 16, "raw")]
    objects.metadataBuffer = [1]
    assert_survives(objects)


def test_tensor_indices_follow_a_rewrite():
    objects = unpacked(small_model())
    graph = objects.subgraphs[0]
    count = len(graph.tensors)
    quantization = schema.QuantizationParametersT(
        detailsType=2, details=schema.BlockwiseQuantizationT(count, -1, 2)
    )
    graph.tensors += [
        schema.TensorT([1], name="scales"),
        schema.TensorT([2], 17, name="w", quantization=quantization),
        schema.TensorT([0], name="between"),
    ]
    graph.operators.append(
        schema.OperatorT(len(objects.operatorCodes), [count + 1, -1], intermediates=[count + 2])
    )
    objects.operatorCodes.append(schema.OperatorCodeT(32, "Mystery", 1, 32))
    model = from_bytes(packed(objects))
    optimize(model)
    graph = unpacked(model).subgraphs[0]
    mystery = graph.operators[-1]
    weights = graph.tensors[mystery.inputs[0]]
    indices = [weights.quantization.details.scales, *mystery.intermediates]
    assert len(graph.tensors) < count + 3
    assert [weights.name, *(graph.tensors[i].name for i in indices)] == [
        b"w",
        b"scales",
        b"between",
    ]


def test_names_that_are_not_utf8():
    objects = unpacked(small_model())
    objects.subgraphs[0].tensors[1].name = b"caf\xe9"
    assert_survives(objects)


def test_an_independent_reader_sees_aligned_data_and_both_operator_codes():
    g = GraphBuilder()
    data = to_bytes(g.model(g.Gelu(g.Mul(g.Add(g.input([5]), signed(5)), signed(1)))))
    model = tflite.Model.GetRootAs(data)
    start = np.frombuffer(data, np.uint8).ctypes.data
    assert model.Buffers(0).DataLength() == 0
    assert [(model.Buffers(i).DataAsNumpy().ctypes.data - start) % 16 for i in (1, 2)] == [0, 0]
    assert (
        model.OperatorCodes(2).DeprecatedBuiltinCode(),
        model.OperatorCodes(2).BuiltinCode(),
    ) == (127, 150)


def test_large_weights_move_behind_the_flatbuffer(monkeypatch):
    original = small_model()
    monkeypatch.setattr(writer, "MAX_INLINE_BYTES", 4)
    data = to_bytes(original)
    monkeypatch.undo()
    offsets = [
        buffer.offset
        for buffer in schema.ModelT.InitFromPackedBuf(data, 0).buffers
        if buffer.offset
    ]
    assert [offset % 16 for offset in offsets] == [0, 0]
    assert to_bytes(from_bytes(data)) == data
    assert_same_results(original, from_bytes(data))


def test_the_appended_zip_gets_offsets_from_the_start_of_the_new_file(tmp_path):
    path = saved(small_model(), tmp_path / "model.tflite")
    append_zip(path, {"labels.txt": "cat\ndog\n", "wörter.txt": "x"})
    model = load(path)
    optimize(model)
    save(model, path)
    data = path.read_bytes()
    (directory,) = struct.unpack_from("<I", data, data.rindex(b"PK\5\6") + 16)
    (first,) = struct.unpack_from("<I", data, directory + 42)
    assert (data[directory : directory + 4], data[first : first + 4]) == (b"PK\1\2", b"PK\3\4")
    with zipfile.ZipFile(path) as archive:
        assert (archive.read("labels.txt"), archive.namelist()[1]) == (b"cat\ndog\n", "wörter.txt")


def test_unknown_trailing_bytes_stay():
    assert to_bytes(from_bytes(to_bytes(small_model()) + b"signed by us")).endswith(b"signed by us")


def rewritten_metadata(name, data, model=None, **options):
    objects = unpacked(model or small_model())
    add_metadata(objects, name, data)
    model = from_bytes(packed(objects))
    result = optimize(model, **options)
    entry = from_bytes(to_bytes(model)).find_metadata(name)
    return entry and bytes(entry.data), result


def test_unknown_metadata_stays_byte_for_byte():
    assert rewritten_metadata("ours", b"\0\1\2")[0] == b"\0\1\2"


def test_the_minimum_runtime_is_recomputed():
    assert rewritten_metadata("min_runtime_version", b"1.5.0")[0] == b"1.8.0".ljust(16, b"\0")


def test_a_memory_plan_is_made_anew_after_a_change_or_dropped_with_a_note():
    plan = struct.pack("<12i", 1, 0, 9, *[-1] * 9)
    assert rewritten_metadata("OfflineMemoryAllocation", plan, passes=[])[0] == plan
    g = GraphBuilder()  # Its RESHAPE can share bytes, which any plan allows.
    model = g.model(g.Reshape(g.Neg(g.Neg(g.input([8, 8]))), [4, 16]))
    fitting = struct.pack("<8i", 1, 0, 5, *[-1] * 5)
    assert rewritten_metadata("OfflineMemoryAllocation", fitting, model)[0] not in (None, fitting)
    data, result = rewritten_metadata("OfflineMemoryAllocation", plan, disable=["plan_memory"])
    assert data is None
    assert "dropped the metadata OfflineMemoryAllocation" in result.notes[0]


def test_control_edges_follow_their_operators():
    g = GraphBuilder()
    x = g.input([2, 2])
    model = g.model(g.Tanh(g.Transpose(g.Transpose(x, [1, 0]), [1, 0])), g.Abs(x))
    edge_from_2_to_3, edge_from_0_to_1 = bytes([1, 1, 1, 4, 6]), bytes([1, 1, 1, 0, 2])
    assert (
        rewritten_metadata("model_control_dependencies", edge_from_2_to_3, model)[0]
        == edge_from_0_to_1
    )


def test_a_model_with_compressed_weights_is_left_as_it_is():
    g = GraphBuilder()
    scale = Quantization.of(0.1)
    objects = unpacked(
        g.model(
            g.Sub(
                g.input([64], DType.INT8, scale),
                g.constant([1] * 64, DType.INT8, scale),
                quantization=scale,
            )
        )
    )
    objects.buffers[1].data = objects.buffers[1].data[:8]
    add_metadata(objects, "COMPRESSION_METADATA", b"1234")
    model = from_bytes(data := packed(objects))
    assert "compressed" in optimize(model).notes[0]
    assert to_bytes(model) == data


def test_unflagged_utf8_names_and_bytes_behind_the_zip_stay(tmp_path):
    path = saved(small_model(), tmp_path / "model.tflite")
    append_zip(path, {"@@.txt": "x"})
    written = to_bytes(
        from_bytes(path.read_bytes().replace(b"@@.txt", "é.txt".encode()) + b"signed")
    )
    assert written.count("é.txt".encode()) == 2
    assert written.endswith(b"signed")
