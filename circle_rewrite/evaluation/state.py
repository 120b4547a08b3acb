"""Whether a model remembers earlier calls, and whether it is meant to."""

from circle_rewrite.ir import Model, Node, hint


def keeps_state(node: Node) -> bool:
    """A custom operator may, as those for signal processing do."""
    has_variables = any(value.is_variable for value in node.operands)
    return has_variables or node.kind == "ASSIGN_VARIABLE" or node.op.is_custom


def takes_whole_sequences(node: Node) -> bool:
    """A fused LSTM of several steps. Apps reset its state, which is only the kernel's scratch."""
    shape = node.x.shape if node.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" else None
    return bool(shape and len(shape) == 3 and hint(shape[0 if node.time_major else 1]) > 1)


def is_streaming(model: Model) -> bool:
    return any(keeps_state(node) and not takes_whole_sequences(node) for node in model.nodes())
