"""Merges the empty intermediate tensors of LSTMs, each of which takes a record in the arena."""

from circle_rewrite.ir import Value
from circle_rewrite.rewrite import Pass, Rewriter

share_intermediates = Pass(
    "share_intermediates", "Empty intermediate tensors that are alike become one tensor."
)


@share_intermediates.graph_step
def share_empty_intermediates(rewriter: Rewriter) -> None:
    """They hold no numbers: a kernel reads at most their type and their scale."""
    first: dict[object, Value] = {}

    def shared(value: Value | None) -> Value | None:
        if not value or value.shape != (0,) or value.uses or value.producer or value.is_output:
            return value
        return first.setdefault((value.dtype, value.quantization), value)

    for node in rewriter.graph:
        # Those of a float LSTM may yet get scales of their own.
        is_quantized = any(value.quantization for value in node.outputs)
        if node.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" and is_quantized:
            intermediates = tuple(map(shared, node.intermediates))
            if intermediates != node.intermediates:
                with rewriter.transaction(node) as edit:
                    edit.update(node, intermediates=intermediates)
