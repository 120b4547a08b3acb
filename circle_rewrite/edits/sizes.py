"""Giving inputs other sizes, and inferring every shape again."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from circle_rewrite.edits.batch import LSTM, spread_batch, states_stored_batch
from circle_rewrite.edits.naming import Names
from circle_rewrite.edits.ports import Applied
from circle_rewrite.edits.request import Edits
from circle_rewrite.edits.resizing.follow import Follower
from circle_rewrite.edits.resizing.tracker import Choices, Tracker
from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.ir import Dim, Graph, Model, Node, Shape, Value, hint, is_static, symbol
from circle_rewrite.ir.rollback import restored_on_error
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import declare, infer_model
from circle_rewrite.ops.propagation import CALLS, pass_arguments

Shapes = Mapping[Value, Shape]


def resize(model: Model, edits: Edits, applied: Applied) -> None:
    names = Names(model, inputs_only=True)
    shapes = {
        value: _requested(value, sizes)
        for name, sizes in edits.input_shapes.items()
        for value in names.find(name).values()
    }
    batch = edits.batch and int(edits.batch)
    batched = {graph: _batched(graph, shapes, batch) for graph in model.entry_graphs()}
    if batch and not any(batched.values()):
        cause = "the input shapes give another first size" if shapes else "no input has a size"
        raise UsageError(f"the batch cannot be {batch}: {cause}")
    choices = Choices(_operators(model, edits.follow_size), _operators(model, edits.keep_size))
    if choices.follow & choices.keep:
        raise UsageError("an operator cannot both follow the size and keep it")
    for graph, inputs in batched.items():
        wanted = {
            v: shapes.get(v, v.shape or ()) for v in graph.inputs if v in shapes or v in inputs
        }
        resizer = _Resizer(model, graph, choices)
        if batch and inputs:
            applied.followed += resizer.with_batch(wanted, inputs, batch)
            applied.notes += [
                f"input {value.name!r} is not taken to have a batch, and stays {list(value.shape)}"
                for value in graph.inputs
                if value.shape and value not in wanted and value.shape[0] != batch
            ]
        elif wanted:
            applied.followed += resizer.with_shapes(wanted)
    if counts := Counter(node.kind for node in dict.fromkeys(applied.followed)):
        listed = ", ".join(f"{count} {kind}" for kind, count in sorted(counts.items()))
        applied.notes.append(f"the new size went into the constants of {listed}")


def _operators(model: Model, names: Sequence[str]) -> frozenset[Value | str]:
    """Each name is a kind of operator, or an operator's result."""
    if not names:
        return frozenset()
    kinds, tensors = model.operator_counts(), Names(model)
    results = [v for name in names if name not in kinds for v in tensors.find(name).values()]
    for value in results:
        if not value.producer:
            raise UsageError(f"{value.name!r} is not the result of an operator")
    return frozenset([*results, *(name for name in names if name in kinds)])


def _requested(value: Value, sizes: Sequence[int]) -> Shape:
    if value.shape is not None and len(sizes) != value.rank:
        raise UsageError(f"the input {value.name!r} has {value.rank} dimensions, not {len(sizes)}")
    former = value.shape or (1,) * len(sizes)
    return tuple(
        int(size) if size != -1 else symbol(old) if isinstance(old, int) else old
        for size, old in zip(sizes, former, strict=True)
    )


def _batched(graph: Graph, shapes: Mapping[Value, Shape], batch: int | None) -> dict[Value, int]:
    """The inputs whose first size is dynamic, or else is the leading input's, and that size."""
    ruled_out = {v for v, shape in shapes.items() if _contradicts(shape[:1], (batch or 0,))}
    first = {v: v.shape[0] for v in graph.inputs if batch and v.shape and v not in ruled_out}
    if dynamic := {v: max(hint(size), 1) for v, size in first.items() if not isinstance(size, int)}:
        return dynamic
    leading = next((v for v in first if v.rank != 1), next(iter(first), None))
    return {v: hint(size) for v, size in first.items() if leading and size == first[leading]}


