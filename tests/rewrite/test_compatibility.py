"""A plain run keeps a model running where it ran, or says what it gave up."""

from circle_rewrite import check
from tests.support import GraphBuilder, kinds, model_of, optimized, quantized, signed
from tests.support.int8 import int8_input


def test_one_operator_is_not_worth_a_newer_runtime():
    clip = model_of(lambda g, x: g.Minimum(g.Maximum(x, 0.0), 1.0), [8])
    assert not check(optimized(clip)[0], "tflm")
    layer = model_of(
        lambda g, x: g.Relu(
            g.TransposeConv([1, 8, 8, 2], signed(2, 3, 3, 2), x, stride_h=2, stride_w=2)
        ),
        [1, 4, 4, 2],
    )
    assert kinds(optimized(layer)[0]) == ["TRANSPOSE_CONV", "RELU"]


def test_a_quantized_model_still_runs_on_tflite_micro():
    g = GraphBuilder()
    x = int8_input(g, [8])
    low, high = (quantized(g, bound, 0.05, -3) for bound in (-1, 1))
    raised = g.Maximum(x, low, quantization=x.quantization)
    assert not check(
        optimized(g.model(g.Minimum(raised, high, quantization=x.quantization)))[0], "tflm"
    )


def gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Mul(g.Mul(x, x), x), 0.044715)), 0.7978845608)
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1.0))


def test_a_target_file_that_extends_the_gpu_keeps_the_note_on_versions(tmp_path):
    (phone := tmp_path / "phone.toml").write_text('extends = "gpu"')
    own, builtin = (optimized(model_of(gelu, [1, 8]), target=t)[1].notes for t in (phone, "gpu"))
    assert own == builtin and any("needs TFLite 2.9" in note for note in own)


def test_a_real_gain_names_the_operator_and_the_remedy():
    model, result = optimized(model_of(gelu, [8]))
    assert kinds(model) == ["GELU"]
    newer, lost = result.notes
    assert "needs TFLite 2.9" in newer and "GELU" in newer and "--runtime" in newer
    assert "no longer runs on TFLite Micro" in lost and "--target tflm" in lost


def test_a_release_alone_says_as_much_about_tflite_micro():
    (lost,) = optimized(model_of(gelu, [8]), runtime="2.17")[1].notes
    assert "no longer runs on TFLite Micro" in lost
