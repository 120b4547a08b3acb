"""ESP-NN, old releases of TFLite Micro, and the names of cores."""

import pytest

from circle_rewrite import check
from circle_rewrite.errors import UsageError
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import DType, Padding, Quantization
from circle_rewrite.targets import blockers, load_target
from tests.support import GraphBuilder, copy, kinds, model_of, optimized, signed
from tests.support.checks import passes_with
from tests.support.int8 import Q, int8_input, layer, random_int8
from tests.support.networks import mobile_network
from tests.targets.micro import assert_same_bits, check_lowered, random_inputs

ESP = load_target("esp32-s3")


def rules(result):
    return {rewrite.rule for rewrite in result.rewrites}


def windowed(spelling, shape, taps, stride, channels=8, pads=None, padding=Padding.SAME):
    g = GraphBuilder()
    x = int8_input(g, [1, *shape])
    if pads:
        x, padding = g.Pad(x, [(0, 0), *pads, (0, 0)]), Padding.VALID
    taps = (taps, taps) if isinstance(taps, int) else taps
    weights = (channels, *taps, shape[2]) if spelling == "Conv2D" else (1, *taps, channels)
    strides = {"stride_h": stride, "stride_w": stride}
    return copy(g.model(layer(g, spelling, x, weights, padding=padding, **strides)))


def depthwise(shape, taps, stride, **options):
    return windowed("DepthwiseConv2D", shape, taps, stride, shape[2], **options)


UNEVEN = [
    windowed("Conv2D", (32, 32, 3), 7, 2, pads=[(2, 3), (2, 3)]),
    windowed("Conv2D", (16, 16, 3), 5, 2, pads=[(1, 2), (1, 2)]),
    windowed("Conv2D", (9, 10, 8), 3, 2, pads=[(1, 1), (0, 1)]),
    depthwise((9, 10, 16), 3, 2, pads=[(1, 1), (0, 1)]),
    depthwise((28, 28, 48), 5, 1, pads=[(2, 2), (2, 2)]),
]


@pytest.mark.parametrize("example", UNEVEN)
def test_a_pad_stays_where_esp_nn_would_misread_same(example):
    for target in (None, "tflm", "esp32-s3"):
        assert "PAD" in kinds(optimized(example, target=target)[0])
    assert "fuse_pad_with_conv" in optimized(example, target="cortex-m4")[1].rewrites_by_pass


def test_a_target_file_names_its_libraries(tmp_path):
    (board := tmp_path / "board.toml").write_text('extends = "tflm"\nlibraries = ["xtensa"]')
    assert kinds(optimized(UNEVEN[0], target=board)[0]) == ["CONV_2D"]
    board.write_text('extends = "tflm"\nlibraries = ["esp_nn"]')
    with pytest.raises(UsageError, match="esp-nn"):
        load_target(board)


@pytest.mark.parametrize("pads", [[(1, 1), (1, 1)], [(0, 1), (0, 1)]])
def test_paddings_that_esp_nn_gets_right_are_still_fused(pads):
    size = 9 if pads[0][0] else 10
    example = windowed("Conv2D", (size, size, 8), 3, 2, pads=pads)
    assert kinds(optimized(example, target="tflm")[0]) == ["CONV_2D"]


def softmax(shape):
    g = GraphBuilder()
    return g.model(g.Softmax(int8_input(g, shape), quantization=Quantization.of(2**-8, -128)))


@pytest.mark.parametrize(
    ("rule", "example"),
    [
        ("pad_explicitly", windowed("Conv2D", (32, 32, 3), 7, 2)),
        ("pad_explicitly", depthwise((9, 10, 16), 3, 2)),
        ("pad_explicitly", depthwise((28, 28, 48), 5, 1)),
        ("pad_to_whole_strides", depthwise((56, 56, 16), 3, 2)),
        ("pad_to_whole_strides", depthwise((57, 57, 16), 3, 2, padding=Padding.VALID)),
        ("softmax_of_rows", softmax([1, 1, 1, 10])),
        ("softmax_of_rows", softmax([10])),
    ],
)
def test_esp32_s3_lowers_what_its_kernels_get_wrong(rule, example):
    assert [finding.fixable for finding in check(example, "esp32-s3")] == [True]
    model, result = optimized(example, target="esp32-s3")
    assert rule in rules(result)
    assert not blockers(model, ESP)
    assert_same_bits(example, model)
    assert to_bytes(optimized(model, target="esp32-s3")[0]) == to_bytes(model)
    assert kinds(optimized(example, target="cortex-m4", passes=[])[0]) == kinds(example)


