"""The LSTM of a single step, for a target that only has the one for sequences."""

from circle_rewrite.ir import Node, Value
from circle_rewrite.ops import builtin_op
from circle_rewrite.passes.lowering import decompose_operators
from circle_rewrite.rewrite import ANY_SCALE, Builder, Rewriter, require, static_shape

_FULL_OPERANDS = 20
_SHARED_OPTIONS = ("activation", "cell_clip", "proj_clip", "asymmetric_quantize_inputs")


@decompose_operators.graph_step
def lower_single_step_lstm(rewriter: Rewriter) -> None:
    """lstm(x) → a sequence LSTM of one step on the same state"""
    for node in list(rewriter.graph):
        if node.kind == "LSTM" and rewriter.session.unsupported_reason(node):
            with rewriter.transaction(node) as edit:
                b = edit.builder(node, quantized=ANY_SCALE)
                edit.replace(node.output, _as_sequence(b, node))
                edit.remove(node)


def _as_sequence(b: Builder, lstm: Node) -> Value:
    require(len(lstm.inputs) >= _FULL_OPERANDS and lstm.operands[0].rank == 2, "it is no full LSTM")
    x, *rest = lstm.inputs
    assert x
    (batch, features), result = static_shape(x), lstm.output
    steps = Value("", result.dtype, (batch, 1, static_shape(result)[-1]), result.quantization)
    sequence = b.opaque(
        builtin_op("UNIDIRECTIONAL_SEQUENCE_LSTM"),
        b.reshape(x, (batch, 1, features)),
        *rest,
        *[None] * (_FULL_OPERANDS + 4 - len(lstm.inputs)),
        results=[steps],
        **{name: lstm.options[name] for name in _SHARED_OPTIONS},
    )
    sequence.intermediates, sequence.pinned = lstm.intermediates, lstm.pinned
    sequence.version = 1 if x.dtype is sequence.operands[1].dtype else 3
    return b.reshape(steps, static_shape(result))
