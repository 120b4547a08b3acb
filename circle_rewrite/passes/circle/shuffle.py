"""The order of FULLY_CONNECTED's weights that Samsung's 64-bit Arm kernel reads fastest."""

from circle_rewrite.ir import Buffer, DType, Node, Value, product
from circle_rewrite.ops.circle import SHUFFLED_16X1
from circle_rewrite.rewrite import Pass, Phase, Rewriter, Session, known_shape, refuse, require
from circle_rewrite.rewrite.driver import rewritable_graphs
from circle_rewrite.rewrite.operators import FullyConnected
from circle_rewrite.rewrite.refusal import Refusal
from circle_rewrite.rewrite.trace import Sketch

_ROWS = 16

shuffle_weight_to_16x1float32 = Pass(
    "shuffle_weight_to_16x1float32",
    "Float weights of FULLY_CONNECTED are stored in blocks of 16 rows, for 64-bit Arm.",
    Phase.FINISH,
    default=False,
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
    for number, graph in rewritable_graphs(session.model):
        _shuffle_graph(Rewriter(session, graph, number), reordered)


def _shuffle_graph(rewriter: Rewriter, reordered: Reordered) -> None:
    graph, session = rewriter.graph, rewriter.session
    for node in graph:
        if not FullyConnected.matches(node) or node.weights_format:
            continue
        try:
            require(node.x.dtype is DType.FLOAT32, f"it is {node.x.dtype}")
            vectors = product(known_shape(node.output)[:-1])
            weights = reordered.weights(node)
        except Refusal as refusal:
            session.refused(node, str(refusal))
            continue
        if vectors != 1:
            session.note("onert's kernel for shuffled weights is written for a batch of 1 only")
        before = Sketch.of([node])
        weights.name = graph.fresh_name("shuffled")
        graph.set_input(node, 1, weights)
        node.options = {**node.options, "weights_format": SHUFFLED_16X1}
        node.pinned = True  # Other rules take the rows of the weights for output channels.
        rewriter.record(node.name, before, [node], node.origin)
