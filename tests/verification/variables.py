"""Resource variables in test graphs. Handles of one name are one variable, across subgraphs too."""

from circle_rewrite.ir import DType, Value
from circle_rewrite.ops import builtin_op


def assign(g, name, value):
    g.opaque(builtin_op("ASSIGN_VARIABLE"), _handle(g, name), value, results=[])


def read(g, name, shape):
    state = Value("", DType.FLOAT32, shape)
    g.opaque(builtin_op("READ_VARIABLE"), _handle(g, name), results=[state])
    return state


def initialize(g, init):
    """Have `g` run the builder `init` once, and return the subgraph that this makes."""
    graph = init.graph()
    g.opaque(builtin_op("CALL_ONCE"), results=[], init_subgraph=graph)
    return graph


def _handle(g, name):
    handle = Value("", DType.RESOURCE, ())
    g.opaque(builtin_op("VAR_HANDLE"), results=[handle], shared_name=name)
    return handle
