"""An int8 function that a target lacks, in other int8 operators and with no float island."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from circle_rewrite.analysis.tables import chains_to, table_of
from circle_rewrite.ir import Array, DType, Node, Quantization, Value
from circle_rewrite.ops.micro_evaluation import (
    evaluate_on_micro,
    has_micro_evaluation,
    int8_quantization,
)
from circle_rewrite.passes.lowering import relabelled
from circle_rewrite.passes.lowering.merge_axes import accepted
from circle_rewrite.passes.shared.table_forms import table_forms
from circle_rewrite.rewrite import ANY_SCALE, Builder, Pass, Rewriter, Var, require
from circle_rewrite.rewrite.match import Match
from circle_rewrite.rewrite.operators import Dequantize, Quantize, Square
from circle_rewrite.rewrite.rewriter import stage_rule

keep_integers = Pass(
    "keep_integers",
    "An int8 activation, resize or grouped convolution that the target lacks stays integer.",
    tolerance=0.02,
    grows_file=True,
    needs_target=True,
)

Unsupported = Callable[[Node], str | None]

x = Var("x")


@keep_integers.rule(Quantize(Square(Dequantize(x).kept()).node("square")), quantized=ANY_SCALE)
def square_in_integers(b: Builder, x: Value, square: Node) -> list[Value]:
    """quantize(square(dequantize(x))) → x * x"""
    require(b.unsupported_reason(square), "there is no target that lacks it")
    require(x.dtype is b.result.dtype, "the types differ")
    return accepted(b, b.Mul(x, x, quantization=b.result.quantization))


@keep_integers.graph_step
def tabulate_what_is_lacking(rewriter: Rewriter) -> None:
    """f(x) on int8, or between DEQUANTIZE and QUANTIZE → filters or a lookup with f's results"""
    unsupported = rewriter.session.unsupported_reason
    for root in list(rewriter.graph):
        result = len(root.outputs) == 1 and root.graph and int8_quantization(root.output)
        if not (result and (chain := next(chains_to(root, _is_function), None))):
            continue
        is_lacking = any(_is_lacking(unsupported, node) for node in chain.nodes)
        if is_lacking and (table := table_of(chain, partial(_results, unsupported))) is not None:
            match = Match({}, chain.nodes[::-1])
            stage = partial(stage_rule, root=root, match=match, quantized=ANY_SCALE)
            forms = [partial(_accepted, form) for form in table_forms(chain.source, table, result)]
            is_done = rewriter.commit_cheapest(root, (partial(stage, replace=f) for f in forms))
            if not is_done and root.kind == "HARD_SWISH":
                rewriter.rewrite(root, partial(_accepted, _hard_swish))


def _hard_swish(b: Builder) -> Value:
    """For a target without GATHER: x * a gate, which is relu6(x + 3) read as sixths."""
    source = b.root.x
    three = b.constant(1, DType.INT8, Quantization.of(3))
    gate = b.Add(source, three, quantization=Quantization.of(6 / 255, -128))
    gate = relabelled(b, gate, Quantization.of(1 / 255, -128))
    return b.Mul(source, gate, quantization=b.result.quantization)


def _accepted(form: Callable[[Builder], Value], b: Builder) -> list[Value]:
    return accepted(b, form(b))


def _is_function(node: Node) -> bool:
    values = (*node.operands, *node.outputs)
    is_real = all(value.dtype is DType.FLOAT32 or int8_quantization(value) for value in values)
    is_known = (node.op.evaluate or node.op.converts) and node.kind != "CAST"
    return bool(node.op.elementwise and is_real and is_known and not node.pinned)


def _is_lacking(unsupported: Unsupported, node: Node) -> bool:
    """Arithmetic of two operands has lowerings of its own."""
    return bool((len(node.operands) == 1 or node.kind == "PRELU") and unsupported(node))


def _results(unsupported: Unsupported, node: Node, arrays: Sequence[Array]) -> Array | None:
    """TFLite Micro's own where it has the kernel, and else the nearest to the real function."""
    if has_micro_evaluation(node) and (node.op.converts or not _is_lacking(unsupported, node)):
        return evaluate_on_micro(node, arrays)
    pairs = zip(node.operands, arrays, strict=True)
    reals = [v.quantization.dequantize(a) if v.quantization else a for v, a in pairs]
    is_plain = node.output.dtype in (node.op.types or ()) and not node.options.get("activation")
    if not (node.op.evaluate and is_plain):
        return None
    scale = node.output.quantization
    with np.errstate(all="ignore"):
        real = np.asarray(node.op.evaluate(node, *reals), np.float32)
        return scale.quantize(real, DType.INT8) if scale else real
