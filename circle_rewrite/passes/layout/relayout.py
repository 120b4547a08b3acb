"""Switching a set of nodes to other layouts: built aside, checked and priced, then committed."""

from collections.abc import Iterator
from contextlib import contextmanager

from circle_rewrite.ir import Buffer, Node, Origin, Value
from circle_rewrite.ops import Emitter, stored_constant
from circle_rewrite.passes.layout.cost import Cost
from circle_rewrite.passes.layout.index_map import IndexMap, Order
from circle_rewrite.passes.layout.moves import moved, moved_constant
from circle_rewrite.passes.layout.plan import Plan, result_slots, value_at
from circle_rewrite.passes.layout.survey import Family, Survey
from circle_rewrite.passes.layout.switching import switched
from circle_rewrite.rewrite import Rewriter, safety
from circle_rewrite.rewrite.builder import SMALL_CONSTANT_BYTES
from circle_rewrite.rewrite.refusal import REFUSALS
from circle_rewrite.rewrite.trace import Sketch


class _Forms:
    """The layouts in which a family's tensor exists so far, as maps from its old root."""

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
    def __init__(self, rewriter: Rewriter, survey: Survey, plans: dict[Node, Plan]) -> None:
        self.refusals: dict[Node, str] = {}
        """The nodes that cannot switch after all. If there are any, the edit is void."""
        self._rewriter, self._survey, self._plans = rewriter, survey, plans
        self._forms: dict[Family, _Forms] = {}
        self._constants: dict[tuple[Value, IndexMap], Value] = {}
        self._reordered: dict[Buffer, list[tuple[Node, Value, Value]]] = {}
        self._created: dict[Node, list[Node]] = {}
        """New nodes, by the old node that they go in front of."""
        self._removed: dict[Node, None] = dict.fromkeys(plans)
        self._successors: dict[Value, Value] = {}
        self._outputs: set[Value] = set()
        self._families = dict.fromkeys(
            survey.families[value]
            for node, plan in plans.items()
            for value in (value_at(node, slot) for slot in plan.layouts)
            if not stored_constant(value)
        )
        self._build()

    def pays_off(self) -> bool:
        unpacking = {
            value.producer
            for value, _ in self._constants
            if value.producer and self._only_switched_nodes_read(value)
        }
        return Cost.of(self._new_nodes()).improves_on(Cost.of([*self._removed, *unpacking]))

    def commit(self) -> None:
        graph, families = self._rewriter.graph, self._survey.families
        removed = sorted(self._removed, key=self._survey.positions.__getitem__)
        before, name = Sketch.of(removed), removed[0].name
        results = [value for node in self._plans for value in node.outputs]
        for place, nodes in self._created.items():
            self._rewriter.add(nodes, place, place.origin)
        for node in removed:
            graph.remove(node)
        heirs: dict[Value, Value] = {}
        for old, new in sorted(self._successors.items(), key=lambda pair: not pair[0].is_output):
            if new in heirs or new in families:
                graph.replace_uses(old, heirs.get(new, new))
            else:
                graph.redefine(old, new)
                heirs[new] = old
        dead = graph.remove_dead(value.producer for node in removed for value in node.operands)
        results += [value for node in dead for value in node.outputs]
        for family in (*self._families, *(families[v] for v in results if v in families)):
            family.visits_left = 0  # The survey no longer describes it.
        origin = Origin(*(node.origin for node in removed))
        self._rewriter.record(name, before, self._new_nodes(), origin)

    def _build(self) -> None:
        needed: set[Value] = set()
        copies: list[Node] = []
        for family in self._families:
            needed |= self._still_needed(family)
            copies += [v.producer for v in family.members if v.producer and v is not family.root]
            if not family.written(self._plans):
                self._forms[family] = _Forms(family.members[family.root], family.root)
        for node in sorted([*self._plans, *copies], key=self._survey.positions.__getitem__):
            if node in self._plans:
                self._switch(node, needed)
            elif node.output in needed:
                self._restore(node.output)
            else:
                self._removed[node] = None
        self._check_growth()

    def _still_needed(self, family: Family) -> set[Value]:
        needed = {value for value in family.members if value.is_output}
        for node, slot, value in family.readers:
            if node not in self._plans or slot not in self._plans[node].layouts:
                needed.add(value)
        if not family.written(self._plans):
            for value in reversed(family.members):
                if value in needed and value is not family.root and value.producer:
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
                # A stand-in lets the nodes further on find their own objections in this attempt.
                new = Value("", old.dtype, layout.target, old.quantization)
            self._forms[self._survey.families[old]] = _Forms(layout, new)
            if old in needed:
                self._restore(old)

    def _operand(self, b: Emitter, node: Node, slot: int) -> Value:
        value, layout = value_at(node, slot), self._plans[node].layouts[slot]
        if not (stored := stored_constant(value)):
            family = self._survey.families[value]
            from_root = family.members[value].then(layout)
            assert from_root
            return self._forms[family].provide(b, from_root)
        if (value, layout) not in self._constants:
            self._constants[value, layout] = moved_constant(b, value, layout)
        new = self._constants[value, layout]
        if layout.order and stored.buffer and stored.buffer.size > SMALL_CONSTANT_BYTES:
            self._reordered.setdefault(stored.buffer, []).append((node, value, new))
        return new

    def _restore(self, value: Value) -> None:
        """Keep a member of a family available to the nodes that stay as they are."""
        family, place = self._survey.families[value], value.producer
        forms, layout, writer = self._forms[family], family.members[value], family.root.producer
        assert place
        if not family.written(self._plans):
            twin = forms.values.get(layout)
            if twin is None or twin in family.members or value.is_output:
                forms.add(layout, value)
            else:
                self._removed[place], self._successors[value] = None, twin
            return
        assert writer
        self._removed[place] = None
        with self._emitting(place, blame=writer) as b:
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
            safety.check_kernels(b.nodes, [place], self._rewriter.session.objection)
        except REFUSALS as refusal:
            self.refusals[blame] = str(refusal)
        self._created.setdefault(place, []).extend(b.nodes)

    def _check_growth(self) -> None:
        """A reordered constant takes the original's place, or that of the operators that go."""
        growth, blamed = 0, []
        for buffer, uses in self._reordered.items():
            reads = sum(len(value.uses) for value in {value for _, value, _ in uses})
            is_freed = reads == len(uses) and all(
                map(self._only_switched_nodes_read, buffer.holders)
            )
            if copies := len({new for _, _, new in uses}) - is_freed:
                growth += copies * buffer.size
                blamed += uses
        saved = len(self._removed) - len(self._new_nodes())
        if growth > SMALL_CONSTANT_BYTES * saved:
            for node, value, _ in blamed:
                self.refusals[node] = f"the file would hold {value.name!r} in two layouts"

    def _new_nodes(self) -> list[Node]:
        return [node for nodes in self._created.values() for node in nodes]

    def _only_switched_nodes_read(self, value: Value) -> bool:
        """Whether every reader of a constant, also behind DEQUANTIZE, takes it in a new layout."""
        return not value.is_output and all(
            slot in self._plans[node].layouts
            if node in self._plans
            else node.kind == "DEQUANTIZE" and self._only_switched_nodes_read(node.output)
            for node, slot in value.uses
        )
