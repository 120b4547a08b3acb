"""Index maps against NumPy, and the minimum cut against trying everything."""

import math
import random
from itertools import product

import numpy as np

from circle_rewrite.ir import symbol
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.passes.layout.min_cut import NO, YES, Choices
from circle_rewrite.passes.layout.moves import route


def random_shape(draw, count):
    shape = []
    for _ in range(draw.randint(0, 3)):
        shape.append(draw.choice([n for n in range(1, count + 1) if count % n == 0]))
        count //= shape[-1]
    return tuple(draw.sample([*shape, count], len(shape) + 1))


def random_chains():
    """A source, what a chain of reshapes and transposes makes of it, and the chain's map."""
    for seed in range(600):
        draw = random.Random(seed)
        shape = random_shape(draw, draw.choice([16, 24, 64, 72]))
        source = array = np.arange(math.prod(shape)).reshape(shape)
        mapping = IndexMap(shape, shape)
        for _ in range(draw.randint(1, 5)):
            if draw.random() < 0.5:
                perm = tuple(draw.sample(range(array.ndim), array.ndim))
                step, array = IndexMap.transposing(array.shape, perm), array.transpose(perm)
            else:
                step = IndexMap(array.shape, random_shape(draw, array.size))
                array = array.reshape(step.target)
            mapping = mapping and mapping.then(step)
        if mapping:
            yield source, array, mapping


def test_a_composed_map_its_inverse_and_its_route_do_what_the_chain_does():
    chains = list(random_chains())
    assert len(chains) > 500
    for source, result, mapping in chains:
        np.testing.assert_array_equal(mapping.apply(source), result)
        np.testing.assert_array_equal(mapping.inverse.apply(result), source)
        assert mapping.then(mapping.inverse).is_identity
        assert bool(mapping.order) == (result.ravel() != source.ravel()).any()
        array = source
        for shape, perm in route(mapping):
            array = array.reshape(shape) if perm is None else array.transpose(perm)
        np.testing.assert_array_equal(array, result)


def test_an_axis_is_only_reported_where_it_arrives_whole():
    for source, result, mapping in random_chains():
        for axis in (axis for axis, size in enumerate(source.shape) if size > 1):
            along = mapping.apply(np.indices(source.shape)[axis])
            places = [n for n, own in enumerate(np.indices(result.shape)) if (own == along).all()]
            assert [mapping.axis_after(axis)] == (places or [None])


def test_symbolic_sizes_split_and_merge_only_where_that_is_proved():
    n = symbol(2)
    to_tokens = IndexMap.transposing((n, 4, 5, 3), (0, 3, 1, 2)).then(
        IndexMap.transposing((n, 3, 20), (0, 2, 1))
    )
    assert not to_tokens.order
    swapped = IndexMap.transposing((n, 6), (1, 0))
    assert swapped.then(IndexMap((6, n), (n, 6), Order.of((4, 3 * n // 2), (1, 0)))) is None


def test_the_cut_is_the_cheapest_and_has_the_fewest_yes():
    for seed in range(150):
        draw, choices = random.Random(seed), Choices()
        free = [choices.new() for _ in range(draw.randint(1, 7))]
        terms = [
            (draw.randint(0, 6), draw.choice([NO, *free]), draw.choice([YES, *free]))
            for _ in range(draw.randint(0, 20))
        ]
        for term in terms:
            choices.charge(*term)
        totals = {}
        for answers in product([False, True], repeat=len(free)):
            yes = frozenset(c for c, answer in zip(free, answers, strict=True) if answer)
            totals[yes] = sum(c for c, a, b in terms if a not in yes and b in {YES, *yes})
        assert choices.solve() == min(totals, key=lambda yes: (totals[yes], len(yes)))
