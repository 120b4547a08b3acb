"""What every accelerator asks of a node. It comes first, and the other checks rely on it."""

from circle_rewrite.ir import Node
from circle_rewrite.targets.checks import node_check


@node_check
def well_formed(node: Node) -> str | None:
    if node.pinned and node.op.pure:
        return "its operands do not fit it, or it is tied to a variable or to another operator"
    return None
