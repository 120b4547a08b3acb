"""Which tensors can lie in each other's bytes.

A reshape or a run of rows is a view of its operand, an elementwise result overwrites an operand,
and the parts of a concatenation are written straight into it. Each kernel then copies bytes onto
themselves, so the runtime needs no change. Tensors are any keys here, so that a graph can be
judged before it is built.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from circle_rewrite.analysis.memory.placement import Block, Cluster
from circle_rewrite.analysis.memory.sizes import ALIGNMENT, load_curve

Clusters = dict[Cluster, dict[Any, int]]
"""The stretches of bytes that move together, with where each tensor starts in them."""


class Step(NamedTuple):
    """What running one operator does to memory."""

    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    views: Sequence[int] = ()
    """If the results are runs of bytes of the first operand: where each one starts."""
    overwrites: Sequence[Hashable] = ()
    """The operands that the result can replace, if nothing reads them afterwards."""
    parts: Sequence[int] = ()
    """If the result is its operands one after the other: where each one starts."""
    scratch: int = 0
    tail: int = 0
    """If not 0: where in the result the operand can lie, if nothing reads it afterwards."""


@dataclass(eq=False, slots=True)
class _Tensor(Block):
    """Steps count from 1. The inset is from the start of its family."""

    family: "list[_Tensor] | None" = None

    @property
    def end(self) -> int:
        return self.inset + self.size

    @property
    def relatives(self) -> "list[_Tensor]":
        return self.family or [self]

    def move_into(self, host: "_Tensor", offset: int) -> None:
        """Take all relatives along, so that this one starts `offset` bytes into the host."""
        shift, moved = host.inset + offset - self.inset, self.relatives
        host.family = host.relatives
        for tensor in moved:
            tensor.inset += shift
            tensor.family = host.family
        host.family += moved


class Sharing:
    """`sizes` has the tensors that are planned. The application reads `outputs` at the end."""

    def __init__(
        self, steps: Sequence[Step], sizes: Mapping[Any, int], outputs: Iterable[Hashable]
    ) -> None:
        self._steps = steps
        self._tensors = tensors = {key: _Tensor(size, 0, 0) for key, size in sizes.items()}
        for time, step in enumerate(steps, 1):
            self._note_lifetimes(time, step)
        for key in filter(tensors.__contains__, outputs):
            tensors[key].last = len(steps) + 1
        self._joined = {key for step in steps if step.parts for key in step.reads}
        for time, step in enumerate(steps, 1):
            if step.overwrites or step.parts or step.tail:
                self._merge_result(time, step)

    def _note_lifetimes(self, time: int, step: Step) -> None:
        """A view keeps its own bytes alive, and not the rest of its source."""
        tensors = self._tensors
        is_view = step.views and not any(offset % ALIGNMENT for offset in step.views)
        writes, reads = step.writes, step.reads
        if is_view and all(key in tensors for key in (reads[0], *writes)):
            source = tensors[reads[0]]
            for view, offset in zip(map(tensors.__getitem__, writes), step.views, strict=True):
                view.first, view.last = source.first, time
                view.move_into(source, offset)
            writes, reads = (), reads[1:]  # A RESHAPE's shape may be computed.
        for key in writes:
            if key in tensors:
                tensors[key].first = tensors[key].last = time
        for key in reads:
            if key in tensors:
                tensors[key].last = time

    def _merge_result(self, time: int, step: Step) -> None:
        tensors = self._tensors
        if not (result := tensors.get(step.writes[0])):
            return None
        for operand in filter(None, map(tensors.get, step.overwrites)):
            # In a larger operand's bytes, it could not be written straight into a concatenation.
            is_useful = operand.size == result.size or step.writes[0] not in self._joined
            if is_useful and self._is_free(operand, time, step):
                return result.move_into(operand, 0)
        narrow = tensors.get(step.reads[0]) if step.tail else None
        if narrow and _is_whole(narrow) and self._is_free(narrow, time, step):
            return narrow.move_into(result, step.tail)
        for part, offset in zip(map(tensors.get, step.reads), step.parts, strict=False):
            fits = part and not offset % ALIGNMENT and part.size <= _room(step, offset, result)
            if part and fits and part.relatives is not result.family and _is_whole(part):
                part.move_into(result, offset)
        return None

    def _is_free(self, operand: _Tensor, time: int, step: Step) -> bool:
        """Another operand may only be these very bytes, since it is read while they change.

        Sizes are rounded up here, so only `overwrites` tells that it has as many elements.
        """
        reads = list(map(self._tensors.get, step.reads))
        alike = [operand, *map(self._tensors.get, step.overwrites)]
        return not any(
            other.last > time
            or (other in reads and not (other in alike and other.inset == operand.inset))
            for other in operand.relatives
            if other.last >= time and other.inset < operand.end and operand.inset < other.end
        )

    def clusters(self) -> Clusters:
        families: dict[int, dict[Hashable, _Tensor]] = {}
        for key, tensor in self._tensors.items():
            families.setdefault(id(tensor.family or tensor), {})[key] = tensor
        return {
            _stretches(list(members.values())): {key: each.inset for key, each in members.items()}
            for members in families.values()
        }

    def curve(self) -> list[int]:
        """The bytes in use while each step runs. No placement is smaller than the highest."""
        spans = (block.span for cluster in self.clusters() for block in cluster)
        loads = load_curve(spans, len(self._steps) + 2)[1:]
        return [load + step.scratch for load, step in zip(loads, self._steps, strict=False)]


def _room(step: Step, offset: int, result: _Tensor) -> int:
    """Sizes are rounded up, and a part must not reach into the next."""
    return min((start for start in step.parts if start > offset), default=result.size) - offset


def _is_whole(part: _Tensor) -> bool:
    return all(part.inset <= each.inset and each.end <= part.end for each in part.relatives)


def _stretches(members: list[_Tensor]) -> Cluster:
    """Each stretch lives for as long as any tensor that covers it."""
    if len(members) == 1:
        return (Block(members[0].size, members[0].first, members[0].last),)
    found: list[Block] = []
    edges = {edge for each in members for edge in (each.inset, each.end)}
    for start, end in pairwise(sorted(edges)):
        covering = [each for each in members if each.inset <= start < each.end]
        first, last = min(each.first for each in covering), max(each.last for each in covering)
        if found and (found[-1].first, found[-1].last) == (first, last):
            found[-1].size += end - start
        else:
            found.append(Block(end - start, first, last, start))
    return tuple(found)
