"""What `inspect` tells about a model, as plain data."""

from typing import Any

from circle_rewrite.ir import Graph, Model, Value, marked
from circle_rewrite.rewrite.editor import require_model


def inspect(model: Model) -> dict[str, Any]:
    """The model's interface, operators, metadata and associated files, ready for `json.dumps`."""
    require_model(model, "inspect")
    return {
        "format": model.format,
        "bytes": model.source.size if model.source else None,
        "description": model.extras.get("description"),
        "operators": dict(model.operator_counts().most_common()),
        "inputs": [_tensor(value) for value in model.main.inputs],
        "outputs": [_tensor(value) for value in model.main.outputs],
        "subgraphs": [_subgraph(graph) for graph in model.graphs],
        "signatures": {
            signature.key: {
                "subgraph": model.graphs.index(signature.graph),
                "inputs": {name: _tensor(value) for name, value in signature.inputs.items()},
                "outputs": {name: _tensor(value) for name, value in signature.outputs.items()},
            }
            for signature in model.signatures
        },
        "metadata": {entry.name: entry.data.size for entry in model.metadata},
        "associated_files": {
            info.filename: len(data)
            for info, data in (model.archive.files if model.archive else ())
        },
    }


def _subgraph(graph: Graph) -> dict[str, Any]:
    return {"name": graph.name, "operators": len(graph), "tensors": len(graph.values())}


def _tensor(value: Value) -> dict[str, Any]:
    shape = None if value.shape is None else marked(value.shape)
    described: dict[str, Any] = {"name": value.name, "type": str(value.dtype), "shape": shape}
    if quantization := value.quantization:
        described["scale"] = list(quantization.scales)
        described["zero_point"] = list(quantization.zero_points)
    return described
