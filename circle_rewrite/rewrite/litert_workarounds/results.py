"""Results that come from constants alone, which LiteRT fails to deliver in two cases.

IF has a branch write straight into the caller's tensors. RESHAPE, MUL, TILE and a growing number
of other kernels compute a result of constants only once, into memory of their own. If that is the
branch's result, the caller gets stale numbers and the memory is freed twice.

XNNPACK runs DEQUANTIZE and DENSIFY of weights ahead of time, and never writes that to an output.
"""

from collections.abc import Iterator

from circle_rewrite.ir import DType, Graph, Node, Value
from circle_rewrite.ops import stored_constant
from circle_rewrite.ops.propagation import PLAIN_CALLS
from circle_rewrite.ops.registry import NUMBERS
from circle_rewrite.rewrite.litert_workarounds.copies import is_copy, stage_copy
from circle_rewrite.rewrite.rewriter import Rewriter, Session
from circle_rewrite.rewrite.rules import Pass, Phase

_GUARD = Pass("guard_constant_results", "Results are written on every call.", Phase.FINISH)


def pin_copies(session: Session) -> None:
    for _, node in _writers(session):
        node.pinned |= is_copy(node)


def copy_constant_results(session: Session) -> None:
    """In each edited graph, put a copy after a result that might not be written."""
    session.step = _GUARD, copy_constant_results.__name__
    for rewriter, node in _writers(session):
        for result in list(node.outputs) if rewriter.graph.revision and not is_copy(node) else ():
            if result.is_output and result.dtype in {*NUMBERS, DType.BOOL}:
                with rewriter.transaction(result.name, forced=True) as edit:
                    place = node.next or rewriter.graph
                    edit.replace(result, stage_copy(edit, result, place, node.origin))


def _writers(session: Session) -> Iterator[tuple[Rewriter, Node]]:
    """The nodes that write such a result, or copy one."""
    model = session.model
    nodes = model.nodes() if model.graphs[1:] else ()
    branches = {graph for node in nodes if node.kind in PLAIN_CALLS for graph in node.subgraphs}
    for rewriter in session.rewriters(all_graphs=True):
        graph = rewriter.graph
        for node in _constant_writers(graph) if graph in branches else _unpacking_writers(graph):
            yield rewriter, node


def _unpacking_writers(graph: Graph) -> list[Node]:
    writers = dict.fromkeys(value.producer for value in graph.outputs)
    return [n for n in writers if n and _is_unpacked(n.x if is_copy(n) else n.output)]


def _is_unpacked(value: Value | None) -> bool:
    return bool(value and value.producer and stored_constant(value))


def _constant_writers(graph: Graph) -> list[Node]:
    """The nodes that write a result of the graph from constants and shapes alone."""
    known: set[Value] = set()
    writers = []
    for node in graph:
        is_known = all(value.is_constant or value in known for value in node.operands)
        if node.op.pure and (is_known or node.kind in ("SHAPE", "RANK")):
            known.update(node.outputs)
            if any(value.is_output for value in node.outputs):
                writers.append(node)
    return writers
