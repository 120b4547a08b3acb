"""Converts a model between .tflite and .circle."""

from collections import Counter

from circle_rewrite.errors import ModelError, UsageError
from circle_rewrite.formats import FORMATS
from circle_rewrite.formats.capacity import Capacity
from circle_rewrite.ir import Model, Node
from circle_rewrite.ops.options import TYPE_OPTIONS
from circle_rewrite.passes.circle.decomposition import Decomposer
from circle_rewrite.rewrite import Session
from circle_rewrite.rewrite.refusal import REFUSALS
from circle_rewrite.schema import schema_of
from circle_rewrite.support.spelling import unknown

_LOSSES_SHOWN = 3


def convert(model: Model, format_name: str) -> list[str]:
    """Make the model one of this format, in place. Returns what the user should be told.

    If the format has no place for something, ModelError names it and the model stays as it was.
    """
    if format_name not in FORMATS:
        raise UsageError(unknown("format", format_name, FORMATS))
    if format_name == model.format:
        return []
    decomposer = Decomposer()
    replacements = _plan(model, format_name, decomposer)
    for rewriter in Session(model).rewriters(all_graphs=True):
        for node in rewriter.graph:
            if nodes := replacements.get(node):
                result = nodes[-1].output
                result.shape = node.output.shape
                with rewriter.transaction(node, forced=True) as edit:
                    edit.insert(nodes, node)
                    edit.remove(node)
                    edit.replace(node.output, result)
            else:
                _translate(node, model.format, format_name)
    model.format = format_name
    model.extras = {name: value for name, value in model.extras.items() if name != "version"}
    counts = Counter(node.kind for node in replacements)
    return [
        *(f"{count} {kind} rewritten in TFLite's terms" for kind, count in counts.items()),
        *decomposer.notes,
    ]


def _translate(node: Node, source: str, target: str) -> None:
    """Change the fields of a node that both formats have, but encode differently."""
    if types := _types_in_options(node, source):
        codes = schema_of(target).codes["TensorType"]
        node.options = {**node.options, **{option: codes[name] for option, name in types.items()}}
    if target == "tflite" and node.kind == "BROADCAST_TO":
        # Circle's runtimes ignore versions, and LiteRT has no version 1 of this one.
        node.version = max(node.version, node.op.version(node))


def _types_in_options(node: Node, format_name: str) -> dict[str, str]:
    names = schema_of(format_name).names["TensorType"]
    codes = {option: node.options[option] for option in TYPE_OPTIONS if option in node.options}
    return {option: names.get(code, f"#{code}") for option, code in codes.items()}


def _plan(model: Model, format_name: str, decomposer: Decomposer) -> dict[Node, list[Node]]:
    """What replaces each node that the format cannot hold. Raises if anything would be lost."""
    capacity = Capacity(model, format_name)
    losses, replacements = list(capacity.lost_outside_operators()), {}
    types = schema_of(format_name).codes["TensorType"]
    for node in model.nodes():
        for option, name in _types_in_options(node, model.format).items():
            if name not in types:
                losses.append(f"the type {name} in {option} of {node}")
        if not (lost := next(capacity.lost_of_operator(node), None)):
            continue
        if not decomposer.knows(node):
            losses.append(lost)
            continue
        try:
            replacements[node] = decomposer.nodes_for(node)
        except REFUSALS as refusal:
            losses.append(f"{lost}, which cannot be rewritten: {refusal}")
    if losses:
        more = f"; and {len(losses) - _LOSSES_SHOWN} more" if losses[_LOSSES_SHOWN:] else ""
        shown = "; ".join(losses[:_LOSSES_SHOWN])
        raise ModelError(f"a .{format_name} file cannot hold {shown}{more}")
    return replacements
