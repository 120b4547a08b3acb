"""Replaces resource variables by plain tensors, which go from each write to the reads after it."""

from collections.abc import Collection, Hashable

from circle_rewrite.analysis.memory.sizes import sizes
from circle_rewrite.edits.ports import ending_in
from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Graph, Model, Node, Origin, Value, quantized_alike
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.variables import variable_name
from circle_rewrite.rewrite import Session

ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")

Contents = dict[Hashable, Value]
"""What each variable holds at one point of a graph."""


class Variables:
    """Knows which variable each handle stands for, also inside loops and branches."""

    def __init__(self, model: Model) -> None:
        self._model, self._done = model, set[Graph]()
        self._keys: dict[Value, Hashable] = {}
        for graph in model.entry_graphs():
            self._follow_handles(graph)

    def _follow_handles(self, graph: Graph) -> None:
        for node in graph:
            if node.kind == "VAR_HANDLE":
                self._keys[node.output] = variable_name(node)
            for callee in node.subgraphs:
                if node.op.control_flow:
                    self._hand_on(node.values, callee.inputs)
                self._follow_handles(callee)
            if node.kind == "WHILE":
                self._hand_on(node.values, node.outputs)
                self._hand_on(node.values, node.body_subgraph.outputs)

    def _hand_on(self, handles: Collection[Value], others: Collection[Value]) -> None:
        for handle, other in zip(handles, others, strict=False):
            if (key := self._keys.get(handle)) and self._keys.setdefault(other, key) != key:
                raise ModelError(f"the variable of {other.name!r} is only known at run time")

    def of(self, access: Node) -> Hashable:
        if access.handle not in self._keys:
            raise ModelError(f"the variable of {access.handle.name!r} is only known at run time")
        return self._keys[access.handle]

    def bypass(self, graph: Graph, contents: Contents) -> None:
        """`contents` starts as what the graph finds, and ends as what it leaves."""
        for node in graph:
            if node.kind == "ASSIGN_VARIABLE":
                if (key := self.of(node)) in contents:  # Nothing reads the others.
                    contents[key] = node.value
                graph.remove(node)
            elif node.kind == "READ_VARIABLE":
                self._bypass_read(graph, node, contents[self.of(node)])
            elif node.kind == "CALL_ONCE":
                self.bypass(node.init_subgraph, {})
                if not any(inner.has_effects for inner in node.init_subgraph):
                    graph.remove(node)
            elif node.subgraphs and self._touches_variables(node):
                self._bypass_call(graph, node, contents)
        for node in graph:
            if node.kind == "VAR_HANDLE" and not (node.output.uses or node.output.is_output):
                graph.remove(node)
        graph.control_edges = [edge for edge in graph.control_edges if all(n.graph for n in edge)]

    def _bypass_read(self, graph: Graph, read: Node, held: Value) -> None:
        """A variable holds bytes, which a read may give another shape or scale."""
        result = read.output
        if held.shape == result.shape and quantized_alike(held, result) and not result.is_output:
            graph.replace_uses(result, held)
        else:
            b = Emitter()
            b.reshape(held, sizes(result))
            self.insert(ending_in(b, result), read)
        graph.remove(read)

    def _touches_variables(self, call: Node) -> bool:
        callees = reachable(call.subgraphs)
        return not self._done.isdisjoint(callees) or any(
            value in self._keys for callee in callees for value in callee.values()
        )

    def _bypass_call(self, graph: Graph, call: Node, contents: Contents) -> None:
        """The contents go in and come out after its own values, and the handles no longer do."""
        if not call.op.control_flow or not self._done.isdisjoint(call.subgraphs):
            raise ModelError(f"the state that {call} uses cannot be handed through it")
        for callee in call.subgraphs:
            self._done.add(callee)
            given = {key: self._like(value, callee) for key, value in contents.items()}
            self.bypass(callee, left := dict(given))
            outputs = self._without_handles(callee.outputs)
            if callee is not call.options.get("cond_subgraph"):
                outputs += self.as_outputs(callee, given.values(), left.values())
            elif left != given:
                raise ModelError(f"the condition of {call} assigns a variable")
            callee.set_interface([*self._without_handles(callee.inputs), *given.values()], outputs)
        twin = call.copy([*self._without_handles(call.operands), *contents.values()])
        contents.update({key: self._like(value, graph) for key, value in contents.items()})
        for value in (*self._without_handles(call.outputs), *contents.values()):
            twin.add_output(value)
        graph.insert(twin, call)
        graph.remove(call)

    def _without_handles(self, values: Collection[Value]) -> list[Value]:
        return [value for value in values if value not in self._keys]

    @staticmethod
    def _like(value: Value, graph: Graph) -> Value:
        return Value(graph.fresh_name("state"), value.dtype, value.shape, value.quantization)

    def as_outputs(
        self, graph: Graph, inputs: Collection[Value], contents: Collection[Value]
    ) -> list[Value]:
        """A tensor of its own for each, shaped like the input that it will become."""
        b, outputs = Emitter(), []
        for given, last in zip(inputs, contents, strict=True):
            is_taken = last.is_output or last.is_variable or last in outputs
            if is_taken or not last.producer or last.shape != given.shape:
                outputs.append(b.reshape(last, sizes(given)))
                b.nodes[-1].pinned = last.is_variable
            else:
                outputs.append(last)
        self.insert(b.nodes, graph)
        return outputs

    def insert(self, nodes: list[Node], place: Node | Graph) -> None:
        with Session(self._model).transaction("state", forced=True) as edit:
            edit.insert(nodes, place, Origin())
