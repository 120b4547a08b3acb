"""Layout, type and names of inputs and outputs."""

import click
import numpy as np
import pytest
from click.testing import CliRunner

from circle_rewrite import ModelError, UsageError, convert, load, optimize, optimize_file, save
from circle_rewrite.cli.edit_options import edit_options
from circle_rewrite.edits.apply import apply_edits
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.verifying import verify_edited
from circle_rewrite.formats import to_bytes
from circle_rewrite.ir import Buffer, DType, Quantization
from tests.circle.runtime import needs_onert, run_on_onert
from tests.support import GraphBuilder, kinds, run, run_command, signed


def nchw():
    g = GraphBuilder()
    x = g.Transpose(g.input([1, 3, 4, 5], name="x"), [0, 2, 3, 1])
    return g.model(g.Transpose(g.Conv2D(x, signed(2, 1, 1, 3), signed(2)), [0, 3, 1, 2]))


def test_channels_last_cancels_the_transposes(edit):
    model, _ = edit(nchw(), passes=None, channels_last=True)
    x = signed(1, 3, 4, 5)
    assert (kinds(model), model.main.inputs[0].name) == (["CONV_2D"], "x")
    np.testing.assert_array_equal(
        run(model, x.transpose(0, 2, 3, 1))[0], run(nchw(), x)[0].transpose(0, 2, 3, 1)
    )


def test_what_is_nhwc_already_stays(edit):
    g = GraphBuilder()
    y = g.Conv2D(g.Tanh(g.input([1, 4, 5, 3])), signed(2, 1, 1, 3), signed(2))
    model, notes = edit(g.model(g.Transpose(y, [0, 3, 1, 2])), channels_last=True)
    assert (model.main.inputs[0].shape, model.main.outputs[0].shape) == ((1, 4, 5, 3), (1, 4, 5, 2))
    assert "NHWC already" in notes[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda g, x: g.Split(3, x, num_splits=2)[0],
        lambda g, x: g.StridedSlice(x, [0, 0, 0, 0], [1, 4, 4, 3], [1, 2, 2, 1]),
        lambda g, x: g.Slice(g.SpaceToBatchNd(x, [2, 2], [[0, 0]] * 2), [0] * 4, [4, 2, 2, 3]),
    ],
)
def test_nhwc_shows_through_operators_that_keep_axes(edit, step):
    g = GraphBuilder()
    y = g.Conv2D(step(g, g.input([1, 4, 4, 6])), signed(2, 1, 1, 3), signed(2))
    model, _ = edit(g.model(g.Mean(y, [1], keep_dims=True)), channels_last=True)
    assert "TRANSPOSE" not in kinds(model)


def test_each_input_is_judged_by_its_own_layout(edit):
    g = GraphBuilder()
    image, state, gain = g.input([1, 3, 4, 5]), g.input([1, 4, 5, 2]), g.input([1, 1, 1, 1])
    y = g.Conv2D(g.Transpose(g.Mul(image, gain), [0, 2, 3, 1]), signed(2, 1, 1, 3), signed(2))
    model, _ = edit(g.model(g.Mul(g.Add(y, state), gain)), channels_last=True)
    shapes = [value.shape for value in (*model.main.inputs, *model.main.outputs)]
    assert shapes == [(1, 4, 5, 3), (1, 4, 5, 2), (1, 1, 1, 1), (1, 4, 5, 2)]


def test_channels_last_leaves_no_transpose_in_resnet(edit, corpus):
    assert "TRANSPOSE" not in kinds(
        edit(corpus("torch_resnet"), passes=None, channels_last=True)[0]
    )


def quantized_core(edge):
    """An int8 model with inputs and outputs of another type, or of its own."""
    inner, g = Quantization.of(0.05, -3), GraphBuilder()
    outer = {DType.UINT8: Quantization.of(0.05, 125), DType.INT8: inner}.get(edge)
    x = g.input([1, 2, 3, 4], edge, outer, "x")
    y = g.Pad(
        x if edge is DType.INT8 else g.Quantize(x, dtype=DType.INT8, quantization=inner),
        [[0, 0]] * 3 + [[1, 0]],
    )
    if edge is not DType.INT8:
        y = g.Quantize(y, dtype=edge, quantization=outer) if outer else g.Dequantize(y)
    return g.model(y)