@pytest.mark.parametrize(("target", "is_told"), [("tflm", True), ("cortex-m4", False)])
def test_tflm_points_to_esp32_s3(target, is_told):
    assert passes_with("point_to_esp32_s3") == ["simplify_layers"]
    _, result = optimized(windowed("Conv2D", (32, 32, 3), 7, 2), target=target)
    assert any("--target esp32-s3" in note for note in result.notes) == is_told


@pytest.mark.parametrize(
    ("example", "scratch"),
    [
        (windowed("Conv2D", (8, 8, 16), 1, 1), 448),
        (windowed("Conv2D", (2, 3, 12), 1, 1), 288),
        (windowed("Conv2D", (32, 32, 3), 3, 1), 416),
        (windowed("Conv2D", (32, 32, 16), 3, 1), 39_392),
        (windowed("Conv2D", (10, 10, 6), 3, 2), 2_880),
        (depthwise((12, 12, 16), 3, 1), 3_296),
        (depthwise((64, 64, 16), 3, 1), 3_328),
        (depthwise((12, 12, 24), 3, 2), 7_776),
        (depthwise((12, 12, 8), 3, 1), 2_480),
        (depthwise((12, 12, 6), 3, 1), 3_712),
        (depthwise((12, 12, 3), 3, 1), 32),
        (depthwise((12, 12, 16), 5, 1), 5_440),
        (depthwise((48, 48, 16), 5, 1), 8_512),
        (windowed("DepthwiseConv2D", (12, 12, 1), 3, 1), 464),
    ],
)
def test_scratch_is_what_esp_nn_asks_for(example, scratch):
    """The figures are those that ESP-NN 1.2.3's own functions return."""
    assert ESP.cost.memory.scratch_bytes(*example.main) == [scratch]


def test_a_budget_counts_the_scratch():
    example = mobile_network(32, 1)
    model, result = optimized(example, target="esp32-s3", max_ram="40KB")
    assert not result.failures and result.after.ram_bytes <= 40 * 1024 < result.before.ram_bytes
    assert_same_bits(example, model)


