"""Forms of operators that Samsung's runtime rejects, or runs with wrong results."""

from circle_rewrite.ir import Node, is_static
from circle_rewrite.targets.checks import node_check


@node_check
def onert_matrix_result(node: Node) -> str | None:
    return "onert ignores keep_num_dims" if node.keep_num_dims and node.x.rank != 2 else None


@node_check
def onert_groups(node: Node) -> str | None:
    channels, taken = ((value.shape or (1,))[-1] for value in (node.x, node.filter))
    is_grouped = isinstance(channels, int) and channels != taken
    return "onert computes grouped convolutions wrongly" if is_grouped else None


@node_check
def onert_reduction(node: Node) -> str | None:
    """From rank 4 to 2 or 3, it only takes results that look like a pooled image."""
    shape, result = node.x.shape, node.output.shape
    if not (shape and result and len(shape) == 4 and len(result) in (2, 3)):
        return None
    batch, height, width, channels = shape
    allowed = [(batch, channels), (batch, height, width)]
    allowed += [(batch, height, 1), (batch, width, 1)] if channels == 1 else []
    return None if result in allowed else "onert does not drop these axes"


@node_check
def onert_permutation(node: Node) -> str | None:
    perm = node.perm.array
    return "onert takes no negative axes" if perm is not None and (perm < 0).any() else None


@node_check
def onert_static(node: Node) -> str | None:
    return None if is_static(node.x.shape) else "onert does not infer its shape at run time"


@node_check
def onert_one_row(node: Node) -> str | None:
    is_row = all(table.shape and table.shape[:-1] == (1, 1, 1) for table in (node.sin, node.cos))
    return None if is_row else "onert applies the first row of its tables to all positions"
