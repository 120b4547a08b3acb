"""What is known while a new size travels through a model, and how a doubt is settled."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from circle_rewrite.edits.resizing.factors import Axis, Factor
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Dim, Model, Node, Read, Reads, Shape, Value
from circle_rewrite.ir.cloning import Cloner
from circle_rewrite.ops import NotInferable, ShapeError, infer_model
from circle_rewrite.ops.axes import reads_of
from circle_rewrite.ops.shapes import known_elements

CONVERT_AGAIN = "convert the network again at the new size"
Changes = dict[str, Any]
"""Index operands and options, by name."""


class Undecided(ModelError):
    """The graph does not show what a constant means, or not yet."""


@dataclass(frozen=True)
class Choices:
    """What the user says of some operators, each given as one of its results or as a kind."""

    follow: frozenset[Value | str] = frozenset()
    keep: frozenset[Value | str] = frozenset()

    def of(self, node: Node) -> bool | None:
        """Whether its constants follow the size. A word on the node beats one on its kind."""
        for names in (node.outputs, [node.kind]):
            if not (self.follow.isdisjoint(names) and self.keep.isdisjoint(names)):
                return self.keep.isdisjoint(names)
        return None


class Use(NamedTuple):
    """An operator of the former model that reads an axis."""

    node: Node
    position: int
    shape: Shape
    axis: int
    read: Read | None


class Tracker:
    """Made before any shape changes. It keeps a copy of the model as it was."""

    def __init__(self, model: Model, shapes: Mapping[Value, Shape], choices: Choices) -> None:
        cloner = Cloner({})
        self._former_model, self._shapes = cloner.model(model), shapes
        self.former: dict[Any, Any] = cloner.twins
        """For each node and value, its copy."""
        self._current = {twin: own for own, twin in self.former.items()}
        self._axes: dict[Value, list[Axis]] = {}
        self.choices = choices
        self.can_wait = True
        """Whether operators that may show what a constant means are still to come."""
        self.images: dict[Shape, set[Shape]] = defaultdict(set)
        """What each height and width has become so far."""
        self.unpadded: set[tuple[Dim, Dim]] = set()
        """The former and the new sizes of axes that get padded."""
        self.lengths: set[Dim] = set()
        """The former sizes of all that has changed."""

    def axes(self, value: Value) -> list[Axis]:
        """Empty if a rank is not known."""
        if value in self._axes:
            return self._axes[value]
        old, new = self.former.get(value, value).shape, value.shape
        if old is None or new is None or len(old) != len(new):
            return []
        return [Axis([Factor.of(*sizes)]) for sizes in zip(old, new, strict=True)]

    def stale_axes(self, value: Value) -> list[int]:
        return [number for number, axis in enumerate(self.axes(value)) if axis.is_stale]

    def record(self, value: Value, axes: list[Axis]) -> None:
        self._axes[value] = axes
        self.lengths |= {axis.old for axis in axes if axis.is_stale}
        self.lengths |= {factor.old for axis in axes for factor in axis if factor.is_stale}

    def record_image(self, value: Value, first_axis: int = 1) -> None:
        if len(axes := self.axes(value)) == 4:
            rows, columns = axes[first_axis : first_axis + 2]
            self.images[rows.old, columns.old].add((rows.new, columns.new))

    def carry(self, node: Node) -> None:
        """Record the axes of a node's results, which have their new shapes."""
        reads = self.reads(self.former[node])
        sources: dict[int | None, list[Axis]] = defaultdict(list)
        for position, value in enumerate(node.inputs):
            for own, axis in enumerate(self.axes(value) if value else ()):
                if not reads or position in reads:
                    sources[reads[position][own].axis if reads else None].append(axis)
        for value in node.outputs:
            axes = []
            for number, (plain,) in enumerate(self.axes(value)):
                found = sources[number if reads else None]
                alike = {a for a in found if (a.old, a.new) == plain[:2]}
                if len(telling := [axis for axis in alike if len(axis) > 1]) == 1:
                    axes.append(telling[0])
                    continue
                is_join, given = node.kind == "CONCATENATION", found if reads else alike
                has_moved = any(a.is_stale if is_join else a.is_rearranged for a in given)
                axes.append(Axis([plain.moved() if has_moved else plain]))
            self.record(value, axes)

    @staticmethod
    def reads(former: Node) -> Reads:
        try:
            return reads_of(former)
        except (NotInferable, ShapeError):
            return {}

    def uses(self, value: Value, axis: int, goes_on: Callable[[Use], bool]) -> Iterator[Use]:
        """The operators that read this axis, nearest first, through those that `goes_on` takes."""
        pending = deque([(self.former[value], axis)])
        seen = set(pending)
        while pending:
            former, axis = pending.popleft()
            for user, position in former.uses:
                reads = self.reads(user).get(position)
                use = Use(user, position, former.shape, axis, reads[axis] if reads else None)
                yield use
                if use.read and use.read.axis is not None and goes_on(use):
                    found = [(result, use.read.axis) for result in user.outputs]
                    pending += [each for each in found if each not in seen]
                    seen.update(found)

    def required_growth(self, value: Value, axis: int) -> Dim | None:
        """By how much an axis has to grow to fit a tensor that it meets later, as in a skip
        connection. None if it meets none whose new size is known."""
        for node, position, _, _, read in self.uses(value, axis, _keeps_growth):
            if not (read and read.is_parallel and read.stride):
                continue
            for other, reads in self.reads(node).items():
                partner = self._current[node.inputs[other]]
                if other == position or (partner.producer and partner not in self._axes):
                    continue
                for own, sizes in zip(reads, self.axes(partner), strict=False):
                    if own == read and isinstance(sizes.old, int) and sizes.old > 1:
                        return sizes.new - sizes.old
        return None

    @cached_property
    def runs_unchanged(self) -> bool:
        """Whether the model takes the new sizes with all of its constants as they are."""
        cloner = Cloner({})
        model = cloner.model(self._former_model)
        for value, shape in self._shapes.items():
            cloner.twins[self.former[value]].shape = shape
        try:
            infer_model(model, strict=True)
        except ModelError:
            return False
        return not any(0 in (v.shape or ()) for node in model.nodes() for v in node.outputs)

    def wait(self) -> None:
        """Let all other operators go first."""
        if self.can_wait:
            raise Undecided

    def require_follows(self, node: Node, doubt: str, can_follow: bool = True) -> None:
        """Go on only if the user says that this node's constants follow the size."""
        if can_follow and self.choices.of(node):
            return
        result = node.output
        name = result.name if result.position is None else f"#{result.position}"
        ways = f"--keep-size {name!r} if it is meant as it is"
        if can_follow:
            ways = f"--follow-size {name!r} if it depends on the size, or {ways}"
        raise Undecided(f"{node}: {doubt}. Give {ways}, or {CONVERT_AGAIN}")


def _keeps_growth(use: Use) -> bool:
    assert use.read
    is_shift = use.node.op.has_window or "paddings" in use.node.op.positions
    return use.read.stride == 1 and (use.read.is_parallel or (is_shift and bool(use.read.span)))


def shown(node: Node, *operands: str) -> str:
    """Some operands for a message: "its size 'up/size' = [16, 16]"."""
    parts = []
    for name in operands:
        value = getattr(node, name)
        numbers = known_elements(value)
        content = f" = {numbers.tolist()}" if numbers is not None and numbers.size <= 8 else ""
        parts.append(f"{name} {value.name!r}{content}")
    return "its " + " and ".join(parts)