@pytest.mark.parametrize("shape", [(40_000, 1, 4), (2, 70_000, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_axis_too_long_for_int16_is_convolved_in_stretches(shape, stride):
    example = depthwise(shape, (3, 3), stride)
    assert "counts only 32,767" in str(*blockers(example, load_target("tflm")))
    model, result = optimized(example, target="tflm")
    assert not result.failures and kinds(model).count("DEPTHWISE_CONV_2D") > 1
    assert "convolve_in_stretches" in rules(result)
    assert_same_bits(example, model)


def test_cortex_m4_has_room_for_armclang_and_int4():
    memory = load_target("cortex-m4").cost.memory
    assert memory.scratch_bytes(*windowed("Conv2D", (4, 4, 24), 1, 1).main) == [4 * 24]
    (node,) = depthwise((4, 4, 8), 3, 1).main
    assert memory.scratch_bytes(node) == []
    node.filter.dtype = DType.INT4
    assert memory.scratch_bytes(node) == [18 * 8]


def one_pixel(g):
    """It is faster as a dense layer, and there is RAM for that below the peak before it."""
    x = int8_input(g, [1, 4, 4, 256])
    window = {"filter_height": 4, "filter_width": 4, "stride_h": 4, "stride_w": 4}
    x = g.MaxPool2D(g.Abs(x, quantization=x.quantization), quantization=x.quantization, **window)
    return layer(g, "Conv2D", x, (64, 1, 1, 256))


def scales_of_dense_layers(model):
    return [len(n.filter.quantization.scales) for n in model.main if n.kind == "FULLY_CONNECTED"]


def test_a_dense_layer_with_a_scale_for_each_channel_needs_a_recent_runtime():
    g = GraphBuilder()
    y = one_pixel(g)
    example = copy(g.model(y))
    assert not scales_of_dense_layers(optimized(example, target="cortex-m4")[0])
    assert scales_of_dense_layers(optimized(example, target="cortex-m4", runtime="2.17")[0]) == [64]


def test_a_model_that_has_such_a_layer_needs_one_anyway():
    g = GraphBuilder()
    y = one_pixel(g)
    example = g.model(layer(g, "FullyConnected", y, random_int8(4, 64)))
    assert scales_of_dense_layers(optimized(example, target="cortex-m4")[0]) == [64, 4]


@pytest.mark.parametrize(
    ("spread", "runtime", "scales"), [(127, None, []), (127, "2.17", [5]), (50, None, [1])]
)
def test_a_uint8_dense_layer_gets_a_form_that_the_runtime_reads(spread, runtime, scales):
    g = GraphBuilder()
    numbers = random_int8(5, 36).astype(int) * spread // 127 + 128
    weights = g.constant(numbers, DType.UINT8, Q(0.01, 100))
    bias = g.constant([900, -700, 0, 50, 3], DType.INT32, Q(0.01 * 0.05))
    x = g.input([3, 36], DType.UINT8, Q(0.05, 120))
    example = g.model(g.FullyConnected(x, weights, bias, quantization=Q(0.5, 128)))
    model, _ = check_lowered(example, random_inputs(example), steps=2, target="tflm")
    if runtime:
        model, _ = optimized(example, target="tflm", runtime=runtime)
    assert scales_of_dense_layers(model) == scales


def test_a_uint8_layer_that_esp_nn_would_pad_wrongly_as_int8_gets_a_pad():
    g = GraphBuilder()
    weights = g.constant(random_int8(1, 3, 3, 16).astype(int) // 2 + 128, DType.UINT8, Q(0.01, 128))
    x = g.input([1, 9, 10, 16], DType.UINT8, Q(0.05, 120))
    y = g.DepthwiseConv2D(x, weights, stride_h=2, stride_w=2, quantization=Q(0.1, 128))
    example = g.model(y)
    model, _ = check_lowered(example, random_inputs(example), steps=1, target="tflm")
    assert kinds(model) == ["QUANTIZE", "PAD", "DEPTHWISE_CONV_2D", "QUANTIZE"]
    assert "PAD" not in kinds(optimized(example, target="cortex-m4")[0])


def test_truth_values_are_gathered_without_floats():
    g = GraphBuilder()
    example = g.model(g.Gather(g.input([4, 3], DType.BOOL), [2, 0, 3], axis=0))
    model, result = check_lowered(example, [signed(4, 3) > 0])
    assert "move_as_int8" in rules(result)
    assert not any(value.dtype.is_float for value in model.main.values())


def test_firmware_of_2022_gets_no_activation_in_a_transposed_convolution():
    def build(g, x):
        return g.Relu(g.TransposeConv([1, 8, 8, 2], signed(2, 2, 2, 3), x, stride_h=2, stride_w=2))

    example = model_of(build, [1, 4, 4, 3])
    assert "RELU" in kinds(optimized(example, target="tflm")[0])
    assert "RELU" not in kinds(optimized(example, target="tflm", runtime="2.17")[0])


def test_a_transposed_convolution_that_runs_in_no_form_settles():
    g = GraphBuilder()
    y = layer(g, "TransposeConv", int8_input(g, [1, 4, 4, 2]), (2, 3, 3, 2), shape=[1, 4, 4, 2])
    model, result = optimized(g.model(y), runtime="2.1")
    assert kinds(model) == ["TRANSPOSE_CONV"] and "needs TFLite 2.3" in result.failures[0]


@pytest.mark.parametrize(
    ("core", "name"),
    [
        ("cortex-m7", "cortex-m4"),
        ("Cortex-M33", "cortex-m4"),
        ("cortex-m85", "cortex-m55"),
        ("ethos-u65", "ethos-u"),
        ("esp32s3", "esp32-s3"),
    ],
)
def test_a_core_names_the_target_that_covers_it(core, name, tmp_path):
    assert load_target(core) is load_target(name)
    (board := tmp_path / "board.toml").write_text(f'extends = "{core}"')
    assert load_target(board).passes == load_target(name).passes


def test_a_core_that_no_target_covers_is_refused():
    with pytest.raises(UsageError, match="cortex-m0"):
        load_target("cortex-m0")


def test_a_file_that_extends_esp32_s3_keeps_its_limits(tmp_path):
    (board := tmp_path / "board.toml").write_text('extends = "esp32-s3"')
    assert blockers(softmax([1, 1, 1, 10]), load_target(board))
