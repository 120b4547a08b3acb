"""Layers side by side that one can stand for."""

import math
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Node, Value, is_static
from circle_rewrite.ops import RESHAPES
from circle_rewrite.passes.linear.activations import activated
from circle_rewrite.passes.linear.upstream import Upstream, first_operand, routes
from circle_rewrite.passes.linear.weights import (
    bias_of,
    finite,
    float_filter,
    is_pointwise,
    new_bias,
    require_ungrouped,
)
from circle_rewrite.passes.shared.patterns import AnyJoin, AnyReshape
from circle_rewrite.rewrite import (
    ANY,
    Builder,
    Pass,
    Pattern,
    Var,
    Weights,
    known_shape,
    refuse,
    require,
    static_shape,
)
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.operators import Add, Conv2D, DepthwiseConv2D, FullyConnected, Sub

fuse_horizontal_fc_layers = Pass(
    "fuse_horizontal_fc_layers", "The sum of two alike layers on the same input becomes one layer."
)
fuse_parallel_layers = Pass(
    "fuse_parallel_layers", "Layers whose results are concatenated or added become one wider layer."
)

_MOST_BRANCHES = 8


def _branch(side: str, x: str) -> Pattern:
    layers = FullyConnected | Conv2D | DepthwiseConv2D
    return layers(Var(x), Weights(f"{side}_filter"), ..., options=ANY).node(side)


def _sum(x: str, y: str) -> Pattern:
    return (Add | Sub)(_branch("left", x), _branch("right", y), activation=ANY).node("total")


@fuse_horizontal_fc_layers.rule(_sum("x", "x"))
def sum_of_layers(b: Builder, left: Node, right: Node, total: Node) -> Value:
    """layer(x, v, a) ± layer(x, w, c) → layer(x, v ± w, a ± c)"""
    is_alike = _settings(left) == _settings(right) and left.filter.shape == right.filter.shape
    require(is_alike, "the layers differ in shape or options")
    with np.errstate(all="ignore"):
        weights = finite(float_filter(left) + _sign(total) * float_filter(right))
    return _summing(b, left, right, total, left.x, weights)


@fuse_parallel_layers.rule(_sum("x", "y"))
def sum_of_projections(
    b: Builder, left: Node, right: Node, total: Node, x: Value, y: Value
) -> Value:
    """layer(x, v) ± layer(y, w) → layer(concat(x, y), concat(v, ±w)), if that moves less data"""
    require(x is not y, "both layers read the same value")
    require(left.op is right.op and left.output.shape == right.output.shape, "the layers differ")
    require(known_shape(x)[:-1] == known_shape(y)[:-1], "the inputs differ in shape")
    for layer in (left, right):
        require(is_pointwise(layer), f"{layer} has a window")
        require_ungrouped(layer)
    # Each element is read and written to join the inputs, and twice to add the results.
    v, w = static_shape(left.filter), static_shape(right.filter)
    require(v[-1] + w[-1] <= 2 * v[0], "joining the inputs costs more than adding the results")
    weights = np.concatenate([float_filter(left), _sign(total) * float_filter(right)], axis=-1)
    both = b.Concatenation(x, y, axis=len(known_shape(x)) - 1)
    return _summing(b, left, right, total, both, weights)


def _sign(total: Node) -> int:
    return -1 if total.kind == "SUB" else 1


def _summing(b: Builder, left: Node, right: Node, total: Node, x: Value, weights: Array) -> Value:
    bias = new_bias(b, left, bias_of(left) + _sign(total) * bias_of(right))
    return activated(b, b.like(left, x, b.constant(weights), bias), total.activation)


def _settings(layer: Node) -> list[Any]:
    return [layer.op, *(layer.options.get(name) for name in layer.op.neutral)]


_part = Upstream(FullyConnected | Conv2D, routes((AnyReshape, first_operand)))
_joins = (
    AnyJoin(*[_part] * count, axis=ANY).node("join") for count in range(2, _MOST_BRANCHES + 1)
)


@fuse_parallel_layers.rule(reduce(or_, _joins))
def joined_layers(b: Builder, join: Node) -> Value:
    """concat(layer(x, v), layer(x, w)) → layer(x, concat(v, w)), also for PACK and reshapes"""
    layers = [_layer_of(value) for value in join.values]
    first, shape = layers[0], known_shape(join.output)
    for layer in layers:
        require(layer.x is first.x, "the layers read different values")
        is_alike = static_shape(layer.filter)[1:] == static_shape(first.filter)[1:]
        require(is_alike and _settings(layer) == _settings(first), "the layers differ")
        if layer.kind == "CONV_2D":
            require_ungrouped(layer)

    # The join takes a run of elements from each operand in turn.
    tails = [known_shape(value)[join.axis % len(shape) :] for value in join.values]
    runs = [math.prod(tail) if is_static(tail) else 0 for tail in tails]
    counts = [static_shape(layer.filter)[0] for layer in layers]
    turns = counts[0] // runs[0] if runs[0] else 0
    if not turns or counts != [turns * run for run in runs]:
        refuse(f"{join} does not join along the channels")

    def interleaved(parts: list[Array]) -> Array:
        return np.concatenate([part.reshape(turns, -1) for part in parts], axis=1)

    weights_shape = static_shape(first.filter)[1:]
    weights = interleaved([float_filter(layer) for layer in layers])
    bias = None
    if any(layer.bias for layer in layers):
        bias = b.constant(interleaved([bias_of(layer) for layer in layers]).ravel())
    wide = b.like(first, first.x, b.constant(weights.reshape(-1, *weights_shape)), bias)
    return wide if wide.shape == shape else b.reshape(wide, shape)


def _layer_of(value: Value) -> Node:
    node = producer_of(value)
    return _layer_of(node.x) if node.kind in RESHAPES else node