@pytest.mark.parametrize("edge", [DType.FLOAT32, DType.INT8, DType.UINT8])
@pytest.mark.parametrize(
    ("io_type", "operators", "described"),
    [
        ("int8", 1, "int8 with scale 0.0500000007 and zero point -3"),
        ("uint8", 3, "uint8 with scale 0.0500000007 and zero point 125"),
        ("int16", 5, "int16 with scale 0.0500000007 and zero point 0"),
        ("float32", 3, "float32"),
    ],
)
def test_io_types(edit, edge, io_type, operators, described):
    model, notes = edit(quantized_core(edge), io_type=io_type)
    assert notes == [f"input 'x' is {described}", f"output 'output_0' is {described}"]
    assert {str(value.dtype) for value in (*model.main.inputs, *model.main.outputs)} == {io_type}
    assert len(model.main) == operators


def test_all_edits_at_once(edit):
    model, _ = edit(
        quantized_core(DType.FLOAT32),
        batch=2,
        io_type="uint8",
        channels_last=True,
        rename={"x": "image"},
        strip=True,
    )
    image = model.signatures[0].inputs["image"]
    assert (image.name, image.shape, image.dtype) == ("image", (2, 3, 4, 2), DType.UINT8)


def test_a_16_bit_core_takes_8_bits_only_where_its_edges_had_them(edit):
    def with_edges(dtype, scale):
        g, outer = GraphBuilder(), Quantization.of(scale)
        x = g.input([6], dtype, outer)
        y = g.Quantize(x, dtype=DType.INT16, quantization=Quantization.of(0.001))
        return g.model(g.Quantize(g.Pad(y, [[1, 0]]), dtype=dtype, quantization=outer))

    _, notes = edit(with_edges(DType.INT8, 0.25), io_type="uint8")
    assert all(note.endswith("uint8 with scale 0.25 and zero point 128") for note in notes)
    with pytest.raises(ModelError, match="uint8 cannot hold its int16 numbers"):
        edit(with_edges(DType.INT16, 0.002), io_type="uint8")


def test_a_float_model_has_no_scale_to_offer(edit):
    with pytest.raises(ModelError, match="computes it in floats"):
        edit(nchw(), io_type="int8")


def test_indices_keep_their_type_and_a_float_output_is_reported(edit):
    g = GraphBuilder()
    x = g.input([5, 2], DType.INT8, Quantization.of(0.1))
    y = g.Tanh(g.Dequantize(g.Gather(x, g.input([3], DType.INT32))))
    model, notes = edit(g.model(y), io_type="uint8")
    assert [value.dtype for value in model.main.inputs] == [DType.UINT8, DType.INT32]
    assert "stays float32" in notes[-1]


def test_an_int32_result_with_a_scale_is_converted_and_raw_bytes_are_reported(edit):
    g = GraphBuilder()
    x = g.Quantize(
        g.Cast(g.input([4], DType.UINT8), dtype=DType.FLOAT32),
        dtype=DType.INT16,
        quantization=Quantization.of(0.5),
    )
    y = g.Quantize(x, dtype=DType.INT32, quantization=Quantization.of(0.25))
    model, notes = edit(g.model(y), io_type="float32")
    assert kinds(model) == ["CAST", "QUANTIZE", "DEQUANTIZE"]
    assert notes[-1] == "input 'input_0' stays uint8: it has no single scale"


@pytest.mark.parametrize("request_", [{"io_type": "uint8"}, {"channels_last": True}])
def test_an_output_that_is_listed_twice_is_converted_once(request_):
    model = quantized_core(DType.INT8)
    model.main.set_interface(model.main.inputs, model.main.outputs * 2)
    assert len(apply_edits(model, Edits(**request_)).notes) == 2
    assert (len(model.main), len(set(model.main.outputs))) == (3, 1)


@pytest.mark.parametrize("request_", [{"io_type": "int8"}, {"channels_last": True}])
def test_an_input_that_is_converted_can_be_renamed_by_index(edit, request_):
    model, notes = edit(quantized_core(DType.FLOAT32), rename={"#0": "image"}, **request_)
    assert (model.main.inputs[0].name, list(model.signatures[0].inputs)) == ("image", ["image"])
    assert notes[0].startswith("input 'image'")


