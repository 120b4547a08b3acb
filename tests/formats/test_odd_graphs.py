"""Graphs that load, but that no runtime takes. The analyses have to leave them alone."""

import pytest
from ai_edge_litert.schema_py_generated import TensorType

from circle_rewrite.analysis.channel_ranges import ChannelRanges
from circle_rewrite.ir import DType, Quantization
from circle_rewrite.ops import mac_count
from circle_rewrite.passes.tiling.stencils import can_be_tiled
from circle_rewrite.targets import load_target
from tests.formats.fuzz import process
from tests.support import GraphBuilder, optimized, signed
from tests.support.files import packed, unpacked
from tests.support.int8 import int8_input, layer, random_int8, stored


def test_an_integer_filter_without_a_scale_is_written_back():
    g = GraphBuilder()
    weights = g.Dequantize(g.constant(signed(4, 1, 1, 3), DType.FLOAT16))
    x = g.Conv2D(g.input([1, 4, 4, 3]), weights, signed(4))
    objects = unpacked(g.model(g.Conv2D(x, signed(2, 1, 1, 4), signed(2))))
    graph = objects.subgraphs[0]
    stored = graph.tensors[graph.operators[0].inputs[0]]
    stored.type, objects.buffers[stored.buffer].data = TensorType.INT8, [3] * 12
    assert process(packed(objects)) == "written"


@pytest.mark.parametrize(("given", "stated"), [(4, 7), (2**30, 2**30)])
def test_a_result_whose_channels_make_no_sense_gets_no_range(given, stated):
    g = GraphBuilder()
    x, y = g.input([1, given]), g.input([1, given])
    model = g.model(total := g.Add(x, y))
    y.shape, total.shape = None, (1, stated)
    assert total not in ChannelRanges(model.main)


def test_a_layer_without_results_has_no_macs():
    g = GraphBuilder()
    node = g.FullyConnected(g.input([2, 6]), signed(4, 6), None).producer
    node.outputs = []
    assert mac_count(node) == 0


def test_a_transposed_convolution_without_a_stride_is_called_malformed():
    g = GraphBuilder()
    x = int8_input(g, [1, 4, 4, 3])
    y = layer(g, "TransposeConv", x, (5, 3, 3, 3), shape=[1, 8, 8, 5], stride_h=2, stride_w=2)
    y.producer.options["stride_h"] = 0
    assert "malformed" in load_target("tflm").unsupported_reason(y.producer)


def test_a_pool_with_an_empty_window_is_not_tiled():
    g = GraphBuilder()
    pool = g.MaxPool2D(g.input([1, 8, 8, 3]), filter_height=2, filter_width=2).producer
    assert can_be_tiled(pool)
    pool.options["filter_height"] = 0
    assert not can_be_tiled(pool)


def test_a_result_with_a_scale_for_each_channel_is_not_tiled():
    g = GraphBuilder()
    y = g.Relu(int8_input(g, [8, 2]), quantization=Quantization.of([0.1, 0.2], axis=1))
    assert not can_be_tiled(y.producer)


def test_a_zero_point_far_outside_of_its_type_is_reported():
    g = GraphBuilder()
    weights = stored(g, random_int8(4, 6), 0.01, 2**40)
    y = g.FullyConnected(int8_input(g, [2, 6]), weights, None, quantization=Quantization.of(0.2))
    assert optimized(g.model(y), target="tflm")[1].failures
