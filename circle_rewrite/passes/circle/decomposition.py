"""Decomposes Circle's own operators into those that TFLite has."""

from collections.abc import Callable

from circle_rewrite.ir import DType, Node, Value
from circle_rewrite.ops import Emitter, constant
from circle_rewrite.ops.circle import SHUFFLED_16X1, RopeMode, instance_axes
from circle_rewrite.ops.functions import ACTIVATION_BOUNDS
from circle_rewrite.ops.inference import defect_of
from circle_rewrite.passes.circle.shuffle import Reordered
from circle_rewrite.rewrite import known_shape, require


class Decomposer:
    """Makes the nodes for one model, and adds none of them to it."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._reordered = Reordered()
        self._decompositions: dict[str, Callable[[Emitter, Node], Value]] = {
            "FULLY_CONNECTED": self._plain_weights,
            "INSTANCE_NORM": _instance_norm,
            "RMS_NORM": _rms_norm,
            "ROPE": self._rope,
        }

    def knows(self, node: Node) -> bool:
        if node.kind == "FULLY_CONNECTED":
            return node.options.get("weights_format") == SHUFFLED_16X1
        return node.kind in self._decompositions

    def nodes_for(self, node: Node) -> list[Node]:
        """Nodes of which the last computes the same. Raises Refusal or ShapeError."""
        require(node.options_table in (None, node.op.options_table), "it is malformed")
        require(not (defect := defect_of(node)), f"it is malformed: {defect}")
        is_ordered = node.graph and any(node in edge for edge in node.graph.control_edges)
        require(not is_ordered, "a control dependency refers to it")
        for value in (*node.operands, node.output):
            require(value.dtype is DType.FLOAT32, f"{value.name!r} is {value.dtype}, not float32")
            require(not value.sparsity, f"{value.name!r} is sparse")
        activation = node.options.get("activation", 0)
        require(activation in ACTIVATION_BOUNDS, "its fused activation is not a clamp")
        if node.options.get("epsilon") == 0:
            self.notes.append(f"{node} keeps its epsilon of 0, where onert takes a default")
        b = Emitter()
        self._decompositions[node.kind](b, node)
        return b.nodes

    def _plain_weights(self, b: Emitter, node: Node) -> Value:
        return b.like(node, filter=self._reordered.weights(node), weights_format=0)

    def _rope(self, b: Emitter, node: Node) -> Value:
        x, sin, cos = node.x, _broadcastable(node.sin, node.x), _broadcastable(node.cos, node.x)
        require(node.mode == RopeMode.GPT_NEOX, "only the mode GPT_NEOX is defined by a kernel")
        if any(size != 1 for table in (sin, cos) for size in known_shape(table)[:-1]):
            self.notes.append(
                f"{node} now uses each row of its tables, where onert uses only the first"
            )
        last = len(known_shape(x)) - 1
        first, second = b.Split(last, x, num_splits=2)
        rotated = b.Concatenation(b.Neg(second), first, axis=last)
        return b.Add(b.Mul(x, cos), b.Mul(rotated, sin))


def _instance_norm(b: Emitter, node: Node) -> Value:
    def per_channel(parameter: Value) -> Value:
        if x.rank == 3 and parameter.rank == 1:
            numbers = constant(parameter)
            parameter = (
                b.Reshape(parameter, [-1, 1]) if numbers is None else b.constant(numbers[:, None])
            )
        return _broadcastable(parameter, x)

    x = node.x
    axes = instance_axes(len(known_shape(x)))
    centered = b.Sub(x, b.Mean(x, axes, keep_dims=True))
    y = _scaled(b, _divided_by_rms(b, centered, axes, node.epsilon), per_channel(node.gamma))
    return b.Add(y, per_channel(node.beta), activation=node.activation)


def _rms_norm(b: Emitter, node: Node) -> Value:
    x = node.x
    y = _divided_by_rms(b, x, (len(known_shape(x)) - 1,), node.epsilon)
    y = _scaled(b, y, _broadcastable(node.gamma, x))
    return b.Add(y, _broadcastable(node.beta, x)) if node.beta else y


def _divided_by_rms(b: Emitter, x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return b.Mul(x, b.Rsqrt(b.Add(b.Mean(b.Mul(x, x), axes, keep_dims=True), epsilon)))


def _scaled(b: Emitter, x: Value, gamma: Value) -> Value:
    numbers = constant(gamma)
    return x if numbers is not None and (numbers == 1).all() else b.Mul(x, gamma)


def _broadcastable(parameter: Value, x: Value) -> Value:
    """Sizes that are only known at run time are taken on trust, as the kernels take them."""
    small, large = known_shape(parameter), known_shape(x)
    pairs = zip(small[::-1], large[::-1], strict=False)
    clash = any(isinstance(a, int) and isinstance(c, int) and a not in (1, c) for a, c in pairs)
    require(len(small) <= len(large) and not clash, f"{parameter.name!r} does not fit the input")
    return parameter
