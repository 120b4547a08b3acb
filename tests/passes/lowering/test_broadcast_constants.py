import pytest

from tests.support import GraphBuilder, check_refused, check_rule, optimized, signed

RULE = "repeat_along_channels"


@pytest.mark.parametrize(("spelling", "order"), [("Add", -1), ("Mul", 1), ("Div", 1), ("Sub", -1)])
def test_the_constant_gets_every_channel(spelling, order):
    g = GraphBuilder()
    original = g.model(getattr(g, spelling)(*(g.input([1, 3, 4, 5]), signed(1, 3, 4, 1))[::order]))
    for model in (
        check_rule(RULE, original),
        optimized(original, enable=["expand_broadcast_const"])[0],
    ):
        (node,) = model.main
        assert node.x.shape == node.y.shape == (1, 3, 4, 5)


@pytest.mark.parametrize("shape", [(), (5,), (1, 1, 4, 1), (1, 3, 4, 5)])
def test_other_broadcasts_stay(shape):
    g = GraphBuilder()
    check_refused(RULE, g.model(g.Add(g.input([1, 3, 4, 5]), signed(*shape))), "last axis")
