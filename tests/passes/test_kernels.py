import pytest

from circle_rewrite.ir import Activation
from tests.support import GraphBuilder, check_refused, check_rule, signed


def scores(g, classes=2, size=16, depth=4, **options):
    x = g.input([1, size, size, 4])
    return g.Conv2D(x, signed(classes, 1, 1, depth), signed(classes), **options)


def test_two_classes_of_a_convolution():
    g = GraphBuilder()
    check_rule("softmax_of_two", g.model(g.Softmax(scores(g), beta=0.7)), ["CONV_2D", "LOGISTIC"])


def test_two_classes_of_a_layer_without_bias():
    g = GraphBuilder()
    y = g.Softmax(g.FullyConnected(g.input([300, 5]), signed(2, 5)))
    check_rule("softmax_of_two", g.model(y), ["FULLY_CONNECTED", "LOGISTIC"])


@pytest.mark.parametrize(
    ("layer", "because"),
    [
        ({"classes": 3}, "not two classes"),
        ({"size": 2}, "few rows"),
        ({"depth": 2}, "in groups"),
        ({"activation": Activation.RELU}, "fused activation"),
    ],
)
def test_other_softmaxes_stay(layer, because):
    g = GraphBuilder()
    check_refused("softmax_of_two", g.model(g.Softmax(scores(g, **layer))), because)


@pytest.mark.parametrize("mode", [0, 1])
def test_mirror_pad_becomes_gathers(mode):
    g = GraphBuilder()
    y = g.MirrorPad(g.input([1, 4, 5, 3]), [[0, 0], [3 + mode, 1], [0, 2], [0, 0]], mode=mode)
    check_rule("mirror_pad_as_gather", g.model(y), ["GATHER", "GATHER"])


@pytest.mark.parametrize(
    ("shape", "because"), [([None, 3], "run time"), ([4, 1], "single elements")]
)
def test_other_mirror_pads_stay(shape, because):
    g = GraphBuilder()
    y = g.MirrorPad(g.input(shape), [[1, 1], [0, 0]])
    check_refused("mirror_pad_as_gather", g.model(y), because)
