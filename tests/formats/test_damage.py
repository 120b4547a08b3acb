import io
import struct
import tracemalloc
import zipfile

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

from circle_rewrite import ModelError, load, optimize_file
from circle_rewrite.formats import from_bytes, to_bytes
from tests.formats.fuzz import fuzz
from tests.support import GraphBuilder, custom
from tests.support.files import append_zip, packed, saved, small_model, unpacked


def tensor(objects, index):
    return objects.subgraphs[0].tensors[index]


def operator(objects, index):
    return objects.subgraphs[0].operators[index]


def call_itself(objects):
    options = schema.CallOnceOptionsT(0)
    code = schema.BuiltinOptions.CallOnceOptions
    objects.subgraphs[0].operators.append(
        schema.OperatorT(0, builtinOptionsType=code, builtinOptions=options)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: setattr(m, "version", 4), "schema version 4"),
        (lambda m: setattr(m, "subgraphs", []), "no subgraph"),
        (lambda m: setattr(tensor(m, 0), "buffer", 99), "buffer 99"),
        (lambda m: setattr(tensor(m, 0), "type", 99), "type 99"),
        (lambda m: setattr(tensor(m, 0), "shape", [1] * 33), "past the limit"),
        (lambda m: setattr(m.buffers[1], "data", [0] * 4), "needs 12 bytes"),
        (lambda m: setattr(m.buffers[1], "data", [0] * 400), "needs 12 bytes"),
        (lambda m: setattr(m.buffers[1], "offset", 1 << 40), "truncated"),
        (lambda m: setattr(operator(m, 0), "opcodeIndex", 99), "operator code 99"),
        (lambda m: setattr(operator(m, 0), "inputs", [-2]), "tensor -2"),
        (lambda m: setattr(operator(m, 0), "inputs", operator(m, 5).outputs), "cycle"),
        (lambda m: setattr(operator(m, 0), "outputs", operator(m, 1).outputs), "two operators"),
        (lambda m: setattr(m.signatureDefs[0], "subgraphIndex", 5), "subgraph 5"),
        (lambda m: setattr(tensor(m, 4), "shape", [1 << 30, 0]), "absurd shape"),
        (call_itself, "call each other in a cycle"),
    ],
)
def test_damage_is_named(damage, message):
    objects = unpacked(small_model())
    damage(objects)
    with pytest.raises(ModelError, match=message):
        from_bytes(packed(objects))


def test_operators_of_an_npu_may_each_write_a_part_of_one_tensor(tmp_path):
    g = GraphBuilder()
    x = g.input([4])
    objects = unpacked(g.model(g.Add(custom(g, "ethos-u", x), custom(g, "ethos-u", x))))
    operator(objects, 1).outputs = operator(objects, 0).outputs
    (source := tmp_path / "vela.tflite").write_bytes(packed(objects))
    optimize_file(source, written := tmp_path / "out.tflite")
    assert written.read_bytes() == source.read_bytes()


def test_a_field_of_a_newer_schema_is_refused_by_name():
    builder = flatbuffers.Builder()
    builder.StartObject(15)
    builder.PrependUint32Slot(14, 1, 0)
    builder.Finish(builder.EndObject(), b"TFL3")
    with pytest.raises(ModelError, match="Model has a field in slot 14"):
        from_bytes(bytes(builder.Output()))


def test_every_truncation_is_noticed(tmp_path):
    path = saved(small_model(), tmp_path / "model.tflite")
    flatbuffer = len(to_bytes(small_model()))
    append_zip(path, {"labels.txt": "cat"})
    data = path.read_bytes()
    for size in (*range(1, flatbuffer), *range(flatbuffer + 4, len(data))):
        with pytest.raises(ModelError, match="truncated"):
            from_bytes(data[:size])


def with_zip(method, content, stated_size=None):
    file = io.BytesIO(to_bytes(small_model()))
    with zipfile.ZipFile(file, "a", method) as archive:
        archive.writestr("labels.txt", content)
    data = bytearray(file.getvalue())
    if stated_size is not None:
        struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, stated_size)
    return bytes(data)


@pytest.mark.parametrize(
    ("method", "stated_size", "message"),
    [
        (zipfile.ZIP_DEFLATED, (1 << 30) + 1, "past the limit"),
        (zipfile.ZIP_DEFLATED, 10, "Bad CRC"),
        (zipfile.ZIP_BZIP2, 10, "neither stored nor deflated"),
    ],
)
def test_a_zip_is_never_unpacked_past_its_stated_size(method, stated_size, message):
    data = with_zip(method, bytes(8 << 20), stated_size)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_every_damaged_byte_of_a_zip_ends_in_a_model_or_a_message(method):
    data = with_zip(method, "cat\ndog\n")
    refused = 0
    for place in range(data.index(b"PK\3\4"), len(data)):
        for byte in (b"\0", b"\x0e", b"\xff"):
            try:
                model = from_bytes(data[:place] + byte + data[place + 1 :])
            except ModelError:
                refused += 1
            else:
                from_bytes(to_bytes(model))
    assert refused > 100


def test_an_endless_stream_is_refused():
    with pytest.raises(ModelError, match="has to be a regular file"):
        load("/dev/zero")


def test_mutated_files_end_in_a_model_or_a_message():
    outcomes, faults = fuzz(first=0, count=1500)
    assert not faults
    assert min(outcomes["refused"], outcomes["written"]) > 100
