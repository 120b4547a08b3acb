"""Known answers for layouts, with the default pipeline."""

from tests.support import GraphBuilder, check_default, signed

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def test_nchw_residual_block():
    g = GraphBuilder()
    skip = g.Transpose(g.input([1, 6, 5, 4]), TO_NCHW)
    y = g.Transpose(g.Conv2D(g.Transpose(skip, TO_NHWC), signed(4, 3, 3, 4), signed(4)), TO_NCHW)
    y = g.Transpose(g.Add(g.Mul(y, g.Logistic(y)), skip), TO_NHWC)
    assert check_default(g.model(y)) == ["CONV_2D", "LOGISTIC", "MUL", "ADD"]


def test_nchw_split_pad_concat():
    g = GraphBuilder()
    left, right = g.Split(1, g.Transpose(g.input([1, 4, 4, 4]), TO_NCHW), num_splits=2)
    y = g.Concatenation(g.Tanh(left), g.Mul(right, signed(2, 1, 1)), axis=1)
    y = g.Transpose(g.Pad(y, [[0, 0], [0, 0], [1, 0], [0, 2]]), TO_NHWC)
    assert check_default(g.model(y)) == ["SPLIT", "TANH", "MUL", "CONCATENATION", "PAD"]


def test_nchw_softmax_last_axis():
    g = GraphBuilder()
    y = g.Transpose(g.Softmax(g.Transpose(g.input([1, 4, 4, 4]), TO_NCHW)), TO_NHWC)
    assert check_default(g.model(y)) == ["TRANSPOSE", "SOFTMAX", "TRANSPOSE"]


def test_nchw_constant_of_low_rank_is_shared():
    g = GraphBuilder()
    x, shared = g.input([1, 4, 4, 4]), g.constant(signed(4))
    inside = g.Transpose(g.Mul(g.Transpose(x, TO_NCHW), shared), TO_NHWC)
    assert check_default(g.model(inside, g.Add(x, shared))) == ["MUL", "ADD"]


def test_reshape_unpack_concat_reorders():
    g = GraphBuilder()
    columns = g.Unpack(g.Reshape(g.input([3, 2]), [3, 2, 1]), axis=1)
    y = g.Reshape(g.Concatenation(*columns, axis=0), [3, 2])
    assert set(check_default(g.model(y))) != {"RESHAPE"}
