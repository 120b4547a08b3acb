from circle_rewrite.ir import DType
from tests.support import check_example, check_refused, check_rule, cut, model_of, run, signed


def size(g, x, axis):
    return cut(g, g.Shape(x), axis)


def test_fixed_sizes_fold_beside_a_dynamic_batch():
    def compute(g, x):
        count = g.Add(g.Mul(size(g, x, 1), size(g, x, 2)), g.Rank(x))
        return g.Div(x, g.Cast(count, dtype=DType.FLOAT32))

    check_example("fold_known_sizes", model_of(compute, [None, 2, 3]), ["CAST", "DIV"])


def test_a_dynamic_size_is_not_its_stored_1():
    example = model_of(lambda g, x: g.Fill(g.Shape(x), 2.0), [None, 2])
    check_refused("fold_known_sizes", example)


def test_one_unknown_size_becomes_minus_one():
    example = model_of(lambda g, x: g.Reshape(x, g.Pack(size(g, x, 0), -1, 2)), [None, 4, 3])
    model = check_example("constant_reshape_target", example, ["RESHAPE"])
    assert run(model, signed(5, 4, 3))[0].shape == (5, 6, 2)


def test_two_unknown_sizes_stay_computed():
    def compute(g, x):
        return g.Reshape(x, g.Pack(size(g, x, 1), size(g, x, 0)))

    check_refused("constant_reshape_target", model_of(compute, [None, None]), "more than one")


def test_a_slice_to_the_end_needs_no_size():
    def compute(g, x):
        return g.Slice(x, [0, 1], g.Pack(size(g, x, 0), 2))

    check_rule("constant_slice_size", model_of(compute, [None, 4]), ["SLICE"])


def test_a_slice_to_another_tensor_s_size_stays():
    example = model_of(lambda g, x, y: g.Slice(x, [0], g.Shape(y)), [None], [None])
    check_refused("constant_slice_size", example, "run time")
