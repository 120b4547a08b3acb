"""Small files that stand for huge models. Each is refused before it has cost time or memory."""

import tracemalloc

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from circle_rewrite import ModelError
from circle_rewrite.formats import encoder, from_bytes, to_bytes
from circle_rewrite.ir import DType, Model, Quantization
from circle_rewrite.ops import builtin_op
from circle_rewrite.support import limits
from tests.support import GraphBuilder, copy
from tests.support.files import packed

MEGABYTE = 1 << 20
SUBGRAPHS, BUFFERS, METADATA = 2, 4, 6
TENSORS, OPERATORS = 0, 3
DATA, QUANTIZATION, SCALE, CUSTOM_OPTIONS = 0, 4, 2, 5


class File(flatbuffers.Builder):
    """Writes tables that share their parts, which no converter's API would."""

    def table(self, slots, version=0):
        self.StartObject(8)
        self.PrependUint32Slot(0, version, 0)
        for slot, offset in slots.items():
            self.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return self.EndObject()

    def repeated(self, table, count=1):
        self.Prep(4, 0)
        distances = self.Offset() - table + 4 * np.arange(count, 0, -1, dtype=np.uint32)
        return self.CreateNumpyVector(distances)

    def tables(self, slots, count=1):
        return self.repeated(self.table(slots), count)

    def megabyte(self):
        return self.CreateByteVector(bytes(MEGABYTE))

    def model(self, slots):
        self.Finish(self.table({SUBGRAPHS: self.tables({}), **slots}, version=3), b"TFL3")
        return bytes(self.Output())

    def graphs(self, slots, count=1):
        return self.model({SUBGRAPHS: self.tables(slots, count)})


def shared_scales(f):
    quantization = f.table({SCALE: f.CreateNumpyVector(np.ones(100_000, np.float32))})
    return f.graphs({TENSORS: f.tables({QUANTIZATION: quantization}, 1000)})


def weights_at(offsets):
    tensors = [schema.TensorT([MEGABYTE], 9, n) for n in range(1, len(offsets) + 1)]
    buffers = [schema.BufferT(), *(schema.BufferT(None, at, MEGABYTE) for at in offsets)]
    objects = schema.ModelT(3, subgraphs=[schema.SubGraphT(tensors)], buffers=buffers)
    return packed(objects).ljust(max(offsets) + MEGABYTE, b"\0")


TOO_MANY = {
    "subgraphs": lambda f: f.graphs({}, limits.MAX_SUBGRAPHS + 1),
    "operators": lambda f: f.graphs({OPERATORS: f.tables({}, limits.MAX_OPERATORS + 1)}),
    "tensors": lambda f: f.graphs({TENSORS: f.tables({}, limits.MAX_TENSORS + 1)}),
}
UNFOLDING = {
    "operators": lambda f: f.graphs({OPERATORS: f.tables({}, 2000)}, 2000),
    "options": lambda f: f.graphs({OPERATORS: f.tables({CUSTOM_OPTIONS: f.megabyte()}, 1000)}),
    "buffers": lambda f: f.model({BUFFERS: f.tables({DATA: f.megabyte()}, 1000)}),
    "metadata": lambda f: f.model(
        {BUFFERS: f.tables({DATA: f.megabyte()}), METADATA: f.tables({}, 1000)}
    ),
    "scales": shared_scales,
    "offsets": lambda _: weights_at(range(20_000, 20_100)),
}


def assert_refused_cheaply(data, message):
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            from_bytes(data)
        assert tracemalloc.get_traced_memory()[1] < 16 * MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("what", TOO_MANY)
def test_a_count_past_its_limit(what):
    assert_refused_cheaply(TOO_MANY[what](File()), f"{what} are past the limit")


@pytest.mark.parametrize("what", UNFOLDING)
def test_shared_parts_that_unfold(what):
    assert_refused_cheaply(UNFOLDING[what](File()), "its parts overlap")


def test_weights_that_share_an_offset_are_written_once():
    assert len(to_bytes(from_bytes(weights_at([20_000] * 100)))) < 2 * MEGABYTE


def test_nesting_up_to_the_limit_and_past_it():
    def nested(depth):
        graphs = [GraphBuilder().graph()]
        for _ in range(depth):
            g = GraphBuilder()
            g.opaque(builtin_op("CALL_ONCE"), results=[], init_subgraph=graphs[0])
            graphs.insert(0, g.graph())
        return Model(graphs)

    copy(nested(limits.MAX_SUBGRAPH_NESTING))
    with pytest.raises(ModelError, match="nest over 64 deep"):
        copy(nested(limits.MAX_SUBGRAPH_NESTING + 1))


def test_the_writer_shares_no_more_than_the_reader_takes(monkeypatch):
    for module in (limits, encoder):
        monkeypatch.setattr(module, "MAX_REPEATED_BYTES", 100_000)
    g, scales = GraphBuilder(), Quantization.of(np.linspace(0.1, 0.2, 2000), 0, 1)
    x = g.input([1, 2000])
    for _ in range(200):
        x = g.Dequantize(g.Quantize(x, dtype=DType.INT8, quantization=scales))
    assert len(copy(g.model(x)).main) == 400