def test_names_can_be_swapped_but_not_shared(edit):
    model, _ = edit(nchw(), rename={"x": "output_0", "output_0": "x"})
    assert (list(model.signatures[0].inputs), model.main.outputs[0].name) == (["output_0"], "x")
    with pytest.raises(UsageError, match="two tensors"):
        edit(nchw(), rename={"x": "output_0"})


def test_strip_leaves_only_the_interface_named(edit):
    g = GraphBuilder()
    original = g.model(g.Tanh(g.Sub(g.input([3]), signed(3))))
    original.extras = {"description": "converted by a tool"}
    for name in ("CONVERSION_METADATA", "mine"):
        original.set_metadata(name, b"data")
    model, _ = edit(original, passes=["replace_sub_with_add"], strip=True)
    assert {value.name for value in model.main.values()} == {"", "input_0", "output_0"}
    assert [entry.name for entry in model.metadata] == ["mine"]
    assert b"converted" not in to_bytes(model)


@needs_onert
def test_onert_runs_a_stripped_model(edit):
    model, x = edit(nchw(), strip=True)[0], signed(1, 3, 4, 5)
    convert(model, "circle")
    np.testing.assert_allclose(run_on_onert(model, x)[0], run(nchw(), x)[0], atol=1e-5)


@pytest.mark.parametrize(
    "request_", [{"channels_last": True}, {"batch": 2}, {"outputs": ["conv"]}, {"inputs": ["conv"]}]
)
def test_verification_notices_a_wrong_edit(tmp_path, request_):
    g = GraphBuilder()
    y = g.Mul(g.input([1, 3, 3, 3]), signed(3))
    y.name = "conv"
    save(g.model(g.Mul(y, signed(3))), source := tmp_path / "source.tflite")
    model, edits = load(source), Edits(**request_)
    apply_edits(model, edits)
    weights = [node.y for node in model.main if node.kind == "MUL"][-1]
    weights.buffer = Buffer(weights.array[::-1].tobytes())
    save(model, wrong := tmp_path / "wrong.tflite")
    assert "differs" in verify_edited(source, wrong, edits).message
    assert verify_edited(source, source, edits).failed


def parsed(*words):
    command = click.command()(edit_options(lambda **request: Edits(**request)))
    return CliRunner().invoke(command, words, standalone_mode=False)


def test_flags_keep_punctuation_in_names():
    words = "--input-shape", "a=b,c:0=1,-1,3", "--outputs", "p,q;r", "--rename", "k=v=new"
    edits = parsed(*words).return_value
    assert edits.input_shapes == {"a=b,c:0": [1, -1, 3]}
    assert (edits.outputs, edits.rename) == (("p,q;r",), {"k=v": "new"})


@pytest.mark.parametrize("word", ["x", "x=1x3", "=1"])
def test_a_malformed_shape_is_a_wrong_call(word):
    assert isinstance(parsed("--input-shape", word).exception, click.BadParameter)


def test_verification_follows_a_pass_that_fixes_sizes(tmp_path):
    g = GraphBuilder()
    save(g.model(g.Tanh(g.input([None, 3, 4, 5]))), source := tmp_path / "source.tflite")
    model, edits = load(source), Edits(channels_last=True)
    optimize(model, channels_last=True, enable=["dynamic_batch_to_single_batch"])
    save(model, fixed := tmp_path / "fixed.tflite")
    assert verify_edited(source, fixed, edits).failed
    assert verify_edited(source, fixed, edits, sizes_fixed=True).passed


def test_the_command_verifies_edits_with_samples_for_the_original(tmp_path):
    save(nchw(), source := tmp_path / "source.tflite")
    np.savez(samples := tmp_path / "samples.npz", x=signed(1, 3, 4, 5))
    flags = "--channels-last", "--rename", "x=image", "--strip", "--verify-data", samples
    done = run_command("optimize", source, "-o", tmp_path / "out.tflite", *flags)
    assert done.exit_code == 0
    assert "passed" in done.stdout and "given samples" in done.stdout
    assert load(tmp_path / "out.tflite").signatures[0].inputs["image"].shape == (1, 4, 5, 3)


def test_outputs_that_never_vary_leave_an_edit_unverified(tmp_path):
    g = GraphBuilder()
    save(
        g.model(g.Logistic(g.Add(g.Tanh(g.input([1, 4])), 100.0))), source := tmp_path / "a.tflite"
    )
    result = optimize_file(source, tmp_path / "b.tflite", rename={"input_0": "x"}, verify=True)
    assert result.verification.status == "unverified"
