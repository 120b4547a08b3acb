"""What TFLite Micro needs of a file as a whole."""

from collections.abc import Iterable

from circle_rewrite.analysis.memory.kernels import scratch_bytes
from circle_rewrite.ir import Graph, Model, Node, Value, is_static
from circle_rewrite.ir.walks import reachable
from circle_rewrite.ops.propagation import fix_sizes
from circle_rewrite.targets.checks import Findings, model_check


@model_check
def tflite_format(model: Model) -> Findings:
    if model.format != "tflite":
        yield None, f"it is a .{model.format} file: convert it to .tflite first"


@model_check
def inline_buffers(model: Model) -> Findings:
    if model.offset_buffers:
        yield None, "the weights are stored after the flatbuffer, where the runtime does not look"
    if model.extras.get("external_buffers"):
        yield None, "some weights are in another file"


def uncalled_graphs(model: Model) -> list[Graph]:
    """Those that running the main graph never enters."""
    reached = reachable([model.main])
    return [graph for graph in model.graphs if graph not in reached]


def asks_for_scratch(node: Node) -> bool:
    """The runtime crashes on such a request from a graph that its planner does not enter."""
    return node.op.is_custom or bool(scratch_bytes(node))


@model_check
def scratch_is_planned(model: Model) -> Findings:
    for graph in uncalled_graphs(model):
        for node in filter(asks_for_scratch, graph):
            yield node, "the runtime crashes on scratch memory outside the main graph and its calls"


@model_check
def stored_shapes(model: Model) -> Findings:
    """The runtime infers no shapes: each stored one must be right for the stored inputs."""
    pairs: Iterable[tuple[Node, Node]]
    if all(is_static(value.shape) for value in model.values()):
        # An edited graph is written with its inferred shapes.
        pairs = ((node, node) for graph in model.graphs if not graph.revision for node in graph)
    else:
        fixed = model.clone()
        fix_sizes(fixed, runs=lambda node: True)
        pairs = zip(model.nodes(), fixed.nodes(), strict=True)
    for node, twin in pairs:
        if problem := next(filter(None, map(_shape_problem, twin.outputs)), None):
            yield node, problem


def _shape_problem(value: Value) -> str | None:
    if not is_static(value.shape):
        return "the size of its result is only known at run time"
    if value.declared and (stored := value.declared.sizes or ()) != value.shape:
        return f"the file gives its result the shape {list(stored)}, not {list(value.shape)}"
    return None
