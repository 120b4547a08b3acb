"""TFLM_DECODE stays directly before its reader."""

import numpy as np
import pytest

from circle_rewrite.analysis.memory.arena import arena_bytes
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Quantization, Value
from circle_rewrite.ops import custom_op
from tests.support import GraphBuilder, copy, kinds, optimized
from tests.support.int8 import int8_input, random_int8
from tests.targets.micro import assert_same_bits

Q = Quantization.of


def decoded(g, shape, per_channel=False):
    """A filter of 4-bit indices, with a table of 16 numbers for each scale."""
    tables, seed = shape[0] if per_channel else 1, len(g.nodes)
    header = [0, 1, 0, 0, 1, (0 if per_channel else 15) << 4 | 4, 16] + [0] * 9
    numbers = [*header, *random_int8(16 * tables, seed=seed).view(np.uint8)]
    indices = random_int8(np.prod(shape) // 2, seed=seed).view(np.uint8)
    scales = Q(np.linspace(0.002, 0.003, tables), axis=0)
    weights = Value("", DType.INT8, shape, scales)
    operands = g.constant(indices, DType.UINT8), g.constant(numbers, DType.UINT8)
    g.opaque(custom_op("TFLM_DECODE"), *operands, results=[weights])
    return weights


def convolved(g, x, weights, stride=1):
    scales = Q(np.multiply(weights.quantization.scales, x.quantization.scale))
    bias = g.constant(np.zeros(weights.shape[0]), DType.INT32, scales)
    return g.Conv2D(x, weights, bias, stride_h=stride, stride_w=stride, quantization=Q(0.1, -3))


def branches(per_channel=False):
    g = GraphBuilder()
    x = int8_input(g, [1, 24, 24, 2])
    wide = [convolved(g, x, decoded(g, (16, 3, 3, 2), per_channel)) for _ in range(2)]
    narrow = [convolved(g, y, decoded(g, (4, 3, 3, 16), per_channel), 2) for y in wide]
    return copy(g.model(g.Add(*narrow, quantization=Q(0.2))))


def assert_in_time(model):
    decodes = [node for node in model.main if node.kind == "TFLM_DECODE"]
    assert decodes
    for node in decodes:
        assert {user for value in node.outputs for user in value.users} == {node.next}


@pytest.mark.parametrize("per_channel", [False, True])
def test_it_moves_with_its_reader(per_channel):
    example = branches(per_channel)
    model, result = optimized(example, target="tflm")
    assert not result.failures and "reorder_for_memory" in result.rewrites_by_pass
    assert arena_bytes(model) < 0.75 * arena_bytes(example)
    assert_in_time(model)
    assert_same_bits(example, model)


def test_it_follows_a_lowering_and_tiles():
    g = GraphBuilder()
    y = convolved(g, int8_input(g, [1, 32, 32, 4]), decoded(g, (32, 5, 5, 4)), 2)
    window = {"filter_height": 4, "filter_width": 4, "stride_h": 4, "stride_w": 4}
    example = copy(g.model(g.MaxPool2D(y, quantization=y.quantization, **window)))
    model, result = optimized(example, target="esp32-s3", max_ram="min")
    assert "PAD" in kinds(model) and not result.failures
    assert_in_time(model)
    assert_same_bits(example, model)


@pytest.mark.parametrize("target", [None, "tflm"])
def test_early_and_shared_ones_are_put_in_their_place(target):
    g = GraphBuilder()
    x = int8_input(g, [1, 6, 6, 4])
    first, second = decoded(g, (4, 3, 3, 4)), decoded(g, (4, 1, 1, 4))
    example = copy(g.model(convolved(g, convolved(g, convolved(g, x, first), second), first)))
    model, result = optimized(example, target=target)
    assert "decode_before_each_reader" in {rewrite.rule for rewrite in result.rewrites}
    assert kinds(model) == ["TFLM_DECODE", "CONV_2D"] * 3
    assert_in_time(model)
    assert_same_bits(example, model)
    assert to_bytes(optimized(model, target=target)[0]) == to_bytes(model)


def test_one_for_an_output_comes_last():
    g = GraphBuilder()
    weights = decoded(g, (4, 1, 1, 4))
    example = copy(g.model(convolved(g, int8_input(g, [1, 6, 6, 4]), weights), weights))
    model, _ = optimized(example)
    assert kinds(model) == ["TFLM_DECODE", "CONV_2D", "TFLM_DECODE"]
    assert_same_bits(example, model)
