"""Replaces MIRROR_PAD, which LiteRT runs element by element, by GATHERs that copy rows."""

import numpy as np

from circle_rewrite.ir import Array, Value, hint, product
from circle_rewrite.passes.shared.values import static_size
from circle_rewrite.rewrite import SAME_SCALE, Builder, Const, Pass, Var, known_shape, require
from circle_rewrite.rewrite.operators import MirrorPad

replace_mirror_pad_with_gather = Pass(
    "replace_mirror_pad_with_gather",
    "MIRROR_PAD becomes a GATHER for each padded axis, which is many times faster on LiteRT.",
    grows_file=True,
)


@replace_mirror_pad_with_gather.rule(
    MirrorPad(Var("x"), Const("paddings"), mode=Var("mode")), quantized=SAME_SCALE
)
def mirror_pad_as_gather(b: Builder, x: Value, paddings: Array, mode: int) -> Value:
    """mirror_pad(x) → gather(gather(x, mirrored columns), mirrored rows)"""
    shape = known_shape(x)
    for axis, amounts in reversed(list(enumerate(paddings.reshape(-1, 2).tolist()))):
        if not any(amounts):
            continue
        size = static_size(x, axis)
        require(max(amounts) < size + mode, "a padding is wider than the tensor")
        require(hint(product(shape[axis + 1 :])) > 1, "it would gather single elements")
        indices = np.pad(np.arange(size), amounts, "symmetric" if mode else "reflect")
        x = b.Gather(x, indices, axis=axis)
    return x
