"""Finds the operators whose rounding spoils the outputs, and gives them more precision."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from circle_rewrite.ir import DType, Node

_WORTH_16_BITS = 4
"""By this factor 16 bits have to cut a group's noise. Otherwise it goes straight to float."""


class _Group(NamedTuple):
    order: tuple[float, int]
    """The noisiest comes first."""
    nodes: Sequence[Node]
    dtype: DType

    @property
    def noise(self) -> float:
        return -self.order[0]


def promotions(
    nodes: Sequence[Node],
    dtype: DType,
    noise_of: Callable[[Sequence[Node], DType], float],
    can_take: Callable[[Node, DType], bool],
    most_groups: int,
) -> Iterator[dict[Node, DType]]:
    """Ever more operators in wider types than `dtype`. Each step about halves the noise.

    `noise_of` quantizes some operators alone, and measures the noise in the outputs. Those noises
    roughly add up. So the noisiest run of operators is halved until one is left, and that is
    widened. A few faults among n operators take some 2 log n trials each. A tensor that rounds
    badly shows in its writer and in its readers alike, so all of them are widened in turn.
    A large model is repaired by runs of neighbours, `most_groups` in all, which bounds the trials.
    """
    groups: list[_Group] = []
    serial, smallest = count(), math.ceil(len(nodes) / most_groups)

    def measured(members: Sequence[Node], dtype: DType) -> _Group:
        return _Group((-noise_of(members, dtype), next(serial)), members, dtype)

    heapq.heappush(groups, measured(nodes, dtype))
    promoted: dict[Node, DType] = {}
    offered: dict[Node, DType] = {}
    last_noise = groups[0].noise
    while groups:
        worst = heapq.heappop(groups)
        if len(worst.nodes) > smallest:
            middle = len(worst.nodes) // 2
            for half in (worst.nodes[:middle], worst.nodes[middle:]):
                heapq.heappush(groups, measured(half, worst.dtype))
            continue
        floats = [node for node in worst.nodes if can_take(node, DType.FLOAT32)]
        wider = None
        if worst.dtype is DType.INT8 and any(can_take(n, DType.INT16) for n in worst.nodes):
            wider = measured(worst.nodes, DType.INT16)
        if wider and (not floats or _WORTH_16_BITS * wider.noise <= worst.noise):
            promoted |= dict.fromkeys(worst.nodes, DType.INT16)
            heapq.heappush(groups, wider)
        else:
            promoted |= dict.fromkeys(floats, DType.FLOAT32)
        noise = sum(group.noise for group in groups)
        if promoted != offered and (2 * noise <= last_noise or not groups):
            offered, last_noise = dict(promoted), noise
            yield offered
