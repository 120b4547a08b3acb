"""The state of a streaming model in one variable, so that an NPU is interrupted once a call.

Only the CPU can touch a variable. Models that keep a ring buffer for each layer therefore fall
apart into as many pieces as they have buffers.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from circle_rewrite.ir import DType, Model, Node, Origin, Quantization, Value, is_static
from circle_rewrite.ops import Emitter
from circle_rewrite.ops.variables import variable_name
from circle_rewrite.passes.shared.values import numbers_of
from circle_rewrite.rewrite import Pass, Session
from circle_rewrite.rewrite.conditions import producer_of

merge_variables = Pass(
    "merge_variables",
    "Int8 variables that each call reads once and then writes once become one variable, if the "
    "target cannot touch variables.",
    grows_file=True,
    needs_target=True,
)


class _Variable(NamedTuple):
    start: Node
    """The assignment of its first contents, which runs once."""
    read: Node
    write: Node

    @property
    def shape(self) -> Any:
        return self.read.output.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def quantization(self) -> Any:
        return self.read.output.quantization


@merge_variables.model_step
def merge_streaming_state(session: Session) -> None:
    """read(a), read(b), ... write(a), write(b) → split(read(ab)), ... write(ab, concatenation)"""
    by_zero_point = defaultdict(list)
    for variable in _ring_buffers(session.model):
        if session.unsupported_reason(variable.read):
            by_zero_point[variable.quantization.zero_point].append(variable)
    for variables in by_zero_point.values():
        if len(variables) > 1:
            _merge(session, variables)


def _ring_buffers(model: Model) -> Iterator[_Variable]:
    """In the order of their reads. The initializer has to be the main graph's first effect."""
    main = model.main
    first = next((node for node in main if node.has_effects and node.kind != "VAR_HANDLE"), None)
    if not first or first.kind != "CALL_ONCE":
        return
    handles = defaultdict(list)
    for node in model.nodes():
        if node.kind == "VAR_HANDLE":
            handles[variable_name(node)].append(node)
    callers = [node for node in model.nodes() if {main, first.init_subgraph} & {*node.subgraphs}]
    if callers != [first]:
        return
    position = {node: index for index, node in enumerate(main)}
    found = []
    for nodes in handles.values():
        users = [user for node in nodes for user in node.output.users]
        if any(node.pinned or node.output.is_output for node in nodes):
            continue
        users.sort(key=lambda user: position.get(user, -1))
        if [(user.kind, user.graph, user.pinned) for user in users] == [
            ("ASSIGN_VARIABLE", first.init_subgraph, False),
            ("READ_VARIABLE", main, False),
            ("ASSIGN_VARIABLE", main, False),
        ] and _is_plain_int8(variable := _Variable(*users)):
            found.append(variable)
    yield from sorted(found, key=lambda variable: position[variable.read])


def _is_plain_int8(variable: _Variable) -> bool:
    quantization = variable.quantization
    return (
        is_static(variable.shape)
        and variable.size > 0
        and variable.start.value.array is not None
        and bool(quantization and quantization.per_tensor and 1e-12 < quantization.scale < 1e12)
        and variable.write.value.quantization == quantization
        and all(
            value.dtype is DType.INT8 and value.shape == variable.shape
            for value in (variable.start.value, variable.read.output, variable.write.value)
        )
    )


def _merge(session: Session, variables: list[_Variable]) -> None:
    """The first variable takes in the others. Reads move up to its read, and writes to the end."""
    main, host = session.model.main, variables[0]
    reading, writing = Emitter(), Emitter()
    parts, joined = _read_together(reading, variables), _joined(writing, variables)
    old = [node for variable in variables for node in (variable.read, variable.write)]
    origin = Origin(*(node.origin for node in old))
    contents = np.concatenate([numbers_of(variable.start.value).ravel() for variable in variables])
    leaving = [host.read, *(node for variable in variables[1:] for node in variable)]
    handles = (producer_of(node.handle) for variable in variables[1:] for node in variable)
    with session.transaction(host.read.handle.name) as edit:
        edit.insert(reading.nodes, host.read, origin)
        edit.insert(writing.nodes, main, origin)
        edit.set_operand(host.write, 1, joined)
        edit.move(host.write)
        for variable, part in zip(variables, parts, strict=True):
            edit.replace(variable.read.output, part)
        state = Value.constant(contents.reshape(1, 1, 1, -1), host.quantization)
        edit.set_operand(host.start, 1, state, "state")
        edit.remove(*leaving, *handles)


def _read_together(b: Emitter, variables: list[_Variable]) -> list[Value]:
    host, sizes = variables[0], [variable.size for variable in variables]
    state = Value("", DType.INT8, (1, 1, 1, sum(sizes)), host.quantization)
    b.opaque(host.read.op, host.read.handle, results=[state])
    return [
        _under_scale(b, b.reshape(part, variable.shape), variable.quantization)
        for variable, part in zip(variables, b.SplitV(state, sizes, 3), strict=True)
    ]


def _joined(b: Emitter, variables: list[_Variable]) -> Value:
    common = variables[0].quantization
    rows = [
        b.reshape(_under_scale(b, variable.write.value, common), (1, 1, 1, variable.size))
        for variable in variables
    ]
    return b.Concatenation(*rows, axis=3)


def _under_scale(b: Emitter, x: Value, quantization: Quantization) -> Value:
    """The same integers under another scale: a product with 1 whose scales cancel."""
    assert x.quantization
    if x.quantization == quantization:
        return x
    one = b.constant([1], DType.INT8, Quantization.of(quantization.scale / x.quantization.scale))
    return b.Mul(x, one, quantization=quantization)
