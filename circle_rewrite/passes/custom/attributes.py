"""Reads a custom operator's attributes, and refuses those that a rule does not know."""

from collections.abc import Mapping
from typing import Any

from circle_rewrite.formats.custom_options import tensorflow_attributes
from circle_rewrite.ir import Node, Padding
from circle_rewrite.rewrite import Builder, Custom, Operator, refuse, require

_TYPES_AND_COUNTS = frozenset({
    "DstT", "Index", "N", "SrcT", "T", "Targmax", "Taxis", "Tdim", "Tidx", "Tindices", "Tlen",
    "Tmultiples", "Tpaddings", "Tparams", "Tperm", "Tshape", "index_type", "num", "num_split",
    "out_type", "output_type",
})  # fmt: skip
_HINTS = frozenset({"grad_a", "grad_b", "grad_x", "grad_y", "validate_indices"})


def tensorflow(*names: str) -> Operator:
    """TensorFlow's operators of these names, as Flex or as plain custom operators."""
    return Custom(*names, *("Flex" + name for name in names))


def stored_attributes(node: Node) -> dict[str, Any]:
    found = tensorflow_attributes(node)
    if found is None:
        refuse("its options cannot be read")
    return found


def attributes(node: Node, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that `defaults` names. Refuses the rewrite if others could matter.

    That also keeps rules away from somebody's own operator that happens to have the same name.
    """
    found = stored_attributes(node)
    for name, value in found.items():
        if name in defaults:
            kinds = (bool, int) if isinstance(defaults[name], int) else type(defaults[name])
            require(isinstance(value, kinds), f"its attribute {name!r} is of the wrong type")
            fits = not isinstance(value, int) or -(2**31) <= value < 2**31
            require(fits, f"its attribute {name!r} is too large")
        else:
            is_type_or_count = name in _TYPES_AND_COUNTS and isinstance(value, int | str)
            is_harmless = is_type_or_count or name in _HINTS or name.startswith("_")
            require(is_harmless, f"it has the unknown attribute {name!r}")
    return {name: found.get(name, default) for name, default in defaults.items()}


def require_known_attributes(b: Builder, **ignored: Any) -> None:
    """Each custom operator in the match has one result, and no attribute but these that matters."""
    for node in b.match.nodes:
        if node.op.is_custom:
            require(len(node.outputs) == 1, f"{node.kind} does not have one result")
            attributes(node, ignored)


def pool_options(settings: Mapping[str, Any], rank: int, rows: int, columns: int) -> dict[str, Any]:
    """For a builtin pool along two axes of what TensorFlow's pool of this rank covers."""
    window, strides, padding = settings["ksize"], settings["strides"], settings["padding"]
    for each in (window, strides):
        is_spatial = len(each) == rank and each[0] == each[-1] == 1
        require(is_spatial, "it pools over the batch or channels")
        require(max(each) < 2**15, "its window or its strides are too large")
    require(padding in Padding.__members__, f"its padding is {padding!r}")
    sizes = {"filter_height": window[rows], "filter_width": window[columns]}
    steps = {"stride_h": strides[rows], "stride_w": strides[columns]}
    return {**sizes, **steps, "padding": Padding[padding]}
