"""What `inspect` tells about a model, as plain data."""

from typing import Any

from circle_rewrite.ir import Graph, Model
from circle_rewrite.pipeline.result import described, interface_of
from circle_rewrite.rewrite.editor import require_model


def inspect(model: Model) -> dict[str, Any]:
    """The model's interface, operators, metadata and associated files, ready for `json.dumps`."""
    require_model(model, "inspect")
    return {
        "format": model.format,
        "bytes": model.source.size if model.source else None,
        "description": model.extras.get("description"),
        "operators": dict(model.operator_counts().most_common()),
        **interface_of(model.main),
        "subgraphs": [_subgraph(graph) for graph in model.graphs],
        "signatures": {
            signature.key: {
                "subgraph": model.graphs.index(signature.graph),
                "inputs": {name: described(value) for name, value in signature.inputs.items()},
                "outputs": {name: described(value) for name, value in signature.outputs.items()},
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
