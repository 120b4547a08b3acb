"""Switches a set of nodes to other layouts, if that saves transposes or reshapes."""

from collections.abc import Iterator
from contextlib import contextmanager

from circle_rewrite.ir import Buffer, Node, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.ops.index_map import IndexMap, Order
from circle_rewrite.passes.layout.cost import Cost, leeway, prices_for
from circle_rewrite.passes.layout.moves import moved, moved_constant
from circle_rewrite.passes.layout.plan import Plan, result_slots, value_at
from circle_rewrite.passes.layout.rebuild import switched
from circle_rewrite.passes.layout.tensor_groups import TensorGroup, TensorGroups
from circle_rewrite.rewrite import Rewriter, safety
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.conditions import producer_of
from circle_rewrite.rewrite.refusal import REFUSALS


class _Forms:
    """The layouts in which a group's tensor exists so far, as maps from its old root."""

    def __init__(self, layout: IndexMap, value: Value) -> None:
        self._first = layout, value
        self._by_order: dict[Order, tuple[IndexMap, Value]] = {}
        self.values: dict[IndexMap, Value] = {}
        self.add(layout, value)

    def add(self, layout: IndexMap, value: Value) -> None:
        self.values.setdefault(layout, value)
        self._by_order.setdefault(layout.order, (layout, value))

    def provide(self, b: Emitter, layout: IndexMap) -> Value:
        if layout not in self.values:
            known, value = self._by_order.get(layout.order, self._first)
            self.add(layout, moved(b, value, known.inverse.then(layout)))
        return self.values[layout]


