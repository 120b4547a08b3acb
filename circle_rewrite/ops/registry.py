"""Where descriptions are recorded and looked up."""

from functools import cache
from typing import Any

from circle_rewrite.ir import DType, Op
from circle_rewrite.ir.node import expose
from circle_rewrite.ops.bounds import hull
from circle_rewrite.ops.versions import first_that_holds
from circle_rewrite.schema import schema_of

DESCRIBED: dict[str, Op] = {}
_SPELLED: dict[str, Op] = {}

TYPE_CODES = schema_of("tflite").codes["TensorType"]

FLOAT = frozenset({DType.FLOAT32})
BYTES = frozenset({DType.INT8, DType.UINT8})
QUANTIZED = BYTES | {DType.INT16}
REAL = FLOAT | QUANTIZED
INTEGERS = frozenset({DType.INT32, DType.INT64})
NUMBERS = REAL | INTEGERS
ANY_DATA = NUMBERS | {DType.BOOL}

SELECTING: dict[str, Any] = {"shares_scale": True, "homogeneous": True}
"""The traits of an operator that picks or averages elements."""
PICKING: dict[str, Any] = {"picks": True, "exact": True}
LAYER: dict[str, Any] = {"types": REAL, "rescales": True, "activates": True}
UNIT_RANGE = {DType.INT8: (1 / 256, -128), DType.INT16: (2**-15, 0)}
SIGNED_UNIT_RANGE = {DType.INT8: (1 / 128, 0), DType.INT16: (2**-15, 0)}

_INCIDENTAL_OPTIONS = frozenset({
    "asymmetric_quantize_inputs", "depth_multiplier", "in_data_type", "new_shape", "num",
    "num_splits", "out_data_type", "out_type", "output_type", "pot_scale_int16",
    "quantized_bias_type", "validate_indices", "values_count",
})  # fmt: skip
# They sit in the middle of GELU, whose shape could otherwise not be proved.
_SHAPE_KEEPING_CUSTOM = ("Erf", "Erfc", "FlexErf", "FlexErfc")
_NEUTRAL_IS_ONE = frozenset({"beta", "stride_d", "stride_h", "stride_w"})


def describe(
    name: str,
    operands: str,
    options: str | None = None,
    *,
    pure: bool = True,
    format_name: str = "tflite",
    **traits: Any,
) -> Op:
    """Record an operator. `operands` is like "x filter bias?" or "*values"; see `Op` for traits.

    `options` is the schema's table, where that is not named after the operator. A `version` may be
    a table of conditions and versions, of which the first that holds counts.
    """
    options = options or _option_tables(format_name).get(name.replace("_", "") + "OPTIONS")
    if isinstance(traits.get("version"), dict):
        traits["known_versions"] = frozenset(traits["version"].values())
        traits["version"] = first_that_holds(traits["version"])
    words = operands.split()
    defaults = schema_of(format_name).defaults(options) if options else {}
    if traits.get("moves_data"):
        traits = {"bounds": hull, "shares_scale": True, "homogeneous": True} | traits
    op = Op(
        name,
        operands=tuple(word.strip("*?") for word in words),
        required=sum(word.isidentifier() for word in words),
        variadic="*" in operands,
        options_table=options,
        defaults=defaults,
        neutral={
            option: 1 if option in _NEUTRAL_IS_ONE else default
            for option, default in defaults.items()
            if option not in _INCIDENTAL_OPTIONS
        },
        pure=pure,
        **traits,
    )
    DESCRIBED[name] = _SPELLED[name.replace("_", "")] = op
    expose((*op.operands, *defaults))
    return op


@cache
def _option_tables(format_name: str) -> dict[str, str]:
    codes = schema_of(format_name).codes
    return {name.upper(): name for name in (*codes["BuiltinOptions"], *codes["BuiltinOptions2"])}


@cache
def builtin_op(name: str) -> Op:
    """The builtin operator of this name, opaque if nothing describes it."""
    return DESCRIBED.get(name) or Op(name)


@cache
def custom_op(code: str) -> Op:
    if code in _SHAPE_KEEPING_CUSTOM:
        return Op(code, ("x",), required=1, custom_code=code, shape=lambda node: node.x.shape)
    # Much goes by a node's kind, so one that has a builtin's name must not pass for it.
    is_taken = any(
        code in schema_of(name).codes["BuiltinOperator"] for name in ("tflite", "circle")
    )
    return Op(f"CUSTOM:{code}" if is_taken else code, custom_code=code)


def op_by_spelling(spelling: str) -> Op:
    """The described operator that rules spell like `Conv2D` or `PRelu`."""
    if spelling[:1].isupper() and (op := _SPELLED.get(spelling.upper())):
        return op
    raise AttributeError(f"no operator is described as {spelling!r}")
