"""What the user is told about the precisions that a model ended up with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from circle_rewrite.ir import DType, Model, Node
from circle_rewrite.quantization.integers import Plan, Request
from circle_rewrite.quantization.lstm import FUSED_LSTM
from circle_rewrite.quantization.precision import FLOAT, Precisions
from circle_rewrite.targets import Target
from circle_rewrite.targets.costs import cost_model

_MOST_NAMED = 4


def notes_on(precisions: Precisions, request: Request) -> Iterator[str]:
    types, target = precisions.types, request.kernels.target
    for node, reason in precisions.reasons.items():
        yield f"{node} stays float: {reason}"
    for node, dtype in types.items():
        if dtype is DType.INT8 and request.dtype is DType.INT16:
            yield f"{node} has 8 bits: {request.kernels.obstacle(node, DType.INT16)}"
        if node.kind == FUSED_LSTM and not (target and target.compiler):
            yield f"on CMSIS-NN, {node} now starts each call from a state of zero"


def cost_of_repair(
    plan: Plan, plain: Model, repaired: Model, target: Target | None, faults: Sequence[str]
) -> str:
    moved = defaultdict(list)
    for node, need in plan.needs.items():
        moved["float" if need.dtype is FLOAT else "16 bits"].append(node)
    moves = " and ".join(f"{_listed(nodes)} to {name}" for name, nodes in moved.items())
    cost = target.cost if target else cost_model("xnnpack")
    before, after = cost.of_model(plain), cost.of_model(repaired)
    price = f"{after / (before or 1) - 1:+.0%} in estimated {cost.unit}"
    size = f"{_weight_bytes(repaired) - _weight_bytes(plain):+,} bytes of weights"
    before_that = f"; before that, {faults[0]}" if faults else ", for a margin"
    return f"moved {moves}, which costs {price} and {size}{before_that}"


def _listed(nodes: Sequence[Node]) -> str:
    more = len(nodes) - _MOST_NAMED
    return ", ".join(map(str, nodes[:_MOST_NAMED])) + f" and {more} more" * (more > 0)


def _weight_bytes(model: Model) -> int:
    values = (value for graph in model.graphs for value in graph.values())
    return sum(map(len, {bytes(value.buffer) for value in values if value.buffer}))
