"""Checks a model that may have been changed by hand, before it is written."""

from collections.abc import Iterator

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import Graph, Model, is_static, problems
from circle_rewrite.ops.propagation import infer_model


def first_problem(model: Model) -> str | None:
    """A fault of the structure, or a shape that no longer follows from its operands."""
    if (problem := next(problems(model), None)) or model.sealed:
        return problem
    if problem := next((each for graph in model.graphs for each in _data_problems(graph)), None):
        return problem
    inferred = model.clone()
    try:
        infer_model(inferred, strict=True)
    except ModelError as error:
        return str(error)
    for node, twin in zip(model.nodes(), inferred.nodes(), strict=True):
        for value, result in zip(node.outputs, twin.outputs, strict=True) if node.op.pure else ():
            if is_static(value.shape) and is_static(result.shape) and value.shape != result.shape:
                return f"{node} would give {list(result.shape)}, not {list(value.shape)}"
    return None


def _data_problems(graph: Graph) -> Iterator[str]:
    for value in graph.values():
        is_plain = value.dtype.has_numpy and not (value.sparsity or value.extras)
        if value.is_constant and is_plain and is_static(value.shape) and value.array is None:
            yield f"the constant {value.name!r} has too few bytes for its shape"
        if value.is_input and value not in graph.inputs:
            yield f"{value.name!r} is an input of another graph"
        # Files may leave a tensor without data, for a kernel to fill. A new one has no such excuse.
        has_source = value.producer or value.is_input or value.is_variable or value.buffer
        if value.position is None and value.uses and not has_source:
            yield f"nothing writes {value.name!r}, and it has no data"
