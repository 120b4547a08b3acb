"""The values that an operator's options may have. Nothing else checks them."""

import struct
from collections.abc import Container, Mapping
from functools import cache
from typing import Any

from circle_rewrite.ir import Activation, DType, Node, Op, Padding
from circle_rewrite.ops.registry import TYPE_CODES
from circle_rewrite.ops.shapes import ShapeError
from circle_rewrite.schema import schema_of

RESULT_TYPE_OPTIONS = ("out_data_type", "out_type", "output_type")
"""Each repeats the type of its operator's result."""
TYPE_OPTIONS = (
    *RESULT_TYPE_OPTIONS, "idx_out_type", "in_data_type", "key_dtype", "quantized_bias_type",
    "value_dtype",
)  # fmt: skip
_TYPES = {code: DType[name] for name, code in TYPE_CODES.items() if name in DType.__members__}

_POSITIVE = range(1, 2**31), "at least 1"
_WINDOW = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
_ALLOWED: dict[str, tuple[Container[int], str]] = {
    **dict.fromkeys((*_WINDOW, "filter_height", "filter_width", "block_size", "rank"), _POSITIVE),
    **dict.fromkeys(("depth_multiplier", "radius"), (range(2**31), "at least 0")),
    **dict.fromkeys(TYPE_OPTIONS, (_TYPES, "a tensor type")),
    "activation": (frozenset(Activation), "an Activation"),
    "padding": (frozenset(Padding), "a Padding"),
    "mode": (range(2), "0 or 1"),
    "weights_format": ((0, 1, 127), "0, 1 or, in a .circle file, 127"),
    "num_bits": (range(2, 17), "from 2 to 16"),
}


def check_options(node: Node) -> None:
    """Raises ShapeError for a value that no kernel gives a meaning to."""
    options = node.options
    for name, allowed, wanted in _limits(node.op):
        if name in options and options[name] not in allowed:
            raise ShapeError(f"{name} is {options[name]!r}, and has to be {wanted}")


@cache
def _limits(op: Op) -> list[tuple[str, Container[int], str]]:
    return [(name, *_ALLOWED[name]) for name in op.defaults if name in _ALLOWED]


def as_stored(op: Op, options: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's options as a file holds them, where a DType is its code. Raises ShapeError."""
    stored = dict(options)
    for name, code in _scalar_fields(op).items():
        if name not in stored:
            continue
        if name in TYPE_OPTIONS and isinstance(stored[name], DType):
            stored[name] = TYPE_CODES.get(stored[name].name)
        try:
            struct.pack(f"<{code}", stored[name])
        except (struct.error, OverflowError) as error:
            raise ShapeError(f"{name} of {op.name} cannot be {options[name]!r}") from error
        if code in "bBiIq":
            stored[name] = stored[name] if isinstance(stored[name], int) else int(stored[name])
    return stored


@cache
def _scalar_fields(op: Op) -> dict[str, str]:
    """The `struct` code of each option that is a number, and no subgraph."""
    tables = schema_of("tflite").tables
    fields = tables.get(op.options_table or "", ())
    return {f.name: f.type for f in fields if len(f.type) == 1 and "subgraph" not in f.name}


def stated_result_type(options: Mapping[str, Any]) -> DType | None:
    """The type that stored options ask for."""
    codes = (options[name] for name in RESULT_TYPE_OPTIONS if name in options)
    return next((_TYPES[code] for code in codes if code in _TYPES), None)
