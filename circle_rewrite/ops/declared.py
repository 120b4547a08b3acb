"""Converts between the shapes that a file declares and those that inference works with."""

from circle_rewrite.ir import Declared, Graph, Shape, Value, hint, is_static, marked, symbol


def stored_shape(value: Value) -> Shape | None:
    """The file's word for a value's shape, with a new symbol for each -1 of its signature."""
    if not value.declared:
        return value.shape
    sizes, signature, has_rank = value.declared
    if not sizes:
        return () if has_rank or value.is_constant else None
    if value.is_constant:
        return sizes
    marks = signature if signature and len(signature) == len(sizes) else sizes
    pairs = zip(sizes, marks, strict=True)
    return tuple(symbol(max(size, 1)) if min(size, mark) < 0 else size for size, mark in pairs)


def declare(value: Value) -> Declared:
    """A value's inferred shape as a file states it."""
    shape = value.shape
    if shape is None:
        return Declared((), None, False)
    if is_static(shape):
        return Declared(shape, None, True)
    sizes = tuple(d if isinstance(d, int) else min(max(hint(d), 1), 2**31 - 1) for d in shape)
    return Declared(sizes, tuple(marked(shape)), True)


def written_shape(value: Value, graph: Graph) -> Declared:
    """The interface and untouched graphs keep the file's words. Elsewhere inference wins."""
    is_inner = not (value.is_input or value.is_output or value.is_constant)
    if not value.declared or (graph.revision and is_inner and is_static(value.shape)):
        return declare(value)
    return value.declared