class Relayout:
    def __init__(self, rewriter: Rewriter, tensors: TensorGroups, plans: dict[Node, Plan]) -> None:
        self.refusals: dict[Node, str] = {}
        """The nodes that cannot switch after all. If there are any, the edit is void."""
        self._rewriter, self._tensors, self._plans = rewriter, tensors, plans
        self._forms: dict[TensorGroup, _Forms] = {}
        self._constants: dict[tuple[Value, IndexMap], Value] = {}
        self._reordered: dict[Buffer, list[tuple[Node, Value, Value]]] = {}
        self._created: dict[Node, list[Node]] = {}
        """New nodes, by the old node that they go before."""
        self._removed: dict[Node, None] = dict.fromkeys(plans)
        self._successors: dict[Value, Value] = {}
        self._outputs: set[Value] = set()
        self._groups = dict.fromkeys(
            tensors.by_value[value]
            for node, plan in plans.items()
            for value in (value_at(node, slot) for slot in plan.layouts)
            if not stored_constant(value)
        )
        self._build()

    def pays_off(self) -> bool:
        freed = (value for value, _ in self._constants if self._only_switched_nodes_read(value))
        unpacking = {value.producer for value in freed if value.producer}
        prices = prices_for(self._rewriter.session)
        old = Cost.of(prices, [*self._removed, *unpacking])
        tolerance = prices.margin * old.time + prices.slack
        tolerance += leeway(self._rewriter.session)
        return Cost.of(prices, self._new_nodes()).improves_on(old, tolerance)

    def commit(self) -> None:
        groups = self._tensors.by_value
        removed = sorted(self._removed, key=self._tensors.positions.__getitem__)
        results = [value for node in self._plans for value in node.outputs]
        with self._rewriter.transaction(removed[0]) as edit:
            for place, nodes in self._created.items():
                edit.insert(nodes, place)
            edit.remove(*removed)
            for old, new in sorted(self._successors.items(), key=lambda p: not p[0].is_output):
                edit.replace(old, new)
        results += [value for node in edit.dead for value in node.outputs]
        for group in (*self._groups, *(groups[v] for v in results if v in groups)):
            group.visits_left = 0  # Its entry no longer describes it.

    def _build(self) -> None:
        needed: set[Value] = set()
        copies: list[Node] = []
        for group in self._groups:
            needed |= self._still_needed(group)
            copies += [v.producer for v in group.members if v.producer and v is not group.root]
            if not group.written(self._plans):
                self._forms[group] = _Forms(group.members[group.root], group.root)
        for node in sorted([*self._plans, *copies], key=self._tensors.positions.__getitem__):
            if node in self._plans:
                self._switch(node, needed)
            elif node.output in needed:
                self._restore(node.output)
            else:
                self._removed[node] = None
        self._check_growth()

    def _still_needed(self, group: TensorGroup) -> set[Value]:
        needed = {value for value in group.members if value.is_output}
        for node, slot, value in group.readers:
            if node not in self._plans or slot not in self._plans[node].layouts:
                needed.add(value)
        if not group.written(self._plans):
            for value in reversed(group.members):
                if value in needed and value is not group.root and value.producer:
                    needed.add(value.producer.x)
        return needed

    def _switch(self, node: Node, needed: set[Value]) -> None:
        plan, results = self._plans[node], list(node.outputs)
        with self._emitting(node, blame=node) as b:
            operands = [
                self._operand(b, node, slot) if slot in plan.layouts else value
                for slot, value in enumerate(node.inputs)
            ]
            results = switched(b, node, plan, operands).outputs
        for slot, old, new in zip(result_slots(node), node.outputs, results, strict=True):
            if not (layout := plan.layouts.get(slot)):
                self._successors[old] = new
                continue
            if node in self.refusals:
                # A stand-in lets the nodes further on find their own refusals in this attempt.
                new = Value("", old.dtype, layout.target, old.quantization)
            self._forms[self._tensors.by_value[old]] = _Forms(layout, new)
            if old in needed:
                self._restore(old)

    def _operand(self, b: Emitter, node: Node, slot: int) -> Value:
        value, layout = value_at(node, slot), self._plans[node].layouts[slot]
        if not (stored := stored_constant(value)):
            group = self._tensors.by_value[value]
            from_root = group.members[value].then(layout)
            assert from_root
            return self._forms[group].provide(b, from_root)
        if (value, layout) not in self._constants:
            self._constants[value, layout] = moved_constant(b, value, layout)
        new = self._constants[value, layout]
        if layout.order and stored.buffer and stored.buffer.size > SMALL_CONSTANT_BYTES:
            self._reordered.setdefault(stored.buffer, []).append((node, value, new))
        return new

    def _restore(self, value: Value) -> None:
        """Keep a member of a group available to the nodes that stay as they are."""
        group, place = self._tensors.by_value[value], producer_of(value)
        forms, layout = self._forms[group], group.members[value]
        if not group.written(self._plans):
            twin = forms.values.get(layout)
            if twin is None or twin in group.members or value.is_output:
                forms.add(layout, value)
            else:
                self._removed[place], self._successors[value] = None, twin
            return
        self._removed[place] = None
        with self._emitting(place, blame=producer_of(group.root)) as b:
            new = forms.provide(b, layout)
            if value.is_output:
                # Two names of the interface cannot share a tensor.
                new = b.reshape(new, layout.target) if new in self._outputs else new
                self._outputs.add(new)
            self._successors[value] = new

    @contextmanager
    def _emitting(self, place: Node, blame: Node) -> Iterator[Emitter]:
        b = Emitter()
        try:
            yield b
            safety.check_kernels(b.nodes, [place], self._rewriter.session.kernel_checks)
        except REFUSALS as refusal:
            self.refusals[blame] = str(refusal)
        self._created.setdefault(place, []).extend(b.nodes)

    def _check_growth(self) -> None:
        """A reordered constant takes the original's place, or that of the operators that go."""
        growth, blamed = 0, []
        for buffer, uses in self._reordered.items():
            reads = sum(len(value.uses) for value in {value for _, value, _ in uses})
            is_private = all(map(self._only_switched_nodes_read, buffer.holders))
            if copies := len({new for _, _, new in uses}) - (is_private and reads == len(uses)):
                growth += copies * buffer.size
                blamed += uses
        saved = len(self._removed) - len(self._new_nodes())
        if growth > SMALL_CONSTANT_BYTES * saved:
            for node, value, _ in blamed:
                self.refusals[node] = f"the file would hold {value.name!r} in two layouts"

    def _new_nodes(self) -> list[Node]:
        return [node for nodes in self._created.values() for node in nodes]

    def _only_switched_nodes_read(self, value: Value) -> bool:
        """Whether every reader of a constant, also after DEQUANTIZE, takes it in a new layout."""
        return not value.is_output and all(
            slot in self._plans[node].layouts
            if node in self._plans
            else node.kind == "DEQUANTIZE" and self._only_switched_nodes_read(node.output)
            for node, slot in value.uses
        )
