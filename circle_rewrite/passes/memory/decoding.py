"""Puts each TFLM_DECODE directly before the operator that reads its results."""

from collections.abc import Iterable

from circle_rewrite.analysis.memory.decoding import is_decode, is_in_time
from circle_rewrite.ir import Node, Origin, Value
from circle_rewrite.rewrite import Pass, Rewriter

decode_in_time = Pass(
    "decode_in_time",
    "TFLM_DECODE stands directly before its reader, since its results may last no longer.",
)


@decode_in_time.graph_step
def decode_before_each_reader(rewriter: Rewriter) -> None:
    """Each reader gets one TFLM_DECODE of its own, and so do the graph's outputs."""
    graph = rewriter.graph
    if not (late := [node for node in graph if is_decode(node) and not is_in_time(node)]):
        return
    results = [value for node in late for value in node.outputs]
    for reader in dict.fromkeys(user for value in results for user in value.users):
        with rewriter.transaction(reader, forced=True) as edit:
            decode, twins = _decode_again(reader.operands)
            edit.insert([decode], reader, decode.origin)
            for position, value in enumerate(reader.inputs):
                if value and value in twins:
                    edit.set_operand(reader, position, twins[value])
    if any(value.is_output for value in results):
        with rewriter.transaction(graph.name, forced=True) as edit:
            decode, twins = _decode_again(graph.outputs)
            edit.insert([decode], graph, decode.origin)
            for old, new in twins.items():
                edit.replace(old, new)
    with rewriter.transaction(late[0], forced=True) as edit:
        for node in filter(is_decode, graph):
            if not any(value.uses or value.is_output for value in node.outputs):
                edit.remove(node)


def _decode_again(values: Iterable[Value]) -> tuple[Node, dict[Value, Value]]:
    """One new node for all of these values that are decoded, and its result for each."""
    decoded = {v: v.producer for v in values if v.producer and is_decode(v.producer)}
    pairs = []
    for value, node in decoded.items():
        first = 2 * node.outputs.index(value)
        pairs += node.operands[first : first + 2]
    decode = next(iter(decoded.values())).copy(pairs)
    decode.origin = Origin(*(node.origin for node in decoded.values()))
    for value in decoded:
        decode.add_output(value.copy())
        decode.outputs[-1].name = ""
    return decode, dict(zip(decoded, decode.outputs, strict=True))
