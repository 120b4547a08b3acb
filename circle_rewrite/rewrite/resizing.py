"""Keeps rewrites right for an app that resizes an input which the file declares static.

LiteRT lets an app give any input any sizes, and tolerates more of them than a model's author
meant: a RESHAPE takes every shape of the same area, a size of 1 broadcasts, and a convolution
takes more channels as groups. So no size is singled out. While passes run, each static size of
each input is an unknown of its own, and a rewrite has to be proved for all of them. Sizes that
the graph sets itself, as after a RESHAPE to constants, are numbers as before.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from circle_rewrite.ir import Model, Node, Value, is_static, unresized, unresized_shape
from circle_rewrite.ir.dims import resizable
from circle_rewrite.ops import infer_model


class InputSizes:
    """Switches a model between the sizes that it stores and those that an app may give it."""

    def __init__(self, model: Model, *, are_fixed: bool) -> None:
        self._model = model
        self.are_fixed = are_fixed
        self.are_open = False
        self._were_closed = False

    def open(self) -> None:
        if self.are_open or self.are_fixed:
            return
        inputs = [v for graph in self._model.entry_graphs() for v in graph.inputs if v.shape]
        if not any(isinstance(n, int) for v in inputs for n in v.shape or ()):
            return
        for value in inputs:
            value.shape = tuple(
                resizable(n) if isinstance(n, int) else n for n in value.shape or ()
            )
        self.are_open = True
        self.infer()

    def infer(self) -> None:
        """Infer every shape afresh, from all that is known of the inputs by now."""
        for graph in self._model.entry_graphs() if self.are_open else ():
            for value in filter(_keeps_its_channels, graph.inputs):
                *others, channels = value.shape or ()
                value.shape = (*others, unresized(channels))
        infer_model(self._model)

    def infer_again(self) -> bool:
        """Returns whether any rule may have seen other shapes than these since the last time."""
        before = _fingerprint(self._model)
        self.infer()
        were_closed, self._were_closed = self._were_closed, False
        return were_closed or _fingerprint(self._model) != before

    def close(self) -> None:
        if not self.are_open:
            return
        for graph in self._model.graphs:
            for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
                value.shape = value.shape and unresized_shape(value.shape)
        self.are_open, self._were_closed = False, True
        infer_model(self._model)


def _fingerprint(model: Model) -> list[int]:
    """Of all that inference finds. Comparing the nested polynomials themselves can take long."""
    values = model.values()
    return [hash((v.shape, None if v.elements is None else tuple(v.elements.flat))) for v in values]


@contextmanager
def at_stored_sizes(nodes: Iterable[Node]) -> Iterator[None]:
    """For questions about the file as it is written: what it costs, and where it runs."""
    values = (value for node in nodes for value in (*node.operands, *node.outputs))
    shapes = {value: value.shape for value in values if value.shape and not is_static(value.shape)}
    for value, shape in shapes.items():
        value.shape = unresized_shape(shape)
    try:
        yield
    finally:
        for value, shape in shapes.items():
            value.shape = shape


def _keeps_its_channels(value: Value) -> bool:
    """Whether an input is only read by arithmetic for each channel, and then by a convolution.

    That arithmetic takes its own number of channels, or broadcasts one. So long as it is there it
    still does, and if a rule removes it, the convolution refuses the one.
    """
    channels, is_broadcast = unresized_shape(value.shape or ())[-1:], False
    if channels in ((), (1,)):
        return False
    while len(value.uses) == 1 and not value.is_output and not (user := value.users[0]).pinned:
        if user.kind == "CONV_2D":
            return is_broadcast and user.x is value and (user.filter.shape or ())[-1:] == channels
        others = [operand for operand in user.operands if operand is not value]
        if not (user.op.elementwise and all(is_static(other.shape) for other in others)):
            break
        is_broadcast |= any((other.shape or ())[-1:] == channels for other in others)
        value = user.output
    return False
