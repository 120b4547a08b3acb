import numpy as np
import pytest

from circle_rewrite import DType, GraphBuilder, ModelError, Padding, load, optimize_file, save
from tests.support.checks import assert_same_results, optimized, run_command
from tests.support.graphs import custom, cut, signed
from tests.support.int8 import int8_input
from tests.support.networks import convolution


def detector(height, width, dtype=DType.FLOAT32):
    """Every constant that states a size is worked out from the image's, as a converter does."""
    g, shape = GraphBuilder(), (1, height, width, 3)
    x = int8_input(g, shape) if dtype is DType.INT8 else g.input(shape)
    fine = convolution(g, "Conv2D", x, 8, (3, 3), stride_h=2, stride_w=2)
    coarse = convolution(g, "Conv2D", fine, 8, (3, 3), stride_h=2, stride_w=2)
    (_, rows, columns, _), scale = fine.shape, coarse.quantization
    window = {
        "filter_height": coarse.shape[1],
        "filter_width": coarse.shape[2],
        "padding": Padding.VALID,
    }
    pooled = g.AveragePool2D(coarse, quantization=scale, **window)
    context = g.ResizeBilinear(pooled, [rows, columns], quantization=scale)
    merged = g.Concatenation(g.ResizeNearestNeighbor(coarse, [rows, columns]), context, axis=3)
    head = convolution(
        g,
        "Conv2D",
        g.Add(convolution(g, "Conv2D", merged, 8, (1, 1)), fine, quantization=scale),
        12,
        (1, 1),
    )
    tokens = g.Reshape(head, [1, rows * columns, 12])
    image = g.Reshape(
        g.Softmax(tokens) if not scale else g.Abs(tokens, quantization=scale),
        [1, rows, columns, 12],
    )
    outputs = [g.Reshape(head, [1, rows * columns * 3, 4]), cut(g, image, np.s_[:], np.s_[1:rows])]
    if not scale:
        up = g.TransposeConv(
            [1, height, width, 2], signed(2, 3, 3, 12), image, stride_h=2, stride_w=2
        )
        outputs.append(g.Slice(up, [0, 1, 0, 0], [1, height - 2, width, 1]))
    return g.model(*outputs)


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8])
@pytest.mark.parametrize("size", [(16, 16), (48, 32), (21, 35)])
def test_it_matches_the_network_built_at_that_size(size, dtype):
    model, _ = optimized(detector(24, 24, dtype), input_shapes={"input_0": [1, *size, 3]})
    assert_same_results(detector(*size, dtype), model)


def test_the_command_verifies_it(tmp_path):
    save(detector(24, 24), source := tmp_path / "m.tflite")
    result = optimize_file(
        source, tmp_path / "o.tflite", input_shapes={"input": [1, 16, 16, 3]}, verify=True
    )
    assert not result.failures and load(tmp_path / "o.tflite").main.outputs[0].shape == (1, 192, 4)


def named(g, *shape):
    value = g.constant(signed(*shape))
    value.name = "learned"
    return value


@pytest.mark.parametrize(
    "compute",
    [
        lambda g, x: g.FullyConnected(g.Reshape(x, [-1, 192]), named(g, 5, 192)),
        lambda g, x: g.FullyConnected(x, named(g, 5, 192)),
        lambda g, x: g.Add(g.Reshape(x, [1, 64, 3]), named(g, 1, 64, 3)),
        lambda g, x: custom(
            g, "TFLite_Detection_PostProcess", g.Reshape(x, [1, 48, 4]), named(g, 48, 4)
        ),
    ],
    ids=["flatten", "implicit flatten", "position embedding", "anchors"],
)
def test_values_that_depend_on_the_size_are_named(compute):
    g = GraphBuilder()
    with pytest.raises(ModelError, match=r"'learned' of shape .* is made for the former size"):
        optimized(
            g.model(compute(g, g.input([1, 8, 8, 3]))), input_shapes={"input_0": [1, 16, 16, 3]}
        )


def test_a_resize_that_fits_any_image_to_the_network_stays():
    g = GraphBuilder()
    original = g.model(g.ResizeBilinear(g.input([1, 30, 40, 3]), [16, 16]))
    model, _ = optimized(original, input_shapes={"input_0": [1, 60, 60, 3]})
    assert model.main.outputs[0].shape == (1, 16, 16, 3)


def test_the_graph_shows_the_indices_that_edits_take(tmp_path):
    save(detector(8, 8), source := tmp_path / "m.tflite")
    value = next(iter(load(source).main)).output
    assert (
        f"f32[1,4,4,8] #{value.position} = CONV_2D"
        in run_command("inspect", source, "--graph").stdout
    )


def with_transpose(height, width):
    g = GraphBuilder()
    x = g.input([1, height, width, 4])
    tokens = g.Softmax(g.Reshape(x, [1, height * width, 4]))
    mean = g.ResizeBilinear(g.Mean(x, [1, 2], keep_dims=True), [height, width])
    image = g.Add(g.Reshape(tokens, [1, height, width, 4]), mean)
    turned = g.Tanh(g.Transpose(x, [0, 2, 1, 3]))
    half = g.MaxPool2D(image, filter_height=2, filter_width=2, stride_h=2, stride_w=2)
    return g.model(turned, g.ResizeBilinear(half, [height, width]))


@pytest.mark.parametrize("size", [(8, 16), (16, 8), (12, 16)])
def test_the_height_and_the_width_of_a_square_are_kept_apart(size):
    model, _ = optimized(with_transpose(8, 8), input_shapes={"input_0": [1, *size, 4]})
    assert_same_results(with_transpose(*size), model)
