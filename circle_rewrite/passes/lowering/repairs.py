"""Corrects invalid fields that LiteRT ignores and other runtimes reject, and loops that
LiteRT computes wrongly."""

from dataclasses import replace

from circle_rewrite.formats.custom_options import tensorflow_attributes
from circle_rewrite.ir import Declared, DType, Graph, Model, Node, Value
from circle_rewrite.ops import Emitter
from circle_rewrite.passes.lowering import lowering, relabelled
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, Session, known_shape, require
from circle_rewrite.rewrite.operators import AveragePool2D, DepthwiseConv2D, MaxPool2D

repair_model = Pass(
    "repair_model",
    "Corrects what only some runtimes forgive: a bias's quantized axis, a wrong depth multiplier,"
    " a pool's scale, missing result sizes, weights outside the flatbuffer, a loop that hands a"
    " variable on.",
)

DETECTION = "TFLite_Detection_PostProcess"
_UNCOPIED = (DType.RESOURCE, DType.VARIANT)
_MOST_DETECTIONS = 1 << 24


@repair_model.graph_step
def repair_quantized_axis(rewriter: Rewriter) -> None:
    """A vector with a scale for each element is quantized along axis 0, whatever the file says."""
    for node in rewriter.graph:
        for value in node.operands:
            quantization = value.quantization
            if quantization and quantization.axis and value.shape == (len(quantization.scales),):
                with rewriter.transaction(value.name) as edit:
                    edit.update(value, quantization=replace(quantization, axis=0))


@lowering(DepthwiseConv2D.any("conv"), into=repair_model, quantized=ANY_SCALE)
def repair_depth_multiplier(b: Builder, conv: Node) -> Value:
    """depth_multiplier → the filter's channels / the input's channels"""
    channels = known_shape(conv.x)[-1] * conv.depth_multiplier
    require(isinstance(channels, int), "the number of channels is not known")
    require(channels != known_shape(conv.filter)[-1], "the depth multiplier is right")
    return b.like(conv)


@lowering((AveragePool2D | MaxPool2D).any("pool"), into=repair_model, quantized=ANY_SCALE)
def repair_pool_scale(b: Builder, pool: Node) -> Value:
    """pool(x) → pool(x under the result's scale), since LiteRT's kernels do not rescale"""
    require(pool.x.quantization != pool.output.quantization, "it keeps the scale")
    return b.like(pool, relabelled(b, pool.x, pool.output.quantization))


@repair_model.graph_step
def size_detections(rewriter: Rewriter) -> None:
    """The results of TFLite_Detection_PostProcess get the sizes that its options imply."""
    for node in rewriter.graph:
        if node.kind != DETECTION or len(node.outputs) != 4 or all(v.shape for v in node.outputs):
            continue
        if count := _detection_count(node):
            shapes = (1, count, 4), (1, count), (1, count), (1,)
            with rewriter.transaction(node) as edit:
                for value, shape in zip(node.outputs, shapes, strict=True):
                    edit.update(value, shape=shape, declared=Declared(shape, None, True))


def _detection_count(node: Node) -> int | None:
    """None leaves the node a blocker."""
    options = tensorflow_attributes(node) or {}
    boxes, classes = options.get("max_detections"), options.get("max_classes_per_detection")
    if not (isinstance(boxes, int | float) and isinstance(classes, int | float)):
        return None
    return int(boxes) * int(classes) if 0 < boxes * classes <= _MOST_DETECTIONS else None


@repair_model.model_step
def copy_handed_on_variables(session: Session) -> None:
    """while(a, b → f(a, b), a) → while(a, b → f(a, b), copy(a)), which LiteRT computes rightly"""
    bodies = {node.body_subgraph for node in session.model.nodes() if node.kind == "WHILE"}
    for rewriter in session.rewriters(all_graphs=True):
        body = rewriter.graph
        positions = overwritten_too_early(body) if body in bodies else []
        # No operator copies a handle or a list.
        if positions and not any(body.outputs[n].dtype in _UNCOPIED for n in positions):
            with rewriter.transaction(body.name, forced=True) as edit:
                b, results = Emitter(), list(body.outputs)
                for position in positions:
                    results[position] = b.identity(results[position])
                edit.insert(b.nodes, body)
                edit.set_interface(body, body.inputs, results)
            session.note(
                f"the loop body {body.name!r} hands a variable on, which LiteRT computes wrongly "
                "in the original; the result computes what the graph says on every runtime"
            )


def overwritten_too_early(body: Graph) -> list[int]:
    """The results of a loop's body that LiteRT gets wrong, unlike TFLite Micro.

    It copies them onto the body's inputs one by one. So a result that is an earlier input gets
    that input's next value, and not its present one.
    """
    changed = {
        old: position
        for position, (old, new) in enumerate(zip(body.inputs, body.outputs, strict=False))
        if new is not old
    }
    return [at for at, result in enumerate(body.outputs) if changed.get(result, at) < at]


def with_repaired_loops(model: Model) -> Model:
    """The model itself, or a copy of it whose loops LiteRT computes as the graph says."""
    loops = (node for node in model.nodes() if node.kind == "WHILE")
    if not any(overwritten_too_early(loop.body_subgraph) for loop in loops):
        return model
    copy_handed_on_variables(session := Session(model.clone()))
    return session.model


@repair_model.model_step
def store_weights_inline(session: Session) -> None:
    """Weights that lie after the flatbuffer move into it."""
    if session.model.offset_buffers:
        with session.transaction(session.model.main.name) as edit:
            edit.update(session.model, offset_buffers=False)
