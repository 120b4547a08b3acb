"""Stores FULLY_CONNECTED's weights in the order that onert reads fastest on 64-bit Arm."""

from circle_rewrite.ir import Buffer, DType, Node, Value, product
from circle_rewrite.ops.circle import SHUFFLED_16X1
from circle_rewrite.passes.shared.patterns import nodes_of
from circle_rewrite.rewrite import Pass, Session, known_shape, refuse, require
from circle_rewrite.rewrite.operators import FullyConnected

_ROWS = 16

shuffle_weight_to_16x1float32 = Pass(
    "shuffle_weight_to_16x1float32",
    "Float weights of FULLY_CONNECTED are stored in blocks of 16 rows, for 64-bit Arm.",
    grows_file=True,
    only_format="circle",
)


class Reordered:
    """Weights in the other order. Those that shared their bytes still do."""

    def __init__(self) -> None:
        self._buffers: dict[object, Buffer] = {}

    def weights(self, node: Node) -> Value:
        """The node's weights, shuffled if they are plain and plain if they are shuffled."""
        weights: Value = node.filter
        matrix = weights.array if weights.dtype is DType.FLOAT32 else None
        if matrix is None or matrix.ndim != 2:
            refuse("the weights are not dense float32")
        rows, depth = matrix.shape
        require(rows % _ROWS == 0, f"the weights have {rows} rows, not a multiple of {_ROWS}")
        if (key := (weights.buffer, rows)) not in self._buffers:
            block = (depth, _ROWS) if node.weights_format else (_ROWS, depth)
            blocks = matrix.reshape(rows // _ROWS, *block)
            self._buffers[key] = Buffer(blocks.swapaxes(1, 2).tobytes())
        return Value("", weights.dtype, weights.shape, buffer=self._buffers[key])


@shuffle_weight_to_16x1float32.model_step
def shuffle_weights(session: Session) -> None:
    """Each 16 rows of the weights are stored column by column."""
    reordered = Reordered()
    for rewriter in session.rewriters():
        for node in nodes_of(FullyConnected, rewriter.graph):
            with rewriter.transaction(node) as edit:
                require(not node.weights_format, "its weights are shuffled already")
                require(node.x.dtype is DType.FLOAT32, f"it is {node.x.dtype}")
                vectors = product(known_shape(node.output)[:-1])
                edit.set_operand(node, 1, reordered.weights(node), "shuffled")
                # Pinned, since other rules take the rows of the weights for output channels.
                options = {**node.options, "weights_format": SHUFFLED_16X1}
                edit.update(node, options=options, pinned=True)
            if edit.committed and vectors != 1:
                session.note("onert's kernel for shuffled weights is written for a batch of 1 only")
