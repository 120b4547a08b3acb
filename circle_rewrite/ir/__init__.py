"""The graph that everything else works on."""

from circle_rewrite.ir.buffer import Buffer
from circle_rewrite.ir.check import problems
from circle_rewrite.ir.dims import (
    Dim,
    Shape,
    Symbolic,
    hint,
    is_static,
    marked,
    product,
    symbol,
    unresized,
    unresized_shape,
)
from circle_rewrite.ir.dtypes import Array, DType
from circle_rewrite.ir.graph import Graph
from circle_rewrite.ir.model import Archive, Metadata, Model, Signature
from circle_rewrite.ir.node import Node
from circle_rewrite.ir.op import (
    Activation,
    Bounds,
    Inferred,
    Op,
    Padding,
    Perm,
    Read,
    Reads,
    Sources,
)
from circle_rewrite.ir.origin import Origin
from circle_rewrite.ir.quantization import Quantization, Scheme, same_quantization
from circle_rewrite.ir.text import graph_text, model_text
from circle_rewrite.ir.value import Declared, Value, quantized_alike, stored_alike

__all__ = [
    "Activation", "Archive", "Array", "Bounds", "Buffer", "DType", "Declared", "Dim", "Graph",
    "Inferred", "Metadata", "Model", "Node", "Op", "Origin", "Padding", "Perm", "Quantization",
    "Read", "Reads", "Scheme", "Shape", "Signature", "Sources", "Symbolic", "Value", "graph_text",
    "hint", "is_static", "marked", "model_text", "problems", "product", "quantized_alike",
    "same_quantization", "stored_alike", "symbol", "unresized", "unresized_shape",
]  # fmt: skip
