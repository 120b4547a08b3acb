"""Checks a model that may have been changed by hand, before it is written."""

from collections.abc import Iterator

from circle_rewrite.errors import ModelError
from circle_rewrite.ir import DType, Graph, Model, Node, is_static, problems, product
from circle_rewrite.ops.inference import defect_of, result_dtypes
from circle_rewrite.ops.propagation import infer_model
from circle_rewrite.ops.registry import QUANTIZED


def first_problem(model: Model) -> str | None:
    """A fault of the structure, or a shape that no longer follows from its operands."""
    if (problem := next(problems(model), None)) or model.sealed:
        return problem
    if problem := next((each for graph in model.graphs for each in _data_problems(graph)), None):
        return problem
    # What came from a file may be meant for a runtime that takes more.
    if not model.source and (problem := next(filter(None, map(type_problem, model.nodes())), None)):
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


def type_problem(node: Node) -> str | None:
    """Why no kernel takes the types and scales of a node that was made by hand."""
    if not (node.op.pure and node.outputs and node.data) or defect_of(node):
        return None
    x, result = node.data[0], node.output
    for value, dtype in zip(node.outputs, result_dtypes(node), strict=True):
        # A quantized kernel may give another width.
        if value.dtype is not dtype and not (x.quantization and value.dtype.is_integer):
            return f"{node} gives {dtype}, not {value.dtype}"
    if node.op.moves_data and any(value.dtype is not x.dtype for value in node.data):
        return f"the operands of {node} differ in type"
    if node.kind == "QUANTIZE" and not (result.dtype.is_integer and result.quantization):
        return f"{node} needs an integer dtype and a quantization"
    if node.kind == "DEQUANTIZE" and not (x.quantization or x.dtype is DType.FLOAT16):
        return f"{node} needs a quantized or float16 operand"
    computes = not (node.op.moves_data or node.op.dtype) or node.op.macs
    if computes and x.quantization and result.dtype in QUANTIZED and not result.quantization:
        return f"the result of {node} needs a quantization"
    if node.op.is_layer and node.bias and is_static(node.bias.shape) and result.shape:
        count, channels = product(node.bias.shape), result.shape[-1]
        if isinstance(channels, int) and count != channels:
            return f"{node} has {channels} channels, and a bias for {count}"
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
