"""Replaces shape arithmetic by constants, where shape inference knows its result."""

from circle_rewrite.ir import Op, Value
from circle_rewrite.ops.shapes import entries, numbers
from circle_rewrite.passes.shared.values import reshaped
from circle_rewrite.rewrite import SAME_SCALE, Builder, Pass, Rewriter, Var, known_shape, require
from circle_rewrite.rewrite.operators import Reshape, Slice
from circle_rewrite.rewrite.patterns import Source

fold_shape = Pass(
    "fold_shape", "SHAPE, RANK and the arithmetic on them become constants where sizes are known."
)


@fold_shape.graph_step
def fold_known_sizes(rewriter: Rewriter) -> None:
    """shape(x)[i], and what is computed from it → a constant, if those sizes are fixed"""
    for node in reversed(list(rewriter.graph)):
        if all(map(_is_known, node.outputs)) and node.graph and not node.has_effects:
            rewriter.rewrite(node, _known_results)


def _is_known(value: Value) -> bool:
    elements = value.elements
    return elements is not None and all(isinstance(n, int) for n in elements.ravel().tolist())


def _known_results(b: Builder) -> list[Value]:
    require(not all(value.is_constant for value in b.root.operands), "its operands are constants")
    return [b.constant(value.elements, value.dtype) for value in b.root.outputs]


class _Computed(Var):
    """A value that an operator writes."""

    def admits(self, source: Source) -> bool:
        return isinstance(source, Op)


@fold_shape.rule(Reshape(Var("x"), _Computed("shape")), quantized=SAME_SCALE)
def constant_reshape_target(b: Builder, x: Value, shape: Value) -> Value:
    """reshape(x, computed shape) → reshape(x, constant), with -1 for the one unknown size"""
    require(shape.producer, "its shape is not computed")
    return reshaped(b, x)


@fold_shape.rule(Slice(Var("x"), Var("begin"), _Computed("size")), quantized=SAME_SCALE)
def constant_slice_size(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """slice(x, begin, computed size) → slice(x, begin, constant), with -1 for all the rest"""
    require(size.producer, "its size is not computed")
    bounds = zip(known_shape(x), numbers(begin), entries(size), strict=True)
    sizes = [-1 if count == length - start else count for length, start, count in bounds]
    require(all(isinstance(count, int) for count in sizes), "a size is only known at run time")
    return b.Slice(x, numbers(begin), sizes)
