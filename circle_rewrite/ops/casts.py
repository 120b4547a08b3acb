"""Operators that change the type or the quantization of each element."""

from typing import Any

from circle_rewrite.ir import Array, DType, Node
from circle_rewrite.ops.elementwise import elementwise
from circle_rewrite.ops.registry import ANY_DATA, QUANTIZED, REAL, TYPE_CODES
from circle_rewrite.ops.shapes import stored_dtypes
from circle_rewrite.ops.versions import F16, I8, I16, I32, U32, Condition


def _involves(*dtypes: DType) -> Condition:
    return lambda node: node.x.dtype in dtypes or node.output.dtype in dtypes


def _cast(node: Node, x: Array) -> Array:
    return x if x.dtype == object else x.astype(node.output.dtype.numpy)


def _cast_options(node: Node) -> dict[str, Any]:
    source, result = node.x.dtype.name, node.output.dtype.name
    return {"in_data_type": TYPE_CODES[source], "out_data_type": TYPE_CODES[result]}


elementwise(
    "CAST",
    "x",
    dtype=stored_dtypes,
    evaluate=_cast,
    exact=True,
    tracks_elements=True,
    implied_options=_cast_options,
    types=ANY_DATA | {F16},
    version={
        _involves(DType.BFLOAT16): 7,
        DType.INT4: 6,
        _involves(DType.FLOAT64, F16): 5,
        _involves(DType.UINT16): 4,
        _involves(I8): 3,
        _involves(U32): 2,
    },
)
elementwise("FAKE_QUANT", "x", jumps=True, version={lambda node: node.narrow_range: 2})


def _per_axis(node: Node) -> bool:
    return node.x.has_several_scales or node.output.has_several_scales


elementwise(
    "QUANTIZE",
    "x",
    dtype=stored_dtypes,
    converts=True,
    vector_width=16,
    types=REAL | {I32},
    version={_involves(DType.INT4): 4, _per_axis: 3, lambda node: node.output.dtype is I16: 2},
)
elementwise(
    "DEQUANTIZE",
    "x",
    dtype=lambda node: DType.FLOAT32,
    converts=True,
    exact=True,
    types=QUANTIZED | {F16, DType.INT4},
    version={DType.UINT4: 8, DType.INT2: 7, DType.INT4: 6, I16: 3, F16: 3, _per_axis: 5, I8: 2},
)