@dataclass
class _Resizer:
    """Each method returns the operators whose constants have followed a size other than the batch.

    If an operator cannot take the sizes, it raises ModelError and leaves all as it was.
    """

    model: Model
    graph: Graph
    choices: Choices

    def with_shapes(self, shapes: Shapes) -> list[Node]:
        """Another first size is another batch, if the model keeps its examples apart."""
        first = {
            value: (value.shape[0], shape[0])
            for value, shape in shapes.items()
            if value.shape and len(shape) > 1 and shape[0] != value.shape[0]
        }
        stored = {value: max(hint(old), 1) for value, (old, _) in first.items()}
        sizes = [new for _, new in first.values()]
        is_one_size = len({size if isinstance(size, int) else -1 for size in sizes}) == 1
        if is_one_size and len(set(stored.values())) == 1:
            try:
                return self.with_batch(shapes, stored, sizes[0])
            except ModelError:
                # The first axis may be no batch, but the steps of a sequence or an image's rows.
                if all(isinstance(old, int) for old, _ in first.values()):
                    if 1 not in stored.values():
                        return self._set(shapes)
                    with suppress(ModelError):
                        return self._set(shapes)
                raise
        return self._set(shapes)

    def with_batch(self, shapes: Shapes, stored: Mapping[Value, int], batch: Dim) -> list[Node]:
        def at(size: Dim, base: Shapes) -> dict[Value, Shape]:
            return {v: (size, *shape[1:]) if v in stored else shape for v, shape in base.items()}

        former = next(iter(stored.values()))
        if former == batch:
            return self._set(at(batch, shapes))
        is_dynamic = any(value.shape and value.shape[0] != former for value in stored)
        # A model that calls its batch dynamic may still have the stored one in its constants.
        if is_dynamic and not states_stored_batch(self.graph, stored, self.choices.of):
            with suppress(ModelError):
                return self._set(at(batch, shapes))
        # The batch is followed at fixed sizes, so those that become dynamic come after it.
        fixed = {
            value: shape if is_static(shape[1:]) else value.shape or shape
            for value, shape in shapes.items()
        }
        with restored_on_error(self.model):
            followed = self._set(at(former, fixed))
            spread_batch(self.model, self.graph, list(stored), former, batch)
            self._set(at(batch, fixed), follows=False)
            return followed + (self._set(at(batch, shapes)) if fixed != shapes else [])

    def _set(self, shapes: Shapes, follows: bool = True) -> list[Node]:
        model, graph = self.model, self.graph
        affected = reachable([graph])
        graphs = [each for each in model.graphs if each in affected]
        before = {v: v.shape for each in graphs for v in each.values() if not v.is_constant}
        is_inferred = [
            value
            for value in before
            if (value.producer and _follows_operands(value.producer))
            or (value.is_input and value not in graph.inputs)
        ]
        # What a file says of dynamic shapes stays true as long as only those become fixed.
        is_changed = any(_contradicts(value.shape, shape) for value, shape in shapes.items())
        follower = follows and is_changed and Follower(model, Tracker(model, shapes, self.choices))
        try:
            with restored_on_error(model):
                if is_changed:
                    for value in is_inferred:
                        value.declared = None
                for value, shape in shapes.items():
                    value.shape = shape
                    value.declared = declare(value)
                if follower:
                    follower.run(graph)
                else:
                    pass_arguments(model, graph)
                infer_model(model, strict=True)
                for node in (node for each in graphs for node in each):
                    _check(node, before)
        except ModelError as error:
            wanted = ", ".join(
                f"{value.name!r} as {list(sizes)}" for value, sizes in shapes.items()
            )
            raise ModelError(f"the model cannot take {wanted}: {error}") from error
        for value in is_inferred:
            if value.shape is not None:
                value.declared = None
        for each in graphs:
            each.touch()
        return follower.followed if follower else []


def _follows_operands(node: Node) -> bool:
    return node.op.pure or node.kind in (*CALLS, LSTM)


def _contradicts(old: Shape | None, new: Shape | None) -> bool:
    if old is None or new is None:
        return old is not None
    return len(old) != len(new) or any(
        isinstance(a, int) and a != b for a, b in zip(old, new, strict=True)
    )


def _check(node: Node, before: Mapping[Value, Shape | None]) -> None:
    """What the shape rules do not object to."""
    for value in node.outputs:
        if 0 in (value.shape or ()) and 0 not in (before[value] or ()):
            raise ModelError(f"{node}: the result would be empty, {list(value.shape or ())}")
    if node.kind == LSTM:
        state = next((v.shape for v in node.operands if v.is_variable), None)
        batch = node.x.shape[node.time_major] if node.x.shape else None
        if state and isinstance(batch, int) and len(state) == 2 and batch != state[0]:
            raise ModelError(f"{node}: its state is for a batch of {state[0]}")
        if _contradicts((before.get(node.x) or ())[-1:], (node.x.shape or ())[-1:]):
            raise ModelError(f"{node}: its weights are for another number of features")
    elif node.pinned or not _follows_operands(node):
        for value in node.operands:
            if value in before and _contradicts(before[value], value.shape):
                raise ModelError(f"{node}: it is not known to take another size of {value.name!r}")
