from circle_rewrite import save
from circle_rewrite.options import Options
from circle_rewrite.pipeline.frugal import rewrite_frugally
from tests.support import GraphBuilder, kinds, signed


def recomputing():
    """A wide tensor is made twice, which is cheaper in memory than to keep it."""
    g = GraphBuilder()
    x, weights = g.input([1, 4]), g.constant(signed(512, 4))
    y = g.ReduceMax(g.FullyConnected(x, weights), [1], keep_dims=True)
    y = g.ReduceMax(g.FullyConnected(g.Add(x, y), signed(1024, 4)), [1], keep_dims=True)
    return g.model(g.Reshape(g.Reshape(g.Mul(g.FullyConnected(x, weights), y), [-1]), [2, -1]))


def test_a_pass_that_raises_the_arena_is_left_out(tmp_path):
    save(recomputing(), tmp_path / "m.tflite")
    model, result, _ = rewrite_frugally(tmp_path / "m.tflite", Options(target="tflm"), None)
    assert result.arena_after <= result.arena_before
    assert "left out common_subexpression_elimination" in result.notes[-1]
    assert (kinds(model).count("FULLY_CONNECTED"), kinds(model).count("RESHAPE")) == (3, 1)


def test_other_targets_keep_every_pass(tmp_path):
    save(recomputing(), tmp_path / "m.tflite")
    _, result, _ = rewrite_frugally(tmp_path / "m.tflite", Options(target="gpu"), None)
    assert "common_subexpression_elimination" in result.rewrites_by_pass
