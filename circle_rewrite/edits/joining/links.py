"""Which output of the first model feeds which input of the second, and in what form."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from circle_rewrite.edits.io_type import holds_reals
from circle_rewrite.errors import UsageError
from circle_rewrite.ir import DType, Model, Shape, Value, hint, marked, stored_alike
from circle_rewrite.ops import stored_shape
from circle_rewrite.rewrite.editor import Editor
from circle_rewrite.support.spelling import unknown

Connections = Mapping[str, str] | Iterable[tuple[str, str]]
_INSPECT = "Pair them with --connect OUTPUT=INPUT, or edit one of the models first"


class Link(NamedTuple):
    """By their positions in the interfaces."""

    output: int
    input: int


def links_between(first: Model, second: Model, connect: Connections) -> list[Link]:
    pairs = list(connect.items() if isinstance(connect, Mapping) else connect)
    links = [Link(_place(first, "outputs", a), _place(second, "inputs", b)) for a, b in pairs]
    if len({link.input for link in links}) < len(links):
        raise UsageError("an input is connected twice")
    count = min(len(first.main.outputs), len(second.main.inputs))
    if not count:
        raise UsageError("the first model has no output, or the second has no input")
    return links or [Link(number, number) for number in range(count)]


def _place(model: Model, side: str, name: str) -> int:
    ports = getattr(model.main, side)
    keyed = [pair for each in model.signatures for pair in getattr(each, side).items()]
    names = dict([*keyed, *((port.name, port) for port in ports)])
    if names.get(name) in ports:
        return int(ports.index(names[name]))
    if name.isdecimal() and int(name) < len(ports):
        return int(name)
    listed = ", ".join(repr(port.name) for port in ports)
    raise UsageError(f"{unknown(side[:-1], name, names)} (the model has {listed})")


def adapted(b: Editor, given: Value, wanted: Value, notes: list[str]) -> Value:
    """`given` in the type and shape of `wanted`. Raises UsageError where that takes a guess."""
    subject = f"output {given.name!r} ({_shown(given)})"
    target = f"input {wanted.name!r} ({_shown(wanted)})"
    shape, steps, x = _shape_for(given, wanted), [], given
    if shape is None:
        raise UsageError(f"{subject} has no one way into the shape of {target}. {_INSPECT}")
    if shape != given.shape:
        x = b.reshape(x, shape)
        steps.append("reshaped")
    if not stored_alike(x, wanted):
        if holds_reals(given) and holds_reals(wanted):
            x = b.stored_as(x, wanted.dtype, wanted.quantization)
            verb = "requantized" if given.quantization else "quantized"
            steps.append(verb if wanted.quantization else "dequantized")
        elif (given.dtype, wanted.dtype) == (DType.INT32, DType.INT64) and not given.quantization:
            x = b.Cast(x, dtype=wanted.dtype)
            steps.append("widened")
        else:
            raise UsageError(
                f"nothing says what the numbers of {subject} are as {target}. {_INSPECT}"
            )
    notes.append(f"{subject} feeds {target}" + (f", {' and '.join(steps)}" if steps else ""))
    return x


def _shape_for(given: Value, wanted: Value) -> Shape | None:
    """Axes of size 1 come and go, and neighbours merge or else split. Nothing changes its order."""
    have, want = (stored_shape(v) if v.shape is None else v.shape for v in (given, wanted))
    if have is None or want is None:
        return have
    if len(have) == len(want):
        pairs = zip(have, want, strict=True)
        if all(mine == theirs or not isinstance(theirs, int) for mine, theirs in pairs):
            return have
    if have and want and not isinstance(want[0], int):
        batch, have, want = have[:1], have[1:], want[1:]
    else:
        batch = ()
    if -1 in marked(want) or -1 in marked(have)[0 if batch else 1 :]:
        return None
    sizes = [list(map(hint, shape)) for shape in (have, want)]
    first, second = ({1, *accumulate(each, mul)} for each in sizes)
    is_clear = math.prod(sizes[0]) == math.prod(sizes[1]) and (first <= second or second <= first)
    return (*batch, *want) if is_clear else None


def _shown(value: Value) -> str:
    text = f"{value.dtype} {marked(value.shape or ())}"
    if (scales := value.quantization) and scales.per_tensor:
        text += f", scale {scales.scale:.4g}, zero point {scales.zero_point}"
    return text
