from tests.support import GraphBuilder, kinds, optimized, signed


def recomputing():
    """A wide tensor is made twice, which is cheaper in memory than to keep it."""
    g = GraphBuilder()
    x, weights = g.input([1, 4]), g.constant(signed(512, 4))
    y = g.ReduceMax(g.FullyConnected(x, weights), [1], keep_dims=True)
    y = g.ReduceMax(g.FullyConnected(g.Add(x, y), signed(1024, 4)), [1], keep_dims=True)
    return g.model(g.Reshape(g.Reshape(g.Mul(g.FullyConnected(x, weights), y), [-1]), [2, -1]))


def test_a_rewrite_that_raises_the_arena_is_refused():
    model, result = optimized(recomputing(), target="tflm")
    assert result.after.ram_bytes <= result.before.ram_bytes
    assert any("the arena would grow" in miss.reason for miss in result.refusals)
    assert (kinds(model).count("FULLY_CONNECTED"), kinds(model).count("RESHAPE")) == (3, 1)


def test_other_targets_take_it():
    _, result = optimized(recomputing(), target="gpu")
    assert "common_subexpression_elimination" in result.rewrites_by_pass
