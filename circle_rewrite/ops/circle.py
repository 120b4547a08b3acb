"""Operators that only Circle has. Those that are not described here are carried over as opaque."""

from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from circle_rewrite.ir import Array, Inferred, Node
from circle_rewrite.ops.registry import FLOAT, describe
from circle_rewrite.ops.shapes import NotInferable, expect, same_as_input, shape_of

SHUFFLED_16X1 = 127
"""FULLY_CONNECTED's weights format in which each 16 rows are stored column by column."""


class RopeMode(IntEnum):
    GPT_NEOX = 0
    """Element i is rotated with element i + n/2."""
    GPT_J = 1


def instance_axes(rank: int) -> tuple[int, ...]:
    """What INSTANCE_NORM averages over. Its input is [N, H, W, C], but at rank 3 [N, C, L]."""
    return (1, 2) if rank == 4 else (2,)


def _instance_norm_shape(node: Node) -> Inferred:
    expect(len(shape_of(node.x)) in (3, 4), "the input is not of rank 3 or 4")
    return node.x.shape


def _instance_norm(node: Node, x: Array, gamma: Array, beta: Array) -> Any:
    axes, per_channel = instance_axes(x.ndim), (-1,) if x.ndim == 4 else (-1, 1)
    centered = x - x.mean(axes, np.float64, keepdims=True)
    deviation = np.sqrt(np.mean(centered**2, axes, keepdims=True) + node.epsilon)
    return centered / deviation * gamma.reshape(per_channel) + beta.reshape(per_channel)


def _rms_norm(node: Node, x: Array, gamma: Array, beta: Array | None = None) -> Any:
    mean_square = np.mean(np.square(x, dtype=np.float64), -1, keepdims=True)
    return x / np.sqrt(mean_square + node.epsilon) * gamma + (0 if beta is None else beta)


def _rope(node: Node, x: Array, sin: Array, cos: Array) -> Any:
    if node.mode != RopeMode.GPT_NEOX:
        raise NotInferable
    first, second = np.split(x, 2, -1)
    return x * cos + np.concatenate([-second, first], -1) * sin


_describe = partial(describe, format_name="circle", types=FLOAT)


_describe(
    "INSTANCE_NORM",
    "x gamma beta",
    shape=_instance_norm_shape,
    evaluate=_instance_norm,
    nhwc_only=True,
)
# Its first definition had a beta, which later ones dropped.
_describe("RMS_NORM", "x gamma beta?", shape=same_as_input, evaluate=_rms_norm)
_describe("ROPE", "x sin cos", shape=same_as_input, evaluate=_rope)
