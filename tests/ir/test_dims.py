import operator

from hypothesis import given
from hypothesis import strategies as st

from circle_rewrite.ir import hint, symbol
from circle_rewrite.ir.dims import broadcast_dim


def test_two_unknowns_are_never_equal_even_with_one_stored_size():
    a, b = symbol(1), symbol(1)
    assert a != b
    assert a != 1


def test_equalities_that_inference_relies_on():
    n, h = symbol(), symbol()
    assert (h + 2) - 2 == h
    assert n * h * 6 // (3 * h) == 2 * n
    assert (2 * h + 1) // 2 == h
    assert (h + 3) // 2 == (h + 1) // 2 + 1
    assert h // 2 * 2 != h
    assert n * (h + 2) // (h + 2) == n


def test_broadcasting_unknowns_ignores_order_and_grouping():
    a, b, c = symbol(), symbol(), symbol()
    assert broadcast_dim(broadcast_dim(a, b), c) == broadcast_dim(b, broadcast_dim(c, a))
    assert broadcast_dim(broadcast_dim(a, b), a) == broadcast_dim(a, b) != a
    assert (broadcast_dim(a, 1), broadcast_dim(a, 5), broadcast_dim(4, 5)) == (a, 5, None)


@given(
    st.integers(1, 50),
    st.integers(1, 50),
    st.lists(st.tuples(st.sampled_from("+-*/%"), st.integers(0, 7)), max_size=6),
)
def test_expressions_agree_with_integers(first, second, steps):
    dim, number, other = symbol(first), first, symbol(second)
    for sign, operand in steps:
        name = {"+": "add", "-": "sub", "*": "mul", "/": "floordiv", "%": "mod"}[sign]
        apply = getattr(operator, name)
        dim, number = apply(dim, operand or other), apply(number, operand or second)
    assert hint(dim) == number


def test_long_chains_stay_flat():
    dim = symbol(100)
    for _ in range(5000):
        dim = (dim * 3 + 1) // 2 - dim // 2
    assert dim == dim + 0
